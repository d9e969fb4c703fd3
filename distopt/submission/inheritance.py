"""Drop the options inherited from a `start_from` model that do not apply to the new job."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace as replace_dataclass
from itertools import combinations
from typing import Any

import msgspec
from msgspec.structs import replace

from distopt.config.options import JobOptions
from distopt.data.feature_selection import split_column_names
from distopt.data.frames import append_role_columns
from distopt.data.location import Location
from distopt.data.readers import open_source
from distopt.data.source import ReadOptions
from distopt.data.target import CLASSIFICATION_TYPES
from distopt.errors import InputError
from distopt.runtime.encoders.base import normalize_column_name
from distopt.runtime.links import LOG, get_link
from distopt.submission.option_conflicts import OptionConflictError
from distopt.submission.problem import build_target_hints, get_explicit_objective
from distopt.submission.user_space import UserSpace
from distopt.training.parameters import resolve_objective_name, resolve_param_name
from distopt.training.user_code import Functions, is_function_reference

COLUMN_LIST_OPTIONS = ("features", "drop", "keep", "categorical", "text")
COLUMN_ROLE_OPTIONS = ("weight", "offset", "exposure")
PROBLEM_TYPE_OPTIONS = (
    "task",
    "metric",
    "objective",
    "positive",
    "threshold",
    "error_costs",
    "quantiles",
    "offset",
    "exposure",
    "query",
)
EXCLUDED_OPTIONS = {
    "quantiles": ("metric", "objective", "exposure"),
    "metric": ("quantiles",),
    "exposure": ("quantiles",),
    "features": ("keep",),
}
"""The inherited options that each explicit option rules out."""
SPLIT_COLUMN_FLAGS = {"group": "--group", "time": "--time-column", "column": "--fold-column"}


def drop_inapplicable_options(options: JobOptions, notes: list[str]) -> JobOptions:
    """Return `options` without the inherited ones that conflict with the rest or with the table."""
    if not options.inheritance.options:
        return options
    if not isinstance(options.data, str | Location):  # an Arrow stream can be read only once
        options = replace(options, data=append_role_columns(options.data, {})[0])
    for conflict in _find_overridden_options(options):
        options = drop_inherited_option(options, conflict, notes) or options
    column_names = _read_column_names(options)
    _check_split_column(options, column_names)
    for conflict in _find_missing_columns(options, column_names):
        options = drop_inherited_option(options, conflict, notes) or options
    for conflict in _find_column_conflicts(options):
        options = drop_inherited_option(options, conflict, notes) or options
    return options


def drop_inherited_option(
    options: JobOptions, conflict: OptionConflictError, notes: list[str]
) -> JobOptions | None:
    """Return `options` without the first inherited candidate of `conflict`, or None if none is."""
    for option, entry in conflict.candidates:
        if (reduced_options := _remove_inherited(options, option, entry)) is not None:
            name = f"{option} {entry!r}" if entry else option
            notes.append(f"Did not reuse {name} from the start_from model. {conflict.cause}")
            return reduced_options
    return None


def _remove_inherited(options: JobOptions, option: str, entry: str | None) -> JobOptions | None:
    if option not in options.inheritance.options:
        return None
    inherited = options.inheritance.options[option]
    current = getattr(options, option)
    value: Any
    if option == "validation":
        keys = inherited.keys() & {"kind", "column", "gap"}
        value = replace(current, **{key: getattr(JobOptions().validation, key) for key in keys})
    elif isinstance(current, dict):
        names = {name for name in inherited if entry in (None, *_get_entry_names(option, name))}
        value = {name: item for name, item in current.items() if name not in names}
    elif entry is not None and option in COLUMN_LIST_OPTIONS:
        items = (item.split(",") for item in current if item != entry)
        remaining = (",".join(name for name in parts if name != entry) for parts in items)
        value = [item for item in remaining if item]
    else:
        value = getattr(JobOptions(), option)
    if value == current:
        return None
    as_given = dict(options.as_given)
    if as_given.pop(option, None) is not None and value:
        as_given[option] = msgspec.to_builtins(value)
    return replace(options, as_given=as_given, **{option: value})


def _get_entry_names(option: str, key: str) -> set[str]:
    """Return `key` and, if it is a LightGBM parameter's alias, the canonical name."""
    with suppress(InputError):
        if option in ("params", "space"):
            return {key, resolve_param_name(key)}
    return {key}


def _find_overridden_options(options: JobOptions) -> Iterator[OptionConflictError]:
    explicit_options = options
    for option in options.inheritance.options:
        explicit_options = _remove_inherited(explicit_options, option, None) or explicit_options
    explicit_space = UserSpace(explicit_options, Functions())
    objective = get_explicit_objective(explicit_options, explicit_space.fixed_params)

    if _is_problem_type_changed(explicit_options, explicit_space):
        cause = f"That model's task was {options.inheritance.task}."
        yield from (OptionConflictError(cause, option=option) for option in PROBLEM_TYPE_OPTIONS)
        yield OptionConflictError(cause, option="params", entry="objective")
        yield OptionConflictError(cause, option="space", entry="objective")
        if options.validation.kind == "stratified":
            yield OptionConflictError(cause, option="validation")

    for option, excluded in EXCLUDED_OPTIONS.items():
        if getattr(explicit_options, option):
            cause = f"It conflicts with --{option}."
            yield from (OptionConflictError(cause, option=other) for other in excluded)
    if explicit_options.features:
        feature_names = split_column_names(explicit_options.features, list(options.monotone))
        features = set(map(normalize_column_name, feature_names))
        for name in options.monotone:
            if normalize_column_name(name) not in features:
                yield OptionConflictError(
                    "--features leaves it out.", option="monotone", entry=name
                )
    if objective is not None:
        yield OptionConflictError("This job sets the objective.", option="quantiles")
    if objective is not None and not is_function_reference(objective):
        name = resolve_objective_name(str(objective))[0]
        if get_link(name) is not LOG:
            yield OptionConflictError(f"The objective {name} has no log link.", option="exposure")

    explicit_names = {
        *explicit_space.searched_names,
        *explicit_space.fixed_params,
        *explicit_space.searched_nodes,
    }
    if explicit_options.objective is not None:
        explicit_names.add("objective")
    if explicit_options.quantiles:
        explicit_names |= {"objective", "alpha"}
    if explicit_options.schedule:
        explicit_names.add("schedule")
    for name in sorted(explicit_names):
        cause = f"This job sets {name}."
        yield OptionConflictError(cause, option="params", entry=name)
        yield OptionConflictError(cause, option="space", entry=name)
        if name in ("objective", "schedule"):
            yield OptionConflictError(cause, option=name)


def _is_problem_type_changed(explicit_options: JobOptions, explicit_space: UserSpace) -> bool:
    hints = build_target_hints(explicit_options, explicit_space.fixed_params)
    previous_type = explicit_options.inheritance.task
    if hints.problem_type is not None:
        return hints.problem_type != previous_type
    if explicit_options.query:
        return previous_type != "ranking"
    has_threshold_option = explicit_options.threshold or explicit_options.error_costs
    if explicit_options.positive is not None or has_threshold_option:
        return previous_type != "binary"
    return hints.requires_classes and previous_type not in CLASSIFICATION_TYPES


def _read_column_names(options: JobOptions) -> list[str]:
    expected = [options.target] if options.target else []
    read_options = replace_dataclass(
        ReadOptions.from_job_options(options), expected_columns=expected
    )
    return list(open_source(options.data, read_options).names)


def _check_split_column(options: JobOptions, names: list[str]) -> None:
    """Raise InputError if the table lacks an inherited group, time or fold column.

    It cannot be dropped as other options are, because shuffled folds may leak.
    """
    column = options.inheritance.options.get("validation", {}).get("column")
    if not column or normalize_column_name(column) in map(normalize_column_name, names):
        return
    flag = SPLIT_COLUMN_FLAGS.get(options.validation.kind or "", "--group")
    raise InputError(
        f"The start_from model was validated with {flag} {column!r}, and the table has no such "
        f"column. Shuffled folds could inflate the score. Add the column, name another with {flag} "
        "COLUMN or, if the rows are independent, pass --validation kfold."
    )


def _find_missing_columns(options: JobOptions, names: list[str]) -> Iterator[OptionConflictError]:
    normalized_names = set(map(normalize_column_name, names))
    columns_by_option = {
        **{
            option: split_column_names(getattr(options, option), names)
            for option in COLUMN_LIST_OPTIONS
        },
        **{option: [getattr(options, option)] for option in COLUMN_ROLE_OPTIONS},
        "monotone": list(options.monotone),
    }
    for option, columns in columns_by_option.items():
        for name in columns:
            if name and normalize_column_name(name) not in normalized_names:
                yield OptionConflictError(
                    "The table has no such column.", option=option, entry=name
                )
    for name in _list_monotone_parameter_columns(options):
        if normalize_column_name(name) not in normalized_names:
            cause = f"The table has no column {name!r}."
            yield OptionConflictError(cause, option="params", entry="monotone_constraints")


def _find_column_conflicts(options: JobOptions) -> Iterator[OptionConflictError]:
    constrained = _list_monotone_parameter_columns(options)
    for name in set(split_column_names(options.drop, constrained)).intersection(constrained):
        yield OptionConflictError(
            f"{name!r} cannot be both dropped and monotone.",
            option="params",
            entry="monotone_constraints",
            alternatives=[("drop", name)],
        )
    for first, second in combinations(COLUMN_ROLE_OPTIONS, 2):
        if (name := getattr(options, first)) and name == getattr(options, second):
            cause = f"{name!r} cannot be both the {first} and the {second}."
            yield OptionConflictError(cause, option=first, alternatives=[(second, None)])


def _list_monotone_parameter_columns(options: JobOptions) -> list[str]:
    """Return the column names in a `monotone_constraints` mapping in `params`."""
    for key, value in options.params.items():
        if isinstance(value, dict) and "monotone_constraints" in _get_entry_names("params", key):
            return [name for name in value if isinstance(name, str)]
    return []
