"""Convert the loosely typed values of flags, YAML and Python to the types of the options."""

import re
import reprlib
from datetime import date
from typing import Any

from distopt.errors import InputError


def parse_numbers(value: object, option: str, example: str) -> list[float]:
    """Return `value` as floats. It is a list, one number, or a string such as '0.1,0.9'."""
    if isinstance(value, str):
        items = re.split(r"[,;\s]+", value.strip("[]() "))
    else:
        builtin = convert_to_builtins(value)
        items = builtin if isinstance(builtin, list) else [builtin]
    try:
        return [float(item) for item in items]
    except TypeError, ValueError:
        raise InputError(
            f"{option} is {reprlib.repr(value)}. Give numbers, as in {example}."
        ) from None


def parse_threshold(text: str) -> float | str:
    """Return the probability in `text`, or "auto"."""
    if text.strip().lower() == "auto":
        return "auto"
    try:
        return float(text)
    except ValueError:
        raise InputError(
            f"threshold is {reprlib.repr(text)}. Give a probability between 0 and 1, or auto."
        ) from None


def convert_to_builtins(value: Any) -> Any:
    """Return `value` with sequences and sets as lists, and numpy values as Python values."""
    if type(value) is set:
        value = sorted(value, key=str)
    if isinstance(value, list | tuple | set | range):
        return [convert_to_builtins(item) for item in value]
    if isinstance(value, date):  # YAML parses a column name such as 2024-01-31 as a date
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value
