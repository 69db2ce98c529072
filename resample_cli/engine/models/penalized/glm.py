"""Ridge and the lasso for two classes, more classes or counts."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.models.base import LOG_ODDS_TIE_TOLERANCE, FastPath, Predictions, Predictor
from resample_cli.engine.models.penalized.coded_columns import CodedColumns
from resample_cli.engine.models.penalized.path import BATCH_FLOATS, PathFit
from resample_cli.engine.models.penalized.response import GlmResponse
from resample_cli.engine.models.penalized.solvers.distributed_glm import (
    compute_derivative_sums,
    solve_glm_path_in_passes,
)
from resample_cli.engine.models.penalized.solvers.glm import solve_glm_path
from resample_cli.engine.models.penalized.solvers.glm_data import GlmData
from resample_cli.engine.models.penalized.solvers.glm_refits import DenseGlmData, GlmPathRefitter
from resample_cli.engine.models.penalized.solvers.penalty_grid import MIN_GLM_PENALTY
from resample_cli.engine.models.penalized.training_set import CenteredTrainingSet
from resample_cli.engine.numerics.glm.newton import is_series_cheaper
from resample_cli.engine.numerics.split_matrix import SplitMatrix
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import quote

# The fast path solves for every column at every step, and needs the training sets to have similar Hessians.
_MAX_FAST_PATH_COLUMNS = 100
_MIN_ROWS_PER_COLUMN = 10


class GlmPathFit(PathFit):
    """The fits at every one of `penalties`. `standardized_path` has shape (penalties, 1 + columns, equations).

    Distributed rows are fitted starting from `full_fit`, if that has the same columns and classes.
    """

    min_eigenvalue = MIN_GLM_PENALTY
    name: str

    def __init__(
        self, training_set: CenteredTrainingSet, penalties: Array, is_lasso: bool, full_fit: GlmPathFit | None
    ) -> None:
        self.training_set, self.penalties, self.is_lasso = training_set, penalties, is_lasso
        self.response = GlmResponse(training_set.data, training_set.rows, training_set.design)
        self.means, self.scales = (
            training_set.standardized.means[0, :-1].copy(),
            training_set.standardized.scales[0, :-1],
        )
        if training_set.dummies:  # the intercept has no penalty, so leaving them uncentered changes no fit
            self.means[training_set.dummies.dummy_positions - 1] = 0
        if self.response.failure_reason:
            self.standardized_path = np.full((len(penalties), len(self.means) + 1, 1), np.nan)
        elif training_set.data.is_in_memory:
            data, indices = self._build_glm_data(training_set.data.column_set, training_set.rows, training_set.dummies)
            self.standardized_path = solve_glm_path(data, self.response.null_intercepts, penalties, is_lasso)[
                :, indices
            ]
        else:
            starts = self._build_starts(full_fit)
            self.standardized_path = solve_glm_path_in_passes(self._sum_derivatives, starts, penalties, is_lasso)
        path = self._unstandardize(self.standardized_path.mT).mT
        super().__init__(training_set, path if self.response.class_count > 2 else path[..., 0])
        reason = self.response.failure_reason or f"the {self.name} fit did not converge"
        self.failure_reasons = dict.fromkeys(np.flatnonzero(np.isnan(path[:, 0, 0])).tolist(), reason)

    def _build_glm_data(
        self, data: ColumnSet, rows: Rows, dummies: CodedColumns | None = None
    ) -> tuple[GlmData, Array]:
        """Return the data of training `rows`, with codes for any `dummies`, and its indices of 1 and the columns."""
        training_set = self.training_set
        dense = training_set.build_columns(data, rows, excluded=dummies)
        dense_columns = dummies.dense_positions[1:-1] - 1 if dummies else np.arange(len(self.means))
        dense[1:] -= self.means[dense_columns, None]
        dense[1:] /= self.scales[dense_columns, None]
        if dummies:
            matrix, indices = dummies.build_matrix(dense, data.predictors, rows)
            multipliers = np.zeros(matrix.column_count)
            multipliers[indices[1:]] = 1 / self.scales
            multipliers[: len(dense)] = 1
        else:
            matrix, indices, multipliers = SplitMatrix(dense, [], []), np.arange(len(dense)), np.ones(len(dense))
        weights = training_set.get_weights(data, rows) / self.response.total_weight
        offset = training_set.design.compute_offset(data.predictors, rows)
        return GlmData(
            self.response.family, matrix, multipliers, self.response.encode(data, rows), weights, offset
        ), indices

    def _build_starts(self, full_fit: GlmPathFit | None) -> Array:
        starts = np.zeros((len(self.penalties), len(self.means) + 1, len(self.response.null_intercepts)))
        starts[:, 0] = self.response.null_intercepts
        if (
            full_fit
            and full_fit.training_set.column_names == self.training_set.column_names
            and full_fit.standardized_path.shape == starts.shape
        ):
            starts = np.where(np.isnan(full_fit.standardized_path), starts, full_fit.standardized_path)
            starts[:, 1:] *= self.training_set.standardized.is_varying.T
        return starts

    def _sum_derivatives(self, coefficients: Array) -> Array:
        """Return `compute_derivative_sums` over all rows, for coefficients of shape (fits, columns, equations)."""
        return self.training_set.backend.map_reduce_chunks(
            lambda data, rows: compute_derivative_sums(self._build_glm_data(data, rows)[0], coefficients),
            self.training_set.data.column_set,
            coefficients.shape[1] + 4 * len(coefficients),
        )

    def _unstandardize(self, paths: Array) -> Array:
        slopes = paths[..., 1:] / self.scales
        return np.concatenate([paths[..., :1] - slopes @ self.means[:, None], slopes], axis=-1)

    def compute_coefficients(self, candidate: int) -> Sequence[tuple[str, float]]:
        return self._name_coefficients(self.path[candidate])

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        return self._predict(self.path, ColumnSet(predictors), rows)

    @abstractmethod
    def _predict(self, paths: Array, data: ColumnSet, rows: Array) -> Predictions:
        """Predict by `paths`, which are shaped like `path` or, in a fast path, have a leading axis of folds."""

    def build_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath | None:
        candidate_count, column_count, equation_count = self.standardized_path.shape
        is_narrow = column_count <= min(_MAX_FAST_PATH_COLUMNS, splits.row_count // _MIN_ROWS_PER_COLUMN)
        is_supported = self.data.is_in_memory and equation_count == 1 and splits.train_ends is None
        if self.failure_reasons or not (is_supported and is_narrow):
            return None
        has_all_levels = self.training_set.trains_on_every_level(splits)
        if not self.data.y.levels:  # without a positive count, the intercept diverges
            has_all_levels &= splits.trains_on_every_level(
                Column("", (data.y_values > 0).astype(int), ("zero", "positive"))
            )
        family, matrix, _, y, weights, offset = self._build_glm_data(data, self.rows)[0]
        refitter = GlmPathRefitter(
            DenseGlmData(family, matrix.dense, y, weights, offset),
            self.standardized_path[..., 0],
            self.penalties,
            self.is_lasso,
            is_series_cheaper(splits.fold_count, column_count),
        )

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            paths = self._unstandardize(refitter.refit_without_rows(splits.get_test_rows(folds)))
            is_reliable = has_all_levels[folds] & np.isfinite(paths).all(axis=(1, 2))
            return is_reliable, partial(self._predict, paths)

        return FastPath(fit_folds, lambda _: BATCH_FLOATS // (column_count * (candidate_count + 4 * column_count)))


class _LogisticPathFit(GlmPathFit):
    name = "logistic"

    def _predict(self, paths: Array, data: ColumnSet, rows: Array) -> Predictions:
        return Predictions.from_log_odds(self.training_set.combine_columns(paths, data, rows))


class _PoissonPathFit(GlmPathFit):
    name = "Poisson"
    ratio_name = "rate ratio"

    def _predict(self, paths: Array, data: ColumnSet, rows: Array) -> Predictions:
        eta = self.training_set.combine_columns(paths, data, rows)
        if (offset := self.training_set.design.compute_offset(data.predictors, rows)) is not None:
            eta += offset
        return Predictions(np.exp(eta))


class _MultinomialPathFit(GlmPathFit):
    """A class that the training rows lack has probability 0. The first class wins a tie."""

    name = "multinomial"

    def _predict(self, paths: Array, data: ColumnSet, rows: Array) -> Predictions:
        scores = np.full((self.response.class_count, len(paths), *rows.shape), -np.inf)
        eta = self.training_set.combine_columns(np.concatenate(paths.transpose(2, 0, 1)), data, rows)
        scores[self.response.classes] = eta.reshape(-1, *scores.shape[1:])
        return Predictions((scores >= scores.max(axis=0) - LOG_ODDS_TIE_TOLERANCE).argmax(axis=0), scores)

    def predict_observed(self, data: ColumnSet, rows: Array) -> Predictions:
        if len(unseen := np.setdiff1d(data.y_values[rows], self.response.classes)):
            reason = (
                f"no training row has the class {quote(self.data.y.levels[unseen[0]])}, so the log loss is infinite"
            )
            self.infinite_loss_reasons.update(dict.fromkeys(range(len(self.path)), reason))
        return self.predict(data.predictors, rows)

    def compute_coefficients(self, candidate: int) -> Sequence[tuple[str, float]]:
        """Return the coefficients of each class in turn. As in glmnet, the intercepts sum to 0."""
        coefficients = self.path[candidate].copy()
        coefficients[0] -= np.mean(coefficients[0] - self.training_set.centers[:-1] @ coefficients[1:])
        return [
            (f"{name} ({self.data.y.levels[code]})", value)
            for code, equation in zip(self.response.classes, coefficients.T, strict=True)
            for name, value in self._name_coefficients(equation)
        ]

    def standardize_coefficients(self) -> tuple[Sequence[str], Array]:
        classes = [self.data.y.levels[code] for code in self.response.classes]
        names = [f"{name} ({level})" for name in self.training_set.column_names for level in classes]
        return names, self.standardized_path[:, 1:].reshape(len(self.path), -1)

    def count_parameters(self, candidate: int) -> float:
        """Count the nonzero coefficients, but of each column at most one less than the classes."""
        free_count = len(self.response.classes) - 1
        return free_count + int(np.minimum(np.count_nonzero(self.path[candidate, 1:], axis=1), free_count).sum())


def fit_glm_path(
    training_set: CenteredTrainingSet, penalties: Array, is_lasso: bool, full_fit: GlmPathFit | None = None
) -> GlmPathFit:
    """Return the `GlmPathFit` for the response of `training_set`. A numeric one is counts."""
    if len(classes := training_set.data.y.levels) > 2:
        return _MultinomialPathFit(training_set, penalties, is_lasso, full_fit)
    if classes:
        return _LogisticPathFit(training_set, penalties, is_lasso, full_fit)
    return _PoissonPathFit(training_set, penalties, is_lasso, full_fit)
