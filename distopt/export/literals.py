"""Format values as Python source. Text enters it only through `repr`."""

import math
from itertools import groupby
from typing import Any

LINE_WIDTH = 88
MAX_INLINE_WIDTH = 60
MIN_COMPRESSED_LENGTH = 8  # of a list that is written as a range or as repeated values


def format_literal(value: Any, depth: int = 0) -> str:
    """Return an expression equal to `value`, for a statement that is indented `depth` levels."""
    match value:
        case dict():
            items = [f"{key!r}: {format_literal(item, depth + 1)}" for key, item in value.items()]
            return format_items("{", items, "}", depth)
        case list():
            items = [format_literal(item, depth + 1) for item in value]
            return _compress_list(value, items) or format_items("[", items, "]", depth)
        case float() if not math.isfinite(value):
            return f"float({str(value)!r})"
    return repr(value)


def format_arguments(path: str, options: dict[str, Any]) -> str:
    """Return the argument list `(path, **options)` of a call."""
    keywords = [f"{name}={format_literal(value, 1)}" for name, value in options.items()]
    return format_items("(", [repr(path), *keywords], ")", 0)


def format_items(opening: str, items: list[str], closing: str, depth: int) -> str:
    """Join `items` on one line if that is short; otherwise fill lines, never splitting an item."""
    joined = ", ".join(items)
    if len(joined) <= MAX_INLINE_WIDTH:
        return f"{opening}{joined}{closing}"
    indent = "    " * depth
    lines: list[str] = []
    for item in items:
        if not lines or "\n" in item or len(lines[-1]) + len(item) + 2 > LINE_WIDTH:
            lines.append(f"{indent}   ")
        lines[-1] += f" {item},"
    return "\n".join([opening, *lines, indent + closing])


def _compress_list(values: list[Any], items: list[str]) -> str | None:
    """Shorten the per-round lists of a schedule: evenly spaced seeds, and runs of one rate."""
    if len(values) < MIN_COMPRESSED_LENGTH:
        return None
    if all(type(value) is int for value in values) and (step := values[1] - values[0]):
        candidate = range(values[0], values[0] + step * len(values), step)
        if list(candidate) == values:
            return f"list({candidate!r})"
    if not all(isinstance(value, int | float) for value in values):
        return None
    runs = [f"*[{item}] * {len(list(run))}" for item, run in groupby(items)]
    return format_items("[", runs, "]", 0) if 2 * len(runs) <= len(values) else None
