"""The data of the report page's charts and tables."""

import html
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from helpers import make_frame, prepare_test_job, run_search_in_process
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_score, recall_score

from distopt.data.arrays import Rows
from distopt.reporting.diagnostics import compute_residuals, compute_threshold_curve
from distopt.reporting.html.progress_chart import build_progress_chart
from distopt.reporting.html.time_axis import MAX_GAP_SECONDS, compute_task_spans
from distopt.reporting.html.traces import downsample_items, format_label
from distopt.reporting.html.trial_table import build_trial_table
from distopt.schemas import Config, Problem, TaskRecord, TrialResult, TrialTask
from distopt.schemas.history import SCORED_STATES
from distopt.training.diagnostics import compute_diagnostics

TRIAL_COUNT = 40


def make_diagnostics(problem_type, predictions, labels):
    problem = Problem(problem_type=problem_type, metric="", higher_is_better=False, params={})
    return compute_diagnostics(problem, predictions, Rows(np.empty((len(labels), 0)), labels), None)


@pytest.mark.parametrize("seed", range(3))
def test_threshold_curve_of_several_splits_matches_sklearn_on_the_pooled_rows(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.beta(1, 4, 300).round(2)  # rounded so that some equal a threshold
    labels = (rng.random(300) < probabilities).astype(float)
    splits = np.split(np.arange(300), [70, 200])
    curve = compute_threshold_curve(
        [make_diagnostics("binary", probabilities[indices], labels[indices]) for indices in splits]
    )
    assert len(curve["threshold"]) > 50
    for threshold, *actual in list(zip(*curve.values(), strict=True))[::7]:
        is_flagged = probabilities > threshold
        expected = [
            precision_score(labels, is_flagged),
            recall_score(labels, is_flagged),
            is_flagged.mean(),
        ]
        assert actual == pytest.approx(expected, abs=1e-5)


def test_residuals_are_the_mean_and_standard_deviation_of_each_decile():
    rng = np.random.default_rng(0)
    predictions = np.sort(rng.normal(100, 20, 200))
    labels = predictions + rng.normal(1, predictions / 10)
    errors = (labels - predictions).reshape(10, 20)
    expected = np.column_stack([predictions.reshape(10, 20).mean(1), errors.mean(1), errors.std(1)])
    actual = compute_residuals([make_diagnostics("regression", predictions, labels)])
    np.testing.assert_allclose(actual, expected)


@given(st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 50)), min_size=1, max_size=20))
def test_task_spans_preserve_durations_and_omit_idle_gaps(timings):
    records = [
        TaskRecord(
            task=TrialTask(index=index, trial_number=index, config=Config(params={})),
            outcome=TrialResult(state="done", loss=0, round_count=1, duration_seconds=duration),
            started_at=datetime(2025, 1, 1, tzinfo=UTC) + timedelta(seconds=start),
        )
        for index, (start, duration) in enumerate(timings)
    ]
    spans = compute_task_spans(records)
    latest_end = 0
    for record in sorted(records, key=lambda record: record.started_at):
        start, end = spans[record.task.index]
        assert end - start == record.duration_seconds
        assert 0 <= start <= latest_end + MAX_GAP_SECONDS
        latest_end = max(latest_end, end)


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=200))
def test_format_label_escapes_markup_and_never_truncates(text):
    lines = format_label(text).split("<br>")
    assert "".join(map(html.unescape, lines)) == text
    assert "<" not in "".join(lines)


@given(st.integers(0, 5_000), st.integers(10, 600))
def test_downsampling_keeps_the_first_items_and_all_of_a_short_list(item_count, limit):
    sample = downsample_items(list(range(item_count)), limit)
    assert len(sample) <= limit
    assert sample[: limit // 10] == list(range(min(item_count, limit // 10)))
    if item_count <= limit:
        assert len(sample) == item_count


@pytest.fixture(scope="module")
def history_and_problem():
    job = prepare_test_job(make_frame(), validation=3, params={"num_iterations": 20})
    return run_search_in_process(job, TRIAL_COUNT), job.spec.problem


def test_progress_chart_plots_every_result_with_pruned_trials_on_other_axes(history_and_problem):
    history, problem = history_and_problem
    traces = build_progress_chart(history, problem, {}, "log loss").views[0].traces
    marker_traces = [
        trace for trace in traces if trace["mode"] == "markers" and trace["name"] != "best trial"
    ]
    scored_count = sum(
        trial.state in SCORED_STATES
        for trials in history.trials_by_rung.values()
        for trial in trials
    )
    assert sum(len(trace["x"]) for trace in marker_traces) == scored_count
    score_axes = {trace["yaxis"] for trace in marker_traces if trace["name"] == "trial"}
    pruned_axes = {trace["yaxis"] for trace in marker_traces if trace["name"].startswith("pruned")}
    assert pruned_axes
    assert score_axes.isdisjoint(pruned_axes)


def test_trial_table_has_the_config_size_and_latency_of_every_trial(history_and_problem):
    history, problem = history_and_problem
    table = build_trial_table(history, problem)
    assert len(table.rows) == TRIAL_COUNT
    assert table.rows[0][0] == history.best_trial.task.trial_number
    shared_values = (
        table.shared_values["LightGBM parameters"] | table.shared_values["Learning-rate schedule"]
    )
    for row in table.rows:
        cells = dict(zip((column.name for column in table.columns), row, strict=True))
        values = cells | shared_values
        config = history.trials[row[0]].task.effective_config
        assert config.schedule.items() <= values.items()
        assert all(values[name] == config.params[name] for name in ("num_leaves", "learning_rate"))
        assert cells["Leaves"].sort_key >= cells["Trees"].sort_key > 0
        assert cells["Time for a row"].sort_key > 0
