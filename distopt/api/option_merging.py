"""Merge layers of options: a model directory's, a job file's, and flags or keywords."""

import reprlib
from collections.abc import Mapping
from typing import Any

from distopt.config.builder import normalize_validation
from distopt.config.options import VALIDATION_KEYS_BY_KIND
from distopt.errors import InputError

MAPPING_OPTIONS = ("params", "monotone")
OPPOSITE_COLUMN_OPTIONS = {
    "drop": ("features", "keep", "monotone", "categorical", "text"),
    "keep": ("drop",),
    "features": ("drop",),
    "monotone": ("drop",),
    "categorical": ("text",),
    "text": ("categorical",),
}
"""A column that an override names is removed from these options of the base layer."""


def merge_options(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`. Mappings and `validation` merge by key."""
    merged = dict(base)
    for option, opposites in OPPOSITE_COLUMN_OPTIONS.items():
        if option not in overrides:
            continue
        for opposite in merged.keys() & opposites:
            remaining = _remove_columns(merged[opposite], overrides[option])
            if remaining or opposite != "features":  # no features would mean every column
                merged[opposite] = remaining
    for key, value in overrides.items():
        if key in base and key == "validation":
            merged[key] = _merge_validation(
                normalize_validation(base[key]), normalize_validation(value)
            )
        elif key in base and key in MAPPING_OPTIONS:
            merged[key] = {**_require_mapping(key, merged[key]), **_require_mapping(key, value)}
        else:
            merged[key] = value
    return merged


def _require_mapping(option: str, value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{option} is {reprlib.repr(value)}. Give a mapping of names to values.")
    return value


def _merge_validation(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `overrides` with each key of `base` that is compatible with them."""
    base_kind = str(base["kind"]).lower() if "kind" in base else None
    new_kind = str(overrides["kind"]).lower() if "kind" in overrides else None
    if "splitter" in overrides:
        retained_keys = {"kind", "column"} if base_kind == "group" else set()
    elif new_kind not in (None, base_kind):
        retained_keys = set(VALIDATION_KEYS_BY_KIND.get(new_kind, ()))
        if base_kind is not None:  # the column had another meaning
            retained_keys.discard("column")
    else:
        retained_keys = set(base)
        unsupported_keys = overrides.keys() - VALIDATION_KEYS_BY_KIND.get(base_kind, ())
        if unsupported_keys & {"folds", "fraction"}:
            retained_keys -= {"kind", "column"}
    if "folds" in overrides:
        retained_keys.discard("fraction")
    if "fraction" in overrides:
        retained_keys.discard("folds")
    return {key: value for key, value in base.items() if key in retained_keys} | overrides


def _list_items(value: Any) -> list[str]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | set | Mapping):
        return [str(item) for item in value]
    return [str(value)]


def _remove_columns(columns: Any, removed_columns: Any) -> Any:
    """Return `columns` less `removed_columns`. An item may be a comma-separated list of names."""
    removed = {
        name.casefold()
        for item in _list_items(removed_columns)
        for name in (item, *item.split(","))
    }
    if isinstance(columns, Mapping):
        return {
            name: value for name, value in columns.items() if str(name).casefold() not in removed
        }
    items = (
        ",".join(name for name in item.split(",") if name.casefold() not in removed)
        for item in _list_items(columns)
        if item.casefold() not in removed
    )
    return [item for item in items if item]
