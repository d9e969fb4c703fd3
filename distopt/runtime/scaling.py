"""Convert weights and labels to units that LightGBM handles, and its model back to the user's.

LightGBM stores labels and weights as float32, and its defaults assume that both are near 1.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .documents import LightGBMParams, MemberDict, ScalingFields
from .encoders.base import Floats
from .links import LOG, get_link
from .model_text import merge_models, shift_outputs

# Inside these ranges, values are passed to LightGBM unchanged.
MEAN_WEIGHT_RANGE = (0.25, 4)
MEAN_HESSIAN_RANGE = (0.1, 10)
LOG_LINK_MEAN_RANGE = (1e-3, 1e7)
TARGET_MAGNITUDE_RANGE = (1e-12, 1e12)
MAX_MAGNITUDE_TO_SPREAD = 1e4  # above it, float32 rounds labels by about 0.1% of their spread

OBJECTIVES_WITH_TARGET_UNIT_PARAMS = ("huber", "fair")  # alpha and fair_c
NORMAL_INTERQUARTILE_RANGE = 1.349
MAX_SAMPLE_ROWS = 100_000
MAX_ROOT_ITERATIONS = 250
GRADIENT_TOLERANCE = 1e-4  # of the gradients' sum, relative to the sum of their absolute values

GradientFunction = Callable[[Floats], Any]
"""Maps raw scores to a custom objective's gradients and hessians."""


@dataclass(frozen=True)
class Scaling:
    """The conversion for one booster. The defaults change nothing."""

    weight_divisor: float = 1.0
    target_offset: float | None = None
    """If set, it and each row's offset are subtracted from the label. Identity link only."""
    target_divisor: float = 1.0
    initial_scores: Sequence[float] = ()
    """The constant raw score of each output from which a custom objective starts."""
    loss_divisor: float = 1.0
    """Divides a custom objective's gradients and hessians."""
    has_log_link: bool = False

    @classmethod
    def from_fields(cls, fields: ScalingFields | None, objective: str) -> Self:
        scaling = cls(**(fields or {}))
        # The link matters only with a divisor; without one, all objectives can share a Dataset.
        if scaling.target_divisor != 1 and get_link(objective) is LOG:
            return replace(scaling, has_log_link=True)
        return scaling

    @classmethod
    def from_member(cls, member: MemberDict) -> Self:
        return cls.from_fields(member.get("scaling"), member["params"]["objective"])

    @property
    def changes_labels(self) -> bool:
        return self.target_offset is not None or self.target_divisor != 1

    def transform(self, labels: Any, weights: Any, offsets: Any) -> tuple[Any, Any, Any]:
        """Return the labels, weights and offsets for LightGBM. Dask arrays are accepted."""
        if weights is not None and self.weight_divisor != 1:
            weights = weights / self.weight_divisor
        if self.target_offset is not None:
            if offsets is not None:
                labels = labels - offsets
                offsets = None
            labels = labels - self.target_offset
        if self.target_divisor != 1:
            labels = labels / self.target_divisor
            if offsets is not None and self.has_log_link:
                offsets = offsets - math.log(self.target_divisor)
            elif offsets is not None:
                offsets = offsets / self.target_divisor
        return labels, weights, offsets

    def scale_derivatives(self, derivatives: Any) -> Any:
        """Convert the gradients and hessians that a custom objective returns."""
        if self.loss_divisor == 1:
            return derivatives
        return tuple(np.asarray(values) / self.loss_divisor for values in derivatives)

    def add_initial_scores(self, init_score: Floats | None, row_count: int) -> Floats | None:
        if not self.initial_scores:
            return init_score
        constants = _repeat_scores(self.initial_scores, row_count)
        return constants if init_score is None else constants + init_score

    def restore_scores(self, raw: Floats, has_offsets: bool) -> Floats:
        """Convert a booster's raw scores, without its rows' offsets, to the user's units."""
        factor, constants = self._get_inverse(has_offsets)
        return raw * factor + constants

    def restore_model(self, text: str, has_offsets: bool) -> str:
        """Return a booster's model text with leaf values in the user's units."""
        factor, constants = self._get_inverse(has_offsets)
        text = merge_models([text], [factor])
        return shift_outputs(text, constants.tolist()) if constants.any() else text

    def _get_inverse(self, has_offsets: bool) -> tuple[float, Floats]:
        """Return the factor for raw scores, and the constant to add to each output."""
        if self.has_log_link:  # `transform` has already applied the divisor to any offsets
            return 1, np.array([0.0 if has_offsets else math.log(self.target_divisor)])
        return self.target_divisor, np.array(self.initial_scores or [self.target_offset or 0.0])


def fit_weight_scaling(weights: Floats | None) -> ScalingFields:
    """Return the `Scaling` fields that give `weights` a mean of 1, if it is far from that."""
    if weights is None or not (mean := float(weights.mean())):
        return {}
    return {} if _is_within(mean, MEAN_WEIGHT_RANGE) else {"weight_divisor": round_digits(mean, 6)}


def fit_target_scaling(objective: str, labels: Floats, offsets: Floats | None) -> ScalingFields:
    """Return the `Scaling` fields that the regression `objective` needs for `labels`."""
    if get_link(objective) is LOG:
        mean = float(labels.mean())
        if mean <= 0 or _is_within(mean, LOG_LINK_MEAN_RANGE):
            return {}
        return {"target_divisor": round_digits(mean, 3)}

    median, spread = measure_residuals(labels, offsets)
    magnitude = float(np.median(np.abs(_sample_rows(labels))))
    offset = round(median, 1 - math.floor(math.log10(spread)))
    loses_precision = magnitude > MAX_MAGNITUDE_TO_SPREAD * spread
    if objective == "mape":  # LightGBM weights each row by 1 / max(1, abs(label))
        if loses_precision and offsets is None:  # equal weights are then nearly exact
            return {"target_offset": offset, "target_divisor": _floor_to_power_of_ten(magnitude)}
        minimum = float(np.abs(labels[labels != 0]).min(initial=np.finfo(np.float32).max))
        if _is_within(minimum, (1, TARGET_MAGNITUDE_RANGE[1])):
            return {}
        return {"target_divisor": _floor_to_power_of_ten(max(minimum, magnitude * 1e-15))}

    fields: ScalingFields = {"target_offset": offset} if loses_precision else {}
    if _is_within(spread, TARGET_MAGNITUDE_RANGE):
        return fields
    if objective in OBJECTIVES_WITH_TARGET_UNIT_PARAMS:
        return {"target_offset": offset}  # LightGBM ignores a mean label below 1e-15
    return fields | {"target_divisor": _floor_to_power_of_ten(spread)}


def fit_custom_objective_scaling(
    bind_objective: Callable[[Any], GradientFunction],
    labels: Floats,
    offsets: Floats | None,
    params: LightGBMParams,
) -> ScalingFields:
    """Return the `Scaling` fields that start a custom objective from its best constant.

    `bind_objective` maps row indices to the objective on those rows. `params` has the problem's
    default objective and any `num_class`.
    """
    output_count = params.get("num_class", 1)
    is_ranking = "rank" in params["objective"]
    indices = np.arange(len(labels))
    if len(labels) > MAX_SAMPLE_ROWS and not is_ranking:  # a sample would split queries
        indices = _sample_rows(np.argsort(labels, kind="stable"))
        if output_count > 1 or len(np.unique(labels[indices])) <= 2:  # keep the rarest classes
            indices = np.union1d(indices, np.unique(labels, return_index=True)[1])
    objective = bind_objective(indices)

    def get_derivatives(scores: Floats) -> Any:
        raw = _repeat_scores(scores.tolist(), len(indices))
        return objective(raw if offsets is None else raw + offsets[indices])

    def get_gradients(scores: Floats) -> Floats:
        gradients = get_derivatives(scores)[0]
        return np.asarray(gradients, float).reshape(len(indices), output_count, order="F")

    with np.errstate(all="ignore"):
        start = np.zeros(output_count)
        if not np.abs(get_gradients(start)).sum() > 0:  # the loss is flat or undefined at 0
            start += measure_residuals(labels, offsets)[0]
        scores = _find_gradient_root(get_gradients, start)
        hessian = float(np.mean(get_derivatives(scores)[1]))
    fields: ScalingFields = {"initial_scores": scores.tolist()} if scores.any() else {}
    is_regression = params["objective"] == "regression"  # other hessians have no unit
    if is_regression and 0 < hessian < math.inf and not _is_within(hessian, MEAN_HESSIAN_RANGE):
        fields["loss_divisor"] = round_digits(hessian, 3)
    return fields


def measure_residuals(labels: Floats, offsets: Floats | None) -> tuple[float, float]:
    """Return the median and a robust, positive standard deviation of `labels - offsets`."""
    residuals = labels if offsets is None else labels - offsets
    lower, median, upper = np.quantile(_sample_rows(residuals), [0.25, 0.5, 0.75]).tolist()
    spread = (upper - lower) / NORMAL_INTERQUARTILE_RANGE
    return median, spread or float(residuals.std()) or abs(median) or 1.0


def round_digits(value: float, significant_digits: int) -> float:
    return float(f"{value:.{significant_digits}g}")


def _find_gradient_root(get_gradients: Callable[[Floats], Floats], start: Floats) -> Floats:
    """Find scores at which each output's gradients sum to 0, by Rprop (Riedmiller, 1993).

    Only signs are used, so the hessians may be approximate and the loss need not be smooth. An
    output whose gradient never changes sign has no best constant, and keeps its `start`.
    """
    scores = start
    steps = np.ones_like(start)
    previous_signs = np.zeros_like(start)
    is_bracketed = np.zeros(len(start), bool)
    for _ in range(MAX_ROOT_ITERATIONS):
        gradients = get_gradients(scores)
        total = gradients.sum(0)
        has_converged = np.abs(total) < GRADIENT_TOLERANCE * np.abs(gradients).sum(0)
        # NaN means that the last step left the objective's domain, so it is reversed.
        signs = np.where(np.isnan(total), -previous_signs, np.sign(total) * ~has_converged)
        direction_change = signs * previous_signs
        is_bracketed |= (direction_change < 0) | has_converged
        if not signs.any():
            break
        growth = np.where(is_bracketed, 1.125, 2)
        steps = steps * np.select([direction_change < 0, direction_change > 0], [0.5, growth], 1)
        scores = scores - signs * steps
        previous_signs = signs
    return np.where(is_bracketed, scores, start)


def _repeat_scores(scores: Sequence[float], row_count: int) -> Floats:
    """Return `scores` for each row, in the shape of LightGBM's raw scores."""
    return np.full((row_count, len(scores)) if len(scores) > 1 else row_count, scores, float)


def _sample_rows(values: Any) -> Any:
    return values[:: len(values) // MAX_SAMPLE_ROWS + 1]


def _floor_to_power_of_ten(value: float) -> float:
    return float(f"1e{math.floor(math.log10(value))}")


def _is_within(value: float, bounds: tuple[float, float]) -> bool:
    return bounds[0] <= value <= bounds[1]
