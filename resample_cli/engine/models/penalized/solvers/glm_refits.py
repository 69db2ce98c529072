"""Penalized binomial or Poisson fits without each of many folds, warm-started from the fit to all rows.

They use the full fit's columns, where a training set's standardization only rescales each coefficient's penalty. A
training set's Hessian is that of all rows minus that of its test rows, and is fixed during the iteration. `eta` is
the linear predictor.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Rows
from resample_cli.engine.models.penalized.solvers.glm import ETA_TOLERANCE, KKT_TOLERANCE, extrapolate_path
from resample_cli.engine.models.penalized.solvers.glm_data import compute_weighted_gram
from resample_cli.engine.models.penalized.solvers.lasso import compute_lasso_steps
from resample_cli.engine.models.penalized.solvers.problems import compute_centered_squares, is_downdate_accurate
from resample_cli.engine.numerics.chunks import map_reduce
from resample_cli.engine.numerics.glm.families import GlmFamily
from resample_cli.engine.numerics.linalg import compute_inverse_cholesky, compute_pair_products, unpack_symmetric
from resample_cli.parallel import MIN_THREADED_SIZE, parallel_map

_MAX_ITERATIONS = 40
_DAMPING = 1e-12  # keeps a Hessian invertible; it can slow the steps, but not move where they end
_MAX_SHARED_HESSIAN_DISTANCE = 0.01  # root mean square difference in eta between penalties that share one
_SEGMENT_LENGTH = 25  # consecutive penalties that one thread fits
_SERIES_TOLERANCE = 1e-8  # on the series' error bound; the actual error is far smaller
_MAX_SERIES_CHANGE = 0.5  # the error bound holds while no row's eta changes more
_MAX_TEST_LEVERAGE = 0.4  # summed over a fold's test rows


class DenseGlmData(NamedTuple):
    """The standardized rows of a GLM with one equation, optionally grouped by fold."""

    family: GlmFamily
    columns: Array  # (columns, rows) or (columns, folds, rows); the first column is the intercept's
    y: Array
    weights: Array  # the rows' weights, which sum to 1 over all rows
    offset: Array | None

    def select_rows(self, rows: Rows) -> DenseGlmData:
        """Return the data of `rows`. Indices of shape (folds, rows) group them by fold."""
        offset = None if self.offset is None else self.offset[rows]
        return DenseGlmData(self.family, self.columns[:, rows], self.y[rows], self.weights[rows], offset)

    def select_folds(self, folds: Array) -> DenseGlmData:
        """Return the data of the sorted, distinct `folds`."""
        return self if len(folds) == len(self.y) else self.select_rows(folds)

    def compute_residuals(self, combinations: Array) -> Array:
        """Return the residuals where the linear predictor, without the offset, is `combinations`."""
        return self.family.compute_residuals(
            combinations if self.offset is None else combinations + self.offset, self.y
        )

    def compute_gradients(self, coefficients: Array) -> Array:
        """Return the log likelihood's gradient at each of `coefficients` (fits, columns); one fit a fold if grouped."""
        if self.columns.ndim == 3:
            columns = self.columns.swapaxes(0, 1)
            gradients: Array = np.matvec(
                columns, self.compute_residuals(np.vecmat(coefficients, columns)) * self.weights
            )
            return gradients

        def sum_chunk(rows: Rows) -> Array:
            chunk = self.select_rows(rows)
            residuals = chunk.compute_residuals(coefficients @ chunk.columns)
            residuals *= chunk.weights
            gradients: Array = residuals @ chunk.columns.T
            return gradients

        return map_reduce(sum_chunk, slice(0, len(self.y)), len(self.columns) + 4 * len(coefficients))

    def compute_hessian_weights(self, coefficients: Array) -> Array:
        """Return each row's weight in the Hessian at one vector of `coefficients`."""
        residuals = self.compute_residuals(np.tensordot(coefficients, self.columns, 1))
        curvatures: Array = self.family.compute_variances(residuals, self.y) * self.weights
        return curvatures


class _GradientSeries:
    """A second-order Taylor series of the gradient over all rows, around `coefficients`."""

    def __init__(self, data: DenseGlmData, coefficients: Array, gradient: Array) -> None:
        self.data, self.coefficients, self.gradient = data, coefficients, gradient
        self.hessian = compute_weighted_gram(data.columns, data.compute_hessian_weights(coefficients))

    def approximate_gradients(self, coefficients: Array) -> Array:
        """Return the gradient at each of `coefficients` (fits, columns), without a pass over the rows."""
        steps = coefficients - self.coefficients
        hessian_changes = (steps @ self._third_derivatives).reshape(*steps.shape, -1)
        gradients: Array = self.gradient - steps @ self.hessian - np.matvec(hessian_changes, steps) / 2
        return gradients

    def compute_error_bounds(self, coefficients: Array, test_data: DenseGlmData) -> Array:
        """Return for each fold's fit, made with this series, a bound on the error in its test rows' eta."""
        whitening, max_row_norm, remainder = self._bound_constants
        steps = coefficients - self.coefficients
        lengths = np.sqrt(np.abs(np.vecdot(steps @ self.hessian, steps)))
        row_squares = np.square(np.tensordot(whitening, test_data.columns, 1)).sum(axis=0)
        leverages = np.vecdot(row_squares, test_data.compute_hessian_weights(self.coefficients))
        # Within both limits, the training set's Hessian is above a third of the full one.
        is_near = (lengths * max_row_norm < _MAX_SERIES_CHANGE) & (leverages < _MAX_TEST_LEVERAGE)
        return np.where(is_near, 3 * remainder * lengths**3 * np.sqrt(row_squares.max(axis=1)), np.inf)

    @cached_property
    def _third_derivatives(self) -> Array:
        column_count = len(self.coefficients)

        def sum_chunk(rows: Rows) -> Array:
            data = self.data.select_rows(rows)
            residuals = data.compute_residuals(self.coefficients @ data.columns)
            slopes = data.family.compute_log_variance_slopes(
                residuals, data.y, data.compute_hessian_weights(self.coefficients)
            )
            sums: Array = (data.columns * slopes) @ compute_pair_products(data.columns).T
            return sums

        return unpack_symmetric(
            map_reduce(sum_chunk, slice(0, len(self.data.y)), column_count**2), column_count
        ).reshape(column_count, -1)

    @cached_property
    def _bound_constants(self) -> tuple[Array, float, float]:
        """The matrix that whitens the Hessian, the largest norm of a whitened row, and a bound on the cubic term."""
        whitening = compute_inverse_cholesky(self.hessian)
        columns = whitening @ self.data.columns
        squares = np.square(columns).sum(axis=0)
        # The third derivative of a mean is at most its first, which grows at most exponentially.
        weights = self.data.compute_hessian_weights(self.coefficients) * np.exp(_MAX_SERIES_CHANGE) * squares / 6
        remainder = float(np.abs(compute_weighted_gram(columns, weights)).sum(axis=1).max())
        return whitening, float(np.sqrt(squares.max())), remainder


class GlmPathRefitter:
    """Refits `path`, of shape (penalties, columns), without given rows.

    With `uses_series`, a fit for which the Taylor series of the gradient is accurate needs no pass over the rows.
    """

    def __init__(self, data: DenseGlmData, path: Array, penalties: Array, is_lasso: bool, uses_series: bool) -> None:
        self.data, self.path, self.penalties, self.is_lasso, self.uses_series = (
            data,
            path,
            penalties,
            is_lasso,
            uses_series,
        )
        self.gram = compute_weighted_gram(data.columns, data.weights)
        self.gradients = data.compute_gradients(path)
        self.is_threaded = data.columns.size > MIN_THREADED_SIZE
        anchors = [0]
        for position in range(1, len(path)):
            is_near = (
                not uses_series
                and self.compute_step_norms(path[position] - path[anchors[-1]]) < _MAX_SHARED_HESSIAN_DISTANCE
            )
            anchors.append(anchors[-1] if is_near else position)
        distinct, inverse = np.unique(anchors, return_inverse=True)
        series = list(
            parallel_map(
                lambda anchor: _GradientSeries(data, path[anchor], self.gradients[anchor]), distinct, self.is_threaded
            )
        )
        self.series = [series[index] for index in inverse]

    def compute_step_norms(self, steps: Array) -> Array:
        """Return the root mean square change in the rows' eta that each step causes."""
        lengths: Array = np.sqrt(np.abs(np.vecdot(steps @ self.gram, steps)))
        return lengths

    def refit_without_rows(self, rows: Array) -> Array:
        """Return the paths without `rows` (folds, rows), as (folds, penalties, columns). NaN marks a failed fit."""
        test_data = self.data.select_rows(rows)
        test_data = test_data._replace(columns=np.ascontiguousarray(test_data.columns))
        sums = self.gram - compute_weighted_gram(test_data.columns, test_data.weights)
        train_weights, is_accurate = sums[:, :1, 0], is_downdate_accurate(sums, self.gram)
        multipliers = train_weights * np.abs(compute_centered_squares(sums) / train_weights) ** (
            0.5 if self.is_lasso else 1
        )
        multipliers[:, 0] = 0

        def fit_segment(start: int) -> list[Array]:
            batch = _FoldBatch(self, test_data, multipliers, is_accurate)
            return [batch.fit(position) for position in range(start, min(start + _SEGMENT_LENGTH, len(self.path)))]

        segments = parallel_map(fit_segment, range(0, len(self.path), _SEGMENT_LENGTH), self.is_threaded)
        return np.stack(list(chain.from_iterable(segments)), axis=1)


class _FoldBatch:
    """The fits of some folds at consecutive penalties. A fold that fails at one penalty is not tried again."""

    def __init__(
        self, refitter: GlmPathRefitter, test_data: DenseGlmData, multipliers: Array, is_pending: Array
    ) -> None:
        self.refitter, self.test_data, self.multipliers, self.is_pending = refitter, test_data, multipliers, is_pending
        self.series: _GradientSeries | None = None
        self.gradient_errors = np.zeros(multipliers.shape)  # each gradient minus its linear approximation
        self.previous_gradient_errors: list[Array] = []  # at the earlier penalties that shared this Hessian

    def fit(self, position: int) -> Array:
        """Return the coefficients (folds, columns) at the penalty in `position`, with NaN for the failed folds."""
        refitter, series = self.refitter, self.refitter.series[position]
        if series is not self.series:
            test_hessians = compute_weighted_gram(
                self.test_data.columns, self.test_data.compute_hessian_weights(series.coefficients)
            )
            self.hessians = series.hessian - test_hessians + _DAMPING * np.eye(len(refitter.gram))
            self.series, self.previous_gradient_errors = series, []
        elif len(self.previous_gradient_errors) >= 2:
            self.gradient_errors[:] = extrapolate_path(
                self.previous_gradient_errors[-2:], refitter.penalties[: position + 1]
            )
        self.position, self.coefficients = position, np.tile(refitter.path[position], (len(self.is_pending), 1))
        self.initial_gradients = refitter.gradients[position] - self.test_data.compute_gradients(
            refitter.path[position]
        )
        pending_folds = np.flatnonzero(self.is_pending)
        self.coefficients[pending_folds] += self._compute_steps(
            pending_folds, (self.initial_gradients + self.gradient_errors)[pending_folds]
        )

        is_converged = np.zeros(len(self.is_pending), bool)
        if refitter.uses_series:
            is_converged = self._iterate(self.is_pending, series.approximate_gradients)
            is_converged &= series.compute_error_bounds(self.coefficients, self.test_data) < _SERIES_TOLERANCE
        self.is_pending = is_converged | self._iterate(self.is_pending & ~is_converged, refitter.data.compute_gradients)
        self.previous_gradient_errors.append(self.gradient_errors.copy())
        return np.where(self.is_pending[:, None], self.coefficients, np.nan)

    def _iterate(self, is_pending: Array, compute_full_gradients: Callable[[Array], Array]) -> Array:
        """Take quasi-Newton steps in the pending folds, and return the mask of those that converged."""
        refitter = self.refitter
        is_converged, last_sizes = np.zeros(len(is_pending), bool), np.full(len(is_pending), np.inf)
        folds = np.flatnonzero(is_pending)
        for _ in range(_MAX_ITERATIONS):
            if not len(folds):
                break
            coefficients = self.coefficients[folds]
            gradients = compute_full_gradients(coefficients) - self.test_data.select_folds(folds).compute_gradients(
                coefficients
            )
            expected = self.initial_gradients[folds] - np.matvec(
                self.hessians[folds], coefficients - refitter.path[self.position]
            )
            self.gradient_errors[folds] = gradients - expected
            steps = self._compute_steps(folds, gradients)
            self.coefficients[folds] += steps
            # Steps shrink at the rate of the last two, or else by how far the fit is from where its Hessian was taken.
            sizes = refitter.compute_step_norms(steps)
            distances = refitter.compute_step_norms(coefficients - refitter.series[self.position].coefficients)
            rates = np.where(last_sizes[folds] < np.inf, sizes / last_sizes[folds], np.minimum(distances, 0.5))
            is_converged[folds], last_sizes[folds] = sizes * np.minimum(3 * rates, 1) < ETA_TOLERANCE, sizes
            folds = folds[~is_converged[folds] & (rates < 1)]
        return is_converged

    def _compute_steps(self, folds: Array, gradients: Array) -> Array:
        hessians, coefficients = self.hessians[folds], self.coefficients[folds]
        penalties = self.multipliers[folds] * self.refitter.penalties[self.position]
        if self.refitter.is_lasso:
            return compute_lasso_steps(hessians, gradients, coefficients, penalties, KKT_TOLERANCE)
        hessians += penalties[:, None] * np.eye(len(self.refitter.gram))
        steps: Array = np.linalg.solve(hessians, (gradients - penalties * coefficients)[..., None])[..., 0]
        return steps
