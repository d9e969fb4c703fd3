"""Validate and canonicalize LightGBM's names for parameters, objectives and metrics.

LightGBM ignores an unknown parameter, so a misspelled one has to be rejected here.
"""

import re
from difflib import get_close_matches
from functools import cache
from typing import Any

from distopt.errors import InputError, make_unknown_name_error
from distopt.schemas import Params, ProblemType

OBJECTIVES: dict[ProblemType, dict[str, str]] = {
    "binary": {"binary": "binary_logloss", "cross_entropy": "binary_logloss"},
    "multiclass": {"multiclass": "multi_logloss", "multiclassova": "multi_logloss"},
    "regression": {
        "regression": "rmse",
        "regression_l1": "l1",
        **{
            name: name
            for name in ("huber", "fair", "poisson", "quantile", "mape", "gamma", "tweedie")
        },
    },
    "ranking": {"lambdarank": "ndcg", "rank_xendcg": "ndcg"},
}
"""The objectives of each problem type, the default first, each with its default metric."""
OBJECTIVE_BY_METRIC = {
    **{metric: objective for objective, metric in OBJECTIVES["regression"].items()},
    **{f"{name}_deviance": name for name in ("poisson", "gamma", "tweedie")},
}

CLASS_METRICS = ("accuracy", "f1", "balanced_accuracy")
METRICS: dict[ProblemType, tuple[str, ...]] = {
    "binary": (
        "binary_logloss",
        "auc",
        "average_precision",
        "binary_error",
        "cross_entropy",
        "kullback_leibler",
        *CLASS_METRICS,
    ),
    "multiclass": ("multi_logloss", "multi_error", "auc_mu", *CLASS_METRICS),
    "regression": (
        "rmse",
        "l2",
        "l1",
        "r2",
        "mape",
        "huber",
        "fair",
        "quantile",
        "poisson",
        "gamma",
        "gamma_deviance",
        "tweedie",
        "poisson_deviance",
        "tweedie_deviance",
    ),
    "ranking": ("ndcg", "map"),
}
HIGHER_IS_BETTER = ("auc", "average_precision", "auc_mu", "r2", "ndcg", "map", *CLASS_METRICS)
METRIC_SETTINGS = {
    "huber": "alpha",
    "quantile": "alpha",
    "fair": "fair_c",
    "tweedie": "tweedie_variance_power",
    "tweedie_deviance": "tweedie_variance_power",
}
NATIVE_METRICS = {
    **dict.fromkeys((*CLASS_METRICS, "mape", "ndcg", "map"), "None"),
    "poisson_deviance": "poisson",
    "tweedie_deviance": "tweedie",
}
"""The value of LightGBM's `metric` parameter for metrics that it lacks or defines differently."""
DEFAULT_RANK_DEPTH = 10

_L2 = ("mse", "mean_squared_error", "regression_l2")
_L1 = ("mae", "mean_absolute_error")
_RMSE = ("l2_root", "root_mean_squared_error")
_SHARED_ALIASES = {"xentropy": "cross_entropy", "mean_absolute_percentage_error": "mape"}
OBJECTIVE_ALIASES = {
    **dict.fromkeys((*_L2, *_RMSE, "l2", "rmse"), "regression"),
    **dict.fromkeys((*_L1, "l1"), "regression_l1"),
    **dict.fromkeys(("multiclass_ova", "ova", "ovr"), "multiclassova"),
    "softmax": "multiclass",
    "xendcg": "rank_xendcg",
    **_SHARED_ALIASES,
}
METRIC_ALIASES = {
    **dict.fromkeys((*_L2, "regression"), "l2"),
    **dict.fromkeys((*_L1, "regression_l1"), "l1"),
    **dict.fromkeys(_RMSE, "rmse"),
    "binary": "binary_logloss",
    "multiclass": "multi_logloss",
    "roc_auc": "auc",
    "r²": "r2",
    "mean_average_precision": "map",
    "kldiv": "kullback_leibler",
    **_SHARED_ALIASES,
}

SKLEARN_FUNCTIONS = {
    "rmsle": "root_mean_squared_log_error",
    "msle": "mean_squared_log_error",
    "precision": "precision_score",
    "recall": "recall_score",
    "mcc": "matthews_corrcoef",
    "kappa": "cohen_kappa_score",
    "brier": "brier_score_loss",
}
"""Common metrics that are not built in, each with its function in `sklearn.metrics`."""

OPTION_BY_PARAM = {
    "metric": "metric",
    "num_class": "task",
    "categorical_feature": "categorical",
    "early_stopping_round": "patience",
    "label_column": "target",
    "weight_column": "weight",
    "group_column": "query",
    "ignore_column": "drop",
    "eval_at": "metric, as in ndcg@5,",
}
CLASS_WEIGHT_REMEDY = (
    "For two classes, set the parameter is_unbalance=true or scale_pos_weight=RATIO. For more, "
    "add a column with the weight of each row's class, and name it with --weight."
)
SKLEARN_API_REMEDIES = {
    **dict.fromkeys(("class_weight", "class_weights"), CLASS_WEIGHT_REMEDY),
    "sample_weight": "Add the weights as a column, and name it with --weight.",
    "init_score": "Add the scores as a column, and name it with --offset.",
    **dict.fromkeys(("eval_metric", "feval", "scoring"), "Use --metric instead."),
    "fobj": "Use --objective instead.",
    "eval_set": "Use --valid instead.",
    **dict.fromkeys(("importance_type", "silent", "callbacks"), "Remove it."),
}
"""Arguments of LightGBM's Python API that are not parameters, each with its remedy."""
MANAGED_PARAM_PATTERN = re.compile(
    r"^(config|task|data|valid|header|two_round|save_binary|snapshot_freq|tree_learner|"
    r"(local_listen|num)_(port|machines)|machines|time_out|feature_pre_filter)$"
    r"|file|^(input|output|convert|predict|pred)_"
)
INEFFECTIVE_PARAMS = (  # they configure parts of LightGBM that distopt does not use
    "early_stopping_min_delta",
    "top_k",
    "refit_decay_rate",
    "start_iteration_predict",
    "num_iteration_predict",
    "lambdarank_position_bias_regularization",
)
IGNORED_PARAMS = ("num_threads", "verbosity")  # workers override any value from the user
BINNING_PARAMS = (
    "max_bin",
    "max_bin_by_feature",
    "min_data_in_bin",
    "bin_construct_sample_cnt",
    "linear_tree",
    "use_missing",
    "zero_as_missing",
    "enable_bundle",
    "is_enable_sparse",
    "data_random_seed",
    "seed",
    "feature_pre_filter",
    "verbosity",
)
"""Parameters that are fixed when a Dataset is constructed. A Booster ignores a later change."""
SCORING_PARAMS = (
    "objective",
    "metric",
    "num_class",
    "eval_at",
    "label_gain",
    "sigmoid",
    "reg_sqrt",
    "multi_error_top_k",
    "auc_mu_weights",
    *METRIC_SETTINGS.values(),
)
"""Parameters that affect the link function or the value of a metric."""


@cache
def _load_aliases() -> dict[str, str]:
    from lightgbm.basic import _ConfigAliases

    table = _ConfigAliases._get_all_param_aliases()
    return {alias: name for name, aliases in table.items() for alias in aliases}


def resolve_param_name(name: str) -> str:
    """Return the canonical name for `name`, or raise InputError if the user cannot set it."""
    if name in SKLEARN_API_REMEDIES:
        raise InputError(f"{name} is not a LightGBM parameter. {SKLEARN_API_REMEDIES[name]}")
    if name not in _load_aliases():
        raise InputError(f"Unknown LightGBM parameter {name!r}. {_suggest_parameter(name)}")
    canonical = _load_aliases()[name]
    if canonical in OPTION_BY_PARAM:
        raise InputError(
            f"{name} cannot be given as a LightGBM parameter, as distopt sets it. Use distopt's "
            f"option {OPTION_BY_PARAM[canonical]} instead."
        )
    if MANAGED_PARAM_PATTERN.search(canonical):
        raise InputError(f"{name} is about files or machines, which distopt manages. Remove it.")
    if canonical in INEFFECTIVE_PARAMS:
        raise InputError(f"{name} has no effect on a distopt job. Remove it.")
    return canonical


def _suggest_parameter(name: str) -> str:
    """Return the remedy for the unknown `name`. It never suggests a parameter that is refused."""
    aliases = {
        alias: canonical
        for alias, canonical in _load_aliases().items()
        if not (MANAGED_PARAM_PATTERN.search(canonical) or canonical in INEFFECTIVE_PARAMS)
    }
    if not (matches := get_close_matches(name, aliases, n=1)):
        return "See lightgbm.readthedocs.io/en/latest/Parameters.html."
    if (canonical := aliases[matches[0]]) in OPTION_BY_PARAM:
        return f"For {canonical}, use distopt's option {OPTION_BY_PARAM[canonical]} instead."
    return f"Did you mean {canonical!r}?"


def normalize_params(params: dict[str, Any]) -> Params:
    """Return `params` under their canonical names, without `IGNORED_PARAMS`."""
    alias_by_name: dict[str, str] = {}
    for name in params:
        canonical = name if name == "schedule" else resolve_param_name(name)
        if canonical in alias_by_name:
            raise InputError(
                f"{alias_by_name[canonical]} and {name} are two names for one parameter. "
                "Keep one of them."
            )
        alias_by_name[canonical] = name
    return {
        canonical: normalize_param_case(canonical, params[name])
        for canonical, name in alias_by_name.items()
        if canonical not in IGNORED_PARAMS
    }


def normalize_param_case(name: str, value: Any) -> Any:
    """Lowercase `value` if LightGBM ignores its case and distopt compares it with a constant."""
    is_case_insensitive = name in ("boosting", "data_sample_strategy") and isinstance(value, str)
    return value.lower() if is_case_insensitive else value


def resolve_objective_name(name: str) -> tuple[str, ProblemType]:
    """Return the canonical name of the objective `name`, and its problem type."""
    objective = OBJECTIVE_ALIASES.get(name.lower(), name.lower())
    for problem_type, objectives in OBJECTIVES.items():
        if objective in objectives:
            return objective, problem_type
    raise make_unknown_name_error(
        "objective", name, [name for names in OBJECTIVES.values() for name in names]
    )


def resolve_metric_name(
    name: str, problem_type: ProblemType | None = None
) -> tuple[str, list[ProblemType]]:
    """Return the canonical name of the metric `name`, and the problem types that it supports."""
    metric = re.sub(r"^(ndcg|map)@[1-9]\d*$", r"\1", name.lower()).replace("-", "_")
    if metric in ("logloss", "log_loss"):
        metric = "multi_logloss" if problem_type == "multiclass" else "binary_logloss"
        return metric, ["binary", "multiclass"]
    metric = METRIC_ALIASES.get(metric, metric)
    if metric in SKLEARN_FUNCTIONS:
        raise InputError(
            f"{name} is not a built-in metric. Use scikit-learn's, with --metric "
            f"sklearn.metrics:{SKLEARN_FUNCTIONS[metric]}."
        )
    problem_types = [candidate for candidate, metrics in METRICS.items() if metric in metrics]
    if not problem_types:
        raise make_unknown_name_error(
            "metric", name, [name for names in METRICS.values() for name in names]
        )
    return metric, problem_types
