"""The dashboard's list of jobs and workers."""

import math
from collections import Counter

from distopt.reporting.formatting import (
    format_count,
    format_duration,
    format_number,
    format_timestamp,
)
from distopt.reporting.html import health
from distopt.reporting.html.content import (
    Cell,
    Column,
    Page,
    Row,
    Section,
    TableCard,
    build_numeric_columns,
)
from distopt.reporting.html.job_page import format_gain
from distopt.reporting.job_comparison import compute_comparison_key
from distopt.reporting.listings import ListedJob
from distopt.reporting.model_summary import compute_relative_gain
from distopt.reporting.sentences import format_direction, format_metric_name
from distopt.reporting.status import build_status
from distopt.schemas import WorkerRecord

TABLE_CAPTION = (
    "Score is the model's validation score, and Default is default LightGBM's on the same rows. "
    "Sorting by score keeps together the jobs that share their rows, splits and metric."
)
COLUMNS = [
    *map(Column, ("Job", "State", "Table", "Target", "Metric")),
    *build_numeric_columns("Score", "Default", "Gain", "Trials", "Time"),
    *map(Column, ("Submitted", "Compare")),
]


def build_job_list_page(entries: list[ListedJob], workers: list[WorkerRecord]) -> Page:
    """Return a page that lists `entries` in reverse order, so that the newest job is first."""
    comparison_keys = {entry.job.id: compute_comparison_key(entry.spec) for entry in entries}
    job_counts_by_key = Counter(comparison_keys.values())
    ranking = sorted(
        entries,
        key=lambda entry: (
            entry.spec.problem.metric,
            comparison_keys[entry.job.id],
            get_model_loss(entry),
        ),
    )
    ranks = {entry.job.id: rank for rank, entry in enumerate(ranking)}
    states = {entry.job.id: health.describe_job_state(entry.job, workers) for entry in entries}
    rows = []
    for entry in reversed(entries):
        job_id = entry.job.id
        comparable_count = job_counts_by_key[comparison_keys[job_id]] - 1
        rows.append(_build_row(entry, states[job_id], ranks[job_id], comparable_count))
    table = TableCard(
        title="Jobs",
        caption=TABLE_CAPTION if rows else "There are none yet. Start one with: distopt run",
        columns=COLUMNS,
        rows=rows,
        page_size=20,
        is_wide=True,
    )
    state_counts = sorted(Counter(states.values()).items())
    stall_alerts = health.build_stall_alerts([entry.job for entry in entries], workers)
    return Page(
        name="Jobs",
        title="Jobs and workers",
        subtitle=" · ".join(f"{count:,} {state}" for state, count in state_counts),
        alerts=stall_alerts + health.build_worker_alerts(workers),
        sections=[Section("", [table, health.build_worker_table(workers)])],
    )


def get_model_loss(entry: ListedJob) -> float:
    """Return the validation loss of the job's incumbent, or infinity if it has none."""
    losses = entry.trial_statistics.model_losses
    return losses[0] if losses else math.inf


def _build_row(entry: ListedJob, state: str, rank: int, comparable_count: int) -> Row:
    job = entry.job
    problem = entry.spec.problem
    dataset = entry.spec.dataset
    status = build_status(job, entry.spec, entry.trial_statistics, [])
    trial_count = status.trial_counts.finished_count
    compare_cell = None
    if comparable_count:
        text = f"with {format_count(comparable_count, 'job')}"
        compare_cell = Cell(text, link_query={"compare": job.name})
    return [
        Cell(job.name, link_query={"job": job.name}),
        health.build_state_cell(state),
        Cell(dataset.name or "–", note=format_count(dataset.row_count, "row")),
        Cell(dataset.target, note=problem.problem_type),
        Cell(format_metric_name(problem.metric), note=format_direction(problem.higher_is_better)),
        *_build_score_cells(entry, rank),
        Cell(f"{trial_count:,}", trial_count),
        Cell(format_duration(job.elapsed_seconds), job.elapsed_seconds),
        Cell(format_timestamp(job.created.isoformat()), job.created.timestamp()),
        compare_cell,
    ]


def _build_score_cells(entry: ListedJob, rank: int) -> Row:
    """Return the Score, Default and Gain cells. The first two sort by `rank`."""
    if not entry.trial_statistics.model_losses:
        return [None, None, None]
    problem = entry.spec.problem
    loss, baseline_loss = entry.trial_statistics.model_losses
    relative_gain = compute_relative_gain(problem, loss, baseline_loss)
    return [
        Cell(format_number(problem.to_score(loss)), rank),
        Cell(format_number(problem.to_score(baseline_loss)), rank),
        Cell(format_gain(baseline_loss - loss, relative_gain, baseline_loss), relative_gain or 0),
    ]
