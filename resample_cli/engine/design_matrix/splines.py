"""Cubic regression splines with the same columns as R's ns() and bs().

Between knots a and b, a cubic is stored as the weights of u³, u²t, ut² and t³, where t = (x − a)/(b − a) and u = 1 − t.
A B-spline's weights are positive, so its values are accurate however unevenly the knots are spaced.
"""

from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.design_matrix.codings import Coding, ColumnBlock
from resample_cli.engine.numerics.double_double import (
    AnyPrecisionArray,
    DoubleDouble,
    Precision,
    get_precision,
    to_double,
    to_double_double,
)
from resample_cli.engine.numerics.linalg import compute_quantiles, estimate_median, transform_columns

_ORDER = 4
_ZERO_TOLERANCE = 1e-13  # in a matrix with entries near 1, a smaller one is rounding error


class PiecewiseCubics(NamedTuple):
    """A `ColumnBlock` of piecewise cubic functions with common knots."""

    knots: Array  # distinct, with both boundaries
    weights: DoubleDouble  # (columns, intervals, 4)
    is_natural: bool  # whether they extrapolate linearly, instead of by the boundary cubics

    @property
    def indices(self) -> range:
        return range(1, len(self.weights) + 1)

    def fill_columns(self, out: AnyPrecisionArray, slots: list[int], values: Array) -> None:
        out[slots] = self.compute_columns(values.ravel(), get_precision(out)).reshape(len(slots), *values.shape)

    def compute_columns(self, values: Array, precision: Precision) -> AnyPrecisionArray:
        """Return the (columns, rows) values of the functions at one-dimensional `values`."""
        knots, weights, count = self.knots, precision(self.weights), len(values)
        # Counting the knots passed is several times as fast as a binary search.
        interval = (knots[1:-1, None] <= values).sum(axis=0, dtype=np.uint8).astype(np.intp)
        x, scale = precision(values), (1 / (precision(knots[1:]) - knots[:-1]))[interval]
        t, u = (x - knots[interval]) * scale, (knots[1:][interval] - x) * scale
        u_squared, t_squared = u * u, t * t
        monomials = [u_squared * u, u_squared * t, u * t_squared, t * t_squared]
        if self.is_natural and (values.min() < knots[0] or values.max() > knots[-1]):
            below, above = values < knots[0], values > knots[-1]
            # The tangents at the boundaries.
            left, right = t[below], u[above]
            for monomial, left_value, right_value in zip(
                monomials, [1 - 3 * left, left, 0, 0], [0, 0, right, 1 - 3 * right], strict=True
            ):
                monomial[below], monomial[above] = left_value, right_value
        width = (len(knots) - 1) * _ORDER
        sparse, positions = precision(np.zeros(width * count)), interval * (_ORDER * count) + np.arange(count)
        for power, monomial in enumerate(monomials):
            sparse[power * count :][positions] = monomial
        columns: AnyPrecisionArray = weights.reshape(len(weights), width) @ sparse.reshape(width, count)
        return columns


class SplineCoding(Coding):
    """A B-spline or natural spline basis with knots at quantiles of `values`, which must not be constant.

    An interior knot that equals a boundary is dropped, so `column_count` can be below `degrees_of_freedom`.
    """

    def __init__(
        self, values: Array, degrees_of_freedom: int, is_natural: bool, frequencies: Array | None = None
    ) -> None:
        knots = compute_quantiles(
            values, np.linspace(0, 1, degrees_of_freedom + (1 if is_natural else -1)), frequencies
        )
        low, high = knots[0], knots[-1]
        knots = np.array([*[low] * _ORDER, *knots[(low < knots) & (knots < high)], *[high] * _ORDER])
        weights = _compute_b_splines(knots)
        # `local` has splines of compact support that sum to 1, and `mixture` maps them to R's columns.
        self.mixture = DoubleDouble(np.eye(len(weights))[1:])
        if is_natural:
            weights, self.mixture = _impose_natural_boundaries(weights)
        self.local = PiecewiseCubics(np.unique(knots), weights, is_natural)
        self.column_count = len(self.mixture)

    def build_raw_block(self, count: int, precision: Precision) -> ColumnBlock:
        return self.local._replace(weights=to_double_double(transform_columns(self.mixture, self.local.weights)))

    def build_conditioned_block(self, values: Array, count: int) -> ColumnBlock:
        """Return the local splines without the largest one at the median, which the constant replaces."""
        dropped_index = int(
            to_double(self.local.compute_columns(np.array([estimate_median(values)]), to_double)).argmax()
        )
        is_kept = np.arange(len(self.local.weights)) != dropped_index
        return _ReducedBlock(self.local._replace(weights=self.local.weights[is_kept]), dropped_index)

    def compute_expansion(self, conditioned: ColumnBlock, count: int, precision: Precision) -> AnyPrecisionArray:
        assert isinstance(conditioned, _ReducedBlock)
        identity, raw = np.eye(count + 1), DoubleDouble(np.ones((count + 1, count + 1)))
        raw[1:] = self.mixture
        local = DoubleDouble(np.linalg.inv(to_double(raw)))
        local += local @ (identity - raw @ local)  # Newton's step doubles the digits
        local[np.abs(to_double(local)) < _ZERO_TOLERANCE] = 0
        matrix = DoubleDouble(identity)
        matrix[1:] = local[np.arange(count + 1) != conditioned.dropped_index]
        return matrix

    def get_required_indices(self, index: int) -> range:
        return range(1)


class _ReducedBlock:
    """The local splines other than the one at `dropped_index`."""

    def __init__(self, cubics: PiecewiseCubics, dropped_index: int) -> None:
        self.indices, self.fill_columns, self.dropped_index = cubics.indices, cubics.fill_columns, dropped_index


def _compute_b_splines(knots: Array) -> DoubleDouble:
    """Return the (splines, intervals, 4) weights of the cubic B-splines, by the Cox-de Boor recurrence."""
    distinct = np.unique(knots)
    starts, ends = distinct[:-1, None], distinct[1:, None]
    weights = DoubleDouble((knots[:-1, None, None] <= starts) & (ends <= knots[1:, None, None]))
    for degree in range(1, _ORDER):
        first, last = DoubleDouble(knots[:-degree, None, None]), DoubleDouble(knots[degree:, None, None])
        widths = last - first
        widths[to_double(widths) == 0] = 1
        normalized = weights / widths
        weights = DoubleDouble(np.zeros((len(normalized) - 1, len(starts), degree + 1)))
        for powers, x in ((slice(None, -1), starts), (slice(1, None), ends)):
            weights[..., powers] += (normalized * (x - first))[:-1] + (normalized * (last - x))[1:]
    return weights


def _impose_natural_boundaries(weights: DoubleDouble) -> tuple[DoubleDouble, DoubleDouble]:
    """Return local splines with zero curvature at the boundaries, and the matrix that maps them to R's columns."""
    # Up to a factor each, the second derivatives at the two boundaries.
    left = 3 * weights[:, 0, 0] - 2 * weights[:, 0, 1] + weights[:, 0, 2]
    right = 3 * weights[:, -1, 3] - 2 * weights[:, -1, 2] + weights[:, -1, 1]
    constrained = weights - (left / left[0])[:, None, None] * weights[0]
    constrained -= (right / right[-1])[:, None, None] * weights[-1]
    # R drops the first B-spline, and mixes the others by the Householder QR of their curvatures.
    rotation = np.linalg.qr(np.column_stack([to_double(left), to_double(right)])[1:], mode="complete").Q
    mixture = DoubleDouble(rotation[:-1, 2:].T)
    mixture[:, 0] -= mixture @ left[1:-1] / left[1]  # removes the rounding error left of that B-spline
    return constrained[1:-1], mixture
