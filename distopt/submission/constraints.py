"""Convert constraints and other per-column parameters to LightGBM's lists of features.

A date or a text column has several features, and a column's name stands for all of them.
"""

from collections.abc import Mapping
from typing import Any

from distopt.config.options import JobOptions
from distopt.data.schema import Schema, find_columns
from distopt.errors import InputError, format_names
from distopt.schemas import Params
from distopt.submission.dataset import PreparedTable
from distopt.submission.option_conflicts import OptionConflictError

PER_FEATURE_DEFAULTS = {
    "monotone_constraints": 0,
    "max_bin_by_feature": 255,
    "feature_contri": 1.0,
    "cegb_penalty_feature_lazy": 0.0,
    "cegb_penalty_feature_coupled": 0.0,
}
"""Parameters with one value for each feature, and the value of a feature that is not named."""
NON_MONOTONE_OBJECTIVES = ("regression_l1", "mape", "quantile")
MONOTONE_PARAMETER = ("params", "monotone_constraints")
OBJECTIVE_OPTIONS = (
    ("params", "objective"),
    ("space", "objective"),
    ("quantiles", None),
    ("objective", None),
    ("metric", None),
)


class _FeatureIndex:
    """Maps each column that the model uses to the indices of its features."""

    def __init__(self, schema: Schema) -> None:
        self.columns = {column.name: column for column in schema.columns}
        self.ranges: dict[str, range] = {}
        self.feature_count = 0
        for column in schema.columns:
            start = self.feature_count
            self.feature_count += len(column.feature_names)
            self.ranges[column.name] = range(start, self.feature_count)
        self._table_names = schema.source["names"]

    def get_indices(self, key: object, option: str, entry: str) -> range:
        """Return the indices for a column's name or a feature's index, given in `option`."""
        if isinstance(key, int):
            if 0 <= key < self.feature_count:  # LightGBM would crash on another
                return range(key, key + 1)
            raise OptionConflictError(
                f"A constraint names feature {key}, but the features are numbered from 0 to "
                f"{self.feature_count - 1}.",
                "Use column names in place of numbers.",
                option=option,
                entry=entry,
            )
        if key in self.ranges:
            return self.ranges[str(key)]
        try:
            name = find_columns([str(key)], self._table_names)[0]
        except InputError as error:
            raise OptionConflictError(str(error), option=option, entry=entry) from None
        if name not in self.ranges:
            source = entry if option == "params" else option
            raise OptionConflictError(
                f"{source} names {name!r}, which is not a feature.",
                "Remove that name, or check --features, --drop and --keep.",
                option=option,
                entry=entry,
                alternatives=[("drop", name), ("features", None)],
            )
        return self.ranges[name]


def collect_monotone_signs(options: JobOptions, fixed_params: Params) -> dict[str, Any]:
    """Return the sign of each column that `monotone` or a `monotone_constraints` mapping names."""
    constraints = fixed_params.get("monotone_constraints")
    items = constraints.items() if isinstance(constraints, Mapping) else ()
    signs = {name: sign for name, sign in items if isinstance(name, str)}
    return signs | options.monotone


def resolve_constraints(options: JobOptions, fixed_params: Params, table: PreparedTable) -> Params:
    """Return the per-feature parameters and interaction constraints, by feature index."""
    per_feature_params = {
        name: fixed_params[name]
        for name in PER_FEATURE_DEFAULTS
        if fixed_params.get(name) is not None
    }
    groups = fixed_params.get("interaction_constraints")
    if not (per_feature_params or options.monotone or groups is not None):
        return {}
    index = _FeatureIndex(table.schema)
    defaults = PER_FEATURE_DEFAULTS
    if "max_bin_by_feature" in per_feature_params and "max_bin" in fixed_params:
        if not isinstance(per_feature_params["max_bin_by_feature"], Mapping):
            raise InputError(
                "max_bin has no effect, as max_bin_by_feature overrides it. Remove it."
            )
        defaults = defaults | {"max_bin_by_feature": fixed_params["max_bin"]}
    resolved: Params = {
        name: _expand_to_features(name, value, defaults[name], index)
        for name, value in per_feature_params.items()
    }
    if options.monotone or "monotone_constraints" in resolved:
        signs = resolved.setdefault("monotone_constraints", [0] * index.feature_count)
        _merge_monotone_option(options, signs, index)
        _check_monotone_signs(options, signs, index, table.schema)
    if groups is not None:
        resolved["interaction_constraints"] = _resolve_groups(groups, index, table.notes)
    return resolved


def check_monotone_support(params: Params) -> None:
    """Raise OptionConflictError if LightGBM cannot enforce the monotone constraints in `params`."""
    if not any(params.get("monotone_constraints") or ()):
        return
    if params["objective"] in NON_MONOTONE_OBJECTIVES:
        raise OptionConflictError(
            f"LightGBM cannot enforce a monotone constraint with the objective "
            f"{params['objective']}.",
            "Leave out --monotone, or the --quantiles, --objective or --metric that selects it.",
            option="monotone",
            alternatives=[MONOTONE_PARAMETER, *OBJECTIVE_OPTIONS],
        )
    if params.get("linear_tree"):
        raise OptionConflictError(
            "With linear_tree, LightGBM does not enforce a monotone constraint within a leaf.",
            "Leave out --monotone or linear_tree.",
            option="monotone",
            alternatives=[MONOTONE_PARAMETER, ("params", "linear_tree"), ("space", "linear_tree")],
        )


def _expand_to_features(name: str, setting: Any, default: Any, index: _FeatureIndex) -> list[Any]:
    """Return a value for each feature, from a mapping or a list by column or by feature."""
    if isinstance(setting, Mapping):
        values = [default] * index.feature_count
        for key, value in setting.items():
            for feature in index.get_indices(key, "params", name):
                values[feature] = value
        return _parse_numbers(name, values)
    if isinstance(setting, str):  # as LightGBM writes a list
        setting = setting.strip("[]() ").split(",")
    values = _parse_numbers(name, setting if isinstance(setting, list) else [setting])
    if len(values) == index.feature_count:
        return values
    if len(values) == len(index.ranges):
        pairs = zip(values, index.ranges.values(), strict=True)
        return [value for value, features in pairs for _ in features]
    raise OptionConflictError(
        f"{name} has {len(values):,} values, but the model uses {len(index.ranges):,} columns: "
        f"{format_names(index.ranges)}.",
        "Give one value for each, or a mapping such as {COLUMN: VALUE}.",
        option="params",
        entry=name,
    )


def _parse_numbers(name: str, values: list[Any]) -> list[Any]:
    try:
        numbers = [float(value) for value in values]
    except TypeError, ValueError:
        raise InputError(f"{name} is {format_names(values)}. Give only numbers.") from None
    return [int(number) if number.is_integer() else number for number in numbers]


def _merge_monotone_option(options: JobOptions, signs: list[int], index: _FeatureIndex) -> None:
    for name, sign in options.monotone.items():
        for feature in index.get_indices(name, "monotone", name):
            if signs[feature] not in (0, sign):
                raise OptionConflictError(
                    f"--monotone gives {name!r} the sign {sign}, and monotone_constraints gives "
                    f"it {signs[feature]}.",
                    "Keep one of them.",
                    option="monotone",
                    entry=name,
                    alternatives=[MONOTONE_PARAMETER],
                )
            signs[feature] = sign


def _check_monotone_signs(
    options: JobOptions, signs: list[int], index: _FeatureIndex, schema: Schema
) -> None:
    """Raise OptionConflictError unless the prediction is monotone in each constrained column."""
    if invalid := set(signs) - {-1, 0, 1}:
        raise InputError(
            f"monotone_constraints holds {format_names(invalid)}. Give only -1, 0 and 1."
        )
    if schema.task == "multiclass" and any(options.monotone.values()):
        raise OptionConflictError(
            "The probabilities of a multiclass model cannot be monotone in a column.",
            "Leave out --monotone.",
            option="monotone",
            alternatives=[("task", None)],
        )
    keys = {index.get_indices(key, "monotone", key).start: key for key in options.monotone}
    for name, features in index.ranges.items():
        column_signs = signs[features.start : features.stop]
        kind = index.columns[name].kind
        # A list by feature can constrain a single part of a date, or a single word.
        if not all(column_signs):
            continue
        if kind in ("category", "text"):
            contents = "categories, which have" if kind == "category" else "text, which has"
            cause = f"{name!r} holds {contents} no order, so it cannot be monotone."
            remedy = "Remove its constraint, or turn it into numbers."
        elif len(features) > 1:
            cause = f"A list of signs cannot make the date {name!r} monotone."
            remedy = f"Name the column: --monotone {name}={column_signs[0]}."
        else:
            continue
        raise OptionConflictError(
            cause,
            remedy,
            option="monotone",
            entry=keys.get(features.start, name),
            alternatives=[MONOTONE_PARAMETER, ("categorical", name), ("text", name)],
        )


def _resolve_groups(groups: Any, index: _FeatureIndex, notes: list[str]) -> list[list[int]]:
    name = "interaction_constraints"
    if not isinstance(groups, list) or not all(isinstance(group, list) for group in groups):
        raise InputError(f"{name} must be lists of columns: [[a, b], [c]].")
    resolved = [
        [feature for key in group for feature in index.get_indices(key, "params", name)]
        for group in groups
    ]
    allowed = {feature for group in resolved for feature in group}
    unused = [column for column, features in index.ranges.items() if allowed.isdisjoint(features)]
    if allowed and unused:
        notes.append(
            f"No group of {name} has {format_names(unused, 5)}, so LightGBM does not use them. "
            "To use a column, add it to a group."
        )
    return resolved
