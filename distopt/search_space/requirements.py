"""Parameters that LightGBM ignores or rejects unless another parameter is set."""

from collections.abc import Callable

from distopt.schedules import RANDOM_FOREST_ALIASES, is_goss
from distopt.schemas import Params
from distopt.schemas.parameter_requirements import PARAMETER_REQUIREMENTS

type Requirement = tuple[str, Callable[[Params], bool]]
"""A description for error messages, and a predicate that is true if the requirement is met."""

BAGGING_PARAMETERS = ("bagging_fraction", "pos_bagging_fraction", "neg_bagging_fraction")
DART_PARAMETERS = ("drop_rate", "max_drop", "skip_drop", "uniform_drop", "xgboost_dart_mode")


def _require_value(name: str, *values: object) -> Requirement:
    alternatives = " or ".join(map(str, values)).lower()
    return f"{name}: {alternatives}", lambda params: params.get(name) in values


def _require_loss(*losses: str) -> Requirement:
    def uses_loss(params: Params) -> bool:
        return params.get("objective") in losses or params.get("metric") in losses

    return f"the objective or metric {' or '.join(losses)}", uses_loss


def _allows_bagging(params: Params) -> bool:
    return not is_goss(params) and bool(params.get("bagging_freq", 1))


def _has_bagging_fraction(params: Params) -> bool:
    return any(name in params for name in BAGGING_PARAMETERS)


def _uses_learning_rate(params: Params) -> bool:
    return params.get("boosting") not in RANDOM_FOREST_ALIASES


# The order matters: bagging_freq is checked after unusable bagging fractions have been removed.
REQUIREMENTS: dict[str, Requirement] = {
    **dict.fromkeys(BAGGING_PARAMETERS, ("bagging_freq above 0, and no goss", _allows_bagging)),
    **dict.fromkeys(DART_PARAMETERS, _require_value("boosting", "dart")),
    **dict.fromkeys(("top_rate", "other_rate"), ("data_sample_strategy: goss", is_goss)),
    "bagging_freq": ("a bagging_fraction, and no goss", _has_bagging_fraction),
    "learning_rate": ("boosting other than rf", _uses_learning_rate),
    "linear_lambda": _require_value("linear_tree", True),
    "alpha": _require_loss("huber", "quantile"),
    "fair_c": _require_loss("fair"),
    "tweedie_variance_power": _require_loss("tweedie"),
    "scale_pos_weight": _require_value("objective", "binary", "multiclassova"),
    "is_unbalance": _require_value("objective", "binary", "multiclassova"),
    **PARAMETER_REQUIREMENTS,
}
