"""Command-line flags generated from the fields of `JobOptions`, so that the two stay in sync."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple, get_args, get_origin

import click
import msgspec
from click.core import ParameterSource

from distopt.config.builder import get_literal_choices
from distopt.config.job_file import parse_yaml
from distopt.config.options import (
    DEFAULT_HOLDOUT_FRACTION,
    DURATION_OPTIONS,
    INTERNAL_FIELDS,
    NUMBER_LIST_EXAMPLES,
    JobOptions,
    ValidationOptions,
)
from distopt.errors import InputError

type Callback = Callable[..., Any]
type Decorator = Callable[[Callback], Callback]


class ColumnFlag(NamedTuple):
    """A flag that sets both `validation.kind` and `validation.column`."""

    kind: str
    help: str


READ_FIELDS = ("encoding", "sep", "header", "na", "decimal", "date_order", "sheet")
FIELDS_WITHOUT_FLAG = ("data", "space", "validation", "splitter", "column", *INTERNAL_FIELDS)
FLAG_NAME_BY_FIELD = {"params": "param", "kind": "validation", "fraction": "holdout"}
COLUMN_FLAGS = {
    "group": ColumnFlag("group", "Keep the rows of each value of this column in one fold."),
    "time_column": ColumnFlag(
        "time", "Train on the past and validate on the future, by this column."
    ),
    "fold_column": ColumnFlag("column", "Take each row's fold from this column."),
}
COLUMN_FIELDS = (
    "target",
    "weight",
    "query",
    "features",
    "drop",
    "keep",
    "categorical",
    "text",
    "offset",
    "exposure",
)
METAVAR_BY_FIELD = {
    **dict.fromkeys(COLUMN_FIELDS, "COLUMN"),
    **dict.fromkeys(DURATION_OPTIONS, "TIME"),
    "quantiles": "Q,Q,...",
    "error_costs": "FP,FN",
    "threshold": "T",
    "sample": "ROWS",
    "valid": "FILE",
    "test": "FILE",
    "algo": "NAME",
    "schedule": "KIND",
    "params": "NAME=VALUE",
    "monotone": "COLUMN=SIGN",
    "positive": "LABEL",
}


def add_job_flags(
    include: Collection[str] | None = None, exclude: Collection[str] = ()
) -> Decorator:
    """Return a decorator that adds a flag for each field in `include` (default: all of them)."""

    def decorate(callback: Callback) -> Callback:
        decorators: list[Decorator] = []
        for field in msgspec.structs.fields(JobOptions):
            if field.name in exclude or (include is not None and field.name not in include):
                continue
            if field.name == "validation":
                decorators += _build_validation_flags()
            elif field.name not in FIELDS_WITHOUT_FLAG:
                decorators.append(_build_flag(field))
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return decorate


def parse_job_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Convert the `flags` that are on the command line to the keys of a job file."""
    context = click.get_current_context()
    options = {
        name: value
        for name, value in flags.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    for name in ("params", "monotone"):
        if name in options:
            options[name] = dict(_parse_assignment(item, name) for item in options[name])
    if validation := _pop_validation_options(options):
        options["validation"] = validation
    return options


def _pop_validation_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the validation flags from `options`, and return them as the `validation` mapping."""
    validation = {
        name: options.pop(name) for name in ValidationOptions.__struct_fields__ if name in options
    }
    column_flags = [name for name in COLUMN_FLAGS if name in options]
    if not column_flags:
        return validation
    if len(column_flags) > 1:
        raise InputError("Give only one of --group, --time-column and --fold-column.")
    name = column_flags[0]
    kind = COLUMN_FLAGS[name].kind
    if validation.get("kind") == "holdout":
        validation.setdefault("fraction", DEFAULT_HOLDOUT_FRACTION)
    elif validation.get("kind", kind) != kind:
        raise InputError(
            f"{_format_flag(name)} implies --validation {kind}, which conflicts with "
            f"--validation {validation['kind']}. Leave out one of them."
        )
    return validation | {"kind": kind, "column": options.pop(name)}


def _format_flag(field_name: str) -> str:
    return "--" + FLAG_NAME_BY_FIELD.get(field_name, field_name).replace("_", "-")


def _build_validation_flags() -> list[Decorator]:
    decorators = [
        _build_flag(field)
        for field in msgspec.structs.fields(ValidationOptions)
        if field.name not in FIELDS_WITHOUT_FLAG
    ]
    for name, column_flag in COLUMN_FLAGS.items():
        decorators.append(click.option(_format_flag(name), metavar="COLUMN", help=column_flag.help))
    return decorators


def _build_flag(field: msgspec.structs.FieldInfo) -> Decorator:
    annotation, *_, meta = get_args(field.type)
    flag = _format_flag(field.name)
    settings: dict[str, Any] = {
        "help": meta.description,
        "metavar": METAVAR_BY_FIELD.get(field.name),
    }
    scalar_types = _get_scalar_types(annotation)
    if get_origin(annotation) in (list, dict):
        settings["multiple"] = True
        settings["help"] += " Repeatable."
    elif scalar_types == {bool}:
        settings["is_flag"] = True
        if field.default is not False:
            flag += f"/--no-{flag.removeprefix('--')}"
    elif choices := get_literal_choices(annotation):
        settings["type"] = click.Choice(choices, case_sensitive=False)
    elif scalar_types in ({int}, {float}) and field.name not in (
        *DURATION_OPTIONS,
        *NUMBER_LIST_EXAMPLES,
    ):
        settings["type"] = scalar_types.pop()
    return click.option(flag, field.name, **settings)


def _get_scalar_types(annotation: Any) -> set[Any]:
    """Return the leaf types of `annotation`, apart from None."""
    arguments = [
        argument
        for argument in get_args(annotation)
        if argument is not type(None) and not isinstance(argument, msgspec.Meta)
    ]
    if not arguments:
        return {annotation}
    return {scalar for argument in arguments for scalar in _get_scalar_types(argument)}


def _parse_assignment(item: str, field_name: str) -> tuple[str, Any]:
    """Parse the NAME=VALUE `item` of --param or --monotone."""
    flag = _format_flag(field_name)
    # A column name may contain "=". It is part of VALUE in --param, and NAME in --monotone.
    name, separator, text = item.partition("=") if field_name == "params" else item.rpartition("=")
    name, text = name.strip(), text.strip()
    if not (separator and text):
        raise InputError(f"{flag} takes NAME=VALUE, not {item!r}.")
    if text.isidentifier():
        return name, {"true": True, "false": False}.get(text.lower(), text)
    with suppress(msgspec.DecodeError):  # a number needs no YAML parser, which is slow to import
        return name, msgspec.json.decode(text, type=int | float)
    if text.startswith("("):
        text = text.replace("(", "[").replace(")", "]")
    # LightGBM writes a list without its outer brackets.
    values = parse_yaml(f"[{text}]".encode(errors="replace"), f"{flag} {name}")
    return name, values[0] if len(values) == 1 else values
