"""Detect columns that inflate a validation score: identifiers, target leaks and time order."""

import re
from collections.abc import Iterator

import numpy as np

from distopt.data.array_files import Matrix
from distopt.data.arrays import Array
from distopt.data.schema import Column
from distopt.errors import format_names

SAMPLE_ROW_COUNT = 4_000  # enough to detect a leak
BIN_COUNT = 32  # quantile bins of a number column, to measure explained variance
LEAK_THRESHOLD_FRACTION = 0.9  # of the target's variance; a legitimate column seldom explains more
SCREENED_FRACTION = 0.5  # of a sparse column's variance; a leak with some blanks exceeds it
IDENTIFIER_DISTINCT_FRACTION = 0.98  # of rows; a tree cannot generalize from more categories
UNNAMED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key|index)$|^id[\W_])|[a-z]I[Dd]$")
LAG_NAME = re.compile(r"(?i)(?<![a-z])(lag(ged)?|prev(ious)?|yesterday)(?![a-z])")
LAG_SEARCH_ROW_COUNT = 100_000  # rows searched for a lag; the longest lag is a quarter of them
LAG_Z_THRESHOLD = 5  # standard errors; chance alone reaches about four at some lag
MAX_WINDOW_SIZE = 32  # the longest weighted rolling mean that is checked for a missing shift
SENTINELS = (-200, -99, -999, -9999, -99999, 9999, 99999)


def is_row_identifier(column: Column, values: Array) -> bool:
    if column.kind == "category":
        return len(column.categories) > IDENTIFIER_DISTINCT_FRACTION * len(values)
    if column.kind != "number" or not np.isfinite(values).all() or (values[:100] % 1).any():
        return False
    if UNNAMED_INDEX.fullmatch(column.name):
        return True
    if ID_NAME.search(column.name):
        return len(np.unique(values)) == len(values)
    return bool(values[0] in (0, 1) and values[1] == values[0] + 1 and (np.diff(values) == 1).all())


def is_target_relabelled(
    column: Column, values: Array, target: Array, is_classification: bool
) -> bool:
    """Return True if `values` and `target` determine each other in every row."""
    for indices in (_select_sample_indices(len(values))[:200], slice(None)):
        is_finite = np.isfinite(values[indices])
        if is_finite.mean() < LEAK_THRESHOLD_FRACTION:
            return False
        x, y = values[indices][is_finite], target[indices][is_finite]
        if is_classification or column.kind == "category":
            distinct_count = len(np.unique(x))
            if not distinct_count == len(np.unique(y)) == len(np.unique(x + 1j * y)):
                return False
        elif not (np.ptp(x) and np.ptp(y)) or abs(np.corrcoef(x, y)[0, 1]) < 1 - 1e-9:
            return False
    if column.kind != "category":
        return True
    return bool(np.ptp(x)) and len(np.unique(x)) < len(x) / 2


def screen_sparse_columns(matrix: Matrix, target: Array, is_classification: bool) -> list[int]:
    """Return the columns of a csr_matrix that may be leaks, in time linear in its stored cells.

    These are the mostly nonzero columns, and those of whose variance the target explains much.
    """
    from scipy.sparse import csr_matrix

    row_count, column_count = matrix.shape
    data = np.nan_to_num(matrix.data.astype(float), posinf=0, neginf=0)
    finite = csr_matrix((data, matrix.indices, matrix.indptr), matrix.shape)
    mean_squares = np.bincount(matrix.indices, data, column_count) ** 2 / row_count
    total = np.bincount(matrix.indices, data**2, column_count) - mean_squares
    if is_classification:
        codes = target.astype(int)
        scales = np.bincount(codes)[codes] ** -0.5
        projections = csr_matrix((scales, (codes, np.arange(row_count)))) @ finite
        explained = np.asarray(projections.power(2).sum(0)).ravel() - mean_squares
    else:
        centered = target - target.mean()
        explained = (finite.T @ centered) ** 2 / (centered @ centered)
    is_dense = np.bincount(matrix.indices, minlength=column_count) > row_count / 2
    is_explained = (total > 0) & (explained > SCREENED_FRACTION * total)
    return np.flatnonzero(is_dense | is_explained).tolist()


def compute_explained_variance(
    column: Column, values: Array, target: Array, is_classification: bool
) -> float:
    """Return the fraction of `target`'s variance that `values` explain, as an adjusted R²."""
    indices = _select_sample_indices(len(values))
    x, y = np.nan_to_num(values[indices], nan=-np.inf), target[indices]
    distinct, bins = np.unique(x, return_inverse=True)
    if column.kind != "category" and len(distinct) > BIN_COUNT:
        ranks = np.searchsorted(np.sort(x), x)
        _, bins = np.unique(ranks * BIN_COUNT // len(x), return_inverse=True)
    sizes = np.bincount(bins)
    if is_classification:
        cells, counts = np.unique(bins + len(sizes) * y.astype(int), return_counts=True)
        within_squares = len(y) - (counts**2 / sizes[cells % len(sizes)]).sum()
        total_squares = len(y) - (np.bincount(y.astype(int)) ** 2).sum() / len(y)
    else:
        y = y - y.mean()
        total_squares = (y**2).sum()
        within_squares = total_squares - (np.bincount(bins, y) ** 2 / sizes).sum()
    if not total_squares or len(sizes) > len(y) / 2:
        return 0.0
    return float(1 - within_squares / (len(y) - len(sizes)) / (total_squares / (len(y) - 1)))


def is_lag(column: Column, values: Array, target: Array) -> bool:
    """Return True if `values` follow the target of earlier rows, as a lag or rolling mean does.

    A leak correlates with the target of the same row. First differences are compared, because a
    trend makes the levels correlate at every lag.
    """
    head = values[:SAMPLE_ROW_COUNT], target[:SAMPLE_ROW_COUNT]
    if _is_unshifted_weighted_mean(*head) or _is_unshifted_simple_mean(*head):
        return False
    if LAG_NAME.search(column.name):
        return True
    x, y = (_rank_differences(series[:LAG_SEARCH_ROW_COUNT]) for series in (values, target))
    lags, fft_size = np.arange(len(x) // 4), 2 * len(x)
    products = np.fft.irfft(np.fft.rfft(x, fft_size) * np.fft.rfft(y, fft_size).conj())[lags]
    covariances = products / (len(x) - lags)
    noise = x.std() * y.std() / np.sqrt(len(x))
    return bool(covariances[1:].max() > max(covariances[0], LAG_Z_THRESHOLD * noise))


def describe_strong_predictors(
    predictors: list[tuple[Column, Array]], target: Array, are_rows_shuffled: bool
) -> Iterator[str]:
    """Yield notes about `predictors`, each of which explains most of `target` on its own."""
    lag_names = []
    leak_names = []
    for column, values in predictors:
        # A date with no missing value that explains the target shows only a trend.
        is_trend = column.kind == "date" and not np.isnan(values).any()
        if is_lag(column, values, target):
            lag_names.append(column.name)
        elif not is_trend:
            leak_names.append(column.name)
    if leak_names:
        prefix = "each of " if len(leak_names) > 1 else ""
        yield (
            f"Possible leak: {prefix}{format_names(leak_names, 5)} alone "
            f"explains over {LEAK_THRESHOLD_FRACTION:.0%} of the target's variance. If a column "
            "will not be known when you predict, leave it out with --drop. If it will, --keep "
            "hides this note."
        )
    if lag_names and are_rows_shuffled:
        yield (
            f"Earlier values of the target seem to be in {format_names(lag_names, 5)}. Shuffled "
            "folds overestimate a forecast's accuracy, so validate in time order with "
            "--time-column COLUMN."
        )


def find_sentinel_value(column: Column, values: Array) -> int | None:
    """Return a frequent outlier such as -999 that probably means missing, or None."""
    sample = values[_select_sample_indices(len(values))]
    sample = sample[np.isfinite(sample)]
    if column.kind != "number" or not len(sample):
        return None
    for extreme in {sample.min(), sample.max()} & set(SENTINELS):
        other_values = sample[sample != extreme]
        if (
            0 < len(other_values) < 0.995 * len(sample)
            and np.abs(other_values - extreme).min() > abs(extreme) / 2
        ):
            return int(extreme)
    return None


def suggest_validation_options(column: Column, values: Array) -> Iterator[str]:
    """Yield a note if `column` suggests that shuffled folds would separate dependent rows."""
    if column.kind == "date":
        steps = np.diff(values[~np.isnan(values)])
        if steps.any() and max((steps >= 0).mean(), (steps <= 0).mean()) > 0.99:
            yield (
                f"The rows are in the order of {column.name!r}, but validation shuffles them. If "
                f"the model is to predict later dates, add --time-column {column.name!r}."
            )
    elif ID_NAME.search(column.name) and 10 <= len(np.unique(values)) < 0.9 * len(values):
        yield (
            f"Several rows share each {column.name!r}. If the model is to predict for ones that "
            f"it has not seen, add --group {column.name!r}, so that validation does the same."
        )


def _is_unshifted_weighted_mean(values: Array, target: Array) -> bool:
    """Return True if `values` are a weighted rolling mean that includes the current target."""
    indices = np.flatnonzero(np.isfinite(values[MAX_WINDOW_SIZE:])) + MAX_WINDOW_SIZE
    if len(indices) < 3 * MAX_WINDOW_SIZE:
        return False
    x = values[indices].astype(float)
    windows = target[indices[:, None] - np.arange(MAX_WINDOW_SIZE + 1)]
    error_with_current, error_without_current = (
        np.var(x - regressors @ np.linalg.lstsq(regressors, x, rcond=None)[0])
        for regressors in (windows.astype(float), windows[:, 1:].astype(float))
    )
    return bool(error_without_current > 100 * error_with_current + 1e-9 * x.var())


def _is_unshifted_simple_mean(values: Array, target: Array) -> bool:
    """Return True if `values` are an unweighted rolling mean that includes the current target.

    The window's sum changes by the value that enters it minus the value that leaves it.
    """
    window_sizes = np.arange(2, len(values) // 2)
    changes = np.diff(values.astype(float), prepend=np.nan)
    is_in_second_half = np.arange(len(values)) >= len(values) // 2
    indices: Array = np.flatnonzero(np.isfinite(changes) & is_in_second_half)
    if len(indices) < 3 * MAX_WINDOW_SIZE:
        return False
    indices = indices[:: len(indices) // (3 * MAX_WINDOW_SIZE), None]
    unshifted = target[indices] - target[indices - window_sizes]
    shifted = target[indices - 1] - target[indices - 1 - window_sizes]
    observed = window_sizes * changes[indices]

    def compute_min_error(residuals: Array) -> float:
        # The median ignores the rows at group boundaries.
        return float(np.median(np.abs(residuals), axis=0).min())

    reference_error = min(compute_min_error(observed - shifted), compute_min_error(unshifted))
    return reference_error > 10 * compute_min_error(observed - unshifted)


def _rank_differences(series: Array) -> Array:
    """Return centred ranks of the first differences, which limit jumps between groups."""
    changes = np.nan_to_num(np.diff(series))
    _, inverse, counts = np.unique(changes, return_inverse=True, return_counts=True)
    return np.take((np.cumsum(counts) - counts / 2) / len(changes) - 0.5, inverse)


def _select_sample_indices(row_count: int) -> Array:
    if row_count <= SAMPLE_ROW_COUNT:
        return np.arange(row_count)
    # With multiples of a large prime, every prefix covers all parts of a sorted table.
    return np.arange(SAMPLE_ROW_COUNT) * 15_485_863 % row_count
