"""Infer column types from the training table, and encode other tables with them.

The field names of `Schema`, `Column` and `ColumnHistogram` are the keys of schema.json.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa
from msgspec.structs import asdict
from numpy.typing import NDArray

from distopt.data.cells import ArrowCells, count_decimal_spellings, is_text
from distopt.data.scratch import fits_single_precision
from distopt.errors import InputError, format_names, make_unknown_name_error
from distopt.runtime.documents import ColumnDict, ColumnSettings, GeneratorEntry, SourceDict
from distopt.runtime.encoders import ColumnEncoder
from distopt.runtime.encoders.base import (
    CellError,
    Cells,
    Conventions,
    Floats,
    find_unreadable_cells,
    normalize_column_name,
    read_column,
)
from distopt.runtime.encoders.category import Label, are_typos
from distopt.runtime.encoders.number import (
    LEADING_ZERO,
    MIN_DISTINCT_MEASUREMENTS,
    compute_offset_scores,
)
from distopt.runtime.encoders.text import TextEncoder
from distopt.schemas import FORMAT, ProblemType, Record

MAX_UNPARSED_FRACTION = 0.02  # of distinct values; with more, the column is categorical
MAX_UNPARSED_COUNT = 3  # the equivalent limit for a column with few distinct values

# msgspec drops the keys that a TypedDict does not declare, and an added encoder, reader or
# generator may store its own. So the type checker sees the TypedDict, and msgspec a plain dict.
if TYPE_CHECKING:
    StoredSettings = ColumnSettings
    StoredSource = SourceDict
    StoredEntry = GeneratorEntry
else:
    StoredSettings = StoredSource = StoredEntry = dict


class Column(Record, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    kind: str
    """Selects the `ColumnEncoder`: number, category, date, time or text."""
    categories: list[Label] = []
    parts: list[str] = []
    decimal: str | None = None
    date_order: str | None = None
    time_zone: str | None = None
    """Of a date whose values are instants: the zone that its calendar parts are computed in."""
    fill_values: list[float] = []
    """For each feature, what replaces a missing value; see imputation.py."""
    settings: StoredSettings = {}
    """Other state that the encoder learned in training."""

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name} ({part})" for part in self.parts] or [self.name]

    def to_dict(self) -> ColumnDict:
        """Return the fields as a shallow dict, which is the form that the encoders take."""
        return cast(ColumnDict, asdict(self))

    def expand_features(self, values: Floats) -> list[Floats]:
        """Return one array for each of `feature_names`, from the column's parsed `values`."""
        return ColumnEncoder.by_kind[self.kind].compute_features(values, self.to_dict())


class ColumnHistogram(Record, frozen=True, kw_only=True):
    """The histogram of a sample of a column's values; see drift.py."""

    cuts: list[float]
    counts: list[int]


class Schema(Record, frozen=True, kw_only=True):
    task: ProblemType
    target: Column
    columns: list[Column]
    na: list[str]
    source: StoredSource
    """The training file's layout, and its weight and query columns, for train.py."""
    format: int = FORMAT
    derived: list[StoredEntry] = []
    """Feature generators of an ensemble. Their features follow those of `columns`."""
    offsets: list[Column] = []
    """Columns that are added to the raw score."""
    profiles: dict[str, ColumnHistogram] = {}
    options: dict[str, object] = {}
    """The job's options, which a job that starts from this model inherits."""
    is_sparse: bool = False
    """True if the training table was a sparse matrix, whose columns are all numeric."""

    @property
    def feature_names(self) -> list[str]:
        return [feature for column in self.columns for feature in column.feature_names]

    @property
    def categorical_indices(self) -> list[int]:
        kinds = [column.kind for column in self.columns for _ in column.feature_names]
        return [index for index, kind in enumerate(kinds) if kind == "category"]

    @property
    def lightgbm_feature_names(self) -> list[str]:
        """The features under distinct names that LightGBM accepts."""
        names: dict[str, None] = {}
        for index, feature in enumerate(self.feature_names):
            name = re.sub(r'[\s,:\[\]{}"\\\x00-\x1f]+', "_", feature)
            while name in names:
                name += f"_{index}"
            names[name] = None
        return list(names)

    def encode(
        self, table: pa.Table, conventions: Conventions, unseen: dict[str, Counter[str]]
    ) -> NDArray[np.floating[Any]]:
        """Return `table` as a feature matrix. Add categories absent from training to `unseen`."""
        features = []
        names = find_columns([column.name for column in self.columns], table.column_names)
        for column, name in zip(self.columns, names, strict=True):
            values, unseen_counts = parse_column_as(column, table[name], conventions)
            if unseen_counts:
                unseen.setdefault(column.name, Counter()).update(unseen_counts)
            features += column.expand_features(values)
        return stack_features(features)

    def read_offsets(self, table: pa.Table, conventions: Conventions) -> Floats | None:
        """Return a matrix with one column for each of `offsets`, or None if there are none."""
        if not self.offsets:
            return None
        names = find_columns([column.name for column in self.offsets], table.column_names)
        pairs = zip(self.offsets, names, strict=True)
        values = np.array(
            [parse_column_as(column, table[name], conventions)[0] for column, name in pairs]
        )
        with convert_column_errors(names[0]):
            return compute_offset_scores(values.T, [column.to_dict() for column in self.offsets])


def infer_column(
    name: str,
    raw: pa.ChunkedArray,
    conventions: Conventions,
    categorical: bool = False,
    notes: list[str] | None = None,
    text: bool | None = False,
) -> tuple[Column, Floats]:
    """Return the inferred type of `raw`, and its numbers, seconds, hours or category codes.

    `text` forces (True) or forbids (False) free text. None infers it from the cells.
    """
    encoders = sorted(ColumnEncoder.by_kind.values(), key=lambda encoder: encoder.priority)
    encoders = [encoder for encoder in encoders if encoder.kind != "text" or text is None]
    if categorical or pa.types.is_dictionary(raw.type):
        encoders = [ColumnEncoder.by_kind["category"]]
    with convert_column_errors(name):
        cells = ArrowCells(name, raw, conventions)
        if text:
            state, values = TextEncoder().fit_vocabulary(cells)
            return Column(name=name, kind="text", **state), values
        for encoder in encoders:
            if encoder.kind == "category" and len(encoders) > 1 and is_text(raw):
                _reject_unparsed_values(cells)
            if fitted := encoder.fit_column(cells):
                break
    assert fitted, "the category encoder accepts any column"
    if encoder.kind == "number" and count_decimal_spellings(raw):
        cells.notes.append(
            f"Read cells of {name!r} that differ only in trailing zeros as one number. If they "
            f"are different codes, add --categorical {name!r}."
        )
    if notes is not None:
        notes += cells.notes
    state, values = fitted
    return Column(name=name, kind=encoder.kind, **state), values


def parse_column_as(
    column: Column, raw: pa.ChunkedArray, conventions: Conventions
) -> tuple[Floats, Counter[str]]:
    """Parse `raw` as `column` was parsed in training. Also return counts of unseen categories."""
    with convert_column_errors(column.name):
        cells = ArrowCells(column.name, raw, conventions)
        return read_column(cells, column.to_dict()), cells.unseen


def has_decimal_codes(raw: pa.ChunkedArray) -> bool:
    """Return True if a low-cardinality column uses spellings such as 250.0 and 250.00 as codes."""
    spellings = count_decimal_spellings(raw)
    is_intentional = not all(are_typos(list(counts.values())) for counts in spellings)
    return is_intentional and len(raw.drop_null().unique()) <= MIN_DISTINCT_MEASUREMENTS


def stack_features(features: Sequence[Floats]) -> NDArray[np.floating[Any]]:
    """Stack `features` as the columns of a matrix, as float32 if that is lossless."""
    is_lossless = all(map(fits_single_precision, features))
    shape = (len(features[0]), len(features))
    matrix = np.empty(shape, np.float32 if is_lossless else np.float64, order="F")
    for index, feature in enumerate(features):
        matrix[:, index] = feature
    return matrix


def find_columns(requested_names: Iterable[str], names: Sequence[str]) -> list[str]:
    """Return the match in `names` for each of `requested_names`, ignoring case and spacing."""
    exact_names = set(names)
    normalized_counts = Counter(map(normalize_column_name, names))
    by_normalized_name = {
        normalize_column_name(name): name
        for name in names
        if normalized_counts[normalize_column_name(name)] == 1
    }
    matches = {
        name: name if name in exact_names else by_normalized_name.get(normalize_column_name(name))
        for name in requested_names
    }
    missing = [name for name, match in matches.items() if match is None]
    if len(missing) == 1:
        error = make_unknown_name_error(
            "column", missing[0], [name for name in names if name not in matches.values()] or names
        )
        raise InputError(str(error).replace("Unknown column", "The table has no column", 1))
    if missing:
        raise InputError(f"The table lacks the columns {format_names(missing)}. Add them.")
    return [match for match in matches.values() if match is not None]


@contextmanager
def convert_column_errors(name: str) -> Iterator[None]:
    """Convert errors from parsing the column `name` to `InputError`."""
    try:
        yield
    except CellError as error:
        raise InputError(str(error)) from None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"Column {name!r} cannot be read: {error}. Correct it, or leave it out with --drop."
        ) from None


def _reject_unparsed_values(cells: Cells) -> None:
    """Raise if a few unparsable values would turn a number or date column into categories."""
    distinct_count = sum(map(bool, cells.value_texts))
    if distinct_count <= MIN_DISTINCT_MEASUREMENTS:
        return
    limit = int(max(MAX_UNPARSED_COUNT, MAX_UNPARSED_FRACTION * distinct_count))
    head = Cells(cells.name, cells.texts[:MIN_DISTINCT_MEASUREMENTS], cells.conventions)
    for kind in sorted(ColumnEncoder.by_kind.keys() - {"category", "text"}):
        if len(list(find_unreadable_cells(head, {"kind": kind}))) > MIN_DISTINCT_MEASUREMENTS / 2:
            continue  # the first values already rule out this kind
        unparsed = list(islice(find_unreadable_cells(cells, {"kind": kind}), limit + 1))
        if 0 < len(unparsed) <= min(limit, distinct_count - MIN_DISTINCT_MEASUREMENTS):
            if kind == "number" and cells.has_match(LEADING_ZERO):
                return
            raise InputError(
                f"Column {cells.name!r} holds {kind}s, but also {format_names(unparsed, 3)}. "
                f"If that means missing, add --na {unparsed[0]!r}; if these are codes, add "
                f"--categorical {cells.name!r}."
            )
