"""The linear maps from coefficients to the linear predictor, and from per-row derivatives back to coefficients.

`values` holds the design matrix as (p, rows) or (p, folds, rows). Coefficients are one vector, or have a leading axis
of fits or folds.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Rows
from resample_cli.engine.numerics.glm.families import get_class_pairs
from resample_cli.engine.numerics.linalg import (
    compute_gram,
    compute_pair_products,
    compute_row_dots,
    transform_columns,
    unpack_symmetric,
)

_MAX_MIXING_CONDITION = 1e5  # the Hessian's condition number is its square, which leaves six digits


class LinearPredictor(NamedTuple):
    """A design matrix with one linear predictor per row."""

    values: Array

    @property
    def coefficient_count(self) -> int:
        return len(self.values)

    @property
    def etas_per_row(self) -> int:
        return 1

    @property
    def variances_per_row(self) -> int:
        return 1

    def take_rows(self, rows: Rows) -> LinearPredictor:
        """Return the predictor of `rows`, which may be (folds, rows)."""
        return LinearPredictor(self.values[:, rows])

    def reparameterize(self, matrix: Array) -> LinearPredictor:
        """Return the predictor in coordinates u, where the coefficients are u @ `matrix`."""
        return LinearPredictor(matrix @ self.values)

    def compute_eta(self, coefficients: Array) -> Array:
        """Return the (..., rows) linear predictor of (..., p) `coefficients`."""
        return _combine_columns(coefficients, self.values)

    def compute_gradient(self, residuals: Array) -> Array:
        """Return the (..., p) gradient of the log-likelihood, from (..., rows) `residuals`."""
        return _compute_inner_products(residuals, self.values)

    def compute_curvature(self, variances: Array) -> Array:
        """Return the packed Hessian for (..., rows) `variances`. It is additive over rows."""
        return _compute_pair_sums(variances, self.values)

    def assemble_hessian(self, curvature: Array) -> Array:
        """Return the (..., p, p) Hessian from the result of `compute_curvature`."""
        return unpack_symmetric(curvature, self.coefficient_count)

    def compute_row_norms(self, eta: Array | None = None) -> Array:
        """Return the most that a unit step changes each row's predictor, relative to 1 + |`eta`| if given."""
        norms: Array = np.sqrt(compute_row_dots(self.values, self.values))
        return norms if eta is None else norms / (1 + np.abs(eta))


class MultinomialPredictor(NamedTuple):
    """A design matrix with one linear predictor per class, and the interface of `LinearPredictor`.

    The Hessian is a sum over the pairs of classes.
    """

    values: Array
    mixing: Array  # (classes, coefficients, p): maps the coefficients to those of each class
    # (pairs, p, p), if `mixing` is ill-conditioned: separate coordinates for each pair, which few rows may determine.
    pair_transforms: Array | None = None

    @staticmethod
    def from_reference_class(values: Array, class_count: int) -> MultinomialPredictor:
        """Fix the first class's predictor at zero, and concatenate the coefficients of the other classes."""
        column_count = len(values)
        blocks = np.eye(class_count * column_count)[column_count:].reshape(-1, class_count, column_count)
        return MultinomialPredictor(values, blocks.swapaxes(0, 1).copy())

    @property
    def coefficient_count(self) -> int:
        return int(self.mixing.shape[1])

    @property
    def etas_per_row(self) -> int:
        return len(self.mixing)

    @property
    def variances_per_row(self) -> int:
        return len(self.mixing) * (len(self.mixing) - 1) // 2

    def take_rows(self, rows: Rows) -> MultinomialPredictor:
        return self._replace(values=self.values[:, rows])

    def reparameterize(self, matrix: Array) -> MultinomialPredictor:
        predictor = MultinomialPredictor(self.values, matrix @ self.mixing)
        if not predictor.coefficient_count or np.linalg.cond(np.hstack(list(predictor.mixing))) < _MAX_MIXING_CONDITION:
            return predictor
        return predictor._replace(
            pair_transforms=np.stack([transform for _, transform in predictor._factorize_pairs()])
        )

    def _factorize_pairs(self) -> Iterator[tuple[Array, Array]]:
        """Yield the QR factorization of the map from the coefficients to each pair's log odds."""
        for first, second in zip(*get_class_pairs(len(self.mixing)), strict=True):
            yield np.linalg.qr(self.mixing[first] - self.mixing[second])

    def compute_eta(self, coefficients: Array) -> Array:
        by_class = coefficients @ self.mixing
        if self.values.ndim == 3:
            by_class = by_class.reshape(len(by_class), -1, len(self.values))
        return _combine_columns(by_class, self.values)

    def compute_gradient(self, residuals: Array) -> Array:
        by_class = _compute_inner_products(residuals, self.values)
        gradients: Array = (by_class.reshape(len(by_class), -1, len(self.values)) @ self.mixing.mT).sum(axis=0)
        return gradients.reshape(*by_class.shape[1:-1], self.coefficient_count)

    def compute_curvature(self, variances: Array) -> Array:
        if self.pair_transforms is None:
            sums = _compute_pair_sums(variances, self.values)
        else:
            pairs = zip(variances, self.pair_transforms, strict=True)
            sums = np.stack(
                [
                    _compute_pair_sums(variance, transform_columns(transform, self.values))
                    for variance, transform in pairs
                ]
            )
        return np.moveaxis(sums, 0, -2).reshape(*sums.shape[1:-1], -1)

    def assemble_hessian(self, curvature: Array) -> Array:
        class_count, size, column_count = self.mixing.shape
        batch_shape = curvature.shape[:-1]
        by_pair = np.moveaxis(curvature.reshape(*batch_shape, self.variances_per_row, -1), -2, 0)
        if self.pair_transforms is not None:
            hessian = np.zeros((*batch_shape, size, size))
            for (axes, _), sums in zip(self._factorize_pairs(), by_pair, strict=True):
                hessian += axes @ unpack_symmetric(sums, axes.shape[1]) @ axes.T
            return hessian
        first, second = get_class_pairs(class_count)
        blocks = np.zeros((class_count, class_count, *batch_shape, column_count, column_count))
        blocks[first, second] = blocks[second, first] = -unpack_symmetric(by_pair, column_count)
        blocks[range(class_count), range(class_count)] = -blocks.sum(axis=0)
        class_hessian = np.moveaxis(blocks, (0, 1), (-4, -2)).reshape(*batch_shape, class_count * column_count, -1)
        mixing = np.hstack(list(self.mixing))
        mixed_hessian: Array = mixing @ class_hessian @ mixing.T
        return mixed_hessian

    def compute_row_norms(self, eta: Array | None = None) -> Array:
        """Return each row's largest norm over the log odds of all pairs of classes."""
        max_norms = np.zeros(self.values.shape[1:])
        for (_, transform), first, second in zip(
            self._factorize_pairs(), *get_class_pairs(len(self.mixing)), strict=True
        ):
            log_odds = None if eta is None else eta[first] - eta[second]
            max_norms = np.fmax(
                max_norms, LinearPredictor(transform_columns(transform, self.values)).compute_row_norms(log_odds)
            )
        return max_norms


def _combine_columns(coefficients: Array, values: Array) -> Array:
    eta: Array = coefficients @ values if values.ndim == 2 else np.einsum("...i,i...r->...r", coefficients, values)
    return eta


def _compute_inner_products(weights: Array, values: Array) -> Array:
    sums: Array = weights @ values.T if values.ndim == 2 else np.matvec(values.swapaxes(0, 1), weights)
    return sums


def _compute_pair_sums(weights: Array, values: Array) -> Array:
    """Return the weighted sums of `compute_pair_products(values)`, for each weight vector."""
    column_count, weight_sets = len(values), weights.reshape(-1, *values.shape[1:])
    # Forming the product of every pair of columns is faster only if many weight vectors reuse it.
    if (
        (len(weight_sets) == 1 or 3 * len(weight_sets) < column_count)
        and values.shape[-1] > column_count
        and weight_sets.min() >= 0
    ):
        grams = np.stack([compute_gram(values * root_weights) for root_weights in np.sqrt(weight_sets)])
        sums: Array = grams[..., np.tri(column_count, dtype=bool)]
    else:
        products = compute_pair_products(values.reshape(column_count, -1)).reshape(-1, *values.shape[1:])
        sums = _compute_inner_products(weight_sets, products)
    return sums.reshape(*weights.shape[:-1], -1)
