"""Encode categories and class labels. Spellings are merged only if one is clearly a typo."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np

from ..documents import ColumnState
from ..documents import Label as Label
from .base import TEXT_MISSING_MARKERS, Cells, ColumnEncoder, Conventions, Floats, format_cell

MAX_NORMALIZED_CATEGORY_COUNT = 200  # with more, letter case is probably significant
MAX_TYPO_FRACTION = 0.05  # of a value's rows; a more frequent spelling is its own category
MAX_TYPO_ROW_COUNT = 100  # with more, a model can learn whether the spelling matters
SMALL_TABLE_TYPO_ROW_COUNT = 3  # in a small table, one row already exceeds the fraction
BOOLEAN_WORDS = ("yes", "no", "true", "false")  # the same in any letter case
REGION_CODES = ("APAC", "APJ", "EMEA", "LATAM")  # beside which NA is North America
WORDS_LIKE_MISSING = ("Na", "Nan")  # sodium, and a name
PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.A)
TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(?:\.0+)?(?:Z|[-+]\d\d:?\d\d)?")


class CategoryEncoder(ColumnEncoder):
    kind = "category"
    priority = 100  # the fallback: it accepts any column

    def fit_column(self, cells: Cells, keep_markers: bool = False) -> tuple[ColumnState, Floats]:
        """Learn the categories. With `keep_markers`, text such as 'NA' is one, and not missing."""
        counts: dict[str, int] = defaultdict(int)
        for text, count in zip(cells.texts, cells.counts.tolist(), strict=True):
            counts[text] += count
        texts = [text for text in counts if text and (keep_markers or not _is_missing_marker(text))]
        texts.sort(key=counts.__getitem__, reverse=True)
        if "NA" in counts and "NA" not in texts and _are_uppercase_codes(texts):
            texts.append("NA")  # Namibia, or North America
        state: ColumnState = {"categories": _parse_labels(_merge_typos(cells, texts, counts))}
        return state, self.read(cells, state)

    def read(self, cells: Cells, column: ColumnState) -> Floats:
        """Return each row's category index. Unknown values are NaN, counted in `cells.unseen`."""
        names = list(map(str, column.get("categories", [])))
        code_by_name = dict(zip(names, range(len(names)), strict=True))
        pairs = zip(cells.untrimmed_texts, cells.texts, strict=True)
        codes = np.array(
            [
                code_by_name.get(raw, code_by_name.get(text, np.nan)) if text else np.nan
                for raw, text in pairs
            ],
            np.float64,
        )
        unmatched = [
            index for index in np.flatnonzero(np.isnan(codes)).tolist() if cells.texts[index]
        ]
        for get_category_key, get_cell_key in FALLBACK_KEY_FUNCTIONS:
            if not unmatched:
                break
            lookup = _build_unambiguous_lookup(names, get_category_key)
            codes[unmatched] = [
                lookup.get(get_cell_key(cells.texts[index]), np.nan) for index in unmatched
            ]
            unmatched = [index for index in unmatched if np.isnan(codes[index])]
        for index in unmatched:
            if not _is_missing_marker(cells.texts[index]):
                cells.unseen[cells.texts[index]] += int(cells.counts[index])
        return cells.expand_to_rows(codes)

    def build_cell_reader(
        self, column: ColumnState, conventions: Conventions
    ) -> Callable[[object], list[float] | None]:
        codes = {
            str(label): [float(code)] for code, label in enumerate(column.get("categories", []))
        }
        if not column.get("fill_values"):
            codes[""] = [np.nan]
        return lambda cell: codes.get("" if cell is None else format_cell(cell))


def normalize_spelling(text: str) -> str:
    """Return the form that all spellings of a value share. A single letter keeps its case."""
    text = " ".join(unicodedata.normalize("NFKC", text).split()).removesuffix(".")
    if PLAIN_NUMBER.fullmatch(text):
        return repr(float(text) + 0)
    if match := TIMESTAMP.fullmatch(text):
        return f"{match[1]} {match[2]}".removesuffix(" 00:00:00")
    return text.casefold() if len(text) > 1 else text


def are_typos(counts: list[int]) -> bool:
    """Return True if all but the largest of a value's spelling `counts` are rare enough."""
    *variants, max_count = sorted(counts)
    small_table_limit = min(SMALL_TABLE_TYPO_ROW_COUNT, max_count / 4)
    limit = min(MAX_TYPO_ROW_COUNT, MAX_TYPO_FRACTION * sum(counts))
    return max(variants, default=0) <= max(small_table_limit, limit)


def _merge_typos(cells: Cells, texts: list[str], counts: dict[str, int]) -> list[str]:
    """Return `texts` without typos. They must be sorted by descending frequency."""
    if not all(map(str.isascii, texts)):  # é has two Unicode forms that look identical
        canonical_by_form: dict[str, str] = {}
        for text in texts:
            if (canonical := canonical_by_form.setdefault(_normalize_unicode(text), text)) != text:
                counts[canonical] += counts[text]
        texts = list(canonical_by_form.values())
    are_integers = all(re.fullmatch(r"-?\d+(\.0)?", text) for text in texts)
    if len(texts) > MAX_NORMALIZED_CATEGORY_COUNT and not are_integers:
        return texts
    groups = defaultdict(list)
    for text in texts:
        groups[normalize_spelling(text)].append(text)
    categories: list[str] = []
    merged_count = distinct_count = 0
    for canonical, *variants in groups.values():
        categories.append(canonical)
        if not variants:
            continue
        are_booleans = all(text.casefold() in BOOLEAN_WORDS for text in (canonical, *variants))
        if (
            are_integers
            or are_booleans
            or are_typos([counts[text] for text in (canonical, *variants)])
        ):
            merged_count += sum(counts[text] for text in variants)
        else:
            categories += variants
            distinct_count += 1 + len(variants)
    if merged_count:
        rows = "1 row" if merged_count == 1 else f"{merged_count:,} rows"
        cells.notes.append(
            f"Read a variant spelling as the category's usual one in {rows} of {cells.name!r}."
        )
    if distinct_count:
        cells.notes.append(
            f"Kept apart {distinct_count:,} categories of {cells.name!r} that differ only in "
            "letter case, spacing or punctuation."
        )
    return categories


def _are_uppercase_codes(texts: list[str]) -> bool:
    """Return True if `texts` are upper case, and one is a two-letter code or a region's."""
    has_code = any(
        text in REGION_CODES or (re.fullmatch("[A-Z]{2}", text) and text != "NO") for text in texts
    )
    return has_code and all(map(str.isupper, texts))


def _parse_labels(texts: list[str]) -> list[Label]:
    """Return `texts` sorted, and converted to the type that pandas would infer."""
    if all(PLAIN_NUMBER.fullmatch(text) for text in texts):
        numbers = sorted(set(map(float, texts)))
        if len(numbers) == len(texts):
            are_integers = all(number.is_integer() for number in numbers)
            return [int(number) if are_integers else number for number in numbers]
    if all(text.casefold() in ("true", "false") for text in texts):
        return sorted({text.casefold() == "true" for text in texts})
    return sorted(texts)


def _is_missing_marker(text: str) -> bool:
    return not text or (text.casefold() in TEXT_MISSING_MARKERS and text not in WORDS_LIKE_MISSING)


def _build_unambiguous_lookup(
    names: list[str], get_key: Callable[[str], Hashable]
) -> dict[Hashable, float]:
    """Map each name's key to its index, or to NaN if several names have that key."""
    codes: dict[Hashable, float] = {}
    for code, key in enumerate(map(get_key, names)):
        codes[key] = np.nan if key in codes or key is None else code
    return codes


def _normalize_unicode(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _parse_numeric_code(text: str) -> float | None:
    return float(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else None


def _parse_stored_number(text: str) -> float | None:
    """Parse a code that was stored as a number, losing leading zeros or trailing digits."""
    is_number = PLAIN_NUMBER.fullmatch(text) or re.fullmatch(r"-?\d(\.\d+)?[eE]\+?\d+|\d+\.0", text)
    return float(text) if is_number else None


# Pairs of key functions, for a category and for a cell, from the strictest to the loosest.
FALLBACK_KEY_FUNCTIONS: list[tuple[Callable[[str], Hashable], Callable[[str], Hashable]]] = [
    (_normalize_unicode, _normalize_unicode),
    (normalize_spelling, normalize_spelling),
    (_parse_numeric_code, _parse_stored_number),
]
