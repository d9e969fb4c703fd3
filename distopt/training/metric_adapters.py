"""Convert labels and predictions to the form that a custom or scikit-learn metric expects.

Instances are pickled with a job, so the class and field names are part of the stored format.
"""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from distopt.data.arrays import Array, Rows
from distopt.training.ranking_metrics import compute_query_weights
from distopt.training.user_code import Metric

Response = Literal["probabilities", "classes", "log_odds"]


@dataclass(frozen=True, kw_only=True)
class ClassificationMetric(Metric):
    response: Response = "probabilities"
    """What the function gets as `y_pred`. For "classes", call the metric with class indices."""
    class_labels: Array | None = None
    """The user's label for each class index. If None, the function gets the indices."""
    positive_index: int = 1
    """In binary classification, the class whose probability the function gets."""
    passes_labels: bool = False
    """Whether to pass scikit-learn's `labels` argument, which names the probability columns."""

    @property
    def takes_classes(self) -> bool:
        return self.response == "classes"

    def __call__(self, predictions: Array, rows: Rows) -> tuple[float, bool | None]:
        with warnings.catch_warnings():
            # scikit-learn warns on every round in which a class is absent or never predicted.
            warnings.filterwarnings("ignore", category=UserWarning, module="sklearn")
            if self.takes_classes:
                return self._score_classes(predictions, rows)
            if predictions.ndim == 1:
                return self._score_probabilities(predictions, rows)
            return self._score_multiclass(predictions, rows)

    def _score_classes(self, class_indices: Array, rows: Rows) -> tuple[float, bool | None]:
        labelled_rows = replace(rows, labels=self._get_labels(rows.labels))
        return self.evaluate(self._get_labels(class_indices), labelled_rows)

    def _score_multiclass(self, probabilities: Array, rows: Rows) -> tuple[float, bool | None]:
        """If the function has no value when a class is absent, score the present classes only."""
        present_classes, class_indices = np.unique(rows.labels.astype(int), return_inverse=True)
        if len(present_classes) == probabilities.shape[1]:
            return self._score_probabilities(probabilities, rows)
        with suppress(ValueError, IndexError, ArithmeticError), np.errstate(all="ignore"):
            result = self._score_probabilities(probabilities, rows)
            if math.isfinite(result[0]):
                return result
        labels = None if self.class_labels is None else self.class_labels[present_classes]
        positive_index = 1 if labels is None else int(labels.argmax())
        restricted = replace(self, class_labels=labels, positive_index=positive_index)
        rows = replace(rows, labels=class_indices.astype(float))
        conditional = probabilities[:, present_classes] / probabilities[:, present_classes].sum(
            1, keepdims=True
        )
        try:
            return restricted._score_probabilities(conditional, rows)
        except ValueError:
            if len(present_classes) != 2:
                raise
            return restricted._score_probabilities(conditional[:, 1], rows)

    def _score_probabilities(self, probabilities: Array, rows: Rows) -> tuple[float, bool | None]:
        keywords = {}
        if probabilities.ndim == 1 and self.positive_index == 0:
            probabilities = 1 - probabilities
        if self.class_labels is not None:  # scikit-learn orders the columns by label
            columns = np.argsort(self.class_labels)
            if probabilities.ndim == 2:
                probabilities = probabilities[:, columns]
            if self.passes_labels:
                keywords["labels"] = self.class_labels[columns]
        scores = probabilities
        if self.response == "log_odds":
            scores = np.log(probabilities + 1e-300)
            if probabilities.ndim == 1:
                scores -= np.log(1 - probabilities + 1e-300)
        return self.evaluate(
            scores, replace(rows, labels=self._get_labels(rows.labels)), **keywords
        )

    def _get_labels(self, class_indices: Array) -> Array:
        if self.class_labels is None:
            return np.asarray(class_indices, float)
        return np.asarray(self.class_labels[class_indices.astype(int)])


@dataclass(frozen=True)
class QueryMetric(Metric):
    """A function such as `ndcg_score`, whose arguments are matrices with a row for each query."""

    def __call__(self, predictions: Array, rows: Rows) -> tuple[float, bool | None]:
        query_sizes = rows.query_sizes
        assert query_sizes is not None
        query_starts = np.cumsum(query_sizes) - query_sizes
        query_weights = compute_query_weights(rows)
        if query_weights is None:
            query_weights = np.ones(len(query_sizes))
        is_scored = (query_sizes > 1) & (query_weights > 0)  # scikit-learn rejects a single row
        scores, total_weights = [], []
        for query_size in np.unique(query_sizes[is_scored]):
            is_selected = is_scored & (query_sizes == query_size)
            row_indices = query_starts[is_selected, None] + np.arange(query_size)
            queries = Rows(
                np.empty((len(row_indices), 0)),
                rows.labels[row_indices],
                query_weights[is_selected],
            )
            scores.append(self.evaluate(predictions[row_indices], queries)[0])
            total_weights.append(query_weights[is_selected].sum())
        return float(np.average(scores, weights=total_weights)), None
