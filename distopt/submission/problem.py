"""Resolve a job's problem type, objective, metric and the parameters that all fits share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distopt.config.options import JobOptions
from distopt.data.target import CLASSIFICATION_TYPES, DEFAULT_GRADE_COUNT, TargetHints
from distopt.errors import InputError, format_names
from distopt.runtime.predictor import find_median_index
from distopt.schemas import Params, Problem, ProblemType
from distopt.submission.constraints import resolve_constraints
from distopt.submission.custom_metric import CustomMetric, resolve_custom_metric
from distopt.submission.dataset import PreparedTable
from distopt.submission.label_domains import check_metric_domain
from distopt.submission.latency import estimate_max_tree_count
from distopt.submission.outputs import DEVIANCE_METRICS, check_output_options, fit_intercept
from distopt.submission.preflight import resolve_custom_objective
from distopt.training import parameters
from distopt.training.clipped_metric import ClippedMetric
from distopt.training.user_code import Functions, is_function_reference, load_function

POSITIVE_CLASS_METRICS = ("average_precision", "f1")
# A custom metric with one of these names is renamed, so that it is not taken for the built-in one.
RESERVED_METRIC_NAMES = (*parameters.CLASS_METRICS, "poisson_deviance", "tweedie_deviance")
SPARSE_HISTOGRAM_MEGABYTES = 64  # with 50,000 columns, one leaf's histograms can take that much


@dataclass(frozen=True)
class _ResolvedMetric:
    name: str
    higher_is_better: bool
    params: Params
    """LightGBM's `metric` and, for ranking, `eval_at`."""


def get_explicit_objective(options: JobOptions, fixed_params: Params) -> Any:
    """Return the name or function that --objective or the parameter gives, or None."""
    objective = fixed_params.get("objective", options.objective)
    if options.objective is not None and objective != options.objective:
        raise InputError(
            "The objective is given twice, with --objective and as a parameter, and they differ. "
            "Keep one."
        )
    return objective


def build_target_hints(options: JobOptions, fixed_params: Params) -> TargetHints:
    """Return what the options imply about the target, before the table is read."""
    objective = get_explicit_objective(options, fixed_params)
    problem_types: list[ProblemType] = []
    if options.task:
        problem_types = [options.task]
    elif objective is not None and not is_function_reference(objective):
        problem_types = [parameters.resolve_objective_name(str(objective))[1]]
    metric_uses_positive = is_function_reference(options.metric)
    if options.metric is not None and not is_function_reference(options.metric):
        metric, supported_types = parameters.resolve_metric_name(str(options.metric))
        problem_types = problem_types or supported_types
        metric_uses_positive = metric in POSITIVE_CLASS_METRICS
    if not problem_types and (options.exposure or options.quantiles):
        problem_types = ["regression"]
    gains = fixed_params.get("label_gain", ())
    gain_count = np.size(gains.split(",") if isinstance(gains, str) else gains)
    return TargetHints(
        problem_type=problem_types[0] if len(problem_types) == 1 else None,
        requires_classes=bool(problem_types) and set(problem_types) <= set(CLASSIFICATION_TYPES),
        is_metric_asymmetric=metric_uses_positive or bool(options.threshold or options.error_costs),
        has_offsets=bool(options.offset),
        grade_count=gain_count or DEFAULT_GRADE_COUNT,
    )


def build_problem(
    options: JobOptions, fixed_params: Params, table: PreparedTable, functions: Functions
) -> Problem:
    """Return the job's Problem, and store any custom objective or metric in `functions`."""
    problem_type = table.schema.task
    class_count = len(table.schema.target.categories)
    explicit_objective = get_explicit_objective(options, fixed_params)
    check_output_options(
        options,
        problem_type,
        _normalize_name_case(explicit_objective),
        _normalize_name_case(options.metric),
    )
    objective = _get_default_objective(options, problem_type)
    if is_function_reference(explicit_objective):
        function = load_function(explicit_objective)
        functions.objective = resolve_custom_objective(
            function, table.arrays, problem_type, class_count
        )
    elif explicit_objective is not None:
        objective = resolve_compatible_objective(problem_type, explicit_objective)

    if is_function_reference(options.metric):
        custom = resolve_custom_metric(load_function(options.metric), options, table)
        functions.metric = custom.metric
        name = custom.spec.name
        if name in RESERVED_METRIC_NAMES:
            name += "()"
        if explicit_objective is None and problem_type == "regression":
            objective = _choose_custom_metric_objective(
                custom, objective, options, fixed_params, table
            )
        metric = _ResolvedMetric(name, custom.higher_is_better, {"metric": "None"})
    else:
        metric = _resolve_builtin_metric(options, objective, table)
        if explicit_objective is None:
            objective = _choose_metric_objective(metric.name, objective, options, fixed_params)

    params: Params = {"objective": objective, **metric.params}
    if problem_type == "multiclass":
        params["num_class"] = class_count
    if options.quantiles:
        if "alpha" in fixed_params:
            raise InputError(
                "--quantiles sets LightGBM's alpha for each quantile. Leave out the parameter "
                "alpha."
            )
        params["alpha"] = options.quantiles[find_median_index(options.quantiles)]
    trees_per_round = len(options.quantiles or []) or params.get("num_class", 1)
    max_tree_count = _compute_max_tree_count(options, table, trees_per_round)
    params |= {"seed": options.seed, "verbosity": -1, "deterministic": True}
    if not fixed_params.keys() & {"force_col_wise", "force_row_wise"}:
        params["force_col_wise"] = True  # LightGBM would otherwise choose by timing both
    if table.metadata.is_sparse:
        params["histogram_pool_size"] = SPARSE_HISTOGRAM_MEGABYTES
    params |= {name: value for name, value in fixed_params.items() if name != "objective"}
    params |= resolve_constraints(options, fixed_params, table)
    tunes_threshold = options.threshold == "auto"
    if tunes_threshold and not _depends_on_threshold(metric.name, functions):
        table.notes.append(
            f"The metric {metric.name} does not depend on the threshold, so --threshold auto "
            "tunes it for balanced accuracy."
        )
    return Problem(
        problem_type=problem_type,
        metric=metric.name,
        higher_is_better=metric.higher_is_better,
        params=params,
        max_category_count=max(len(column.categories) for column in table.schema.columns),
        early_stopping_rounds=options.patience,
        max_trees=max_tree_count,
        ensemble=options.ensemble,
        max_latency=options.max_latency,
        intercept=fit_intercept(table.arrays, params["objective"]),
        quantiles=options.quantiles or [],
        threshold=None if options.threshold == "auto" else options.threshold,
        error_costs=options.error_costs or [],
        has_class_metric=tunes_threshold,
    )


def _get_default_objective(options: JobOptions, problem_type: ProblemType) -> str:
    if options.quantiles:
        return "quantile"
    if options.exposure:
        return "poisson"
    return next(iter(parameters.OBJECTIVES[problem_type]))


def _resolve_builtin_metric(
    options: JobOptions, objective: str, table: PreparedTable
) -> _ResolvedMetric:
    """Resolve `options.metric`, or else the default metric of `objective`."""
    problem_type = table.schema.task
    if options.metric:
        requested = str(options.metric)
    elif options.exposure and objective in DEVIANCE_METRICS:
        requested = DEVIANCE_METRICS[objective]
    else:
        requested = parameters.OBJECTIVES[problem_type][objective]
    name, supported_types = parameters.resolve_metric_name(requested, problem_type)
    if problem_type not in supported_types:
        choices = format_names(parameters.METRICS[problem_type])
        raise InputError(
            f"The metric {requested!r} does not suit a {problem_type} task. Choose from {choices}."
        )
    check_metric_domain(name, table)
    higher_is_better = name in parameters.HIGHER_IS_BETTER
    params: Params = {"metric": parameters.NATIVE_METRICS.get(name, name)}
    if problem_type == "ranking":
        depth = int(requested.partition("@")[2] or parameters.DEFAULT_RANK_DEPTH)
        params["eval_at"] = [depth]
        name += f"@{depth}"
    return _ResolvedMetric(name, higher_is_better, params)


def _compute_max_tree_count(
    options: JobOptions, table: PreparedTable, trees_per_round: int
) -> int | None:
    """Return the lower of the limits from --max-trees and --max-latency, or None without them."""
    limits = []
    if options.max_trees:
        if options.max_trees < trees_per_round:
            raise InputError(
                f"Each boosting round adds {trees_per_round} trees, one for each class or "
                f"quantile, so --max-trees must be at least {trees_per_round}. Raise it."
            )
        limits.append(options.max_trees)
    if options.max_latency:
        limits.append(estimate_max_tree_count(options.max_latency, table, trees_per_round))
    return min(limits, default=None)


def _normalize_name_case(name: Any) -> Any:
    return name.lower() if isinstance(name, str) else name


def _choose_metric_objective(
    metric: str, default_objective: str, options: JobOptions, fixed_params: Params
) -> str:
    """Return the objective that minimizes `metric`, if LightGBM can train it on this job."""
    objective = parameters.OBJECTIVE_BY_METRIC.get(metric, default_objective)
    if options.exposure and objective not in DEVIANCE_METRICS:
        return default_objective
    is_constrained = (
        options.monotone
        or fixed_params.get("monotone_constraints")
        or fixed_params.get("linear_tree")
    )
    if is_constrained and objective in ("regression_l1", "mape"):
        return default_objective  # LightGBM rejects them, and the mean is a close substitute
    return objective


def _choose_custom_metric_objective(
    custom: CustomMetric,
    default_objective: str,
    options: JobOptions,
    fixed_params: Params,
    table: PreparedTable,
) -> str:
    """Return a regression objective whose predictions are in the domain of the metric."""
    if options.offset or options.exposure:  # the objective determines the scale of an offset
        return default_objective
    if custom.spec.is_sklearn_function and custom.spec.name == "mean_absolute_percentage_error":
        check_metric_domain("mape", table)
        return _choose_metric_objective("mape", default_objective, options, fixed_params)
    if isinstance(custom.metric, ClippedMetric) and table.arrays.train.labels.min() >= 0:
        return "tweedie"  # it has a log link and, unlike gamma, accepts labels of 0
    return default_objective


def _depends_on_threshold(metric: str, functions: Functions) -> bool:
    if functions.metric:
        return not functions.metric.requires_probabilities
    return metric in (*parameters.CLASS_METRICS, "binary_error")


def resolve_compatible_objective(problem_type: ProblemType, name: object) -> str:
    """Return the canonical name of an objective. Raise InputError if it is for another type."""
    objective, supported_type = parameters.resolve_objective_name(str(name))
    if supported_type != problem_type:
        choices = format_names(parameters.OBJECTIVES[problem_type])
        raise InputError(
            f"The objective {name!r} does not suit a {problem_type} task. Choose from {choices}."
        )
    return objective
