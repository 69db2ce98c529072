"""The rows of a penalized GLM, and the derivatives of its likelihood.

Coefficients have shape (columns, equations). A multinomial has an equation for every class, as in glmnet, and the other
families have one. `eta`, the linear predictor, has shape (equations, rows).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.numerics.chunks import map_reduce
from resample_cli.engine.numerics.glm.families import MULTINOMIAL, GlmFamily, get_class_pairs
from resample_cli.engine.numerics.linalg import compute_gram
from resample_cli.engine.numerics.split_matrix import SplitMatrix


class GlmData(NamedTuple):
    """A family with its standardized columns, of which the first is the intercept's."""

    family: GlmFamily
    matrix: SplitMatrix
    multipliers: Array  # (columns,): 1 for a dense column; 1/sd for a dummy variable, or 0 if the model lacks it
    y: Array  # as `family` codes it
    weights: Array  # they sum to 1 over the training set
    offset: Array | None = None

    def compute_changes(self, steps: Array) -> Array:
        """Return the change in eta that `steps` of the coefficients cause."""
        return self.matrix.matvec(steps.T * self.multipliers)

    def compute_eta(self, coefficients: Array) -> Array:
        """Return the linear predictor, including the offset."""
        eta = self.compute_changes(coefficients)
        return eta if self.offset is None else eta + self.offset

    def compute_deviance(self, eta: Array) -> float:
        """Return the weighted mean deviance."""
        return float(self.family.compute_deviances(eta, self.y).ravel() @ self.weights)

    def compute_gradient(self, residuals: Array) -> Array:
        """Return the gradient of the log likelihood, shaped like the coefficients."""
        gradient: Array = (self.matrix.rmatvec(residuals * self.weights) * self.multipliers).T
        return gradient

    def compute_level_curvatures(self, residuals: Array) -> Array:
        """Return (columns,): each level's total weight in the Hessian of one equation, and 1 for a dense column."""
        curvatures = np.ones(self.matrix.column_count)
        if self.matrix.codes and self.family is not MULTINOMIAL:
            variances = self.family.compute_variances(residuals[0], self.y) * self.weights
            for index, levels in enumerate(self.matrix.level_slices):
                curvatures[levels] = np.maximum(self.matrix.sum_by_level(index, variances), np.finfo(float).tiny)
        return curvatures

    def compute_hessian(self, residuals: Array, columns: Array) -> Array:
        """Return the Hessian of minus the log likelihood in the flattened coefficients of the sorted `columns`."""
        variances = self.family.compute_variances(residuals, self.y) * self.weights
        matrix, multipliers = self.matrix, self.multipliers[columns]
        dense = matrix.dense if matrix.codes or len(columns) == len(matrix.dense) else matrix.dense[columns]

        def compute_block(weights: Array) -> Array:
            if not matrix.codes:
                return compute_weighted_gram(dense, weights)
            block: Array = matrix.gram(weights).take(columns, axis=0).take(columns, axis=1)
            block *= multipliers
            block *= multipliers[:, None]
            return block

        if self.family is not MULTINOMIAL:
            return compute_block(variances[0])
        hessian = np.zeros((len(columns), len(residuals)) * 2)
        for first, second, weights in zip(*get_class_pairs(len(residuals)), variances, strict=True):
            block = compute_block(weights)
            hessian[:, first, :, second] = hessian[:, second, :, first] = -block
            hessian[:, first, :, first] += block
            hessian[:, second, :, second] += block
        # The likelihood doesn't determine the sum of the intercepts. This term keeps a step from changing it.
        hessian[0, :, 0, :] += hessian[0, 0, 0, 0]
        return hessian.reshape(len(columns) * len(residuals), -1)


def compute_weighted_gram(columns: Array, weights: Array) -> Array:
    """Return X'WX for `columns` of shape (columns, rows), or one matrix a fold for (columns, folds, rows)."""
    root_weights = np.sqrt(weights)
    floats_per_row = 4 * columns.size // columns.shape[-1]
    return map_reduce(
        lambda rows: compute_gram(columns[..., rows] * root_weights[..., rows]),
        slice(0, columns.shape[-1]),
        floats_per_row,
    )
