"""The dashboard's comparison of jobs that have the same rows, splits and metric."""

from distopt.reporting.formatting import format_count, format_duration, format_number
from distopt.reporting.html.content import (
    Cell,
    Column,
    Page,
    Row,
    Section,
    TableCard,
    TextCard,
    build_numeric_columns,
)
from distopt.reporting.html.job_list import get_model_loss
from distopt.reporting.html.job_page import describe_metric
from distopt.reporting.job_comparison import compute_comparison_key, describe_verdicts
from distopt.reporting.listings import ListedJob
from distopt.schemas import JobRecord
from distopt.schemas.report import JobComparisonRow
from distopt.storage.view import JobView

MAX_COMPARED_JOB_COUNT = 7
"""A comparison reads all trials of each job."""
COLUMNS = [
    Column("Job"),
    Column("State"),
    *build_numeric_columns("Score", "Default", "Test score", "Splits", "Trees", "Time"),
]


def find_comparable_jobs(view: JobView, entries: list[ListedJob]) -> list[JobRecord]:
    """Return the best `MAX_COMPARED_JOB_COUNT` other jobs with the comparison key of `view`."""
    key = compute_comparison_key(view.spec)
    comparable_entries = [
        entry
        for entry in entries
        if entry.job.id != view.job.id and compute_comparison_key(entry.spec) == key
    ]
    comparable_entries.sort(key=get_model_loss)
    return [entry.job for entry in comparable_entries[:MAX_COMPARED_JOB_COUNT]]


def build_comparison_page(comparisons: list[JobComparisonRow]) -> Page:
    """Return a page that compares the first job of `comparisons` with each of the others."""
    reference = comparisons[0]
    verdicts = [(name, f"This job {verdict}") for name, verdict in describe_verdicts(comparisons)]
    verdict_card = TextCard(title="Verdicts", definitions=verdicts, is_wide=True)
    table = TableCard(
        title="Side by side",
        caption="Each job's own scores. A short job may have been validated on fewer splits.",
        columns=COLUMNS,
        rows=[_build_row(comparison) for comparison in comparisons],
        is_wide=True,
    )
    metric = describe_metric(reference.metric, reference.higher_is_better)
    return Page(
        name=f"{reference.job_name} compared",
        title=f"{reference.job_name} beside {format_count(len(comparisons) - 1, 'other job')}",
        subtitle=f"The best jobs that predict {reference.target!r} from the same rows · {metric}",
        is_live=False,
        sections=[Section("", [verdict_card, table])],
    )


def _build_row(comparison: JobComparisonRow) -> Row:
    tree_count = comparison.tree_count
    return [
        Cell(comparison.job_name, link_query={"job": comparison.job_name}),
        comparison.state,
        _build_score_cell(comparison.score),
        _build_score_cell(comparison.baseline),
        _build_score_cell(comparison.test_score),
        comparison.split_count,
        None if tree_count is None else Cell(f"{tree_count:,}", tree_count),
        Cell(format_duration(comparison.elapsed_seconds), comparison.elapsed_seconds),
    ]


def _build_score_cell(score: float | None) -> Cell | None:
    return None if score is None else Cell(format_number(score), score)
