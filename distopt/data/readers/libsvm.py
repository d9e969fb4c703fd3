"""LibSVM's sparse text format, with queries from `qid:` or from a sibling .query file."""

import io
import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distopt.data.compression import open_bytes, read_head, read_line_blocks
from distopt.data.limits import MAX_LINE_BYTES, check_shape
from distopt.data.location import Location
from distopt.data.source import ReadOptions, Source
from distopt.data.sparse import SparseTable
from distopt.errors import InputError

BLOCK_BYTES = 2 * MAX_LINE_BYTES  # the size is checked after each block
SNIFFED_BYTES = 1 << 16  # enough for the comments above the first row
FIRST_ROW = re.compile(
    rb"(#.*\n|[-+\d.e]+ *\r?\n)*"  # comments, and rows of zeros
    rb"[-+\d.e]+( +qid:\d+)?( +\d+:[-+\d.e]+)++( +\d*:?)? *(#.*)?\r?(\n|$)",
    re.I,
)


def matches(path: Location) -> bool:
    if not path.is_file():
        return False
    with open_bytes(path) as stream:
        return bool(FIRST_ROW.match(stream.read(SNIFFED_BYTES)))


def open_table(path: Location, options: ReadOptions) -> Source:
    _, min_row_count = read_head(path)  # before the slow imports, as it may reject the file
    from scipy.sparse import vstack
    from sklearn.datasets import load_svmlight_file

    # An expected column that the file never mentions holds zeros.
    expected_indices = [
        int(name[1:]) for name in options.expected_columns if re.fullmatch("f[0-9]+", name)
    ]
    column_count = max(expected_indices, default=0) + 1
    row_count = nonzero_count = 0
    matrices, label_blocks, query_blocks = [], [], []
    for block in read_line_blocks(path, BLOCK_BYTES):
        matrix, labels, queries = load_svmlight_file(
            io.BytesIO(block), zero_based=True, query_id=True
        )
        matrices.append(matrix)
        label_blocks.append(labels)
        query_blocks.append(queries)
        row_count += matrix.shape[0]
        nonzero_count += matrix.nnz
        column_count = max(column_count, matrix.shape[1])
        check_shape(str(path), max(row_count, min_row_count), column_count, nonzero_count)

    queries = _read_query_file(path, row_count)
    if queries is None:
        queries = np.concatenate(query_blocks)
    if 0 < len(queries) < row_count:
        raise InputError(f"Only some rows of {path} have a qid. Give one to all, or to none.")
    dense_columns = {"label": pa.array(np.concatenate(label_blocks))}
    if len(queries):
        dense_columns["query"] = pa.array(queries)
    for matrix in matrices:
        matrix.resize(matrix.shape[0], column_count)
    table = SparseTable(vstack(matrices, "csr"), "f", dense_columns)
    return Source.from_sparse(str(path), table, {"format": "libsvm"})


def _read_query_file(path: Location, row_count: int) -> NDArray[np.int64] | None:
    """Return each row's query index from the .query file of `path`, or None if there is none."""
    query_path = path.with_name(path.name + ".query")
    if not query_path.exists():
        return None
    query_sizes = np.loadtxt(io.StringIO(query_path.read_text("utf-8")), dtype=int, ndmin=1)
    if query_sizes.sum() != row_count:
        raise InputError(
            f"{query_path} counts {query_sizes.sum():,} rows but {path} has {row_count:,}. Check "
            "that the two files belong together."
        )
    return np.repeat(np.arange(len(query_sizes)), query_sizes)
