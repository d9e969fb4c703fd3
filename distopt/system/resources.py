"""The CPUs and memory that this process may use."""

import os
import sys
from functools import cache

from distopt.system.cgroups import read_cpu_limits, read_memory_limits
from distopt.system.environment import read_byte_count, read_count


@cache
def get_usable_cpu_count() -> int:
    """Return the CPU count within affinity, cgroup and Slurm limits, which LightGBM ignores."""
    if sys.platform == "linux":
        cpu_count = len(os.sched_getaffinity(0))
    else:
        cpu_count = os.cpu_count() or 1
    return min(cpu_count, _get_slurm_cpu_count() or cpu_count, *read_cpu_limits())


@cache
def get_usable_memory_bytes() -> int:
    """Return the physical memory in bytes, capped by cgroup and Slurm limits."""
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical_bytes, _get_slurm_memory_bytes() or physical_bytes, *read_memory_limits())


def _get_slurm_cpu_count() -> int | None:
    return read_count("SLURM_CPUS_ON_NODE") or read_count("SLURM_CPUS_PER_TASK")


def _get_slurm_memory_bytes() -> int | None:
    """Return the grant of `--mem` or `--mem-per-cpu`, which Slurm may not enforce. 0 means all."""
    per_node = read_byte_count("SLURM_MEM_PER_NODE", default_unit="m", base=1024)
    per_cpu = read_byte_count("SLURM_MEM_PER_CPU", default_unit="m", base=1024)
    if per_node or not per_cpu:
        return per_node
    return per_cpu * (_get_slurm_cpu_count() or get_usable_cpu_count())
