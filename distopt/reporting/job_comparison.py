"""Compare jobs with the first of them, where their scores are comparable."""

from distopt.reporting import intervals, terminal
from distopt.reporting.formatting import format_count, format_duration, format_number
from distopt.reporting.report_builder import build_report
from distopt.reporting.sentences import Line, format_gain_interval, format_metric_name
from distopt.scheduling.comparison import Comparison, compare_on_common_splits, compare_scores
from distopt.scheduling.incumbent import find_incumbent
from distopt.schemas import JobSpec
from distopt.schemas.history import History
from distopt.schemas.report import IncomparableJobs, JobComparisonRow, PairedJobScores
from distopt.storage.view import JobView
from distopt.training.parameters import METRIC_SETTINGS

NO_MODEL = IncomparableJobs(reason="one of them has no validated model yet")
VERDICT_PHRASES = {"better": "is better than", "worse": "is worse than"}


def compare_jobs(views: list[JobView]) -> list[JobComparisonRow]:
    rows = []
    for view in views:
        report = build_report(view)
        scores = report.model_score
        row = JobComparisonRow(
            job_name=report.job_name,
            state=report.state,
            target=report.target,
            metric=report.metric,
            row_count=report.row_count,
            score=scores.score if scores else None,
            baseline=scores.baseline if scores else None,
            split_count=scores.split_count if scores else None,
            higher_is_better=report.higher_is_better,
            test_score=report.test.score if report.test else None,
            tree_count=report.model.tree_count if report.model else None,
            elapsed_seconds=report.time.elapsed_seconds,
            against_first=None if view is views[0] else _compare_with_first(view, views[0]),
        )
        rows.append(row)
    return rows


def format_job_comparison(rows: list[JobComparisonRow]) -> str:
    records = [
        {
            "job": row.job_name,
            "target": row.target,
            "metric": format_metric_name(row.metric),
            "better is": "higher" if row.higher_is_better else "lower",
            "validation score": row.score,
            "default LightGBM": row.baseline,
            "splits": row.split_count,
            "test score": row.test_score,
            "trees": row.tree_count,
            "time": format_duration(row.elapsed_seconds),
        }
        for row in rows
    ]
    verdicts = [terminal.wrap_paragraph(f"{name} {text}") for name, text in describe_verdicts(rows)]
    return "\n\n".join([terminal.format_records(records), *verdicts])


def describe_verdicts(rows: list[JobComparisonRow]) -> list[Line]:
    """Return each later job's name, and the rest of a sentence that compares it with the first."""
    return [
        (row.job_name, _describe_verdict(row.against_first, rows[0].job_name))
        for row in rows
        if row.against_first
    ]


def compute_comparison_key(spec: JobSpec) -> str:
    """Return a key that is equal for jobs whose validation scores are comparable."""
    metadata = spec.dataset
    digests = metadata.digests.get("rows"), metadata.digests.get("splits")
    return repr((metadata.target, spec.problem.metric, _get_metric_settings(spec), digests))


def _describe_verdict(outcome: PairedJobScores | IncomparableJobs, first_name: str) -> str:
    if isinstance(outcome, IncomparableJobs):
        return f"cannot be compared with {first_name}, because {outcome.reason}."
    relation = VERDICT_PHRASES.get(outcome.verdict, "cannot be told apart from")
    text = (
        f"{relation} {first_name}. On {outcome.rows_description}, it scores "
        f"{format_number(outcome.score)} and {first_name} scores "
        f"{format_number(outcome.first_score)}"
    )
    if outcome.interval:
        text += f" ({format_gain_interval(outcome.interval, outcome.first_score)})"
    return f"{text}."


def _compare_with_first(view: JobView, first: JobView) -> PairedJobScores | IncomparableJobs:
    """Compare the incumbents on their common test rows or, failing that, validation splits."""
    if reason := _describe_metric_mismatch(view.spec, first.spec):
        return IncomparableJobs(reason=reason)
    incumbent = find_incumbent(History(view.records))
    reference = find_incumbent(History(first.records))
    if incumbent is None or reference is None:
        return NO_MODEL
    test_digest = view.spec.dataset.digests.get("test")
    has_same_test = test_digest and test_digest == first.spec.dataset.digests.get("test")
    if has_same_test and incumbent.test_score and reference.test_score:
        test_comparison = compare_scores([incumbent.test_score], [reference.test_score])
        return _build_paired_scores(test_comparison, view.spec, "the same test rows")
    if reason := _describe_row_mismatch(view, first):
        return IncomparableJobs(reason=reason)
    comparison = compare_on_common_splits(incumbent, reference)
    if comparison is None:
        return NO_MODEL
    splits = format_count(comparison.split_count, "validation split")
    return _build_paired_scores(comparison, view.spec, f"the {splits} that both have")


def _build_paired_scores(
    comparison: Comparison, spec: JobSpec, rows_description: str
) -> PairedJobScores:
    interval = intervals.compute_gain_interval(comparison)
    return PairedJobScores(
        rows_description=rows_description,
        score=spec.problem.to_score(comparison.loss),
        first_score=spec.problem.to_score(comparison.other_loss),
        gain=comparison.gain,
        interval=list(interval) if interval else None,
        verdict=intervals.classify_interval(interval),
    )


def _get_metric_settings(spec: JobSpec) -> object:
    problem = spec.problem
    names = METRIC_SETTINGS.get(problem.metric, ""), "label_gain", "multi_error_top_k"
    return [problem.params.get(name) for name in names], problem.quantiles


def _describe_metric_mismatch(spec: JobSpec, first_spec: JobSpec) -> str | None:
    if spec.dataset.target != first_spec.dataset.target:
        return f"it predicts {spec.dataset.target!r}, not {first_spec.dataset.target!r}"
    if spec.problem.metric != first_spec.problem.metric:
        return f"its metric is {spec.problem.metric}, not {first_spec.problem.metric}"
    if _get_metric_settings(spec) != _get_metric_settings(first_spec):
        return f"its {spec.problem.metric} has other settings"
    return None


def _describe_row_mismatch(view: JobView, first: JobView) -> str | None:
    if view.job.blobs.arrays == first.job.blobs.arrays:
        return None
    digests = view.spec.dataset.digests
    first_digests = first.spec.dataset.digests
    if not (digests and first_digests):
        return "an older distopt stored one of them, and their rows or splits may differ"
    if digests["rows"] != first_digests["rows"]:
        return "its table has other rows, labels or weights. Give both the same --test table"
    if digests["splits"] != first_digests["splits"]:
        return "its rows were split otherwise. Give both the same --seed and validation options"
    return None
