"""An opened table: a stream of Arrow batches whose cells have not been encoded yet."""

import lzma
import zipfile
import zlib
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from distopt.config.options import JobOptions
from distopt.data.cells import count_decimal_spellings, infer_table_decimal_mark
from distopt.data.limits import check_column_count, check_shape, check_table_size
from distopt.data.scratch import spool_tables
from distopt.data.sparse import SparseTable
from distopt.errors import InputError
from distopt.runtime.documents import FileLayout, SourceDict
from distopt.runtime.encoders.base import SAMPLE_ROW_COUNT, Conventions, normalize_column_name
from distopt.runtime.encoders.number import MIN_DISTINCT_MEASUREMENTS

BATCH_ROWS = 100_000  # large enough to amortize the per-batch overhead, small enough to stream
COALESCED_BYTES = 16 << 20
MIN_TYPED_READ_BYTES = 2_000_000  # a typed read does not speed up a smaller file

type RowSelector = Callable[[Iterable[pa.Table], Conventions], Iterable[pa.Table]]
"""Filters the rows of a table's batches. It is called again if the table is read again."""


@dataclass(frozen=True)
class ReadOptions:
    """How to parse a table. The reader detects each setting that is None."""

    encoding: str | None = None
    sep: str | None = None
    header: bool | None = None
    na: Collection[str] = ()
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | None = None
    expected_columns: Collection[str] = ()
    """Names of columns that the table should have."""
    training_layout: SourceDict = field(default_factory=SourceDict)
    """The `Schema.source` of the model, used where detection is ambiguous."""
    table_version: int | None = None
    """The version of a Delta table to read; None for the latest."""

    @classmethod
    def from_job_options(cls, options: JobOptions) -> Self:
        return cls(
            options.encoding,
            options.sep,
            options.header,
            options.na,
            options.decimal,
            options.date_order,
            options.sheet,
        )

    def infer_conventions(self, head: pa.Table) -> Conventions:
        """Return the parsing conventions, detecting the decimal mark from `head` if it is unset."""
        return Conventions(
            list(self.na), self.decimal or infer_table_decimal_mark(head), self.date_order
        )


@dataclass
class Source:
    """A table that can be read repeatedly. `label` identifies it in messages."""

    label: str
    names: list[str]
    read: Callable[[], Iterable[pa.Table]]
    layout: FileLayout = field(default_factory=FileLayout)
    min_row_count: int = 0
    """A lower bound, used to reject an oversized table before it is read."""
    index_columns: list[str] = field(default_factory=list)
    """Columns that were a DataFrame's index."""
    notes: list[str] = field(default_factory=list)
    may_have_non_data_rows: bool = False
    """True for hand-edited formats, which may have empty rows, totals and footnotes."""
    sparse: SparseTable | None = None
    """The rows that `read` yields, in sparse form."""
    read_typed: Callable[[list[pa.DataType]], Iterable[pa.Table]] | None = None
    """A faster alternative to `read`, which raises ArrowInvalid at a cell of the wrong type."""
    read_slice: Callable[[slice], Iterable[pa.Table]] | None = None
    """Reads a slice of the table's row groups or files, without reading the others."""

    def __post_init__(self) -> None:
        if self.sparse is None:
            check_column_count(self.label, len(self.names))
        self.names = deduplicate_names(self.names)

    @classmethod
    def from_sparse(cls, label: str, table: SparseTable, layout: FileLayout) -> Self:
        check_shape(label, len(table), table.matrix.shape[1], table.matrix.nnz)
        return cls(label, table.names, table.iter_dense_batches, layout, len(table), sparse=table)

    def select_dense_columns(self) -> Source:
        """Return a sparse table's dense columns, plus one matrix column so that no row is empty."""
        assert self.sparse is not None
        narrow_table = replace(self.sparse, matrix=self.sparse.matrix[:, :1])
        return Source(
            self.label,
            narrow_table.names,
            narrow_table.iter_dense_batches,
            self.layout,
            self.min_row_count,
        )

    def iter_batches(self) -> Generator[pa.Table]:
        """Yield the nonempty batches, with their columns named `names`."""
        with translate_read_errors(self.label):
            for batch in filter(len, self.read()):
                yield pa.table(batch.columns, self.names)

    def read_table(
        self,
        options: ReadOptions,
        string_columns: Collection[str] = (),
        select: RowSelector | None = None,
    ) -> tuple[pa.Table, Conventions]:
        """Return all rows, or those that `select` yields, and their parsing conventions.

        `string_columns` are never parsed as numbers. A large table is memory-mapped from disk.
        """
        check_table_size(self.label, 0 if select else self.min_row_count, len(self.names))

        def collect_batches(batches: Iterable[pa.Table]) -> pa.Table:
            if select:
                batches = select(batches, conventions)
            return _concatenate_tables(spool_tables(self._check_batch_sizes(batches)), self.names)

        with closing(self.iter_batches()) as batches:
            if (head := next(batches, None)) is None:
                raise make_no_rows_error(self.label)
            conventions = options.infer_conventions(head)
            is_large = head.get_total_buffer_size() > MIN_TYPED_READ_BYTES
            if not (self.read_typed and conventions.decimal == "." and is_large):
                return collect_batches(chain([head], batches)), conventions
        # The string reader is closed by now, which frees its read-ahead buffers.
        with suppress(_TypeMismatchError):
            return collect_batches(self._iter_typed_batches(head, string_columns)), conventions
        return collect_batches(self.iter_batches()), conventions

    def _iter_typed_batches(
        self, head: pa.Table, string_columns: Collection[str]
    ) -> Iterator[pa.Table]:
        assert self.read_typed is not None
        sample = head.slice(0, SAMPLE_ROW_COUNT)
        string_names = set(map(normalize_column_name, string_columns))
        types = []
        for name in self.names:
            is_float = normalize_column_name(name) not in string_names and _is_continuous(
                sample[name]
            )
            types.append(pa.float64() if is_float else pa.string())
        with translate_read_errors(self.label):
            try:
                for batch in filter(len, self.read_typed(types)):
                    yield batch.rename_columns(self.names)
            except pa.ArrowInvalid:
                raise _TypeMismatchError from None

    def _check_batch_sizes(self, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        row_count = 0
        for batch in batches:
            row_count += len(batch)
            check_table_size(self.label, row_count, len(self.names))
            yield batch


class _TypeMismatchError(Exception):
    """A cell does not match its column's inferred type, so the table must be read as strings."""


def coalesce_batches(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Concatenate consecutive small `batches`, so that inference on a batch has enough rows."""
    pending: list[pa.Table] = []
    row_count = byte_count = 0
    for batch in filter(len, batches):
        pending.append(batch)
        row_count += len(batch)
        byte_count += batch.get_total_buffer_size()
        if row_count >= BATCH_ROWS or byte_count >= COALESCED_BYTES:
            yield _concatenate_tables(pending, batch.column_names)
            pending = []
            row_count = byte_count = 0
    if pending:
        yield _concatenate_tables(pending, pending[0].column_names)


def make_no_rows_error(label: str) -> InputError:
    return InputError(f"{label} has no rows. Check that it is the right table.")


def deduplicate_names(names: list[str]) -> list[str]:
    """Rename empty and duplicate `names` as pandas does: 'Unnamed: 0', 'a.1'."""
    unique_names: dict[str, None] = {}
    duplicate_counts: dict[str, int] = {}
    for index, name in enumerate(names):
        candidate = name = name or f"Unnamed: {index}"
        while candidate in unique_names:
            duplicate_counts[name] = duplicate_counts.get(name, 0) + 1
            candidate = f"{name}.{duplicate_counts[name]}"
        unique_names[candidate] = None
    return list(unique_names)


@contextmanager
def translate_read_errors(label: str) -> Iterator[None]:
    """Convert the exceptions that libraries raise for a corrupt file to InputError."""
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(
            f"{label} does not fit in memory. Give fewer rows or columns, or use a larger machine."
        ) from None
    except (
        pa.ArrowException,
        OSError,
        ValueError,
        EOFError,
        OverflowError,
        RecursionError,
        lzma.LZMAError,
        zlib.error,
        zipfile.BadZipFile,
    ) as error:
        is_encoding_error = isinstance(error, UnicodeError) or "UTF8" in str(error)
        remedy = (
            "Name its --encoding."
            if is_encoding_error
            else "Check that the file is complete, and that its name ends as its format does."
        )
        raise InputError(f"{label} cannot be read: {error}. {remedy}") from None


def _is_continuous(text: pa.ChunkedArray) -> bool:
    """Return True if `text` has many distinct plain numbers, some with a decimal point.

    Other numeric columns may turn out to be categorical, so they must stay strings.
    """
    is_plain_number = pc.match_substring_regex(text, r"^-?\d+(\.\d+)?([eE][-+]?\d+)?$")
    has_fractions = (
        pc.all(is_plain_number).as_py() and pc.any(pc.match_substring(text, ".")).as_py()
    )
    has_many_values = len(pc.unique(text)) > MIN_DISTINCT_MEASUREMENTS
    return bool(has_fractions) and has_many_values and not count_decimal_spellings(text)


def _concatenate_tables(tables: list[pa.Table], names: list[str]) -> pa.Table:
    columns = [
        _concatenate_columns([table.column(index) for table in tables])
        for index in range(len(names))
    ]
    return pa.table(columns, names)


def _concatenate_columns(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Concatenate the batches of one column, whose types may differ in JSON Lines."""
    types = {part.type for part in parts} - {pa.null()}
    if len(types) <= 1:
        column_type = next(iter(types), pa.null())
    elif types == {pa.int64(), pa.float64()}:
        column_type = pa.float64()
    else:
        column_type = pa.string()
    chunks = []
    for part in parts:
        converted = part if part.type == column_type else part.cast(column_type, safe=False)
        chunks += converted.chunks
    return pa.chunked_array(chunks, column_type)
