"""Adapt a custom metric that is undefined for negative predictions, such as RMSLE."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distopt.data.arrays import Array, Rows
from distopt.training.user_code import Metric


@dataclass(frozen=True)
class ClippedMetric(Metric):
    """A regression metric that scores a prediction below `min_prediction` as that value."""

    min_prediction: float = 0.0

    def evaluate(
        self, predictions: Array, rows: Rows, **keywords: Any
    ) -> tuple[float, bool | None]:
        return super().evaluate(np.maximum(predictions, self.min_prediction), rows, **keywords)
