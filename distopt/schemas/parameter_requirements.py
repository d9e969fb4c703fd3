"""LightGBM parameters that it silently ignores unless another setting has a certain value."""

from collections.abc import Callable

from distopt.schemas.job_spec import Params

Requirement = tuple[str, Callable[[Params], bool]]
"""The required setting as an error message names it, and the predicate that tests for it."""


def _require_value(name: str, *values: str) -> Requirement:
    return f"the {name} {' or '.join(values)}", lambda params: params.get(name) in values


def _require_enabled(name: str) -> Requirement:
    return name, lambda params: bool(params.get(name))


PARAMETER_REQUIREMENTS: dict[str, Requirement] = {
    **dict.fromkeys(
        ("lambdarank_truncation_level", "lambdarank_norm"),
        _require_value("objective", "lambdarank"),
    ),
    **dict.fromkeys(
        ("label_gain", "bagging_by_query"), _require_value("objective", "lambdarank", "rank_xendcg")
    ),
    "sigmoid": _require_value("objective", "binary", "multiclassova", "lambdarank"),
    "reg_sqrt": _require_value(
        "objective", "regression", "regression_l1", "fair", "quantile", "mape"
    ),
    "poisson_max_delta_step": _require_value("objective", "poisson"),
    "multi_error_top_k": _require_value("metric", "multi_error"),
    "auc_mu_weights": _require_value("metric", "auc_mu"),
    **dict.fromkeys(
        ("monotone_constraints_method", "monotone_penalty"),
        _require_enabled("monotone_constraints"),
    ),
    **dict.fromkeys(
        ("num_grad_quant_bins", "quant_train_renew_leaf", "stochastic_rounding"),
        _require_enabled("use_quantized_grad"),
    ),
}
