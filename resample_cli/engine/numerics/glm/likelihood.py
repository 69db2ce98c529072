"""The likelihood of a generalized linear model: its deviance and derivatives, for one fit or a batch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Rows
from resample_cli.engine.numerics.chunks import map_reduce, split_for_cache
from resample_cli.engine.numerics.glm.families import MULTINOMIAL, GlmFamily
from resample_cli.engine.numerics.glm.linear_predictors import LinearPredictor, MultinomialPredictor
from resample_cli.engine.numerics.linalg import EPSILON

ETA_ROUNDING = 1e-6  # a step that changes eta by less, and has stopped shrinking, is rounding error
_LARGE_LOG_ODDS = 1e4  # below this, sums of orthonormal columns keep their digits
_MIN_CHUNK_ROWS = 64  # with fewer, accumulating every fit's sums would dominate the cost


class Derivatives(NamedTuple):
    """The gradient and Hessian of one fit, or of a batch along the leading axes."""

    gradient: Array  # (..., coefficients), of the log-likelihood
    hessian: Array  # (..., coefficients, coefficients), of the negative log-likelihood


class Likelihood(NamedTuple):
    """A family with its design matrix and response.

    Methods take one vector of coefficients, or a (fits, coefficients) batch.
    """

    family: GlmFamily
    predictor: LinearPredictor | MultinomialPredictor
    y: Array
    weights: Array | None = None  # positive
    offset: Array | None = None  # shaped like eta; −inf excludes a class for a row

    @property
    def row_count(self) -> int:
        return int(self.y.shape[-1])

    @property
    def floats_per_row(self) -> int:
        """The working memory of a pass over the rows, which determines the chunk size."""
        return len(self.predictor.values) + 2 * self.predictor.variances_per_row

    def take_rows(self, rows: Rows) -> Likelihood:
        """Return the likelihood of `rows`. With (folds, rows), results have an axis of folds."""
        weights, offset = (None if values is None else values[..., rows] for values in (self.weights, self.offset))
        return Likelihood(self.family, self.predictor.take_rows(rows), self.y[rows], weights, offset)

    def reparameterize(self, matrix: Array) -> Likelihood:
        """Return the likelihood in coordinates u, where the coefficients are u @ `matrix`."""
        return self._replace(predictor=self.predictor.reparameterize(matrix))

    def restrict_to_subspace(self, origin: Array, directions: Array) -> Likelihood:
        """Return the likelihood in coordinates u, where the coefficients are `origin` + u @ `directions`."""
        return self.reparameterize(directions)._replace(offset=self.compute_eta(origin))

    def compute_eta(self, coefficients: Array) -> Array:
        """Return the linear predictor, including the offset."""
        eta = self.predictor.compute_eta(coefficients)
        if self.offset is not None:
            eta += self.offset if eta.ndim == self.offset.ndim else self.offset[..., None, :]
        return eta

    def apply_weights(self, values: Array) -> Array:
        """Return (..., rows) `values` times the row weights."""
        return values if self.weights is None else values * self.weights

    def compute_residuals(self, coefficients: Array) -> Array:
        """Return the unweighted response residuals, shaped like eta."""
        return self.family.compute_residuals(self.compute_eta(coefficients), self.y)

    def compute_deviance(self, coefficients: Array) -> float:
        """Return the weighted total deviance of one fit."""
        return float(self.apply_weights(self.family.compute_deviances(self.compute_eta(coefficients), self.y)).sum())

    def compute_margins(self, direction: Array) -> Array:
        """Return each row's margin along `direction`: negative where its likelihood tends to zero."""
        return self.family.compute_margins(self.predictor.compute_eta(direction), self.y)

    def compute_margin_range(self, direction: Array) -> Array:
        """Return the minimum and maximum margin, over the classes that the offset doesn't exclude."""
        margins = self.compute_margins(direction)
        margins = margins if self.offset is None else margins[self.offset > -np.inf]
        return np.array([margins.min(), margins.max()])

    def restrict_to_line(self, coefficients: Array, step: Array) -> SearchLine:
        """Return the likelihood along `step` from `coefficients`, for a line search."""
        return SearchLine(self, coefficients, step)

    def compute_sensitivity(self, coefficients: Array) -> float:
        """Return the most that a unit step changes any row's linear predictor, relative to 1 + |eta|."""
        return float(self.predictor.compute_row_norms(self.compute_eta(coefficients)).max())

    def compute_influence_bounds(self, coefficients: Array) -> Array:
        """Return a bound on each row's contribution to the norm of the gradient."""
        residuals = self.apply_weights(self.compute_residuals(coefficients))
        bounds: Array = np.abs(residuals) * self.predictor.compute_row_norms()
        return bounds

    def compute_initial_eta(self) -> Array:
        """Return the family's starting value of eta, or zero, minus the offset."""
        eta = self.family.compute_initial_eta(self.y) if self.family.compute_initial_eta else np.zeros(self.row_count)
        return eta if self.offset is None else eta - self.offset

    def compute_initial_coefficients(self) -> Array:
        """Return the least-squares fit to the initial eta. The columns must be orthonormal."""
        if self.family is MULTINOMIAL:
            return np.zeros(self.predictor.coefficient_count)
        return self.predictor.compute_gradient(self.compute_initial_eta())

    def compute_gradient(self, coefficients: Array) -> Array:
        """Return the gradient of the log-likelihood."""
        return self.predictor.compute_gradient(self.apply_weights(self.compute_residuals(coefficients)))

    def compute_scores(self, coefficients: Array) -> Array:
        """Return each row's gradient, as (coefficients, rows)."""
        return self.take_rows(np.arange(self.row_count)[:, None]).compute_gradient(coefficients).T

    def compute_curvature(self, variances: Array) -> Array:
        """Return the packed Hessian for unweighted per-row `variances`."""
        return self.predictor.compute_curvature(self.apply_weights(variances))

    def compute_sums(self, coefficients: Array, rows: Rows) -> Array:
        """Return the gradient and the packed Hessian of `rows`, concatenated. They are additive over rows."""
        chunk = self.take_rows(rows)
        residuals = chunk.compute_residuals(coefficients)
        curvature = chunk.compute_curvature(self.family.compute_variances(residuals, chunk.y))
        return np.concatenate([chunk.predictor.compute_gradient(chunk.apply_weights(residuals)), curvature], axis=-1)

    def unpack_derivatives(self, sums: Array) -> Derivatives:
        """Convert the result of `compute_sums` to a gradient and a Hessian."""
        size = self.predictor.coefficient_count
        return Derivatives(sums[..., :size], self.predictor.assemble_hessian(sums[..., size:]))

    def compute_derivatives(self, coefficients: Array, rows: Rows | None = None) -> Derivatives:
        """Return the derivatives on `rows`, on each fold if they are (folds, rows), or by default on all rows."""
        rows = slice(0, self.row_count) if rows is None else rows
        return self.unpack_derivatives(
            map_reduce(lambda chunk: self.compute_sums(coefficients, chunk), rows, self.floats_per_row)
        )

    def compute_reweighted_sums(self, coefficients: Array, counts: Array, with_curvature: bool = True) -> Array:
        """Return `compute_sums` for each fit in (fits, rows) `counts`, which multiply the row weights.

        `coefficients` has a row for each fit, or one shared row. Without `with_curvature`, return only the gradients.
        """
        fit_count, column_count = len(counts), len(self.predictor.values)
        floats_per_row = column_count + 4 * fit_count * self.predictor.etas_per_row
        if with_curvature:
            variance_count = fit_count * self.predictor.variances_per_row
            floats_per_row += variance_count + column_count * min(variance_count, column_count // 2)
        gradients, curvature = np.zeros((fit_count, self.predictor.coefficient_count)), None
        for rows in split_for_cache(self.row_count, floats_per_row, _MIN_CHUNK_ROWS):
            chunk = self.take_rows(rows)
            residuals, weights = chunk.compute_residuals(coefficients), chunk.apply_weights(counts[:, rows])
            if with_curvature:
                variances = _multiply_in_place(self.family.compute_variances(residuals, chunk.y), weights)
                chunk_curvature = chunk.predictor.compute_curvature(variances)
                curvature = chunk_curvature if curvature is None else np.add(curvature, chunk_curvature, out=curvature)
            gradients += chunk.predictor.compute_gradient(_multiply_in_place(residuals, weights))
        return gradients if curvature is None else np.hstack([gradients, curvature])


class SearchLine:
    """The likelihood along one Newton step, with the largest absolute and relative changes in eta."""

    def __init__(self, likelihood: Likelihood, coefficients: Array, step: Array) -> None:
        self.likelihood, self.coefficients, self.step = likelihood, coefficients, step
        self._eta, self._change = likelihood.compute_eta(coefficients), likelihood.predictor.compute_eta(step)
        self.max_change = float(np.abs(self._change).max())
        self.max_relative_change = float((np.abs(self._change) / (1 + np.abs(self._eta))).max())
        self.has_lost_precision = self._estimate_rounding_error() > ETA_ROUNDING

    def _estimate_rounding_error(self) -> float:
        """Estimate the rounding error of the log odds, weighted by the residuals.

        The classes of a multinomial share their columns, so no reparameterization can reduce it.
        """
        predictor, eta = self.likelihood.predictor, self._eta
        if not isinstance(predictor, MultinomialPredictor) or np.abs(eta).max() < _LARGE_LOG_ODDS:
            return 0
        rounding = EPSILON * np.abs(self.coefficients @ predictor.mixing) @ np.abs(predictor.values)
        return float((rounding * np.abs(self.likelihood.family.compute_residuals(eta, self.likelihood.y))).mean())

    def compute_slope(self, step_length: float) -> float:
        """Return the directional derivative of the log-likelihood at `step_length` times the step."""

        def compute_chunk_slope(rows: Rows) -> float:
            chunk, change = self.likelihood.take_rows(rows), self._change[..., rows]
            residuals = chunk.family.compute_residuals(self._eta[..., rows] + step_length * change, chunk.y)
            return float(np.vdot(chunk.apply_weights(residuals), change))

        return map_reduce(
            compute_chunk_slope, slice(0, self.likelihood.row_count), 4 * self.likelihood.predictor.etas_per_row
        )


def _multiply_in_place(values: Array, weights: Array) -> Array:
    """Return `values` × `weights`, overwriting `values` unless the fits share them."""
    product: Array = np.multiply(values, weights, out=values if values.shape[-2] == len(weights) else None)
    return product
