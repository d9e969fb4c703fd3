"""Size limits of the options of a job."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from distopt.errors import InputError

MAX_NESTING_DEPTH = 40  # far above any real search space, and far below Python's recursion limit
MAX_VALUE_COUNT = 200_000  # enough to list every column of the widest table a few times
CHARACTERS_PER_VALUE = 100  # a long string counts as many values, since YAML aliases can repeat it


def _get_children(value: Any) -> Collection[Any]:
    """Return the values inside `value`. A long string counts as several."""
    if isinstance(value, Mapping):
        return value.values()
    if type(value).__module__.startswith("hyperopt.") and hasattr(value, "inputs"):
        return list(value.inputs())
    if isinstance(value, str):
        return range(len(value) // CHARACTERS_PER_VALUE)
    is_sized = isinstance(value, list | tuple | set | range) or getattr(value, "shape", None)
    return value if is_sized else ()


def check_option_size(
    value: object, get_children: Callable[[Any], Collection[Any]] = _get_children
) -> None:
    """Raise InputError if `value` exceeds `MAX_NESTING_DEPTH` or `MAX_VALUE_COUNT`.

    A shared part, such as a YAML alias, counts at each use, since it can expand exponentially.
    """
    level = [value]
    value_count = 0
    for _ in range(MAX_NESTING_DEPTH):
        next_level: list[Any] = []
        for children in map(get_children, level):
            value_count += len(children)
            check_value_count(value_count)
            next_level.extend(children)
        if not next_level:
            return
        level = next_level
    raise InputError(f"The job nests past the limit of {MAX_NESTING_DEPTH} levels. Flatten it.")


def check_value_count(value_count: int) -> None:
    if value_count > MAX_VALUE_COUNT:
        raise InputError(
            f"The job is past the limit of {MAX_VALUE_COUNT:,} values, counting a part each time "
            "that it is used. Shorten it."
        )
