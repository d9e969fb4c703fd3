"""The `ColumnEncoder` interface, and `Cells`, its view of a column in any table library."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ..documents import ColumnDict, ColumnState

Floats = NDArray[np.float64]

BLANK = ""
SAMPLE_ROW_COUNT = 1_000  # enough to infer a column's format
MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this one
TEXT_MISSING_MARKERS = frozenset(["?", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"])
VALUE_MISSING_MARKERS = TEXT_MISSING_MARKERS | {  # among numbers, dates and times
    *("-", "--", "–", "—", ".", "none", "missing", "nat", "0000-00-00", "0000-00-00 00:00:00"),
    *("#value!", "#div/0!", "#num!", "#ref!", "#name?", "#null!"),
}


class CellError(ValueError):
    """Cells are unreadable or ambiguous."""


@dataclass(frozen=True)
class Conventions:
    """A table's missing-value markers, decimal mark and date order; None where undetermined."""

    na: Sequence[str] = ()
    decimal: str | None = None
    date_order: str | None = None
    date_order_by_column: dict[str, str] = field(default_factory=dict)
    """The date order of each column so far, so that all batches of a file use the same one."""


class Cells:
    """A column whose `source` is a list of strings. Subclasses wrap pandas and Arrow columns."""

    time_zone: str | None = None
    """The zone of a column whose type has one, if its library names it."""

    def __init__(self, name: str, source: Any, conventions: Conventions) -> None:
        self.name = name
        self.source = source
        self.conventions = conventions
        self.notes: list[str] = []
        self.unseen: Counter[str] = Counter()
        """Row counts of the values that training never saw; the key BLANK counts blanks."""

    def factorize(self) -> tuple[list[str], NDArray[Any]]:
        """Return the distinct cells as `format_cell` writes them, and each row's index or -1."""
        return self.source, np.arange(len(self.source))

    def get_numbers(self, decimal: str | None) -> Floats | None:
        """Return the cells as numbers, or None unless the library stores or can parse them."""
        return None

    def get_local_times(self) -> Floats | None:
        """Return local time in seconds since 1970, or None unless the column has a date type."""
        return None

    def get_instants(self) -> Floats | None:
        """Return seconds since 1970 in UTC, if the column's type has a time zone."""
        return None

    def has_match(self, pattern: str) -> bool:
        return any(map(re.compile(pattern).search, self.texts))

    @cached_property
    def _factorized(self) -> tuple[list[str], NDArray[Any]]:
        return self.factorize()

    @property
    def indices(self) -> NDArray[Any]:
        """Each row's index into `texts`, or -1 for null."""
        return self._factorized[1]

    @property
    def untrimmed_texts(self) -> list[str]:
        """The distinct cells, exactly as they are stored."""
        return self._factorized[0]

    @cached_property
    def texts(self) -> list[str]:
        """The distinct cells, trimmed, with '' for the markers in `conventions.na`."""
        texts = [text.strip().strip("\0") for text in self.untrimmed_texts]
        na = set(self.conventions.na)
        return ["" if text in na else text for text in texts] if na else texts

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """The number of rows that hold each of `texts`."""
        return np.bincount(self.indices + 1, minlength=len(self.texts) + 1)[1:]

    @cached_property
    def value_texts(self) -> list[str]:
        """`texts`, with '' also for `VALUE_MISSING_MARKERS`."""
        return ["" if text.lower() in VALUE_MISSING_MARKERS else text for text in self.texts]

    def expand_to_rows(self, values: Sequence[float] | Floats) -> Floats:
        """Expand `values`, one for each of `texts`, to one for each row."""
        row_values: Floats = np.append(np.asarray(values, np.float64), np.nan)[self.indices]
        return row_values

    def parse(self, convert: Callable[[str], float | None]) -> Floats | None:
        """Return each row's converted value, or None if `convert` rejects a non-missing cell."""
        values = []
        for text in self.value_texts:
            if (value := convert(text) if text else np.nan) is None:
                return None
            values.append(value)
        return self.expand_to_rows(values)


class SeriesCells(Cells):
    """The cells of a pandas Series."""

    def factorize(self) -> tuple[list[str], NDArray[Any]]:
        series = self.source
        if series.dtype == object:  # equal objects, such as 1 and True, may be written differently
            series = series.map(format_cell, na_action="ignore")
        indices, distinct = series.factorize()
        return [format_cell(value) for value in distinct.array], indices

    def get_numbers(self, decimal: str | None) -> Floats | None:
        series = self.source
        if series.dtype == object:
            with suppress(OverflowError):
                series = series.infer_objects()
        if series.dtype.kind not in "biuf":
            return None
        return np.asarray(series.to_numpy(dtype=float, na_value=np.nan))

    def get_local_times(self) -> Floats | None:
        if not str(self.source.dtype).startswith("datetime64"):
            return None
        return _convert_to_seconds(self.source.dt.tz_localize(None))

    def get_instants(self) -> Floats | None:
        if getattr(self.source.dtype, "tz", None) is None:
            return None
        return _convert_to_seconds(self.source.dt.tz_convert(None))


def _convert_to_seconds(series: Any) -> Floats:
    timestamps = series.to_numpy("datetime64[us]")
    seconds: Floats = np.where(np.isnat(timestamps), np.nan, timestamps.view(np.int64) / 1e6)
    return seconds


class ColumnEncoder(ABC):
    """Detects and encodes one kind of column. Defining a subclass registers it in `by_kind`."""

    kind: ClassVar[str]
    priority: ClassVar[int] = 0
    """Encoders are tried in ascending order, and the first whose `fit_column` succeeds is used."""
    by_kind: ClassVar[dict[str, "ColumnEncoder"]] = {}

    def __init_subclass__(cls) -> None:
        ColumnEncoder.by_kind[cls.kind] = cls()

    @abstractmethod
    def read(self, cells: Cells, column: ColumnState) -> Floats | None:
        """Return each row's value, NaN if missing; or None if `cells` are of another kind."""

    def fit_column(self, cells: Cells) -> tuple[ColumnState, Floats] | None:
        """Return the state learned from training `cells` and their values; None as for `read`."""
        values = self.read(cells, {})
        return None if values is None else ({}, values)

    def compute_parts(self, values: Floats, column: ColumnState) -> list[Floats]:
        """Return one feature, or one for each of the column's `parts`."""
        return [values]

    def compute_features(self, values: Floats, column: ColumnState) -> list[Floats]:
        """Return the model's inputs: the parts, with the column's `fill_values` for NaN."""
        parts = self.compute_parts(values, column)
        if not column.get("fill_values"):
            return parts
        pairs = zip(parts, column["fill_values"], strict=True)
        return [np.where(np.isnan(part), fill_value, part) for part, fill_value in pairs]

    def build_cell_reader(
        self, column: ColumnState, conventions: Conventions
    ) -> Callable[[Any], list[float] | None]:
        """Return a fast path from one cell to its features; it returns None to defer to `read`."""
        return lambda cell: None


def read_column(cells: Cells, column: ColumnDict) -> Floats:
    """Read cells the way that `column` was read in training."""
    encoder = ColumnEncoder.by_kind[column["kind"]]
    if (values := encoder.read(cells, column)) is None:
        example_cells = list(islice(find_unreadable_cells(cells, column), 3)) or cells.texts[:3]
        examples = ", ".join(map(repr, example_cells))
        raise CellError(
            f"Column {cells.name!r} held {column['kind']}s in training, but here has {examples}. "
            "Correct those cells or, if they mean missing, name them with --na."
        )
    if column.get("fill_values") and (blank_count := np.isnan(values).sum() - cells.unseen.total()):
        cells.unseen[BLANK] = int(blank_count)
    return values


def find_unreadable_cells(cells: Cells, column: ColumnDict) -> Iterator[str]:
    """Yield the distinct cells that the encoder of `column` cannot read."""

    def are_readable(texts: list[str]) -> bool:
        subset = Cells(cells.name, texts, Conventions(decimal=cells.conventions.decimal))
        try:
            return ColumnEncoder.by_kind[column["kind"]].read(subset, column) is not None
        except CellError:  # the cells are of this kind, but ambiguous
            return True

    for start in range(0, len(cells.value_texts), SAMPLE_ROW_COUNT):
        if not are_readable(texts := cells.value_texts[start : start + SAMPLE_ROW_COUNT]):
            yield from (text for text in texts if not are_readable([text]))


def describe_unseen_values(name: str, counts: Counter[str]) -> str:
    """Describe `Cells.unseen` at prediction time. It quotes cells, so it must not be stored."""
    sentences = []
    if categories := [text for text in counts if text != BLANK]:
        suffix = f" and {len(categories) - 5:,} more" if len(categories) > 5 else ""
        sentences.append(
            f"{counts.total() - counts[BLANK]:,} rows of {name!r} have categories that training "
            f"never saw, read as missing: {', '.join(map(repr, categories[:5]))}{suffix}."
        )
    if counts[BLANK]:
        sentences.append(describe_filled_blanks(name, counts[BLANK]))
    return " ".join(sentences)


def describe_filled_blanks(name: str, row_count: int) -> str:
    rows = "1 row" if row_count == 1 else f"{row_count:,} rows"
    return (
        f"Column {name!r} is missing in {rows}, and never was in training. The typical training "
        "value is used instead."
    )


def normalize_column_name(name: str) -> str:
    """Return the column name `name` in lower case, with normalized whitespace."""
    return " ".join(name.casefold().split())


def format_cell(value: object) -> str:
    """Return `value` as a text file would hold it, so that all file formats agree."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        if abs(float(value)) <= MAX_EXACT_INTEGER:
            return np.format_float_positional(value + 0, trim="-")
        return "" if np.isnan(value) else repr(float(value))
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return format_cell(value.total_seconds()) if isinstance(value, timedelta) else str(value)
