"""Selection of the positive class, and validation of ranking labels."""

import numpy as np
import pytest
from helpers import make_frame, prepare_test_job

from distopt import InputError


def custom_metric(y_true, y_pred):
    return float(np.mean(y_true * y_pred))


@pytest.mark.parametrize(
    ("minority", "majority", "options", "positive"),
    [
        ("bad", "good", {"metric": "average_precision"}, "bad"),
        ("bad", "good", {"metric": "f1", "task": "binary"}, "bad"),
        ("bad", "good", {"metric": custom_metric}, "bad"),
        (1, 2, {"metric": "f1"}, 1),
        ("bad", "good", {"metric": "f1", "positive": "good"}, "good"),
        ("bad", "good", {"metric": "auc"}, "good"),
        (0, 1, {"metric": "f1"}, 1),
        (False, True, {"metric": "f1"}, True),
        ("no", "Yes", {"metric": "f1"}, "Yes"),
        ("no", "Yes", {}, "Yes"),
    ],
)
def test_positive_class_selection(minority, majority, options, positive):
    frame = make_frame(row_count=100).assign(y=[minority] * 10 + [majority] * 90)
    table = prepare_test_job(frame, **options).table
    assert table.schema.target.categories[1] == positive
    assert (table.arrays.train.labels == (frame["y"] == positive)).all()


def test_ranking_label_range_follows_label_gain():
    frame = make_frame("ranking").assign(y=np.arange(500) % 51)
    gains = {"label_gain": list(range(51))}
    assert (
        prepare_test_job(frame, query="search", params=gains).table.arrays.train.labels.max() == 50
    )
    with pytest.raises(InputError, match="from 0 to 30"):
        prepare_test_job(frame, query="search")
    with pytest.raises(InputError, match="from 0 to 50"):
        prepare_test_job(frame, query="search", params=gains, test=frame.assign(y=51))
