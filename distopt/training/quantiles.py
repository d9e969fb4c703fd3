"""Score and calibrate several quantiles, whose predictions have a column each."""

import numpy as np

from distopt.data.arrays import Array, Rows


def compute_pinball_loss(predictions: Array, rows: Rows, quantiles: list[float]) -> float:
    errors = rows.labels[:, None] - predictions
    losses = (errors * (np.array(quantiles) - (errors < 0))).mean(1)
    return float(np.average(losses, weights=rows.weights))


def compute_quantile_shifts(predictions: Array, rows: Rows, quantiles: list[float]) -> list[float]:
    """Return the constant to add to each column so that its coverage of `rows` is its quantile.

    Uncorrected quantiles are too close together, because training residuals are smaller than those
    of new rows.
    """
    errors = (rows.labels[:, None] - predictions).T
    return [
        float(np.quantile(quantile_errors, quantile, method="inverted_cdf", weights=rows.weights))
        for quantile_errors, quantile in zip(errors, quantiles, strict=True)
    ]
