"""Encode free text as a bag of words: the counts of its most frequent words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable

import numpy as np

from ..documents import ColumnState
from .base import SAMPLE_ROW_COUNT, TEXT_MISSING_MARKERS, Cells, ColumnEncoder, Conventions, Floats

WORD = re.compile(r"[^\W\u3040-\u9fff]+|[\u3040-\u9fff]")  # Chinese and Japanese have no spaces
LENGTH_PART = "number of words"
MIN_MEAN_WORD_COUNT = 5  # per cell; shorter cells are names and labels
MIN_DISTINCT_TEXT_COUNT = 50  # fewer are categories, however long
MAX_ROWS_PER_TEXT = 5  # on average; texts that recur more are categories too
MIN_DOCUMENT_FREQUENCY = 3
MAX_VOCABULARY_SIZE = 3_000
MAX_WORD_CELLS = 100_000_000  # rows times words, at four bytes each
VOCABULARY_SAMPLE_SIZE = 50_000


class TextEncoder(ColumnEncoder):
    """Values are a matrix with a column for each of the `parts`: the length, then the words."""

    kind = "text"
    priority = 90

    def fit_column(self, cells: Cells) -> tuple[ColumnState, Floats] | None:
        texts = cells.texts
        if len(texts) < max(MIN_DISTINCT_TEXT_COUNT, cells.counts.sum() / MAX_ROWS_PER_TEXT):
            return None
        # Codes such as UUIDs have several parts too, but no spaces between them.
        lengths = [
            len(re.findall(r"\s+|[\u3040-\u9fff]", text)) + 1 for text in texts[:SAMPLE_ROW_COUNT]
        ]
        return self.fit_vocabulary(cells) if np.mean(lengths) >= MIN_MEAN_WORD_COUNT else None

    def fit_vocabulary(self, cells: Cells) -> tuple[ColumnState, Floats]:
        """Learn the vocabulary of `cells` without checking that they look like free text."""
        sample = cells.texts[:: len(cells.texts) // VOCABULARY_SAMPLE_SIZE + 1]
        counts = Counter(word for text in sample for word in set(_split_words(text)))
        vocabulary = [word for word, count in counts.items() if count >= MIN_DOCUMENT_FREQUENCY]
        vocabulary.sort(key=lambda word: (-counts[word], word))
        max_size = min(MAX_VOCABULARY_SIZE, MAX_WORD_CELLS // len(cells.indices))
        state: ColumnState = {"parts": [LENGTH_PART, *vocabulary[:max_size]]}
        return state, self.read(cells, state)

    def read(self, cells: Cells, column: ColumnState) -> Floats:
        index_by_word = _index_parts(column)
        word_counts = [_count_words(text, index_by_word) for text in [*cells.texts, ""]]
        values = np.zeros((len(cells.indices), len(index_by_word) or 1), np.float32, order="F")
        for row, index in enumerate(cells.indices.tolist()):
            values[row, list(word_counts[index])] = list(word_counts[index].values())
        return values  # type: ignore[return-value]  # float32 halves the memory

    def compute_parts(self, values: Floats, column: ColumnState) -> list[Floats]:
        return list(values.T)

    def build_cell_reader(
        self, column: ColumnState, conventions: Conventions
    ) -> Callable[[object], list[float] | None]:
        index_by_word = _index_parts(column)

        def read_cell(cell: object) -> list[float] | None:
            if type(cell) is not str or cell.strip() in conventions.na:
                return None
            features = [0.0] * len(index_by_word)
            for index, count in _count_words(cell.strip(), index_by_word).items():
                features[index] = count
            return features

        return read_cell


def _index_parts(column: ColumnState) -> dict[str, int]:
    return {part: index for index, part in enumerate(column.get("parts", []))}


def _count_words(text: str, index_by_word: dict[str, int]) -> dict[int, int]:
    """Return the counts of the words of `text` by feature index; index 0 holds their total."""
    words = _split_words(text)
    return {0: len(words), **Counter(filter(None, map(index_by_word.get, words)))}


def _split_words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold()
    return [] if text in TEXT_MISSING_MARKERS else WORD.findall(text)
