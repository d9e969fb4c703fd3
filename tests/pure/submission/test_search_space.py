"""Search spaces are parsed, merged with the defaults, sampled and validated."""

import numpy as np
import pytest
from helpers import make_frame, prepare_test_job
from hyperopt import hp, space_eval
from hyperopt.pyll import scope
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from distopt import InputError
from distopt.search_space.configs import make_config
from distopt.search_space.defaults import build_default_ranges
from distopt.search_space.distributions import SearchSpace
from distopt.search_space.hyperopt_expressions import from_hyperopt_expression
from distopt.search_space.parser import parse_entry

FRAME = make_frame(row_count=100)


def sample_configs(config_count=200, data=FRAME, **options):
    spec = prepare_test_job(data, **options).spec
    space = SearchSpace.from_builtins(spec.space)
    vectors = np.random.default_rng(0).random((config_count, len(space.dimensions)))
    return [
        make_config(space.evaluate_point(space.decode_vector(vector)), spec.problem)
        for vector in vectors
    ]


@given(st.integers(1, 50), st.integers(1, 300), st.integers(1, 7), st.booleans(), st.floats(0, 1))
def test_int_range_respects_bounds_and_step(low, width, step, log, unit):
    entry = {"int": [low, low + width * step], "step": step, "log": log}
    space = SearchSpace(parse_entry("n", entry, None))
    lowest, value, highest = (
        space.evaluate_point(space.decode_vector([coordinate])) for coordinate in (0, unit, 1)
    )
    assert (lowest, highest) == (low, low + width * step)
    assert type(value) is int and lowest <= value <= highest and (value - low) % step == 0


@given(st.floats(1e-6, 10), st.floats(1e-6, 100), st.booleans(), st.floats(0, 1))
def test_float_range_respects_bounds(low, width, log, unit):
    space = SearchSpace(parse_entry("x", {"float": [low, low + width], "log": log}, None))
    assert (
        low * (1 - 1e-11)
        <= space.evaluate_point(space.decode_vector([unit]))
        <= (low + width) * (1 + 1e-11)
    )


@given(st.lists(st.floats(0, 1), min_size=7, max_size=7))
def test_hyperopt_expression_matches_space_eval(vector):
    expression = hp.pchoice(
        "branch",
        [
            (
                0.3,
                {
                    "n": scope.int(2 ** hp.quniform("power", 2, 6, 1)) + 1,
                    "k": hp.randint("k", 3, 9),
                },
            ),
            (
                0.7,
                {
                    "x": 1 - hp.loguniform("x", -5, 0) / 2,
                    "y": hp.choice("y", [1, hp.normal("z", 0, 1)]),
                    "m": hp.uniformint("m", 1, 5),
                },
            ),
        ],
    )
    space = SearchSpace(from_hyperopt_expression(expression))
    point = space.decode_vector(vector)
    assert space.evaluate_point(point) == pytest.approx(space_eval(expression, point))


def test_make_config_drops_parameters_without_effect():
    boosting = {"choice": ["gbdt", "goss", {"dart": {"drop_rate": {"float": [0.05, 0.3]}}}]}
    configs = sample_configs(space={"boosting_type": boosting, "max_depth": {"int": [2, 5]}})
    assert {config.params["boosting"] for config in configs} == {"gbdt", "goss", "dart"}
    for config in configs:
        params = config.params
        assert params["num_leaves"] <= 2 ** params["max_depth"]
        assert ("drop_rate" in params) == (params["boosting"] == "dart")
        assert (
            ("bagging_fraction" in params)
            == ("bagging_freq" in params)
            == (params["boosting"] != "goss")
        )
        assert params["boosting"] != "dart" or config.schedule == {"kind": "constant"}


def test_schedule_option_restricts_the_searched_kinds():
    assert len({config.schedule["kind"] for config in sample_configs()}) == 8
    assert {config.schedule["kind"] for config in sample_configs(schedule=["step", "Cosine"])} == {
        "step",
        "cosine",
    }


def test_schedule_settings_are_conditional_on_the_kind():
    step = {"step": {"every": {"int": [10, 12]}, "factor": 0.5}}
    configs = {
        tuple(config.schedule.values())
        for config in sample_configs(space={"schedule": {"choice": ["plateau", step]}})
    }
    assert configs == {("plateau",), ("step", 10, 0.5), ("step", 11, 0.5), ("step", 12, 0.5)}


def test_fixed_parameters_are_not_searched():
    configs = sample_configs(params={"eta": 0.03}, space={"num_leaves": 5})
    assert {
        (config.params["learning_rate"], config.params["num_leaves"]) for config in configs
    } == {(0.03, 5)}


def test_hyperopt_space_disables_the_default_space():
    (config,) = sample_configs(1, space={"num_leaves": hp.quniform("leaves", 4, 9, 1)})
    assert type(config.params["num_leaves"]) is int
    assert "feature_fraction" not in config.params


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": {"num_leafs": 5}}, "Did you mean 'num_leaves'"),
        ({"params": {"eta": 0.1, "learning_rate": 0.2}}, "one parameter"),
        (
            {"params": {"subsample": 0.5}, "space": {"bagging_fraction": {"float": [0.5, 1]}}},
            "both fixed",
        ),
        ({"space": {"num_leaves": {"int": [9, 3]}}}, r"\[lowest, highest\]"),
        ({"space": {"num_leaves": {"int": [1, 9]}}}, "num_leaves is 1, and LightGBM requires"),
        ({"space": {"num_leaves": {"float": [2.5, 9]}}}, "LightGBM refuses"),
        ({"space": {"num_leaves": [4, 8]}}, "choice"),
        ({"space": {"lambda_l2": {"float": [0, 1], "log": True}}}, "above 0"),
        ({"space": {"lambda_l2": {"flaot": [0, 1]}}}, "Did you mean 'float'"),
        ({"space": {"drop_rate": {"float": [0.1, 0.2]}}}, "without boosting: dart"),
        ({"params": {"boosting": "goss", "subsample": 0.5}}, "no goss"),
        ({"params": {"is_unbalance": True, "scale_pos_weight": 2}}, "both set the weight"),
        ({"params": {"boosting": "dart"}, "schedule": "cosine"}, "constant rate"),
        ({"params": {"interaction_constraints": [[0, 9]]}}, "names feature 9"),
        ({"params": {"output_model": "x"}}, "files or machines"),
        ({"space": {"schedule": {"step": {"evry": 5}}}}, "Did you mean 'every'"),
        ({"space": {"num_leaves": scope.len(hp.choice("c", [[1], [2]]))}}, "uses 'len'"),
        ({"schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"metric": "rsme"}, "Did you mean 'rmse'"),
        ({"metric": "ndcg", "task": "binary"}, "does not suit"),
        ({"monotone": {"colour": 1}}, "no order"),
        ({"trails": 5}, "Did you mean 'trials'"),
        ({"time": "soon"}, "90s, 10m or 2h"),
        ({"trials": 0}, "trials cannot be 0"),
        ({"metric": lambda a, b: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_invalid_options_raise_at_submission(options, message):
    with pytest.raises(InputError, match=message):
        prepare_test_job(FRAME, **options)


def test_category_grouping_parameters_require_a_grouped_column():
    assert not any("cat_l2" in config.params for config in sample_configs())
    for config in sample_configs(data=FRAME.assign(letter=list("abcde") * 20)):
        assert ("cat_l2" in config.params) == (config.params["max_cat_to_onehot"] < 6)


def test_default_space_omits_sample_biased_parameters_on_large_tables():
    spec = prepare_test_job(FRAME.assign(letter=list("abcde") * 20)).spec
    small_table_ranges, large_table_ranges = (
        build_default_ranges(spec.problem, replace(spec.dataset, row_count=row_count))
        for row_count in (10**5, 10**6)
    )
    assert small_table_ranges.keys() - large_table_ranges.keys() == {
        "extra_trees",
        "max_cat_to_onehot",
    }
