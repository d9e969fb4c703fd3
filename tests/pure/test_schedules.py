"""Learning-rate schedules, checked against the shrinkage that LightGBM records in each tree."""

import runpy

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from helpers import REPOSITORY_ROOT
from hypothesis import given
from hypothesis import strategies as st

from distopt import InputError, schedules

RNG = np.random.default_rng(0)
X = RNG.normal(size=(800, 4))
Y = X[:, 0] * 2 + np.sin(3 * X[:, 1]) + RNG.normal(size=800) * 0.3
PARAMS = {"objective": "regression", "verbosity": -1, "num_threads": 1, "boost_from_average": False}


def train_booster(callback, round_count, **params):
    valid = [lgb.Dataset(X[600:], Y[600:])]
    data = lgb.Dataset(X[:600], Y[:600])
    return lgb.train({**PARAMS, **params}, data, round_count, valid, callbacks=[callback])


def get_tree_rates(booster):
    return [tree["shrinkage"] for tree in booster.dump_model(num_iteration=-1)["tree_info"]]


def compute_rmse(booster):
    return np.sqrt(np.mean((booster.predict(X[600:]) - Y[600:]) ** 2))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (schedules.constant(), [0.2] * 5),
        (schedules.step(every=2, factor=0.5, floor=0.3), [0.2, 0.2, 0.1, 0.1, 0.06]),
        (schedules.exponential(horizon=2, floor=0.25), [0.2, 0.1, 0.05, 0.05, 0.05]),
        (schedules.linear(horizon=4, floor=0.2), [0.2, 0.16, 0.12, 0.08, 0.04]),
        (schedules.cosine(horizon=3, floor=0.2), [0.2, 0.16, 0.08, 0.04, 0.04]),
        (schedules.warmup(horizon=3, start=0.25), [0.05, 0.1, 0.15, 0.2, 0.2]),
        (schedules.cyclic(period=4, floor=0.2), [0.04, 0.12, 0.2, 0.12, 0.04]),
    ],
)
def test_schedule_sets_rate_of_every_round(schedule, expected):
    assert get_tree_rates(train_booster(schedule, 5, eta=0.2)) == pytest.approx(expected)


def test_plateau_reduces_rate_and_is_reusable():
    schedule = schedules.plateau(patience=3, factor=0.5, floor=0.25)
    first, second = (
        get_tree_rates(train_booster(schedule, 60, learning_rate=0.8)) for _ in range(2)
    )
    assert first == second == sorted(first, reverse=True)
    assert sorted(set(first)) == [0.2, 0.4, 0.8]


def test_plateau_requires_validation_set():
    with pytest.raises(InputError, match="valid_sets"):
        lgb.train(PARAMS, lgb.Dataset(X, Y), 5, callbacks=[schedules.plateau()])


def test_custom_schedule_receives_history_and_stops_training():
    calls = []

    def halve_rate(current_lr, eval_history, best_round, is_higher_better, stop_round):
        calls.append((current_lr, len(eval_history), best_round, is_higher_better))
        return None if len(eval_history) == stop_round else current_lr / 2

    booster = train_booster(schedules.custom(halve_rate, {"stop_round": 3}), 50)
    assert get_tree_rates(booster) == [0.1, 0.05, 0.025]
    assert calls == [(0.1, 1, 0, False), (0.05, 2, 1, False), (0.025, 3, 2, False)]


def test_extra_trees_is_reseeded_when_rate_changes():
    slow_decay = schedules.linear(horizon=200, floor=0.9)
    naive = lgb.reset_parameter(
        learning_rate=lambda round_index: 0.1 * slow_decay.compute_multiplier(round_index)
    )
    constant_rmse, reseeded_rmse, naive_rmse = (
        compute_rmse(train_booster(callback, 200, extra_trees=True, num_leaves=4))
        for callback in (schedules.constant(), slow_decay, naive)
    )
    assert reseeded_rmse < 1.1 * constant_rmse
    assert naive_rmse > 1.15 * constant_rmse, "LightGBM no longer restarts the thresholds"


@pytest.mark.parametrize("boosting", ["dart", "rf"])
def test_dart_and_rf_reject_changing_rate(boosting):
    with pytest.raises(InputError, match="constant rate"):
        train_booster(schedules.cosine(), 5, boosting_type=boosting, feature_fraction=0.5)


@pytest.mark.parametrize("goss", [{"boosting": "goss"}, {"data_sample_strategy": "goss"}])
def test_goss_rejects_decreasing_rate(goss):
    for schedule in (schedules.cyclic(), schedules.step(), schedules.plateau()):
        with pytest.raises(InputError, match="goss cannot follow"):
            train_booster(schedule, 200, **goss)
    assert train_booster(schedules.warmup(horizon=30), 60, **goss).num_trees() == 60


@pytest.mark.parametrize("settings", [{"horizon": 0}, {"horizon": 2.5}, {"floor": 0}, {"floor": 2}])
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        schedules.cosine(**settings)


@given(st.sampled_from(sorted(schedules.SCHEDULE_CLASSES)), st.integers(0, 5000), st.integers(1, 9))
def test_scaled_schedule_preserves_multipliers(kind, round_index, factor):
    spec = {"kind": kind, **vars(schedules.SCHEDULE_CLASSES[kind]())}
    original = schedules.build_schedule(spec, {})
    scaled = schedules.build_schedule(schedules.scale_schedule_rounds(spec, factor), {})
    assert 0 < original.compute_multiplier(round_index) <= 1
    assert scaled.compute_multiplier(round_index * factor) == pytest.approx(
        original.compute_multiplier(round_index)
    )


def test_titanic_example_matches_plain_lightgbm(tmp_path):
    example = runpy.run_path(REPOSITORY_ROOT / "examples/titanic_schedule.py")
    row_count = 150
    names = [*example["CATEGORIES"], "class", "who", "embark_town", "alive"]
    frame = pd.DataFrame({name: RNG.choice(["p", "q"], row_count) for name in names})
    frame["age"] = RNG.uniform(1, 80, row_count)
    frame["survived"] = (RNG.random(row_count) < np.where(frame["sex"] == "p", 0.8, 0.2)).astype(
        int
    )
    path = tmp_path / "titanic.csv"
    frame.to_csv(path, index=False)

    halved = [0.1] + [max(0.001, 0.05 / 2 ** (round_index // 20)) for round_index in range(1, 500)]
    cases = [
        (0.1, schedules.custom(example["halve_rate"]), lgb.reset_parameter(learning_rate=halved))
    ]
    cases += [(rate, schedules.constant(), lambda env: None) for rate in (0.1, 0.05, 0.01)]
    for rate, schedule, reference_callback in cases:
        compute_losses = example["compute_losses_by_round"]
        assert compute_losses(path, rate, schedule) == compute_losses(
            path, rate, reference_callback
        )
