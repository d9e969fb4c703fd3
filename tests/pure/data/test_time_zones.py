"""An instant has the same features regardless of the time zone in which it is stored."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import load_exported_script, prepare_test_job, tune_in_process

from distopt.data.arrays import TRAIN, VALID

ZONES = ["UTC", "America/New_York", "Asia/Kolkata", "Australia/Sydney"]
RNG = np.random.default_rng(0)
FALL_BACK = pd.date_range("2023-11-05 04:00", periods=24, freq="10min", tz="UTC")
INSTANTS = FALL_BACK.append(pd.to_datetime(RNG.integers(1.67e9, 1.70e9, 200), unit="s", utc=True))
FRAME = pd.DataFrame({"at": INSTANTS, "y": INSTANTS.hour + RNG.normal(size=len(INSTANTS))})


def store_in_each_zone(instants):
    return [instant.tz_convert(ZONES[index % 4]) for index, instant in enumerate(instants)]


NEW_YORK = INSTANTS.tz_convert("America/New_York")
REPRESENTATIONS = {
    **{zone: INSTANTS.tz_convert(zone) for zone in ZONES},
    "iso": NEW_YORK.astype(str),
    "zulu": INSTANTS.strftime("%Y-%m-%dT%H:%M:%SZ"),
    "email": NEW_YORK.strftime("%a, %d %b %Y %H:%M:%S %z"),
    "abbreviated": NEW_YORK.strftime("%Y-%m-%d %H:%M:%S %Z"),
    "mixed objects": store_in_each_zone(INSTANTS),
    "mixed text": list(map(str, store_in_each_zone(INSTANTS))),
}


@pytest.mark.parametrize("trained_on", ["America/New_York", "iso", "zulu", "mixed text"])
def test_encoding_is_independent_of_storage_time_zone(trained_on, tmp_path):
    job, _, model = tune_in_process(
        tmp_path, FRAME.assign(at=REPRESENTATIONS[trained_on]), trials=1, round_count=3
    )
    expected = job.table.arrays.train.features
    encode_in_script = load_exported_script(model, tmp_path, "predict.py")["encode"]
    for representation in REPRESENTATIONS.values():
        frame = FRAME.assign(at=representation)
        np.testing.assert_array_equal(model.encode(frame), expected)
        np.testing.assert_array_equal(encode_in_script(frame), expected)
        rows = [model.encode({"at": cell}) for cell in frame["at"][:30]]
        np.testing.assert_array_equal(np.vstack(rows), expected[:30])
    polars_frame = pl.from_pandas(FRAME.assign(at=REPRESENTATIONS["Asia/Kolkata"]))
    np.testing.assert_array_equal(model.encode(polars_frame), expected)


@pytest.mark.parametrize("form", ["America/New_York", "iso", "email", "abbreviated"])
def test_calendar_parts_use_training_time_zone(form):
    naive = FRAME.assign(at=NEW_YORK.tz_localize(None))[len(FALL_BACK) :]
    table = prepare_test_job(
        FRAME.assign(at=REPRESENTATIONS[form]), test=naive.assign(y=naive["y"] + 1)
    ).table
    assert table.schema.columns[0].time_zone == "America/New_York"
    _, month, day, weekday, hour = table.arrays.train.features.T
    expected = [NEW_YORK.month, NEW_YORK.day, NEW_YORK.day_of_week, NEW_YORK.hour]
    np.testing.assert_array_equal([month, day, weekday, np.floor(hour)], expected)
    features = table.arrays.train.features[len(FALL_BACK) :]
    np.testing.assert_array_equal(table.arrays.test.features, features)


@pytest.mark.parametrize("form", REPRESENTATIONS)
def test_time_validation_orders_rows_by_instant(form):
    frame = FRAME.assign(at=REPRESENTATIONS[form])[: len(FALL_BACK)]
    splits = prepare_test_job(
        frame, validation={"kind": "time", "column": "at"}
    ).table.arrays.splits
    for roles in splits.roles:
        assert FALL_BACK[roles == TRAIN].max() < FALL_BACK[roles == VALID].min()


def test_naive_training_column_uses_local_clock_time():
    naive = FRAME.assign(at=NEW_YORK.tz_localize(None))
    table = prepare_test_job(naive, test=FRAME.assign(at=NEW_YORK, y=FRAME["y"] + 1)).table
    np.testing.assert_array_equal(table.arrays.test.features, table.arrays.train.features)
