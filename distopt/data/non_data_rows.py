"""Detect rows that are not data: empty rows, totals, repeated headers and footnotes."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distopt.data.cells import ArrowCells, decode_arrow_column, is_text
from distopt.data.header import NUMBER_LIKE
from distopt.data.scratch import iter_columns, take_rows
from distopt.errors import format_names
from distopt.runtime.encoders.base import CellError, Conventions, Floats
from distopt.runtime.encoders.number import NumberEncoder

SUM_WORDS = (
    "(grand |sub-? ?|sous-)?(totals?|totale|totaal|totalt|totaux)|sum|summe|gesamt|gesamtsumme"
    "|insgesamt|zwischensumme|suma|soma|razem|итого|всего|合计|总计|小计|合計|総計|小計|합계|총계"
)
MEAN_WORDS = "average|avg|mean|median|mittelwert|durchschnitt|moyenne|promedio|平均"
OTHER_STATISTICS = "min|minimum|max|maximum|count|std|stdev"  # only beside a total or a mean
TOTAL_LABEL = rf"(?i)^\s*(({SUM_WORDS}|{MEAN_WORDS})([\s:.(].*)?|.*\s({SUM_WORDS}):?\s*)$"
MAX_FOOTER_ROWS = 12  # totals and footnotes below the data
BODY_ROW_COUNT = 50  # sampled as examples of data rows
MIN_BODY_ROWS = 10  # fewer do not show that a cell is unusual
MAX_SUMMED_COLUMNS = 8  # enough to find a sum among a total's averages and rates
SUM_TOLERANCE = 0.01  # relative; the cells may have been rounded after they were added up
MAX_LABELS = 1_000  # with more such words in a column, they are names


def find_empty_rows(table: pa.Table) -> NDArray[np.int64]:
    """Return the indices of the rows whose cells are all null or whitespace."""
    indices = np.arange(table.num_rows)
    for column in iter_columns(table.columns, len(table)):
        cells = column if len(indices) == len(column) else column.take(indices)
        is_blank = cells.is_null()
        if is_text(cells):
            is_blank = pc.or_kleene(is_blank, pc.utf8_is_space(cells))
        indices = indices[is_blank.to_numpy()]
        if not len(indices):
            break
    return indices


def nullify_rows(table: pa.Table, row_indices: Collection[int]) -> pa.Table:
    """Set the rows at `row_indices` to null, so that the other rows keep their indices."""
    if not row_indices:
        return table
    indices = np.arange(table.num_rows)
    return take_rows(table, pa.array(indices, mask=np.isin(indices, list(row_indices))))


def describe_non_data_rows(indices: Collection[int]) -> str:
    """Describe the rows at `indices` by number only, since notes are stored."""
    numbers = format_names((index + 1 for index in sorted(indices)), 5)
    if len(indices) == 1:
        return f"a row of totals, headings or notes: row {numbers} of the data"
    return f"{len(indices):,} rows of totals, headings or notes: rows {numbers} of the data"


def find_non_data_rows(
    table: pa.Table, conventions: Conventions, categories: Collection[str] = ()
) -> dict[int, str]:
    """Map the index of each total, repeated header or footnote to its label.

    A row whose label is in `categories` is data.
    """
    nonempty_indices = np.delete(np.arange(table.num_rows), find_empty_rows(table))
    if len(nonempty_indices) < 2 or table.num_columns < 2:
        return {}
    tail_indices = nonempty_indices[-(BODY_ROW_COUNT + MAX_FOOTER_ROWS) :].tolist()
    tail_cells = dict(zip(tail_indices, get_row_strings(table, tail_indices), strict=True))
    footer = tail_indices[max(len(tail_indices) - MAX_FOOTER_ROWS, len(tail_indices) // 2) :]
    labelled_rows = _find_labelled_rows(table, [tail_cells[row_index] for row_index in footer])
    non_data_rows = _find_repeated_headers(table)
    candidates = {
        *non_data_rows,
        *(row_index for row_indices in labelled_rows.values() for row_index in row_indices),
    }
    body = [
        tail_cells[row_index]
        for row_index in tail_indices
        if row_index < footer[0] and row_index not in candidates
    ]
    detector = _TotalDetector(nullify_rows(table, non_data_rows), conventions, candidates)

    def is_total(row_index: int, column_index: int) -> bool:
        (cells,) = get_row_strings(table, [row_index])
        return (
            _is_anomalous_label(cells, column_index, body)
            or detector.is_subtotal(row_index, cells)
            or detector.is_grand_total(row_index, cells, may_be_stale=row_index in footer)
        )

    for (column_index, label), row_indices in labelled_rows.items():
        votes = [is_total(row_index, column_index) for row_index in row_indices[:BODY_ROW_COUNT]]
        if label not in categories and np.mean(votes) > 0.5:
            non_data_rows |= dict.fromkeys(row_indices, label)
    statistics = (
        f"{MEAN_WORDS}|{OTHER_STATISTICS}" if candidates.intersection(footer) else MEAN_WORDS
    )
    for row_index in reversed(footer):
        if row_index in non_data_rows:
            continue
        label = next(filter(None, tail_cells[row_index]), "")
        column = table.column(tail_cells[row_index].index(label))
        is_non_data = (
            _is_footnote(tail_cells[row_index], body)
            or (re.fullmatch(f"(?i)({statistics}):?", label) and _occurs_once(label, column))
            or (
                len(body) >= MIN_BODY_ROWS
                and detector.is_grand_total(row_index, tail_cells[row_index])
            )
        )
        if label in categories or not is_non_data:
            break
        non_data_rows[row_index] = label
    return dict(sorted(non_data_rows.items()))


def get_row_strings(table: pa.Table, row_indices: list[int]) -> list[list[str]]:
    """Return the rows at `row_indices` as stripped strings.

    The indices must be ascending and close together.
    """
    part = table[row_indices[0] : row_indices[-1] + 1].take(
        np.subtract(row_indices, row_indices[0])
    )
    columns = []
    for column in part.columns:
        try:
            cells = decode_arrow_column(column).cast(pa.string()).to_pylist()
        except pa.ArrowException:  # refused by name later, if it is used
            cells = [None] * len(row_indices)
        columns.append([(cell or "").strip() for cell in cells])
    return [list(row) for row in zip(*columns, strict=True)]


class _TotalDetector:
    """Tests whether a row is the sum of others. `candidates` index rows that may be totals."""

    def __init__(self, table: pa.Table, conventions: Conventions, candidates: set[int]) -> None:
        self._is_data_row = np.ones(table.num_rows, bool)
        self._is_data_row[list(candidates)] = False
        # A cached method would make a reference cycle, which keeps each batch in memory.
        self._parse_numbers = partial(_parse_numbers, table, conventions)
        self._parse_whole_column = cache(self._parse_numbers)

    def is_subtotal(self, row_index: int, cells: list[str]) -> bool:
        """Return True if at least half of the row's numbers sum the rows since the last total."""
        start = np.flatnonzero(~self._is_data_row[:row_index]).max(initial=-1) + 1
        columns = [
            self._parse_whole_column(column_index) for column_index in _find_summed_columns(cells)
        ]
        matches = [
            _is_sum(values[start:row_index], values[row_index])
            for values in columns
            if values[row_index]
        ]
        return 0 < len(matches) <= 2 * sum(matches)

    def is_grand_total(self, row_index: int, cells: list[str], may_be_stale: bool = False) -> bool:
        """Return True if one of the row's numbers is the sum of all data rows.

        With `may_be_stale`, a number much larger than every other in its column also counts.
        """
        is_addend = self._is_data_row & (np.arange(len(self._is_data_row)) != row_index)
        start = max(0, row_index - BODY_ROW_COUNT)
        for column_index in _find_summed_columns(cells):
            recent_values = self._parse_numbers(column_index, start, row_index + 1)
            # Few rows pass this check, so few whole columns are parsed.
            if _is_much_larger(recent_values[-1], recent_values[is_addend[start : row_index + 1]]):
                values = self._parse_whole_column(column_index)
                total = values[row_index]
                addends = values[is_addend]
                if _is_sum(addends, total) or (may_be_stale and _is_much_larger(total, addends)):
                    return True
        return False


def _parse_numbers(
    table: pa.Table,
    conventions: Conventions,
    column_index: int,
    start: int = 0,
    stop: int | None = None,
) -> Floats:
    """Parse rows `start` to `stop` of a column, with 0 for anything but a finite number."""
    column = table.column(column_index)[start:stop]
    values = None
    with suppress(CellError):
        values = NumberEncoder().read(ArrowCells("", column, conventions), {})
    return np.zeros(len(column)) if values is None else np.where(np.isfinite(values), values, 0)


def _find_summed_columns(cells: list[str]) -> list[int]:
    indices = [index for index, cell in enumerate(cells) if NUMBER_LIKE.fullmatch(cell)]
    return indices[-MAX_SUMMED_COLUMNS:]


def _is_much_larger(value: float, others: Floats) -> bool:
    return bool(others.any() and abs(value) > 2 * np.abs(others).max())


def _occurs_once(text: str, column: pa.ChunkedArray) -> bool:
    return is_text(column) and pc.sum(pc.match_substring(column, text)).as_py() == 1


def _is_sum(addends: Floats, total: float) -> bool:
    tolerance = SUM_TOLERANCE * abs(total)
    equals_one_addend = (np.abs(addends - total) <= tolerance).any()
    return bool(abs(addends.sum() - total) <= tolerance and not equals_one_addend)


def _find_labelled_rows(
    table: pa.Table, footer: list[list[str]]
) -> dict[tuple[int, str], list[int]]:
    """Map (column index, label) to row indices, for labels such as 'Total'.

    Only the first two columns are searched, and those that have such a label in `footer`.
    """
    footer_columns = {
        index for row in footer for index, cell in enumerate(row) if re.match(TOTAL_LABEL, cell)
    }
    labelled_rows = defaultdict(list)
    for column_index in sorted({0, 1} | footer_columns):
        if is_text(column := table.column(column_index)):
            labels = pc.unique(column.filter(pc.match_substring_regex(column, TOTAL_LABEL)))
            if 0 < len(labels) <= MAX_LABELS:
                is_label = pc.is_in(column, labels)
                row_indices = np.flatnonzero(is_label.to_numpy()).tolist()
                for row_index, label in zip(
                    row_indices, column.filter(is_label).to_pylist(), strict=True
                ):
                    labelled_rows[column_index, label.strip()].append(row_index)
    return labelled_rows


def _find_repeated_headers(table: pa.Table) -> dict[int, str]:
    names = table.column_names[:2]
    columns = table.columns[:2]
    if not all(map(is_text, columns)) or names[0].isdigit():
        return {}
    repeats = pc.and_(*map(pc.equal, columns, names, strict=False)).fill_null(False)
    return dict.fromkeys(np.flatnonzero(repeats.to_numpy()).tolist(), names[0])


def _is_anomalous_label(row: list[str], column_index: int, body: list[list[str]]) -> bool:
    """Return True if the label is in a numeric or date column, or `row` lacks required cells.

    A cell is required if every row of `body` has it.
    """
    body_values = [body_row[column_index] for body_row in body if body_row[column_index]]
    if body_values and all(map(NUMBER_LIKE.fullmatch, body_values)):
        return True
    required_columns = [
        index
        for index in range(len(row))
        if index != column_index and all(body_row[index] for body_row in body)
    ]
    blank_count = sum(not row[index] for index in required_columns)
    return len(body) >= MIN_BODY_ROWS and 0 < len(required_columns) <= 2 * blank_count


def _is_footnote(row: list[str], body: list[list[str]]) -> bool:
    """Return True if `row` has only its leftmost cell, which is unlike that column in `body`."""
    nonempty_indices = [column_index for column_index, cell in enumerate(row) if cell]
    if len(nonempty_indices) != 1 or any(any(body_row[: nonempty_indices[0]]) for body_row in body):
        return False
    column_index = nonempty_indices[0]
    text = row[column_index]
    body_values = [body_row[column_index] for body_row in body if body_row[column_index]]
    if NUMBER_LIKE.fullmatch(text) or text in body_values or not body_values:
        return False
    if all(map(NUMBER_LIKE.fullmatch, body_values)):
        return True
    is_sentence = " " in text and len(text) > max(map(len, body_values))
    return len(body) >= MIN_BODY_ROWS and (
        is_sentence or len(set(body_values)) <= len(body_values) / 10
    )
