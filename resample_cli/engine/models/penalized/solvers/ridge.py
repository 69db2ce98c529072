"""Ridge regression at every penalty, from one eigendecomposition."""

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.models.penalized.solvers.problems import (
    BLOCK_SOLVE_COUNT,
    COLLINEARITY_THRESHOLD,
    MIN_BLOCK_LEVELS,
    MIN_RETAINED_VARIANCE,
    GramProblems,
    StandardizedProblems,
    compute_eigendecomposition,
)
from resample_cli.engine.models.penalized.solvers.sweep import ZERO_TOLERANCE
from resample_cli.engine.numerics.linalg import compute_row_dots

_MIN_EIGENVALUE = 1e-15  # of G + λ: about the rounding error of G
_SERIES_TOLERANCE = 1e-12  # in a standardized residual, and in a leverage
_MAX_VARIANCE_LOSS = 0.05  # a row with a larger proportion of a column's variance makes the series converge slowly
_MAX_INTERPOLATED_LEVERAGE = 0.05
_INTERPOLATION_TOLERANCE = 1e-12  # in a shrinkage factor, relative to the residuals' standard deviation
_EIGENVALUE_GRID_SIZE = 500
_MIN_LEVELS_PER_OTHER_COLUMN = 3  # with fewer, one eigendecomposition is faster than a solve for each penalty


def solve_ridge_path(problems: StandardizedProblems, penalties: Array) -> Array:
    """Return the coefficients, of shape (training sets, penalties, columns)."""
    if isinstance(problems, GramProblems) and (block_path := _solve_by_blocks(problems, penalties)) is not None:
        return block_path
    eigenvalues, components = problems.compute_spectrum()
    # However small the penalty, the rounding error along collinear columns must not be magnified.
    components *= (np.vecdot(components, components) > ZERO_TOLERANCE**2)[..., None]
    path: Array = (1 / np.maximum(eigenvalues[:, None] + penalties[:, None], _MIN_EIGENVALUE)) @ components
    return path * problems.is_varying[:, None]


def _solve_by_blocks(problems: GramProblems, penalties: Array) -> Array | None:
    """Solve each penalty by a Schur complement. Return None where an eigendecomposition is faster or more accurate."""
    (set_count, column_count), dummy_count = problems.is_varying.shape, len(problems.dummy_columns)
    if dummy_count < max(MIN_BLOCK_LEVELS, _MIN_LEVELS_PER_OTHER_COLUMN * (column_count - dummy_count)):
        return None
    path = np.zeros((set_count, len(penalties), 1 + column_count))
    for index in range(set_count):
        quadratic, correlations = problems.build_block_quadratic(index)
        for coefficients, penalty in zip(path[index], penalties, strict=True):
            column_penalties = np.append(0, np.full(column_count, penalty))
            for _ in range(BLOCK_SOLVE_COUNT):
                gradient = correlations - quadratic.multiply(coefficients)
                try:
                    coefficients += quadratic.solve_ridge(gradient, coefficients, column_penalties)
                except np.linalg.LinAlgError:
                    return None
            if quadratic.min_pivot < COLLINEARITY_THRESHOLD:
                return None
    return path[..., 1:]


def solve_ridge_path_by_svd(problems: StandardizedProblems, penalties: Array) -> Array:
    """Return the same for `QrProblems`, whose small eigenvalues are accurate and need no lower bound."""
    eigenvalues, components = problems.compute_spectrum()
    path: Array = (1 / (np.where(eigenvalues > 0, eigenvalues, 1)[:, None] + penalties[:, None])) @ components
    return path * problems.is_varying[:, None]


class RidgeLeaveOneOut:
    """Ridge's leave-one-out residuals, from the fit to all rows.

    The usual residual / (1 − leverage) holds for a fixed penalty. But leaving out a row lowers each column's variance,
    and so its penalty. That enters as a power series, which is summed until the remainder is negligible.

    A row of low leverage hardly changes the eigenvalues, so its residuals are interpolated from a few penalties.
    """

    def __init__(self, problem: GramProblems, penalties: Array) -> None:
        self.problem, self.penalties, self.path = problem, penalties, solve_ridge_path(problem, penalties)[0]
        self.eigenvalues, self.eigenvectors = compute_eigendecomposition(problem.gram[0])
        positive = self.eigenvalues[self.eigenvalues > 0]
        self.whitening = self.eigenvectors[self.eigenvalues > 0] / np.sqrt(positive)[:, None]
        unexplained = max(1 - np.square(self.whitening @ problem.correlations[0]).sum(), 0)
        min_eigenvalue, max_eigenvalue = (
            positive.min(initial=1) * (1 - _MAX_INTERPOLATED_LEVERAGE),
            positive.max(initial=1) / (1 - _MAX_VARIANCE_LOSS),
        )
        self.nodes, self.interpolation = _build_interpolation(
            penalties, min_eigenvalue, max_eigenvalue, _INTERPOLATION_TOLERANCE * unexplained**0.5
        )

    def compute_residuals(self, columns: Array, weights: Array) -> Array:
        """Return the residuals, of shape (penalties, rows), with NaN where the series is unreliable.

        `columns` has shape (columns + 1, rows), with the response last. `weights` are proportions of the total weight.
        """
        standardized = (columns - self.problem.means.T) / self.problem.scales.T
        residuals: Array = self.interpolation @ self._sum_series(standardized, weights, self.nodes)
        whitened = self.whitening @ standardized[:-1]
        high_leverage_rows = np.flatnonzero(
            weights / (1 - weights) * compute_row_dots(whitened, whitened) > _MAX_INTERPOLATED_LEVERAGE
        )
        if len(high_leverage_rows):
            residuals[:, high_leverage_rows] = self._sum_series(
                standardized[:, high_leverage_rows], weights[high_leverage_rows], np.arange(len(self.path))
            )
        return residuals

    def _sum_series(self, standardized: Array, weights: Array, positions: Array) -> Array:
        """Return the residuals at the penalties in `positions`."""
        x, y, odds, path = standardized[:-1], standardized[-1], weights / (1 - weights), self.path[positions]
        variance_losses = odds * x**2
        is_convergent = variance_losses.max(axis=0) < _MAX_VARIANCE_LOSS
        variance_losses *= is_convergent
        rotated, max_losses = self.eigenvectors @ x, variance_losses.max(axis=0)
        residuals, leverages = y - path @ x, np.empty((len(path), len(y)))
        for position, (penalty, coefficients) in enumerate(zip(self.penalties[positions], path, strict=True)):
            inverse = self.eigenvectors.T / np.maximum(self.eigenvalues + penalty, _MIN_EIGENVALUE)
            term = first_term = inverse @ rotated
            leverages[position] = odds * compute_row_dots(x, first_term)
            ratios = max_losses * penalty / (self.eigenvalues[0] + penalty)  # bounds each term, relative to the last
            sensitivity = np.linalg.norm(coefficients) + odds * np.sqrt(compute_row_dots(first_term, first_term))
            while True:
                perturbation = variance_losses * term
                residuals[position] -= penalty * coefficients @ perturbation
                leverages[position] += penalty * odds * compute_row_dots(first_term, perturbation)
                if not (
                    penalty * sensitivity * ratios * np.sqrt(compute_row_dots(perturbation, perturbation))
                    > _SERIES_TOLERANCE
                ).any():
                    break
                term = (penalty * inverse) @ (self.eigenvectors @ perturbation)
        residuals *= self.problem.scales[0, -1] / (1 - weights) / (1 - leverages)
        return np.where(is_convergent & (1 - leverages > MIN_RETAINED_VARIANCE), residuals, np.nan)


def _build_interpolation(
    penalties: Array, min_eigenvalue: float, max_eigenvalue: float, tolerance: float
) -> tuple[Array, Array]:
    """Return the positions of a few penalties, and the matrix that maps residuals there to those at every penalty.

    A residual is a linear combination of 1 and of e / (e + λ), for eigenvalues e in the given range. Gaussian
    elimination with full pivoting selects penalties until it reproduces all those functions within `tolerance`.
    """
    eigenvalues = np.geomspace(min_eigenvalue, max_eigenvalue, _EIGENVALUE_GRID_SIZE)
    errors = np.column_stack([eigenvalues / (eigenvalues + penalties[:, None]), np.ones(len(penalties))])
    positions, remainders = [], np.eye(len(penalties))
    while np.abs(errors).max() > tolerance:
        position, function = np.unravel_index(np.abs(errors).argmax(), errors.shape)
        multiples = errors[:, [function]] / errors[position, function]
        errors, remainders = errors - multiples * errors[position], remainders - multiples * remainders[position]
        positions.append(position)
    return np.array(positions), (np.eye(len(penalties)) - remainders)[:, positions]
