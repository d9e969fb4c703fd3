"""Splits and duplicate detection do not depend on the feature selection."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from distopt.api.entry_points import resolve_job_options
from distopt.data.arrays import TRAIN, VALID
from distopt.data.target import TargetHints
from distopt.submission.dataset import build_table


def read_table(data, target="y", **options):
    return build_table(resolve_job_options(data, target, options), TargetHints())


def make_frame_with_duplicates(rng):
    """Return a frame, and for each row the number of the record that it repeats."""
    frame = pd.DataFrame(rng.random((400, 24)) < 0.3).astype(int).add_prefix("flag")
    frame["amount"] = rng.normal(size=400).round(2)
    frame["town"] = rng.choice(["Oslo", "Rome", "Lima"], 400)
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(9, size=400), "D")
    frame["y"] = rng.integers(2, size=400)
    records = rng.permutation(np.r_[0:400, rng.integers(400, size=60)])
    return frame.iloc[records].reset_index(drop=True).assign(row_id=np.arange(460)), records


def assert_no_record_crosses_splits(table, records):
    for roles in table.arrays.splits.roles:
        assert not set(records[roles == TRAIN]) & set(records[roles == VALID])


@pytest.mark.parametrize("seed", range(2))
def test_splits_are_independent_of_column_options(seed):
    rng = np.random.default_rng(seed)
    frame, records = make_frame_with_duplicates(rng)
    expected = read_table(frame)
    assert_no_record_crosses_splits(expected, records)
    names = frame.columns.drop("y").to_numpy()
    choices = [{"keep": "row_id"}, {"categorical": "amount"}, {"text": "town"}]
    for count in (1, 3, 10, 20):
        selected_names = rng.choice(names, count, replace=False).tolist()
        choices += [{"features": selected_names}, {"drop": selected_names}]
    for options in choices:
        assert read_table(frame, **options).metadata.digests == expected.metadata.digests, options


@pytest.mark.parametrize("option", ["valid", "test"])
def test_scored_rows_are_independent_of_column_options(option):
    frame, records = make_frame_with_duplicates(np.random.default_rng(0))
    train, scored = frame[:300], {option: frame[300:]}
    expected = read_table(train, **scored)
    new_count = np.count_nonzero(~np.isin(records[300:], records[:300]))
    assert len(getattr(expected.arrays, option)) == new_count < 160
    narrow = read_table(train, features=["flag0", "town"], **scored)
    assert narrow.metadata.digests == expected.metadata.digests


def test_dropped_unreadable_column_does_not_mask_duplicates():
    frame, records = make_frame_with_duplicates(np.random.default_rng(0))
    frame["tags"] = [[record] for record in records]
    frame["due"] = np.where(records % 2, "01/02/2024", "03/04/2024")
    assert_no_record_crosses_splits(read_table(frame, drop=["tags", "due"]), records)


@pytest.mark.parametrize("option", ["drop", "keep"])
def test_relabelled_target_is_excluded_from_duplicate_key(option):
    rng = np.random.default_rng(0)
    products = pd.DataFrame(rng.normal(size=(300, 6))).add_prefix("size")
    frame = products.iloc[rng.integers(300, size=500)].assign(y=rng.integers(2, size=500))
    table = read_table(frame.assign(outcome=1 - frame["y"]), **{option: "outcome"})
    assert table.metadata.digests == read_table(frame).metadata.digests
    assert "copies" not in " ".join(table.notes)


def test_sparse_splits_are_independent_of_feature_selection():
    rng = np.random.default_rng(0)
    records = np.r_[0:2500, rng.integers(2500, size=100)]
    matrix = sparse.random(2500, 2000, density=0.005, format="csr", rng=rng)[records]
    labels = rng.integers(2, size=2500)[records]
    expected, narrow = read_table(matrix, labels), read_table(matrix, labels, features=["3", "4"])
    assert narrow.schema.is_sparse
    assert narrow.metadata.digests == expected.metadata.digests
    assert_no_record_crosses_splits(narrow, records)
