"""Express default and sampled parameters in the units of the job's target.

A value that the user has fixed or put in the search space is never changed.
"""

from distopt.schemas import Params, Problem

# LightGBM's defaults, which assume a target spread and a mean hessian near 1.
DEFAULT_HUBER_ALPHA = 0.9
DEFAULT_FAIR_C = 1.0
DEFAULT_MIN_SUM_HESSIAN = 1e-3
DEFAULT_CAT_L2 = 10.0
DEFAULT_TWEEDIE_POWER = 1.5
HESSIAN_UNIT_PARAMS = ("lambda_l2", "cat_l2", "min_sum_hessian_in_leaf")
UNSCALED_HESSIAN_RANGE = (0.1, 10)


def get_unit_defaults(params: Params, problem: Problem) -> Params:
    """Return replacements for LightGBM's defaults that depend on the target's units."""
    if problem.units is None or problem.units.target_spread is None:
        return {}
    defaults = {}
    losses = {params["objective"], params.get("metric")}
    if "huber" in losses and "quantile" not in losses:  # the two share `alpha`
        defaults["alpha"] = _scale_value(DEFAULT_HUBER_ALPHA, problem.units.target_spread)
    if "fair" in losses:
        defaults["fair_c"] = _scale_value(DEFAULT_FAIR_C, problem.units.target_spread)
    if (hessian := _estimate_hessian(params, problem)) != 1:
        defaults["min_sum_hessian_in_leaf"] = _scale_value(DEFAULT_MIN_SUM_HESSIAN, hessian)
        if problem.max_category_count:
            defaults["cat_l2"] = _scale_value(DEFAULT_CAT_L2, hessian)
    return defaults


def scale_sampled_params(sampled: Params, problem: Problem) -> Params:
    """Multiply the default space's regularization parameters by the objective's mean hessian."""
    hessian = _estimate_hessian(problem.params | sampled, problem)
    if problem.units is None or hessian == 1:
        return sampled
    return sampled | {
        name: _scale_value(sampled[name], hessian)
        for name in HESSIAN_UNIT_PARAMS
        if name in sampled and name not in problem.units.searched_params
    }


def _estimate_hessian(params: Params, problem: Problem) -> float:
    """Return the mean hessian of a regression objective, or 1 if it is near enough to that."""
    units = problem.units
    if units is None or units.target_mean is None:
        return 1
    hessian = 1.0
    mean = units.target_mean / problem.get_scaling(params).get("target_divisor", 1)
    if params["objective"] == "poisson" and mean > 0:
        hessian = mean
    elif params["objective"] == "tweedie" and mean > 0:
        power = params.get("tweedie_variance_power", DEFAULT_TWEEDIE_POWER)
        if isinstance(power, int | float) and 1 <= power < 2:  # LightGBM rejects any other value
            hessian = mean ** (2 - power)
    return 1 if UNSCALED_HESSIAN_RANGE[0] <= hessian <= UNSCALED_HESSIAN_RANGE[1] else hessian


def _scale_value(value: float, factor: float) -> float:
    return float(f"{value * factor:.3g}")
