"""Find duplicate rows independently of the feature selection.

Rows are compared on the table's data columns: all but row identifiers, relabellings of the target
and columns with a role. Jobs that select different features therefore get the same splits.
"""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from distopt.data.arrays import Array, Rows, make_row_indices
from distopt.data.duplicates import (
    are_rows_distinct,
    find_originals,
    find_originals_in_columns,
    hash_rows,
)
from distopt.data.feature_selection import ColumnOptions, is_identifier
from distopt.data.leakage import is_target_relabelled
from distopt.data.schema import (
    Column,
    Schema,
    find_columns,
    has_decimal_codes,
    infer_column,
    parse_column_as,
)
from distopt.data.scratch import MatrixWriter, iter_columns
from distopt.errors import InputError
from distopt.runtime.encoders.base import Conventions

MIN_MASKED_ROWS = 10
MIN_MASKED_FRACTION = 0.01
FLOAT_MANTISSA_SHIFT = np.uint64(11)  # leaves the 53 bits that a float holds exactly

ColumnValues = list[Array]
"""One column, as a matrix for each table."""


@dataclass(frozen=True)
class EncodedTable:
    """A table's encoded `rows`, and the cells that they were read from."""

    rows: Rows
    raw: pa.Table
    conventions: Conventions


def find_duplicates(
    tables: Sequence[EncodedTable], schema: Schema, options: ColumnOptions
) -> Array:
    """Return the index of the first equal row, for each row of the concatenated dense `tables`.

    The first of `tables` is the training table. A column that another table lacks is ignored.
    """
    all_rows = [table.rows for table in tables]
    excluded = {*options.roles, *options.index}
    names = [name for name in tables[0].raw.column_names if name not in excluded]
    columns, unread_names = _get_encoded_columns(tables, names, schema, options)
    if unread_names and are_rows_distinct(all_rows, list(columns.values())):
        return make_row_indices(sum(map(len, all_rows)))
    columns |= _read_columns(tables, unread_names, schema, options)
    compared = [columns[name] for name in names if name in columns]
    originals = find_originals_in_columns(all_rows, compared)
    if not unread_names:
        return originals
    return add_masked_duplicates(originals, all_rows, len(schema.columns), len(compared))


def add_masked_duplicates(
    originals: Array, tables: Sequence[Rows], selected_count: int, column_count: int
) -> Array:
    """Add to `originals` the duplicates that differ only in unselected columns, such as load times.

    They would inflate the score, so here the selection does change the splits. This applies only if
    most columns are selected and the others mask most duplicates, which is unlikely by chance.
    """
    if not column_count / 2 < selected_count < column_count:
        return originals
    merged: Array = find_originals(tables)[originals]
    row_indices = make_row_indices(len(originals))
    unmasked_count = int(np.count_nonzero(originals != row_indices))
    masked_count = int(np.count_nonzero(merged != row_indices)) - unmasked_count
    threshold = max(MIN_MASKED_ROWS, MIN_MASKED_FRACTION * len(row_indices), unmasked_count)
    return merged if masked_count >= threshold else originals


def _get_encoded_columns(
    tables: Sequence[EncodedTable], names: list[str], schema: Schema, options: ColumnOptions
) -> tuple[dict[str, ColumnValues], list[str]]:
    """Return those of `names` that the feature matrices hold, and the names that must be read."""
    unread = {*options.categorical, *options.text, *options.drop}
    if options.features:
        unread.update(name for name in names if name not in options.keep)
    reusable = set(names) - unread
    columns = {}
    bounds = pairwise(
        accumulate((len(column.feature_names) for column in schema.columns), initial=0)
    )
    for column, (start, stop) in zip(schema.columns, bounds, strict=True):
        if column.name not in reusable:
            continue
        values = [table.rows.features[:, start:stop] for table in tables]
        # A feature that is not in `options.keep` has passed these checks already.
        if column.name not in options.keep or _is_data_column(
            column, values[0][:, 0], tables[0].rows, schema, options
        ):
            columns[column.name] = values
    return columns, [name for name in names if name in unread]


def _read_columns(
    tables: Sequence[EncodedTable], names: list[str], schema: Schema, options: ColumnOptions
) -> dict[str, ColumnValues]:
    """Read `names` with default inference into a scratch file, skipping unusable columns."""
    bounds = list(pairwise(accumulate((len(table.rows) for table in tables), initial=0)))
    row_count = bounds[-1][1]
    read_names = []
    with closing(MatrixWriter(row_count)) as writer:
        for name in iter_columns(names, row_count):
            with suppress(InputError):  # the column is nested, or another table lacks it
                column, values = _infer_column(tables[0], name)
                if not _is_data_column(column, values, tables[0].rows, schema, options):
                    continue
                parts = [values, *(_read_column(table, column) for table in tables[1:])]
                hashes = [hash_rows(part.reshape(len(part), -1)) for part in parts]
                shortened = np.concatenate(hashes) >> FLOAT_MANTISSA_SHIFT
                writer.append(shortened.astype(float), lambda block: [block])
                read_names.append(name)
        if not read_names:
            return {}
        matrix = writer.map_matrix()
    return {
        name: [matrix[start:stop, index : index + 1] for start, stop in bounds]
        for index, name in enumerate(read_names)
    }


def _is_data_column(
    column: Column, values: Array, rows: Rows, schema: Schema, options: ColumnOptions
) -> bool:
    """Return False for a column that is empty, identifies rows or relabels the target.

    A relabelled target would hide label conflicts, which are the evidence that rows match by
    chance.
    """
    if column.kind == "text":
        return True
    if np.isnan(values).all() or is_identifier(column, values, options.source_row_indices):
        return False
    return not is_target_relabelled(column, values, rows.labels, schema.target.kind == "category")


def _infer_column(table: EncodedTable, name: str) -> tuple[Column, Array]:
    cells = table.raw[name]
    try:
        return infer_column(name, cells, table.conventions, has_decimal_codes(cells), text=None)
    except InputError:  # ambiguous cells can still be compared as text
        return infer_column(name, cells, table.conventions, categorical=True)


def _read_column(table: EncodedTable, column: Column) -> Array:
    (name,) = find_columns([column.name], table.raw.column_names)
    return parse_column_as(column, table.raw[name], table.conventions)[0]
