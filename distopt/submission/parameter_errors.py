"""Turn settings that LightGBM refuses into errors that name the parameters and a remedy."""

import re

from distopt.errors import InputError
from distopt.schemas import Config, Params

BINARY_OBJECTIVE_PARAMETERS = ("pos_bagging_fraction", "neg_bagging_fraction")
CLASS_WEIGHT_PARAMETERS = ("is_unbalance", "scale_pos_weight")
FAILED_RANGE_CHECK = re.compile(r"Check failed: \(?(\w+)\)? ([<>]=?) \(?([-\d.e]+)\)?$")
UNKNOWN_TOKEN = re.compile(r"Unknown token (.*) in data file")
COMPARISONS = {">": "greater than", ">=": "at least", "<": "less than", "<=": "at most"}


def check_parameter_values(config: Config) -> None:
    """Raise InputError for a value that LightGBM would misread, or reject without naming it."""
    round_count = config.max_rounds
    if round_count is not None and not (isinstance(round_count, int) and round_count > 0):
        raise InputError(f"num_iterations is {round_count!r}. Give an integer of at least 1.")
    for name, value in config.params.items():
        # LightGBM receives all the parameters as one string, and splits it at whitespace.
        if isinstance(value, str) and len(value.split()) > 1:
            raise InputError(f"{name} is {value!r}. Give one value, without spaces.")


def check_parameter_compatibility(params: Params, has_custom_objective: bool) -> None:
    """Raise InputError if LightGBM would reject or ignore one of `params` given the others."""
    objective = params["objective"]
    for name in BINARY_OBJECTIVE_PARAMETERS:
        if params.get(name, 1) != 1 and (has_custom_objective or objective != "binary"):
            raise InputError(
                f"{name} has no effect without the objective binary. Use bagging_fraction instead."
            )
    for name in CLASS_WEIGHT_PARAMETERS:
        if has_custom_objective and params.get(name):
            raise InputError(
                f"{name} has no effect on a custom objective. Remove it, and weight the classes "
                "in the objective's gradients and hessians."
            )
    if params.get("linear_tree") and objective == "regression_l1":
        raise InputError(
            "LightGBM's objective regression_l1 does not support linear_tree. Use --objective "
            "huber or regression, or remove linear_tree."
        )
    if params.get("is_unbalance") and params.get("scale_pos_weight", 1) != 1:
        raise InputError(
            "is_unbalance and scale_pos_weight both set the weight of the positive class. Remove "
            "one of them."
        )


def translate_lightgbm_error(error: Exception, params: Params) -> InputError:
    cause = str(error).partition(" at /")[0].strip().rstrip(".")
    if (check := FAILED_RANGE_CHECK.match(cause)) and check[1] in params:
        name, comparison, bound = check.groups()
        return InputError(
            f"{name} is {params[name]!r}, and LightGBM requires it to be {COMPARISONS[comparison]} "
            f"{bound}. Change its value, or its range in the search space."
        )
    if token := UNKNOWN_TOKEN.match(cause):
        for name, value in params.items():
            if str(value).lower() == token[1].lower():
                return InputError(f"{name} is {value!r}. Give a number.")
    if "not enabled in this build" in cause or "OpenCL" in cause:
        return InputError(
            f"device_type is {params.get('device_type')!r}, which LightGBM cannot use here: "
            f"{cause.splitlines()[0].rstrip('.')}. Remove device_type to train on the CPU."
        )
    if cause.startswith("Unknown boosting type"):
        return InputError(f"boosting is {params['boosting']!r}. Choose gbdt, goss, dart or rf.")
    if "top_rate + " in cause:
        return InputError("top_rate + other_rate must be at most 1. Lower one of them.")
    if "alpha_ < 1" in cause:
        return InputError(
            f"alpha is {params['alpha']!r}. For a quantile, give a value between 0 and 1."
        )
    return InputError(
        f"LightGBM refuses these settings: {cause}. Check your --param values, search space and "
        "objective."
    )
