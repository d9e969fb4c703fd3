"""An additive ridge model as initial score: trees need many splits for small, smooth effects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..documents import GeneratorEntry
from ..encoders.base import Floats
from ..model_text import ModelText, build_lookup_tree
from .base import (
    SELECTION_ROW_COUNT,
    FeatureGenerator,
    TrainingData,
    fit_robust_scaler,
    standardize_values,
)

MAX_TERM_COUNT = 500  # of the regression, whose cost grows with their square
MAX_TREE_COUNT = 600  # one for each column and class
MAX_BIN_COUNT = 64
MAX_CATEGORY_COUNT = 32  # the most frequent ones; all others share one bin
PENALTIES = np.logspace(0, 4, 9)
NEWTON_ITERATION_COUNT = 12


@dataclass(frozen=True)
class BinnedFeature:
    """A feature divided into bins, each of which becomes a leaf."""

    feature: int
    cuts: list[Any]
    """Thresholds between the bins, or a category for each bin but the last."""
    row_bins: Any
    terms: Floats
    """For each bin, its values of the regression's terms."""
    missing_bin: int | None


class AdditiveStart(FeatureGenerator):
    """A step function of each feature, stored in the model as one tree per feature and output."""

    kind = "additive_start"

    @classmethod
    def is_applicable(cls, data: TrainingData) -> bool:
        is_ranking = "rank" in data.params["objective"]
        return (
            not is_ranking
            and bool(data.unconstrained_features)
            and data.output_count < MAX_TREE_COUNT / 10
        )

    @classmethod
    def fit_entry(cls, data: TrainingData) -> GeneratorEntry:
        sample = data.sample_rows(4 * SELECTION_ROW_COUNT)
        columns: list[BinnedFeature] = []
        term_count = 0
        for feature in data.ranked_features[: MAX_TREE_COUNT // data.output_count]:
            bin_feature = _bin_categories if feature in data.categorical else _bin_numbers
            bins = bin_feature(feature, sample.matrix[:, feature])
            term_count += bins.terms.shape[1]
            if term_count > MAX_TERM_COUNT:
                break
            columns.append(bins)
        design = np.hstack([bins.terms[bins.row_bins] for bins in columns])
        centers = design.mean(0)
        slopes = _fit_ridge(design - centers, sample)
        constant = sample.intercept + slopes[0] - centers @ slopes[1:]
        trees = []
        term_index = 0
        for bins in columns:
            feature_slopes = slopes[1:][term_index : term_index + bins.terms.shape[1]]
            # Only the first feature's trees carry the intercept.
            effects = bins.terms @ feature_slopes + (constant if term_index == 0 else 0)
            counts = np.bincount(bins.row_bins, minlength=len(effects)).clip(1).tolist()
            trees += [
                build_lookup_tree(
                    bins.feature, bins.cuts, _round_leaf_values(values), counts, bins.missing_bin
                )
                for values in effects.T
            ]
            term_index += len(feature_slopes)
        start = ModelText.from_trees(trees, data.names, data.output_count)
        return {"names": [], "sources": [], "start": str(start)}

    def generate_features(self, matrix: Floats) -> Floats:
        return matrix[:, :0]


def _bin_numbers(feature: int, values: Floats) -> BinnedFeature:
    """Bin by quantile. The terms are a bin's mean value and rank; NaN goes to the median's bin."""
    finite_values = np.sort(values[np.isfinite(values)].astype(float))
    finite_values = finite_values if len(finite_values) else np.zeros(1)
    distinct = np.unique(finite_values)
    lower = np.unique(finite_values[np.arange(MAX_BIN_COUNT) * len(finite_values) // MAX_BIN_COUNT])
    lower = (distinct if len(distinct) <= MAX_BIN_COUNT else lower)[1:]
    cuts = (lower + distinct[np.searchsorted(distinct, lower) - 1]) / 2
    median = finite_values[len(finite_values) // 2]
    row_bins = np.searchsorted(cuts, np.where(np.isnan(values), median, values))
    finite_bins = np.searchsorted(cuts, finite_values)
    sizes = np.bincount(finite_bins, minlength=len(cuts) + 1).clip(1)
    z_scores = standardize_values(finite_values, fit_robust_scaler(finite_values))
    means = np.bincount(finite_bins, z_scores, len(sizes)) / sizes
    ranks = (2 * sizes.cumsum() - sizes) / len(finite_values) - 1
    terms = np.column_stack([means / 2, ranks])  # on the scale of a 0/1 indicator
    return BinnedFeature(
        feature, cuts.tolist(), row_bins, terms, int(np.searchsorted(cuts, median))
    )


def _bin_categories(feature: int, codes: Floats) -> BinnedFeature:
    sizes = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=1)
    frequent_codes = np.argsort(-sizes, kind="stable")[:MAX_CATEGORY_COUNT]
    is_match = codes[:, None] == frequent_codes
    row_bins = np.where(is_match.any(1), is_match.argmax(1), len(frequent_codes))
    return BinnedFeature(
        feature, frequent_codes.tolist(), row_bins, np.eye(len(frequent_codes) + 1), None
    )


def _fit_ridge(design: Floats, data: TrainingData) -> Floats:
    """Return the change to the intercept, then the slopes, with a column for each output."""
    design = np.column_stack([np.ones(len(design)), design])
    link = data.link
    weights = data.row_weights
    eigenvalues, eigenvectors = np.linalg.eigh(design.T @ (design * weights))
    explained = ((eigenvectors.T @ (design.T @ data.residuals)) ** 2).sum(1)
    total = (data.residuals**2 / np.maximum(weights, 1e-12)).sum()

    def compute_gcv_error(penalty: float) -> float:  # generalized cross-validation
        residual_sum = (
            total - (explained * (eigenvalues + 2 * penalty) / (eigenvalues + penalty) ** 2).sum()
        )
        return float(
            residual_sum / (len(design) - (eigenvalues / (eigenvalues + penalty)).sum()) ** 2
        )

    ridge = min(PENALTIES, key=compute_gcv_error)
    inverse = eigenvectors / (eigenvalues + ridge) @ eigenvectors.T
    penalty = ridge * link.compute_curvature(link.compute_mean(data.null_scores)).mean()
    slopes = np.zeros((design.shape[1], data.output_count))
    raw = data.null_scores
    for _ in range(NEWTON_ITERATION_COUNT):  # preconditioned by the Hessian of squared error
        mean = link.compute_mean(raw)
        gradient = design.T @ (weights * (data.targets - mean)) - penalty * slopes
        direction = inverse @ gradient
        change = design @ direction
        loss_curvature = (weights * link.compute_curvature(mean) * change**2).sum()
        curvature = loss_curvature + penalty * (direction**2).sum()
        step_size = (gradient * direction).sum() / max(curvature, 1e-300)
        if link.objective == "poisson":  # a long step would overshoot exponentially
            step_size = min(step_size, 1 / max(change.max(), 1e-300))
        slopes = slopes + step_size * direction
        raw = raw + step_size * change
    return slopes


def _round_leaf_values(values: Floats) -> list[float]:
    """Round to 7 significant digits, since the last digits differ by machine."""
    return [float(f"{value:.7g}") for value in values.tolist()]
