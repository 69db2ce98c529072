"""The default penalty grids: log-spaced, from a penalty that leaves only the intercept to a negligible one.

Each function takes one least-squares problem. For a GLM, its response is the null model's residual in one equation.
"""

from collections.abc import Callable, Sequence

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.models.penalized.solvers.problems import QrProblems, StandardizedProblems
from resample_cli.engine.numerics.linalg import EPSILON

_GRID_SIZE = 100
_NEGLIGIBLE_SHRINKAGE = 0.01  # relative to the fit's sampling error
_MIN_DEGREES_OF_FREEDOM = 5  # with fewer, least squares can't estimate the noise variance
_RANGE_RATIO = 1e-3
# On the scale of the correlations, whose rounding error would affect the fit at a smaller penalty.
_MIN_PENALTY, MIN_GLM_PENALTY = 1e-11, 1e-7
MIN_QR_PENALTY = _MIN_PENALTY**2
_GLM_FACTOR = 0.03  # classes that are nearly separated leave less noise than least squares on 0 and 1 suggests
_CORRELATION_MARGIN = 2  # standard errors, by which a training set's correlations may exceed those of all rows
_MAX_PREDICTION_ROUNDING = 1e-8  # relative to the standard deviation of the response
_MIN_SIGNAL = 5  # standard errors, which noise all but never reaches in any of several directions
_SATURATION = 0.85  # a lasso whose active columns are this proportion of the rank nearly interpolates the rows
_SATURATION_MARGIN = 5  # the grid extends below saturation by at least this factor


class _UnpenalizedFit:
    """The least-squares fit, in the eigenvectors of the correlation matrix G."""

    def __init__(self, problem: StandardizedProblems, row_count: int) -> None:
        eigenvalues, components = (stack[0] for stack in problem.compute_spectrum())
        self.eigenvalues, self.squares = (
            eigenvalues[eigenvalues > 0],
            np.vecdot(components, components)[eigenvalues > 0],
        )
        self.rank = len(self.eigenvalues)
        self.negligible_change: float | None = None  # in the fitted values; None if the noise variance is unknown
        self.sampling_variance = 0.0  # of the fitted values along one eigenvector, if it is known
        if (degrees_of_freedom := row_count - 1 - self.rank) >= _MIN_DEGREES_OF_FREEDOM:
            unexplained = max(1 - float(self.squares @ (1 / self.eigenvalues)), 0)
            self.sampling_variance = unexplained / degrees_of_freedom
            self.negligible_change = _NEGLIGIBLE_SHRINKAGE * np.sqrt(self.sampling_variance * self.rank)

    def find_last_ridge_penalty(self, penalties: Array) -> float:
        """Return the last of decreasing `penalties` with accurate predictions, unless the smaller ones fit real signal.

        Among near-duplicate columns, ridge fits noise by huge coefficients that cancel, and so loses digits.
        """
        norms = np.sqrt((self.eigenvalues + penalties[:, None]) ** -2 @ self.squares)
        last_accurate = penalties[EPSILON * norms <= _MAX_PREDICTION_ROUNDING][-1]
        unfitted = self.squares / self.eigenvalues * (last_accurate / (self.eigenvalues + last_accurate)) ** 2
        return float(penalties[-1] if unfitted.max() > _MIN_SIGNAL**2 * self.sampling_variance else last_accurate)


def build_ridge_penalty_grid(problem: StandardizedProblems, row_count: int, is_glm: bool) -> Array:
    """Return ridge's default penalties, in decreasing order, for a response of variance 1."""
    # Ridge keeps the proportion e / (e + λ) of the fit along an eigenvalue e, and so moves it by λ ‖G^(−3/2) c‖.
    fit = _UnpenalizedFit(problem, row_count)
    largest, smallest = fit.eigenvalues.max() / _RANGE_RATIO, fit.eigenvalues.min() * _RANGE_RATIO
    if fit.negligible_change is not None:
        smallest = min(smallest, fit.negligible_change / np.sqrt(fit.squares @ fit.eigenvalues**-3))
    min_penalty = MIN_QR_PENALTY if isinstance(problem, QrProblems) else _MIN_PENALTY
    if not is_glm:
        smallest = fit.find_last_ridge_penalty(_build_log_grid(largest, smallest, False, min_penalty))
    return _build_log_grid(largest, smallest, is_glm, min_penalty)


def build_lasso_penalty_grid(
    problem: StandardizedProblems, row_count: int, is_glm: bool, count_nonzero: Callable[[Array], Sequence[int]]
) -> Array:
    """Return the lasso's default penalties, in decreasing order.

    `count_nonzero` returns the number of active columns of the least-squares lasso at each of some penalties.
    """
    fit, scale = _UnpenalizedFit(problem, row_count), float(problem.scales[0, -1])
    largest = float(np.abs(problem.correlations).max()) + _CORRELATION_MARGIN / np.sqrt(row_count)
    smallest = largest * _RANGE_RATIO
    if fit.negligible_change is not None:
        # A penalty λ moves the fitted values by λ ‖G^(−1/2) signs‖, which is about the same for any signs.
        return scale * _build_log_grid(
            largest, min(smallest, fit.negligible_change / np.sqrt((1 / fit.eigenvalues).sum())), is_glm
        )

    def find_saturation_penalty(penalties: Array) -> float:
        return float(penalties[np.array(count_nonzero(scale * penalties)) >= _SATURATION * fit.rank].max(initial=0))

    if find_saturation_penalty(_build_log_grid(largest, smallest, False)) < _SATURATION_MARGIN * smallest:
        smallest = find_saturation_penalty(_build_log_grid(largest, _MIN_PENALTY, False)) / _SATURATION_MARGIN**2
    return scale * _build_log_grid(largest, smallest, is_glm)


def merge_penalty_grids(grids: Sequence[Array]) -> Array:
    """Return one grid that covers all `grids`."""
    return np.geomspace(np.max(grids), np.min(grids), _GRID_SIZE)


def _build_log_grid(largest: float, smallest: float, is_glm: bool, min_penalty: float = _MIN_PENALTY) -> Array:
    smallest = max(smallest * _GLM_FACTOR, MIN_GLM_PENALTY) if is_glm else max(smallest, min_penalty)
    return np.geomspace(largest, smallest, _GRID_SIZE)
