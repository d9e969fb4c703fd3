"""The finished trial count of the progress line, over the course of recorded jobs."""

import numpy as np
import pytest
from test_recorded_histories import JOBS

from distopt.reporting.status import count_trials
from distopt.scheduling.trial_statistics import compute_trial_statistics


@pytest.mark.parametrize("name", JOBS)
def test_finished_count_is_monotonic_and_ends_at_the_trial_count(name):
    job = JOBS[name]
    histories = [
        job.build_snapshot(seconds)[0] for seconds in np.linspace(0, max(job.end_times), 100)
    ]
    counts = [count_trials(compute_trial_statistics(h)).finished_count for h in histories]
    assert counts == sorted(counts)
    assert counts[-1] == len(histories[-1].trials)
