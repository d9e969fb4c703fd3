"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from typing import Any

import pyarrow as pa

from distopt.data.compression import get_format_suffix
from distopt.data.header import HEAD_ROW_COUNT, count_expected_names, find_header
from distopt.data.limits import check_memory
from distopt.data.location import Location
from distopt.data.readers.workbook.sheet_reader import WorkbookReader, open_workbook
from distopt.data.source import ReadOptions, Source
from distopt.errors import InputError, format_names, make_unknown_name_error
from distopt.runtime.encoders.base import format_cell
from distopt.runtime.file_formats import WORKBOOK_SUFFIXES

XML_EXPANSION_FACTOR = 3  # minimum bytes of cells and Python objects for each byte of XML
GRID_CELL_BYTES = 40  # the reader holds every cell of a sheet's rectangle, filled or not
SCANNED_BYTES = 1 << 22  # of XML at a time
FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>')
MAX_COVER_ROWS = 20  # a longer sheet of numbers is a table


def matches(path: Location) -> bool:
    return path.is_file() and get_format_suffix(path) in WORKBOOK_SUFFIXES


def open_table(path: Location, options: ReadOptions) -> Source:
    with path.open("rb") as file:
        content = file.read()
    _check_size(io.BytesIO(content), path)
    with open_workbook(content, str(path)) as book:
        name = _choose_sheet(book, options, path)
        rows = book.read_rows(name, skip_empty_area=False)
    header = find_header(
        _format_rows(rows[:HEAD_ROW_COUNT]), options.header, options.expected_columns, str(path)
    )
    body = rows[header.skipped_row_count :]
    columns = [_build_column([row[index] for row in body]) for index in range(len(header.names))]
    notes = list(header.notes)
    if not options.sheet and name != book.sheet_names[0]:
        notes.append(
            f"Read the sheet {name!r}, the first that has the table. To read another, "
            "name it with --sheet."
        )
    return Source(
        str(path),
        header.names,
        lambda: [pa.table(columns, header.names)],
        {"format": "excel", "sheet": name, "skip": header.skipped_row_count},
        notes=notes,
        may_have_non_data_rows=True,
    )


def _choose_sheet(book: WorkbookReader, options: ReadOptions, path: Location) -> str:
    """Return `options.sheet`, or the first sheet whose header best matches the expected columns."""
    if options.sheet and options.sheet not in book.sheet_names:
        raise make_unknown_name_error("sheet", options.sheet, book.sheet_names)
    names = [options.sheet] if options.sheet else book.sheet_names
    expected_count = count_expected_names(list(options.expected_columns), options.expected_columns)
    if len(names) == 1:
        return names[0]
    scores: dict[str, tuple[int, int]] = {}
    for name in names:
        head = _format_rows(book.read_rows(name, nrows=HEAD_ROW_COUNT))
        if not any(map(any, head)):
            continue
        header = find_header(head, options.header, options.expected_columns, str(path))
        match_count = count_expected_names(header.names, options.expected_columns)
        # A cover sheet or a data dictionary may name the target too, but has few numbers.
        number_count = sum(
            cell[-1:].isdigit() for row in head[header.skipped_row_count :] for cell in row
        )
        if match_count == expected_count and (
            expected_count > 1 or number_count >= len(head) > MAX_COVER_ROWS
        ):
            return name
        scores[name] = (match_count, len(head))
    if not scores:
        raise InputError(f"{path} is empty. Check that it is the right file.")
    best_name = max(scores, key=scores.__getitem__)
    best_match_count, _ = scores[best_name]
    if expected_count and not best_match_count:
        raise InputError(
            f"No sheet of {path} has the column {format_names(options.expected_columns, 3)}. "
            f"Its sheets are {format_names(names)}. Check the name, or choose a --sheet to see "
            "its columns."
        )
    return best_name


def _format_rows(rows: list[list[Any]]) -> list[list[str]]:
    return [list(map(format_cell, row)) for row in rows]


def _build_column(cells: list[Any]) -> pa.Array:
    """Return float64 if all `cells` are numeric, so no decimal mark applies; else strings."""
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
    return pa.array([format_cell(cell) or None for cell in cells], pa.string())


def _check_size(file: io.BytesIO, path: Location) -> None:
    """Raise if the XML size or a sheet's extent exceeds the memory limit, without loading it."""
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".xml")]
        check_memory(
            f"{path}, unpacked,", XML_EXPANSION_FACTOR * sum(member.file_size for member in members)
        )
        for member in members:
            if "worksheets/" not in member.filename:
                continue
            row_count = column_count = 0
            with archive.open(member) as xml:
                while block := xml.read(SCANNED_BYTES):
                    if cells := FILLED_CELL.findall(block):
                        row_count = max(row_count, int(cells[-1][1]))
                        column_count = max(
                            column_count, *map(_parse_column_number, {cell[0] for cell in cells})
                        )
            subject = (
                f"{path}, with cells as far out as row {row_count:,} and column {column_count:,},"
            )
            check_memory(subject, row_count * column_count * GRID_CELL_BYTES)


def _parse_column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))
