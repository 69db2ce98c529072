"""Batched refits of a generalized linear model from its full fit, for folds and bootstrap replicates.

Each function also reports which of its fits converged. The caller refits the others with `maximize_likelihood`.
"""

import numpy as np

from resample_cli.columns import Array, Rows
from resample_cli.engine.numerics.chunks import map_reduce
from resample_cli.engine.numerics.glm.likelihood import Derivatives, Likelihood
from resample_cli.engine.numerics.glm.newton import (
    DEVIANCE_TOLERANCE,
    ETA_TOLERANCE,
    MAX_CONDITION_NUMBER,
    NewtonResult,
    is_separating_direction,
)
from resample_cli.engine.numerics.linalg import compute_inverse_cholesky, estimate_condition_number, solve_with_factor

COSINE_TOLERANCE = 1e-7  # a smaller cosine between a term and a direction is rounding error
MIN_CURVATURE = 1e-13  # a direction with less is undetermined; the full fit's curvature is 1
_MAX_SEPARATION_ITERATIONS = 50

_MAX_REFIT_ITERATIONS = 25
_MAX_STALE_DISTANCE = 0.5  # after eta moves this far, the variances in the Hessian are out of date
_MAX_CHEAP_HESSIAN_SIZE = 6  # coefficients; so small a Hessian adds under half to the cost of a pass
# Convergence at a slower linear rate than the smaller of these justifies a new Hessian.
_SLOW_RATE_PER_COEFFICIENT, _MAX_SLOW_RATE = 0.002, 0.2

_MAX_SERIES_CHANGE = 0.05  # the remainder bound holds while eta moves by less than this, relative to 1 + |eta|
_MAX_EXPONENT = 300  # larger growth either multiplies a zero variance or already makes the bound useless
_MAX_SERIES_ITERATIONS = 8
_MAX_SERIES_STEP, _MAX_FOLD_LEVERAGE = 0.5, 0.25  # these keep the Hessian without a fold above half the identity


def refit_with_counts(
    full_fit: NewtonResult, counts: Array, derivatives: Derivatives | None = None
) -> tuple[Array, Array]:
    """Return the (fits, p) coefficients for (fits, rows) `counts`, and a mask of the fits that converged.

    All fits take Newton steps together from `full_fit`, in its coordinates. `derivatives` are their derivatives at that
    point, if already known. A Hessian is reused while it converges quickly.
    """
    likelihood, coefficient_count = full_fit.likelihood, len(full_fit.coefficients)
    if derivatives is None:
        derivatives = likelihood.unpack_derivatives(
            likelihood.compute_reweighted_sums(full_fit.coefficients[None], counts)
        )
    factors = compute_inverse_cholesky(derivatives.hessian)
    steps = solve_with_factor(factors, derivatives.gradient)
    coefficients = full_fit.coefficients + steps
    lengths = np.linalg.norm(steps, axis=1) * full_fit.sensitivity
    distances, rates = lengths.copy(), lengths / 4  # distances from where each Hessian was evaluated
    converged = np.zeros(len(counts), bool)
    active = np.flatnonzero(estimate_condition_number(factors) < MAX_CONDITION_NUMBER)
    for _ in range(_MAX_REFIT_ITERATIONS):
        if not len(active):
            break
        updates_hessians = _should_update_hessians(coefficient_count, distances[active], lengths[active], rates[active])
        active_counts = counts if len(active) == len(counts) else counts[active]
        sums = likelihood.compute_reweighted_sums(coefficients[active], active_counts, updates_hessians)
        if updates_hessians:
            factors[active], distances[active] = (
                compute_inverse_cholesky(likelihood.unpack_derivatives(sums).hessian),
                0,
            )
        steps = solve_with_factor(factors[active], sums[:, :coefficient_count])
        coefficients[active] += steps
        new_lengths = np.linalg.norm(steps, axis=1) * full_fit.sensitivity
        # A fresh Hessian converges quadratically; an old one at about the rate of the last two steps.
        rates[active] = 3 * new_lengths if updates_hessians else np.fmin(3 * new_lengths / lengths[active], 1)
        lengths[active] = new_lengths
        distances[active] += new_lengths
        is_stable = (estimate_condition_number(factors[active]) < MAX_CONDITION_NUMBER) & np.isfinite(new_lengths)
        converged[active] = is_stable & (new_lengths * rates[active] < ETA_TOLERANCE)
        active = active[is_stable & ~converged[active]]
    return coefficients, converged


def _should_update_hessians(coefficient_count: int, distances: Array, lengths: Array, rates: Array) -> bool:
    """Return whether new Hessians are likely to save more passes than they cost. This affects only speed."""
    if distances.max() > _MAX_STALE_DISTANCE:
        return True
    if coefficient_count <= _MAX_CHEAP_HESSIAN_SIZE:
        # Otherwise the next step is probably the last.
        return bool((lengths * (distances / 4) ** 2).min() > ETA_TOLERANCE)
    return bool(rates.mean() > min(_SLOW_RATE_PER_COEFFICIENT * coefficient_count, _MAX_SLOW_RATE))


def compute_limiting_values(full_fit: NewtonResult, counts: Array, terms: Array) -> tuple[Array, Array]:
    """Evaluate (terms, p) linear combinations of the coefficients for (fits, rows) `counts` that may be separated.

    Return the (fits, terms) values, and a mask of the reliable fits. A value is ±inf if it diverges under separation,
    and NaN if the counted rows don't determine it. Each fit takes the steps of `maximize_likelihood` from the same
    start, so that it finds the same separating direction.
    """
    likelihood = full_fit.likelihood
    start = full_fit.coefficients * (likelihood.family.compute_initial_eta is not None)
    hessians = likelihood.unpack_derivatives(likelihood.compute_reweighted_sums(start[None], counts)).hessian
    curvatures, axes = np.linalg.eigh(hessians)
    is_flat = curvatures < MIN_CURVATURE
    flat_projections = (axes * is_flat[:, None]) @ axes.mT
    coefficients, separating_directions, factors, converged = _run_batched_newton(
        likelihood, start, counts, flat_projections
    )
    converged &= (is_flat | (curvatures > 1 / MAX_CONDITION_NUMBER)).all(axis=1)

    unit_terms = terms.T / np.linalg.norm(terms, axis=1)
    cosines = separating_directions @ unit_terms
    is_infinite = np.abs(cosines) > COSINE_TOLERANCE
    is_unknown = np.isnan(cosines) | (np.linalg.norm(flat_projections @ unit_terms, axis=1) > COSINE_TOLERANCE)
    values = np.where(is_infinite, np.copysign(np.inf, cosines), coefficients @ terms.T)
    values[is_unknown] = np.nan
    # A finite term with an unbounded variance would diverge along another separating direction.
    is_unbounded = np.square(factors @ unit_terms).sum(axis=1) > MAX_CONDITION_NUMBER
    return values, converged & (is_unknown | (is_unbounded == is_infinite)).all(axis=1)


def _run_batched_newton(
    likelihood: Likelihood, start: Array, counts: Array, flat_projections: Array
) -> tuple[Array, ...]:
    """Return each fit's coefficients, unit separating direction or zero, last Hessian factor and convergence."""
    coefficients = np.tile(start, (len(counts), 1))
    separating_directions, factors, converged = (
        np.zeros_like(coefficients),
        np.zeros_like(flat_projections),
        np.zeros(len(counts), bool),
    )
    active = np.arange(len(counts))
    for _ in range(_MAX_SEPARATION_ITERATIONS):
        gradients, hessians = likelihood.unpack_derivatives(
            likelihood.compute_reweighted_sums(coefficients[active], counts[active])
        )
        factors[active] = compute_inverse_cholesky(hessians + flat_projections[active])
        steps = solve_with_factor(factors[active], gradients)
        coefficients[active] += steps
        gains, lengths = np.vecdot(steps, gradients), np.linalg.norm(steps, axis=1)
        converged[active] = lengths < ETA_TOLERANCE
        stalled = np.flatnonzero((gains < DEVIANCE_TOLERANCE) & (gains * MAX_CONDITION_NUMBER < lengths**2))
        if len(stalled):
            separated = stalled[
                is_separating_direction(_compute_counted_margins(likelihood, steps[stalled], counts[active[stalled]]))
            ]
            converged[active[separated]] = True
            separating_directions[active[separated]] = steps[separated] / lengths[separated, None]
        is_stable = estimate_condition_number(factors[active]) < 1 / MIN_CURVATURE
        converged[active] &= is_stable
        active = active[is_stable & ~converged[active]]
        if not len(active):
            break
    return coefficients, separating_directions, factors, converged


def _compute_counted_margins(likelihood: Likelihood, steps: Array, counts: Array) -> Array:
    """Return the (fits, margins) margins of `steps`, with zero for the rows and classes that a fit excludes."""
    margins = likelihood.compute_margins(steps) * (counts > 0)
    if likelihood.offset is not None:
        margins *= likelihood.offset[..., None, :] > -np.inf
    return np.moveaxis(margins, -2, 0).reshape(len(steps), -1)


class GradientSeries:
    """Refits without a few rows, computed with no pass over the other rows.

    Near the full fit, the gradient over all rows is a power series in the step, whose terms are sums that are computed
    once. A refit counts as converged only if a bound on the remainder is below Newton's tolerance.
    """

    def __init__(self, full_fit: NewtonResult) -> None:
        self.full_fit, self.radius = full_fit, min(_MAX_SERIES_CHANGE / full_fit.sensitivity, _MAX_SERIES_STEP)
        likelihood, coefficient_count = full_fit.likelihood, len(full_fit.coefficients)
        family, all_rows = likelihood.family, slice(0, likelihood.row_count)

        def compute_hessian_slopes(rows: Rows) -> Array:
            chunk = likelihood.take_rows(rows)
            residuals = chunk.compute_residuals(full_fit.coefficients[None])
            log_slopes = family.compute_log_variance_slopes(
                residuals, chunk.y, chunk.predictor.compute_eta(np.eye(coefficient_count))
            )
            return chunk.compute_curvature(log_slopes * family.compute_variances(residuals, chunk.y))

        def compute_remainder_bound(rows: Rows) -> Array:
            # A row's fourth derivative is at most its second times its squared length, and a variance grows at most
            # exponentially.
            chunk = likelihood.take_rows(rows)
            lengths = chunk.predictor.compute_row_norms()
            growth = np.exp(np.minimum(2 * self.radius * lengths, _MAX_EXPONENT))
            variances = family.compute_variances(chunk.compute_residuals(full_fit.coefficients), chunk.y)
            return chunk.compute_curvature(variances * growth * lengths**2 / 6)

        predictor = likelihood.predictor
        slopes = map_reduce(
            compute_hessian_slopes, all_rows, coefficient_count * (coefficient_count + 4 * predictor.variances_per_row)
        )
        self.quadratic = predictor.assemble_hessian(slopes).reshape(coefficient_count, -1) / 2
        bound = predictor.assemble_hessian(map_reduce(compute_remainder_bound, all_rows, 2 * likelihood.floats_per_row))
        self.cubic_bound = float(np.linalg.eigvalsh(bound)[-1])

    def refit_without(self, rows: Array) -> tuple[Array, Array]:
        """Return the (folds, p) coefficients without each fold of (folds, rows) `rows`, and which converged."""
        held_out, start = self.full_fit.likelihood.take_rows(rows), self.full_fit.coefficients
        steps = np.zeros((len(rows), len(start)))
        for _ in range(_MAX_SERIES_ITERATIONS):
            # The Hessian is the identity, so this is the condition that the gradient be zero.
            quadratic_terms = np.matvec((steps @ self.quadratic).reshape(*steps.shape, -1), steps)
            new_steps = -quadratic_terms - held_out.compute_gradient(start + steps)
            change, steps = np.linalg.norm(new_steps - steps, axis=1), new_steps
            if change.max() * self.full_fit.sensitivity < ETA_TOLERANCE / 10:
                break
        lengths = np.linalg.norm(steps, axis=1)
        variances = held_out.apply_weights(
            held_out.family.compute_variances(held_out.compute_residuals(start), held_out.y)
        )
        leverages = (variances * held_out.predictor.compute_row_norms() ** 2).reshape(-1, *rows.shape).sum(axis=(0, 2))
        is_in_radius = (leverages < _MAX_FOLD_LEVERAGE) & (lengths < self.radius)
        error = 2 * (change + self.cubic_bound * lengths**3)
        sensitivities = held_out.predictor.compute_row_norms(held_out.compute_eta(start)).max(axis=1)
        return start + steps, is_in_radius & (error * sensitivities < ETA_TOLERANCE)
