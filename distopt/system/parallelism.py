"""The threads of a LightGBM fit: OpenMP settings, useful counts and speedup."""

import math
import os
import time

# OpenMP threads busy-wait for milliseconds by default. When other processes compete for the
# cores, that makes a fit up to 100 times slower.
THREAD_ENVIRONMENT_DEFAULTS = {
    "GOMP_SPINCOUNT": "3000",
    "KMP_BLOCKTIME": "0",
    "OPENBLAS_NUM_THREADS": "1",
}
MIN_CELLS_PER_THREAD = 50_000  # below this, synchronization costs more than a thread saves
LOAD_WINDOW_SECONDS = 0.25  # the kernel measures idle time in steps of 0.01 s
THREAD_SPEEDUP_EXPONENT = 0.55


def set_thread_environment_defaults() -> None:
    """Set the threading variables that the user has not. Call before importing numpy."""
    for name, value in THREAD_ENVIRONMENT_DEFAULTS.items():
        os.environ.setdefault(name, value)


def compute_useful_thread_count(max_thread_count: int, row_count: int, feature_count: int) -> int:
    """Return how many threads, up to `max_thread_count`, speed up a fit on a table of this size."""
    return max(1, min(max_thread_count, row_count * feature_count // MIN_CELLS_PER_THREAD))


def estimate_thread_speedup(thread_count: int) -> float:
    """Return how many times faster a fit is with `thread_count` threads than with one."""
    return math.pow(thread_count, THREAD_SPEEDUP_EXPONENT)


class IdleCoreMonitor:
    """Measures the cores that other processes leave idle. Threads on busy cores slow a fit."""

    def __init__(self) -> None:
        self._idle_seconds = _read_idle_seconds()
        self._sampled_at = time.monotonic()
        self._idle_core_count = 1

    def get_idle_core_count(self) -> int:
        """Return the mean idle core count since the previous sample, and at least 1."""
        now = time.monotonic()
        elapsed_seconds = now - self._sampled_at
        if elapsed_seconds >= LOAD_WINDOW_SECONDS:
            idle_seconds = _read_idle_seconds()
            mean_idle_cores = (idle_seconds - self._idle_seconds) / elapsed_seconds
            self._idle_core_count = max(1, round(mean_idle_cores))
            self._idle_seconds = idle_seconds
            self._sampled_at = now
        return self._idle_core_count


def _read_idle_seconds() -> float:
    """Return the cumulative CPU time that was idle or used by this process."""
    import psutil

    return psutil.cpu_times().idle + time.process_time()
