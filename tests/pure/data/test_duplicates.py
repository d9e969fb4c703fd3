"""Duplicate rows never cross a split, and rows that are equal by chance are not duplicates."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_frame, prepare_test_job
from sklearn.model_selection import KFold

from distopt import InputError
from distopt.data.arrays import TRAIN, VALID, Rows
from distopt.data.duplicates import find_originals


def make_rows(kind, row_count):
    rng = np.random.default_rng(0)
    codes = rng.integers(4, size=(row_count, 8)).astype(float)
    labels = (rng.random(row_count) < 0.3 + 0.1 * codes[:, 0]).astype(float)
    numbers = rng.normal(size=(row_count, 6))
    return {
        "numbers": Rows(numbers, labels),
        "one number": Rows(np.c_[numbers[:, 0], codes[:, 0]], labels),
        "many codes": Rows(codes, labels),
        "codes and a measured target": Rows(codes[:, :2], numbers[:, 0]),
        "few codes": Rows(codes[:, :3], labels),
        "no noise": Rows(codes[:, :5], codes[:, 0] % 2),
        "one-hot": Rows(
            np.eye(4)[codes[:, :4].astype(int)].reshape(row_count, -1), codes[:, 0] % 2
        ),
        "attributes of products": Rows(numbers[rng.integers(200, size=row_count)], labels),
        "rows of zeros": Rows(numbers * labels[:, None], numbers[:, 0] * labels),
    }[kind]


@pytest.mark.parametrize(
    "kind", ["numbers", "one number", "many codes", "codes and a measured target"]
)
@pytest.mark.parametrize("draw_count", [1000, 10_000])
def test_find_originals_detects_resampled_rows(kind, draw_count):
    source_indices = np.random.default_rng(1).integers(1000, size=draw_count)
    originals = find_originals([make_rows(kind, 1000).take(source_indices)])
    _, first_indices, inverse = np.unique(source_indices, return_index=True, return_inverse=True)
    assert (originals == originals[first_indices[inverse]]).all()
    assert len(set(originals)) > 0.98 * len(first_indices)


@pytest.mark.parametrize(
    "kind",
    ["many codes", "few codes", "no noise", "one-hot", "attributes of products", "rows of zeros"],
)
@pytest.mark.parametrize("row_count", [500, 10_000])
def test_find_originals_ignores_chance_matches(kind, row_count):
    assert (find_originals([make_rows(kind, row_count)]) == np.arange(row_count)).all()


@pytest.mark.parametrize(
    "validation",
    [
        None,
        "holdout",
        "time",
        KFold(3, shuffle=True, random_state=0),
        {"kind": "group", "column": "shop"},
        {"kind": "column", "column": "shop"},
    ],
)
def test_duplicates_with_distinct_ids_do_not_cross_splits(validation):
    frame = make_frame(row_count=200).sample(1000, replace=True, random_state=0)
    source_indices = frame.index.to_numpy()
    frame = frame.reset_index(drop=True).assign(row_id=np.arange(1000), shop=np.arange(1000) % 12)
    table = prepare_test_job(frame, validation=validation, test_fraction=0.1, drop="shop").table
    splits = table.arrays.splits
    for roles in (*splits.roles, splits.test_holdout):
        assert not set(source_indices[roles == TRAIN]) & set(source_indices[roles == VALID])
        scored = zip(source_indices[roles == VALID], splits.blocks[roles == VALID], strict=True)
        assert len(set(scored)) == len(set(source_indices[roles == VALID]))
    assert not set(source_indices[splits.roles.any(0)]) & set(
        source_indices[splits.test_holdout == VALID]
    )
    assert f"{1000 - len(set(source_indices))} rows are duplicates" in " ".join(table.notes)


def test_oversampled_class_is_stratified():
    frame = make_frame(row_count=300).assign(y=[1] * 10 + [0] * 290)
    arrays = prepare_test_job(
        pd.concat([frame, *[frame[:10]] * 28], ignore_index=True)
    ).table.arrays
    for split in range(5):
        assert np.bincount(
            arrays.train.labels[arrays.splits.get_row_indices(split, VALID)].astype(int)
        ).tolist() == [58, 58]
        sampled = arrays.train.labels[arrays.splits.get_row_indices(split, TRAIN, 100)]
        assert sampled.sum() % 29 == 0 < sampled.sum()


def test_find_originals_compares_whole_queries():
    rows = make_rows("numbers", 300).take(np.r_[0:300, 10:20, 0:5, 20:25])
    originals = find_originals([Rows(rows.features, rows.labels, queries=np.arange(320) // 10)])
    assert originals.tolist() == np.r_[0:300, 10:20, 310:320].tolist()


def test_duplicates_of_training_rows_are_not_scored():
    frame = make_frame(row_count=500)
    table = prepare_test_job(frame[:300], valid=frame[280:400], test=frame[350:]).table
    assert (len(table.arrays.valid), table.metadata.test_table_row_count) == (100, 100)
    assert "Left out 20 rows of the --valid table" in " ".join(table.notes)
    with pytest.raises(InputError, match="Every row of the --test table is a duplicate"):
        prepare_test_job(frame, test=frame[:100])
