"""Newton's method for a generalized linear model on a `SplitMatrix`.

Conjugate gradients solve each step, preconditioned by a recent Hessian of each equation. So a multinomial never forms
its full Hessian. It has an equation for every class, whose coefficients are determined only up to a common shift.

An outcome that a level never has is excluded before the first step, since its probability or mean tends to 0.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.numerics.glm.families import BINOMIAL, MULTINOMIAL, POISSON, GlmFamily, is_observed_class
from resample_cli.engine.numerics.glm.newton import MIN_SEPARATING_STEP, SEPARATION_THRESHOLD, search_step_length
from resample_cli.engine.numerics.split_cholesky import SplitCholesky
from resample_cli.engine.numerics.split_matrix import SplitMatrix

_MAX_ITERATIONS = 60  # separation by a combination of levels takes about 25
_MAX_SEPARATION_ROUNDS = 4
_MAX_INNER_ITERATIONS = 100
_LOOSEST_TOLERANCE, _TIGHTEST_TOLERANCE = 0.1, 1e-4  # of a step, relative to its length
_FINAL_CHANGE = 1e-7  # in eta; after a step this short at the tightest tolerance, the error is below 1e-10
_MIN_DIGITS_PER_ITERATION = 0.35  # slower conjugate gradients justify a new preconditioner
_MIN_PIVOT = 1e-7  # with a smaller one, the fit needs the changes of coordinates of `maximize_likelihood`


class SplitLikelihood(NamedTuple):
    """A family with its design matrix and response. Coefficients are (equations, columns)."""

    family: GlmFamily
    matrix: SplitMatrix
    y: Array
    weights: Array  # (rows,)
    offset: Array  # (equations, rows); −inf excludes a class for a row
    is_free: Array  # (columns,): false for the reference levels and the aliased columns

    def exclude_outcomes(self, is_excluded: Array) -> SplitLikelihood:
        """Return the likelihood without the (equations, rows) marked classes or, for one equation, rows."""
        if self.family is MULTINOMIAL:
            return self._replace(offset=np.where(is_excluded, -np.inf, self.offset))
        return self._replace(weights=self.weights * ~is_excluded[0])

    def find_uncertain(self) -> Array:
        """Return the (equations, rows) mask of the fitted values that no exclusion has fixed."""
        is_included = (self.offset > -np.inf) & (self.weights > 0)
        return is_included & (is_included.sum(axis=0) > 1) if self.family is MULTINOMIAL else is_included

    def compute_margins(self, change: Array) -> Array:
        """Return the margins of an (equations, rows) `change` in eta, with 0 for the excluded outcomes."""
        margins: Array = self.family.compute_margins(change, self.y) * self.find_uncertain()
        return margins


class _Hessian:
    """The Hessian of `likelihood` where it has these `residuals`, as an operator."""

    def __init__(self, likelihood: SplitLikelihood, residuals: Array) -> None:
        self.likelihood = likelihood
        if likelihood.family is MULTINOMIAL:
            self.probabilities = np.abs(is_observed_class(residuals, likelihood.y) - residuals)
            self.curvatures = self.probabilities * likelihood.weights
        else:
            self.curvatures = likelihood.family.compute_variances(residuals, likelihood.y) * likelihood.weights

    def multiply(self, coefficients: Array) -> Array:
        change = self.likelihood.matrix.matvec(coefficients)
        if self.likelihood.family is MULTINOMIAL:
            change -= np.einsum("kr,kr->r", self.probabilities, change)
        change *= self.curvatures
        return self.likelihood.matrix.rmatvec(change)

    def factorize_equations(self) -> list[SplitCholesky]:
        """Return the factor of each equation's diagonal block."""
        likelihood, curvatures = self.likelihood, self.curvatures
        if likelihood.family is MULTINOMIAL:
            curvatures = curvatures * (1 - self.probabilities).clip(0)
        return [SplitCholesky.from_matrix(likelihood.matrix, weights, likelihood.is_free) for weights in curvatures]

    def solve(self, gradient: Array, factors: list[SplitCholesky], tolerance: float) -> tuple[Array, int]:
        """Return H⁻¹ `gradient` to a relative `tolerance`, and the number of iterations of conjugate gradients."""
        solution, residual, direction = np.zeros_like(gradient), gradient.copy(), np.zeros_like(gradient)
        last_squares = np.inf
        for iteration in range(_MAX_INNER_ITERATIONS):
            preconditioned = np.array([factor.solve(part) for factor, part in zip(factors, residual, strict=True)])
            squares = float(np.vdot(residual, preconditioned))
            if not iteration:
                # Below the second bound, the residual is rounding error that the singular Hessian can't remove.
                target = max(tolerance**2 * squares, 1e-24)
            if not squares > target:
                return solution, iteration
            direction = preconditioned + squares / last_squares * direction
            product = self.multiply(direction)
            length, last_squares = squares / np.vdot(direction, product), squares
            solution += length * direction
            residual -= length * product
        return solution, _MAX_INNER_ITERATIONS


class _SearchLine:
    """The likelihood along a `change` in `eta`."""

    def __init__(self, likelihood: SplitLikelihood, eta: Array, change: Array) -> None:
        self.likelihood, self.eta, self.change = likelihood, eta, change
        self.margins = likelihood.compute_margins(change)
        self.max_change = float(np.abs(self.margins).max())
        self._residuals: dict[float, Array] = {}

    def compute_residuals(self, step_length: float) -> Array:
        if step_length not in self._residuals:
            eta = self.eta + step_length * self.change
            self._residuals = {step_length: self.likelihood.family.compute_residuals(eta, self.likelihood.y)}
        return self._residuals[step_length]

    def compute_slope(self, step_length: float) -> float:
        return float(np.vdot(self.compute_residuals(step_length) * self.likelihood.weights, self.change))


class SplitSolution(NamedTuple):
    """A maximum of the likelihood or, under separation, of the part that stays finite."""

    likelihood: SplitLikelihood  # without the separated outcomes
    coefficients: Array
    separating_direction: Array | None  # it involves only the levels

    def draw_null_direction(self) -> Array:
        """Return a random direction in which `likelihood` is flat. The estimable combinations are orthogonal to it."""
        likelihood = self.likelihood
        eta = likelihood.matrix.matvec(self.coefficients) + likelihood.offset
        hessian = _Hessian(likelihood, likelihood.family.compute_residuals(eta, likelihood.y))
        direction = np.random.default_rng(0).normal(size=self.coefficients.shape) * likelihood.is_free
        null: Array = direction - hessian.solve(hessian.multiply(direction), hessian.factorize_equations(), 1e-12)[0]
        return null


def maximize_split_likelihood(likelihood: SplitLikelihood) -> SplitSolution | None:
    """Return the solution, or None if it is ill-conditioned or a dense column takes part in separation."""
    matrix = likelihood.matrix
    likelihood, direction = _exclude_absent_outcomes(likelihood)
    for _ in range(_MAX_SEPARATION_ROUNDS):
        if not (result := _run_newton(likelihood)):
            break
        vector, is_separating = result
        if not is_separating:
            return SplitSolution(likelihood, vector, direction if direction.any() else None)
        change, slopes = matrix.matvec(vector), vector[:, : matrix.dense_count]
        if likelihood.family is MULTINOMIAL:
            slopes = slopes - slopes[0]
        if np.abs(slopes @ matrix.dense).max() > SEPARATION_THRESHOLD:
            break
        # The earlier direction must dominate, since this one ignores the outcomes that it excluded.
        direction = direction * (2 + 2 * np.abs(change).max()) + vector
        likelihood = likelihood.exclude_outcomes(likelihood.compute_margins(change) > 10 * SEPARATION_THRESHOLD)
    return None


def _exclude_absent_outcomes(likelihood: SplitLikelihood) -> tuple[SplitLikelihood, Array]:
    """Exclude each outcome from the levels that never have it. Also return the direction that does so in the limit.

    This repeats, since a row whose outcome has become certain no longer counts for its other levels.
    """
    matrix, family, y = likelihood.matrix, likelihood.family, likelihood.y
    outcomes = is_observed_class(likelihood.offset, y) if family is MULTINOMIAL else np.array([y > 0, y <= 0])
    direction = np.zeros((len(likelihood.offset), matrix.column_count))
    while True:
        counts = matrix.rmatvec(1.0 * (outcomes & likelihood.find_uncertain().any(axis=0)))
        step = -1.0 * ((counts == 0) & counts.any(axis=0))
        step[:, : matrix.dense_count] = 0
        if family is BINOMIAL:
            step = step[:1] - step[1:]
        elif family is POISSON:
            step = step[:1]
        is_excluded = likelihood.compute_margins(matrix.matvec(step)) > 0
        if not is_excluded.any():
            return likelihood, direction
        likelihood, direction = likelihood.exclude_outcomes(is_excluded), direction * (len(matrix.codes) + 1) + step


def _run_newton(likelihood: SplitLikelihood) -> tuple[Array, bool] | None:
    """Return the maximum and False, or a separating direction and True, or None if neither is reliable."""
    family, matrix, y, weights, offset, is_free = likelihood
    coefficients = np.zeros((len(offset), matrix.column_count))
    if family.compute_initial_eta:
        sums = matrix.rmatvec((family.compute_initial_eta(y) - offset) * weights)
        coefficients = SplitCholesky.from_matrix(matrix, weights, is_free).solve(sums)
    eta = matrix.matvec(coefficients) + offset
    residuals = family.compute_residuals(eta, y)
    hessian = _Hessian(likelihood, residuals)
    factors = hessian.factorize_equations()
    is_independent = np.array([factor.pivots > 0 for factor in factors])
    # An outlier among the excluded rows can make a dense column look constant on the others.
    if not is_independent[likelihood.find_uncertain().any(axis=1), : matrix.dense_count].all():
        return None
    tolerance, drift = _LOOSEST_TOLERANCE, 0.0
    for _ in range(_MAX_ITERATIONS):
        gradient = matrix.rmatvec(residuals * weights)
        step, iteration_count = hessian.solve(gradient, factors, tolerance)
        line, gain = _SearchLine(likelihood, eta, matrix.matvec(step)), float(np.vdot(step, gradient))
        if tolerance == _TIGHTEST_TOLERANCE and iteration_count < _MAX_INNER_ITERATIONS:
            if line.max_change < _FINAL_CHANGE:
                pivots = np.array([factor.pivots for factor in factors])
                return (coefficients + step, False) if (pivots[is_independent] > _MIN_PIVOT).all() else None
            if line.max_change > MIN_SEPARATING_STEP and line.margins.min() > -SEPARATION_THRESHOLD / 10:
                return step, True
        if not (step_length := search_step_length(line, gain)):
            break
        coefficients, eta = coefficients + step_length * step, eta + step_length * line.change
        residuals, drift = line.compute_residuals(step_length), drift + step_length * line.max_change
        hessian = _Hessian(likelihood, residuals)
        # After a long drift, the preconditioner would misjudge the error in directions that have lost their curvature.
        is_slow = iteration_count * _MIN_DIGITS_PER_ITERATION > -np.log10(tolerance)
        if drift > 1 and (is_slow or gain < 1):
            factors, drift = hessian.factorize_equations(), 0
        tolerance = min(max(gain, _TIGHTEST_TOLERANCE), _LOOSEST_TOLERANCE)
    return None
