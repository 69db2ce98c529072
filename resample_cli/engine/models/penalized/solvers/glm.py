"""Ridge and the lasso at every penalty for a binomial, Poisson or multinomial GLM, by a proximal Newton method.

The objective is that of glmnet (Friedman, Hastie and Tibshirani, 2010). Each fit starts from an extrapolation of the
previous ones, and a Hessian is reused while convergence stays fast.
"""

import math
from collections.abc import Sequence

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.models.penalized.solvers.glm_data import GlmData
from resample_cli.engine.models.penalized.solvers.quadratic import (
    DenseQuadratic,
    build_quadratic,
    subtract_class_medians,
)
from resample_cli.engine.numerics.split_matrix import SplitMatrix
from resample_cli.parallel import parallel_map

ETA_TOLERANCE = 1e-9  # on a row's linear predictor, relative to 1 + its size
_MAX_ITERATIONS = 300
_MAX_STEP_HALVINGS = 100
_MAX_CONVERGENCE_RATE = 0.03  # a larger ratio of consecutive steps triggers a new Hessian
_MAX_RATE_OF_LARGE_HESSIAN = 0.2  # with codes or many classes, a Hessian costs as much as ten steps or more
_MAX_UNCHECKED_CHANGE = 0.3  # while no row's linear predictor changes more, the step needs no line search
_EXTRAPOLATED_FITS = 3
_SPARE_COLUMNS = 10  # in the Hessian, so that it needn't be recomputed whenever a column enters
_MIN_PARALLEL_PENALTIES, _MIN_PARALLEL_ROWS = 30, 10_000  # with both, a second thread repays its cold start
KKT_TOLERANCE = 1e-10  # relative to the penalty: a gradient that exceeds it by less is rounding error
OBJECTIVE_TOLERANCE = 1e-12  # a smaller relative increase of the objective is ignored


def solve_glm_path(data: GlmData, null_intercepts: Array, penalties: Array, is_lasso: bool) -> Array:
    """Return the standardized coefficients (penalties, columns, equations), with NaN where a fit did not converge."""
    columns, row_count = data.matrix.dense, data.matrix.row_count
    if not is_lasso and len(columns) > row_count + 1:  # ridge's coefficients lie in the span of the rows
        span, coordinates = np.linalg.qr(columns[1:])
        reduced = SplitMatrix(np.vstack([columns[0], coordinates]), [], [])
        data = data._replace(matrix=reduced, multipliers=np.ones(reduced.column_count))
        path = solve_glm_path(data, null_intercepts, penalties, is_lasso)
        return np.hstack([path[:, :1], span @ path[:, 1:] * columns[1:].any(axis=1, keepdims=True)])
    order = np.argsort(-penalties)
    is_parallel = len(penalties) >= _MIN_PARALLEL_PENALTIES and row_count >= _MIN_PARALLEL_ROWS
    segments = np.array_split(penalties[order], 2 if is_parallel else 1)
    paths = parallel_map(lambda segment: _solve_segment(data, null_intercepts, segment, is_lasso), segments)
    return np.vstack(list(paths))[order.argsort()]


def _solve_segment(data: GlmData, null_intercepts: Array, penalties: Array, is_lasso: bool) -> Array:
    """Fit decreasing `penalties` in turn, starting from the intercept-only model."""
    start = np.zeros((data.matrix.column_count, len(null_intercepts)))
    start[0] = null_intercepts
    solver, path = _ProximalNewtonSolver(data, is_lasso), np.full((len(penalties), *start.shape), np.nan)
    for index, penalty in enumerate(penalties):
        if index >= _EXTRAPOLATED_FITS:
            start = _predict_fit(path[:index], penalties[: index + 1], is_lasso)
        try:
            start = path[index] = solver.minimize(start, penalty)
        except np.linalg.LinAlgError:
            break
    return path


def _predict_fit(path: Array, penalties: Array, is_lasso: bool) -> Array:
    """Return a start for the last of `penalties`, from the fits `path` at the others."""
    start = extrapolate_path(list(path[-_EXTRAPOLATED_FITS:]), penalties)
    if is_lasso:  # a polynomial overshoots where a coefficient enters or leaves
        is_smooth = (np.sign(path[-_EXTRAPOLATED_FITS:]) == np.sign(path[-1])).all(axis=0)
        start = np.where(is_smooth, start, extrapolate_path(list(path[-2:]), penalties))
        start[1:] *= start[1:] * path[-1, 1:] > 0
    return start


def extrapolate_path(previous: Sequence[Array], penalties: Array) -> Array:
    """Extrapolate the `previous` values to the last of `penalties`, by Lagrange's polynomial.

    `previous` belong to the penalties just before the last. If the extrapolation is unstable, return the latest value.
    """
    nodes = (penalties[-1 - len(previous) : -1] / penalties[-1]).tolist()
    if max(nodes) > 2 ** len(previous):
        return previous[-1]
    weights = np.array(
        [math.prod([(1 - other) / (node - other) for other in nodes if other != node]) for node in nodes]
    )
    return np.tensordot(weights, previous, 1) if np.abs(weights).sum() < 2 ** len(previous) else previous[-1]


class _ProximalNewtonSolver:
    """Fits one penalty at a time, and keeps its Hessian and working set between fits."""

    def __init__(self, data: GlmData, is_lasso: bool) -> None:
        self.data, self.is_lasso = data, is_lasso
        self._working = np.zeros(0, int)  # the columns that the Hessian covers
        self._is_largest_factor = np.zeros(data.matrix.column_count, bool)
        if data.matrix.codes:
            self._is_largest_factor[data.matrix.level_slices[np.argmax(data.matrix.level_counts)]] = True

    def minimize(self, start: Array, penalty: float) -> Array:
        """Return the fit at `penalty`. Raise `LinAlgError` if the data are separated and the penalty negligible."""
        data, coefficients = self.data, start.copy()
        eta = data.compute_eta(coefficients)
        max_rate = _MAX_RATE_OF_LARGE_HESSIAN if data.matrix.codes or len(eta) > 1 else _MAX_CONVERGENCE_RATE
        last_step_size, is_slow = 0.0, not len(self._working) or bool(np.delete(start, self._working, axis=0).any())
        scales: Array | float = 1.0
        for _ in range(_MAX_ITERATIONS):
            residuals = data.family.compute_residuals(eta, data.y)
            gradient = data.compute_gradient(residuals)
            if is_new_hessian := is_slow or self._lacks_columns(gradient, penalty):
                self._working = self._choose_columns(coefficients, gradient)
                self._quadratic = self._build_quadratic(residuals)
                self._level_curvatures, scales = data.compute_level_curvatures(residuals), 1.0
            elif not last_step_size and data.matrix.codes and len(eta) == 1:
                # The Hessian changes mostly at rare levels, whose fits diverge. Rescaling it there is cheap.
                scales = np.sqrt(data.compute_level_curvatures(residuals) / self._level_curvatures)[self._working]
            step = compute_proximal_step(
                self._quadratic, self._working, gradient, coefficients, penalty, self.is_lasso, scales
            )
            change = data.compute_changes(step)
            if len(change) > 1:
                change -= change.mean(axis=0)  # a shift of all classes changes no probability
            step_size = max_change = float(np.abs(change).max())
            if not max_change <= _MAX_UNCHECKED_CHANGE:
                step_size = float((np.abs(change) / (1 + np.abs(eta))).max())
                length = self._search_line(coefficients, eta, step, change, penalty)
                step, change = length * step, length * change
            coefficients += step
            eta += change
            # A new Hessian converges quadratically; an old one at about the rate of the last two steps.
            rate = step_size / last_step_size if last_step_size else 1.0
            error = step_size * min(max_change if is_new_hessian else max(rate, _MAX_CONVERGENCE_RATE), 1)
            if error < ETA_TOLERANCE and not self._lacks_columns(gradient, penalty):
                return coefficients
            is_slow = max_change > _MAX_UNCHECKED_CHANGE or (last_step_size > 0 and rate > max_rate)
            last_step_size = step_size
        raise np.linalg.LinAlgError("no convergence")

    def _lacks_columns(self, gradient: Array, penalty: float) -> bool:
        excluded = np.delete(gradient, self._working, axis=0)
        return self.is_lasso and bool((np.abs(excluded) > penalty * (1 + KKT_TOLERANCE)).any())

    def _choose_columns(self, coefficients: Array, gradient: Array) -> Array:
        """Return the working columns. For the lasso they are the active ones, and a few that are close to entering."""
        if not self.is_lasso or self.data.matrix.codes:  # with codes, fewer columns save no time
            return np.flatnonzero(self.data.multipliers)
        is_active = coefficients.any(axis=1)
        priorities = np.where(is_active, np.inf, np.abs(gradient).max(axis=1))
        priorities[0] = np.inf
        candidates = np.argsort(-priorities, kind="stable")[: np.count_nonzero(is_active) * 3 // 2 + _SPARE_COLUMNS]
        return np.sort(candidates[priorities[candidates] > 0])

    def _build_quadratic(self, residuals: Array) -> DenseQuadratic:
        is_diagonal = np.zeros((len(self._working), len(residuals)), bool)
        is_diagonal[:, 0] = self._is_largest_factor[self._working]
        hessian = self.data.compute_hessian(residuals, self._working)
        return build_quadratic(hessian, is_diagonal.ravel(), len(residuals))

    def _search_line(self, coefficients: Array, eta: Array, step: Array, change: Array, penalty: float) -> float:
        """Return the first of the step lengths 1, 1/2, 1/4 and so on that doesn't raise the objective."""

        def compute_objective(length: float) -> float:
            norm = compute_penalty_norm(coefficients + length * step, self.is_lasso)
            return self.data.compute_deviance(eta + length * change) / 2 + penalty * norm

        limit = compute_objective(0) * (1 + OBJECTIVE_TOLERANCE)
        for halvings in range(_MAX_STEP_HALVINGS):
            if compute_objective(0.5**halvings) <= limit:
                return 0.5**halvings
        raise np.linalg.LinAlgError("no step lowers the objective")


def compute_proximal_step(
    quadratic: DenseQuadratic,
    working: Array,
    gradient: Array,
    start: Array,
    penalty: float,
    is_lasso: bool,
    scales: Array | float = 1.0,
) -> Array:
    """Return the penalized Newton step (columns, equations), in which only the `working` columns move.

    `quadratic` covers those columns alone, and its rows and columns count as multiplied by `scales`. Column
    0, the intercept, is not penalized.
    """
    step, penalties = np.zeros(start.shape), np.where(working > 0, penalty, 0).repeat(start.shape[1])
    gradient, origin = gradient[working].ravel() / scales, start[working]
    if is_lasso and start.shape[1] > 1:
        subtract_class_medians(origin[1:])
    scaled = origin.ravel() * scales
    if is_lasso:
        scaled += quadratic.solve_lasso(gradient, scaled, penalties / scales, KKT_TOLERANCE * penalty)
    else:
        scaled += quadratic.solve_ridge(gradient, scaled, penalties / scales**2)
    step[working] = (scaled / scales).reshape(origin.shape) - start[working]
    return step


def compute_penalty_norm(coefficients: Array, is_lasso: bool) -> float:
    """Return ‖β‖₁ for the lasso or ‖β‖²/2 for ridge, without the intercepts."""
    slopes = coefficients[1:].ravel()
    return float(np.abs(slopes).sum() if is_lasso else slopes @ slopes / 2)
