"""Record column histograms at training time, and detect drift in new rows."""

from collections.abc import Iterator

import numpy as np

from distopt.data.arrays import Array, Rows
from distopt.data.schema import Column, ColumnHistogram, Schema
from distopt.data.scratch import iter_columns

HISTOGRAM_ROW_COUNT = 4_000  # estimates bin fractions to within one or two percent
BIN_COUNT = 10  # quantile bins of a number, or most frequent categories
PSI_THRESHOLD = 0.2  # the conventional limit for the population stability index (PSI)
SAMPLING_NOISE_FACTOR = 3  # multiplies the expected PSI of two samples of one population


def compute_histograms(schema: Schema, rows: Rows) -> dict[str, ColumnHistogram]:
    """Return the histogram of the target and of each monitored column, by name."""
    histograms = {}
    for column, values in _sample_columns(schema, rows):
        finite = np.sort(values[np.isfinite(values)])
        if column.kind == "category":
            sizes = np.bincount(finite.astype(int))
            cuts: Array = np.argsort(-sizes, kind="stable")[:BIN_COUNT]
        else:
            cuts = np.unique(
                finite[np.arange(1, BIN_COUNT) * len(finite) // BIN_COUNT] if len(finite) else []
            )
        histograms[column.name] = ColumnHistogram(
            cuts=cuts.tolist(), counts=_compute_bin_counts(column, values, cuts)
        )
    return histograms


def find_drifted_columns(schema: Schema, rows: Rows) -> dict[str, float]:
    """Return the population stability index of each drifted column, in descending order."""
    psi_by_name = {}
    for column, values in _sample_columns(schema, rows):
        profile = schema.profiles[column.name]
        counts: Array = np.array(
            [profile.counts, _compute_bin_counts(column, values, np.array(profile.cuts))]
        )
        counts = counts[:, counts.any(0)] + 0.5  # so that an empty bin has a logarithm
        old, new = counts / counts.sum(1, keepdims=True)
        psi = float((new - old) @ np.log(new / old))
        noise_margin = SAMPLING_NOISE_FACTOR * (len(old) - 1) * (1 / counts.sum(1)).sum()
        if psi > PSI_THRESHOLD + noise_margin:
            psi_by_name[column.name] = psi
    return dict(sorted(psi_by_name.items(), key=lambda item: -item[1]))


def _sample_columns(schema: Schema, rows: Rows) -> Iterator[tuple[Column, Array]]:
    """Yield the target and each monitored column, with its values in a fixed row sample.

    Dates are skipped because they are expected to change. So are text and sparse columns.
    """
    row_indices = np.random.default_rng(0).choice(
        len(rows), min(len(rows), HISTOGRAM_ROW_COUNT), replace=False
    )
    yield schema.target, rows.labels[row_indices]
    feature_index = 0
    for column in iter_columns([] if schema.is_sparse else schema.columns, len(rows)):
        if not column.parts:
            yield column, rows.features[row_indices, feature_index].astype(float)
        feature_index += len(column.feature_names)


def _compute_bin_counts(column: Column, values: Array, cuts: Array) -> list[int]:
    """Return the row count of each bin, followed by the count of missing values."""
    non_missing = values[~np.isnan(values)]
    if column.kind == "category":
        matches = non_missing[:, None] == cuts
        counts = [*matches.sum(0).tolist(), int((~matches.any(1)).sum())]
    else:
        counts = np.bincount(np.searchsorted(cuts, non_missing), minlength=len(cuts) + 1).tolist()
    return [*counts, len(values) - len(non_missing)]
