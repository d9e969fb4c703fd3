"""Tune the decision threshold of a binary classifier."""

from collections.abc import Callable

import numpy as np

from distopt.data.arrays import Array, Rows

GRID_POINT_COUNT = 10  # small, because each point is one call of a custom metric
REFINEMENT_COUNT = 2  # each grid spans the neighbours of the previous grid's best point


def find_best_threshold(criterion: str | list[float], probabilities: Array, rows: Rows) -> float:
    """Return the threshold on `probabilities` that is optimal for `criterion`.

    `criterion` is a metric name, or the costs of a false positive and a false negative. For a
    metric that does not depend on the threshold, balanced accuracy is used.
    """
    if criterion in ("accuracy", "binary_error"):
        criterion = [1, 1]
    values, bins = np.unique(-probabilities, return_inverse=True)
    weights = 1.0 if rows.weights is None else rows.weights
    true_positives = np.bincount(bins, rows.labels * weights).cumsum()
    false_positives = np.bincount(bins, (1 - rows.labels) * weights).cumsum()
    if not isinstance(criterion, str):
        scores = criterion[1] * true_positives - criterion[0] * false_positives
        if scores.max() <= 0:  # predicting no positives has the lowest cost
            return float(1 - values[0]) / 2
    elif criterion == "f1":
        scores = (
            2
            * true_positives
            / np.maximum(true_positives + false_positives + true_positives[-1], 1e-300)
        )
    else:
        scores = true_positives / true_positives[-1] - false_positives / false_positives[-1]
    best_index = int(scores.argmax())
    thresholds = np.append(-values, 0)
    return float(thresholds[best_index] + thresholds[best_index + 1]) / 2


def search_threshold(compute_loss: Callable[[float], float], probabilities: Array) -> float:
    """Return the threshold that minimizes `compute_loss`, by an iteratively refined grid search.

    The grid is uniform in the square root of the number of predicted positives, so it is finer
    where there are few.
    """
    values = np.sort(probabilities)[::-1]
    thresholds = (values + np.append(values[1:], 0)) / 2
    low, high = 1.0, len(thresholds) ** 0.5
    for _ in range(REFINEMENT_COUNT):
        roots = np.linspace(low, high, GRID_POINT_COUNT)
        grid = thresholds[(roots**2).round().astype(int).clip(1, len(thresholds)) - 1].tolist()
        best_index = int(np.nan_to_num(list(map(compute_loss, grid)), nan=np.inf).argmin())
        low, high = roots[max(0, best_index - 1)], roots[min(GRID_POINT_COUNT - 1, best_index + 1)]
    return float(grid[best_index])
