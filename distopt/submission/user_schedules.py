"""Resolve the learning-rate schedules that the user requests, by kind or as functions."""

from collections.abc import Mapping
from typing import Any

from distopt import schedules
from distopt.errors import InputError, make_unknown_name_error
from distopt.schemas import Problem
from distopt.search_space import defaults
from distopt.search_space.distributions import Choice, Fixed, Group, Node, walk_nodes
from distopt.training.user_code import Functions, is_function_reference, load_function


def parse_schedule_kinds(schedule_option: list[Any]) -> list[Any]:
    """Return the items of the `schedule` option, with 'Step,cosine' split into two kinds."""
    kinds = []
    for item in schedule_option:
        if isinstance(item, str) and not is_function_reference(item):
            kinds += [word.strip().lower() for word in item.split(",")]
        else:
            kinds.append(item)
    return kinds


class UserSchedules:
    """The schedules to search. A `node` argument is the `schedule` entry of the user's space."""

    def __init__(self, schedule_option: list[Any], functions: Functions) -> None:
        self._kinds = parse_schedule_kinds(schedule_option) or list(defaults.SCHEDULE_RANGES)
        self._functions = functions
        self._function_names: dict[object, str] = {}
        for kind in self._kinds:
            if not isinstance(kind, Mapping):
                self.resolve_kind(kind)

    def resolve_kind(self, kind: Any) -> dict[str, str]:
        """Return the keys that identify `kind` in a config. A function is loaded on first use."""
        if isinstance(kind, schedules.Schedule):
            raise InputError("Name a schedule by its kind, as in {'cosine': {'horizon': 300}}.")
        if is_function_reference(kind):
            key = kind if isinstance(kind, str) else id(kind)
            if key not in self._function_names:
                self._function_names[key] = self._functions.add_schedule(load_function(kind))
            return {"kind": "custom", "function": self._function_names[key]}
        if not isinstance(kind, str) or kind not in schedules.SCHEDULE_CLASSES:
            raise make_unknown_name_error("schedule", kind, schedules.SCHEDULE_CLASSES)
        return {"kind": kind}

    def build_space_entry(self, problem: Problem) -> dict[str, Any]:
        """Return a choice among the requested kinds, each with its default ranges."""
        ranges = defaults.get_schedule_ranges(problem)
        return {
            "choice": [
                {kind: ranges[kind]} if str(kind) in ranges else kind for kind in self._kinds
            ],
            "weights": [defaults.get_schedule_weight(str(kind), problem) for kind in self._kinds],
        }

    def filter_options(self, node: Node) -> Node:
        """Return `node` with only the options that the `schedule` option names."""
        options = node.options if isinstance(node, Choice) else [node]
        matches = [
            option for option in options if any(_has_kind(option, kind) for kind in self._kinds)
        ]
        if not matches:
            raise InputError(
                "--schedule names none of the schedules in your search space. Leave out "
                "--schedule, or the space's schedule entry."
            )
        if len(matches) == 1:
            return matches[0]
        return Choice("schedule", matches, [1 / len(matches)] * len(matches))

    def allows_constant(self, node: Node | None) -> bool:
        return _has_kind(node, "constant") if node else "constant" in self._kinds

    def has_settings(self, node: Node | None) -> bool:
        """Return whether the user gave a schedule function, or a setting of any schedule."""
        groups = (
            [child for child, _ in walk_nodes(node) if isinstance(child, Group)] if node else []
        )
        return (
            bool(self._functions.schedules)
            or any(isinstance(kind, Mapping) for kind in self._kinds)
            or any(len(group.entries) > 1 for group in groups)
        )


def _has_kind(node: Node, kind: Any) -> bool:
    return any(child == Fixed(kind) for child, _ in walk_nodes(node))
