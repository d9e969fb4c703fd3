"""A directory of parts equals the table that its writer reads back."""

import base64
import json
import shutil
import struct
from datetime import UTC, datetime
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from helpers import make_frame, prepare_test_job, tune_in_process
from pyarrow import parquet

from distopt import InputError
from distopt.data.readers import json_lines, open_part, open_source
from distopt.data.readers.delimited import spark_escapes
from distopt.data.source import ReadOptions
from distopt.runtime.encoders.base import format_cell

FRAME = make_frame("regression", 120).assign(id=np.arange(120))


def read_table(path, **options):
    options = ReadOptions(**options)
    return open_source(path, options).read_table(options)[0]


def format_rows(rows):
    return [[None if pd.isna(cell) else format_cell(cell) for cell in row.values()] for row in rows]


def assert_slices_cover_table(path):
    """The parts that Dask's workers read must hold each row once."""
    parts = [open_part(path, ReadOptions(), slice(index, None, 3)) for index in range(3)]
    rows = [row for part in parts for batch in part.iter_batches() for row in batch.to_pylist()]
    assert sorted(map(repr, rows)) == sorted(map(repr, read_table(path).to_pylist()))


@pytest.fixture(scope="module")
def spark_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("spark")
    shutil.unpack_archive(Path(__file__).with_name("spark_output.zip"), directory)
    return directory


@pytest.mark.parametrize(
    "name",
    [
        *("parquet", "parquet_partitioned", "json", "json_bzip2"),
        *("csv", "csv_header", "csv_gzip", "csv_partitioned"),
        *("csv_empty_first_part", "csv_header_empty_first_part"),
    ],
)
def test_spark_output_equals_what_spark_reads(name, spark_output):
    expected = pd.DataFrame(json.loads((spark_output / f"{name}.json").read_text()))
    expected = expected.drop(columns="at", errors="ignore")
    table = read_table(spark_output / name)
    if name in ("csv", "csv_empty_first_part"):
        assert table.column_names == list("012345")
        table = table.rename_columns(list(expected))
    assert set(table.column_names) - {"at"} == set(expected)
    rows = format_rows(table.select(list(expected)).to_pylist())
    if "partitioned" in name:
        rows.sort(key=lambda row: int(row[0]))
    assert rows == format_rows(expected.to_dict("records"))
    assert_slices_cover_table(spark_output / name)


def test_spark_escapes_across_block_boundaries(spark_output, monkeypatch):
    expected = read_table(spark_output / "csv_header")
    for block_bytes in range(25, 45):
        monkeypatch.setattr(spark_escapes, "MAX_LINE_BYTES", block_bytes)
        assert read_table(spark_output / "csv_header") == expected


def test_int96_timestamps_keep_their_range(spark_output):
    expected = [datetime(9999, 12, 31), datetime(1, 1, 2, 3, 4, 5)]
    for path in (spark_output / "parquet", min(spark_output.glob("parquet/part-*"))):
        assert read_table(path)["at"][:2].to_pylist() == expected


@pytest.mark.parametrize("name", ["orc", "csv_snappy"])
def test_unsupported_spark_output_is_rejected(name, spark_output):
    with pytest.raises(InputError, match=r"\.(orc|snappy) cannot be read as a part"):
        read_table(spark_output / name)


DASK_WRITERS = {
    "parquet": lambda frame, path: frame.to_parquet(path, write_index=False),
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv_gzip": lambda frame, path: frame.to_csv(
        path / "t-*.csv.gz", index=False, compression="gzip"
    ),
    "one_header": lambda frame, path: frame.to_csv(
        path, index=False, header_first_partition_only=True
    ),
    "json": lambda frame, path: frame.to_json(path, double_precision=15),
}


@pytest.mark.parametrize("writer", DASK_WRITERS)
def test_dask_output_keeps_its_row_order(writer, tmp_path):
    frame = FRAME.round(6)
    DASK_WRITERS[writer](dd.from_pandas(frame, npartitions=12), tmp_path / "t")
    (tmp_path / "t/_temporary/0").mkdir(parents=True)
    (tmp_path / "t/_temporary/0/part.0.parquet").write_text("incomplete")
    actual, expected = (prepare_test_job(data, keep="id").table for data in (tmp_path / "t", frame))
    assert actual.schema.feature_names == expected.schema.feature_names
    np.testing.assert_array_equal(actual.arrays.train.features, expected.arrays.train.features)
    assert_slices_cover_table(tmp_path / "t")


def test_dask_partitions_equal_what_dask_reads(tmp_path):
    frame = dd.from_pandas(FRAME.assign(month=FRAME["id"] % 12, zip="a/b c"), npartitions=2)
    frame.to_parquet(tmp_path, partition_on=["month", "zip"], write_index=False)
    expected = dd.read_parquet(tmp_path).compute()
    table = read_table(tmp_path)
    assert table.column_names == list(expected)
    assert format_rows(table.to_pylist()) == format_rows(expected.to_dict("records"))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"a": [1]}, {"a": [2], "b": ["x"]}, {"a": [1, 2], "b": [None, "x"]}),
        ({"a": [1], "b": [2]}, {"b": [4], "A": [3]}, {"a": [1, 3], "b": [2, 4]}),
        ({"a": [1], "A": [2]}, {"A": [3]}, {"a": [1, None], "A": [2, 3]}),
        ({"a": [1]}, {"a": [2.5]}, {"a": [1.0, 2.5]}),
        ({"a": [2**30 + 1]}, {"a": np.float32([2.5])}, {"a": [2.0**30 + 1, 2.5]}),
        ({"a": np.int8([1])}, {"a": [2**40]}, {"a": [1, 2**40]}),
        ({"a": [None]}, {"a": ["x"]}, {"a": [None, "x"]}),
        ({"a": [7]}, {"a": ["007"]}, {"a": ["7", "007"]}),
        ({"a": [True]}, {"a": [0]}, {"a": [1, 0]}),
        ({"a": pa.array(["x"]).dictionary_encode()}, {"a": ["y"]}, {"a": ["x", "y"]}),
        (
            {"a": pa.array([0], pa.timestamp("ns", "UTC"))},
            {"a": [datetime(9999, 1, 1, tzinfo=UTC)]},
            {"a": [datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)]},
        ),
    ],
)
def test_parquet_schemas_are_unified(first, second, expected, tmp_path):
    for index, columns in enumerate([first, second]):
        parquet.write_table(pa.table(columns), tmp_path / f"{index}.parquet")
    assert read_table(tmp_path).to_pydict() == expected


def test_partition_values_keep_their_spelling(tmp_path):
    frame = pd.DataFrame({"y": [0, 1], "zip": ["00123", "123"]})
    frame.to_parquet(tmp_path, partition_cols=["zip"])
    assert read_table(tmp_path).to_pydict() == frame.to_dict("list")


def test_csv_parts_are_matched_by_column_name(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,2\n")
    (tmp_path / "2.csv").write_text("B,a\n4,3\n")
    assert read_table(tmp_path).to_pydict() == {"a": ["1", "3"], "b": ["2", "4"]}
    (tmp_path / "3.csv").write_text("id,prediction\n1,0\n")
    with pytest.raises(InputError, match=r"3\.csv does not start with the columns"):
        read_table(tmp_path)
    FRAME.to_parquet(tmp_path / "4.parquet")
    with pytest.raises(InputError, match="several formats"):
        read_table(tmp_path)


def test_json_keys_in_a_later_block_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", 50)
    (tmp_path / "t.jsonl").write_text('{"a": 1}\n' * 30 + '{"a": 2, "late": 3}\n')
    assert read_table(tmp_path / "t.jsonl")["late"].to_pylist() == [*[None] * 30, 3]


def write_delta_history(path, configuration=None):
    """Write a table with appends, updates and a delete. Return its live rows."""
    frame = pd.DataFrame({"id": range(40), "x": 0.5, "zip": ["00123", "123", "a/b %", None] * 10})
    write_deltalake(path, frame[:20], partition_by=["zip"], configuration=configuration)
    write_deltalake(path, frame[20:], mode="append")
    DeltaTable(path).update({"x": "x + 1"}, predicate="id < 10")
    DeltaTable(path).update({"x": "x * 2"}, predicate="id >= 5")
    DeltaTable(path).delete("id % 3 = 0")
    frame.loc[frame["id"] < 10, "x"] += 1
    frame.loc[frame["id"] >= 5, "x"] *= 2
    return frame[frame["id"] % 3 != 0]


@pytest.mark.parametrize(
    "configuration",
    [None, {"delta.enableDeletionVectors": "true"}, {"delta.columnMapping.mode": "name"}],
)
def test_delta_table_gives_its_live_rows(configuration, tmp_path):
    expected = write_delta_history(tmp_path / "a b", configuration)
    table = read_table(tmp_path / "a b")
    assert table.column_names == list(expected)
    assert format_rows(table.sort_by("id").to_pylist()) == format_rows(expected.to_dict("records"))
    assert read_table(tmp_path / "a b") == table
    assert len(read_table(tmp_path / "a b", table_version=0)) == 20
    assert_slices_cover_table(tmp_path / "a b")


def test_delta_deletion_vector_is_applied(tmp_path):
    """`deltalake` rewrites files on a delete, so this commits a vector as the protocol defines."""
    table = pa.table({"id": range(6)})
    write_deltalake(tmp_path, table, configuration={"delta.enableDeletionVectors": "true"})
    log_lines = (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines()
    (add,) = [action["add"] for action in map(json.loads, log_lines) if "add" in action]
    # A 64-bit Roaring bitmap with one bucket, whose one container holds the row indices 1 and 4.
    bitmap = struct.pack("<IQI IIHHI HH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 1, 4)
    vector = {"storageType": "i", "pathOrInlineDv": base64.z85encode(bitmap).decode()}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 2}
    actions = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector}},
    ]
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert read_table(tmp_path)["id"].to_pylist() == [0, 2, 3, 5]


def test_delta_rows_are_in_the_order_that_deltalake_reads(tmp_path):
    write_delta_history(tmp_path)
    expected = DeltaTable(tmp_path).to_pyarrow_dataset().to_table()
    assert read_table(tmp_path).to_pylist() == expected.to_pylist()


def test_predict_and_retrain_read_directories_as_one_table(tmp_path):
    frame = FRAME.drop(columns="id").round(6)
    model = tune_in_process(tmp_path, frame, trials=1, round_count=5)[2]
    write_deltalake(tmp_path / "delta", frame.assign(a=0.0))
    write_deltalake(tmp_path / "delta", frame, mode="overwrite")
    DASK_WRITERS["csv"](dd.from_pandas(frame, npartitions=12), tmp_path / "csv")
    expected = model.retrain(frame).predict(frame)
    assert expected.std() > 0
    delta_path, csv_path = tmp_path / "delta", tmp_path / "csv"
    np.testing.assert_array_equal(model.retrain(delta_path).predict(delta_path), expected)
    retrained = model.retrain(csv_path)
    with pytest.warns(UserWarning, match="12 files as one table"):
        np.testing.assert_array_equal(retrained.predict(csv_path), expected)


def test_parent_and_subdirectory_of_a_delta_table_are_rejected(tmp_path):
    write_delta_history(tmp_path / "t")
    with pytest.raises(InputError, match="contains, in t/, a table in Delta format"):
        read_table(tmp_path)
    with pytest.raises(InputError, match="is a subdirectory of a table in Delta format"):
        read_table(tmp_path / "t/zip=123")


@pytest.mark.parametrize("subdirectory", ["", "t", "t/data", "t/data/day=1"])
@pytest.mark.parametrize(
    ("table_format", "metadata_file"),
    [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_iceberg_and_hudi_are_rejected(table_format, metadata_file, subdirectory, tmp_path):
    for name in (metadata_file, "data/day=1/0.parquet"):
        (tmp_path / "t" / name).parent.mkdir(parents=True)
        FRAME.to_parquet(tmp_path / "t" / name)
    with pytest.raises(InputError, match=f"in {table_format} format"):
        read_table(tmp_path / subdirectory)
