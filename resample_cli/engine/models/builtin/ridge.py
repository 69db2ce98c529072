"""Ridge regression, which minimizes deviance/2n + λ‖β‖²/2 on standardized columns."""

import numpy as np

from resample_cli.columns import Array, Rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.models.base import FastPath, Predictions, Predictor
from resample_cli.engine.models.builtin.poisson import check_counts
from resample_cli.engine.models.penalized.path import LeastSquaresPathFit, Standardizer
from resample_cli.engine.models.penalized.solvers.penalty_grid import MIN_QR_PENALTY
from resample_cli.engine.models.penalized.solvers.problems import (
    GramProblems,
    QrProblems,
    StandardizedProblems,
    WhiteningTransform,
)
from resample_cli.engine.models.penalized.solvers.ridge import (
    RidgeLeaveOneOut,
    solve_ridge_path,
    solve_ridge_path_by_svd,
)
from resample_cli.engine.models.penalized.spec import build_penalized_model_spec
from resample_cli.engine.models.penalized.training_set import CenteredTrainingSet
from resample_cli.engine.numerics.chunks import CACHE_FLOATS, split_range
from resample_cli.engine.splitters.splits import Splits, build_train_aggregator

_MIN_BATCH_ROWS = 256  # to amortize a p × p matrix for each penalty


class RidgePathFit(LeastSquaresPathFit):
    """Ridge from the correlation matrix, with a closed form for leave-one-out."""

    def build_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath:
        training_set, downdating = self.training_set, super().build_fast_path(data, splits)
        if not (
            splits.is_leave_one_out
            and isinstance(training_set.standardized, GramProblems)
            and training_set.column_names
        ):
            return downdating
        leave_one_out = RidgeLeaveOneOut(training_set.standardized, self.tuning_values)
        has_all_levels = training_set.trains_on_every_level(splits)
        batch_size = max(downdating.get_batch_size(1), 1)

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            rows = splits.get_test_rows(folds)[:, 0]
            weights = training_set.get_weights(data, rows) / training_set.total_sums[0, 0]
            columns = training_set.build_columns_with_response(data, rows)[1:]
            residuals = leave_one_out.compute_residuals(columns, weights)[..., None]
            is_reliable = has_all_levels[folds]
            outliers = np.flatnonzero(np.isnan(residuals).any(axis=(0, 2)))
            for batch in (outliers[chunk] for chunk in split_range(len(outliers), batch_size)):
                is_reliable[batch], predict = downdating.fit_folds(folds[batch])
                residuals[:, batch] = predict(data, rows[batch, None]).values
            return is_reliable, lambda *_: Predictions.from_residuals(residuals)

        return FastPath(fit_folds, lambda _: max(CACHE_FLOATS // self.floats_per_row, _MIN_BATCH_ROWS))


class CollinearRidgePathFit(LeastSquaresPathFit):
    """Ridge among nearly collinear columns, from QR factors."""

    min_eigenvalue = MIN_QR_PENALTY

    def __init__(self, training_set: CenteredTrainingSet, penalties: Array, problems: QrProblems) -> None:
        self.qr_problems = problems
        super().__init__(training_set, solve_ridge_path_by_svd, penalties)

    def _fit_path(self, training_set: CenteredTrainingSet) -> Array:
        path: Array = self._solve_paths(self.qr_problems)[0]
        return path

    def _build_standardizer(self, data: ColumnSet, splits: Splits) -> Standardizer:
        whitening = WhiteningTransform(self.training_set.qr_factor)

        def summarize(data: ColumnSet, rows: Rows) -> Array:
            return whitening.compute_gram(self.training_set.build_weighted_columns(data, rows))

        width = len(self.training_set.qr_factor)
        sum_train_rows = build_train_aggregator(
            splits, summarize, data, self.backend.map_reduce_chunks(summarize, data, width), width
        )

        def standardize(folds: Array) -> tuple[Array, StandardizedProblems]:
            is_accurate, factors = whitening.compute_qr_factors(sum_train_rows(folds))
            return is_accurate, QrProblems(factors, self.qr_problems.rounding_errors)

        return standardize


def _fit_ridge_path(training_set: CenteredTrainingSet, penalties: Array) -> LeastSquaresPathFit:
    if isinstance(training_set.precise_standardized, QrProblems):
        return CollinearRidgePathFit(training_set, penalties, training_set.precise_standardized)
    return RidgePathFit(training_set, solve_ridge_path, penalties)


MODEL_SPEC = build_penalized_model_spec("ridge", _fit_ridge_path, check_counts)
