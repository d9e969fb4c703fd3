"""Linear combinations of numeric features, which let trees make oblique splits."""

import numpy as np

from ..documents import GeneratorEntry
from ..encoders.base import Floats
from .base import (
    SELECTION_ROW_COUNT,
    FeatureGenerator,
    TrainingData,
    fit_robust_scaler,
    standardize_values,
)

MAX_INPUT_COUNT = 40  # the most important numeric features
MAX_PROJECTION_COUNT = 12


class Projections(FeatureGenerator):
    """Selects among the principal components and a ridge regression's predictions."""

    kind = "projections"

    def __init__(self, entry: GeneratorEntry) -> None:
        super().__init__(entry)
        self._columns = np.array(entry["columns"])
        self._ranges = np.array(entry["ranges"]).T
        self._weights = np.array(entry["weights"]).reshape(-1, len(self._columns)).T

    @classmethod
    def fit_entry(cls, data: TrainingData) -> GeneratorEntry:
        columns = data.filter_numeric(data.ranked_features)[:MAX_INPUT_COUNT]
        sample = data.sample_rows(4 * SELECTION_ROW_COUNT)
        ranges = [fit_robust_scaler(sample.matrix[:, column]) for column in columns]
        scores = standardize_values(sample.matrix[:, columns], np.array(ranges).T)
        gram = scores.T @ scores
        ridge = np.linalg.solve(gram + len(gram) * np.eye(len(gram)), scores.T @ sample.residuals)
        weights = np.hstack([ridge, np.linalg.eigh(gram)[1]])
        # An eigenvector's sign and last digits differ by machine.
        largest = weights[np.abs(weights).argmax(0), np.arange(weights.shape[1])]
        weights = (weights / np.where(largest, largest, 1)).round(4)
        selected = weights.T[sample.select_best_candidates(scores @ weights, MAX_PROJECTION_COUNT)]
        fractions = selected**2 / (selected**2).sum(1, keepdims=True)
        return {
            "names": [f"projection_{index}" for index in range(len(selected))],
            "sources": [
                list(map(list, zip(columns, row, strict=True))) for row in fractions.tolist()
            ],
            "columns": columns,
            "ranges": list(map(list, ranges)),
            "weights": selected.tolist(),
        }

    def generate_features(self, matrix: Floats) -> Floats:
        return np.asarray(
            standardize_values(matrix[:, self._columns], self._ranges) @ self._weights
        )
