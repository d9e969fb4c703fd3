"""Parsing and validation of environment variables."""

import pytest

from distopt.errors import InputError
from distopt.system.environment import read_byte_count
from distopt.system.files import get_home_directory
from distopt.system.resources import get_usable_memory_bytes

SLURM_VARIABLES = ("CPUS_ON_NODE", "CPUS_PER_TASK", "MEM_PER_NODE", "MEM_PER_CPU")


@pytest.mark.parametrize(
    ("value", "expected"),
    [("10", 10**10), ("10GB", 10**10), (".5", 5 * 10**8), ("2 MiB", 2**21), ("0", 0), ("", None)],
)
def test_read_byte_count_parses_units(monkeypatch, value, expected):
    monkeypatch.setenv("DISTOPT_CACHE_GB", value)
    assert read_byte_count("DISTOPT_CACHE_GB", default_unit="g", base=1000) == expected


@pytest.mark.parametrize("value", ["lots", "-1", "nan", "1,5", "9" * 400])
@pytest.mark.parametrize("variable", ["SLURM_MEM_PER_NODE", "SLURM_CPUS_ON_NODE"])
def test_invalid_value_error_names_the_variable(monkeypatch, variable, value):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=variable):
        get_usable_memory_bytes.__wrapped__()


@pytest.mark.parametrize(
    ("variables", "expected_mebibytes"),
    [
        ({"MEM_PER_CPU": "100", "CPUS_ON_NODE": "3"}, 300),
        ({"MEM_PER_CPU": "100M", "CPUS_ON_NODE": "2(x4)"}, 200),
        ({"MEM_PER_CPU": "100", "CPUS_PER_TASK": "4"}, 400),
        ({"MEM_PER_NODE": "0.5G"}, 512),
    ],
)
def test_slurm_variables_limit_memory(monkeypatch, variables, expected_mebibytes):
    for name in SLURM_VARIABLES:
        monkeypatch.setenv(f"SLURM_{name}", variables.get(name, ""))
    assert get_usable_memory_bytes.__wrapped__() == expected_mebibytes << 20


def test_home_directory_is_expanded_and_validated(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DISTOPT_HOME", "~/jobs")
    assert get_home_directory() == tmp_path / "jobs"
    (tmp_path / "jobs").touch()
    with pytest.raises(InputError, match="DISTOPT_HOME"):
        get_home_directory()
