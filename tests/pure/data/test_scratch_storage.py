"""A table prepared through scratch files equals the same table prepared in memory."""

import mmap

import msgspec
import numpy as np
import pandas as pd
import pytest
from helpers import make_frame, prepare_test_job
from hypothesis import given
from hypothesis import strategies as st

from distopt.data import scratch
from distopt.data.arrays import DatasetArrays
from distopt.data.readers import delimited, json_lines, parquet
from distopt.data.schema import stack_features

WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=250),
    "t.feather": lambda frame, path: frame.to_feather(path, chunksize=250),
    "t.jsonl": lambda frame, path: frame.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
}


def lower_memory_thresholds(monkeypatch):
    """Lower the size thresholds so that a small table takes the code paths of a large one."""
    for name, value in {"IN_MEMORY_BYTES": 0, "MAX_GROUP_CELLS": 4_000, "BLOCK_ROWS": 300}.items():
        monkeypatch.setattr(scratch, name, value)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 250)
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", 40_000)
    monkeypatch.setattr(delimited, "TYPED_BLOCK_BYTES", 20_000)
    monkeypatch.setattr("distopt.data.source.MIN_TYPED_READ_BYTES", 0)


def make_mixed_frame():
    frame = make_frame("ranking", 1500).assign(
        day=pd.date_range("2024-01-01", periods=1500, freq="7h"),
        size=pd.Categorical(["s", "m", "l"] * 500),
        nothing=np.nan,
    )
    frame.insert(0, "count", np.arange(1500) % 17)
    frame.loc[::50, "y"] = np.nan
    return pd.concat([frame, frame[100:400]], ignore_index=True)


def assert_tables_equal(table, expected):
    assert msgspec.json.encode(table.schema) == msgspec.json.encode(expected.schema)
    assert (table.metadata, table.notes) == (expected.metadata, expected.notes)
    for part in ("train", "splits"):
        np.testing.assert_equal(*(vars(getattr(t.arrays, part)) for t in (table, expected)))
    assert table.arrays.source_row_indices.tolist() == expected.arrays.source_row_indices.tolist()


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", array), mmap.mmap)


@pytest.mark.parametrize("options", [{}, {"query": "search"}], ids=["classes", "queries"])
@pytest.mark.parametrize("name", WRITERS)
def test_scratch_storage_matches_in_memory_result(name, options, tmp_path, monkeypatch):
    WRITERS[name](make_mixed_frame(), path := tmp_path / name)
    expected = prepare_test_job(path, **options).table
    lower_memory_thresholds(monkeypatch)
    assert_tables_equal(prepare_test_job(path, **options).table, expected)


@pytest.mark.parametrize("irregular_line", ["?,1,1,red,yes", "a,b,c,colour,y", "a remark"])
def test_irregular_row_in_late_csv_batch_matches_in_memory_result(
    irregular_line, tmp_path, monkeypatch
):
    lines = make_frame(row_count=3000).to_csv(index=False).splitlines()
    (path := tmp_path / "t.csv").write_text(
        "\n".join([*lines[:2500], irregular_line, *lines[2500:]])
    )
    expected = prepare_test_job(path).table
    lower_memory_thresholds(monkeypatch)
    assert_tables_equal(prepare_test_job(path).table, expected)


@given(st.lists(st.lists(st.floats() | st.floats(width=32), min_size=7, max_size=7), min_size=1))
def test_matrix_writer_promotes_to_float64_at_any_column(columns):
    columns = np.array(columns)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scratch, "BLOCK_ROWS", 3)
        writer = scratch.MatrixWriter(7)
        for column in columns:
            writer.append(column, lambda values: [np.sign(values), values])
    expected = stack_features([part for column in columns for part in (np.sign(column), column)])
    np.testing.assert_array_equal(writer.map_matrix(), expected, strict=True)
    writer.close()


def test_loaded_arrays_are_memory_mapped(tmp_path):
    frame = make_frame(row_count=300).assign(w=np.arange(300) % 3 + 1.0)
    arrays = prepare_test_job(frame[:200], weight="w", test=frame[200:]).table.arrays
    arrays.save(tmp_path / "features", tmp_path / "rest")
    loaded = DatasetArrays.load(tmp_path / "features", tmp_path / "rest")
    for part in ("train", "splits", "test"):
        values = vars(getattr(loaded, part))
        np.testing.assert_equal(values, vars(getattr(arrays, part)))
        assert all(is_mapped(array) for array in values.values() if array is not None)


def test_archive_keys_match_stored_format(tmp_path):
    frame = make_frame("multiclass", row_count=300).assign(w=np.arange(300) % 3 + 1.0)
    arrays = prepare_test_job(frame[:200], weight="w", test=frame[200:]).table.arrays
    arrays.save(tmp_path / "features", tmp_path / "archive")
    with np.load(tmp_path / "archive") as archive:
        assert set(archive) == {
            "positions",
            *(f"train.{key}" for key in ("labels", "weights")),
            *(f"splits.{key}" for key in ("roles", "audit", "priority", "blocks", "classes")),
            *(f"test.{key}" for key in ("features", "labels", "weights", "blocks")),
        }
