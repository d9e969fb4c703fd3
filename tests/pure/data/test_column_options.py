"""Column options either take effect or are rejected, and stored notes contain no cell values."""

from itertools import permutations

import numpy as np
import pytest
from helpers import make_frame, prepare_test_job
from scipy import sparse

from distopt import InputError

ROLE_OPTIONS = {
    "weight": {"weight": "amount"},
    "offset": {"offset": "amount"},
    "exposure": {"exposure": "amount"},
    "query": {"query": "amount"},
    "group": {"validation": {"kind": "group", "column": "amount"}},
    "fold": {"validation": {"kind": "column", "column": "amount"}},
}
FRAME = make_frame("ranking", row_count=120).drop(columns="search")
FRAME["amount"] = np.random.default_rng(0).integers(1, 9, size=120)


@pytest.mark.parametrize("role", ROLE_OPTIONS)
def test_role_column_is_feature_only_when_selected(role):
    options = ROLE_OPTIONS[role]
    baseline = prepare_test_job(FRAME, **options).table
    assert "amount" not in baseline.schema.feature_names
    for selection in ({"keep": "amount"}, {"features": ["AMOUNT", "a"]}):
        table = prepare_test_job(FRAME, **options, **selection).table
        assert table.schema.feature_names[-1] == "amount"
        expected = FRAME["amount"].to_numpy()[table.arrays.source_row_indices]
        np.testing.assert_array_equal(table.arrays.train.features[:, -1], expected)
        np.testing.assert_equal(table.arrays.train.offsets, baseline.arrays.train.offsets)
        assert table.metadata.digests == baseline.metadata.digests


@pytest.mark.parametrize(
    ("first", "second"), list(permutations(["features", "drop", "keep", "categorical", "text"], 2))
)
def test_column_option_pairs_apply_or_conflict(first, second):
    option_names = {first, second}
    options = {first: "amount", second: "Amount"}
    if option_names in ({"drop", "features"}, {"drop", "keep"}, {"categorical", "text"}):
        with pytest.raises(InputError, match="'amount' cannot be in both"):
            prepare_test_job(FRAME, **options)
        return
    table = prepare_test_job(FRAME, **options).table
    kinds = {column.name: column.kind for column in table.schema.columns}
    if "drop" in option_names:
        assert "amount" not in kinds and "Left out 'amount'" in " ".join(table.notes)
    elif "text" in option_names:
        assert kinds["amount"] == "text"
    else:
        assert kinds["amount"] == ("category" if "categorical" in option_names else "number")


def test_keep_extends_features():
    assert prepare_test_job(FRAME, features="a", keep="c").table.schema.feature_names == ["a", "c"]


@pytest.mark.parametrize("option", ["features", "keep", "text"])
def test_target_as_feature_is_rejected(option):
    with pytest.raises(InputError, match=f"cannot be a feature. Take it off --{option}"):
        prepare_test_job(FRAME, **{option: "y"})


RNG = np.random.default_rng(0)
MATRIX = sparse.random(2600, 2000, density=0.002, format="csr", rng=RNG)
IS_RARE = RNG.random(2600) < 0.02
CLASSES = RNG.integers(4, size=2600)
AMOUNTS = RNG.exponential(size=2600) * (RNG.random(2600) < 0.2)


@pytest.mark.parametrize(
    ("labels", "leaked_values"),
    [
        (IS_RARE, IS_RARE),
        (IS_RARE, ~IS_RARE),
        (CLASSES, np.array([5, 0, -5, 1])[CLASSES]),
        (AMOUNTS, -3 * AMOUNTS),
        (AMOUNTS, 1e9 + 1000 * AMOUNTS),
        (AMOUNTS, np.where(IS_RARE, np.nan, AMOUNTS)),
    ],
)
def test_sparse_target_leak_is_rejected(labels, leaked_values):
    matrix = sparse.hstack([MATRIX, sparse.csr_matrix(leaked_values[:, None].astype(float))], "csr")
    with pytest.raises(InputError, match="'2000' is the target"):
        prepare_test_job(matrix, labels)


def test_sparse_target_leak_is_allowed_with_keep():
    matrix = sparse.hstack([MATRIX, sparse.csr_matrix(AMOUNTS[:, None])], "csr")
    schema = prepare_test_job(matrix, AMOUNTS, keep="2000").table.schema
    assert schema.is_sparse and schema.feature_names[-1] == "2000"


def test_column_notes_contain_no_cell_values(tmp_path):
    frame = make_frame(row_count=200).assign(
        merged=["Zqasthma"] * 197 + ["ZQASTHMA", "zqasthma.", "Zqgout"],
        distinct=["Zqflu", "ZQFLU"] * 100,
        code=["7351.0", "7351.00", *(f"{number}.5" for number in range(48))] * 4,
        y=["Zqill"] * 40 + ["Zqwell"] * 158 + ["ZQWELL", "NA"],
    )
    frame.to_csv(tmp_path / "train.csv", index=False)
    test = frame.assign(a=np.nan, distinct="Zqnew")
    notes = " ".join(
        prepare_test_job(tmp_path / "train.csv", test=test[:190], metric="f1").spec.notes
    )
    assert all(repr(name) in notes for name in ("merged", "distinct", "code", "y", "a"))
    assert "zq" not in notes.lower() and "7351" not in notes
