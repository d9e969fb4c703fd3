"""Measure which splits route training rows differently once values are rounded to float32.

ONNX takes float32, and is exported from a model that may no longer have its rows. So this is
measured when the model is built, and stored as `float32` in params.json.
"""

from collections import defaultdict

import numpy as np

from distopt.data.array_files import Matrix, is_sparse
from distopt.data.arrays import Array
from distopt.runtime.generators.base import FLOAT32_MAX
from distopt.runtime.model_text import CATEGORICAL, ModelText, Tree
from distopt.schemas.manifest import Float32Rounding

type InputType = type[np.float32] | type[np.float64]

MAX_MEASURED_CELL_COUNT = 20_000_000  # of a larger table, evenly spaced rows are measured


def parse_splits(tree: Tree) -> list[tuple[int, int, float]]:
    """Return each split's feature index, decision type and threshold."""
    columns = (tree[key].split() for key in ("split_feature=", "decision_type=", "threshold="))
    return [
        (int(feature), int(decision_type), float(threshold))
        for feature, decision_type, threshold in zip(*columns, strict=True)
    ]


def collect_thresholds(model: ModelText) -> dict[int, Array]:
    """Map the index of each feature that has numerical splits to its sorted thresholds."""
    thresholds = defaultdict(set)
    for tree in model.trees:
        for feature, decision_type, threshold in parse_splits(tree):
            if not decision_type & CATEGORICAL and abs(threshold) < FLOAT32_MAX:
                thresholds[feature].add(threshold)
    return {feature: np.array(sorted(values)) for feature, values in thresholds.items()}


def round_thresholds(thresholds: Array, is_rounded_down: bool) -> Array:
    """Round `thresholds` to float32: downwards if `is_rounded_down`, else to the nearest."""
    nearest = thresholds.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
    if not is_rounded_down:
        return nearest
    below = np.nextafter(nearest, np.float32(-FLOAT32_MAX))
    return np.where(nearest > thresholds, below, nearest)


def measure_float32_rounding(text: str, matrix: Matrix) -> Float32Rounding:
    """Count the rows of `matrix` that float32 would misroute in the booster `text`.

    `matrix` has no derived features, which are float32 already.
    """
    model = ModelText.parse(text)
    names = list(model.features)
    matrix = matrix[:: matrix.size // MAX_MEASURED_CELL_COUNT + 1]
    if is_sparse(matrix):
        matrix = matrix.tocsc()
    rounded_down = []
    misrouted = {}
    for feature, thresholds in sorted(collect_thresholds(model).items()):
        if feature >= matrix.shape[1]:
            rounded_down.append(names[feature])
            continue
        if is_sparse(matrix):
            values = matrix.data[matrix.indptr[feature] : matrix.indptr[feature + 1]]
        else:
            values = matrix[:, feature]
        values = np.sort(np.asarray(values, float))
        count = _count_misrouted(values, thresholds, is_rounded_down=False)
        if count:
            rounded_down_count = _count_misrouted(values, thresholds, is_rounded_down=True)
            if rounded_down_count < count:
                rounded_down.append(names[feature])
                count = rounded_down_count
        if count:
            misrouted[names[feature]] = count
    return Float32Rounding(
        row_count=matrix.shape[0], rounded_down=rounded_down, misrouted=misrouted
    )


def _count_misrouted(sorted_values: Array, thresholds: Array, is_rounded_down: bool) -> int:
    exact = np.searchsorted(sorted_values, thresholds, "right")
    with np.errstate(over="ignore"):
        values = sorted_values.astype(np.float32)
    rounded = np.searchsorted(values, round_thresholds(thresholds, is_rounded_down), "right")
    return int(np.abs(exact - rounded).sum())
