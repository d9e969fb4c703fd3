"""CPU and memory limits, and the imports that distopt's processes skip."""

import subprocess
import sys
from pathlib import Path

from distopt.system import cgroups
from distopt.system.imports import import_lightgbm_minimal
from distopt.system.resources import get_usable_cpu_count, get_usable_memory_bytes


def test_ancestor_cgroup_limits_apply(tmp_path, monkeypatch):
    limits = {"memory.max": "123456789", "cpu.max": "50000 100000"}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        root = tmp_path / line.split(":")[1]
        root.mkdir(exist_ok=True)
        for name, limit in limits.items():
            (root / name).write_text(f"{limit}\n")
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", tmp_path)
    assert get_usable_memory_bytes.__wrapped__() == 123456789
    assert get_usable_cpu_count.__wrapped__() == 1


def test_skipped_modules_are_importable_later():
    program = f"""
import sys
from distopt.system.imports import {import_lightgbm_minimal.__name__} as import_lightgbm
import_lightgbm(True)
assert not {{"pandas", "sklearn", "numpy.testing._private"}} & set(sys.modules)
import hyperopt, networkx, numpy, pyarrow
assert "pyspark" not in sys.modules
numpy.testing.assert_equal(len(networkx.Graph([(0, 1)])), 2)
print(pyarrow.table({{"a": [1]}}).to_pandas().shape)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(1, 1)\n"


def test_worker_process_imports_no_dataframe_library():
    program = "import sys, distopt.worker.process; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "lightgbm" in imported and not {"pandas", "pyarrow", "sklearn"} & set(imported)


def test_slurm_limits_apply(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    assert get_usable_cpu_count.__wrapped__() == 1
    assert get_usable_memory_bytes.__wrapped__() == 100 * 2**20
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    assert get_usable_memory_bytes.__wrapped__() > 100 * 2**20
