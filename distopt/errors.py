"""The errors that users see. Each message names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

MAX_LISTED_NAME_COUNT = 12


class DistoptError(Exception):
    """The base class of the errors that distopt raises."""


class InputError(DistoptError, ValueError):
    """An option, an argument or a table is invalid."""


def format_names(items: Iterable[object], limit: int = MAX_LISTED_NAME_COUNT) -> str:
    """Return the reprs of the first `limit` of `items`, and the count of the remainder."""
    names = [repr(item) for item in items]
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + suffix


def make_unknown_name_error(noun: str, name: object, valid_names: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `valid_names`, with the closest match."""
    names_by_casefold = {valid_name.casefold(): valid_name for valid_name in valid_names}
    if matches := get_close_matches(str(name).casefold(), names_by_casefold, n=1):
        remedy = f"Did you mean {names_by_casefold[matches[0]]!r}?"
    elif names_by_casefold:
        remedy = f"Choose from {format_names(names_by_casefold.values())}."
    else:
        remedy = "There is none."
    return InputError(f"Unknown {noun} {name!r}. {remedy}")


def require_extra(extra: str, *modules: str) -> None:
    """Raise InputError if one of `modules`, which the package's `extra` installs, is missing."""
    for module in modules:
        if not find_spec(module):
            raise InputError(
                f"This needs {module}, which is not installed. In distopt's source directory, "
                f"run: pip install '.[{extra}]'"
            )


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}"
