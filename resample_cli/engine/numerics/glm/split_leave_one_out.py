"""Leave-one-out refits of a binomial or Poisson model on a `SplitMatrix`.

A batch of refits starts from the full fit and takes BFGS steps together, each of which is one pass over the rows. The
initial inverse Hessian is the full fit's without the left-out row (Sherman and Morrison).
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from resample_cli.columns import Array
from resample_cli.engine.numerics.chunks import split_range
from resample_cli.engine.numerics.glm.families import POISSON
from resample_cli.engine.numerics.glm.split_newton import SplitSolution
from resample_cli.engine.numerics.split_cholesky import SplitCholesky

BATCH_SIZE = 64  # refits
_CHUNK_ROWS = 1024
_MAX_ITERATIONS = 30
_ETA_TOLERANCE = 1e-9  # on a Cauchy-Schwarz bound for the left-out row
_MAX_LEVERAGE = 0.99


class _Chunk:
    """Some rows of a likelihood, with the rows along the first axis so that a sparse product serves a whole batch."""

    def __init__(self, solution: SplitSolution, rows: slice) -> None:
        likelihood = solution.likelihood
        matrix, weights = likelihood.matrix.take_rows(rows), likelihood.weights[rows]
        self.family, self.y, self.offset = likelihood.family, likelihood.y[rows, None], likelihood.offset[0, rows, None]
        self.has_offset = bool(self.offset.any())
        columns = np.column_stack(matrix.codes) + [levels.start for levels in matrix.level_slices]
        self.dense, self.weighted_dense = matrix.dense.T.copy(), matrix.dense * weights
        self.levels = csr_array(
            (np.ones(columns.size), columns.ravel(), np.arange(0, columns.size + 1, len(matrix.codes))),
            shape=(matrix.row_count, matrix.column_count),
        )
        self.weighted_levels = csr_array(self.levels.T * weights)

    def add_gradients(self, coefficients: Array, gradients: Array) -> None:
        """Add these rows' part to the (columns, fits) `gradients` at `coefficients`."""
        dense_count = len(self.weighted_dense)
        eta = self.levels @ coefficients
        eta += self.dense @ coefficients[:dense_count]
        if self.has_offset:
            eta += self.offset
        residuals = self.family.compute_residuals(eta, self.y)
        gradients += self.weighted_levels @ residuals
        gradients[:dense_count] += self.weighted_dense @ residuals


class SplitLeaveOneOut:
    """Refits `solution` without single rows."""

    def __init__(self, solution: SplitSolution) -> None:
        self.likelihood = likelihood = solution.likelihood
        self.start, matrix = solution.coefficients[0], likelihood.matrix
        self.eta = matrix.matvec(self.start) + likelihood.offset[0]
        residuals = likelihood.family.compute_residuals(self.eta, likelihood.y)
        self.curvatures = likelihood.family.compute_variances(residuals, likelihood.y) * likelihood.weights
        self.cholesky = SplitCholesky.from_matrix(matrix, self.curvatures, likelihood.is_free)
        self.chunks = [_Chunk(solution, rows) for rows in split_range(matrix.row_count, _CHUNK_ROWS)]
        self.keeps_separation = self._find_rows_that_keep_separation()

    def _find_rows_that_keep_separation(self) -> Array:
        """Return the mask of the rows without which each level has the same outcomes, and the row the same status."""
        likelihood, matrix = self.likelihood, self.likelihood.matrix
        is_overlap, is_positive = likelihood.weights > 0, likelihood.y > 0
        is_needed = is_positive if likelihood.family is POISSON else np.ones(matrix.row_count, bool)
        is_unchanged, has_pure_level = np.ones(matrix.row_count, bool), np.zeros(matrix.row_count, bool)
        outcomes = np.array([~is_positive, is_positive])
        for index, codes in enumerate(matrix.codes):
            counts, overlap_counts = matrix.sum_by_level(index, np.array([outcomes, outcomes & is_overlap]))
            cells = is_positive.astype(np.intp), codes
            is_last = np.where(is_overlap, overlap_counts[cells], counts[cells]) == 1
            is_unchanged &= ~(is_last & is_needed) & (counts.sum(axis=0)[codes] > 1)
            has_pure_level |= (counts[1] == 0 if likelihood.family is POISSON else counts.min(axis=0) == 0)[codes]
        mask: Array = is_unchanged & (is_overlap | has_pure_level)
        return mask

    def predict_left_out_rows(self, rows: Array) -> tuple[Array, Array]:
        """Return the mask of the reliable folds, and the linear predictors, for `rows` of shape (folds, 1)."""
        rows = rows[:, 0]
        is_reliable, eta = self.keeps_separation[rows], self.eta[rows]
        if len(fits := np.flatnonzero(is_reliable & (self.likelihood.weights[rows] > 0))):
            is_reliable[fits], changes = self._refit(rows[fits])
            eta[fits] += changes
        return is_reliable, eta[:, None]

    def _refit(self, rows: Array) -> tuple[Array, Array]:
        """Return the mask of the refits that converged, and the change in each left-out row's linear predictor."""
        likelihood = self.likelihood
        left_out = likelihood.matrix.take_rows(rows).to_dense().T  # (fits, columns), like the other vectors
        influences = self.cholesky.solve(left_out)
        variances = np.vecdot(influences, left_out)
        leverages = variances * self.curvatures[rows]
        inflations = 1 / (1 - np.minimum(leverages, _MAX_LEVERAGE))
        downdates = influences * np.sqrt(self.curvatures[rows] * inflations)[:, None]

        def compute_left_out_scores(changes: Array) -> Array:
            eta = self.eta[rows] + np.vecdot(changes, left_out)
            residuals = likelihood.family.compute_residuals(eta, likelihood.y[rows]) * likelihood.weights[rows]
            scores: Array = left_out * residuals[:, None]
            return scores

        def solve_initial(vectors: Array) -> Array:
            steps: Array = self.cholesky.solve(vectors) + downdates * np.vecdot(downdates, vectors)[:, None]
            return steps

        changes, history = np.zeros_like(left_out), list[tuple[Array, Array, Array]]()
        gradients, last_bounds = -compute_left_out_scores(changes), np.zeros(len(rows))
        is_active, converged = leverages < _MAX_LEVERAGE, np.zeros(len(rows), bool)
        for _ in range(_MAX_ITERATIONS):
            steps = _apply_bfgs(gradients, history, solve_initial)
            changes[is_active] += steps[is_active]
            bounds = np.sqrt(np.abs(np.vecdot(steps, gradients)) * variances * inflations)
            # The next step shrinks at about the rate of this one.
            converged |= is_active & (bounds * np.fmin(3 * bounds / last_bounds, 1) < _ETA_TOLERANCE)
            is_active &= ~converged & np.isfinite(bounds)
            if not is_active.any():
                break
            new_gradients = -compute_left_out_scores(changes)
            new_gradients[is_active] += self._compute_gradients(self.start + changes[is_active])
            differences = gradients - new_gradients
            history.append((steps, differences, 1 / np.vecdot(steps, differences)))
            gradients, last_bounds = new_gradients, bounds
        return converged, np.where(converged, np.vecdot(changes, left_out), 0)

    def _compute_gradients(self, coefficients: Array) -> Array:
        """Return the (fits, columns) gradients over all rows."""
        transposed = coefficients.T.copy()
        gradients = np.zeros_like(transposed)
        for chunk in self.chunks:
            chunk.add_gradients(transposed, gradients)
        return gradients.T


def _apply_bfgs(
    gradients: Array, history: list[tuple[Array, Array, Array]], solve_initial: Callable[[Array], Array]
) -> Array:
    """Return each fit's step by the two-loop recursion, from its earlier (step, gradient decrease, 1 / their dot)."""
    vectors, weights = gradients.copy(), []
    for steps, differences, scales in reversed(history):
        weights.append(scales * np.vecdot(steps, vectors))
        vectors -= weights[-1][:, None] * differences
    vectors = solve_initial(vectors)
    for (steps, differences, scales), weight in zip(history, reversed(weights), strict=True):
        vectors += (weight - scales * np.vecdot(differences, vectors))[:, None] * steps
    return vectors
