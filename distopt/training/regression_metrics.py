"""Regression metrics in double precision.

LightGBM rounds labels to float32, and adds epsilons that assume labels near 1.
"""

import numpy as np

from distopt.data.arrays import Array, Rows
from distopt.runtime.links import get_link
from distopt.schemas import Params

DEFAULT_ALPHA = 0.9
DEFAULT_FAIR_C = 1.0
DEFAULT_TWEEDIE_POWER = 1.5
OBJECTIVES_WITHOUT_SQRT = ("huber", "poisson", "gamma", "tweedie")  # they ignore reg_sqrt
MIN_PREDICTION = 1e-10  # replaces a prediction <= 0 in the Poisson and Tweedie metrics


def apply_regression_link(raw_scores: Array, params: Params) -> Array:
    """Convert raw scores to predictions, as `Booster.predict` does under `params`."""
    if params.get("reg_sqrt") and params["objective"] not in OBJECTIVES_WITHOUT_SQRT:
        return np.asarray(raw_scores * np.abs(raw_scores))
    return get_link(params["objective"]).compute_mean(raw_scores)


def compute_regression_metric(metric: str, predictions: Array, rows: Rows, params: Params) -> float:
    """Return the weighted `metric`, or NaN if a prediction is outside its domain."""

    def compute_mean(values: Array) -> float:
        return float(np.average(values, weights=rows.weights))

    labels = np.asarray(rows.labels, np.float64)
    with np.errstate(all="ignore"):
        loss = compute_mean(_compute_row_losses(metric, labels, predictions, params))
    if metric == "rmse":
        return float(np.sqrt(loss))
    if metric != "r2":
        return loss
    if variance := compute_mean((labels - compute_mean(labels)) ** 2):
        return 1 - loss / variance
    return float(loss == 0)  # scikit-learn's value for constant labels


def _compute_row_losses(metric: str, labels: Array, predictions: Array, params: Params) -> Array:
    errors = labels - predictions
    alpha = float(params.get("alpha", DEFAULT_ALPHA))
    losses: Array
    match metric:
        case "rmse" | "l2" | "r2":
            losses = errors**2
        case "l1":
            losses = np.abs(errors)
        case "mape":  # a label of 0 is accepted only on a row with weight 0
            losses = np.abs(errors / np.where(labels, labels, 1))
        case "quantile":
            losses = errors * (alpha - (errors < 0))
        case "huber":
            clipped = np.minimum(np.abs(errors), alpha)
            losses = clipped * (np.abs(errors) - clipped / 2)
        case "fair":
            fair_c = float(params.get("fair_c", DEFAULT_FAIR_C))
            scaled = np.abs(errors) / fair_c
            losses = fair_c**2 * (scaled - np.log1p(scaled))
        case "gamma":
            losses = labels / predictions + np.log(predictions)
        case "gamma_deviance":
            losses = 2 * (errors / predictions - np.log(labels / predictions))
        case _:
            means = np.where(predictions <= 0, MIN_PREDICTION, predictions)
            losses = _compute_count_losses(metric, labels, means, params)
    return losses


def _compute_count_losses(metric: str, labels: Array, means: Array, params: Params) -> Array:
    """Return each row's Poisson or Tweedie loss, for `means` above 0."""
    losses: Array
    if metric == "poisson":
        losses = means - labels * np.log(means)
    elif metric == "poisson_deviance":
        losses = 2 * (labels * np.log(np.where(labels, labels / means, 1)) - (labels - means))
    else:
        power = float(params.get("tweedie_variance_power", DEFAULT_TWEEDIE_POWER))
        losses = means ** (2 - power) / (2 - power) - labels * means ** (1 - power) / (1 - power)
        if metric == "tweedie_deviance":
            losses = 2 * (losses + labels ** (2 - power) / ((1 - power) * (2 - power)))
    return np.asarray(losses)
