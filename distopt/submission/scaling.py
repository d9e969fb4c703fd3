"""Measure the units of a job's weights and target, so that its result does not depend on them."""

from collections.abc import Collection
from dataclasses import replace as replace_fields
from functools import partial

from msgspec.structs import replace

from distopt.data.arrays import DatasetArrays
from distopt.runtime.scaling import (
    Scaling,
    fit_custom_objective_scaling,
    fit_target_scaling,
    fit_weight_scaling,
    measure_residuals,
    round_digits,
)
from distopt.schemas import Problem, Units
from distopt.training.parameters import OBJECTIVES
from distopt.training.user_code import Functions


def add_scaling(
    problem: Problem, arrays: DatasetArrays, functions: Functions, searched_params: Collection[str]
) -> Problem:
    """Return `problem` with its `units`. `searched_params` are the names in the user's space."""
    rows = arrays.train.take(slice(None), with_features=False)
    if rows.offsets is not None:
        rows = replace_fields(rows, offsets=rows.offsets + (problem.intercept or 0))
    weight_fields = fit_weight_scaling(rows.weights)
    scalings = dict.fromkeys(OBJECTIVES[problem.problem_type], weight_fields)
    units = Units(scalings=scalings, searched_params=sorted(searched_params))
    if problem.problem_type == "regression":
        units = replace(
            units,
            target_mean=round_digits(float(rows.labels.mean()), 3),
            target_spread=round_digits(measure_residuals(rows.labels, rows.offsets)[1], 3),
        )

    if functions.objective:
        _, weights, _ = Scaling(**weight_fields).transform(rows.labels, rows.weights, None)
        rows = replace_fields(rows, weights=weights)
        objective = functions.objective
        fields = fit_custom_objective_scaling(
            lambda indices: partial(objective.call, rows=rows.take(indices, with_features=False)),
            rows.labels,
            rows.offsets,
            problem.params,
        )
        units = replace(units, scalings=dict.fromkeys(scalings, weight_fields | fields))
    elif problem.problem_type == "regression":
        scalings = {
            name: weight_fields | fit_target_scaling(name, rows.labels, rows.offsets)
            for name in scalings
        }
        units = replace(units, scalings=scalings)
    return replace(problem, units=units)
