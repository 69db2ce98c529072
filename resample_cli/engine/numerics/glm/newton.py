"""Maximum likelihood for generalized linear models by Newton's method, with detection of separation.

Under separation the likelihood has no maximum, but keeps increasing along a separating direction. The solver recognizes
one as a long step that gains almost nothing and lowers no row's margin.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.numerics.glm.families import BINOMIAL, MULTINOMIAL, POISSON, is_observed_class
from resample_cli.engine.numerics.glm.likelihood import ETA_ROUNDING, Likelihood, SearchLine
from resample_cli.engine.numerics.glm.linear_predictors import LinearPredictor
from resample_cli.engine.numerics.linalg import estimate_condition_number, solve_with_factor
from resample_cli.locks import cached_property

ETA_TOLERANCE = 1e-10  # on a row's linear predictor, relative to 1 + |eta|
MAX_CONDITION_NUMBER = 1e6
DEVIANCE_TOLERANCE = 1e-9
MARGIN_TOLERANCE = 1e-9  # a margin below this proportion of the largest is rounding error
SEPARATION_THRESHOLD = 1e-6  # a separating step moves separated rows by about 1, and others by rounding error
_RELATIVE_DEVIANCE_TOLERANCE = 1e-11
MIN_SEPARATING_STEP = 0.1  # under separation, every step adds about 1 to the closest rows' margins
# A ridge keeps rounding error from determining the step in a flat direction. It grows while the line search fails.
_MIN_RIDGE, _RIDGE_GROWTH, _MAX_RIDGE = 1e-12, 1e3, 1e-2
_FLAT_RIDGE_PROPORTION = 0.1  # a direction is flat if the ridge supplies this proportion of its curvature
_SERIES_FITS_PER_PAIR = 10  # the gradient series costs as much as this many refits per pair of coefficients
_MAX_ITERATIONS = 5000  # a high degree on a long tail can take hundreds, as one outlier after another limits the step
_MAX_SAFE_CHANGE = 0.5  # no variance grows e-fold within this change in eta, so the full step must lower the deviance
_MAX_BISECTIONS = 100
_VANISHING_PROBABILITY = 1e-7  # well above a separated probability at the point where the deviance stalls
_MIN_CURVATURE_PROPORTION = 1e-3  # rows that supply less of a direction's curvature don't determine it
_MIN_MARGIN_NORM = 1e-3  # a unit step in a flat direction moves the margins that determine it by thousands


@dataclass(frozen=True)
class NewtonResult:
    """A fit, expressed in coordinates where its Hessian is the identity."""

    likelihood: Likelihood
    rotation: Array  # the coefficients in the caller's coordinates are `coefficients @ rotation`
    coefficients: Array
    separating_direction: Array | None = None  # None unless the data are separated
    converged: bool = True

    def apply_step(self, step: Array) -> NewtonResult:
        """Return the result with `step` added to its coefficients."""
        return replace(self, coefficients=self.coefficients + step)

    def reparameterize(self, factor: Array) -> NewtonResult:
        """Return the result in coordinates u, where the current coefficients are u @ `factor`."""
        coefficients = np.linalg.solve(factor.T, self.coefficients)
        direction = None if self.separating_direction is None else np.linalg.solve(factor.T, self.separating_direction)
        return NewtonResult(
            self.likelihood.reparameterize(factor), factor @ self.rotation, coefficients, direction, self.converged
        )

    @cached_property
    def sensitivity(self) -> float:
        """The factor that converts the norm of a step to a bound on the relative change in eta."""
        return self.likelihood.compute_sensitivity(self.coefficients)


def maximize_likelihood(
    likelihood: Likelihood, start: Array | None = None, max_iterations: int = _MAX_ITERATIONS
) -> NewtonResult:
    """Maximize `likelihood` by Newton's method with a line search. Without `start`, the columns must be orthonormal."""
    coefficients = likelihood.compute_initial_coefficients() if start is None else start
    result = NewtonResult(likelihood, np.eye(len(coefficients)), coefficients)
    if not len(coefficients):
        return result
    last_change, ridge = np.inf, _MIN_RIDGE
    for _ in range(max_iterations):
        likelihood, coefficients = result.likelihood, result.coefficients
        gradient, hessian = likelihood.compute_derivatives(coefficients)
        factor, condition_number = _compute_inverse_root(hessian, ridge)
        step, is_flat = solve_with_factor(factor, gradient), condition_number * ridge > _FLAT_RIDGE_PROPORTION
        line, gain = likelihood.restrict_to_line(coefficients, step), float(step @ gradient)
        if line.has_lost_precision:
            break
        if not is_flat and (
            line.max_relative_change <= ETA_TOLERANCE or last_change <= line.max_relative_change < ETA_ROUNDING
        ):
            return result.apply_step(step).reparameterize(factor)
        is_stalled = has_stalled(line, gain, is_flat)
        if is_stalled and is_separating_direction(likelihood.compute_margin_range(step)):
            return replace(result.apply_step(step), separating_direction=step).reparameterize(factor)
        step_length = search_step_length(line, gain)
        # A Poisson mean has no scale on which it counts as vanishing, until the Hessian becomes flat.
        may_vanish = is_stalled and (is_flat or likelihood.family is not POISSON)
        if may_vanish and (solution := _solve_vanishing_directions(result.apply_step(step_length * step), factor)):
            return solution.reparameterize(factor)
        if step_length > 0:
            result, last_change = result.apply_step(step_length * step), line.max_relative_change
            if is_flat or condition_number > MAX_CONDITION_NUMBER:
                # The Hessian nears singularity as outliers lose their weight. New coordinates preserve its digits.
                result = result.reparameterize(_compute_partial_inverse_root(hessian, ridge) if is_flat else factor)
            ridge = _MIN_RIDGE
        elif gain < DEVIANCE_TOLERANCE:  # any remaining gain is below the rounding error
            return result.reparameterize(factor)
        elif (ridge := ridge * _RIDGE_GROWTH) > _MAX_RIDGE:
            break
    return replace(result, converged=False)


def has_stalled(line: SearchLine, gain: float, is_flat: bool = False) -> bool:
    """Return whether a long step, or any step where the Hessian `is_flat`, barely lowers the deviance.

    `gain` is the decrease in deviance that the quadratic model predicts.
    """
    if not (line.max_change > MIN_SEPARATING_STEP or is_flat):
        return False
    if gain >= DEVIANCE_TOLERANCE * line.likelihood.row_count:  # avoids a pass for the deviance
        return False
    return gain < DEVIANCE_TOLERANCE + _RELATIVE_DEVIANCE_TOLERANCE * line.likelihood.compute_deviance(
        line.coefficients
    )


def is_series_cheaper(fit_count: int, coefficient_count: int) -> bool:
    """Return whether a power series for the gradient costs less than `fit_count` refits over all rows."""
    return fit_count > _SERIES_FITS_PER_PAIR * coefficient_count**2


def is_separating_direction(margins: Array) -> Array:
    """Return whether a step with these (..., rows) `margins` is long and lowers no row's likelihood."""
    largest = margins.max(axis=-1)
    is_separating: Array = (largest > MIN_SEPARATING_STEP) & (margins.min(axis=-1) > -MARGIN_TOLERANCE * largest)
    return is_separating


def _compute_inverse_root(hessian: Array, ridge: float) -> tuple[Array, float]:
    """Return W with W H Wᵀ = I and an estimate of H's condition number. W is NaN if H is numerically indefinite."""
    scale = hessian.diagonal().max()
    try:
        factor = np.linalg.inv(np.linalg.cholesky(hessian / scale + ridge * np.eye(len(hessian))).T).T
    except np.linalg.LinAlgError:
        factor = np.full(hessian.shape, np.nan)
    return factor / np.sqrt(scale), float(estimate_condition_number(factor))


def _compute_partial_inverse_root(hessian: Array, ridge: float) -> Array:
    """Like `_compute_inverse_root`, but don't scale flat directions, which would only magnify rounding error."""
    curvatures, axes = np.linalg.eigh(hessian)
    scales = np.where(curvatures > ridge * curvatures[-1], curvatures, 1) ** -0.5
    root: Array = (axes * scales).T
    return root


class Line(Protocol):
    """What a line search needs of a `SearchLine`."""

    max_change: float

    def compute_slope(self, step_length: float) -> float: ...


def search_step_length(line: Line, initial_slope: float) -> float:
    """Return the proportion of the Newton step to take, by bisection on the slope of the log-likelihood.

    A well-fitted outlier has no weight in the Hessian, so a full step can move it to the wrong side. Stopping just
    where it starts to lower the likelihood gives it weight, so that the next step respects that constraint.
    """
    if not np.isfinite(initial_slope):
        return 0
    if line.max_change <= _MAX_SAFE_CHANGE:
        return 1
    final_slope = line.compute_slope(1)
    # The slope is decreasing, so these are lower bounds on the gain.
    if final_slope >= 0 or final_slope + line.compute_slope(0.5) >= 0:
        return 1
    low, high = 0.0, 1.0
    for _ in range(_MAX_BISECTIONS):
        step_length = (low + high) / 2
        slope = line.compute_slope(step_length)
        low, high = (step_length, high) if slope >= 0 else (low, step_length)
        if 0 <= slope <= initial_slope / 2:
            break
    return low


class _VanishingSubproblem(NamedTuple):
    likelihood: Likelihood  # a success for each vanishing probability, in orthonormal columns
    axes: Array  # its coefficients @ axes is a direction in the full model


def _find_vanishing_subproblem(
    likelihood: Likelihood, coefficients: Array, factor: Array
) -> _VanishingSubproblem | None:
    """Return a binomial problem for the directions that only vanishing probabilities or means determine, or None.

    Newton's step may never reveal separation in those directions: one long step can take the probabilities below the
    rounding error of the other rows, and with several classes a step can keep raising one to lower a larger one. In
    isolation, the question is whether a two-class problem is separated. `factor` is the Hessian's inverse root.
    """
    is_vanishing, remaining = _exclude_vanishing(likelihood, coefficients)
    proportions, axes = np.linalg.eigh(factor @ remaining.compute_derivatives(coefficients).hessian @ factor.T)
    flat_directions = axes.T[proportions < _MIN_CURVATURE_PROPORTION] @ factor
    if not len(flat_directions):
        return None
    margins = np.array([likelihood.compute_margins(axis)[is_vanishing] for axis in flat_directions])
    norms = np.linalg.norm(margins, axis=0)
    is_affected = norms > _MIN_MARGIN_NORM
    columns, scales, rotation = np.linalg.svd((margins[:, is_affected] / norms[is_affected]).T, full_matrices=False)
    successes = Likelihood(BINOMIAL, LinearPredictor(columns.T.copy()), np.ones(len(columns)))
    return _VanishingSubproblem(
        successes, rotation / scales[:, None] @ flat_directions / norms[is_affected].min(initial=np.inf)
    )


def _exclude_vanishing(likelihood: Likelihood, coefficients: Array) -> tuple[Array, Likelihood]:
    """Return a (rows,) or (classes, rows) mask of the vanishing fitted values, and the likelihood without them."""
    residuals = likelihood.apply_weights(likelihood.compute_residuals(coefficients))
    is_vanishing = np.abs(residuals) < _VANISHING_PROBABILITY
    if likelihood.family is MULTINOMIAL:
        offset = np.zeros(residuals.shape) if likelihood.offset is None else likelihood.offset
        is_vanishing &= ~is_observed_class(residuals, likelihood.y) & (offset > -np.inf)
        return is_vanishing, likelihood._replace(offset=np.where(is_vanishing, -np.inf, offset))
    if likelihood.family is POISSON:
        is_vanishing &= likelihood.y == 0
    return is_vanishing, likelihood._replace(weights=likelihood.apply_weights(1.0 - is_vanishing))


def _solve_vanishing_directions(result: NewtonResult, factor: Array) -> NewtonResult | None:
    """Return `result` with its separating direction, if any, or None if vanishing probabilities determine nothing."""
    if is_separating_direction(result.likelihood.compute_margin_range(result.coefficients)):  # complete separation
        return replace(result, separating_direction=result.coefficients)
    if not isinstance(result.likelihood, Likelihood):  # its rows are distributed
        return None
    subproblem = _find_vanishing_subproblem(result.likelihood, result.coefficients, factor)
    if subproblem is None:
        return None
    subproblem_result = maximize_likelihood(subproblem.likelihood)
    direction = (
        None
        if subproblem_result.separating_direction is None
        else subproblem_result.separating_direction @ subproblem_result.rotation @ subproblem.axes
    )
    return replace(result, separating_direction=direction, converged=subproblem_result.converged)
