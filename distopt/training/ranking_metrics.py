"""NDCG and MAP, averaged over all orders of the rows that have equal scores.

LightGBM's own metrics break ties by row order. The closed forms are from McSherry and Najork,
"Computing information retrieval performance measures efficiently in the presence of tied scores"
(2008). As in LightGBM, a query without a relevant row scores 1.
"""

import numpy as np

from distopt.data.arrays import Array, Rows
from distopt.schemas import Params


class _Ranking:
    """Rows sorted by query, then by descending score. A tie group has one query and one score."""

    def __init__(self, scores: Array, query_sizes: Array, cutoff: int) -> None:
        self.cutoff = cutoff
        self.query_starts = np.cumsum(query_sizes) - query_sizes
        self.query_indices = np.repeat(np.arange(len(query_sizes)), query_sizes)
        self.ranks = np.arange(len(scores)) - self.query_starts[self.query_indices]
        self.sort_order = self.sort_within_queries(scores)
        sorted_scores = scores[self.sort_order]
        starts_group = self.ranks == 0
        starts_group[1:] |= sorted_scores[1:] != sorted_scores[:-1]
        self.group_starts = np.flatnonzero(starts_group)
        self.group_indices = np.cumsum(starts_group) - 1
        self.group_sizes = np.diff(self.group_starts, append=len(scores))

    def sort_within_queries(self, values: Array) -> Array:
        """Return the row indices by query, then by descending value; faster than `np.lexsort`."""
        sort_order = np.argsort(-values)
        row_count = len(values)
        return sort_order[
            np.sort(self.query_indices[sort_order] * row_count + np.arange(row_count)) % row_count
        ]

    def sum_by_query(self, values: Array) -> Array:
        return np.add.reduceat(values, self.query_starts)

    def sum_by_tie_group(self, values: Array) -> Array:
        return np.add.reduceat(values, self.group_starts)


def compute_ranking_metric(metric: str, scores: Array, rows: Rows, params: Params) -> float:
    """Return the weighted mean over queries of `metric`, which is `ndcg@K` or `map@K`."""
    name, _, cutoff = metric.partition("@")
    query_sizes = rows.query_sizes
    assert query_sizes is not None
    ranking = _Ranking(scores, query_sizes, int(cutoff))
    if name == "ndcg":
        totals, maxima = _compute_dcg(ranking, _get_gains(rows.labels, params))
    else:
        totals, maxima = _compute_precision_sums(ranking, rows.labels > 0)
    values = np.divide(totals, maxima, out=np.ones(len(totals)), where=maxima > 0)
    return float(np.average(values, weights=compute_query_weights(rows)))


def compute_query_weights(rows: Rows) -> Array | None:
    """Return each query's mean row weight, which is LightGBM's definition of its weight."""
    if rows.weights is None or (query_sizes := rows.query_sizes) is None:
        return None
    query_starts = np.cumsum(query_sizes) - query_sizes
    return np.asarray(np.add.reduceat(rows.weights, query_starts) / query_sizes)


def _get_gains(labels: Array, params: Params) -> Array:
    if (gains := params.get("label_gain")) is None:
        return np.asarray(np.exp2(labels) - 1)
    gains = gains.split(",") if isinstance(gains, str) else gains
    return np.asarray(np.array(gains, float)[labels.astype(int)])


def _compute_dcg(ranking: _Ranking, gains: Array) -> tuple[Array, Array]:
    """Return each query's expected DCG, and its ideal DCG."""
    discounts = np.where(ranking.ranks < ranking.cutoff, 1 / np.log2(ranking.ranks + 2), 0)
    mean_gains = ranking.sum_by_tie_group(gains[ranking.sort_order]) / ranking.group_sizes
    return (
        ranking.sum_by_query(mean_gains[ranking.group_indices] * discounts),
        ranking.sum_by_query(gains[ranking.sort_within_queries(gains)] * discounts),
    )


def _compute_precision_sums(ranking: _Ranking, is_relevant: Array) -> tuple[Array, Array]:
    """Return each query's expected sum of precisions at its relevant rows, and its maximum."""
    hits = is_relevant[ranking.sort_order].astype(float)
    earlier_hits = np.cumsum(hits) - hits
    earlier_hits -= earlier_hits[ranking.query_starts][ranking.query_indices]
    group_start = ranking.group_starts[ranking.group_indices]
    group_size = ranking.group_sizes[ranking.group_indices]
    group_hits = ranking.sum_by_tie_group(hits)[ranking.group_indices]
    # Given that a row is relevant, the other hits of its tie group are spread uniformly.
    index_in_group = np.arange(len(hits)) - group_start
    tied_hits = index_in_group * (group_hits - 1) / np.maximum(1, group_size - 1)
    precisions = (earlier_hits[group_start] + tied_hits + 1) / (ranking.ranks + 1)
    terms = np.where(ranking.ranks < ranking.cutoff, precisions * group_hits / group_size, 0)
    return ranking.sum_by_query(terms), np.minimum(ranking.sum_by_query(hits), ranking.cutoff)
