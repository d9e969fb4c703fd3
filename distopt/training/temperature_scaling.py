"""Calibrate overconfident raw scores by temperature scaling (Guo et al., 2017).

Validation log loss rises when a model becomes overconfident, often long before its class separation
stops improving. An ensemble member can train past that point, because its weight rescales its
scores.
"""

import numpy as np

from distopt.data.arrays import Array, Rows

MIN_SCALE, MAX_SCALE = 0.3, 1.3
SCALE_TOLERANCE = 0.01  # the loss is flat within this change of scale
MAX_NEWTON_STEPS = 8


def fit_temperature(
    raw_scores: Array, rows: Rows, scale: float = 1, max_scale: float = MAX_SCALE
) -> tuple[float, float]:
    """Return the multiplier of `raw_scores` that minimizes the log loss, and that loss.

    Newton's method starts at `scale`, and stays between `MIN_SCALE` and `max_scale`.
    """
    logits = (
        np.stack([np.zeros(len(raw_scores)), raw_scores])
        if raw_scores.ndim == 1
        else np.ascontiguousarray(raw_scores.T)
    )
    logits = logits - logits.max(0)
    label_logits = logits[rows.labels.astype(int), np.arange(len(rows))]
    for _ in range(MAX_NEWTON_STEPS):
        odds = np.exp(scale * logits)
        total = odds.sum(0)
        mean, mean_square = ((odds * logits**power).sum(0) / total for power in (1, 2))
        terms = [np.log(total) - scale * label_logits, mean - label_logits, mean_square - mean**2]
        loss, gradient, hessian = np.average(terms, axis=1, weights=rows.weights).tolist()
        step = min(max_scale, max(MIN_SCALE, scale - gradient / max(hessian, 1e-12))) - scale
        scale += step
        if abs(step) < SCALE_TOLERANCE:
            break
    return scale, loss + gradient * step + hessian * step**2 / 2
