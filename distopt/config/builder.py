"""Validate the user's options, and convert them to `JobOptions`."""

import reprlib
from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Struct

from distopt.config.coercion import convert_to_builtins, parse_numbers, parse_threshold
from distopt.config.durations import parse_duration
from distopt.config.limits import check_option_size
from distopt.config.options import (
    DURATION_OPTIONS,
    INTERNAL_FIELDS,
    NUMBER_LIST_EXAMPLES,
    JobOptions,
    ValidationOptions,
)
from distopt.errors import InputError, make_unknown_name_error

SIZE_EXEMPT_OPTIONS = ("data", "as_given", "valid", "test", "validation")  # grow with the row count


def build_job_options(options: Mapping[str, Any]) -> JobOptions:
    """Validate and convert the user's `options`. Raise InputError for an invalid one."""
    values = drop_null_options(options)
    check_option_size(
        {key: value for key, value in values.items() if key not in SIZE_EXEMPT_OPTIONS}
    )
    if isinstance(params := values.get("params"), Mapping):
        values["params"] = {name: convert_to_builtins(value) for name, value in params.items()}
    if isinstance(signs := values.get("monotone"), Mapping):
        values["monotone"] = {str(name): convert_to_builtins(sign) for name, sign in signs.items()}
    if isinstance(values.get("algo"), str):
        values["algo"] = values["algo"].lower()
    for key in values.keys() & DURATION_OPTIONS:
        values[key] = parse_duration(values[key], key)
    for key in values.keys() & NUMBER_LIST_EXAMPLES:
        values[key] = parse_numbers(values[key], key, example=NUMBER_LIST_EXAMPLES[key])
    if isinstance(values.get("threshold"), str):
        values["threshold"] = parse_threshold(values["threshold"])
    if "quantiles" in values:
        values["quantiles"] = sorted(set(values["quantiles"]))
    validation = normalize_validation(values.get("validation"))
    values["validation"] = _build_struct(ValidationOptions, validation)
    return _build_struct(JobOptions, values)


def drop_null_options(
    options: Mapping[str, Any], struct_type: type[Struct] = JobOptions
) -> dict[str, Any]:
    """Return the options that are not None. Raise InputError for an unknown key, even if None."""
    option_names = [name for name in struct_type.__struct_fields__ if name not in INTERNAL_FIELDS]
    for key in options:
        if key not in option_names:
            raise make_unknown_name_error("option", key, option_names)
    return {key: value for key, value in options.items() if value is not None}


def normalize_validation(value: Any) -> dict[str, Any]:
    """Return `validation` as a mapping. `value` is a mapping, kind, fold count or splitter."""
    if value is None or isinstance(value, Mapping):
        return drop_null_options(value or {}, ValidationOptions)
    if isinstance(value, str):
        return {"kind": value}
    if isinstance(value, Real):
        return {"folds": value}
    return {"splitter": value}


def _build_struct[T: Struct](struct_type: type[T], values: Mapping[str, Any]) -> T:
    """Convert each of `values` to the type of its field. An error names the option."""
    field_types = {field.name: field.type for field in msgspec.structs.fields(struct_type)}
    converted = {}
    for key, value in values.items():
        field_type = field_types[key]
        unannotated_type = get_args(field_type)[0] if get_origin(field_type) else field_type
        try:
            converted[key] = msgspec.convert(_coerce_value(value, unannotated_type), field_type)
        except msgspec.ValidationError as error:
            if choices := get_literal_choices(unannotated_type):
                raise make_unknown_name_error(key, value, choices) from None
            raise InputError(f"{key} cannot be {reprlib.repr(value)}. {error}.") from None
    return struct_type(**converted)


def get_literal_choices(annotation: Any) -> tuple[Any, ...]:
    """Return the values of a Literal or an optional Literal, and () for any other type."""
    members = get_args(annotation) if get_origin(annotation) is Union else (annotation,)
    match [member for member in members if member is not type(None)]:
        case [member] if get_origin(member) is Literal:
            return get_args(member)
    return ()


def _coerce_value(value: Any, annotation: Any) -> Any:
    """Accept a scalar for a list, a number for a column name, and a choice in any letter case."""
    if annotation is Any:
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if get_origin(annotation) is list:
        items = value if isinstance(value, list | tuple | set) else [value]
        return [str(item) if annotation == list[str] else item for item in items]
    if annotation == str | None and isinstance(value, int | float):
        return str(value)
    if isinstance(value, str) and get_literal_choices(annotation):
        return value.lower()
    return value
