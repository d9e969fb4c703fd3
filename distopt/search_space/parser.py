"""Parse the job file's search space syntax, such as {int: [8, 256], log: true}."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from distopt.errors import InputError, make_unknown_name_error
from distopt.search_space.distributions import Call, Choice, Draw, Fixed, Group, Node
from distopt.search_space.optuna_distributions import convert_distribution, is_optuna_object

MAX_OPTION_COUNT = 1_000  # in one choice; the surrogate has a dimension for each
SETTINGS_BY_KIND = {"int": ("log", "step"), "float": ("log", "step"), "choice": ("weights",)}

type ScheduleResolver = Callable[[Any], dict[str, str]]
"""Maps a schedule's kind or function to the constant keys of its spec."""


def is_hyperopt_expression(value: object) -> bool:
    return type(value).__module__.startswith("hyperopt.")


def parse_entry(
    name: str, entry: Any, resolve_schedule: ScheduleResolver, prefix: str = ""
) -> Node:
    """Return the node for the parameter `name`. A label is a path: boosting/dart/drop_rate."""
    label = f"{prefix}{name}"
    if is_optuna_object(entry):
        entry = convert_distribution(entry, label)
    if is_hyperopt_expression(entry):
        from distopt.search_space.hyperopt_expressions import from_hyperopt_expression

        return from_hyperopt_expression(entry)
    if name == "schedule" and not (isinstance(entry, Mapping) and "choice" in entry):
        return _parse_option(name, entry, resolve_schedule, label)
    if not isinstance(entry, Mapping):
        if isinstance(entry, list | tuple):
            raise InputError(
                f"In the search space, {label} is a list, which could mean a range or a choice. "
                "Write {choice: [...]}, {int: [low, high]} or {float: [low, high]}. If the "
                "list itself is the value, put it under params."
            )
        return _make_fixed(entry, label)

    kind = next((key for key in entry if key in SETTINGS_BY_KIND), None)
    if kind is None:
        raise make_unknown_name_error(
            f"kind of range for {label}:", next(iter(entry), None), SETTINGS_BY_KIND
        )
    for key in entry:
        if key != kind and key not in SETTINGS_BY_KIND[kind]:
            raise make_unknown_name_error(f"setting for {label}:", key, SETTINGS_BY_KIND[kind])
    if kind != "choice":
        return _parse_range(
            label, kind == "int", entry[kind], entry.get("log", False), entry.get("step")
        )
    return _parse_choice(name, entry, resolve_schedule, label)


def _parse_choice(
    name: str, entry: Mapping[str, Any], resolve_schedule: ScheduleResolver, label: str
) -> Node:
    options = entry["choice"]
    if not isinstance(options, list | tuple) or not 0 < len(options) <= MAX_OPTION_COUNT:
        raise InputError(
            f"The choice for {label} must list from 1 to {MAX_OPTION_COUNT:,} options."
        )
    weights = entry.get("weights", [1] * len(options))
    if not (_is_number_list(weights, len(options)) and min(weights) > 0):
        raise InputError(f"The weights for {label} must be one number above 0 for each option.")
    nodes = [
        _parse_option(name, option, resolve_schedule, label, index)
        for index, option in enumerate(options)
    ]
    if name != "schedule" and any(isinstance(node, Group) for node in nodes):
        nodes = [node if isinstance(node, Group) else Group({name: node}) for node in nodes]
    if len(nodes) == 1:
        return nodes[0]
    return Choice(label, nodes, [weight / sum(weights) for weight in weights])


def _parse_option(
    name: str, option: Any, resolve_schedule: ScheduleResolver, label: str, index: int = 0
) -> Node:
    """Parse one option of a choice: a value, or {value: {its conditional parameters}}."""
    value, nested_entries = option, {}
    if name == "schedule" and isinstance(option, Mapping) and "kind" in option:
        nested_entries = dict(option)
        value = nested_entries.pop("kind")
    elif isinstance(option, Mapping):
        if len(option) != 1 or not isinstance(next(iter(option.values())) or {}, Mapping):
            raise InputError(
                f"An option for {label} is {option!r}. Write a value, or {{value: {{name: ...}}}}."
            )
        value, nested_entries = next(iter(option.items()))
    elif name != "schedule":
        if is_hyperopt_expression(option):
            return parse_entry(name, option, resolve_schedule)
        if is_optuna_object(option):
            return parse_entry(name, option, resolve_schedule, f"{label}/{index}/")
        return _make_fixed(option, label)
    fixed_values = resolve_schedule(value) if name == "schedule" else {name: value}
    prefix = f"{label}/{list(fixed_values.values())[-1]}/"
    entries: dict[str, Node] = {key: Fixed(item) for key, item in fixed_values.items()}
    for key, entry in (nested_entries or {}).items():
        entries[key] = parse_entry(key, entry, resolve_schedule, prefix)
    return Group(entries)


def _make_fixed(value: Any, label: str) -> Fixed:
    """Return a node for one value. Raise InputError for a range that another library defines."""
    value = value.tolist() if hasattr(value, "tolist") and not hasattr(value, "__len__") else value
    if value is None or isinstance(value, str | int | float | list | tuple) or callable(value):
        return Fixed(value)
    raise InputError(
        f"In the search space, {label} is a {type(value).__name__}, which distopt cannot search. "
        "Write {choice: [...]}, {int: [low, high]} or {float: [low, high]}, or use a hyperopt "
        "expression or an Optuna distribution."
    )


def _parse_range(label: str, is_integer: bool, bounds: Any, log: Any, step: Any) -> Node:
    if not _is_number_list(bounds, 2) or bounds[0] > bounds[1]:
        raise InputError(f"The range for {label} is {bounds!r}. Write it as [lowest, highest].")
    low, high = bounds
    if step is not None and not (_is_number_list([step], 1) and 0 < step <= high - low):
        raise InputError(
            f"The step for {label} is {step!r}. It must be above 0, and no larger than the range."
        )
    if is_integer and any(number % 1 for number in (low, high, step or 1)):
        raise InputError(
            f"The int range for {label} has bounds or a step that are not whole. Use whole "
            "numbers, or write float in place of int."
        )
    if not isinstance(log, bool) or (log and low <= 0):
        raise InputError(
            f"For {label}, log must be true or false; with log: true, the range must start above 0."
        )
    if is_integer:
        low, high, step = int(low), int(high), int(step or 1)
    if low == high:
        return Fixed(low)
    # Widen the range by half a step, so that rounding samples the bounds as often as other values.
    margin = 0.499 * (step or 0)
    quantization = 1 if is_integer and step == 1 else None
    if log:
        log_low = math.log(low - min(margin, low / 2))
        draw = Draw(label, "loguniform", log_low, math.log(high + margin), quantization)
    else:
        draw = Draw(label, "uniform", low - margin, high + margin, quantization)
    return Call("snap", [draw, Fixed(low), Fixed(high), Fixed(step)])


def _is_number_list(values: Any, count: int) -> bool:
    return (
        isinstance(values, list | tuple)
        and len(values) == count
        and all(type(value) in (int, float) and abs(value) < 1e18 for value in values)
    )
