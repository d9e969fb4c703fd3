"""Train on a small sample before submission, so that invalid settings fail immediately."""

from collections.abc import Callable
from typing import Any

import numpy as np
from lightgbm.basic import LightGBMError

from distopt.data.arrays import TRAIN, DatasetArrays, Rows, Splits
from distopt.errors import InputError, describe_error
from distopt.schemas import Config, DatasetMetadata, Problem, ProblemType
from distopt.submission.label_domains import check_objective_domain
from distopt.submission.parameter_errors import (
    check_parameter_compatibility,
    check_parameter_values,
    translate_lightgbm_error,
)
from distopt.training.datasets import Datasets
from distopt.training.early_stopping import EarlyStoppedFit
from distopt.training.user_code import Convention, Functions, get_function_name

SAMPLE_ROW_COUNT = 200  # enough for LightGBM to check every setting
ROUND_COUNT = 2  # a schedule first changes the learning rate in the second round


def take_preflight_sample(arrays: DatasetArrays, with_features: bool = True) -> Rows:
    """Return a sample with every class, whole queries, and the minimum label for domain checks."""
    train, priority = arrays.train, arrays.splits.priority
    is_selected = priority == priority[train.labels.argmin()]
    is_selected[arrays.splits.subsample_indices(np.arange(len(train)), SAMPLE_ROW_COUNT)] = True
    return train.take(np.flatnonzero(is_selected), with_features)


class Preflight:
    """Checks configs by fitting them for `ROUND_COUNT` rounds on a sample."""

    def __init__(
        self,
        arrays: DatasetArrays,
        metadata: DatasetMetadata,
        problem: Problem,
        functions: Functions,
    ) -> None:
        self._train = arrays.train
        rows = take_preflight_sample(arrays)
        roles = np.full((1, len(rows)), TRAIN)
        sample_arrays = DatasetArrays(
            rows, Splits(roles, roles[0], roles[0], roles[0]), roles[0], valid=rows
        )
        self._datasets = Datasets(sample_arrays, metadata, problem, functions)

    def check_config(self, config: Config) -> None:
        """Raise InputError if `config` cannot be trained."""
        check_parameter_values(config)
        check_parameter_compatibility(config.params, self._datasets.functions.objective is not None)
        check_objective_domain(config.params["objective"], self._train, self._datasets.functions)
        try:
            split = self._datasets.get_split(config, 0, None)
            fit = EarlyStoppedFit(self._datasets, config, split, lambda _: None)
            fit.train_until(ROUND_COUNT, np.inf)
        except InputError:
            raise
        except LightGBMError as error:
            raise translate_lightgbm_error(error, config.params) from None
        except Exception as error:
            remedy = "Check your --param values, search space and objective."
            if isinstance(error, ArithmeticError) and config.params["metric"].startswith("gamma"):
                remedy = "Use an objective that predicts only positive numbers, such as gamma."
            cause = describe_error(error).rstrip(".")
            raise InputError(
                f"Training failed in a check before the search: {cause}. {remedy}"
            ) from None


def resolve_custom_objective(
    function: Callable[..., Any], arrays: DatasetArrays, problem_type: ProblemType, class_count: int
) -> Convention:
    """Return `function` with the first calling convention under which it returns gradients."""
    rows = take_preflight_sample(arrays, with_features=False)
    raw_scores = np.zeros((len(rows), class_count) if problem_type == "multiclass" else len(rows))

    causes = []
    for takes_dataset in (True, False):
        objective = Convention(function, takes_dataset)
        try:
            gradient, hessian = objective.call(raw_scores, rows)
            if not np.size(gradient) == np.size(hessian) == raw_scores.size:
                raise ValueError("it must return a gradient and a hessian for each prediction")
        except Exception as error:
            causes.append(describe_error(error))
        else:
            return objective
    raise make_convention_error(
        get_function_name(function), dataset_cause=causes[0], array_cause=causes[1]
    )


def make_convention_error(name: str, dataset_cause: str, array_cause: str) -> InputError:
    return InputError(
        f"Your function {name} fails as f(y_true, y_pred), with {array_cause}, and as "
        f"f(preds, dataset), with {dataset_cause}. It must work in one of those two forms."
    )
