"""Paired comparison of two models on the same validation rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, pvariance, stdev

from distopt.schemas import Score
from distopt.schemas.candidate import Candidate


@dataclass(frozen=True)
class Comparison:
    loss: float
    other_loss: float
    split_count: int
    standard_error: float | None
    """The standard error of `gain`; None with fewer than two jackknife blocks and two splits."""
    degrees_of_freedom: int

    @property
    def gain(self) -> float:
        return self.other_loss - self.loss


def compare_scores(scores: Sequence[Score], other_scores: Sequence[Score]) -> Comparison:
    """Compare `scores` with `other_scores`, which are on the same splits in the same order.

    The jackknife omits a block of rows from all splits at once, so overlapping or repeated splits
    count no row twice, and the standard error is valid for any number of splits.
    """
    pairs = list(zip(scores, other_scores, strict=True))
    gains = [other.loss - score.loss for score, other in pairs]
    jackknife_gains = []
    for block in range(min(len(score.jackknife) for score in [*scores, *other_scores])):
        losses = [(score.jackknife[block], other.jackknife[block]) for score, other in pairs]
        split_gains = [b - a for a, b in losses if a is not None and b is not None]
        has_rows = losses != [(score.loss, other.loss) for score, other in pairs]
        if split_gains and has_rows:
            jackknife_gains.append(fmean(split_gains))
    # The variance from the random seed shows only between splits, so use the larger estimate.
    errors = [stdev(gains) / math.sqrt(len(gains))] if len(gains) > 1 else []
    degrees_of_freedom = len(gains) - 1
    if len(jackknife_gains) > 1:
        degrees_of_freedom = len(jackknife_gains) - 1
        errors.append(math.sqrt(degrees_of_freedom * pvariance(jackknife_gains)))
    return Comparison(
        loss=fmean(score.loss for score in scores),
        other_loss=fmean(score.loss for score in other_scores),
        split_count=len(pairs),
        standard_error=max(errors, default=None),
        degrees_of_freedom=degrees_of_freedom,
    )


def compare_on_common_splits(candidate: Candidate, other: Candidate) -> Comparison | None:
    """Compare two candidates on the splits that both were scored on; None if there are none."""
    indices = sorted(candidate.scores.keys() & other.scores.keys())
    if not indices:
        return None
    return compare_scores(
        [candidate.scores[i] for i in indices], [other.scores[i] for i in indices]
    )


def compute_standard_error(scores: Sequence[Score]) -> float | None:
    """Return the standard error of the mean loss of one model's `scores`."""
    zero_scores = [Score(loss=0, jackknife=[0.0] * len(score.jackknife)) for score in scores]
    return compare_scores(scores, zero_scores).standard_error if scores else None
