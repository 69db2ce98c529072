"""Penalized GLMs for distributed rows, where one pass serves a proximal Newton step of every penalty."""

from collections.abc import Callable

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.models.penalized.solvers.glm import (
    ETA_TOLERANCE,
    OBJECTIVE_TOLERANCE,
    compute_penalty_norm,
    compute_proximal_step,
)
from resample_cli.engine.models.penalized.solvers.glm_data import GlmData
from resample_cli.engine.models.penalized.solvers.quadratic import build_quadratic
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.numerics.glm.families import MULTINOMIAL
from resample_cli.engine.numerics.glm.likelihood import Likelihood
from resample_cli.engine.numerics.glm.linear_predictors import LinearPredictor
from resample_cli.engine.numerics.linalg import unpack_symmetric

_MAX_PASSES = 100
_MAX_HESSIAN_FLOATS = 1 << 22  # in one pass
_MAX_ROW_NORM = 100  # in standard deviations: the assumed bound on how much a row magnifies a coefficient's change


def solve_glm_path_in_passes(
    sum_derivatives: Callable[[Array], Array], starts: Array, penalties: Array, is_lasso: bool
) -> Array:
    """Return the coefficients, of shape (penalties, columns, equations), with NaN where a fit did not converge.

    `starts` has the same shape. `sum_derivatives` evaluates `compute_derivative_sums` on all rows.
    """
    batches = split_for_cache(len(penalties), starts[0].size ** 2, max_floats=_MAX_HESSIAN_FLOATS)
    return np.vstack([_minimize_batch(sum_derivatives, starts[batch], penalties[batch], is_lasso) for batch in batches])


def _minimize_batch(
    sum_derivatives: Callable[[Array], Array], starts: Array, penalties: Array, is_lasso: bool
) -> Array:
    fit_count, column_count, equation_count = starts.shape
    size = column_count * equation_count
    accepted, steps, objectives = starts.copy(), np.zeros(starts.shape), np.full(fit_count, np.inf)
    path, pending = np.full(starts.shape, np.nan), list(range(fit_count))
    for _ in range(_MAX_PASSES):
        proposals = (accepted + steps)[pending]
        sums = sum_derivatives(proposals)
        for index, coefficients, fit_sums in zip(pending, proposals, sums, strict=True):
            objective = fit_sums[0] / 2 + penalties[index] * compute_penalty_norm(coefficients, is_lasso)
            if not objective <= objectives[index] * (1 + OBJECTIVE_TOLERANCE):
                steps[index] /= 2
                continue
            accepted[index], objectives[index] = coefficients, objective
            gradient, hessian = fit_sums[1 : 1 + size], unpack_symmetric(fit_sums[1 + size :], size)
            is_varying = hessian.diagonal().reshape(coefficients.shape).any(axis=1)
            is_used = is_varying.repeat(equation_count)
            quadratic = build_quadratic(
                hessian[np.ix_(is_used, is_used)], np.zeros(is_used.sum(), bool), equation_count
            )
            steps[index] = compute_proximal_step(
                quadratic,
                np.flatnonzero(is_varying),
                gradient.reshape(coefficients.shape),
                coefficients,
                penalties[index],
                is_lasso,
            )
            # The next step would be about the square of this one.
            if _MAX_ROW_NORM * np.abs(steps[index]).sum() ** 2 < ETA_TOLERANCE:
                path[index] = coefficients + steps[index]
        if not (pending := [index for index in pending if np.isnan(path[index, 0, 0])]):
            break
    return path


def compute_derivative_sums(data: GlmData, coefficients: Array) -> Array:
    """Return a row for each fit in `coefficients`: the deviance, the flat gradient and the packed Hessian.

    The columns of `data` must all be dense.
    """
    if data.family is MULTINOMIAL:
        return np.array([_compute_multinomial_sums(data, fit) for fit in coefficients])
    likelihood = Likelihood(data.family, LinearPredictor(data.matrix.dense), data.y, data.weights, data.offset)
    fits = coefficients[..., 0]
    deviances = data.family.compute_deviances(likelihood.compute_eta(fits), data.y) @ data.weights
    return np.column_stack([deviances, likelihood.compute_sums(fits, slice(0, likelihood.row_count))])


def _compute_multinomial_sums(data: GlmData, coefficients: Array) -> Array:
    eta = data.compute_eta(coefficients)
    residuals = data.family.compute_residuals(eta, data.y)
    packed = data.compute_hessian(residuals, np.arange(len(coefficients)))[np.tri(coefficients.size, dtype=bool)]
    return np.concatenate([[data.compute_deviance(eta)], data.compute_gradient(residuals).ravel(), packed])
