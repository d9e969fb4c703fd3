"""Determine how to call a custom metric, and its direction, from synthetic predictions."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distopt.config.options import JobOptions
from distopt.data.arrays import Array, Rows
from distopt.data.target import CLASSIFICATION_TYPES
from distopt.errors import InputError, describe_error
from distopt.runtime.predictor import predict_class_indices
from distopt.schemas import ProblemType
from distopt.submission.dataset import PreparedTable
from distopt.submission.preflight import make_convention_error, take_preflight_sample
from distopt.submission.sklearn_metrics import MetricSpec, adapt_sklearn_metric
from distopt.training.clipped_metric import ClippedMetric
from distopt.training.metric_adapters import ClassificationMetric
from distopt.training.user_code import Metric

# The probability that accurate predictions give to wrong classes. The second value is for a
# metric whose cut-off is near 0 or 1.
ERROR_PROBABILITIES = (0.1, 1e-6)
PROBABILITIES = np.array([0.0003, 0.007, 0.033, 0.077, 0.133, 0.277, 0.433, 0.577, 0.833, 0.997])
MIN_PREDICTION_FRACTION = 1e-10  # of the mean label; not 0, at which a deviance is undefined


@dataclass(frozen=True)
class CustomMetric:
    metric: Metric
    spec: MetricSpec
    higher_is_better: bool


def resolve_custom_metric(
    function: Callable[..., Any], options: JobOptions, table: PreparedTable
) -> CustomMetric:
    """Return the first calling convention under which `function` has a direction."""
    metric_spec = MetricSpec.from_callable(function)
    problem_type = table.schema.task
    classes = table.schema.target.categories
    rows = take_preflight_sample(table.arrays, with_features=False)
    adapted = adapt_sklearn_metric(
        metric_spec, problem_type, classes, options.positive is not None, table.notes
    )
    failures: list[tuple[Metric, str]] = []
    has_constant_score = False
    for metric in _list_conventions(metric_spec, adapted, problem_type, classes):
        try:
            higher_is_better = _measure_direction(metric, rows, problem_type, len(classes))
        except Exception as error:
            failures.append((metric, describe_error(error).partition("\n")[0].rstrip(".")))
            continue
        if metric_spec.is_scorer:
            _check_scorer_direction(metric_spec, higher_is_better)
            higher_is_better = metric_spec.higher_is_better
        if higher_is_better is None:
            has_constant_score = True
            continue
        if problem_type == "binary" and options.threshold == "auto" and not metric.takes_classes:
            metric = replace(metric, requires_probabilities=not _applies_cutoff(metric, rows))
        if problem_type == "regression" and _rejects_negative_predictions(metric, rows):
            metric = _clip_predictions(metric, table.arrays.train.labels)
        return CustomMetric(metric, metric_spec, higher_is_better)

    if has_constant_score:
        raise InputError(
            f"The metric {metric_spec.name} does not score accurate and inaccurate predictions "
            "differently, so its direction is unknown: is higher or lower better? Have it return "
            "(name, score, is_higher_better)."
        )
    causes = {metric.takes_dataset: cause for metric, cause in reversed(failures)}
    if metric_spec.is_scorer or metric_spec.is_sklearn_function:
        raise InputError(
            f"The metric {metric_spec.name} fails on this {problem_type} task, with "
            f"{causes[False]}. Choose a metric for this task and target, or set its arguments "
            "with make_scorer."
        )
    raise make_convention_error(
        metric_spec.name, dataset_cause=causes[True], array_cause=causes[False]
    )


def _list_conventions(
    metric_spec: MetricSpec, adapted: Metric | None, problem_type: ProblemType, classes: list[Any]
) -> list[Metric]:
    """Return the ways to call the function, in order of preference."""
    function = metric_spec.bind_keywords()
    if isinstance(adapted, ClassificationMetric):
        # scikit-learn rejects some labels, such as 0.5 and 1.5, so class indices are the fallback.
        if "pos_label" in metric_spec.keywords:
            return [adapted]
        return [adapted, ClassificationMetric(function, False, response=adapted.response)]
    if adapted is not None:
        return [adapted]
    if problem_type not in CLASSIFICATION_TYPES:
        return [Metric(function, True), Metric(function, False)]
    return [
        ClassificationMetric(function, True),
        ClassificationMetric(function, False),
        ClassificationMetric(function, False, response="classes", class_labels=np.array(classes)),
        ClassificationMetric(function, False, response="classes"),
    ]


def _measure_direction(
    metric: Metric, rows: Rows, problem_type: ProblemType, class_count: int
) -> bool | None:
    """Return whether higher is better, or None if accurate predictions make no difference."""
    order = np.argsort(rows.labels, kind="stable")
    for error_probability in ERROR_PROBABILITIES:
        accurate = _make_accurate_predictions(rows, problem_type, class_count, error_probability)
        if metric.takes_classes:
            accurate = predict_class_indices(accurate, None)
        inaccurate = np.empty_like(accurate)
        inaccurate[order] = accurate[order[::-1]]
        accurate_score, declared_direction = metric(accurate, rows)
        if declared_direction is not None:
            return declared_direction
        inaccurate_score, _ = metric(inaccurate, rows)
        if abs(accurate_score - inaccurate_score) > 0:
            return accurate_score > inaccurate_score
    return None


def _make_accurate_predictions(
    rows: Rows, problem_type: ProblemType, class_count: int, error_probability: float
) -> Array:
    if problem_type not in CLASSIFICATION_TYPES:
        return rows.labels.astype(float)
    one_hot = np.eye(class_count)[rows.labels.astype(int)]
    probabilities = error_probability / class_count + (1 - error_probability) * one_hot
    return np.asarray(probabilities[:, 1] if problem_type == "binary" else probabilities)


def _check_scorer_direction(metric_spec: MetricSpec, measured_direction: bool | None) -> None:
    if measured_direction not in (None, metric_spec.higher_is_better):
        raise InputError(
            f"The scorer of {metric_spec.name} has "
            f"greater_is_better={metric_spec.higher_is_better}, under which the least accurate "
            f"model would win. Pass greater_is_better={measured_direction} to make_scorer."
        )


def _applies_cutoff(metric: Metric, rows: Rows) -> bool:
    """Return whether the score depends only on which side of a cut-off each probability is."""
    index = np.random.default_rng(0).integers(len(PROBABILITIES) - 3, size=len(rows))
    probabilities = PROBABILITIES[index + 3 * rows.labels.astype(int)]
    score, _ = metric(probabilities, rows)
    with suppress(Exception), np.errstate(all="ignore"):  # another metric may reject 0 or 1
        return score == metric(probabilities * (1 - 1e-6), rows)[0] and any(
            score == metric((probabilities >= cutoff).astype(float), rows)[0]
            for cutoff in PROBABILITIES
        )
    return False


def _rejects_negative_predictions(metric: Metric, rows: Rows) -> bool:
    predictions = rows.labels.astype(float)
    predictions[predictions.argmin()] = -2 - np.abs(predictions).max()
    with suppress(Exception), np.errstate(all="ignore"):
        return not math.isfinite(metric(predictions, rows)[0])
    return True


def _clip_predictions(metric: Metric, labels: Array) -> ClippedMetric:
    """Return `metric` with a lower bound on the predictions that is inside its domain."""
    min_prediction = float(labels.min())  # accepted when the direction was measured
    if min_prediction >= 0:
        min_prediction = MIN_PREDICTION_FRACTION * float(labels.mean())
    return ClippedMetric(metric.function, metric.takes_dataset, min_prediction=min_prediction)
