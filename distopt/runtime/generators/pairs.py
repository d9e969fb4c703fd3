"""Sums, differences, products and ratios of two features, which trees can only approximate."""

from itertools import combinations
from typing import Any

import numpy as np

from ..documents import GeneratorEntry
from ..encoders.base import Floats
from .base import SELECTION_ROW_COUNT, FeatureGenerator, TrainingData, round_to_float32

MAX_OPERAND_COUNT = 8  # the most important numeric features; they make 112 candidates
MAX_PAIR_COUNT = 16
MIN_DISTINCT_VALUE_COUNT = 4  # trees combine flags as well as arithmetic does
OPERATIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


class Pairs(FeatureGenerator):
    kind = "pairs"

    def __init__(self, entry: GeneratorEntry) -> None:
        super().__init__(entry)
        self._operands = (
            np.array([[left, right] for left, _, right in entry["pairs"]], int).reshape(-1, 2).T
        )
        operators = np.array([operator for _, operator, _ in entry["pairs"]], str)
        self._operations = [
            (OPERATIONS[operator], operators == operator) for operator in set(operators.tolist())
        ]

    @classmethod
    def fit_entry(cls, data: TrainingData) -> GeneratorEntry:
        sample = data.sample_rows(SELECTION_ROW_COUNT)
        numeric_features = [
            index
            for index in data.filter_numeric(data.ranked_features)
            if len(np.unique(sample.matrix[:, index])) >= MIN_DISTINCT_VALUE_COUNT
        ]
        operands = combinations(numeric_features[:MAX_OPERAND_COUNT], 2)
        pairs = [[left, operator, right] for left, right in operands for operator in OPERATIONS]
        candidates = round_to_float32(cls({"pairs": pairs}).generate_features(sample.matrix))
        selected: list[list[Any]] = [
            pairs[index] for index in sample.select_best_candidates(candidates, MAX_PAIR_COUNT)
        ]
        return {
            "names": [
                f"{data.names[left]}{operator}{data.names[right]}"
                for left, operator, right in selected
            ],
            "sources": [[[left, 0.5], [right, 0.5]] for left, _, right in selected],
            "pairs": selected,
        }

    def generate_features(self, matrix: Floats) -> Floats:
        first, second = matrix[:, self._operands].astype(float).swapaxes(0, 1)
        with np.errstate(all="ignore"):
            for operation, mask in self._operations:
                operation(first, second, out=first, where=mask)
        return np.asarray(first)
