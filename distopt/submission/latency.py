"""Convert a limit on single-row latency to a limit on trees, by timing this machine."""

import lightgbm as lgb
import numpy as np

from distopt.errors import InputError
from distopt.runtime.model_text import merge_models
from distopt.submission.dataset import PreparedTable
from distopt.training.latency import measure_row_latency

SAMPLE_ROW_COUNT = 2_000  # enough to grow trees of 256 leaves
PROBE_PARAMS = {
    "num_leaves": 256,
    "min_data_in_leaf": 1,
    "max_bin": 31,
    "feature_fraction": 0.5,
    "num_threads": 1,
    "verbosity": -1,
}
PROBE_ROUND_COUNT = 8
PROBE_COPY_COUNT = 50  # makes the timed model too large for the CPU's inner caches
SAFETY_FACTOR = 1.5  # larger models and busier machines are slower than the measurement


def estimate_max_tree_count(max_seconds: float, table: PreparedTable, trees_per_round: int) -> int:
    """Return how many trees can predict one row in `max_seconds`, timed as the report does."""
    arrays = table.arrays
    indices = arrays.splits.subsample_indices(np.arange(table.metadata.row_count), SAMPLE_ROW_COUNT)
    rows = arrays.train.take(indices)
    noise = np.random.default_rng(0).normal(size=len(rows))  # grows every tree to num_leaves
    dataset = lgb.Dataset(
        rows.features, noise, categorical_feature=table.metadata.categorical_indices
    )
    booster = lgb.train(PROBE_PARAMS, dataset, PROBE_ROUND_COUNT)
    copies = [booster.model_to_string()] * PROBE_COPY_COUNT
    large_booster = lgb.Booster(model_str=merge_models(copies, [1] * PROBE_COPY_COUNT))

    one_tree_seconds = measure_row_latency(booster, rows.features, round_count=1)
    if max_seconds < one_tree_seconds:
        raise InputError(
            f"Predicting one row takes about {one_tree_seconds * 1e6:.3g} µs on this machine even "
            "with the smallest model, which is more than --max-latency "
            f"{max_seconds * 1e6:.3g}us. Raise --max-latency."
        )
    extra_seconds = measure_row_latency(large_booster, rows.features) - one_tree_seconds
    # The lower bound keeps timer noise from making the trees appear to cost nothing.
    seconds_per_tree = max(extra_seconds, one_tree_seconds) / large_booster.num_trees()
    tree_count = int((max_seconds - one_tree_seconds) / (SAFETY_FACTOR * seconds_per_tree))
    return max(trees_per_round, tree_count)
