"""Worker processes divide their time evenly among jobs."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from distopt.storage.usage import JobUsage
from distopt.worker.fair_share import TIME_SLICE_SECONDS, compute_usage_after_join, select_next_job


def simulate_processes(initial_usages, trial_seconds, process_count, duration_seconds):
    """Return the seconds that each job gets from processes that select a job after each trial."""
    usages = {usage.job_id: usage for usage in initial_usages}
    served_seconds = Counter()
    idle_at = [0.0] * process_count
    joined_at = [0.0] * process_count
    current_job_ids = [None] * process_count
    while (now := min(idle_at)) < duration_seconds:
        index = idle_at.index(now)
        all_usages = list(usages.values())
        other_counts = Counter(current_job_ids[:index] + current_job_ids[index + 1 :])
        is_time_slice_over = now - joined_at[index] > TIME_SLICE_SECONDS
        usage = select_next_job(
            all_usages, other_counts, current_job_ids[index], is_time_slice_over
        )
        job_id = usage.job_id
        used_seconds = usage.used_seconds
        if job_id != current_job_ids[index]:
            used_seconds = compute_usage_after_join(usage, all_usages)
            current_job_ids[index] = job_id
            joined_at[index] = now
        usages[job_id] = replace(usage, used_seconds=used_seconds + trial_seconds[job_id])
        served_seconds[job_id] += trial_seconds[job_id]
        idle_at[index] += trial_seconds[job_id]
    return served_seconds


@given(st.lists(st.floats(1, 60), min_size=2, max_size=5), st.integers(1, 6))
def test_jobs_get_similar_time_regardless_of_trial_duration(durations, process_count):
    trial_seconds = {str(index): seconds for index, seconds in enumerate(durations)}
    usages = [JobUsage(job_id) for job_id in trial_seconds]
    served_seconds = simulate_processes(usages, trial_seconds, process_count, 2000)
    min_seconds = min(served_seconds[job_id] for job_id in trial_seconds)
    assert min_seconds > 0.6 * max(served_seconds.values())


def test_new_job_gets_no_credit_for_time_before_its_submission():
    usages = [JobUsage("old", 86_400.0), JobUsage("new")]
    assert simulate_processes(usages, {"old": 1, "new": 1}, 1, 60) == {"old": 30, "new": 30}


def test_processes_beyond_the_process_limit_serve_another_job():
    usages = [JobUsage("limited", process_limit=1), JobUsage("unlimited")]
    served_seconds = simulate_processes(usages, {"limited": 1, "unlimited": 1}, 6, 100)
    assert served_seconds == {"limited": 100, "unlimited": 500}
