"""Read the scores that a booster caches for one of its datasets."""

from collections.abc import Callable
from typing import Any

import lightgbm as lgb

from distopt.data.arrays import Array


def get_booster_scores(evaluate: Callable[..., Any]) -> Array:
    """Return the scores that `evaluate` (`eval_valid` or `eval_train`) passes to a feval."""
    captured = []

    def capture_scores(scores: Array, _: lgb.Dataset) -> tuple[str, float, bool]:
        captured.append(scores.copy())
        return "captured", 0.0, False

    evaluate(capture_scores)
    return captured[0]
