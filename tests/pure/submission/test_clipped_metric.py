"""A metric that rejects negative predictions gives a model under any objective."""

import numpy as np
import pytest
from helpers import make_frame, prepare_test_job, tune_in_process
from sklearn.metrics import mean_poisson_deviance, root_mean_squared_log_error

from distopt.data.arrays import Rows

NOTE = "rejects negative predictions"


def make_skewed_table():
    return make_frame("regression", 300).eval("y = exp(2 * y)").eval("base = 100 * c")


@pytest.mark.parametrize("metric", [root_mean_squared_log_error, mean_poisson_deviance])
@pytest.mark.parametrize("options", [{"objective": "regression"}, {"offset": "base"}])
def test_identity_link_gives_a_model_and_a_note(metric, options, tmp_path):
    table = make_skewed_table()
    job, history, model = tune_in_process(
        tmp_path, table, 1, round_count=15, metric=metric, params={"learning_rate": 0.9}, **options
    )
    assert history.best_trial is not None
    assert model.predict(table).min() < -1  # outside the domain of both metrics
    assert any(NOTE in note for note in job.spec.notes)


def test_only_negative_predictions_are_clipped():
    job = prepare_test_job(
        make_skewed_table(), metric=root_mean_squared_log_error, objective="regression"
    )
    labels = np.array([1.0, 2.0])
    score, _ = job.functions.metric(np.array([-5.0, 3.0]), Rows(np.zeros((2, 1)), labels))
    assert score == pytest.approx(root_mean_squared_log_error(labels, [0, 3]))


def test_log_link_has_no_note():
    job = prepare_test_job(make_skewed_table(), metric=root_mean_squared_log_error)
    assert not any(NOTE in note for note in job.spec.notes)
