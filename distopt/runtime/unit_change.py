"""Adapt a stored regression model's settings to a table whose target or offsets have new units."""

import numpy as np

from .documents import LightGBMParams, ManifestDict, MemberDict
from .encoders.base import Floats
from .links import LOG, get_link
from .scaling import OBJECTIVES_WITH_TARGET_UNIT_PARAMS, measure_residuals, round_digits

MAX_UNCHANGED_RATIO = 3  # a smaller change of magnitude is treated as drift


def has_unit_dependent_params(params: LightGBMParams) -> bool:
    """Return True if `params` were tuned for the magnitude of the labels that LightGBM saw."""
    objective = params["objective"]
    is_unit_dependent = (
        get_link(objective) is LOG or objective in OBJECTIVES_WITH_TARGET_UNIT_PARAMS
    )
    return is_unit_dependent and not params.get("reg_sqrt")


def adapt_to_units(
    manifest: ManifestDict, labels: Floats, weights: Floats | None, offsets: Floats | None
) -> ManifestDict:
    """Return `manifest` with its `intercept`, `shifts` and target divisors in these rows' units.

    `target_magnitude` is the target's mean under a log link, and otherwise its spread.
    """
    if "target_magnitude" not in manifest:
        return manifest
    members = manifest["members"]
    has_log_link = get_link(members[0]["params"]["objective"]) is LOG
    magnitude = float(labels.mean()) if has_log_link else measure_residuals(labels, offsets)[1]
    if magnitude <= 0:  # LightGBM rejects such labels under a log link
        return manifest
    if offsets is not None:
        intercept = _update_intercept(manifest["intercept"], labels, weights, offsets, has_log_link)
        manifest = manifest | {"intercept": intercept}
    ratio = magnitude / manifest["target_magnitude"]
    if 1 / MAX_UNCHANGED_RATIO <= ratio <= MAX_UNCHANGED_RATIO:
        return manifest

    def update_divisor(member: MemberDict) -> MemberDict:
        if not has_unit_dependent_params(member["params"]):
            return member
        divisor = round_digits(member["scaling"].get("target_divisor", 1) * ratio, 3)
        return member | {"scaling": member["scaling"] | {"target_divisor": divisor}}

    manifest = manifest | {"target_magnitude": round_digits(magnitude, 3)}
    if manifest.get("shifts"):
        manifest["shifts"] = [shift * ratio for shift in manifest["shifts"]]
    return {**manifest, "members": list(map(update_divisor, members))}


def _update_intercept(
    stored: float, labels: Floats, weights: Floats | None, offsets: Floats, has_log_link: bool
) -> float:
    """Return the best intercept for these rows if `stored` is far from it, else `stored`."""
    if has_log_link:
        mean_exposure = np.average(np.exp(offsets), weights=weights)
        best = np.log(np.average(labels, weights=weights) / mean_exposure)
        tolerance = np.log(MAX_UNCHANGED_RATIO)
    else:
        best = np.average(labels - offsets, weights=weights)
        tolerance = np.std(labels - offsets)
    return float(best) if abs(best - stored) > tolerance else stored
