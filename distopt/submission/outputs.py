"""Validate the threshold, quantile, offset and exposure options, and fit the intercept."""

import math

import numpy as np

from distopt.config.options import JobOptions
from distopt.data.arrays import VALID, DatasetArrays
from distopt.errors import InputError
from distopt.runtime.links import IDENTITY, LOG, get_link
from distopt.runtime.scaling import measure_residuals
from distopt.schemas import Config, Problem, ProblemType

DEVIANCE_METRICS = {
    objective: f"{objective}_deviance" for objective in ("poisson", "gamma", "tweedie")
}
MAX_NEWTON_STEP_COUNT = 50


def check_output_options(
    options: JobOptions, problem_type: ProblemType, objective: object, metric: object
) -> None:
    """Check the options against the problem type and the user's `objective` and `metric`."""
    if options.threshold is not None and options.error_costs:
        raise InputError(
            "--threshold sets the threshold, and --error-costs would tune it. Give only one of "
            "them."
        )
    if (options.threshold is not None or options.error_costs) and problem_type != "binary":
        raise InputError(
            "--threshold and --error-costs decide between two classes, and this task is "
            f"{problem_type}. Leave them out."
        )
    if options.quantiles and (
        problem_type != "regression" or {objective, metric} - {None, "quantile"}
    ):
        raise InputError(
            "--quantiles needs a target of numbers, and sets its own objective and metric. Leave "
            "out --task, --objective and --metric; if the target holds classes, leave out "
            "--quantiles."
        )
    if options.offset and problem_type not in ("regression", "binary"):
        raise InputError(
            "--offset works for regression and binary classification, and this task is "
            f"{problem_type}. Leave it out."
        )
    if options.exposure and (problem_type != "regression" or options.quantiles):
        raise InputError(
            "--exposure works only for predicting the mean of a count or an amount, not for "
            "classes, ranking or quantiles. Leave it out, and that column becomes an ordinary "
            "feature."
        )


def check_output_config(config: Config, problem: Problem, has_exposure: bool) -> None:
    """Raise InputError if `config` conflicts with the job's exposure, offset or quantiles."""
    params = config.params
    link = get_link(params["objective"])
    if has_exposure and link is not LOG:
        raise InputError(
            "--exposure multiplies the prediction, which needs an objective with a log link, and "
            f"{params['objective']} has none. Use --objective poisson, tweedie or gamma."
        )
    if problem.quantiles and (
        params["objective"] != "quantile" or params["alpha"] != problem.params["alpha"]
    ):
        raise InputError(
            "--quantiles sets the objective and alpha. Take them out of the search space."
        )
    is_rescaled = params.get("reg_sqrt") or params.get("sigmoid", 1) != 1 or config.is_forest
    if is_rescaled and (problem.quantiles or problem.intercept is not None):
        raise InputError(
            "--offset, --exposure and --quantiles do not work with the parameters reg_sqrt, "
            "sigmoid or boosting=rf. Leave those parameters out."
        )
    if problem.intercept is not None and link is not get_link(problem.params["objective"]):
        raise InputError(
            f"The objectives {params['objective']} and {problem.params['objective']} read an "
            "offset on different scales, so one search cannot try both. Choose one with "
            "--objective."
        )


def fit_intercept(arrays: DatasetArrays, objective: str) -> float | None:
    """Return the constant to add to the offsets, by Newton's method, or None if there are none.

    LightGBM does not boost from the average when it is given initial scores.
    """
    rows = arrays.train.take(
        np.flatnonzero(arrays.splits.test_holdout != VALID), with_features=False
    )
    if rows.offsets is None:
        return None
    link = get_link(objective)
    weights = 1 if rows.weights is None else rows.weights
    intercept = float(
        link.compute_raw_scores(rows.labels.mean(keepdims=True))[0] - rows.offsets.mean()
    )
    for _ in range(MAX_NEWTON_STEP_COUNT):
        mean = link.compute_mean(rows.offsets + intercept)
        residual_sum = (weights * (rows.labels - mean)).sum()
        step = residual_sum / (weights * link.compute_curvature(mean)).sum()
        intercept += float(step if link is IDENTITY else np.clip(step, -1, 1))
        if abs(step) < 1e-9 * (1 + abs(intercept)):
            break
    if not np.isfinite(intercept):
        raise InputError(
            f"Under the objective {objective}, an offset is a logarithm, and these values are too "
            "large to be one. Take their logarithm first or, for an amount such as years insured, "
            "use --exposure in place of --offset."
        )
    if link is IDENTITY:  # six digits would be too few for an intercept far above the spread
        spread = measure_residuals(rows.labels, rows.offsets)[1]
        return round(intercept, 6 - math.floor(math.log10(spread)))
    return float(f"{intercept:.6g}")
