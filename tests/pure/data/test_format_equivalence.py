"""Every format encodes to the same features, and each column type is read or rejected by name."""

import datetime as dt
import decimal
import json
import uuid
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from distopt import InputError
from distopt.api.entry_points import resolve_job_options
from distopt.data.prediction_input import read_prediction_batches
from distopt.data.source import ReadOptions
from distopt.data.target import TargetHints
from distopt.runtime.encoders.base import Conventions, SeriesCells, read_column
from distopt.submission.dataset import build_table

ROW_COUNT = 24
RNG = np.random.default_rng(0)
STEPS = RNG.permutation(ROW_COUNT)
FRAME = pd.DataFrame(
    {
        "epoch": 1_700_000_000 + STEPS,
        "account": 10**14 + STEPS % 7,
        "latitude": (48 + RNG.random(ROW_COUNT) / 1000).round(9),
        "town": RNG.choice(["Köln", "São Paulo", "a, b"], ROW_COUNT),
        "zip": RNG.choice(["01234", "90210"], ROW_COUNT),
        "card": [str(4 * 10**17 + step % 3) for step in STEPS],
        "seen": [f"2024-03-{1 + step:02}T23:30:00+0{step % 3}:00" for step in STEPS],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(STEPS * 9, "D"),
        "wait": pd.to_timedelta(STEPS * 5000, "s"),
        "member": STEPS % 2 == 0,
        "gaps": np.where(STEPS % 4, STEPS, np.nan),
        "w": (1 + RNG.random(ROW_COUNT)).round(12),
        "y": 1_600_000_000.25 + RNG.permutation(ROW_COUNT),
    }
)


def make_file_writer(name, write):
    def write_file(frame, directory):
        write(frame, directory / name)
        return directory / name

    return write_file


CONVERTERS = {
    "pandas": lambda frame, _: frame,
    "polars": lambda frame, _: pl.from_pandas(frame),
    "csv": make_file_writer("t.csv", lambda frame, path: frame.to_csv(path, index=False)),
    "german": make_file_writer(
        "t.csv", lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",")
    ),
    "workbook": make_file_writer(
        "t.xlsx",
        lambda frame, path: frame.assign(wait=frame["wait"].astype(str)).to_excel(
            path, index=False
        ),
    ),
    "parquet": make_file_writer("t.parquet", pd.DataFrame.to_parquet),
    "feather": make_file_writer("t.feather", pd.DataFrame.to_feather),
    "jsonl": make_file_writer(
        "t.jsonl",
        lambda frame, path: frame.to_json(
            path, orient="records", lines=True, date_format="iso", double_precision=12
        ),
    ),
}


def load_table(data, **options):
    return build_table(resolve_job_options(data, "y", options), TargetHints())


def encode_new_rows(data, schema):
    return np.vstack(
        [matrix for matrix, *_ in read_prediction_batches(data, ReadOptions(), schema, (), [])]
    )


@pytest.mark.parametrize("format_name", CONVERTERS)
def test_training_and_prediction_features_match_across_formats(format_name, tmp_path):
    reference, table = (
        load_table(FRAME, weight="w"),
        load_table(CONVERTERS[format_name](FRAME, tmp_path), weight="w"),
    )
    expected, train = reference.arrays.train.features, table.arrays.train
    assert table.schema.feature_names == reference.schema.feature_names
    np.testing.assert_array_equal(train.features, expected)
    np.testing.assert_array_equal(train.features[:, :3], FRAME.iloc[:, :3])
    np.testing.assert_array_equal(train.labels, FRAME["y"])
    np.testing.assert_array_equal(train.weights, FRAME["w"])
    np.testing.assert_array_equal(encode_new_rows(FRAME, table.schema), expected)
    for rows in (slice(None), slice(0, 1), slice(5, 6)):
        np.testing.assert_array_equal(
            encode_new_rows(CONVERTERS[format_name](FRAME[rows], tmp_path), reference.schema),
            expected[rows],
        )


def test_series_dict_and_flat_array_are_read_as_one_row():
    table, row = load_table(FRAME), FRAME.iloc[3]
    for data in (row, row.to_dict(), [row.to_dict()]):
        np.testing.assert_array_equal(
            encode_new_rows(data, table.schema), table.arrays.train.features[3:4]
        )
    matrix = RNG.random((ROW_COUNT, 3))
    schema = build_table(
        resolve_job_options(matrix, RNG.random(ROW_COUNT), {}), TargetHints()
    ).schema
    np.testing.assert_array_equal(encode_new_rows(matrix[3], schema), matrix[3:4])


def test_series_is_read_as_column_for_single_feature_model():
    schema = load_table(FRAME[["latitude", "y"]]).schema
    np.testing.assert_array_equal(
        encode_new_rows(FRAME["latitude"], schema)[:, 0], FRAME["latitude"]
    )
    assert encode_new_rows(FRAME.iloc[0], schema).tolist() == [[FRAME["latitude"][0]]]


def test_json_lines_with_mixed_types_and_huge_integers(tmp_path):
    records = [
        {"x": "n/a" if index == 3 else index * 2, "code": 10**20 + index % 2, "y": index % 13 / 2}
        for index in range(ROW_COUNT)
    ]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    features = load_table(tmp_path / "t.jsonl").arrays.train.features
    np.testing.assert_array_equal(features[2:5], [[4, 0], [np.nan, 1], [8, 0]])


def test_polars_int128_column():
    frame = pl.from_pandas(FRAME[["epoch", "y"]]).cast({"epoch": pl.Int128})
    np.testing.assert_array_equal(load_table(frame).arrays.train.features[:, 0], FRAME["epoch"])


THREE_INTEGERS = np.arange(3)
DAYS = pd.date_range("2024-03-30", periods=3, freq="25h")
PANDAS_COLUMNS = {
    **{
        dtype: pd.array(THREE_INTEGERS, dtype)
        for dtype in ("int8", "uint64", "float32", "Int64", "Float64")
    },
    "half": THREE_INTEGERS.astype("float16"),
    "boolean": pd.array([True, None, False], "boolean"),
    "string": pd.array(["a", None, "b"], "string"),
    "sparse": pd.arrays.SparseArray([0, 0, 2.5]),
    "cut": pd.cut(THREE_INTEGERS, 2),
    "intervals": pd.interval_range(0, 3),
    "periods": pd.period_range("2024-01", periods=3, freq="M"),
    "quarters": pd.period_range("2024-01", periods=3, freq="Q"),
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
    "far dates": np.array(["1000-01-01", "9999-12-31", "NaT"], "datetime64[s]"),
    "mixed zones": [
        DAYS[0].tz_localize("UTC"),
        dt.datetime(2024, 1, 1, 5, tzinfo=ZoneInfo("Asia/Tokyo")),
        None,
    ],
    "dates and datetimes": [dt.date(2024, 1, 1), dt.datetime(2024, 1, 2, 6), dt.date.max],
    "times": [dt.time(1), dt.time(13, 30), None],
    "durations": pd.to_timedelta([1.5, None, -90_000], "s"),
    "decimals": [decimal.Decimal("1.10"), decimal.Decimal("2.7"), None],
    "uuids": [uuid.UUID(int=index) for index in range(3)],
    "huge": [2**70, 2**70 + 1, 5],
    "long": 2**60 + THREE_INTEGERS,
    "mixed": [1, "a", 2.5],
    "complex": THREE_INTEGERS * 1j,
}


@pytest.mark.parametrize("name", PANDAS_COLUMNS)
def test_pandas_dtype_matches_its_csv_export(name, tmp_path):
    cells = pd.Series(PANDAS_COLUMNS[name]).take(np.arange(ROW_COUNT) % 3).reset_index(drop=True)
    frame = pd.DataFrame({"x": cells, "y": FRAME["y"]})
    table = load_table(frame)
    features, (column,) = table.arrays.train.features, table.schema.columns
    assert len(np.unique(features, axis=0)[:3]) >= min(cells.astype(str).nunique(), 2)
    frame.to_csv(tmp_path / "t.csv", index=False)
    np.testing.assert_array_equal(load_table(tmp_path / "t.csv").arrays.train.features, features)
    # As train.py reads it.
    column_spec = {field: getattr(column, field) for field in column.__struct_fields__}
    values = read_column(SeriesCells("x", cells, Conventions()), column_spec)
    np.testing.assert_array_equal(np.column_stack(column.expand_features(values)), features)


@pytest.mark.parametrize("name", ["intervals", "periods", "zoned"])
def test_pandas_extension_types_round_trip_through_feather(name, tmp_path):
    cells = pd.Series(PANDAS_COLUMNS[name]).take(np.arange(ROW_COUNT) % 3).reset_index(drop=True)
    frame = pd.DataFrame({"x": cells, "y": FRAME["y"]})
    frame.to_feather(tmp_path / "t.feather")
    assert load_table(tmp_path / "t.feather").schema.columns == load_table(frame).schema.columns


def test_interval_categories_in_feather_are_rejected(tmp_path):
    FRAME.assign(x=pd.cut(STEPS, 2)).to_feather(tmp_path / "t.feather")
    with pytest.raises(InputError, match=r"pd\.cut|cannot be read"):
        load_table(tmp_path / "t.feather")


NUMBERS = pa.array([0, 1, None] * 8)
WORDS = pa.array(["a", "b", None] * 8)
SUPPORTED_COLUMNS = [
    *(
        NUMBERS.cast(dtype)
        for dtype in (pa.bool_(), pa.uint8(), pa.float16(), pa.decimal128(25, 2))
    ),
    *(
        NUMBERS.cast(dtype)
        for dtype in (pa.time64("ns"), pa.duration("ns"), pa.timestamp("s", "+02:00"))
    ),
    *(NUMBERS.cast(pa.int32()).cast(dtype) for dtype in (pa.date32(), pa.time32("s"))),
    pa.array([0, 86_400_000, None] * 8, pa.date64()),
    pa.array([0, 2**62, None] * 8, pa.duration("s")),
    *(WORDS.cast(dtype) for dtype in (pa.large_string(), pa.string_view())),
    WORDS.dictionary_encode(),
    pa.compute.run_end_encode(WORDS),
    pa.array([b"a" * 16, b"b" * 16, None] * 8, pa.uuid()),
    pl.Series(WORDS)
    .cast(pl.Categorical)
    .to_frame()
    .to_arrow(compat_level=pl.CompatLevel.newest())[0],
]
UNSUPPORTED_COLUMNS = [
    *(WORDS.cast(dtype) for dtype in (pa.binary(), pa.binary_view())),
    pa.array([["a"], [], None] * 8, pa.list_(pa.string_view())),
    pa.array([{"a": 1}] * ROW_COUNT),
    pa.array([[("a", 1)]] * ROW_COUNT, pa.map_(pa.string(), pa.int8())),
    pa.array([(1, 2, 3)] * ROW_COUNT, pa.month_day_nano_interval()),
    pa.UnionArray.from_sparse(pa.array([0] * ROW_COUNT, pa.int8()), [NUMBERS]),
    pa.array([0, 2**60, None] * 8, pa.timestamp("s")),
]
LABELS = pa.array([None, *FRAME["y"][1:]])


@pytest.mark.parametrize("column", SUPPORTED_COLUMNS, ids=lambda column: str(column.type))
@pytest.mark.parametrize("options", [{}, {"categorical": "x"}])
def test_supported_arrow_type_preserves_distinct_values(column, options):
    values = load_table(pa.table({"x": column, "y": LABELS}), **options).arrays.train.features[
        :3, 0
    ]
    assert values[0] > values[2] and np.isnan(values[1])


@pytest.mark.parametrize("column", UNSUPPORTED_COLUMNS, ids=lambda column: str(column.type))
def test_unsupported_arrow_type_is_rejected_by_column_name(column):
    table = pa.table({"x": column, "a": FRAME["latitude"], "y": LABELS})
    with pytest.raises(InputError, match=r"Column 'x' .* --drop"):
        load_table(table)
    assert load_table(table, drop="x").schema.feature_names == ["a"]
