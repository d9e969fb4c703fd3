"""Constraints and per-feature parameters cover every feature of a column."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_frame, prepare_test_job, tune_in_process

from distopt import InputError

ROW_COUNT = 600
DAYS = pd.date_range("2022-01-01", periods=ROW_COUNT)


def make_table():
    rng = np.random.default_rng(0)
    words = rng.choice(["late", "early", "broken", "fine", "parcel", "refund"], (ROW_COUNT, 3))
    table = pd.DataFrame({"day": DAYS, "note": list(map(" ".join, words))})
    table["x"] = rng.normal(size=ROW_COUNT).round(2)
    trend = np.arange(ROW_COUNT) / 200 + 2 * (DAYS.day_of_week > 4) + np.sin(DAYS.month)
    return table.assign(y=trend + table["x"] + table["note"].str.count("late"))


def get_feature_indices(job, column):
    return [
        index
        for index, name in enumerate(job.spec.dataset.feature_names)
        if name.startswith(column)
    ]


@pytest.mark.parametrize(
    ("sign", "options"),
    [
        (1, {"monotone": {"day": 1}}),
        (1, {"params": {"mc": {"Day": 1}}, "ensemble": True}),
        (-1, {"monotone": {"day": -1}}),
    ],
)
def test_monotone_constraint_holds_for_a_date_column(sign, options, tmp_path):
    table = make_table().assign(y=lambda table: sign * table["y"])
    model = tune_in_process(tmp_path, table, text="note", **options)[2]
    steps = sign * np.diff(model.predict(table.assign(note="late parcel", x=0.0)))
    assert steps.min() >= 0 and steps.sum() > 1


def test_interaction_groups_expand_columns_to_features():
    params = {"interaction_constraints": [["day"], ["note", "x"]]}
    job = prepare_test_job(make_table(), text="note", params=params)
    day, note, x = (get_feature_indices(job, name) for name in ("day", "note", "x"))
    assert len(day) > 1 and len(note) > 1
    assert job.spec.problem.params["interaction_constraints"] == [day, note + x]


def test_columns_in_no_interaction_group_are_reported():
    job = prepare_test_job(make_frame(), params={"interaction_constraints": [["a", "b"]]})
    assert any("'c', 'colour'" in note for note in job.spec.notes)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("max_bin_by_feature", [15, 7, 63], (15, 7, 63)),
        ("max_bin_by_feature", {"note": 7}, (255, 7, 255)),
        ("feature_contri", "0.5,0,1", (0.5, 0, 1)),
        ("feature_penalty", {"day": 0.5}, (0.5, 1, 1)),
        ("cegb_penalty_feature_lazy", {"day": 2}, (2, 0, 0)),
        ("cegb_penalty_feature_coupled", (1, 2, 3), (1, 2, 3)),
        ("monotone_constraints", [0, 0, -1], (0, 0, -1)),
    ],
)
def test_per_feature_parameters_expand_columns_to_features(name, value, expected):
    job = prepare_test_job(make_table(), text="note", params={name: value})
    values = job.spec.problem.params[name.replace("feature_penalty", "feature_contri")]
    for column, expected_value in zip(("day", "note", "x"), expected, strict=True):
        assert {values[index] for index in get_feature_indices(job, column)} == {expected_value}


@pytest.mark.parametrize("signs", [[1, 0, 0, 0], "1,0,0,0", {"a": 1}, {0: 1}])
def test_the_monotone_option_merges_with_the_parameter(signs):
    job = prepare_test_job(make_frame(), params={"monotone_constraints": signs}, monotone={"b": -1})
    assert job.spec.problem.params["monotone_constraints"] == [1, -1, 0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotone": {"note": 1}}, "holds text"),
        ({"monotone": {"x": 1}, "params": {"mc": [0, 0, -1]}}, "Keep one"),
        ({"monotone": {"x": 1}, "params": {"mc": {"x": -1}}}, "Keep one"),
        ({"params": {"feature_contri": {"x": 1}}, "drop": "x"}, "not a feature"),
        ({"monotone": {"x": 1}, "quantiles": [0.1, 0.9]}, "objective quantile"),
        ({"monotone": {"x": 1}, "params": {"linear_tree": True}}, "linear_tree"),
        ({"params": {"mc": [1, 0, 0]}}, "--monotone day=1"),
        ({"params": {"mc": [1, 0]}}, "has 2 values"),
        ({"params": {"mc": [0, 0, 2]}}, "only -1, 0 and 1"),
        ({"params": {"feature_contri": ["a", 1, 1]}}, "only numbers"),
        ({"params": {"max_bin_by_feature": [7, 7, 7], "max_bin": 15}}, "overrides it"),
    ],
)
def test_unenforceable_constraint_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        prepare_test_job(make_table(), text="note", **options)


def test_monotone_is_refused_for_multiclass():
    with pytest.raises(InputError, match="multiclass"):
        prepare_test_job(make_frame("multiclass"), monotone={"a": 1})
