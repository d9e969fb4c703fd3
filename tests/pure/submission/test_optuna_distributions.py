"""Optuna's distributions give the same search space as the job file's syntax."""

import pytest
from helpers import make_frame, prepare_test_job
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from scipy import stats

from distopt import InputError


def build_space(space):
    return prepare_test_job(make_frame(row_count=100), space=space, default_space=False).spec.space


@pytest.mark.parametrize(
    ("name", "distribution", "entry"),
    [
        ("num_leaves", IntDistribution(4, 64, log=True), {"int": [4, 64], "log": True}),
        ("num_leaves", IntDistribution(4, 64, step=4), {"int": [4, 64], "step": 4}),
        ("num_leaves", IntDistribution(7, 7), 7),
        ("lambda_l2", FloatDistribution(0.1, 9, log=True), {"float": [0.1, 9.0], "log": True}),
        ("lambda_l2", FloatDistribution(0, 1, step=0.25), {"float": [0.0, 1.0], "step": 0.25}),
        ("boosting", CategoricalDistribution(["gbdt", "dart"]), {"choice": ["gbdt", "dart"]}),
        (
            "boosting",
            {"choice": ["gbdt", {"dart": {"drop_rate": FloatDistribution(0.1, 0.3)}}]},
            {"choice": ["gbdt", {"dart": {"drop_rate": {"float": [0.1, 0.3]}}}]},
        ),
    ],
)
def test_a_distribution_equals_its_job_file_entry(name, distribution, entry):
    assert build_space({name: distribution}) == build_space({name: entry})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": {"num_leaves": IntDistribution(4, 64)}}, "under space"),
        ({"space": {"num_leaves": stats.randint(4, 64)}}, "cannot search"),
        ({"space": {"num_leaves": range(4, 64)}}, "cannot search"),
    ],
)
def test_a_range_that_cannot_be_searched_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        prepare_test_job(make_frame(row_count=100), **options)
