"""Confidence intervals of a gain."""

import math
from dataclasses import replace

from distopt.scheduling.comparison import Comparison, compare_scores
from distopt.schemas import DatasetMetadata, Score, TrialRecord
from distopt.schemas.report import Verdict

type Interval = tuple[float, float]

SIGNIFICANCE_LEVEL = 0.05  # of both tails together
MAX_COMPARISON_COUNT = 25  # later trials are variations of earlier ones, so not independent


def compute_gain_interval(comparison: Comparison, comparison_count: int = 1) -> Interval | None:
    """Return a 95% t interval, or None if `comparison` has no standard error.

    If the same rows selected the best of `comparison_count` models, the lower tail gets a
    Bonferroni correction, which moves the interval down.
    """
    from scipy.special import stdtrit  # scipy.stats takes half a second to import

    error = comparison.standard_error
    if error is None:
        return None
    lower_tail = SIGNIFICANCE_LEVEL / 2 / min(comparison_count, MAX_COMPARISON_COUNT)
    lower_t, upper_t = stdtrit(
        comparison.degrees_of_freedom, [lower_tail, 1 - SIGNIFICANCE_LEVEL + lower_tail]
    )
    return comparison.gain + float(lower_t) * error, comparison.gain + float(upper_t) * error


def compare_trials(
    trial: TrialRecord, reference: TrialRecord, metadata: DatasetMetadata
) -> Comparison:
    """Compare fold losses, correcting for shared training rows (Nadeau and Bengio, 2003)."""
    comparison = compare_scores(_get_fold_scores(trial), _get_fold_scores(reference))
    if not comparison.standard_error:
        return comparison
    validation_row_count = (
        metadata.row_count - metadata.test_holdout_row_count - metadata.train_row_count
    )
    overlap = comparison.split_count * validation_row_count / metadata.train_row_count
    return replace(comparison, standard_error=comparison.standard_error * math.sqrt(1 + overlap))


def _get_fold_scores(trial: TrialRecord) -> list[Score]:
    return [Score(loss=loss, jackknife=[]) for loss in trial.result.fold_losses]


def classify_interval(interval: Interval | None) -> Verdict:
    if interval is None:
        return "unknown"
    low, high = interval
    if low > 0:
        return "better"
    if high < 0:
        return "worse"
    return "within noise"
