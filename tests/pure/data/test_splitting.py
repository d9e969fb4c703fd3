"""No group and no future row crosses a split, in folds, subsamples or the test holdout."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import make_frame, prepare_test_job
from hypothesis import given, reject
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold

from distopt import InputError
from distopt.config.options import ValidationOptions
from distopt.data.arrays import JACKKNIFE_BLOCK_COUNT, TRAIN, VALID, DatasetArrays
from distopt.data.splitting import SplitConstraints, make_splits
from distopt.submission.preflight import take_preflight_sample

SEEDS = st.integers(0, 10**6)
FRACTIONS = st.sampled_from([0, 0.1, 0.3])
ROW_LIMITS = st.sampled_from([None, 15, 60])


def get_split_indices(splits, train_row_limit):
    """Return the (train, valid) row indices of each split and of the test holdout."""
    pairs = [
        (
            splits.get_row_indices(index, TRAIN, train_row_limit),
            splits.get_row_indices(index, VALID, train_row_limit),
        )
        for index in range(len(splits.roles))
    ]
    test_indices = np.flatnonzero(splits.test_holdout == VALID)
    assert not splits.roles[:, test_indices].any()
    if len(test_indices):
        pairs.append((np.flatnonzero(splits.test_holdout == TRAIN), test_indices))
    return pairs


@given(SEEDS, st.integers(12, 60), st.sampled_from(["group", "holdout"]), FRACTIONS, ROW_LIMITS)
def test_splits_and_subsamples_keep_groups_whole(seed, group_count, kind, test_fraction, limit):
    rng = np.random.default_rng(seed)
    groups = rng.integers(group_count, size=300)
    structure = SplitConstraints(300, classes=rng.integers(2, size=300), groups=groups)
    for train, valid in get_split_indices(
        make_splits(structure, ValidationOptions(kind=kind), test_fraction, seed).splits, limit
    ):
        assert not set(groups[train]) & set(groups[valid])
        assert np.isin(groups, groups[train]).sum() == len(train)


@given(SEEDS, st.integers(8, 400), st.floats(0, 10), FRACTIONS, ROW_LIMITS)
def test_time_splits_respect_gap(seed, span, gap, test_fraction, limit):
    times = np.random.default_rng(seed).integers(span, size=300).astype(float)
    try:
        scheme = make_splits(
            SplitConstraints(300, times=times, gap=gap),
            ValidationOptions(kind="time"),
            test_fraction,
            seed,
        )
    except InputError:
        reject()
    for train, valid in get_split_indices(scheme.splits, limit):
        assert times[train].max() + gap < times[valid].min()


@given(SEEDS, st.integers(2, 7), st.integers(1, 3))
def test_repeated_folds_partition_rows_and_stratify(seed, folds, repeats):
    classes = np.random.default_rng(seed).choice(3, 200, p=[0.7, 0.2, 0.1])
    validation = ValidationOptions(folds=folds, repeats=repeats)
    validated = (
        make_splits(SplitConstraints(200, classes), validation, 0, seed).splits.roles == VALID
    )
    assert (validated.sum(0) == repeats).all()
    assert all(np.ptp(validated[:, classes == label].sum(1)) <= 1 for label in range(3))


def test_fold_count_is_capped_by_minority_class_size():
    frame = make_frame(row_count=100).assign(y=["rare"] * 3 + ["common"] * 97)
    table = prepare_test_job(frame).table
    assert table.metadata.split_count == 3
    assert all((roles[:3] == VALID).sum() == 1 for roles in table.arrays.splits.roles)


def test_splits_keep_noncontiguous_queries_whole():
    arrays = prepare_test_job(make_frame("ranking"), query="search").table.arrays
    assert len(arrays.train.query_sizes) == len(set(arrays.train.queries))
    for train, valid in get_split_indices(arrays.splits, None):
        assert not set(arrays.train.queries[train]) & set(arrays.train.queries[valid])


def test_fold_column_that_divides_queries_is_rejected():
    frame = make_frame("ranking").assign(fold=np.arange(500) % 4)
    with pytest.raises(InputError, match="rows of one query on both sides"):
        prepare_test_job(frame, query="search", validation={"kind": "column", "column": "fold"})


def test_gap_is_parsed_as_duration_for_dates():
    frame = make_frame(row_count=200).assign(day=pd.date_range("2024-01-01", periods=200))
    splits = prepare_test_job(
        frame, validation={"kind": "time", "column": "day", "gap": "7d"}
    ).table.arrays.splits
    assert {valid.min() - train.max() for train, valid in get_split_indices(splits, None)} == {8}


def test_custom_split_indices_refer_to_source_rows():
    frame = make_frame("regression", row_count=60)
    frame.loc[0, "y"] = np.nan
    arrays = prepare_test_job(frame, validation=[(range(40), range(40, 60))]).table.arrays
    assert arrays.source_row_indices[arrays.splits.get_row_indices(0, VALID)].tolist() == list(
        range(40, 60)
    )


def test_custom_splitter_receives_groups():
    frame = make_frame().assign(shop=np.arange(500) % 9)
    table = prepare_test_job(frame, validation={"splitter": GroupKFold(3), "column": "shop"}).table
    assert "shop" not in table.metadata.feature_names
    assert [
        frame["shop"][valid].nunique() for _, valid in get_split_indices(table.arrays.splits, None)
    ] == [3] * 3


@pytest.mark.parametrize(
    ("row_count", "time", "expected_count"), [(20_000, 60, 2000), (20_000, 59, 0), (19_000, 60, 0)]
)
def test_default_test_holdout_depends_on_rows_and_time(row_count, time, expected_count):
    metadata = prepare_test_job(make_frame(row_count=row_count), time=time).spec.dataset
    assert metadata.test_holdout_row_count == pytest.approx(expected_count, abs=2)


@pytest.mark.parametrize("kind", [None, "kfold", "group", "time"])
def test_subsample_is_stratified_and_keeps_rare_class(kind):
    rng = np.random.default_rng(0)
    classes = rng.choice(2, 20_000, p=[0.8, 0.2])
    classes[500::1000] = 2
    constraints_by_kind = {
        "group": {"groups": np.arange(20_000) // 4},
        "time": {"times": np.arange(20_000.0)},
    }
    structure = SplitConstraints(20_000, classes, **constraints_by_kind.get(kind, {}))
    splits = make_splits(structure, ValidationOptions(kind=kind), 0.1, 0).splits
    for split in range(5):
        counts = np.bincount(classes[splits.get_row_indices(split, TRAIN, 400)], minlength=3)
        assert counts[2] and 400 <= counts.sum() < 420
        assert counts[1] == pytest.approx(80, abs=20)


def test_preflight_sample_contains_every_class():
    frame = make_frame(row_count=2000).assign(
        y=["a", "b"] * 999 + ["c"] * 2, shop=np.arange(2000) % 97
    )
    for validation in ("kfold", {"kind": "group", "column": "shop"}):
        assert set(
            take_preflight_sample(
                prepare_test_job(frame, validation=validation).table.arrays
            ).labels
        ) == {
            0,
            1,
            2,
        }


@given(SEEDS, st.sampled_from([None, "holdout"]))
def test_blocks_are_balanced_and_stratified(seed, kind):
    classes = np.random.default_rng(seed).permutation(np.repeat([0, 1], [1990, 10]))
    splits = make_splits(
        SplitConstraints(2000, classes), ValidationOptions(kind=kind), 0.1, seed
    ).splits
    assert len(set(splits.blocks[classes == 1])) == 10
    for roles in (*splits.roles[:5], splits.test_holdout):
        assert (
            np.ptp(np.bincount(splits.blocks[roles == VALID], minlength=JACKKNIFE_BLOCK_COUNT)) <= 3
        )


def test_groups_get_distinct_blocks_when_fewer_than_blocks():
    groups = np.arange(300) % 15
    blocks = make_splits(
        SplitConstraints(300, groups=groups), ValidationOptions(), 0, 0
    ).splits.blocks
    assert len(set(blocks)) == len(set(zip(groups, blocks, strict=True))) == 15


def test_time_blocks_are_contiguous_periods():
    times = np.random.default_rng(0).integers(500, size=3000).astype(float)
    splits = make_splits(
        SplitConstraints(3000, times=times), ValidationOptions(kind="time"), 0.2, 0
    ).splits
    for _, valid in get_split_indices(splits, None):
        blocks = splits.blocks[valid][np.argsort(times[valid])].astype(int)
        assert (np.diff(blocks) >= 0).all() and len(set(blocks)) == JACKKNIFE_BLOCK_COUNT
        assert len(set(zip(times[valid], splits.blocks[valid], strict=True))) == len(
            set(times[valid])
        )


def test_evaluation_table_blocks_follow_groups_or_times(tmp_path):
    frame = make_frame(row_count=600).assign(shop=np.arange(600) % 30)
    train, test = frame[:300], frame[300:]

    def build_arrays(kind, test=test):
        return prepare_test_job(
            train, test=test, validation={"kind": kind, "column": "shop"}
        ).table.arrays

    assert (
        test.assign(b=build_arrays("group").test.blocks).groupby("shop")["b"].nunique().max() == 1
    )
    assert (
        np.diff(build_arrays("time").test.blocks[np.argsort(test["shop"])].astype(int)) >= 0
    ).all()
    ungrouped = build_arrays("group", test.drop(columns="shop"))
    assert set(np.bincount(ungrouped.test.blocks)) == {15}

    files = tmp_path / "features", tmp_path / "rest"
    ungrouped.save(*files)
    assert (
        DatasetArrays.load(*files).test.take(np.arange(9)).blocks == ungrouped.test.blocks[:9]
    ).all()
    without_optional_arrays = replace(
        ungrouped,
        test=replace(ungrouped.test, blocks=None),
        splits=replace(ungrouped.splits, classes=None),
    )
    without_optional_arrays.save(*files)
    loaded = DatasetArrays.load(*files)
    assert loaded.test.blocks is None and len(loaded.splits.get_row_indices(0, TRAIN, 50)) >= 50
