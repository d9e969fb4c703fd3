"""Find the header among the first rows of a text file or a sheet, and where the data starts."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from distopt.errors import InputError
from distopt.runtime.encoders.base import VALUE_MISSING_MARKERS, normalize_column_name

HEAD_ROW_COUNT = 200  # sampled to find the header
MAX_PREAMBLE_ROWS = 10  # as wide as the table, and still above its header
MAX_UNIT_ROWS = 3  # under the header: descriptions, types and units
NUMBER_LIKE = re.compile(r"[-+$€£]?[\d.,:/ -]*\d(e[-+]?\d+)?%?", re.I)
WORD = re.compile(r"[^\W\d]|^\D+$")  # it has a letter, or no digit


@dataclass(frozen=True)
class Header:
    names: list[str]
    skipped_row_count: int
    notes: tuple[str, ...] = ()


def find_header(
    rows: list[list[str]], has_header: bool | None, expected_names: Collection[str], label: str
) -> Header:
    """Return the column names in `rows`, and the number of rows before the data.

    `has_header` is detected if None. `expected_names` help to distinguish a header from data.
    """
    rows = [[cell.strip() for cell in row] for row in rows]
    cell_counts = {index: sum(map(bool, row)) for index, row in enumerate(rows) if any(row)}
    if not cell_counts:
        raise InputError(f"{label} is empty. Check that it is the right file.")
    column_count = Counter(len(rows[index]) for index in cell_counts).most_common(1)[0][0]
    tabular_indices = _find_tabular_rows(rows, cell_counts, column_count)
    start = next(iter(tabular_indices), min(cell_counts))
    match_counts = {
        index: count_expected_names(rows[index], expected_names)
        for index in tabular_indices[:MAX_PREAMBLE_ROWS]
    }
    if has_header is not False and any(match_counts.values()):
        start = max(match_counts, key=lambda index: (match_counts[index], cell_counts[index]))
        has_header = True
    first_row = rows[start]
    body = [rows[index] for index in tabular_indices if index > start]

    if has_header is None:
        if not body and expected_names and all(name.isdigit() for name in expected_names):
            # A single row of a table with numbered columns is data, unless it is those numbers.
            has_header = set(expected_names) <= set(first_row)
        else:
            has_header = _is_header(first_row, body)
    if not has_header:
        # With no header to mark the start, a mostly empty row is data too.
        for index in cell_counts:
            if len(rows[index]) == column_count and not _is_title(rows[index]):
                start = min(start, index)
                break
        return Header([str(index) for index in range(column_count)], start)

    notes = []
    for unit_index in [index for index in cell_counts if index > start][:MAX_UNIT_ROWS]:
        later_rows = [rows[index] for index in tabular_indices if index > unit_index]
        if not _is_unit_row(rows[unit_index], later_rows):
            break
        notes.append(
            f"Left out the row of units under the header: row {unit_index + 1} of the file."
        )
        start = unit_index
    return Header(_pad_names(first_row, body, column_count), start + 1, tuple(notes))


def count_expected_names(row: list[str], expected_names: Collection[str]) -> int:
    """Count the `expected_names` in `row`, except numeric names, which could equally be data."""
    names = {normalize_column_name(name) for name in expected_names if name and not name.isdigit()}
    return len(names.intersection(map(normalize_column_name, row)))


def _find_tabular_rows(
    rows: list[list[str]], cell_counts: dict[int, int], column_count: int
) -> list[int]:
    """Return the indices of the header and data rows, given each row's nonempty cell count."""
    median_count = sorted(cell_counts.values())[len(cell_counts) // 2]
    indices = []
    for index, cell_count in cell_counts.items():
        row = rows[index]
        is_comment = row[0].startswith("# ") and len(row) != column_count
        # A title or a note fills a cell or two; the header fills about as many as the data.
        if cell_count > median_count / 2 and len(row) >= column_count - 1 and not is_comment:
            indices.append(index)
    return indices


def _pad_names(names: list[str], body: list[list[str]], column_count: int) -> list[str]:
    """Pad `names` to `column_count`, or trim its trailing empty names."""
    padding = [""] * (column_count - len(names))
    if padding and any(row[-1] for row in body if len(row) == column_count):
        return padding + names  # R writes no name for its row names column
    if any(names[column_count:]):
        return names
    return (names + padding)[:column_count]


def _is_title(row: list[str]) -> bool:
    return not any(row[1:]) and not NUMBER_LIKE.fullmatch(row[0])


def _is_header(first_row: list[str], body: list[list[str]]) -> bool:
    numeric_headings = [
        cell for index, cell in enumerate(first_row) if cell and _is_numeric_column(body, index)
    ]
    if len(numeric_headings) > 2 and all(cell.isdigit() for cell in numeric_headings):
        # Years, or the 0, 1, 2 that pandas writes for unnamed columns.
        return all(
            int(current) - int(previous) == 1 for previous, current in pairwise(numeric_headings)
        )
    number_count = sum(bool(NUMBER_LIKE.fullmatch(cell)) for cell in numeric_headings)
    return number_count <= len(numeric_headings) / 2


def _is_unit_row(row: list[str], body: list[list[str]]) -> bool:
    """Return True if `row` has words above numeric columns, and shares no value with `body`."""
    cells = {
        index: cell
        for index, cell in enumerate(row)
        if cell and cell.lower() not in VALUE_MISSING_MARKERS
    }
    for index, cell in cells.items():
        if NUMBER_LIKE.fullmatch(cell) or any(
            cell in other_row[index : index + 1] for other_row in body
        ):
            return False
    word_indices = [
        index
        for index, cell in cells.items()
        if WORD.search(cell) and _is_numeric_column(body, index)
    ]
    # One word among other text may as well be a bad cell in a row of data.
    other_cells = [
        cell for index, cell in cells.items() if index not in word_indices and cell[0] not in "(["
    ]
    return len(word_indices) > 1 or (len(word_indices) == 1 and not other_cells)


def _is_numeric_column(rows: list[list[str]], index: int) -> bool:
    cells = [row[index] for row in rows if index < len(row) and row[index]]
    return sum(bool(NUMBER_LIKE.fullmatch(cell)) for cell in cells) > len(cells) / 2
