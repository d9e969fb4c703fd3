"""Parse formatted numbers. An ambiguous decimal mark is an error, never a guess."""

import math
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

from ..documents import ColumnDict, ColumnState
from .base import (
    MAX_EXACT_INTEGER,
    SAMPLE_ROW_COUNT,
    CellError,
    Cells,
    ColumnEncoder,
    Conventions,
    Floats,
)

MIN_DISTINCT_MEASUREMENTS = 20  # fewer distinct values may well be codes
LEADING_ZERO = r"^\s*0\d+\s*$"
GROUP_SEPARATORS = " '’\u00a0\u202f"
CURRENCIES = "$€£¥₹"
CURRENCY_OR_PERCENT = re.compile(
    rf"(?:^|(?<=^[-+]))[{CURRENCIES}] ?(?=[-+.,\d])|(?<=[.\d]) ?[{CURRENCIES}%]$", re.M
)
ACCOUNTING_NEGATIVE = re.compile(r"^\((.*\d.*)\)$|^(.*\d)-$", re.M)
UNIT = re.compile(r"[-+−]?[\d.,]*\d ?((?:[^\W\d_]|[°℃])[^\s\d]{0,9})")
DURATION = re.compile(r"(-?\d+) days?(?:,? \+?(\d\d?):(\d\d):(\d\d(?:\.\d+)?))?")
ISO_DURATION = re.compile(r"P(-?\d+)DT(\d+)H(\d+)M(\d+(?:\.\d+)?)S")
NUMBER_TYPES = (float, int, np.floating, np.integer)
BOOLEANS = {"true": 1.0, "false": 0.0}


def _compile_non_number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """Return a pattern that matches before each non-empty line that is not a number."""
    integer_part = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}{GROUP_SEPARATORS}]\d{{3}})+"
    integer_part += r"|[1-9]\d?(?:,\d\d)+,\d{3})" if thousands == "," else ")"  # as in India
    unsigned = rf"(?:{integer_part}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?"
    return re.compile(rf"\n(?![-+]?(?:{unsigned}|inf|infinity)$|$)", re.I | re.A | re.M)


NON_NUMBER_PATTERNS = {
    ".": _compile_non_number_pattern(".", ","),
    ",": _compile_non_number_pattern(",", "."),
}
PLAIN_NUMBER_TRANSLATIONS = {
    ".": str.maketrans("", "", GROUP_SEPARATORS + ","),
    ",": str.maketrans(",", ".", GROUP_SEPARATORS + "."),
}


class NumberEncoder(ColumnEncoder):
    kind = "number"
    priority = 10

    def fit_column(self, cells: Cells) -> tuple[ColumnState, Floats] | None:
        state: ColumnState = {"decimal": cells.conventions.decimal}
        if (values := cells.get_numbers(state["decimal"])) is None:
            if cells.get_local_times() is not None:
                return None
            if unit := _find_common_unit(cells.value_texts):
                state["settings"] = {"unit": unit}
            if (parsed := _parse_numbers(cells, state)) is None:
                return None
            values, state["decimal"] = parsed
            if len(currencies := set(CURRENCIES).intersection("".join(cells.value_texts))) > 1:
                symbols = " and ".join(sorted(currencies))
                raise CellError(
                    f"Column {cells.name!r} has amounts in {symbols}. Convert "
                    f"them to one currency, or add --categorical {cells.name!r}."
                )
        return None if _are_codes(cells, values) else (state, _mask_missing_markers(cells, values))

    def read(self, cells: Cells, column: ColumnState) -> Floats | None:
        values = cells.get_numbers(cells.conventions.decimal or column.get("decimal"))
        if values is None and (parsed := _parse_numbers(cells, column)):
            values = parsed[0]
        return None if values is None else _mask_missing_markers(cells, values)

    def build_cell_reader(
        self, column: ColumnState, conventions: Conventions
    ) -> Callable[[Any], list[float] | None]:
        markers = set(_parse_numeric_markers(conventions))

        def read_cell(cell: Any) -> list[float] | None:
            value = np.nan if cell is None else cell
            if not isinstance(value, NUMBER_TYPES) or value in markers:
                return None
            return None if column.get("fill_values") and math.isnan(value) else [float(value)]

        return read_cell


def compute_offset_scores(values: Floats, columns: list[ColumnDict]) -> Floats:
    """Convert `values` of the offset `columns` to raw scores: the logarithm of an exposure."""
    offsets = values.astype(float)
    for column_values, column in zip(offsets.T, columns, strict=True):
        if column.get("settings", {}).get("is_exposure"):
            if (column_values < 0).any():
                raise CellError(
                    f"The exposure {column['name']!r} is below 0 in some rows. Correct or remove "
                    "them."
                )
            with np.errstate(divide="ignore"):
                np.log(column_values, out=column_values)
    return offsets


def infer_decimal_marks(texts: list[str], unit: str = "") -> tuple[list[str], str]:
    """Return the decimal marks under which all non-empty `texts` are numbers.

    Also return `texts` as lines of one string, without `unit`, currency and percent signs.
    """
    if len(texts) > SAMPLE_ROW_COUNT and not infer_decimal_marks(texts[:SAMPLE_ROW_COUNT], unit)[0]:
        return [], ""
    # One pass over all the lines is many times faster than one for each.
    lines = "\n".join([text.removesuffix(unit).rstrip() for text in texts] if unit else texts)
    lines = unicodedata.normalize("NFKC", lines).replace("−", "-")
    if "(" in lines or "-\n" in lines + "\n":
        lines = ACCOUNTING_NEGATIVE.sub(r"-\1\2", lines)
    lines = CURRENCY_OR_PERCENT.sub("", lines)
    if lines.count("\n") >= max(1, len(texts)):  # a cell contains a line break
        return [], ""
    text = "\n" + lines
    marks = [mark for mark, pattern in NON_NUMBER_PATTERNS.items() if not pattern.search(text)]
    return marks, lines


def _parse_numbers(cells: Cells, column: ColumnState) -> tuple[Floats, str | None] | None:
    """Return the values and their decimal mark, or None if `cells` are not numbers."""
    marks, lines = infer_decimal_marks(
        cells.value_texts, column.get("settings", {}).get("unit", "")
    )
    if not marks:
        values = cells.parse(_parse_boolean_or_duration)
        return None if values is None else (values, None)
    mark = marks[0] if len(marks) == 1 else cells.conventions.decimal or column.get("decimal")
    if mark is None and (ambiguous := re.search(".*,.*", lines)):
        raise CellError(
            f"Column {cells.name!r} has {ambiguous[0]!r}, where the comma may mark decimals or "
            "thousands. Say which mark is the decimal one: --decimal , or --decimal ."
        )
    plain = lines.translate(PLAIN_NUMBER_TRANSLATIONS[mark or "."]).split("\n")
    return cells.expand_to_rows([float(text or "nan") for text in plain]), mark


def _parse_boolean_or_duration(text: str) -> float | None:
    """Parse a boolean as 0 or 1, or a duration in pandas' format as seconds."""
    if match := DURATION.fullmatch(text) or ISO_DURATION.fullmatch(text):
        days, hours, minutes, seconds = map(float, match.groups("0"))
        return round(((days * 24 + hours) * 60 + minutes) * 60 + seconds, 6)
    return BOOLEANS.get(text.lower(), float(text) if text in ("0", "1") else None)


def _find_common_unit(texts: list[str]) -> str | None:
    """Return the unit that ends every non-empty cell, such as the 'kg' of '12.5 kg'."""
    filled = list(filter(None, texts))
    if len(filled) < MIN_DISTINCT_MEASUREMENTS or not (match := UNIT.fullmatch(filled[0])):
        return None
    is_shared = match[1] != "days" and all(text.endswith(match[1]) for text in filled)
    return match[1] if is_shared else None


def _are_codes(cells: Cells, values: Floats) -> bool:
    """Return True if `values` are integers with leading zeros, or too long to be quantities."""
    if (np.nan_to_num(values[:SAMPLE_ROW_COUNT], posinf=0, neginf=0) % 1).any():
        return False
    if cells.has_match(LEADING_ZERO):
        return True
    if not (np.abs(values) >= MAX_EXACT_INTEGER).any():
        return False
    texts = set(filter(None, cells.value_texts))
    if not all(text.lstrip("-").isdecimal() for text in texts):
        return False
    valid_values = values[~np.isnan(values)]
    # Nanosecond timestamps are this long too, but they rarely repeat unless they end in 000.
    has_repeats = len(texts) <= len(valid_values) / 2 and not all(
        text.endswith("000") for text in texts
    )
    return len(np.unique(valid_values)) < len(texts) or (has_repeats and max(map(len, texts)) > 16)


def _mask_missing_markers(cells: Cells, values: Floats) -> Floats:
    """Replace numeric missing-value markers with NaN, so that --na=-200 covers -200.0 too."""
    numbers = _parse_numeric_markers(cells.conventions)
    return np.where(np.isin(values, numbers), np.nan, values) if numbers else values


def _parse_numeric_markers(conventions: Conventions) -> list[float]:
    markers = [text.replace(",", ".") for text in conventions.na]
    return [float(text) for text in markers if re.fullmatch(r"[-+]?\d*\.?\d+", text)]
