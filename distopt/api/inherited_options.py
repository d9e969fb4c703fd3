"""The options that a model directory stores, and that a job inherits through `start_from`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from distopt.api.option_merging import MAPPING_OPTIONS, merge_options
from distopt.config.job_file import read_limited_bytes
from distopt.config.limits import check_option_size
from distopt.config.options import VALIDATION_KEYS_BY_KIND, InheritedOptions
from distopt.errors import InputError

MAX_SCHEMA_BYTES = 200_000_000  # it lists every category, and an ensemble's target means
RUN_SPECIFIC_OPTIONS = (
    "data",
    "valid",
    "test",
    "name",
    "time",
    "trials",
    "start_from",
    "mlflow",
    "encoding",
    "sep",
    "header",
    "sheet",
    "decimal",
)
SUPERSEDED_OPTIONS = {
    "valid": ("validation",),
    "threshold": ("threshold", "error_costs"),
    "error_costs": ("threshold", "error_costs"),
    "test": ("test_fraction",),
}
"""The stored options that a job does not inherit if it sets the key."""
CODE_OPTIONS = ("metric", "objective", "schedule", "space", "params")
"""The options whose values can refer to user code."""


def select_portable_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the `options` that can apply to another table, are serializable and name no code."""
    portable = {}
    for key, value in options.items():
        if key in RUN_SPECIFIC_OPTIONS:
            continue
        with suppress(TypeError, ValueError):
            if not (key in CODE_OPTIONS and _has_code_reference(value)):
                portable[key] = msgspec.to_builtins(value)
    return portable


def inherit_options(explicit: dict[str, Any]) -> tuple[dict[str, Any], InheritedOptions]:
    """Return `explicit` merged over its `start_from` model's options, and the inherited ones."""
    stored, problem_type = _find_stored_options(explicit)
    if not stored:
        return explicit, InheritedOptions()
    merged = merge_options(stored, explicit)
    inherited = {key: value for key, value in merged.items() if key not in explicit}
    for key in explicit.keys() & stored.keys() & {*MAPPING_OPTIONS, "validation"}:
        overridden = merge_options({key: {}}, {key: explicit[key]})[key]
        inherited[key] = {
            name: value for name, value in merged[key].items() if name not in overridden
        }
    return merged, InheritedOptions(options=inherited, task=problem_type)


def _find_stored_options(explicit: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """Return the inheritable options and the problem type of the first `start_from` directory.

    There are none if that model has another target.
    """
    schema_path = _find_schema_path(explicit.get("start_from"))
    if schema_path is None:
        return {}, None
    stored, problem_type = _read_stored_options(schema_path)
    target = explicit.get("target")
    if isinstance(target, str) and target != stored.get("target"):
        return {}, None
    superseded = {name for key in explicit for name in SUPERSEDED_OPTIONS.get(key, ())}
    stored = {
        key: value for key, value in stored.items() if key not in superseded and value is not None
    }
    if "drop" in stored:  # in formats 1 and 2, it overrides the other column options
        stored = merge_options(stored, {"drop": stored["drop"]})
    return stored, problem_type


def _find_schema_path(start_from: object) -> Path | None:
    sources = start_from if isinstance(start_from, list | tuple) else [start_from]
    for source in sources:
        if isinstance(source, str | Path) and (path := Path(source) / "schema.json").is_file():
            return path
    return None


def _read_stored_options(schema_path: Path) -> tuple[dict[str, Any], str | None]:
    try:
        schema = json.loads(read_limited_bytes(schema_path, "schema", MAX_SCHEMA_BYTES))
        stored = select_portable_options(schema.get("options", {}))
        check_option_size(stored)
        if "validation" in stored:
            stored["validation"] = _drop_unused_validation_keys(stored["validation"])
    except AttributeError, RecursionError, json.JSONDecodeError, UnicodeError:
        raise InputError(f"{schema_path} is damaged. Make it again with distopt export.") from None
    return stored, schema.get("task")


def _drop_unused_validation_keys(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the keys that had an effect on the stored model."""
    kind = stored.get("kind")
    used_keys = {"kind", *VALIDATION_KEYS_BY_KIND.get(kind, ())}
    # Formats 1 and 2 store every key, with a default `fraction` that only a holdout used.
    if "splitter" in stored and kind != "holdout":
        used_keys.discard("fraction")
    return {key: value for key, value in stored.items() if key in used_keys and value}


def _has_code_reference(value: Any) -> bool:
    """Return True if `value` contains a reference such as "loss.py:huber", at any depth."""
    if isinstance(value, dict):
        return any(map(_has_code_reference, [*value, *value.values()]))
    if isinstance(value, list | tuple):
        return any(map(_has_code_reference, value))
    return ":" in str(value)
