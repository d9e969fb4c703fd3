"""Read a file into a pandas DataFrame of cells, for the scripts that run without distopt."""

import bz2
import csv
import gzip
import json
import lzma
import re
from functools import partial
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .documents import SchemaDict, SourceDict
from .encoders.base import normalize_column_name
from .file_formats import (
    DELTA_SESSION_CONFIG,
    FEATHER_SUFFIXES,
    JSON_LINES_SUFFIXES,
    PARQUET_SUFFIXES,
    SEPARATORS,
    WORKBOOK_SUFFIXES,
)
from .frames import SPARSE_CELLS, select_sparse_columns
from .part_files import (
    convert_spark_quotes,
    is_spark_part,
    list_data_files,
    parse_partitions,
    unify_names,
)

OPENER_BY_SUFFIX: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
TABLE_LOG_PATH = re.compile(r"(^|/)(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$)")
FORMAT_BY_SUFFIX = {
    **dict.fromkeys(PARQUET_SUFFIXES, "parquet"),
    **dict.fromkeys(FEATHER_SUFFIXES, "feather"),
    **dict.fromkeys(JSON_LINES_SUFFIXES, "jsonl"),
    **dict.fromkeys(WORKBOOK_SUFFIXES, "excel"),
}


def read_table(path: str | Path, schema: SchemaDict, is_training_file: bool) -> pd.DataFrame:
    """Read the file or directory `path`.

    With `is_training_file`, the layout in `schema["source"]` applies, and otherwise the file's own
    header.
    """
    source = schema["source"]
    if Path(path).is_dir():
        return _read_directory(Path(path), source)
    match _detect_format(path, source):
        case "parquet":
            return _read_parquet(path)
        case "feather":
            return pd.read_feather(path)
        case "jsonl":
            return _read_json_lines(path)
        case "libsvm":
            return _read_libsvm(path, schema)
        case "excel":
            return _drop_trailing_empty_rows(_read_workbook(path, source, is_training_file))
    return _drop_trailing_empty_rows(_read_delimited(path, schema, is_training_file))


def _drop_trailing_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    row_count = len(frame)
    while row_count and not any(str(cell).strip() for cell in frame.iloc[row_count - 1].dropna()):
        row_count -= 1
    return frame.iloc[:row_count] if row_count else frame


def _detect_format(path: str | Path, source: SourceDict) -> str:
    if str(path) == source.get("path") and source.get("format"):
        return source["format"]
    for suffix in reversed(Path(path).suffixes):
        if suffix.lower() in FORMAT_BY_SUFFIX:
            return FORMAT_BY_SUFFIX[suffix.lower()]
    return "libsvm" if source.get("format") == "libsvm" else "csv"


def _open_text(path: str | Path, encoding: str = "utf-8-sig") -> Any:
    """Open a file for reading lines, decompressing it as its suffix says."""
    opener = OPENER_BY_SUFFIX.get(Path(path).suffix.lower(), open)
    return opener(path, "rt", encoding=encoding)


def _read_parquet(path: str | Path) -> pd.DataFrame:
    # In nanoseconds, Spark's INT96 timestamps overflow after the year 2262.
    return pd.read_parquet(path, coerce_int96_timestamp_unit="us", partitioning=None)


def _read_json_lines(path: str | Path) -> pd.DataFrame:
    with _open_text(path) as lines:
        return pd.DataFrame([json.loads(line) for line in lines if line.strip()], dtype=object)


def _read_directory(directory: Path, source: SourceDict) -> pd.DataFrame:
    """Read a Delta table, or part files in natural order with their partition columns."""
    root = directory.resolve()
    if (root / "_delta_log").is_dir():
        return _read_delta_table(root)
    paths = [path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()]
    is_inside_table = any((parent / "_delta_log").is_dir() for parent in root.parents)
    if is_inside_table or any(map(TABLE_LOG_PATH.search, paths)):
        raise ValueError(
            f"{directory} belongs to a Delta, Hudi or Iceberg table, whose files include deleted "
            "rows. Name a Delta table's own directory, or export the rows as Parquet."
        )
    names = [name for name in list_data_files(paths) if (root / name).stat().st_size]
    if not names:
        raise ValueError(f"The directory {directory} has no data files.")
    parts = [_read_part(root / name, source) for name in names]
    partitions = list(map(parse_partitions, names))
    unified = unify_names([*(part.columns for part in parts), *partitions])
    for index, partition in enumerate(partitions):
        part = parts[index].rename(columns=unified)
        parts[index] = part
        for name, value in partition.items():
            if unified[name] not in part:
                part[unified[name]] = value
    return pd.concat(parts, ignore_index=not any(parts[0].index.names))


def _read_delta_table(directory: Path) -> pd.DataFrame:
    import pyarrow as pa
    from deltalake import DeltaTable

    scan = DeltaTable(directory.as_uri()).scan(session_config=DELTA_SESSION_CONFIG)
    frame: pd.DataFrame = pa.table(scan).to_pandas()
    return frame


def _read_part(path: Path, source: SourceDict) -> pd.DataFrame:
    with path.open("rb") as file:
        start = file.read(6)
    if start.startswith(b"PAR1"):
        return _read_parquet(path)
    if start == b"ARROW1":
        return pd.read_feather(path)
    if start.startswith(b"{") or _detect_format(path, {}) == "jsonl":
        return _read_json_lines(path)
    with OPENER_BY_SUFFIX.get(path.suffix.lower(), open)(path, "rb") as file:
        content = file.read()
    if is_spark_part(path.name):
        content = b"".join(convert_spark_quotes(content))
    options: dict[str, Any] = {"sep": source.get("sep", ","), "encoding": source.get("encoding")}
    cells: pd.DataFrame = pd.read_csv(
        BytesIO(content), header=None, dtype=str, keep_default_na=False, **options
    )
    first_row = [cell.strip() for cell in cells.iloc[0]]
    has_header = not set(map(normalize_column_name, source["names"])).isdisjoint(
        map(normalize_column_name, first_row)
    )
    if has_header and source.get("skip") != 0:
        return cells.iloc[1:].set_axis(first_row, axis=1)
    return cells.set_axis(source["names"][: cells.shape[1]], axis=1)


def _get_training_layout(source: SourceDict) -> dict[str, Any]:
    row_count = source["skip"]
    if source["format"] == "csv":  # `skip` counts lines, and a quoted name may span several
        row_count -= sum(name.count("\n") for name in source["names"])
    return {"header": None, "skiprows": row_count, "names": source["names"]}


def _read_workbook(path: str | Path, source: SourceDict, is_training_file: bool) -> pd.DataFrame:
    options: dict[str, Any] = {"engine": "calamine" if find_spec("python_calamine") else None}
    if is_training_file and source.get("format") == "excel":
        options |= {"sheet_name": source["sheet"], **_get_training_layout(source)}
    frame: pd.DataFrame = pd.read_excel(path, dtype=object, keep_default_na=False, **options)
    return frame.replace("", None)


def _read_delimited(path: str | Path, schema: SchemaDict, is_training_file: bool) -> pd.DataFrame:
    source = schema["source"]
    read_csv: Any = partial(
        pd.read_csv, path, keep_default_na=False, encoding=source.get("encoding")
    )
    options: dict[str, Any] = {"dtype": str}
    if not is_training_file and (header := _find_header(read_csv, schema)):
        separator, names = header
        # pandas is several times faster at plain numbers, and leaves any other column as text.
        numbers = [column for column in schema["columns"] if column["kind"] == "number"]
        plain_number_names = {column["name"] for column in numbers if column.get("decimal") != ","}
        options = {
            "sep": separator,
            "dtype": {name: str for name in names if name not in plain_number_names},
            "na_values": [""],
            "low_memory": False,
        }
    elif source.get("format") == "csv":
        options["sep"] = source["sep"]
        if is_training_file or source["skip"] != 1:  # the training file had a title or no header
            options |= _get_training_layout(source)
        if not is_training_file and source["skip"] == 0:
            width = read_csv(sep=source["sep"], header=None, nrows=1).shape[1]
            if width == len(source["names"]) - 1:
                options["names"] = [
                    name for name in source["names"] if name != schema["target"]["name"]
                ]
    frame: pd.DataFrame = read_csv(**options)
    if Path(path).is_file() and Path(path).suffix.lower() not in (".zip", ".zst"):
        _clear_comment_rows(frame, path, options.get("sep", ","), source.get("encoding"))
    return frame


def _clear_comment_rows(
    frame: pd.DataFrame, path: str | Path, separator: str, encoding: str | None
) -> None:
    """Make an empty row of each line that has no separator, as distopt does.

    pandas pads such a line, so only the file can tell it from a row with one filled cell.
    """
    is_candidate = np.full(len(frame), frame.shape[1] > 1)
    for index in range(1, frame.shape[1]):
        cells = frame.iloc[is_candidate, index]
        is_candidate[is_candidate] = (cells.isna() | cells.eq("")).to_numpy()
    if not is_candidate.any():
        return
    with _open_text(path, encoding or "utf-8") as lines:
        records = csv.reader(lines, delimiter=separator)
        widths = [len(record) for record in records if record[1:] or "".join(record).strip()]
    is_comment = np.array(widths[-len(frame) :]) == 1
    frame.isetitem(0, frame.iloc[:, 0].mask(is_comment).array)


def _find_header(read_csv: Any, schema: SchemaDict) -> tuple[str, list[str]] | None:
    """Return the separator under which the first line names the model's columns, and its names."""
    expected = {normalize_column_name(column["name"]) for column in schema["columns"]}
    first = normalize_column_name(schema["columns"][0]["name"])
    for separator in SEPARATORS:
        names = list(read_csv(sep=separator, nrows=0).columns)
        header_names = set(map(normalize_column_name, names))
        # Columns of a file with no header are named 0, 1, 2..., which a data row may hold too.
        if expected <= header_names or (first in header_names and not first.isdigit()):
            return separator, names
    return None


def _read_libsvm(path: str | Path, schema: SchemaDict) -> pd.DataFrame:
    rows = []
    with _open_text(path) as lines:
        for line in lines:
            if words := line.partition("#")[0].split():
                cells = dict(word.split(":") for word in words[1:])
                query = {"query": float(cells.pop("qid"))} if "qid" in cells else {}
                stored = np.array(list(cells), int), np.array(list(cells.values()), float)
                rows.append({"label": float(words[0]), **query, SPARSE_CELLS: stored})
    frame = pd.DataFrame(rows)
    if (sizes_file := Path(f"{path}.query")).exists():
        sizes = np.loadtxt(sizes_file, dtype=int, ndmin=1)
        frame["query"] = np.repeat(np.arange(len(sizes)), sizes)
    if schema.get("is_sparse"):
        return frame
    names = [name for name in schema["source"]["names"] if name.startswith("f")]
    matrix = select_sparse_columns(frame.pop(SPARSE_CELLS), names)
    return frame.join(pd.DataFrame(matrix.toarray(), columns=names))
