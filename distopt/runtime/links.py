"""Link functions between raw scores, with a column per output, and the target's mean."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .encoders.base import Floats

MIN_MEAN = 1e-9  # keeps the logarithm finite for a class that never occurs, or a mean of 0


@dataclass(frozen=True)
class Link:
    objective: str
    """LightGBM's simplest objective with this link."""
    compute_mean: Callable[[Floats], Floats]
    """The inverse link: from raw scores to the mean of the target."""
    compute_raw_scores: Callable[[Floats], Floats]
    """The link: from the mean to raw scores."""
    compute_curvature: Callable[[Floats], Floats]
    """From the mean to the second derivative of the loss of `objective`."""


def _compute_log(mean: Floats) -> Floats:
    return np.log(np.maximum(mean, MIN_MEAN))


def _compute_softmax(raw: Floats) -> Floats:
    exponentials = np.exp(raw - raw.max(1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(1, keepdims=True))


IDENTITY = Link("regression", lambda raw: raw, lambda mean: mean, np.ones_like)
LOG = Link("poisson", np.exp, _compute_log, lambda mean: mean)
LOGIT = Link(
    "binary",
    lambda raw: np.exp(-np.logaddexp(0, -raw)),
    lambda mean: _compute_log(mean) - _compute_log(1 - mean),
    lambda mean: mean * (1 - mean),
)
SOFTMAX = Link("multiclass", _compute_softmax, _compute_log, lambda mean: 2 * mean * (1 - mean))
LINK_BY_OBJECTIVE = {
    **dict.fromkeys(("poisson", "gamma", "tweedie"), LOG),
    **dict.fromkeys(("binary", "cross_entropy"), LOGIT),
    **dict.fromkeys(("multiclass", "multiclassova"), SOFTMAX),
}


def get_link(objective: str) -> Link:
    return LINK_BY_OBJECTIVE.get(objective, IDENTITY)
