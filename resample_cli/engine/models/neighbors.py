"""Aggregation of each query's nearest neighbors for kNN, with ties averaged and test rows excluded.

Rows with equal predictors are one point. A row's votes are its response, or one indicator for each class.
"""

from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.numerics.neighbors import NeighborCache, build_search

_TIE_RATIO = 1 + 1e-9  # the largest ratio of two distances that are tied
_SEVERAL_FOLDS = -2  # the fold of a point whose rows are in several
_MIN_FOLD_SEARCH_SIZE = 2048  # queries × neighbors, from which a fold gets a search of its own
_MAX_BALL_PROPORTION = 1 / 4  # of the points; above it, a search among all of them is as fast
_QUERIES_PER_NEIGHBOR = 8  # roughly how many of a fold's queries find the same point


class FoldMembership:
    """The fold of each point and, for points in several folds, the rows and votes that each fold has."""

    def __init__(self, fold_of_row: Array, point_of_row: Array, votes: Array) -> None:
        self.fold_of_point = np.empty(point_of_row.max() + 1, np.int32)
        self.fold_of_point[point_of_row] = fold_of_row
        self.fold_of_point[point_of_row[self.fold_of_point[point_of_row] != fold_of_row]] = _SEVERAL_FOLDS
        rows = np.flatnonzero(self.fold_of_point[point_of_row] == _SEVERAL_FOLDS)
        self.cells, cell_of_row = np.unique(
            self._encode_cells(fold_of_row[rows], point_of_row[rows]), return_inverse=True
        )
        self.counts, self.totals = _sum_votes(cell_of_row, votes[:, rows])

    def _encode_cells(self, folds: Array, points: Array) -> Array:
        cells: Array = folds * len(self.fold_of_point) + points
        return cells

    def subtract_test_rows(self, counts: Array, totals: Array, neighbors: Array, folds: Array) -> None:
        """Subtract in place, for `neighbors` (queries, points) in several folds, the rows of each query's fold."""
        cells = self._encode_cells(folds[:, None], neighbors)
        positions = self.cells.searchsorted(cells).clip(max=len(self.cells) - 1)
        is_match = self.cells[positions] == cells
        counts[is_match] -= self.counts[positions[is_match]]
        totals[:, is_match] -= self.totals[:, positions[is_match]]


class QueryFolds(NamedTuple):
    """The fold of each query. The queries of one fold are consecutive."""

    membership: FoldMembership
    folds: Array
    column_weights: Array  # (queries, columns): the factors on squared offsets, from standardizing without the fold
    size: int  # of a fold

    def take(self, subset: Array | slice) -> "QueryFolds":
        """Return the folds of some of the queries."""
        return self._replace(folds=self.folds[subset], column_weights=self.column_weights[subset])


class NeighborAggregator:
    """Finds the votes of up to `max_k` nearest rows. `votes` has shape (votes, rows)."""

    def __init__(self, points: Array, point_of_row: Array, votes: Array, max_k: int) -> None:
        self.points, self.max_k, self.search = points, max_k, build_search(points)
        self.counts, self.totals = _sum_votes(point_of_row, votes)
        # With spare neighbors to replace test rows, so that one search serves the training error and every split.
        self.neighbor_cache = NeighborCache(self.search, min(max_k + max_k // 5 + 3, len(points)))

    def aggregate_at_queries(self, queries: Array) -> Array:
        """Return the votes of each query's neighbor of each rank, of shape (votes, queries, max_k)."""
        return self._aggregate(queries, None, *self._find_neighbors(queries, None, self.max_k + 1))

    def aggregate_at_points(self, points: Array, query_folds: QueryFolds | None) -> Array:
        """Return the same for the `points` with these indices, excluding each one's fold if `query_folds` is set."""
        neighbors, radii = self.neighbor_cache.get_neighbors(points)
        return self._aggregate(
            self.points.take(points, axis=0), query_folds, neighbors, _bound_scaled_distances(radii, query_folds)
        )

    def _aggregate(self, queries: Array, query_folds: QueryFolds | None, neighbors: Array, radii: Array) -> Array:
        """Rank `neighbors`, which include every point within `radii`, and widen the search where they are too few."""
        neighbor_count, distances = neighbors.shape[1], self._compute_distances(queries, query_folds, neighbors)
        if query_folds:
            distances[query_folds.membership.fold_of_point.take(neighbors) == query_folds.folds[:, None]] = np.inf
            order = distances.argsort(axis=1) + neighbor_count * np.arange(len(neighbors))[:, None]
            distances, neighbors = distances.take(order), neighbors.take(order)
        counts, totals = self.counts.take(neighbors), self.totals.take(neighbors, axis=1)
        if query_folds and len(query_folds.membership.cells):
            query_folds.membership.subtract_test_rows(counts, totals, neighbors, query_folds.folds)
        cumulative_counts = np.cumsum(counts, axis=1)
        last_needed = np.minimum((cumulative_counts < self.max_k).sum(axis=1), neighbor_count - 1)
        kth_distances = distances[np.arange(len(neighbors)), last_needed] * _TIE_RATIO
        is_complete = (cumulative_counts[:, -1] >= self.max_k) & (kth_distances < radii) | (
            neighbor_count == len(self.points)
        )
        ranked_votes = np.empty((len(totals), len(neighbors), self.max_k))
        if is_complete.any():
            used = np.s_[..., is_complete, : (distances <= kth_distances[:, None])[is_complete].any(axis=0).sum()]
            ranked_votes[:, is_complete] = _average_ties(
                distances[used], counts[used], cumulative_counts[used], totals[used], self.max_k
            )
        incomplete = np.flatnonzero(~is_complete)
        for chunk in split_for_cache(len(incomplete), neighbor_count * (len(totals) + 1)):
            subset = incomplete[chunk]
            subset_folds = query_folds and query_folds.take(subset)
            ranked_votes[:, subset] = self._aggregate(
                queries[subset], subset_folds, *self._find_neighbors(queries[subset], subset_folds, 2 * neighbor_count)
            )
        return ranked_votes

    def _compute_distances(self, queries: Array, query_folds: QueryFolds | None, neighbors: Array) -> Array:
        squares = np.empty(neighbors.shape)
        for chunk in split_for_cache(len(neighbors), 2 * neighbors.shape[1] * queries.shape[1]):
            offsets = self.points.take(neighbors[chunk], axis=0) - queries[chunk, None]
            column_weights = query_folds.column_weights[chunk] if query_folds else np.ones(queries.shape[1])
            squares[chunk] = np.matvec(np.square(offsets, out=offsets), column_weights)
        return np.sqrt(squares)

    def _find_neighbors(
        self, queries: Array, query_folds: QueryFolds | None, neighbor_count: int
    ) -> tuple[Array, Array]:
        """Return the indices (queries, neighbor_count) of near points, and the radii within which none is missing."""
        neighbor_count = min(neighbor_count, len(self.points))
        neighbors, radii = np.empty((len(queries), neighbor_count), np.intp), np.full(len(queries), np.nan)
        if query_folds:
            _, starts, counts = np.unique(query_folds.folds, return_index=True, return_counts=True)
            is_large = counts * neighbor_count >= max(_MIN_FOLD_SEARCH_SIZE, query_folds.size)
            for fold_queries in map(slice, starts[is_large], (starts + counts)[is_large]):
                if result := self._search_near_fold(
                    queries[fold_queries], query_folds.take(fold_queries), neighbor_count
                ):
                    neighbors[fold_queries], radii[fold_queries] = result
        if len(remaining := np.flatnonzero(np.isnan(radii))):
            distances, neighbors[remaining] = self.search.find_nearest(queries[remaining], neighbor_count)
            radii[remaining] = _bound_scaled_distances(distances[:, -1], query_folds and query_folds.take(remaining))
        return neighbors, radii

    def _search_near_fold(
        self, queries: Array, query_folds: QueryFolds, neighbor_count: int
    ) -> tuple[Array, Array] | None:
        """Search for one fold's queries among the other folds' points in a ball. Return None if it misses most."""
        ball_size = 2 * query_folds.size + len(queries) * neighbor_count // _QUERIES_PER_NEIGHBOR
        if ball_size > _MAX_BALL_PROPORTION * len(self.points):
            candidates, margins = np.arange(len(self.points)), np.full(len(queries), np.inf)
        else:
            center = queries.mean(axis=0, keepdims=True)
            [distances], [candidates] = self.search.find_nearest(center, ball_size)
            margins = distances[-1] / _TIE_RATIO - np.linalg.norm(queries - center, axis=1)
        candidates = candidates[query_folds.membership.fold_of_point[candidates] != query_folds.folds[0]]
        if len(candidates) < neighbor_count or (margins > 0).mean() < 0.5:
            return None
        scales = np.sqrt(query_folds.column_weights[0])
        fold_search = type(self.search)(self.points.take(candidates, axis=0) * scales)
        distances, neighbors = fold_search.find_nearest(queries * scales, neighbor_count)
        return candidates[neighbors], np.minimum(distances[:, -1], _bound_scaled_distances(margins, query_folds))


def _bound_scaled_distances(distances: Array, query_folds: QueryFolds | None) -> Array:
    """Return a lower bound on `distances` after each query's columns are rescaled."""
    return distances * np.sqrt(query_folds.column_weights.min(axis=1)) if query_folds else distances


def _sum_votes(point_of_row: Array, votes: Array) -> tuple[Array, Array]:
    """Return each point's row count, and the sums of its votes, of shape (votes, points)."""
    return np.bincount(point_of_row), np.array([np.bincount(point_of_row, vote) for vote in votes])


def _average_ties(distances: Array, counts: Array, cumulative_counts: Array, totals: Array, max_k: int) -> Array:
    """Give each rank the average votes of the run of equidistant points that occupies it."""
    starts_run = np.ones(distances.shape, bool)
    starts_run[:, 1:] = distances[:, 1:] > distances[:, :-1] * _TIE_RATIO
    if starts_run.all() and (counts == 1).all():
        return totals[..., :max_k]
    starts = np.flatnonzero(starts_run)
    run_counts = np.add.reduceat(counts.ravel(), starts)
    averages = np.add.reduceat(totals.reshape(len(totals), -1), starts, axis=1) / np.maximum(run_counts, 1)
    ranks_left = max_k - (cumulative_counts - counts).ravel()[starts]
    return np.repeat(averages, ranks_left.clip(0, run_counts), axis=1).reshape(len(totals), -1, max_k)
