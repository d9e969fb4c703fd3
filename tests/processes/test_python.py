"""The Python interface: in scripts, notebooks and scikit-learn."""

import logging
import pickle
import re
import signal

import lightgbm as lgb
import nbformat
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import REPOSITORY_ROOT, make_frame, prepare_test_job, run_training_script, wait_until
from nbclient import NotebookClient
from sklearn.model_selection import KFold

import distopt


def test_tune_returns_result_without_side_effects(tmp_path):
    frame = make_frame()

    def get_caller_state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return frame.to_json(), handlers, logging.root.level, list(logging.root.handlers)

    before = get_caller_state()
    result = distopt.tune(frame, target="y", trials=5, validation=KFold(3))
    assert get_caller_state() == before
    assert isinstance(result.model, lgb.Booster) and "kind" in result.schedule
    assert result.trials["score"].min() == result.best_score and len(result.trials) == 5
    assert result.best_params["objective"] == "binary"
    assert (result.predict(frame) == frame["y"]).mean() > 0.8
    for restored in (
        pickle.loads(pickle.dumps(result)),
        distopt.Model.load(result.save(tmp_path / "m")),
    ):
        np.testing.assert_array_equal(restored.predict_proba(frame), result.predict_proba(frame))


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.table,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.astype({"colour": "category", "a": object}),
        lambda frame: pl.from_pandas(frame).cast({"colour": pl.Categorical}),
    ],
)
def test_frame_types_give_identical_features(convert):
    frame = make_frame()
    expected, actual = (
        prepare_test_job(data).table.arrays.train for data in (frame, convert(frame))
    )
    np.testing.assert_array_equal(actual.features, expected.features)


def test_handle_wait_cancel_and_resume(cluster):
    with distopt.submit(make_frame(), "y", trials=3, mongo=cluster.address, name="it") as handle:
        with pytest.raises(TimeoutError):
            handle.wait(timeout=0.1)
        assert handle.cancel() and handle.state == "cancelled"
    cluster.start_worker()
    with distopt.job("it", mongo=cluster.address) as handle:
        assert len(handle.resume().wait().trials) == len(handle.trials()) == 3


def test_tune_with_custom_objective_metric_and_schedule(tmp_path):
    def compute_logistic_gradients(preds, data):
        probabilities = 1 / (1 + np.exp(-preds))
        return probabilities - data.get_label(), probabilities * (1 - probabilities)

    def decay_rate(current_lr, eval_history, best_round, is_higher_better, factor):
        return None if len(eval_history) == 30 else current_lr * factor

    def compute_accuracy(y_true, y_pred):
        assert 0 <= y_pred.min() <= y_pred.max() <= 1
        return np.mean((y_pred > 0.5) == y_true)

    space = {"schedule": {decay_rate: {"factor": {"float": [0.9, 0.99]}}}}
    make_frame().to_csv(table := tmp_path / "t.csv", index=False)
    result = distopt.tune(
        table,
        "y",
        objective=compute_logistic_gradients,
        metric=compute_accuracy,
        space=space,
        trials=3,
        validation=2,
    )
    assert result.report["higher_is_better"] and result.best_score > 0.65
    assert (
        result.trials["schedule_factor"].nunique() == 3
        and result.trials["num_boost_round"].max() <= 30
    )
    features = np.random.default_rng(0).normal(size=(50, 4))
    assert 0 < result.model.predict(features).min() < result.model.predict(features).max() < 1
    np.testing.assert_allclose(
        run_training_script(result.save(tmp_path / "m")).predict(features),
        result.model.predict(features),
    )


def test_sigint_returns_incumbent_in_script_without_main_guard(local_cluster, table, tmp_path):
    script = (
        f"import distopt\nprint(distopt.tune({str(table)!r}, 'y', time='10m').model.num_trees())"
    )
    (tmp_path / "script.py").write_text(script)
    process = local_cluster.start("script.py", program="python")
    wait_until(lambda: "best" in process.err())
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0, process.err()
    assert int(process.out()) > 1


def test_notebook_shows_progress_bar_and_html_result(table):
    cells = [
        "import distopt\ndef brier(y, p):\n    return ((y - p) ** 2).mean()",
        f"distopt.tune({str(table)!r}, 'y', metric=brier, trials=6)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    outputs = NotebookClient(notebook, timeout=120).execute().cells[1].outputs
    assert [output.output_type for output in outputs][-2:] == ["display_data", "execute_result"]
    assert re.search(r"0\.\d+ for (this model|default LightGBM)", outputs[-1].data["text/html"])


def test_diabetes_example_runs(local_cluster):
    output = local_cluster.run(REPOSITORY_ROOT / "examples/diabetes_tpe.py", program="python").out()
    assert float(output.split()[-1]) < 55
