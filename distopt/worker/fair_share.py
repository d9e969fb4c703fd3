"""Select the job that a process serves. Each serves one at a time, so a job knows its workers.

Jobs get equal numbers of processes. The remainder is time-sliced, least used time first.
"""

import math
from collections import Counter

from distopt.storage.usage import JobUsage

TIME_SLICE_SECONDS = 5.0  # the minimum, since switching jobs requires binning another table
JOIN_COST_SECONDS = 2.0  # charged in advance, so that a job that crashes its processes pays too


def select_next_job(
    usages: list[JobUsage],
    other_process_counts: Counter[str],
    current_job_id: str | None,
    is_time_slice_over: bool,
) -> JobUsage:
    """Return the usage of the job to serve. `other_process_counts` excludes this process."""

    def get_sort_key(usage: JobUsage) -> tuple[float, bool, float]:
        process_count = other_process_counts[usage.job_id]
        is_current = usage.job_id == current_job_id
        if usage.process_limit is not None and process_count >= usage.process_limit:
            return math.inf, not is_current, 0
        used_seconds = -math.inf if usage.used_seconds is None else usage.used_seconds
        return process_count, is_time_slice_over or not is_current, used_seconds

    return min(usages, key=get_sort_key)


def compute_usage_after_join(usage: JobUsage, all_usages: list[JobUsage]) -> float:
    """Return a job's `used_seconds` after a process joins it.

    A new job starts at the minimum of `all_usages`: it has no credit for the time before it.
    """
    if usage.used_seconds is not None:
        return JOIN_COST_SECONDS + usage.used_seconds
    used_seconds = [other.used_seconds for other in all_usages if other.used_seconds is not None]
    return JOIN_COST_SECONDS + min(used_seconds, default=0)
