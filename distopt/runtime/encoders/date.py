"""Dates and times of day.

A column that had a time zone or UTC offsets in training has a `time_zone`. Its values are instants,
and its calendar parts are those of that zone. Any other column is read on the clock as written.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from functools import partial

import numpy as np

from ..documents import ColumnState
from .base import CellError, Cells, ColumnEncoder, Conventions, Floats, format_cell
from .time_zones import (
    convert_to_instants,
    convert_to_local,
    get_utc_offset,
    infer_time_zone,
    parse_utc_offset,
)

DAY_SECONDS = 86_400
CENTURY_PIVOT = 69  # two-digit years from here are 19xx, as in POSIX
EPOCH = datetime(1970, 1, 1)
DATE_PARTS = ("days", "month", "day", "weekday", "hour")
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MONTH = rf"(?P<m>{'|'.join(MONTHS)})[a-z]*\.?"
DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
YEAR = r"(?P<y>\d{4}|\d\d)"
DATE_PATTERNS = [
    re.compile(rf"(?:[a-z]{{3,9}}\.?,? +)??{form}(?:[ T,:]+(?:at |- )?(?P<clock>.+))?", re.I | re.A)
    for form in (
        r"(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<third>\d{4}|\d\d)",
        r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)",
        rf"{DAY}[-/. ]*{MONTH}[-/., ]*{YEAR}",
        rf"{MONTH} +{DAY},? +(?P<y>\d{{4}})",
        rf"{MONTH} +{DAY} (?P<early_clock>\d\d:.+) (?P<y>\d{{4}})",
        r"(?P<y>\d{4})-(?P<m>\d\d)$",
    )
]
CLOCK = re.compile(
    r"(\d\d?)(?:[:.h]?(\d\d)(?:[:.]?(\d\d(?:[.,]\d+)?))?)? ?(?:([ap])\.?m\.?)?"
    r" ?(?P<zone>Z|[A-Z]{2,5})? ?(?P<offset>[-+]\d\d?(?::?\d\d){0,2})?"
    r"(?: [A-Z]{2,5}| ?[(\[].*[)\]])?",
    re.I | re.A,
)
TIME_OF_DAY = re.compile(r"\d\d?(:\d\d(:\d\d(\.\d+)?)?|\.\d\d\.\d\d) ?([ap]m)?", re.I)


class DateEncoder(ColumnEncoder):
    """Encodes dates and timestamps. Values are seconds since 1970."""

    kind = "date"
    priority = 20

    def fit_column(self, cells: Cells) -> tuple[ColumnState, Floats] | None:
        if (local_times := self.read(cells, {})) is None:
            return None
        utc_offsets = _read_utc_offsets(cells, local_times)
        time_zone = cells.time_zone or infer_time_zone(local_times, utc_offsets)
        valid_times = local_times[~np.isnan(local_times)]
        parts = [
            part
            for part in DATE_PARTS
            if len(valid_times) and np.ptp(_compute_date_part(valid_times, part))
        ]
        column: ColumnState = {
            "parts": parts or ["days"],
            "date_order": cells.conventions.date_order_by_column.get(cells.name),
            "time_zone": time_zone,
        }
        return column, _apply_utc_offsets(local_times, utc_offsets, time_zone)

    def read(self, cells: Cells, column: ColumnState) -> Floats | None:
        local_times = cells.get_local_times()
        if local_times is None:
            local_times = cells.parse(partial(_parse_datetime, order=None))
        if local_times is None:
            local_times = _parse_with_inferred_order(cells, column.get("date_order"))
        if local_times is None or not (time_zone := column.get("time_zone")):
            return local_times
        return _apply_utc_offsets(local_times, _read_utc_offsets(cells, local_times), time_zone)

    def compute_parts(self, values: Floats, column: ColumnState) -> list[Floats]:
        local_times = convert_to_local(values, column.get("time_zone"))
        return [
            _compute_date_part(values if part == "days" else local_times, part)
            for part in column["parts"]
        ]

    def build_cell_reader(
        self, column: ColumnState, conventions: Conventions
    ) -> Callable[[object], list[float] | None]:
        def read_cell(cell: object) -> list[float] | None:
            text = format_cell(cell)
            if text in conventions.na or (seconds := _parse_datetime(text, None)) is None:
                return None
            instant = seconds
            if time_zone := column.get("time_zone"):
                if math.isnan(instant := seconds - _parse_cell_offset(text)):
                    return None
                seconds = instant + get_utc_offset(instant, time_zone)
            days = seconds // DAY_SECONDS
            if not 1 <= EPOCH.toordinal() + days <= date.max.toordinal():
                return None
            day = date.fromordinal(EPOCH.toordinal() + int(days))
            hour = (seconds - days * DAY_SECONDS) / 3600
            parts = instant / DAY_SECONDS, day.month, day.day, day.weekday(), hour
            return [parts[DATE_PARTS.index(part)] for part in column["parts"]]

        return read_cell


class TimeOfDayEncoder(ColumnEncoder):
    """Encodes times of day. Values are hours since midnight."""

    kind = "time"
    priority = 30

    def read(self, cells: Cells, column: ColumnState) -> Floats | None:
        seconds = cells.parse(
            lambda text: _parse_clock(text) if TIME_OF_DAY.fullmatch(text) else None
        )
        return None if seconds is None else seconds / 3600


def _read_utc_offsets(cells: Cells, local_times: Floats) -> Floats:
    """Return each row's seconds east of UTC, or NaN if its cell has no zone or offset."""
    if (instants := cells.get_instants()) is not None:
        return np.round(local_times - instants)
    if cells.get_local_times() is not None:
        return np.full(len(local_times), np.nan)
    return cells.expand_to_rows([_parse_cell_offset(text) for text in cells.value_texts])


def _apply_utc_offsets(local_times: Floats, utc_offsets: Floats, time_zone: str | None) -> Floats:
    """Return instants, if there is a `time_zone`. A row with no offset is local to that zone."""
    if time_zone is None:
        return local_times
    instants = local_times - utc_offsets
    is_naive = np.isnan(utc_offsets)
    instants[is_naive] = convert_to_instants(local_times[is_naive], time_zone)
    return instants


def _parse_cell_offset(text: str) -> float:
    """Return the seconds east of UTC that a date's text states, or NaN."""
    if text[4:5] == text[7:8] == "-":
        with suppress(ValueError):
            offset = datetime.fromisoformat(text).utcoffset()
            return np.nan if offset is None else offset.total_seconds()
    if not (match := _match_date(text)):
        return np.nan
    clock = CLOCK.fullmatch(match.groupdict().get("early_clock") or match["clock"] or "")
    return parse_utc_offset(clock["offset"] or clock["zone"] or "") if clock else np.nan


def _parse_with_inferred_order(cells: Cells, training_order: str | None) -> Floats | None:
    """Parse dates such as 01/02/2024, all in one order; `training_order` only breaks a tie."""
    required_order = cells.conventions.date_order or cells.conventions.date_order_by_column.get(
        cells.name
    )
    orders = [required_order] if required_order else ["dmy", "mdy"]
    values_by_order = {
        order: cells.parse(partial(_parse_datetime, order=order)) for order in orders
    }
    valid_orders = [order for order in orders if values_by_order[order] is not None]
    texts = [text for text in cells.value_texts if text]
    if not valid_orders:
        if not all(map(_match_date, texts)):
            return None
        invalid_texts = min(
            ([text for text in texts if _parse_datetime(text, order) is None] for order in orders),
            key=len,
        )
        if len(invalid_texts) > len(texts) / 2 and not required_order:
            return None
        example = invalid_texts[0]
        raise CellError(
            f"Column {cells.name!r} holds dates, but {example!r} does not fit the others. "
            f"Correct it; or add --na {example!r} if it means missing, --date-order if day and "
            "month are the other way round, or --categorical if these are codes."
        )
    order = training_order if training_order in valid_orders else valid_orders[0]
    if len(valid_orders) > 1 and order != training_order:
        for text in texts:  # with dots, the day comes first
            if "." not in text[:3] and _parse_datetime(text, "dmy") != _parse_datetime(text, "mdy"):
                raise CellError(
                    f"Column {cells.name!r} has dates such as {text!r}, where the day may come "
                    "first or second. Say which: --date-order dmy or --date-order mdy."
                )
    cells.conventions.date_order_by_column[cells.name] = order
    return values_by_order[order]


def _match_date(text: str) -> re.Match[str] | None:
    return next(filter(None, (form.fullmatch(text) for form in DATE_PATTERNS)), None)


def _parse_datetime(text: str, order: str | None) -> float | None:
    """Return local time in seconds since 1970, or None. `order` is dmy, mdy or None."""
    if text[4:5] == text[7:8] == "-":  # ISO 8601, which is ten times faster to parse
        with suppress(ValueError):
            return (datetime.fromisoformat(text).replace(tzinfo=None) - EPOCH).total_seconds()
    if not (match := _match_date(text)):
        return None
    parts = match.groupdict()
    if "first" in parts:
        if order is None:
            return None
        parts |= zip(order, match.group("first", "second", "third"), strict=True)
    year, month = int(parts["y"]), parts["m"].lower()
    if len(parts["y"]) <= 2:
        year += 2000 if year < CENTURY_PIVOT else 1900
    try:
        month_number = MONTHS.index(month) + 1 if month in MONTHS else int(month)
        day = date(year, month_number, int(parts.get("d", 1)))
    except ValueError:
        return None
    clock = parts.get("early_clock") or parts["clock"]
    if (seconds := _parse_clock(clock) if clock else 0) is None:
        return None
    return (day - EPOCH.date()).days * DAY_SECONDS + seconds


def _parse_clock(text: str) -> float | None:
    """Return seconds since midnight, or None if `text` is not a time."""
    if not (match := CLOCK.fullmatch(text)):
        return None
    hours, minutes = int(match[1]), int(match[2] or 0)
    seconds = float((match[3] or "0").replace(",", "."))
    if match[4] and hours <= 12:
        hours %= 12
        if match[4].lower() == "p":
            hours += 12
    total = hours * 3600 + minutes * 60 + seconds
    return total if minutes < 60 and seconds < 61 and total <= DAY_SECONDS else None


def _compute_date_part(seconds: Floats, part: str) -> Floats:
    days: Floats = np.floor(seconds / DAY_SECONDS)
    if part == "days":
        return seconds / DAY_SECONDS
    if part == "weekday":
        return (days + EPOCH.weekday()) % 7
    if part == "hour":
        return (seconds - days * DAY_SECONDS) / 3600
    dates = np.nan_to_num(days).astype("int64").astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    zero_based = (
        months.astype("int64") % 12 if part == "month" else (dates - months).astype("int64")
    )
    return np.asarray(np.where(np.isnan(seconds), np.nan, zero_based + 1))
