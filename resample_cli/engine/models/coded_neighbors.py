"""kNN's distances for categorical predictors with many levels, without a dummy variable for each rare level.

The standardized dummy variable of a level of proportion p has the weight w = 1 / p(1 − p) in a squared distance. Rows
of different levels a and b are w(a) + w(b) apart. So among the points that share no rare level with a query, the rare
levels add only a constant for each point, which is one more coordinate. The few points that share one are compared
directly.

A point or a query is a row of standardized columns, followed by one rare code for each predictor.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column, Rows, sort_rows_by_code
from resample_cli.engine.backend import Backend
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.design_matrix.split_design import find_coded_factors
from resample_cli.engine.models.neighbors import NeighborAggregator, QueryFolds
from resample_cli.engine.numerics.chunks import split_for_cache

_MAX_RARE_PROPORTION = 1 / 32
_MIN_RARE_LEVELS = 20  # in a predictor; with fewer, dummy variables are as fast
_FREQUENT, _UNSEEN = 0, 1  # the rare codes of levels that are not rare
_PRODUCT_ROUNDING = 1e-13  # of a squared distance from a matrix product, relative to the squared norms


class RareLevels:
    """The rare levels of the training rows, numbered across predictors. `dense_design` lacks those predictors.

    `counts`, `weights` and `projections` are indexed by rare code. A projection is p w, the product of a level's
    standardized dummy variables with their means, which an unseen level gets.
    """

    def __init__(self, design: DesignMatrixSpec, predictors: Sequence[Column], backend: Backend) -> None:
        self.row_count, terms = backend.row_count, list(design.get_terms(predictors))
        self._tables: list[tuple[int, Array, Array]] = []  # a predictor, its levels' rare codes and proportions
        self.counts = np.zeros(2)
        for factor in find_coded_factors(design, predictors, limits.MAX_ENCODED_COLUMNS):
            counts = backend.count_levels(predictors[factor.predictor])
            rare = np.flatnonzero((counts > 0) & (counts < _MAX_RARE_PROPORTION * self.row_count))
            if len(rare) >= _MIN_RARE_LEVELS:
                rare_codes = np.where(counts, _FREQUENT, _UNSEEN)
                rare_codes[rare] = len(self.counts) + np.arange(len(rare))
                self.counts = np.append(self.counts, counts[rare])
                self._tables.append((factor.predictor, rare_codes, counts / self.row_count))
                terms.remove((factor,))
        self.predictor_count = len(self._tables)
        self.dense_design = replace(design, formula_terms=terms) if self._tables else design
        proportions = self.counts / self.row_count
        self.weights = np.divide(
            1, proportions * (1 - proportions), out=np.zeros(len(proportions)), where=proportions > 0
        )
        self.projections = proportions * self.weights
        # For each predictor, the squared norm of its rare dummy variables' means.
        self.mean_squares = np.array([(proportions * self.projections)[codes].sum() for _, codes, _ in self._tables])

    def append_dummies(self, columns: Array, predictors: Sequence[Column], rows: Rows) -> Array:
        """Return `columns` (columns, rows) and the frequent levels' dummy variables. An unseen level gets the means."""
        blocks = [columns]
        for index, rare_codes, proportions in self._tables:
            codes, frequent = predictors[index].values[rows], np.flatnonzero(rare_codes == _FREQUENT)[:, None]
            blocks.append(np.where(rare_codes[codes] == _UNSEEN, proportions[frequent], frequent == codes))
        return np.vstack(blocks) if self._tables else columns

    def append_codes(self, points: Array, predictors: Sequence[Column], rows: Rows) -> Array:
        """Return `points` (rows, columns) followed by their rare codes."""
        codes = [rare_codes[predictors[index].values[rows]] for index, rare_codes, _ in self._tables]
        return np.column_stack([points, *codes]) if codes else points

    def get_codes(self, points: Array) -> Array:
        """Return the rare codes (..., predictors) of `points`."""
        return points[..., points.shape[-1] - self.predictor_count :].astype(np.intp)

    def compute_loo_weights(self, has_level: bool) -> Array:
        """Return `weights` without one row, which `has_level` or not, on the scale of `QueryFolds.column_weights`."""
        counts, row_count = self.counts - has_level, self.row_count - 1
        squares = counts * (row_count - counts) / row_count
        return np.divide(self.row_count, squares, out=np.zeros(len(counts)), where=counts > 0)


class CodedNeighborAggregator(NeighborAggregator):
    """Aggregates the neighbors of points with rare codes. Each fold of a `QueryFolds` must be a single row."""

    def __init__(self, points: Array, point_of_row: Array, votes: Array, max_k: int, levels: RareLevels) -> None:
        self.levels, self.codes = levels, levels.get_codes(points)
        self.dense = np.ascontiguousarray(points[:, : -levels.predictor_count])
        self._loo_weights = levels.compute_loo_weights(True), levels.compute_loo_weights(False)
        self._sorted_points = [sort_rows_by_code(codes, len(levels.counts)) for codes in self.codes.T]
        projections = levels.projections[self.codes]
        remainders = np.sqrt((levels.weights[self.codes] - projections**2).sum(axis=1))
        # A query is (dense, 1 for each unseen level, 0) in these coordinates.
        super().__init__(np.column_stack([self.dense, projections, remainders]), point_of_row, votes, max_k)
        self._coordinates, self.points = self.points, points
        self._squared_norms = np.vecdot(self._coordinates, self._coordinates)

    def aggregate_at_points(self, points: Array, query_folds: QueryFolds | None) -> Array:
        queries = self.points[points]
        return self._aggregate(queries, query_folds, *self._find_neighbors(queries, query_folds, self.max_k + 2))

    def _compute_distances(self, queries: Array, query_folds: QueryFolds | None, neighbors: Array) -> Array:
        levels, dense_count = self.levels, self.dense.shape[1]
        query_weights, point_weights = self._loo_weights if query_folds else (levels.weights, levels.weights)
        squares = np.empty(neighbors.shape)
        for chunk in split_for_cache(len(neighbors), 2 * neighbors.shape[1] * queries.shape[1]):
            offsets = self.dense.take(neighbors[chunk], axis=0) - queries[chunk, None, :dense_count]
            column_weights = query_folds.column_weights[chunk] if query_folds else np.ones(dense_count)
            query_codes, codes = levels.get_codes(queries[chunk, None]), self.codes[neighbors[chunk]]
            terms = (query_codes != codes) * (query_weights[query_codes] + point_weights[codes])
            terms += (query_codes == _UNSEEN) * (levels.mean_squares - 2 * levels.projections[codes])
            squares[chunk] = np.matvec(np.square(offsets, out=offsets), column_weights) + terms.sum(axis=2)
        return np.sqrt(squares)

    def _find_neighbors(
        self, queries: Array, query_folds: QueryFolds | None, neighbor_count: int
    ) -> tuple[Array, Array]:
        """Rank by lower bounds, which count only a fold's change to the weights of its own rare levels."""
        count, codes = min(neighbor_count, len(self.points)), self.levels.get_codes(queries)
        self_weights = (self._loo_weights[0] if query_folds else self.levels.weights)[codes]
        is_unseen = codes == _UNSEEN
        coordinates = np.column_stack([queries[:, : self.dense.shape[1]], is_unseen, np.zeros(len(queries))])
        savings = self_weights + self.levels.weights[codes]  # in the squared distance to a point of the same level
        distances, neighbors = self.search.find_nearest(coordinates, count)
        squares = distances**2 - ((self.codes[neighbors] == codes[:, None]) * savings[:, None]).sum(axis=2)
        for predictor, (points, bounds) in enumerate(self._sorted_points):
            order, query_bounds = sort_rows_by_code(codes[:, predictor], len(bounds) - 1)
            for code in np.unique(codes[codes[:, predictor] > _UNSEEN, predictor]).tolist():
                level_points = points[bounds[code] : bounds[code + 1]]
                level_queries = order[query_bounds[code] : query_bounds[code + 1]]
                for chunk in split_for_cache(len(level_queries), 2 * len(level_points)):
                    subset = level_queries[chunk]
                    level_squares = self._compute_squares(
                        coordinates[subset], codes[subset], savings[subset], level_points
                    )
                    is_repeated = self.codes[neighbors[subset], predictor] == code
                    merged = np.hstack([np.where(is_repeated, np.inf, squares[subset]), level_squares])
                    nearest = merged.argpartition(count - 1, axis=1)[:, :count]
                    squares[subset] = np.take_along_axis(merged, nearest, 1)
                    neighbors[subset] = np.where(
                        nearest < count,
                        np.take_along_axis(neighbors[subset], nearest.clip(max=count - 1), 1),
                        level_points[(nearest - count).clip(0)],
                    )
        constants = self_weights.sum(axis=1) + is_unseen @ (self.levels.mean_squares - 1)
        rounding = _PRODUCT_ROUNDING * (np.vecdot(coordinates, coordinates) + savings.sum(axis=1))
        radii = np.sqrt(np.maximum(squares.max(axis=1) + constants - rounding, 0))
        order = self._compute_distances(queries, query_folds, neighbors).argsort(axis=1)
        return np.take_along_axis(neighbors, order, 1), radii

    def _compute_squares(self, coordinates: Array, codes: Array, savings: Array, points: Array) -> Array:
        """Return the squared distances (queries, points), up to a constant for each query."""
        squares: Array = -2 * coordinates @ self._coordinates[points].T
        squares += self._squared_norms[points] + np.vecdot(coordinates, coordinates)[:, None]
        for query_codes, point_codes, saving in zip(codes.T, self.codes[points].T, savings.T, strict=True):
            squares -= (query_codes[:, None] == point_codes) * saving[:, None]
        return squares
