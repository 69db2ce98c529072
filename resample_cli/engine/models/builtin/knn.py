"""k-nearest neighbors, with every k from one search.

Equidistant rows are averaged over the remaining ranks, so the order of the rows never matters. A tied vote goes to the
class whose neighbors are nearer, then to the class that comes first in the file.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from resample_cli.columns import Array, Column, Rows, count_rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.fit_warnings import build_constant_warning
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import (
    Candidate,
    CandidateGrid,
    FastPath,
    FittedModel,
    GridRequest,
    ModelSpec,
    Predictions,
    Predictor,
    TrainingData,
)
from resample_cli.engine.models.coded_neighbors import CodedNeighborAggregator, RareLevels
from resample_cli.engine.models.neighbors import FoldMembership, NeighborAggregator, QueryFolds
from resample_cli.engine.numerics.chunks import CACHE_FLOATS, split_rows
from resample_cli.engine.numerics.linalg import CANCELLATION_THRESHOLD, estimate_median
from resample_cli.engine.numerics.neighbors import find_distinct_points, sort_for_locality
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import format_count

_DEFAULT_NEIGHBORS = 5
_MAX_FOLD_PROPORTION = 0.3  # of the rows; a larger one is refitted
_MAX_UNPROBED_SEARCHES = 1 / 4  # of the rows; a fold that may need more is first probed for clustering
_PROBE_COUNT = 64
_PROPORTION_DIGITS, _PROXIMITY_DIGITS = 12, 9  # votes that agree to these decimals are tied


class KnnFit(FittedModel):
    """A search structure over the standardized training rows, which predicts for each k in `neighbors`."""

    def __init__(
        self, training_data: TrainingData, rows: Rows, design: DesignMatrixSpec, neighbors: Sequence[int]
    ) -> None:
        super().__init__(training_data, rows)
        row_count = count_rows(rows)
        self.failure_reasons = {
            index: f"{format_count(row_count, 'row')} can't supply {k:,} neighbours"
            for index, k in enumerate(neighbors)
            if k > row_count
        }
        self.neighbors = np.array([k if k <= row_count else 1 for k in neighbors])
        self.max_k = int(self.neighbors.max())
        self.rare_levels = RareLevels(design, training_data.predictors, self.backend)
        self.encoding = self.rare_levels.dense_design.build_encoding(
            training_data.predictors, self.backend, all_levels=True
        )
        columns = self._compute_columns(training_data.predictors, rows)
        self.is_varying = columns.min(axis=1) < columns.max(axis=1)
        self.warnings = [
            build_constant_warning(self.encoding.names[index]) for index in np.flatnonzero(~self.is_varying)
        ]
        if not (self.is_varying.any() or self.rare_levels.predictor_count):
            self.failure_reasons = dict.fromkeys(range(len(neighbors)), "no predictor varies in the training rows")
            return
        points = columns[self.is_varying].T
        self.center, self.scale = points.mean(axis=0), points.std(axis=0)
        first_rows, self.point_of_row = find_distinct_points(
            self.rare_levels.append_codes(points, training_data.predictors, rows)
        )
        points = (points[first_rows] - self.center) / self.scale

        # Each row's votes: its centered y, or an indicator of its class.
        y = training_data.y.values[rows]
        self.y_center = 0.0 if training_data.y.levels else estimate_median(y)
        self.votes = (
            np.equal.outer(np.arange(len(training_data.y.levels)), y)
            if training_data.y.levels
            else (y - self.y_center)[None]
        )
        self.aggregator: NeighborAggregator
        if self.rare_levels.predictor_count:
            point_rows = np.arange(training_data.row_count)[rows][first_rows]
            points = self.rare_levels.append_codes(points, training_data.predictors, point_rows)
            self.aggregator = CodedNeighborAggregator(
                points, self.point_of_row, self.votes, self.max_k, self.rare_levels
            )
        else:
            points, positions = sort_for_locality(points)
            self.point_of_row = positions[self.point_of_row]
            self.aggregator = NeighborAggregator(points, self.point_of_row, self.votes, self.max_k)
        self.first_rows = self.votes.argmax(axis=1)[:, None]  # of each class
        self._has_all_rows = isinstance(rows, slice) and row_count == training_data.row_count
        self.floats_per_row = (self.max_k + 2) * (len(self.votes) + 1)

    def _compute_columns(self, predictors: Sequence[Column], rows: Rows) -> Array:
        return self.rare_levels.append_dummies(self.encoding.compute_columns(predictors, rows), predictors, rows)

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        centered = self._predict_centered(predictors, rows)
        return centered if self.data.y.levels else Predictions(self.y_center + centered.values)

    def predict_observed(self, data: ColumnSet, rows: Array) -> Predictions:
        if not self._has_all_rows:
            return self._convert_to_residuals(self._predict_centered(self.data.predictors, rows), rows)
        points, inverse = np.unique(self.point_of_row[rows], return_inverse=True)
        ranked_votes = self.aggregator.aggregate_at_points(points, None)
        return self._convert_to_residuals(self._combine_votes(ranked_votes, inverse, self.first_rows), rows)

    def count_parameters(self, candidate: int) -> float:
        """Return the effective number of parameters, n / k."""
        return count_rows(self.rows) / int(self.neighbors[candidate])

    def build_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath | None:
        """Search among all rows, drop each row's fold, and rank the rest as that training set standardizes them."""
        row_count = splits.row_count
        max_fold_size = min(row_count * _MAX_FOLD_PROPORTION, row_count - self.max_k)
        if splits.train_ends is not None or splits.fold_sizes.min() > max_fold_size:
            return None
        if self.rare_levels.predictor_count and not splits.is_leave_one_out:  # a fold rescales rare levels too much
            return None
        fold_of_row = np.full(row_count, -1)
        fold_of_row[splits.all_test_rows] = splits.get_test_row_folds()
        if np.count_nonzero(fold_of_row >= 0) < splits.test_row_count:  # overlapping folds
            return None
        membership = FoldMembership(fold_of_row, self.point_of_row, self.votes)
        # Where a fold holds the first row of a class, its split breaks ties by the first row outside it.
        first_folds = fold_of_row[self.first_rows]
        next_rows = np.logical_and(self.votes, fold_of_row != first_folds).argmax(axis=1)[:, None]

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            points = self.point_of_row[splits.get_test_rows(folds)]
            retained_variance = self._compute_retained_variance(points)
            is_reliable = (retained_variance.min(axis=1, initial=1) > CANCELLATION_THRESHOLD) & (
                points.shape[1] <= max_fold_size
            )
            is_reliable &= self._is_faster_than_refit(points, retained_variance, membership, folds)
            rare_codes = self.rare_levels.get_codes(self.aggregator.points[points[:, 0]])
            is_reliable &= (self.rare_levels.counts[rare_codes] != 1).all(axis=1)
            column_weights = np.where(is_reliable[:, None], 1 / retained_variance, 1)
            first_rows = np.where(first_folds == folds, next_rows, self.first_rows)

            def predict(data: ColumnSet, rows: Array) -> Predictions:
                cells = self.point_of_row[rows] + row_count * np.arange(len(folds))[:, None]
                cells, inverse = np.unique(cells, return_inverse=True)
                fold_positions, query_points = np.divmod(cells, row_count)
                ranked_votes = self.aggregator.aggregate_at_points(
                    query_points,
                    QueryFolds(membership, folds[fold_positions], column_weights[fold_positions], points.shape[1]),
                )
                return self._convert_to_residuals(
                    self._combine_votes(ranked_votes, inverse, first_rows[:, fold_positions]), rows
                )

            return is_reliable, predict

        return FastPath(
            fit_folds, lambda fold_size: CACHE_FLOATS // (max(self.floats_per_row, len(self.scale)) * fold_size)
        )

    def _compute_retained_variance(self, points: Array) -> Array:
        """Return the proportion (folds, columns) of each sum of squares that remains without `points` (folds, rows)."""
        row_count, test_points = (
            count_rows(self.rows),
            self.aggregator.points.take(points, axis=0)[..., : len(self.scale)],
        )
        squares = np.einsum("frc,frc->fc", test_points, test_points) + np.einsum("frc->fc", test_points) ** 2 / (
            row_count - points.shape[1]
        )
        retained_variance: Array = 1 - squares / row_count
        return retained_variance

    def _is_faster_than_refit(
        self, points: Array, retained_variance: Array, membership: FoldMembership, folds: Array
    ) -> Array:
        """Return False for folds that change the scales so much, or fill so large a region, that searches grow long."""
        row_count, fold_size, cache = count_rows(self.rows), points.shape[1], self.aggregator.neighbor_cache
        volume_ratios = np.sqrt(retained_variance.max(axis=1, keepdims=True, initial=0) / retained_variance).prod(
            axis=1
        )
        is_faster: Array = fold_size * np.minimum(cache.neighbor_count * (volume_ratios - 1), row_count) <= row_count
        if (
            fold_size > 1
            and fold_size * len(split_rows(slice(0, fold_size), self.floats_per_row))
            > _MAX_UNPROBED_SEARCHES * row_count
        ):
            neighbors, _ = cache.get_neighbors(points[:, :: fold_size // _PROBE_COUNT + 1].ravel())
            neighbor_folds = membership.fold_of_point[neighbors[:, 1:]].reshape(len(folds), -1)
            is_faster &= (neighbor_folds == folds[:, None]).sum(axis=1) <= neighbor_folds.shape[1] / 2
        return is_faster

    def _predict_centered(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        points = (self._compute_columns(predictors, rows.ravel())[self.is_varying].T - self.center) / self.scale
        ranked_votes = self.aggregator.aggregate_at_queries(
            self.rare_levels.append_codes(points, predictors, rows.ravel())
        )
        return self._combine_votes(ranked_votes, np.arange(rows.size).reshape(rows.shape), self.first_rows)

    def _convert_to_residuals(self, centered: Predictions, rows: Array) -> Predictions:
        if self.data.y.levels:
            return centered
        return Predictions.from_residuals(self.data.y.values[rows] - self.y_center - centered.values)

    def _combine_votes(self, ranked_votes: Array, query_of_row: Array, first_rows: Array) -> Predictions:
        """Return the predictions, minus `y_center`. `first_rows` has shape (classes, queries)."""
        cumulative_votes = np.cumsum(ranked_votes, axis=2)
        means = (cumulative_votes[..., self.neighbors - 1] / self.neighbors).mT
        if not self.data.y.levels:
            return Predictions(means[0].take(query_of_row, axis=1))
        proportions = means.round(_PROPORTION_DIGITS)
        proximity = np.cumsum(cumulative_votes, axis=2)[..., self.neighbors - 1].round(_PROXIMITY_DIGITS).mT
        tie_scores = np.where(proportions == proportions.max(axis=0), proximity, -1)
        winners = np.where(tie_scores == tie_scores.max(axis=0), first_rows[:, None], np.inf).argmin(axis=0)
        return Predictions(winners.take(query_of_row, axis=1), np.log(proportions).take(query_of_row, axis=2))


def _build_grids(request: GridRequest) -> list[CandidateGrid]:
    neighbors = request.tuning.get("neighbors", [_DEFAULT_NEIGHBORS])
    return [
        CandidateGrid(
            [Candidate.from_design("knn", design, neighbors=k) for k in neighbors],
            partial(KnnFit, design=design, neighbors=neighbors),
        )
        for design in request.designs
    ]


MODEL_SPEC = ModelSpec(_build_grids, ("neighbors",), supports_regression=True)
