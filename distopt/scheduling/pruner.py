"""Pruning thresholds, from a paired comparison with the rung's best trial after each split."""

import math

import numpy as np

from distopt.schemas.history import History

MAX_NOISE_TRIAL_COUNT = 8  # worse trials differ by more than noise
MIN_NOISE_TRIAL_COUNT = 3  # fewer give no usable estimate


def compute_pruning_thresholds(history: History, rung: int) -> list[float]:
    """Return, for each split but the last, the running mean loss above which to prune.

    It is one standard error above the running mean of the best trial of `rung`.
    """
    ranking = history.rank_trials(rung)
    noise = _estimate_paired_noise(history, rung)
    if not ranking or noise is None:
        return []
    best_minima = ranking[0].result.fold_minima
    return [
        sum(best_minima[:split_count]) / split_count
        + noise * math.sqrt(1 / split_count - 1 / len(best_minima))
        for split_count in range(1, len(best_minima))
    ]


def _estimate_paired_noise(history: History, rung: int) -> float | None:
    """Return the standard deviation across splits of the loss difference of two good trials."""
    for source_rung in range(rung, -1, -1):
        minima = np.array(
            [
                record.result.fold_minima
                for record in history.rank_trials(source_rung)[:MAX_NOISE_TRIAL_COUNT]
            ]
        )
        if len(minima) >= MIN_NOISE_TRIAL_COUNT and minima.shape[1] > 1:
            residuals = minima - minima.mean(0) - minima.mean(1, keepdims=True) + minima.mean()
            degrees_of_freedom = (minima.shape[0] - 1) * (minima.shape[1] - 1)
            return math.sqrt(2 * (residuals**2).sum() / degrees_of_freedom)
    return None
