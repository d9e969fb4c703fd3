"""Read numbers from environment variables, and name the variable in an error."""

import os
import re

from distopt.errors import InputError

UNIT_EXPONENTS = {"k": 1, "m": 2, "g": 3, "t": 4}
SIZE_PATTERN = re.compile(
    r"(?P<number>\d{1,15}(?:\.\d*)?|\.\d+) *(?:(?P<unit>[kmgt])(?P<binary>i)?b?)?"
)
# Slurm writes 4(x2) for 2 nodes with 4 CPUs each.
COUNT_PATTERN = re.compile(r"(?P<number>\d{1,15})(?:\(x\d+\))?")


def read_byte_count(variable: str, default_unit: str, base: int) -> int | None:
    """Return a size such as `10`, `10GB` or `1.5 GiB` in bytes, or None if `variable` is unset.

    A bare number is in `default_unit`. Units are powers of `base`, or of 1024 with an `i`.
    """
    expected = f"a size such as 10 (in {default_unit.upper()}B), 500MB or 10GB"
    if (match := _match_variable(variable, SIZE_PATTERN, expected)) is None:
        return None
    exponent = UNIT_EXPONENTS[match["unit"] or default_unit]
    unit_base = 1024 if match["binary"] else base
    return int(float(match["number"]) * unit_base**exponent)


def read_count(variable: str) -> int | None:
    """Return the non-negative integer in `variable`, or None if it is unset."""
    match = _match_variable(variable, COUNT_PATTERN, "an integer such as 4")
    return int(match["number"]) if match else None


def _match_variable(variable: str, pattern: re.Pattern[str], expected: str) -> re.Match[str] | None:
    if not (value := os.environ.get(variable, "").strip()):
        return None
    if match := pattern.fullmatch(value.lower()):
        return match
    raise InputError(
        f"The environment variable {variable} is {value!r}. Set it to {expected}, or unset it."
    )
