"""Leak detection tells lag features from leaks, and time validation reports its periods."""

import numpy as np
import pandas as pd
import pytest
from helpers import prepare_test_job


def make_sales(shop_count, seed):
    """Return daily sales with lags and rolling means, whose names do not reveal them."""
    rng = np.random.default_rng(seed)
    days = pd.date_range("2023-01-01", periods=600)
    frame = pd.DataFrame(
        [(shop, day) for shop in range(shop_count) for day in days], columns=["shop", "day"]
    )
    level = 100 * frame["shop"] + np.tile(np.linspace(0, 100, len(days)), shop_count)
    frame["y"] = level + 2 * frame["day"].dt.day_of_week + rng.normal(size=len(frame)) * 2
    sales = frame.groupby("shop")["y"]
    lag_features = [sales.shift(1), sales.shift(7), sales.shift(28)]
    lag_features += [
        sales.transform(lambda y, n=n: y.shift().rolling(n).mean()) for n in (7, 28, 60)
    ]
    return frame.assign(**{f"x{i}": values for i, values in enumerate(lag_features)}).dropna()


def get_leak_notes(frame, **options):
    return [note for note in prepare_test_job(frame, **options).spec.notes if "leak" in note]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("shops", "order"), [(1, "day"), (5, "shop"), (5, "day")])
def test_leak_detection_ignores_lag_features(shops, order, seed):
    frame = make_sales(shops, seed).sort_values(order, kind="stable")
    options = {"validation": {"kind": "time", "column": "day"}, "keep": "shop"}
    assert not get_leak_notes(frame, **options)
    frame["revenue"] = frame["y"] * 3 + np.random.default_rng(9).normal(size=len(frame)) * 3
    (note,) = get_leak_notes(frame, **options)
    assert "Possible leak: 'revenue' alone" in note


@pytest.mark.parametrize("shops", [1, 5])
@pytest.mark.parametrize("days", [7, 45, 90])
def test_leak_detection_reports_unshifted_rolling_mean(shops, days):
    frame = make_sales(shops, 0)
    frame["lag"] = frame.groupby("shop")["y"].transform(lambda y: y.rolling(days).mean())
    (note,) = get_leak_notes(frame.dropna(), keep="shop")
    assert "Possible leak: 'lag' alone" in note


def test_leak_detection_in_table_sorted_by_target():
    rng = np.random.default_rng(0)
    y = np.sort(rng.normal(size=3000))
    frame = pd.DataFrame({"y": y, "a": y + rng.normal(size=3000) / 10, "b": np.exp(y / 3)})
    (note,) = get_leak_notes(frame)
    assert "each of 'a', 'b'" in note


def test_lag_with_shuffled_folds_suggests_time_column():
    frame = make_sales(1, 0).sample(frac=1, random_state=0)[["y", "x0"]]
    (note,) = prepare_test_job(frame.rename(columns={"x0": "sales_lag1"})).spec.notes
    assert "'sales_lag1'" in note and "--time-column" in note


@pytest.mark.parametrize(
    ("times", "first", "last"),
    [
        (pd.date_range("2024", periods=100), "2024-02-23", "2024-04-09"),
        (pd.date_range("2024", periods=100, freq="h"), "2024-01-03 05:00", "2024-01-05 03:00"),
        (np.arange(1901, 2001), "when 1954", "when 2000"),
        (None, "row 54", "row 100"),
    ],
)
def test_validation_periods_use_time_column_format(times, first, last):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["a", "y"])
    validation = {"kind": "time", "folds": 2}
    if times is not None:
        frame["when"], validation["column"] = times, "when"
    periods = prepare_test_job(frame, validation=validation, test_fraction=0.2).spec.dataset.periods
    assert (periods.splits[0][0], periods.test[1]) == (first, last)
