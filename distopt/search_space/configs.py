"""Build a Config from sampled values, without the parameters that would have no effect."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from distopt.schedules import (
    RANDOM_FOREST_ALIASES,
    ROUND_COUNT_SETTINGS,
    SCHEDULE_CLASSES,
    build_schedule,
    custom,
    get_incompatibility_reason,
)
from distopt.schemas import Config, Params, Problem
from distopt.search_space.requirements import BAGGING_PARAMETERS, REQUIREMENTS
from distopt.search_space.units import get_unit_defaults

INTEGER_PARAMETERS = frozenset(
    {
        "bagging_freq",
        "bin_construct_sample_cnt",
        "early_stopping_round",
        "lambdarank_truncation_level",
        "max_bin",
        "max_cat_threshold",
        "max_cat_to_onehot",
        "max_depth",
        "max_drop",
        "min_data_in_bin",
        "min_data_in_leaf",
        "min_data_per_group",
        "num_grad_quant_bins",
        "num_iterations",
        "num_leaves",
        "seed",
        "top_k",
    }
).union(ROUND_COUNT_SETTINGS)
CATEGORY_GROUPING_PARAMETERS = ("min_data_per_group", "cat_smooth", "cat_l2", "max_cat_threshold")
"""Parameters that have no effect if every categorical split is one-vs-rest."""
GENERATOR_LABEL_PREFIX = "derived/"  # the prefix of the label that enables a feature generator
BOOTSTRAP_FRACTION = 0.632  # the expected fraction of distinct rows in a bootstrap sample


def make_config(values: Mapping[str, Any], problem: Problem) -> Config:
    """Merge the sampled `values` over `problem.params`, and normalize dependent parameters."""
    merged = problem.params | flatten_branches(values)
    merged.pop("schedule", None)
    params = _cast_integers({name: value for name, value in merged.items() if value is not None})
    for name, value in get_unit_defaults(params, problem).items():
        params.setdefault(name, value)
    for name, (_, is_satisfied) in REQUIREMENTS.items():
        if name in params and not is_satisfied(params):
            del params[name]
    _set_bagging_defaults(params)
    _drop_unused_grouping_parameters(params, problem)
    _cap_leaf_count(params)

    max_rounds = params.pop("num_iterations", None)
    generator_kinds = []
    for name in sorted(params):
        if name.startswith(GENERATOR_LABEL_PREFIX) and params.pop(name):
            generator_kinds.append(name.removeprefix(GENERATOR_LABEL_PREFIX))
    config = Config(params=params, max_rounds=max_rounds, derived=generator_kinds)
    if get_schedule_rejection_reason(values, params):
        return config
    return replace(config, schedule=_get_schedule_spec(values))


def _set_bagging_defaults(params: Params) -> None:
    has_subsampling = any(name in params for name in (*BAGGING_PARAMETERS, "feature_fraction"))
    if params.get("boosting") in RANDOM_FOREST_ALIASES and not has_subsampling:
        params["bagging_fraction"] = BOOTSTRAP_FRACTION  # LightGBM rejects rf without subsampling
    if any(name in params for name in BAGGING_PARAMETERS):
        params.setdefault("bagging_freq", 1)


def _drop_unused_grouping_parameters(params: Params, problem: Problem) -> None:
    one_hot_limit = params.get("max_cat_to_onehot")
    bin_count = problem.max_category_count + 1  # one bin is for missing values
    if not isinstance(one_hot_limit, int) or one_hot_limit < bin_count:
        return
    for name in CATEGORY_GROUPING_PARAMETERS:
        if name not in problem.params:
            params.pop(name, None)
    params["max_cat_to_onehot"] = problem.params.get("max_cat_to_onehot", bin_count)


def _cap_leaf_count(params: Params) -> None:
    depth, leaf_count = params.get("max_depth"), params.get("num_leaves")
    if isinstance(depth, int) and isinstance(leaf_count, int) and 0 < depth < 20:
        params["num_leaves"] = min(leaf_count, 2**depth)


def get_schedule_rejection_reason(values: Mapping[str, Any], params: Params) -> str | None:
    """Return why `params` need a constant rate instead of the schedule in `values`, or None."""
    return get_incompatibility_reason(
        SCHEDULE_CLASSES.get(_get_schedule_spec(values)["kind"], custom), params
    )


def _get_schedule_spec(values: Mapping[str, Any]) -> Params:
    schedule = flatten_branches(values).get("schedule", "constant")
    return _cast_integers(schedule) if isinstance(schedule, dict) else {"kind": schedule}


def normalize_mean_rate(config: Config, round_count: int) -> Config:
    """Rescale the learning rate so that its mean over `round_count` rounds is the original.

    Lower rates always score better, so a schedule would otherwise win by its mean, not its shape.
    """
    if config.schedule["kind"] in ("constant", "custom"):
        return config
    schedule = build_schedule(config.schedule, {})
    rate = config.learning_rate / schedule.compute_mean_multiplier(round_count)
    return replace(config, params={**config.params, "learning_rate": float(f"{rate:.2g}")})


def flatten_branches(values: Mapping[str, Any]) -> Params:
    """Merge each branch's parameters into the top level, overriding any of the same name."""
    params: Params = {}
    branches = []
    for name, value in values.items():
        if isinstance(value, dict) and name != "schedule":
            branches.append(value)
        else:
            params[name] = value
    for branch in branches:
        params |= flatten_branches(branch)
    return params


def compute_config_key(config: Config) -> str:
    """Return a digest of `config` that does not depend on the order of its parameters."""
    return hashlib.blake2b(msgspec.json.encode(config, order="sorted"), digest_size=8).hexdigest()


def _cast_integers(values: Params) -> Params:
    """Convert 7.0, as hyperopt samples it, to 7 where LightGBM requires an integer."""
    return values | {
        name: int(value)
        for name, value in values.items()
        if name in INTEGER_PARAMETERS and isinstance(value, float) and value.is_integer()
    }
