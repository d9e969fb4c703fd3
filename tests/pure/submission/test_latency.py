"""`max_latency` is compared with the measurement that the report shows."""

import re
import time

import lightgbm as lgb
import pytest
from helpers import make_frame, prepare_test_job

from distopt import InputError

CALL_MICROSECONDS = 40
TREES_PER_MICROSECOND = 10


@pytest.fixture
def virtual_clock(monkeypatch):
    """Replace the CPU clock with one that only `Booster.predict` advances, by its tree count."""
    elapsed_microseconds = 0
    predict = lgb.Booster.predict

    def predict_and_advance_clock(booster, data, **keywords):
        nonlocal elapsed_microseconds
        tree_count = keywords.get("num_iteration") or booster.num_trees()
        elapsed_microseconds += CALL_MICROSECONDS + tree_count / TREES_PER_MICROSECOND
        return predict(booster, data, **keywords)

    monkeypatch.setattr(lgb.Booster, "predict", predict_and_advance_clock)
    monkeypatch.setattr(time, "thread_time", lambda: elapsed_microseconds * 1e-6)


@pytest.mark.parametrize("microseconds", [41, 80, 1000])
def test_max_latency_limits_the_tree_count(microseconds, virtual_clock):
    job = prepare_test_job(make_frame(), max_latency=f"{microseconds}us")
    tree_count = job.spec.problem.max_trees
    allowed_tree_count = (microseconds - CALL_MICROSECONDS) * TREES_PER_MICROSECOND
    assert allowed_tree_count / 3 <= tree_count <= allowed_tree_count


def test_max_latency_error_quotes_the_measured_time(virtual_clock):
    with pytest.raises(InputError, match=re.escape("about 40.1 µs")):
        prepare_test_job(make_frame(), max_latency="39us")
