"""Phrases that several reports share, so that each concept has one name everywhere."""

import shlex
from collections.abc import Sequence
from typing import Any

from distopt.reporting.formatting import (
    capitalize_first_letter,
    format_count,
    format_number,
    format_parameter_value,
    format_truncated_names,
)
from distopt.schemas import DatasetMetadata, JobSpec
from distopt.schemas.report import JobReport

type Line = tuple[str, str]
"""A label and its text."""

TRIALS_CAPTION = (
    "Each trial is one set of parameters. The search saves time by measuring only the most "
    "promising in full, so it is normal for most to be pruned. A score in brackets comes from a "
    "quicker measurement (fewer splits or rows, or a higher learning rate), and cannot be compared "
    "with the others."
)
LIKELIHOOD_METRICS = ("poisson", "gamma", "tweedie")
METRIC_NAMES = {
    **dict.fromkeys(("binary_logloss", "multi_logloss"), "log loss"),
    **dict.fromkeys(("binary_error", "multi_error"), "error rate"),
    **{name: name.upper() for name in ("auc", "rmse", "mape", "ndcg", "map", "f1")},
    **{name: f"{name.title()} loss" for name in (*LIKELIHOOD_METRICS, "huber", "fair")},
    **{f"{name}_deviance": f"{name.title()} deviance" for name in LIKELIHOOD_METRICS},
    "accuracy": "accuracy",
    "auc_mu": "multiclass AUC",
    "average_precision": "average precision",
    "balanced_accuracy": "balanced accuracy",
    "cross_entropy": "cross-entropy",
    "kullback_leibler": "Kullback-Leibler divergence",
    "l1": "mean absolute error",
    "l2": "mean squared error",
    "quantile": "pinball loss",
    "r2": "R²",
}


def format_metric_name(metric: str) -> str:
    name, separator, cutoff = metric.partition("@")
    return METRIC_NAMES.get(name, name) + separator + cutoff


def format_direction(higher_is_better: bool) -> str:
    return f"{'higher' if higher_is_better else 'lower'} is better"


def describe_metric(metric: str, higher_is_better: bool) -> str:
    name = format_metric_name(metric)
    if metric.partition("@")[0] in METRIC_NAMES:
        text = capitalize_first_letter(name)
        if name.lower() != metric.replace("_", " "):
            text += f" ({metric})"
    else:
        text = f"Your own, {name}"
    text += f"; {format_direction(higher_is_better)}."
    if metric in LIKELIHOOD_METRICS:
        text += " It is a negative log-likelihood less a constant, so it can be below zero."
    return text


def describe_problem_type(
    problem_type: str, classes: Sequence[Any], quantiles: Sequence[float]
) -> str:
    if problem_type == "binary":
        return f"binary classification, with positive class {classes[1]!r}"
    if problem_type == "multiclass":
        return f"classification into {len(classes):,} classes"
    if quantiles:
        return f"regression of the quantiles {', '.join(map(format_parameter_value, quantiles))}"
    return problem_type


def describe_row_count(row_count: int, source_row_count: int | None) -> str:
    text = format_count(row_count, "row")
    return f"{text} sampled from {source_row_count:,}" if source_row_count else text


def format_period(period: Sequence[str]) -> str:
    first, last = period
    return first if first == last else f"{first} to {last}"


def describe_validation_rows(
    report: JobReport, split_count: int, period: Sequence[str] | None
) -> str:
    """Name the rows of a score on `split_count` splits, which may be only some of the job's."""
    full_count = report.validation_split_count
    if period:
        text = f"{format_count(full_count, 'validation period')} ({format_period(period)})"
        return f"{split_count} of the {text}" if split_count < full_count else text
    if split_count < full_count:
        return f"{split_count} of the {full_count} validation splits"
    repeats = f", repeated to make {split_count}" if split_count > full_count else ""
    return f"the validation rows ({report.validation_description}{repeats})"


def format_score_with_baseline(
    score: float, subject: str, baseline: float | None, rows_description: str
) -> str:
    text = f"{format_number(score)} for {subject}"
    if baseline is not None:
        text += f" and {format_number(baseline)} for default LightGBM"
    return f"{text}, on {rows_description}."


def format_gain_interval(interval: Sequence[float], score: float) -> str:
    low, high = (format_number(end, reference=score) for end in interval)
    return f"95% interval of the gain: {low} to {high}"


def format_job_command(report: JobReport, command: str, flags: str = "") -> str:
    """Return the shell line that runs `distopt COMMAND` on the job of `report`."""
    words = ["distopt", command, shlex.quote(report.job_name)]
    if flags:
        words.append(flags)
    return " ".join(words) + report.mongo_flag_hint


def describe_job_spec(
    spec: JobSpec, columns_by_kind: dict[str, list[str]], classes: list[Any]
) -> list[Line]:
    """Describe how the user's table and options were interpreted."""
    metadata = spec.dataset
    problem = spec.problem
    problem_type = describe_problem_type(problem.problem_type, classes, problem.quantiles)
    goal = f"Predict {metadata.target!r}: {problem_type}."
    if len(classes) > 2 and not isinstance(classes[0], str):
        goal += " If these numbers are amounts and not classes, add --task regression."
    rows = describe_row_count(metadata.row_count, metadata.source_row_count)
    lines = [
        ("Table", f"{rows}, {format_count(len(metadata.feature_names), 'feature')}"),
        *((f"  {kind}", format_truncated_names(names)) for kind, names in columns_by_kind.items()),
        ("Task", goal),
        ("Metric", describe_metric(problem.metric, problem.higher_is_better)),
        ("Validation", _describe_validation_scheme(metadata)),
        ("Test", _describe_test_rows(metadata)),
        *(("Note", note) for note in spec.notes),
    ]
    return drop_empty_lines(lines)


def _describe_validation_scheme(metadata: DatasetMetadata) -> str:
    if metadata.periods:
        spans = [format_period(period) for period in reversed(metadata.periods.splits)]
        verb = "each predicted" if len(spans) > 1 else "predicted"
        text = (
            f"{format_count(len(spans), 'period')}, {verb} from the rows before it: "
            f"{format_truncated_names(spans)}."
        )
    else:
        text = f"{capitalize_first_letter(metadata.validation_description)}."
    if metadata.may_skip_splits and metadata.split_count > 1:
        text += " A short search may use only some of them."
    return text


def _describe_test_rows(metadata: DatasetMetadata) -> str | None:
    row_count = metadata.test_table_row_count or metadata.test_holdout_row_count
    if not row_count:
        return None
    text = format_count(row_count, "row")
    if metadata.periods and metadata.periods.test:
        text += f" ({format_period(metadata.periods.test)})"
    return f"{text}, kept from the search and used only to score its result."


def drop_empty_lines(lines: Sequence[tuple[str, str | None]]) -> list[Line]:
    return [(label, text) for label, text in lines if text]
