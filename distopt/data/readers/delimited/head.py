"""Detect the dialect of delimited text, and parse its first rows."""

import codecs
import csv
import io
from dataclasses import dataclass
from itertools import islice

from distopt.data.compression import read_head
from distopt.data.header import HEAD_ROW_COUNT, count_expected_names
from distopt.data.limits import MAX_LINE_BYTES, check_column_count
from distopt.data.location import Location
from distopt.data.readers.delimited.separators import detect_separator
from distopt.data.source import ReadOptions
from distopt.errors import InputError
from distopt.runtime.documents import FileLayout
from distopt.runtime.file_formats import SEPARATORS
from distopt.runtime.part_files import convert_spark_quotes, is_spark_part

SNIFFED_LINE_COUNT = 30  # enough to get past a title
SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}
UNICODE_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
CODE_PAGES = ["cp1250", "cp1251", "cp1252", "gb18030", "big5", "cp932", "cp949"]


@dataclass(frozen=True)
class Head:
    """The first rows of a file, and the dialect that they were parsed with."""

    encoding: str
    separator: str
    rows: list[list[str]]
    line_counts: list[int]
    """At index n, the number of lines that the first n rows occupy."""
    estimated_row_count: int
    has_plain_lines: bool
    """True if the file's bytes can be split at line feeds and parsed without conversion."""

    def get_layout(self, skipped_row_count: int) -> FileLayout:
        """Return the `Source.layout` of a file whose data starts after `skipped_row_count` rows."""
        skip = self.line_counts[skipped_row_count]
        return {"format": "csv", "encoding": self.encoding, "sep": self.separator, "skip": skip}


def parse_head(path: Location, options: ReadOptions) -> Head:
    """Detect the encoding and separator of `path`, and parse its first rows."""
    head_bytes, min_line_count = read_head(path)
    if is_spark_part(path.name):
        head_bytes = b"".join(convert_spark_quotes(head_bytes))
    encoding = options.encoding or _detect_encoding(
        head_bytes, options.training_layout.get("encoding")
    )
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head_bytes).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or gbk.") from None
    lines = list(islice(io.StringIO(text, newline=None), HEAD_ROW_COUNT + 1))
    if min_line_count and len(lines) > 1:
        del lines[-1]  # it may be truncated

    separator = SEPARATOR_NAMES.get(options.sep or "", options.sep) or _choose_separator(
        lines, options
    )
    if len(separator) != 1 or not separator.isascii():
        raise InputError(f"The separator is {separator!r}. Give one plain character, or 'tab'.")
    reader = csv.reader(lines, delimiter=separator)
    rows = []
    line_counts = [0]
    try:
        for row in reader:
            check_column_count(str(path), len(row))
            rows.append(row)
            line_counts.append(reader.line_num)
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}. Check its quotes.") from None
    encoding = codecs.lookup(encoding).name.removesuffix("-sig")
    has_plain_lines = encoding == "utf-8" and head_bytes.count(b"\n") >= len(lines)
    return Head(
        encoding,
        separator,
        rows,
        line_counts,
        min_line_count * len(rows) // max(1, len(lines)),  # a quoted cell may hold line ends
        has_plain_lines and not is_spark_part(path.name),
    )


def _detect_encoding(head_bytes: bytes, training_encoding: str | None) -> str:
    import chardet

    lines = head_bytes.splitlines(keepends=True)
    if len(head_bytes) == MAX_LINE_BYTES:
        del lines[-1]  # it may end inside a character
    # A table is mostly digits, which would outweigh the few lines that identify its encoding.
    sample = b"".join(line for line in lines if b"\0" in line or not line.isascii())
    # A few rows are enough to detect Unicode, but not to identify a code page.
    if training_encoding and not training_encoding.startswith("utf"):
        code_pages = [training_encoding]
        no_match_encoding = empty_input_encoding = training_encoding
    else:
        code_pages = CODE_PAGES
        no_match_encoding = "cp1252"
        empty_input_encoding = "utf-8"
    detection = chardet.detect(
        sample,
        include_encodings=[*UNICODE_ENCODINGS, *code_pages],
        no_match_encoding=no_match_encoding,
        empty_input_encoding=empty_input_encoding,
    )
    return detection["encoding"] or "utf-8"


def _choose_separator(lines: list[str], options: ReadOptions) -> str:
    """Return the separator that yields the most expected column names.

    On a tie, use the training file's separator if every line contains it, or else detect one.
    """
    lines = [line for line in lines if line.strip()][:SNIFFED_LINE_COUNT]
    match_counts = {}
    for separator in SEPARATORS:
        rows = (line.replace('"', "").split(separator) for line in lines)
        counts = (count_expected_names(row, options.expected_columns) for row in rows)
        match_counts[separator] = max(counts, default=0)
    max_count = max(match_counts.values())
    candidates = [separator for separator, count in match_counts.items() if count == max_count]
    if len(candidates) == 1:
        return candidates[0]
    training_separator = options.training_layout.get("sep")
    if training_separator and not max_count and all(training_separator in line for line in lines):
        return training_separator
    is_single_column = len(options.expected_columns) == 1 and all(match_counts.values())
    if options.training_layout and is_single_column:
        text = "".join(lines)
        return next((separator for separator in SEPARATORS if separator not in text), ",")
    return detect_separator(lines)
