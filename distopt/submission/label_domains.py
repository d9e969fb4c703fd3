"""Refuse a target for which the metric or the objective is undefined."""

import numpy as np

from distopt.data.arrays import Rows
from distopt.errors import InputError
from distopt.submission.dataset import PreparedTable
from distopt.training.user_code import Functions

NON_NEGATIVE_LOSSES = ("poisson", "gamma", "tweedie", "poisson_deviance", "tweedie_deviance")


def check_metric_domain(metric: str, table: PreparedTable) -> None:
    """Check the labels of the training, --valid and --test tables against a built-in `metric`."""
    arrays = table.arrays
    tables = {"training": arrays.train, "--valid": arrays.valid, "--test": arrays.test}
    for table_name, rows in tables.items():
        if rows is None:
            continue
        remedy = "Use --metric l1 or rmse"
        if metric == "mape":
            condition, is_invalid = "is 0", rows.labels == 0
            if rows.weights is not None:
                is_invalid &= rows.weights > 0
            remedy = "Use --metric l1"
        elif metric in ("gamma", "gamma_deviance"):
            condition, is_invalid = "is 0 or negative", rows.labels <= 0
        elif metric in NON_NEGATIVE_LOSSES:
            condition, is_invalid = "is negative", rows.labels < 0
        else:
            return
        if row_count := np.count_nonzero(is_invalid):
            raise InputError(
                f"The metric {metric} is undefined where the target {condition}, and "
                f"{table.schema.target.name!r} {condition} in {row_count:,} of the {len(rows):,} "
                f"rows of the {table_name} table. {remedy}, or remove those rows."
            )


def check_objective_domain(objective: str, rows: Rows, functions: Functions) -> None:
    if functions.objective or objective not in NON_NEGATIVE_LOSSES:
        return
    if (min_label := rows.labels.min()) < 0:
        raise InputError(
            f"The objective {objective} needs a target that is not negative, and the target's "
            f"minimum is {min_label:g}. Use the objective regression, or remove the negative rows."
        )
