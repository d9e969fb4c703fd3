"""Build a job's LightGBM Datasets, and cache them between fits."""

import time
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import lightgbm as lgb
import numpy as np

from distopt.data.array_files import Matrix
from distopt.data.arrays import TRAIN, VALID, Array, DatasetArrays, Rows
from distopt.runtime.generators.base import FeatureSet, TrainingData
from distopt.runtime.refit import drop_redundant_scores, scale_training_data
from distopt.runtime.scaling import Scaling
from distopt.schemas import Config, DatasetMetadata, Params, Problem
from distopt.training.metrics import Scorer
from distopt.training.parameters import BINNING_PARAMS
from distopt.training.user_code import Functions

ALL_ROWS = -1  # a split_index that selects the whole training table
CACHED_BINNING_COUNT = 3  # one for each max_bin of the default space
LARGE_TABLE_BYTES = 100_000_000  # from this size, cache less: each entry copies the table


@dataclass(frozen=True)
class Subset:
    """The rows of `source` at `row_indices`, binned as `dataset`.

    `scaling` has converted the values in `dataset`. `rows` and `source` are in the user's units.
    """

    dataset: lgb.Dataset
    rows: Rows
    source: Rows
    row_indices: Array | slice
    scaling: Scaling
    feature_set: FeatureSet | None = None

    @property
    def features(self) -> Matrix:
        return self.source.features[self.row_indices]


@dataclass
class _BinningCache:
    """The subsets that were built with one set of binning parameters and one scaling."""

    full_subset: Subset | None = None
    row_limit: int | None = None
    splits: dict[int, tuple[Subset, Subset]] = field(default_factory=dict)


class Datasets:
    """A job's arrays and user functions, with an LRU cache of binned splits."""

    def __init__(
        self,
        arrays: DatasetArrays,
        metadata: DatasetMetadata,
        problem: Problem,
        functions: Functions,
    ) -> None:
        arrays = _add_intercept(arrays, problem.intercept)
        self.arrays = arrays
        self.metadata = metadata
        self.problem = problem
        self.functions = functions
        self._train = replace(arrays.train, blocks=arrays.splits.blocks)
        self.thread_count = 1
        self.binning_seconds = 0.0  # the longest time that one Dataset took to construct
        self._caches: OrderedDict[str, _BinningCache] = OrderedDict()
        self._training_data: dict[tuple[int, int | None, str, str], TrainingData] = {}

    def create_scorer(self, params: Params) -> Scorer:
        return Scorer(self.problem, params, self.functions)

    def get_scaling(self, params: Params) -> Scaling:
        return Scaling.from_fields(self.problem.get_scaling(params), params["objective"])

    def build_full_subset(self, config: Config) -> Subset:
        """Bin all training rows with `config.params`, uncached, exactly as plain LightGBM does."""
        feature_set = self._fit_generators(config, ALL_ROWS, None)
        scaling = self.get_scaling(config.params)
        return self._bin_rows(
            self._train, slice(None), config.params, scaling, feature_set=feature_set
        )

    def build_training_data(
        self, params: Params, row_indices: Array | slice = slice(None)
    ) -> TrainingData:
        """Return the scaled training rows at `row_indices`, as input for feature generators."""
        rows = self._train.take(row_indices)
        unscaled = TrainingData(
            rows.features,
            rows.labels,
            rows.weights,
            rows.offsets,
            self.metadata.lightgbm_feature_names,
            self.metadata.categorical_indices,
            params,
        )
        return scale_training_data(unscaled, self.get_scaling(params))

    @property
    def test_holdout(self) -> Rows:
        return self._train.take(np.flatnonzero(self.arrays.splits.test_holdout == VALID))

    def get_split(
        self, config: Config, split_index: int, row_limit: int | None
    ) -> tuple[Subset, Subset]:
        """Return the training and validation subsets of a split, sampled to `row_limit` rows."""
        params = _get_binning_params(config.params)
        scaling = self.get_scaling(config.params)
        # Generated features have too many combinations to cache.
        cache = _BinningCache() if config.derived else self._get_cache(params, scaling)
        if cache.row_limit != row_limit:  # fidelity only increases, so evict smaller samples
            cache.row_limit = row_limit
            cache.splits = {}
        if split_index not in cache.splits:
            row_indices = self.arrays.splits.get_row_indices(split_index, TRAIN, row_limit)
            source, valid_indices = self.get_validation_rows(split_index, row_limit)
            feature_set = self._fit_generators(config, split_index, row_limit)
            # For a sample, avoid binning the whole table. For a sparse table, Dataset.subset would
            # visit every cell, zeros included.
            is_binned_separately = row_limit or feature_set or self.metadata.is_sparse
            if is_binned_separately:
                train = self._bin_rows(
                    self._train, row_indices, params, scaling, feature_set=feature_set
                )
            else:
                train = self._take_binned_subset(params, scaling, row_indices)
            if is_binned_separately or source is self.arrays.valid:
                valid = self._bin_rows(
                    source, valid_indices, params, scaling, train.dataset, feature_set
                )
            else:
                valid = self._take_binned_subset(params, scaling, valid_indices)
            cache.splits[split_index] = train, valid
        return cache.splits[split_index]

    def get_validation_rows(self, split_index: int, row_limit: int | None) -> tuple[Rows, Array]:
        """Return the table that holds a split's validation rows, and their indices in it."""
        if self.arrays.valid is not None:
            return self.arrays.valid, np.arange(len(self.arrays.valid))
        return self._train, self.arrays.splits.get_row_indices(split_index, VALID, row_limit)

    def concatenate_validation_rows(
        self, split_indices: Iterable[int], row_limit: int | None
    ) -> Rows:
        """Return the concatenated validation rows of `split_indices`, without features."""
        sources = [
            self.get_validation_rows(split_index, row_limit) for split_index in split_indices
        ]
        row_indices = np.concatenate([indices for _, indices in sources])
        return sources[0][0].take(row_indices, with_features=False)

    def _take_binned_subset(self, params: Params, scaling: Scaling, row_indices: Array) -> Subset:
        """Return the rows at `row_indices` of the whole table, which is binned on first use."""
        cache = self._get_cache(params, scaling)
        cache.full_subset = cache.full_subset or self._bin_rows(
            self._train, slice(None), params, scaling
        )
        full_subset = cache.full_subset
        dataset = full_subset.dataset.subset([], {**params, "num_threads": self.thread_count})
        # Assigned directly, because subset() would sort the indices in Python, which is slow.
        dataset.used_indices = row_indices.astype(np.int32)  # type: ignore[assignment]
        rows = full_subset.source.take(row_indices, with_features=False)
        return Subset(dataset.construct(), rows, full_subset.source, row_indices, scaling)

    def _fit_generators(
        self, config: Config, split_index: int, row_limit: int | None
    ) -> FeatureSet | None:
        """Fit any feature generators of `config` on the training rows of a split."""
        if not config.derived:
            return None
        key = (
            split_index,
            row_limit,
            config.params["objective"],
            repr(self.get_scaling(config.params)),
        )
        if key not in self._training_data:
            is_large = self.metadata.size_bytes >= LARGE_TABLE_BYTES
            self._training_data = {
                cached_key: training
                for cached_key, training in self._training_data.items()
                if cached_key[1] == row_limit and not is_large
            }
            row_indices: Array | slice = slice(None)
            if split_index != ALL_ROWS:
                row_indices = self.arrays.splits.get_row_indices(split_index, TRAIN, row_limit)
            self._training_data[key] = self.build_training_data(config.params, row_indices)
        return FeatureSet(self._training_data[key], config.derived)

    def _bin_rows(
        self,
        source: Rows,
        row_indices: Array | slice,
        params: Params,
        scaling: Scaling,
        reference: lgb.Dataset | None = None,
        feature_set: FeatureSet | None = None,
    ) -> Subset:
        """Bin rows for training or, with the training Dataset as `reference`, for validation."""
        start_time = time.monotonic()
        rows = source.take(row_indices)
        scaling = drop_redundant_scores(scaling, feature_set)
        labels, weights, offsets = scaling.transform(rows.labels, rows.weights, rows.offsets)
        features = rows.features
        names = self.metadata.lightgbm_feature_names
        initial_scores = offsets
        if feature_set:
            features = (
                feature_set.build_matrix(features)
                if reference
                else feature_set.build_training_matrix()
            )
            names = feature_set.names
            params = feature_set.extend_constraints(params)
            initial_scores = feature_set.compute_initial_scores(rows.features, offsets)
        dataset = lgb.Dataset(
            features,
            labels,
            reference,
            weight=weights,
            group=rows.query_sizes,
            init_score=scaling.add_initial_scores(initial_scores, len(rows)),
            feature_name=names,
            categorical_feature=self.metadata.categorical_indices,
            params={**params, "num_threads": self.thread_count},
        ).construct()
        self.binning_seconds = max(self.binning_seconds, time.monotonic() - start_time)
        return Subset(
            dataset,
            source.take(row_indices, with_features=False),
            source,
            row_indices,
            scaling,
            feature_set,
        )

    def _get_cache(self, params: Params, scaling: Scaling) -> _BinningCache:
        key = repr((params, scaling))
        self._caches.setdefault(key, _BinningCache())
        self._caches.move_to_end(key)
        max_cache_count = (
            1 if self.metadata.size_bytes >= LARGE_TABLE_BYTES else CACHED_BINNING_COUNT
        )
        while len(self._caches) > max_cache_count:
            self._caches.popitem(last=False)
        return self._caches[key]


def _add_intercept(arrays: DatasetArrays, intercept: float | None) -> DatasetArrays:
    """Return `arrays` with `intercept` added to the offsets of each table that has them."""

    def shift_offsets(rows: Rows) -> Rows:
        if rows.offsets is None:
            return rows
        return replace(rows, offsets=rows.offsets + (intercept or 0))

    valid, test = (shift_offsets(rows) if rows else rows for rows in (arrays.valid, arrays.test))
    return replace(arrays, train=shift_offsets(arrays.train), valid=valid, test=test)


def _get_binning_params(params: Params) -> Params:
    """Return the Dataset parameters, without pre-filtering so that `min_data_in_leaf` can vary."""
    binning_params = {name: params[name] for name in BINNING_PARAMS if name in params}
    return {"max_bin": 255, **binning_params, "feature_pre_filter": False}
