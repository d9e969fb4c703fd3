"""List a table's directory, and recognize table formats whose files include deleted rows."""

import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from distopt.data.location import Location, Url, resolve_filesystem
from distopt.errors import InputError

DELTA_LOG = "_delta_log"
# Each pattern matches a path up to a table's metadata. Its group is the table's directory.
METADATA_PATTERNS = {
    "Delta": re.compile(rf"(.*/|){DELTA_LOG}/"),
    "Hudi": re.compile(r"(.*/|)\.hoodie/"),
    "Iceberg": re.compile(r"(.*/|)metadata/[^/]*\.metadata\.json"),
}
METADATA_DIRECTORIES = (DELTA_LOG, ".hoodie", "metadata")


def list_files(directory: Location) -> dict[str, Any]:
    """Map the relative path of each file under `directory` to its Arrow `FileInfo`."""
    filesystem, root = resolve_filesystem(directory)
    if isinstance(directory, Url):
        with directory.translate_errors():
            return _list_directory(filesystem, root, root)
    return _list_directory(filesystem, root, root)


def is_delta_table(files: dict[str, Any]) -> bool:
    return any(path.startswith(f"{DELTA_LOG}/") for path in files)


def reject_table_formats(directory: Location, files: dict[str, Any]) -> None:
    """Raise if `directory` is, contains or is inside a table that its files do not define."""
    if match := _find_table(list(files)):
        table_format, subdirectory = match
        relation = f"contains, in {subdirectory}," if subdirectory else "is"
    elif match := _find_table(_list_enclosing_metadata(directory)):
        table_format = match[0]
        relation = "is a subdirectory of"
    else:
        return
    if table_format == "Delta":
        remedy = f"Name the directory that holds {DELTA_LOG}"
    else:
        remedy = "Export its rows as Parquet"
    raise InputError(
        f"{directory} {relation} a table in {table_format} format, whose data files include "
        f"deleted and outdated rows. {remedy}."
    )


def _find_table(paths: list[str]) -> tuple[str, str] | None:
    """Return the format and the directory of a table whose metadata is among `paths`."""
    for table_format, pattern in METADATA_PATTERNS.items():
        if match := next(filter(None, map(pattern.match, paths)), None):
            return table_format, match[1]
    return None


def _list_enclosing_metadata(directory: Location) -> list[str]:
    """List the metadata of each ancestor of which `directory` could be a partition."""
    filesystem, root = resolve_filesystem(directory)
    paths: list[str] = []
    for ancestor in PurePosixPath(root).parents:
        if not ancestor.name:
            break
        for name in METADATA_DIRECTORIES:
            with suppress(OSError):  # absent, or outside what the credentials may list
                paths += _list_directory(filesystem, str(ancestor / name), str(ancestor), False)
        if "=" not in ancestor.name and ancestor.name != "data" and not ancestor.name.isdigit():
            break
    return paths


def _list_directory(
    filesystem: Any, path: str, root: str, recursive: bool = True
) -> dict[str, Any]:
    from pyarrow.fs import FileSelector

    infos = filesystem.get_file_info(FileSelector(path, recursive=recursive))
    prefix = root.strip("/")
    return {
        info.path.lstrip("/").removeprefix(prefix).lstrip("/"): info
        for info in infos
        if info.is_file
    }
