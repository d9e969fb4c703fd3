"""Compute the report's diagnostics: calibration, confusion matrix and quantile coverage."""

import numpy as np

from distopt.data.arrays import Array, Rows
from distopt.runtime.predictor import predict_class_indices
from distopt.schemas import Diagnostics, Problem

DECILE_COUNT = 10
MAX_CONFUSION_CLASS_COUNT = 20  # a larger matrix cannot be read
THRESHOLDS = [0.001, 0.002, 0.005, *(percent / 100 for percent in range(1, 100)), 0.995, 0.999]


def compute_diagnostics(
    problem: Problem, predictions: Array, rows: Rows, threshold: float | None
) -> Diagnostics | None:
    """Return the diagnostics as sums that can be added across splits, or None for ranking."""
    if problem.problem_type == "ranking":
        return None
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    if problem.quantiles:
        covered = weights @ (rows.labels[:, None] <= predictions)
        return Diagnostics(
            row_count=len(rows),
            total_weight=float(weights.sum()),
            quantile_coverage=covered.tolist(),
        )
    predicted, actual = predictions, rows.labels
    confusion = []
    if problem.problem_type != "regression":
        predicted_classes = predict_class_indices(predictions, threshold)
        class_count = max(2, problem.trees_per_round)
        if class_count <= MAX_CONFUSION_CLASS_COUNT:
            cell_indices = actual.astype(int) * class_count + predicted_classes
            counts = np.bincount(cell_indices, minlength=class_count**2)
            confusion = counts.reshape(class_count, class_count).tolist()
        if predictions.ndim == 2:  # top-label calibration: confidence against accuracy
            predicted = predictions.max(1)
            actual = predicted_classes == actual
    sort_order = np.argsort(predicted, kind="stable")
    decile_indices = np.arange(len(rows)) * DECILE_COUNT // len(rows)

    def sum_by_decile(values: Array | int) -> Array:
        return np.bincount(decile_indices, (weights * values)[sort_order], DECILE_COUNT)

    squared_errors = []
    threshold_counts = []
    if problem.problem_type == "regression":
        squared_errors = sum_by_decile((actual - predicted) ** 2).tolist()
    elif problem.problem_type == "binary":
        threshold_counts = _count_above_thresholds(predictions, rows.labels)
    decile_sums = [sum_by_decile(1), sum_by_decile(predicted), sum_by_decile(actual)]
    return Diagnostics(
        row_count=len(rows),
        total_weight=float(weights.sum()),
        deciles=np.transpose(decile_sums).tolist(),
        confusion=confusion,
        squared_errors=squared_errors,
        threshold_counts=threshold_counts,
    )


def _count_above_thresholds(probabilities: Array, labels: Array) -> list[tuple[float, int, int]]:
    """Return (threshold, false positive count, true positive count) for each of `THRESHOLDS`."""
    counts_by_class = []
    for label in (0, 1):
        values = np.sort(probabilities[labels == label])
        counts_by_class.append(
            (len(values) - np.searchsorted(values, THRESHOLDS, "right")).tolist()
        )
    return list(zip(THRESHOLDS, *counts_by_class, strict=True))
