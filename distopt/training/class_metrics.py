"""Classification metrics that LightGBM lacks, or defines only if every class is present."""

from itertools import combinations

import numpy as np

from distopt.data.arrays import Array, Rows
from distopt.schemas import Params

MARGIN_DECIMALS = 11  # equal margins differ by rounding error after softmax and log


def compute_class_metric(metric: str, predicted: Array, rows: Rows, is_binary: bool) -> float:
    """Return accuracy, the error rate, balanced accuracy or F1 (macro F1 unless `is_binary`)."""
    labels = rows.labels.astype(int)
    weights = np.ones(len(labels)) if rows.weights is None else rows.weights
    if metric in ("binary_error", "multi_error"):
        return float(np.average(labels != predicted, weights=weights))
    if metric == "accuracy":
        return float(np.average(labels == predicted, weights=weights))
    class_count = max(labels.max(), predicted.max(), 1) + 1
    correct = np.bincount(labels, weights * (labels == predicted), class_count)
    support = np.bincount(labels, weights, class_count)
    if metric == "balanced_accuracy":
        return float((correct[support > 0] / support[support > 0]).mean())
    totals = support + np.bincount(predicted, weights, class_count)
    f1 = 2 * correct / np.maximum(totals, 1e-300)
    return float(f1[1] if is_binary else f1[totals > 0].mean())


def find_present_classes(rows: Rows) -> Array:
    """Return the indices of the classes that have a row with a weight above 0."""
    return np.flatnonzero(np.bincount(rows.labels.astype(int), rows.weights))


def compute_auc_mu(probabilities: Array, rows: Rows, params: Params) -> float:
    """Return AUC-mu (Kleiman and Page, 2019) over the pairs of classes present in `rows`."""
    class_count = probabilities.shape[1]
    costs = params.get("auc_mu_weights", np.ones(class_count**2))
    costs = np.array(costs.split(",") if isinstance(costs, str) else costs, float)
    costs = costs.reshape(class_count, class_count) * (1 - np.eye(class_count))
    logits = np.log(probabilities + 1e-300)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    areas = []
    for first, second in combinations(find_present_classes(rows), 2):
        in_pair = (rows.labels == first) | (rows.labels == second)
        direction = costs[first] - costs[second]
        margins = (direction[first] - direction[second]) * (logits[in_pair] @ direction)
        is_first = rows.labels[in_pair] == first
        areas.append(_compute_auc(margins.round(MARGIN_DECIMALS), is_first, weights[in_pair]))
    return float(np.mean(areas)) if areas else 0.5


def _compute_auc(scores: Array, is_positive: Array, weights: Array) -> float:
    _, ranks = np.unique(scores, return_inverse=True)
    positives = np.bincount(ranks, weights * is_positive)
    negatives = np.bincount(ranks, weights * ~is_positive)
    lower_negative_fractions = (negatives.cumsum() - negatives / 2) / negatives.sum()
    return float(np.average(lower_negative_fractions, weights=positives))
