"""File readers, one for each format.

Every module or package here implements `Reader` and is discovered automatically, unless its name
starts with an underscore.
"""

from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import islice
from pkgutil import iter_modules
from typing import Any, Protocol, cast

from distopt.data.frames import open_frame
from distopt.data.location import Location, Url, parse_location
from distopt.data.readers import delimited
from distopt.data.source import ReadOptions, Source, translate_read_errors
from distopt.errors import InputError


class Reader(Protocol):
    def matches(self, path: Location) -> bool:
        """Return True if `path` is in this reader's format."""

    def open_table(self, path: Location, options: ReadOptions) -> Source: ...


def open_source(data: Any, options: ReadOptions) -> Source:
    """Open a file or a URL of any format, or a table in memory."""
    if isinstance(data, Source):
        return data
    if not isinstance(data, str | Location):
        return open_frame(data, options.expected_columns)
    path = parse_location(data)
    if not path.exists():
        remedy = "the URL, and your access to it" if isinstance(path, Url) else "the path"
        raise InputError(f"There is no file at {path}. Check {remedy}.")
    with translate_read_errors(str(path)):
        return _find_reader(path).open_table(path, options)


def open_part(path: Location, options: ReadOptions, selection: slice) -> Source:
    """Open a slice of a table's row groups or files, or of its batches if it is sequential."""
    source = open_source(path, options)
    if source.read_slice:
        return replace(source, read=partial(source.read_slice, selection))
    bounds = selection.start, selection.stop, selection.step
    return replace(source, read=lambda: islice(source.read(), *bounds))


def _find_reader(path: Location) -> Reader:
    """Return the first reader that matches `path`, or else the reader of delimited text."""
    for module in iter_modules(__path__):
        if module.name.startswith("_"):
            continue
        reader = cast(Reader, import_module(f"{__name__}.{module.name}"))
        if reader.matches(path):
            return reader
    return delimited
