"""Labels, weights and queries that are passed as arrays are matched to the right rows."""

import pytest
from helpers import make_frame, prepare_test_job

from distopt import InputError

X = make_frame("regression", row_count=60).sample(frac=1, random_state=0)
Y = X.pop("y")


@pytest.mark.parametrize(
    "options",
    [
        {"target": Y.sort_index()},
        {"target": Y.sort_values().to_frame()},
        {"target": Y, "weight": Y.abs().sort_values()},
        {"target": Y, "query": (Y > 0).sort_index()},
        {"target": Y, "valid": (X, Y[::-1])},
        {"target": Y, "test": (X[:30], Y[10:40])},
    ],
)
def test_misaligned_index_is_rejected(options):
    with pytest.raises(InputError, match=r"values\.loc\[table\.index\]"):
        prepare_test_job(X, **options)


@pytest.mark.parametrize(
    "labels", [Y[:40], Y[:40].to_numpy(), Y[:40].tolist(), Y[:40].reset_index(drop=True)]
)
def test_values_are_matched_by_position(labels):
    assert prepare_test_job(X[:40], labels).table.arrays.train.labels.tolist() == Y[:40].tolist()
