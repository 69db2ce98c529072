"""The `FittedModel` of a whole path of candidates, and its least-squares implementation."""

from collections.abc import Callable, Sequence

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.fit_warnings import build_constant_warning
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.models.base import FastPath, FittedModel, Predictions, Predictor
from resample_cli.engine.models.penalized.solvers.problems import (
    RowProblems,
    StandardizedProblems,
    is_downdate_accurate,
)
from resample_cli.engine.models.penalized.solvers.sweep import ALIASING_THRESHOLD
from resample_cli.engine.models.penalized.training_set import CenteredTrainingSet
from resample_cli.engine.splitters.splits import Splits, build_train_aggregator

BATCH_FLOATS = (
    1 << 21
)  # folds are solved together to amortize Python's overhead, which matters more here than the cache

# Returns standardized coefficients of shape (training sets, candidates, columns), with NaN where they are unreliable.
Solver = Callable[[StandardizedProblems, Array], Array]
# Maps folds to the mask of the training sets whose sums are accurate, and their problems.
Standardizer = Callable[[Array], tuple[Array, StandardizedProblems]]


class PathFit(FittedModel):
    """A linear model for each candidate.

    `path` has shape (candidates, 1 + columns), for the centered columns. A multinomial's has a last axis of classes.
    """

    nonzero_counts: Sequence[int]
    min_eigenvalue = ALIASING_THRESHOLD  # of the correlations; no default penalty lets the fit move along a smaller one

    def __init__(self, training_set: CenteredTrainingSet, path: Array) -> None:
        super().__init__(training_set.data, training_set.rows)
        self.training_set, self.path = training_set, path
        self.floats_per_row = path[:, 0].size + training_set.floats_per_row
        self.is_used = np.asarray(np.atleast_3d(path)[:, 1:].any(axis=2))  # (candidates, columns)
        self.nonzero_counts = self.is_used.sum(axis=1).tolist()
        self.warnings = [
            build_constant_warning(training_set.column_names[index])
            for index in np.flatnonzero(~training_set.standardized.is_varying[0])
        ]

    def compute_coefficients(self, candidate: int) -> Sequence[tuple[str, float]]:
        return self._name_coefficients(self.path[candidate], self.training_set.centers[-1])

    def _name_coefficients(self, coefficients: Array, response_center: float = 0) -> list[tuple[str, float]]:
        slopes = coefficients[1:]
        intercept = coefficients[0] - slopes @ self.training_set.centers[:-1] + response_center
        return [("intercept", float(intercept)), *zip(self.training_set.column_names, slopes.tolist(), strict=True)]

    def standardize_coefficients(self) -> tuple[Sequence[str], Array]:
        return self.training_set.column_names, self.path[:, 1:] * self.training_set.standardized.scales[0, :-1]

    def count_parameters(self, candidate: int) -> float:
        """Count the intercept and the nonzero slopes. For ridge that is every column, since a prediction needs all."""
        return 1 + self.nonzero_counts[candidate]

    def has_unresolved_columns(self) -> bool:
        training_set = self.training_set
        if not training_set.is_collinear or len(training_set.column_names) >= limits.MAX_MODEL_COLUMNS:
            return False
        rank = np.count_nonzero(training_set.precise_standardized.compute_spectrum()[0] > self.min_eigenvalue)
        return bool(
            1 + rank < OrthonormalBasis(training_set.design, ColumnSet(self.data.predictors), self.backend).rank
        )


class LeastSquaresPathFit(PathFit):
    """The path that `solver` computes for `tuning_values`, which are penalties or sizes."""

    def __init__(self, training_set: CenteredTrainingSet, solver: Solver, tuning_values: Array) -> None:
        self.solver, self.tuning_values = solver, tuning_values
        super().__init__(training_set, self._fit_path(training_set))

    def _fit_path(self, training_set: CenteredTrainingSet) -> Array:
        path: Array = self._solve_paths(training_set.standardized)[0]
        return path

    def _solve_paths(self, problems: StandardizedProblems) -> Array:
        set_count, column_count = problems.is_varying.shape
        coefficients = (
            self.solver(problems, self.tuning_values)
            if column_count
            else np.zeros((set_count, len(self.tuning_values), 0))
        )
        return problems.unstandardize_coefficients(coefficients)

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        return Predictions(
            self.training_set.centers[-1] + self.training_set.combine_columns(self.path, ColumnSet(predictors), rows)
        )

    def predict_observed(self, data: ColumnSet, rows: Array) -> Predictions:
        return self._build_predictor(self.path)(data, rows)

    def _build_predictor(self, paths: Array) -> Predictor:
        combinations = np.insert(paths, paths.shape[-1], -1, axis=-1)
        combinations *= -1
        combine = self.training_set.combine_columns
        return lambda data, rows: Predictions.from_residuals(combine(combinations, data, rows, with_response=True))

    def build_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath:
        training_set = self.training_set
        has_all_levels = training_set.trains_on_every_level(splits)
        standardize = self._build_standardizer(data, splits)

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            is_accurate, problems = standardize(folds)
            if not (is_reliable := is_accurate & has_all_levels[folds]).any():
                return is_reliable, self.predict_observed
            paths = self._solve_paths(problems)
            return is_reliable & np.isfinite(paths).all(axis=(1, 2)), self._build_predictor(paths)

        candidate_count, column_count = self.path.shape
        return FastPath(
            fit_folds,
            lambda size: (
                BATCH_FLOATS // (column_count * (candidate_count + min(column_count, splits.row_count) + size))
            ),
        )

    def _build_standardizer(self, data: ColumnSet, splits: Splits) -> Standardizer:
        training_set = self.training_set
        if training_set.is_wide:
            columns, weights = training_set.stored_columns[1:], training_set.get_weights(data, self.rows)
            return lambda folds: (
                np.ones(len(folds), bool),
                RowProblems(columns, splits.get_train_masks(folds) * weights),
            )
        sum_train_rows = build_train_aggregator(
            splits, training_set.compute_sums, data, training_set.total_sums, training_set.floats_per_row
        )

        def standardize(folds: Array) -> tuple[Array, StandardizedProblems]:
            products = training_set.expand_cross_products(sum_train_rows(folds))
            is_accurate = is_downdate_accurate(products, training_set.cross_product_matrix)
            products = np.where(is_accurate[:, None, None], products, training_set.cross_product_matrix)
            return is_accurate, training_set.standardize_cross_products(products)

        return standardize
