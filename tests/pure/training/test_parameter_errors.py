"""Errors for invalid or ineffective parameters, and the remedies that they suggest."""

import re

import numpy as np
import pytest
from helpers import make_frame, prepare_test_job

from distopt import InputError
from distopt.training.parameters import SKLEARN_FUNCTIONS, resolve_param_name


@pytest.mark.parametrize(
    ("problem_type", "options", "message", "remedy"),
    [
        (
            "binary",
            {"params": {"class_weight": "balanced"}},
            "is_unbalance=true",
            {"params": {"is_unbalance": True}},
        ),
        (
            "binary",
            {"params": {"class_weight": {"no": 1, "yes": 5}}},
            "scale_pos_weight",
            {"params": {"scale_pos_weight": 5}},
        ),
        (
            "binary",
            {"params": {"is_unbalance": True, "scale_pos_weight": 2}},
            "Remove one",
            {"params": {"scale_pos_weight": 2}},
        ),
        (
            "binary",
            {"params": {"num_leaves": 1}},
            "num_leaves is 1, .* greater than 1",
            {"params": {"num_leaves": 2}},
        ),
        (
            "regression",
            {"quantiles": [0.1, 0.9], "monotone": {"a": 1}},
            "quantiles.*monotone|monotone.*quantiles",
            {"quantiles": [0.1, 0.9]},
        ),
        (
            "regression",
            {"objective": "l1", "params": {"linear_tree": True}},
            "--objective huber",
            {"objective": "huber", "params": {"linear_tree": True}},
        ),
        (
            "regression",
            {"objective": "poisson", "metric": "rmse"},
            "not negative.*objective regression",
            {"objective": "regression"},
        ),
        (
            "regression",
            {"params": {"monotone_penalty": 1}},
            "no effect without monotone_constraints",
            {"params": {"monotone_penalty": 1, "monotone_constraints": {"a": 1}}},
        ),
        (
            "multiclass",
            {"params": {"multi_error_top_k": 2}},
            "no effect without the metric multi_error",
            {"params": {"multi_error_top_k": 2}, "metric": "multi_error"},
        ),
    ],
)
def test_remedy_in_the_error_message_is_accepted(problem_type, options, message, remedy):
    frame = make_frame(problem_type, 100)
    with pytest.raises(InputError, match=message):
        prepare_test_job(frame, **options)
    assert prepare_test_job(frame, **remedy).spec.problem.problem_type == problem_type


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"num_iterations": 0}, "num_iterations is 0"),
        ({"lambda_l2": "high"}, "lambda_l2 is 'high'. Give a number"),
        ({"path_smooth": "1 num_leaves=3"}, "without spaces"),
        ({"boosting": "forest"}, "Choose gbdt"),
        ({"boosting": "goss", "top_rate": 0.95}, "other_rate must be at most 1"),
        ({"objective": "quantile", "alpha": 90}, "alpha is 90"),
        ({"pos_bagging_fraction": 0.5}, "no effect without the objective binary"),
        ({"early_stopping_min_delta": 0.1}, "no effect on a distopt job"),
    ],
)
def test_error_names_the_invalid_or_ignored_value(params, message):
    with pytest.raises(InputError, match=message):
        prepare_test_job(make_frame("regression", 100), params=params)


def test_class_weights_are_rejected_with_a_custom_objective():
    def compute_gradients(y_true, raw_scores):
        return raw_scores - y_true, np.ones_like(raw_scores)

    with pytest.raises(InputError, match="no effect on a custom objective"):
        prepare_test_job(
            make_frame(row_count=100), objective=compute_gradients, params={"is_unbalance": True}
        )


@pytest.mark.parametrize("name", SKLEARN_FUNCTIONS)
def test_suggested_sklearn_metric_is_accepted(name):
    frame = make_frame(row_count=100)
    if name.endswith("sle"):
        frame["y"] = np.exp(frame["a"] + frame["c"])
    with pytest.raises(InputError, match="not a built-in metric") as error_info:
        prepare_test_job(frame, metric=name)
    suggestion = str(error_info.value).rpartition(" ")[2].rstrip(".")
    assert prepare_test_job(frame, metric=suggestion).spec.problem.metric == SKLEARN_FUNCTIONS[name]


@pytest.mark.parametrize("name", ["weights", "num_clas", "early_stop", "output_file", "num_leafs"])
def test_suggested_parameter_is_accepted(name):
    with pytest.raises(InputError, match="Unknown LightGBM parameter") as error_info:
        resolve_param_name(name)
    for suggestion in re.findall(r"Did you mean '(\w+)'", str(error_info.value)):
        assert resolve_param_name(suggestion) == suggestion
