"""Parse the user's `params` and `space`, and merge them with the default search space."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distopt import schedules
from distopt.config.options import JobOptions
from distopt.errors import InputError
from distopt.runtime.generators.base import FeatureGenerator
from distopt.schemas import Problem
from distopt.search_space import defaults
from distopt.search_space.configs import GENERATOR_LABEL_PREFIX
from distopt.search_space.distributions import Choice, Fixed, Group, Node, SearchSpace, walk_nodes
from distopt.search_space.optuna_distributions import is_optuna_object
from distopt.search_space.parser import is_hyperopt_expression, parse_entry
from distopt.submission.constraints import PER_FEATURE_DEFAULTS
from distopt.submission.dataset import PreparedTable
from distopt.submission.user_schedules import UserSchedules
from distopt.training.datasets import Datasets
from distopt.training.parameters import (
    normalize_param_case,
    normalize_params,
    resolve_objective_name,
    resolve_param_name,
)
from distopt.training.user_code import Functions, is_function_reference

MAX_DIMENSION_COUNT = 300  # twice as many as LightGBM has parameters
GENERATOR_SAMPLE_ROW_COUNT = 30_000  # enough to detect columns with repeated values
# These hold a value for each feature or change the type of tree, so they disable generators.
GENERATOR_INCOMPATIBLE_PARAMETERS = {
    "interaction_constraints",
    "max_bin_by_feature",
    "feature_contri",
    "linear_tree",
    "boosting",
    "cegb_penalty_feature_lazy",
    "cegb_penalty_feature_coupled",
}


class UserSpace:
    """The user's `params` and `space`, under canonical names and split into fixed and searched."""

    def __init__(self, options: JobOptions, functions: Functions) -> None:
        self.options = options
        self.schedules = UserSchedules(options.schedule, functions)
        entries = options.space if options.space is not None else {}
        if is_hyperopt_expression(entries):
            entries = {"branch": entries}
        if not isinstance(entries, Mapping):
            raise InputError(
                "The search space must map parameter names to ranges, as in {num_leaves: "
                "{int: [8, 256]}}."
            )
        self._uses_hyperopt = _contains_hyperopt_expression(entries)
        for name, entry in entries.items():  # report an unknown name before an invalid range
            if isinstance(entry, Mapping) and "choice" not in entry and name != "schedule":
                resolve_param_name(str(name))
        self.searched_nodes = _normalize_group(Group(self._parse_entries(entries))).entries
        self.fixed_params = {
            name: _parse_fixed_value(name, value)
            for name, value in normalize_params(options.params).items()
        }
        if "schedule" in self.fixed_params:
            raise InputError(
                "schedule is not a LightGBM parameter. Use --schedule KIND, or put it in the "
                "search space."
            )
        if duplicate_names := self.fixed_params.keys() & self.searched_names:
            raise InputError(
                f"{min(duplicate_names)} is both fixed, by --param or params, and in the search "
                "space. Keep one of them."
            )
        for name, node in list(self.searched_nodes.items()):
            if isinstance(node, Fixed) and name != "schedule":
                self.fixed_params[name] = node.value
                del self.searched_nodes[name]
        if options.schedule and self.schedule_node is not None:
            self.searched_nodes["schedule"] = self.schedules.filter_options(self.schedule_node)

    @property
    def schedule_node(self) -> Node | None:
        return self.searched_nodes.get("schedule")

    @property
    def searched_names(self) -> set[str]:
        """The parameters that the user's space sets, in any branch."""
        root = Group(
            {name: node for name, node in self.searched_nodes.items() if name != "schedule"}
        )
        groups = (node for node, _ in walk_nodes(root) if isinstance(node, Group))
        return {
            name for group in groups for name, node in group.entries.items() if not _is_branch(node)
        }

    @property
    def is_rate_adjustable(self) -> bool:
        """Whether a lower learning rate with more rounds would override no explicit setting."""
        explicit_names = self.fixed_params.keys() | self.searched_names
        if explicit_names & {"learning_rate", "num_iterations"}:
            return False
        return not self.schedules.has_settings(self.schedule_node)

    def build_space(self, problem: Problem, table: PreparedTable) -> SearchSpace:
        """Return the space to search: the user's entries, and the defaults for the rest."""
        options = self.options
        uses_defaults = options.default_space
        if uses_defaults is None:
            uses_defaults = not self._uses_hyperopt
        entries = self._build_default_entries(problem, table) if uses_defaults else {}
        if options.schedule or uses_defaults:
            entries["schedule"] = self.schedules.build_space_entry(problem)
        is_rate_automatic = options.algo == "auto" and self.is_rate_adjustable
        if is_rate_automatic and not problem.is_round_limited:
            entries["learning_rate"] = defaults.SEARCH_LEARNING_RATE
        elif uses_defaults or is_rate_automatic:
            entries["learning_rate"] = defaults.get_learning_rate_range(problem)

        nodes = self._parse_entries(entries)
        has_constant_rate = self.fixed_params.get("boosting") in schedules.CONSTANT_RATE_BOOSTING
        if has_constant_rate and not options.schedule:
            nodes.pop("schedule", None)
        if "max_bin_by_feature" in self.fixed_params:  # it overrides max_bin
            nodes.pop("max_bin", None)
        nodes = {name: node for name, node in nodes.items() if name not in self.fixed_params}
        space = SearchSpace(Group(nodes | self.searched_nodes))
        if len(space.dimensions) > MAX_DIMENSION_COUNT:
            raise InputError(
                f"The search space is past the limit of {MAX_DIMENSION_COUNT} ranges and choices. "
                "Remove some."
            )
        return space

    def _parse_entries(self, entries: Mapping[Any, Any]) -> dict[str, Node]:
        return {
            str(name): parse_entry(str(name), entry, self.schedules.resolve_kind)
            for name, entry in entries.items()
        }

    def _build_default_entries(self, problem: Problem, table: PreparedTable) -> dict[str, Any]:
        options = self.options
        entries = defaults.build_default_ranges(problem, table.metadata)
        searches_objective = (
            options.objective is None
            and "objective" not in self.searched_names
            and problem.intercept is None  # an offset is on the scale of one objective
        )
        labels = table.arrays.train.labels
        if searches_objective and (choice := defaults.build_objective_choice(labels, problem)):
            entries["objective"] = choice
        if options.ensemble and options.derive and not options.max_latency:
            for kind in self._list_generator_kinds(problem, table):
                entries[f"{GENERATOR_LABEL_PREFIX}{kind}"] = {"choice": [False, True]}
        return entries

    def _list_generator_kinds(self, problem: Problem, table: PreparedTable) -> list[str]:
        """Return the feature generators that apply to this table and these parameters."""
        names = self.searched_names | {name for name, value in problem.params.items() if value}
        if problem.params.get("boosting") in ("gbdt", "goss"):
            names.discard("boosting")
        if table.metadata.is_sparse or names & GENERATOR_INCOMPATIBLE_PARAMETERS:
            return []
        if not isinstance(problem.params.get("monotone_constraints", []), list):
            return []
        datasets = Datasets(table.arrays, table.metadata, problem, Functions())
        indices = table.arrays.splits.subsample_indices(
            np.arange(table.metadata.row_count), GENERATOR_SAMPLE_ROW_COUNT
        )
        training = datasets.build_training_data(problem.params, indices)
        kinds = [
            kind
            for kind, generator in FeatureGenerator.by_kind.items()
            if generator.is_applicable(training)
        ]
        if problem.max_trees:  # the trees of an initial score would exceed the limit
            return [kind for kind in kinds if not kind.endswith("start")]
        return kinds


def _normalize_group(group: Group) -> Group:
    """Replace aliases in `group`. A branch's key is an arbitrary name, so it is not resolved."""
    branches = {
        name: _normalize_branch(node)
        for name, node in group.entries.items()
        if name != "schedule" and _is_branch(node)
    }
    params = normalize_params(
        {name: node for name, node in group.entries.items() if name not in branches}
    )
    entries = {name: _normalize_values(name, node) for name, node in params.items()}
    for name, node in branches.items():
        # A trailing space keeps the key distinct from a parameter of the same name.
        entries[f"{name} " if name in params else name] = node
    return Group(entries)


def _normalize_branch(node: Node) -> Node:
    if isinstance(node, Choice):
        options = [_normalize_branch(option) for option in node.options]
        return Choice(node.label, options, node.weights)
    return _normalize_group(node) if isinstance(node, Group) else node


def _normalize_values(name: str, node: Node) -> Node:
    """Normalize the aliases and letter case of the constant values of the parameter `name`."""
    if isinstance(node, Choice):
        options = [_normalize_values(name, option) for option in node.options]
        return Choice(node.label, options, node.weights)
    if not isinstance(node, Fixed):
        return node
    if name == "objective" and not is_function_reference(node.value):
        return Fixed(resolve_objective_name(str(node.value))[0])
    return Fixed(normalize_param_case(name, node.value))


def _is_branch(node: Node) -> bool:
    if isinstance(node, Choice):
        return any(map(_is_branch, node.options))
    return isinstance(node, Group)


def _contains_hyperopt_expression(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_contains_hyperopt_expression, value.values()))
    return is_hyperopt_expression(value)


def _parse_fixed_value(name: str, value: Any) -> Any:
    """Convert an array or a tuple to a list. Raise InputError if `value` is a range."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    is_range = isinstance(value, Mapping) and name not in PER_FEATURE_DEFAULTS
    if is_range or is_hyperopt_expression(value) or is_optuna_object(value):
        raise InputError(
            f"{name} is given as a range, but --param and params take one fixed value. To search a "
            "range, put it under space in a job file or in Python."
        )
    return list(value) if isinstance(value, tuple) else value
