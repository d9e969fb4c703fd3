"""Detect the separator of delimited text.

`csv.Sniffer` counts characters, so it takes the decimal commas of `1,5;2,5` for separators. Here
each candidate is scored by the consistency of its row widths and the plausibility of its cells,
after van den Burg et al., "Wrangling messy CSV files by detecting row and type patterns" (2019).
"""

import csv
import re
from collections import Counter

from distopt.runtime.file_formats import SEPARATORS

MAX_LINE_CHARACTERS = 100_000  # longer lines are truncated
MAX_SCORED_CELLS = 200  # in each row
NARROW_ROW_PENALTY = 0.35  # large enough that `1,2,a|b` is split at its commas
NUMBER = re.compile(r"[-+($€£ ]*\d[\d.' ]*(,\d{3})*([.,]\d+)?(e[-+]?\d+)?[)%$€£ ]*", re.I)
# What a cell's score is multiplied by if it holds the character. Commas are common in prose.
CHARACTER_PENALTIES = {"\t": 0.1, '"': 0.5, ";": 0.4, "|": 0.4, ",": 0.7}


def detect_separator(lines: list[str]) -> str:
    """Return the best of `SEPARATORS` for `lines`, or a comma if none of them splits a line."""
    sample = [line[:MAX_LINE_CHARACTERS].rstrip("\n") + "\n" for line in lines]
    return max(SEPARATORS, key=lambda separator: _score_separator(sample, separator))


def _score_separator(lines: list[str], separator: str) -> float:
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return 0.0
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0.0
    width, row_count = widths.most_common(1)[0]
    text = "".join(lines)
    scores = [
        _score_cell(cell, text)
        for row in rows
        if len(row) == width
        for cell in row[:MAX_SCORED_CELLS]
    ]
    # Wider rows score higher: a list within one column yields fewer cells than the table has.
    return row_count / len(rows) * sum(scores) / len(scores) * (1 - NARROW_ROW_PENALTY / width)


def _score_cell(cell: str, text: str) -> float:
    # A quoted cell may hold any character, so only unquoted cells are evidence against a separator.
    penalty = _get_penalty(cell)
    return 1 - penalty if penalty and not _is_quoted(cell, text) else 1.0


def _get_penalty(cell: str) -> float:
    """Return 0 for a number or a cell without separators and quotes, and up to 1 otherwise."""
    score = 1.0
    for character, factor in CHARACTER_PENALTIES.items():
        if character in cell:
            score *= factor
    return 0.0 if score == 1 or NUMBER.fullmatch(cell) else 1 - score


def _is_quoted(cell: str, text: str) -> bool:
    return '"' + cell.replace('"', '""') + '"' in text
