"""The `FeatureGenerator` interface, its training data, and the feature set of one booster."""

import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import lightgbm as lgb
import numpy as np

from ..documents import GeneratorEntry, LightGBMParams
from ..encoders.base import Floats
from ..links import Link, get_link

SELECTION_ROW_COUNT = 5_000  # enough to rank features by importance
SELECTION_TREE_COUNT = 40
SELECTION_PARAMS = {
    "max_bin": 31,
    "num_leaves": 12,
    "learning_rate": 0.2,
    "feature_fraction": 0.5,
    "lambda_l2": 1,
    "num_threads": 1,
    "force_col_wise": True,
    "verbosity": -1,
}
FLOAT32_MAX = float(np.finfo(np.float32).max)
OUTLIER_FRACTION = 0.005  # clipped at each end of a feature's range before a linear fit


@dataclass(frozen=True)
class TrainingData:
    """The rows that generators are fitted on. Validation rows are excluded, to prevent leakage."""

    matrix: Floats
    labels: Floats
    weights: Floats | None
    offsets: Floats | None
    names: list[str]
    categorical: list[int]
    params: LightGBMParams
    """The objective, the number of classes and any monotone constraints."""
    _fitted: dict[str, tuple["FeatureGenerator", Floats]] = field(default_factory=dict, init=False)

    @property
    def link(self) -> Link:
        return get_link(self.params["objective"])

    @property
    def output_count(self) -> int:
        return int(self.params.get("num_class", 1))

    @property
    def unconstrained_features(self) -> list[int]:
        """The indices of features with no monotone constraint; a generated feature has none."""
        constraints = self.params.get("monotone_constraints") or [0] * len(self.names)
        return [index for index, constraint in enumerate(constraints) if not constraint]

    @cached_property
    def row_weights(self) -> Floats:
        """The weights as a column vector with a mean of 1."""
        weights = np.ones(len(self.labels)) if self.weights is None else self.weights
        return np.asarray(weights / weights.mean())[:, None]

    @cached_property
    def targets(self) -> Floats:
        """A column for each of the model's outputs."""
        labels = self.labels[:, None]
        return np.asarray(
            labels == np.arange(self.output_count) if self.output_count > 1 else labels, float
        )

    @cached_property
    def intercept(self) -> Floats:
        """The best constant raw scores; 0 with offsets, which already include an intercept."""
        mean = (self.targets * self.row_weights).mean(0)
        return self.link.compute_raw_scores(mean) if self.offsets is None else np.zeros(1)

    @cached_property
    def null_scores(self) -> Floats:
        """Each row's raw scores under the null model: its offset plus the intercept."""
        offsets = np.zeros(len(self.labels)) if self.offsets is None else self.offsets
        return offsets[:, None] + self.intercept

    @cached_property
    def residuals(self) -> Floats:
        """The null model's weighted residuals, scaled to a standard deviation of 1."""
        residuals = (self.targets - self.link.compute_mean(self.null_scores)) * self.row_weights
        return np.asarray(residuals / (residuals.std() or 1))

    @cached_property
    def ranked_features(self) -> list[int]:
        """`unconstrained_features` in descending order of importance."""
        importances = self._compute_importances(self.matrix[:, :0])
        return sorted(self.unconstrained_features, key=lambda index: -importances[index])

    def filter_numeric(self, indices: Sequence[int]) -> list[int]:
        return [index for index in indices if index not in self.categorical]

    def select_best_candidates(self, candidates: Floats, count: int, width: int = 1) -> list[int]:
        """Return the indices of up to `count` groups of `width` columns in `candidates`.

        Groups are ranked by their importance in a model that also has the input features.
        """
        importances = (
            self._compute_importances(candidates)[len(self.names) :].reshape(-1, width).sum(1)
        )
        return [
            int(index)
            for index in np.argsort(-importances, kind="stable")[:count]
            if importances[index]
        ]

    def sample_rows(self, row_count: int) -> Self:
        """Return a deterministic sample of at most `row_count` rows."""
        if row_count >= len(self.labels):
            return self
        indices = self._shuffled_indices[:row_count]
        return replace(
            self,
            matrix=self.matrix[indices],
            labels=self.labels[indices],
            weights=None if self.weights is None else self.weights[indices],
            offsets=None if self.offsets is None else self.offsets[indices],
        )

    def fit_generator(self, kind: str) -> tuple["FeatureGenerator", Floats]:
        """Return the generator `kind` and its training features, cached for all members."""
        if kind not in self._fitted:
            entry: GeneratorEntry = {"kind": kind, **FeatureGenerator.by_kind[kind].fit_entry(self)}
            # Boosters are merged by their features' names, so the names identify the fit.
            checksum = zlib.crc32(json.dumps(entry).encode())
            entry["names"] = [f"{name}#{checksum:08x}" for name in entry["names"]]
            generator = FeatureGenerator.load(entry)
            self._fitted[kind] = (
                generator,
                round_to_float32(generator.compute_training_features(self)),
            )
        return self._fitted[kind]

    @cached_property
    def _shuffled_indices(self) -> Any:
        return np.random.default_rng(0).permutation(len(self.labels))

    def _compute_importances(self, extra_features: Floats) -> Floats:
        """Return the importances of the input features, then of `extra_features`.

        Each is the geometric mean of gain and split count, since gain alone favors features that
        one strong split exhausts.
        """
        rows = self._shuffled_indices[:SELECTION_ROW_COUNT]
        dataset = lgb.Dataset(
            np.column_stack([self.matrix[rows], extra_features[rows]]),
            self.labels[rows],
            weight=self.row_weights[rows, 0],
            init_score=None if self.offsets is None else self.offsets[rows],
            categorical_feature=self.categorical,
        )
        params = {
            **SELECTION_PARAMS,
            "objective": self.link.objective,
            "num_class": self.output_count,
        }
        booster = lgb.train(params, dataset, max(2, SELECTION_TREE_COUNT // self.output_count))
        return np.asarray(
            np.sqrt(booster.feature_importance("gain") * booster.feature_importance("split"))
        )


class FeatureGenerator(ABC):
    """Generates features or initial scores. Defining a subclass registers it in `by_kind`.

    Its fitted state is a `GeneratorEntry`, which is stored in schema.json.
    """

    kind: ClassVar[str]
    by_kind: ClassVar[dict[str, type["FeatureGenerator"]]] = {}

    def __init_subclass__(cls) -> None:
        FeatureGenerator.by_kind[cls.kind] = cls

    def __init__(self, entry: GeneratorEntry) -> None:
        self.entry = entry

    @staticmethod
    def load(entry: GeneratorEntry) -> "FeatureGenerator":
        """Return the generator that an entry of the schema's `derived` describes."""
        return FeatureGenerator.by_kind[entry["kind"]](entry)

    @classmethod
    def is_applicable(cls, data: TrainingData) -> bool:
        """Return True if the generator applies to `data`."""
        return len(data.filter_numeric(data.unconstrained_features)) > 1

    @classmethod
    @abstractmethod
    def fit_entry(cls, data: TrainingData) -> GeneratorEntry:
        """Fit on `data`, and return the entry without its `kind`."""

    @abstractmethod
    def generate_features(self, matrix: Floats) -> Floats:
        """Return a column for each of the entry's `names`."""

    def compute_training_features(self, data: TrainingData) -> Floats:
        """Return the features of the rows that the generator was fitted on."""
        return self.generate_features(data.matrix)


class FeatureSet:
    """The features of one booster: the input features, then those of the generators `kinds`."""

    def __init__(self, data: TrainingData, kinds: Sequence[str]) -> None:
        self._data = data
        self._fitted = list(map(data.fit_generator, kinds))
        entries = [generator.entry for generator, _ in self._fitted]
        self.link = data.link
        self.entries = [entry for entry in entries if entry["names"]]
        """The entries of the generators that add features, for the schema's `derived`."""
        self.names = data.names + [name for entry in entries for name in entry["names"]]
        self.start_models = [entry["start"] for entry in entries if "start" in entry]
        """The texts of the models that give the initial scores."""

    def build_training_matrix(self) -> Floats:
        extra_features = [features for _, features in self._fitted]
        return (
            np.hstack([self._data.matrix, *extra_features]) if extra_features else self._data.matrix
        )

    def build_matrix(self, matrix: Floats) -> Floats:
        return append_generated_features(matrix, [generator for generator, _ in self._fitted])

    def compute_initial_scores(
        self, matrix: Floats, offsets: Floats | None = None
    ) -> Floats | None:
        """Return LightGBM's `init_score`: the start models' raw scores plus `offsets`."""
        scores = [
            booster.predict(matrix, raw_score=True, num_threads=1)
            for booster in self._start_boosters
        ]
        if offsets is not None:
            scores.append(offsets)
        return np.sum(scores, axis=0) if scores else None

    def extend_constraints(self, params: LightGBMParams) -> LightGBMParams:
        """Return `params` with a monotone constraint of 0 for each generated feature."""
        if not (constraints := params.get("monotone_constraints")) or not self.entries:
            return params
        padding = [0] * (len(self.names) - len(constraints))
        return params | {"monotone_constraints": [*constraints, *padding]}

    @cached_property
    def _start_boosters(self) -> list[lgb.Booster]:
        return [lgb.Booster(model_str=text) for text in self.start_models]


def append_generated_features(matrix: Floats, generators: Sequence[FeatureGenerator]) -> Floats:
    """Return `matrix`, followed by the features of `generators`."""
    if not generators:
        return matrix
    extra_features = np.concatenate(
        [generator.generate_features(matrix) for generator in generators], axis=1
    )
    return np.concatenate([matrix, round_to_float32(extra_features)], axis=1)


def attribute_to_sources(values: Floats, entries: Sequence[GeneratorEntry]) -> Floats:
    """Return `values` per input feature, crediting each generated feature to its sources."""
    sources = [pairs for entry in entries for pairs in entry["sources"]]
    input_count = values.shape[-1] - len(sources)
    fractions = np.zeros((len(sources), input_count))
    for row, pairs in zip(fractions, sources, strict=True):
        for feature, fraction in pairs:
            row[feature] += fraction
    return np.asarray(values[..., :input_count] + values[..., input_count:] @ fractions)


def round_to_float32(features: Floats) -> Any:
    """Round to float32, so that machine-dependent last digits cannot change a split decision."""
    return np.where(np.abs(features) < FLOAT32_MAX, features, np.nan).astype("f4")


def fit_robust_scaler(values: Floats) -> tuple[float, float, float, float]:
    """Return the clipping bounds of `values`, and their mean and standard deviation if clipped."""
    finite_values = values[np.isfinite(values)].astype(float)
    if not len(finite_values):
        return 0.0, 0.0, 0.0, 1.0
    low, high = np.quantile(finite_values, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION]).tolist()
    clipped = finite_values.clip(low, high)
    return low, high, float(clipped.mean()), float(clipped.std()) or 1.0


def standardize_values(values: Floats, scaler: Any) -> Floats:
    """Return z-scores under `scaler`, from `fit_robust_scaler`. NaN becomes 0, the mean."""
    low, high, mean, deviation = scaler
    scores = (np.minimum(np.maximum(values.astype(float), low), high) - mean) / deviation
    return np.asarray(np.where(np.isnan(scores), 0, scores))
