"""Check that every entry of the user's search space can be trained and has an effect."""

from distopt.errors import InputError, describe_error
from distopt.schemas import Config, Problem
from distopt.search_space.configs import (
    compute_config_key,
    flatten_branches,
    get_schedule_rejection_reason,
    make_config,
)
from distopt.search_space.distributions import Choice, Draw, Group, SearchSpace, walk_nodes
from distopt.search_space.requirements import REQUIREMENTS
from distopt.submission.constraints import check_monotone_support
from distopt.submission.option_conflicts import OptionConflictError
from distopt.submission.outputs import check_output_config
from distopt.submission.preflight import Preflight
from distopt.submission.problem import resolve_compatible_objective
from distopt.submission.user_space import UserSpace
from distopt.training.parameters import METRIC_SETTINGS

CONSTRAINT_PARAMETERS = ("interaction_constraints", "monotone_constraints")
METRIC_PARAMETERS = ("label_gain", "multi_error_top_k")


def check_user_space(
    user_space: UserSpace, space: SearchSpace, problem: Problem, preflight: Preflight
) -> None:
    """Train each option and each bound that the user gave. Raise InputError if one is unusable."""
    for name in sorted(user_space.searched_names):
        _check_searchable(name, problem)
    if "max_bin" in user_space.searched_names and "max_bin_by_feature" in user_space.fixed_params:
        raise InputError(
            "max_bin cannot be searched, as max_bin_by_feature overrides it. Remove one."
        )
    configs = _build_boundary_configs(user_space, space, problem)
    _check_requirements(user_space, configs)
    for config in configs:
        preflight.check_config(config)


def _check_searchable(name: str, problem: Problem) -> None:
    is_metric_setting = name == METRIC_SETTINGS.get(problem.metric)
    if name in CONSTRAINT_PARAMETERS:
        cause = "it is a rule that every model must keep"
    elif name in METRIC_PARAMETERS or is_metric_setting:
        cause = "it changes the metric itself, so trials' scores could not be compared"
    else:
        return
    remedy = f"Take it out of the search space, and give it one value: --param {name}=VALUE."
    if is_metric_setting:
        remedy += " Or, to search it, use a metric that it does not affect: --metric rmse."
    raise InputError(f"{name} cannot be searched: {cause}. {remedy}")


def _build_boundary_configs(
    user_space: UserSpace, space: SearchSpace, problem: Problem
) -> list[Config]:
    """Return the distinct configs at the user's options and bounds, checked without training."""
    nodes = walk_nodes(Group(user_space.searched_nodes))
    labels = {node.label for node, _ in nodes if isinstance(node, Draw | Choice)}
    if user_space.options.schedule:
        labels.add("schedule")
    configs = {}
    for point in space.iter_boundary_points(labels):
        try:
            values = space.evaluate_point(point)
        except (ArithmeticError, TypeError, ValueError) as error:
            raise InputError(
                "An expression in the search space fails at one end of its range: "
                f"{describe_error(error)}. Correct the expression, or narrow the range."
            ) from None
        params = flatten_branches(values)
        if "objective" in params:
            resolve_compatible_objective(problem.problem_type, params["objective"])
        config = make_config(values, problem)
        configs[compute_config_key(config)] = config
        check_output_config(config, problem, bool(user_space.options.exposure))
        check_monotone_support(config.params)
        reason = get_schedule_rejection_reason(values, config.params)
        if reason and not user_space.schedules.allows_constant(user_space.schedule_node):
            raise OptionConflictError(reason, option="schedule")
    return list(configs.values())


def _check_requirements(user_space: UserSpace, configs: list[Config]) -> None:
    """Raise OptionConflictError for an explicit parameter that none of `configs` retains."""
    searched_names = user_space.searched_names
    effective_names = {name for config in configs for name in config.params}
    for name, (requirement, _) in REQUIREMENTS.items():
        is_enabled = user_space.fixed_params.get(name, name in searched_names)
        if is_enabled and name not in effective_names:
            raise OptionConflictError(
                f"{name} has no effect without {requirement}.",
                f"Set that too, or remove {name}.",
                option="space" if name in searched_names else "params",
                entry=name,
                alternatives=[("params", None), ("objective", None)],
            )
