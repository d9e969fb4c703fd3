"""The conventions of a directory of part files, as Spark, Hive, Dask and pandas write it.

Each path is relative to the table's directory, with `/` between its segments.
"""

import re
from collections.abc import Iterable
from urllib.parse import unquote

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
SPARK_PART_NAME = re.compile(r"part-\d{5,}-.*[-.]c\d{3,}\.")
QUOTED_CELL = re.compile(rb'"(?:[^"\\]|\\.?)*+("|\Z)', re.DOTALL)
ESCAPED_CHARACTER = re.compile(rb'\\(["\\])')


def list_data_files(paths: Iterable[str]) -> list[str]:
    """Return the `paths` that hold rows, in natural order: `part.2` precedes `part.10`."""
    return sorted(filter(_is_data_file, paths), key=_get_natural_key)


def parse_partitions(path: str) -> dict[str, str | None]:
    """Return the unescaped value of each `column=value` directory in `path`; None for null."""
    pairs = (segment.split("=", 1) for segment in path.split("/")[:-1] if "=" in segment)
    return {
        unquote(column): None if value in (NULL_PARTITION, "") else unquote(value)
        for column, value in pairs
    }


def are_integers(values: Iterable[str | None]) -> bool:
    """Return True if partition `values` convert to integers without loss, which `007` does not."""
    return all(value is None or CANONICAL_INTEGER.fullmatch(value) for value in values)


def unify_names(name_lists: Iterable[Iterable[str]]) -> dict[str, str]:
    """Map each column name of any part to the first spelling of it, ignoring letter case.

    Names that differ only in case within one part are different columns, and map to themselves.
    """
    parts = [list(names) for names in name_lists]
    case_sensitive = set()
    for names in parts:
        spellings: dict[str, str] = {}
        for name in names:
            if spellings.setdefault(name.casefold(), name) != name:
                case_sensitive.add(name.casefold())
    first_spellings: dict[str, str] = {}
    unified = {}
    for names in parts:
        for name in names:
            first = first_spellings.setdefault(name.casefold(), name)
            unified[name] = name if name.casefold() in case_sensitive else first
    return unified


def is_spark_part(file_name: str) -> bool:
    return bool(SPARK_PART_NAME.match(file_name))


def convert_spark_quotes(text: bytes) -> tuple[bytes, bytes]:
    """Convert the backslash escapes in the quoted cells of Spark's CSV `text` to RFC 4180.

    Return the converted text, and the unconverted rest if `text` ends inside a quoted cell.
    """
    if b"\\" not in text and text.count(b'"') % 2 == 0:
        return text, b""
    remainder = b""

    def convert_cell(cell: re.Match[bytes]) -> bytes:
        nonlocal remainder
        if not cell[1]:
            remainder = cell[0]
            return b""
        return ESCAPED_CHARACTER.sub(lambda match: b'""' if match[1] == b'"' else b"\\", cell[0])

    converted = QUOTED_CELL.sub(convert_cell, text)
    return converted, remainder


def _is_data_file(path: str) -> bool:
    """Exclude `_SUCCESS`, `_temporary/`, `.crc` files and the like, but not `_column=value/`."""
    *directories, name = path.split("/")
    if name.startswith(("_", ".")) or name.endswith(("._COPYING_", "_$folder$")):
        return False
    return not any(
        directory.startswith(".") or (directory.startswith("_") and "=" not in directory)
        for directory in directories
    )


def _get_natural_key(path: str) -> tuple[list[str | int], str]:
    tokens = re.split(r"([0-9]+)", path)
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], path
