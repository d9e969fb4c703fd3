"""Read the CPU and memory limits of this process's Linux control groups, version 1 or 2."""

import math
from contextlib import suppress
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def read_cpu_limits() -> list[int]:
    """Return each CPU quota that applies to this process, rounded up to whole CPUs."""
    quotas = _read_limits("cpu", "cpu.max")
    quotas += _read_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return [math.ceil(quota / period) for quota, period in quotas]


def read_memory_limits() -> list[int]:
    """Return each memory limit that applies to this process, in bytes."""
    limits = _read_limits("memory", "memory.max") + _read_limits("memory", "memory.limit_in_bytes")
    return [byte_count for (byte_count,) in limits]


def _read_limits(controller: str, *file_names: str) -> list[list[int]]:
    """Return the integers in `file_names`, for each group of `controller` that sets a limit."""
    limits = []
    for directory in _list_group_directories(controller):
        with suppress(OSError):
            text = " ".join((directory / name).read_text() for name in file_names)
            if text[:1].isdigit():  # "max" and "-1" mean no limit
                limits.append([int(number) for number in text.split()])
    return limits


def _list_group_directories(controller: str) -> list[Path]:
    """Return the directories of this process's control groups and of their ancestors."""
    if not MEMBERSHIP_FILE.exists():
        return []
    directories = []
    for line in MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, group_path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(group_path.lstrip("/"))
        directories += [CGROUP_ROOT / controllers / path for path in (group, *group.parents)]
    return directories
