"""Double-double arithmetic: about 30 digits from pairs of doubles.

Unlike `np.longdouble`, it has the same precision on every processor.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from resample_cli.columns import Array

DOUBLE_DOUBLE_EPSILON = 2.0**-102  # the relative error of a product; a matrix product has it for each term
_HIGH_26_BITS_MASK = np.int64(-1 << 27)


class DoubleDouble(NDArrayOperatorsMixin):
    """An array whose entries are the unevaluated sum of a double, `high`, and its rounding error, `low`.

    It supports +, −, *, / and @, also with plain arrays, and its slices are views. Any other numpy function raises
    `TypeError`, so that no digits are dropped silently.
    """

    def __init__(self, high: Any, low: Any = None) -> None:
        self.high: Array = np.asarray(high, float)
        self.low: Array = np.zeros(self.high.shape) if low is None else np.asarray(low)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None) -> Any:
        if method != "__call__" or ufunc not in _OPERATIONS:
            return NotImplemented
        result = _OPERATIONS[ufunc](*map(to_double_double, inputs))
        if out is None:
            return result
        out[0][...] = result
        return out[0]

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError("an implicit conversion of DoubleDouble would drop digits: call to_double()")

    def __len__(self) -> int:
        return len(self.high)

    def __getitem__(self, key: Any) -> Any:
        return DoubleDouble(self.high[key], self.low[key])

    def __setitem__(self, key: Any, values: Any) -> None:
        self.high[key], self.low[key] = (values.high, values.low) if isinstance(values, DoubleDouble) else (values, 0)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.high.shape)

    @property
    def ndim(self) -> int:
        return self.high.ndim

    def reshape(self, *shape: int) -> DoubleDouble:
        return DoubleDouble(self.high.reshape(shape), self.low.reshape(shape))

    def swapaxes(self, first: int, second: int) -> DoubleDouble:
        return DoubleDouble(self.high.swapaxes(first, second), self.low.swapaxes(first, second))


AnyPrecisionArray: TypeAlias = Array | DoubleDouble
Precision: TypeAlias = Callable[[Any], AnyPrecisionArray]  # `rounded` or `extended`


def to_double_double(values: Any) -> DoubleDouble:
    """Return `values` as a `DoubleDouble`, without copying one that already is."""
    return values if isinstance(values, DoubleDouble) else DoubleDouble(values)


def to_double(values: Any) -> Array:
    """Return `values` as a float64 array, rounding a `DoubleDouble`."""
    return values.high if isinstance(values, DoubleDouble) else np.asarray(values, float)


def get_precision(*arrays: AnyPrecisionArray) -> Precision:
    """Return the function that converts to the highest precision among `arrays`."""
    return to_double_double if any(isinstance(array, DoubleDouble) for array in arrays) else to_double


def assign_values(out: AnyPrecisionArray, key: Any, values: AnyPrecisionArray) -> None:
    """Set `out[key] = values`, converting `values` to the precision of `out`."""
    out[key] = get_precision(out)(values)


def _two_sum(a: Array, b: Array) -> DoubleDouble:
    """Return a + b exactly, by Knuth's TwoSum."""
    total = a + b
    b_virtual = total - a
    return DoubleDouble(total, (a - (total - b_virtual)) + (b - b_virtual))


def _add(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    total = _two_sum(a.high, b.high)
    return _two_sum(total.high, total.low + (a.low + b.low))


def _negate(a: DoubleDouble) -> DoubleDouble:
    return DoubleDouble(-a.high, -a.low)


def _multiply(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Multiply by Dekker's algorithm: products of half-length parts are exact, and give the rounding error."""
    a_head, b_head = ((operand.high.view(np.int64) & _HIGH_26_BITS_MASK).view(float) for operand in (a, b))
    a_tail, b_tail = a.high - a_head, b.high - b_head
    product = a.high * b.high
    error = a_head * b_head - product + a_head * b_tail + a_tail * b_head + a_tail * b_tail
    low = error + (a.high * b.low + a.low * b.high)
    total = product + low
    return DoubleDouble(total, low - (total - product))


def _divide(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    quotient = a.high / b.high
    return _two_sum(quotient, (a - b * quotient).high / b.high)


def _matmul(a: DoubleDouble, b: DoubleDouble) -> Any:
    """Multiply matrices by Ozaki's splitting: parts on a common grid multiply and add exactly, even in BLAS.

    Each row of the product is accurate relative to the largest term in any of its entries.
    """
    if b.ndim == 1:
        return _matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return _matmul(a[None], b)[..., 0, :]
    grid = 2.0 ** -((53 - a.shape[-1].bit_length()) // 2)
    b_scales = _compute_row_scales(b.high)
    a_scales = _compute_row_scales(a.high * b_scales.mT) / np.where(b_scales, b_scales, np.inf).mT
    (a_head, a_middle, a_tail), (b_head, b_middle, b_tail) = (
        _split_on_grid(a, a_scales, grid),
        _split_on_grid(b, b_scales, grid),
    )
    exact = _two_sum(a_head @ b_head, a_head @ b_middle + a_middle @ b_head)
    return _two_sum(exact.high, exact.low + (a_head @ b_tail + a_middle @ (b_middle + b_tail) + a_tail @ b.high))


def _split_on_grid(values: DoubleDouble, scales: Array, grid: float) -> tuple[Array, Array, Array]:
    """Split `values` into multiples of `scales` × `grid`, multiples of `scales` × `grid`², and the remainder."""
    head = _round_to_grid(values.high, scales * grid)
    remainder = values.high - head
    middle = _round_to_grid(remainder, scales * grid**2)
    return head, middle, remainder - middle + values.low


def _compute_row_scales(matrix: Array) -> Array:
    """Return the power of two above each row's finite entries, or 0 for a row of zeros."""
    largest = np.abs(matrix).max(axis=-1, keepdims=True, initial=0)
    if not np.isfinite(largest).all():
        return _compute_row_scales(np.nan_to_num(matrix, posinf=0, neginf=0))
    powers: Array = np.ldexp(np.sign(largest), np.frexp(largest)[1])
    return powers


def _round_to_grid(values: Array, step: Array) -> Array:
    """Round `values` to multiples of `step`, a power of two. Adding a large number discards the lower bits."""
    shift = step * (3 * 2.0**51)
    shift[~np.isfinite(shift)] = 0
    nearest: Array = values + shift - shift
    return nearest


_OPERATIONS: dict[Any, Callable[..., DoubleDouble]] = {
    np.add: _add,
    np.subtract: lambda a, b: _add(a, _negate(b)),
    np.negative: _negate,
    np.multiply: _multiply,
    np.divide: _divide,
    np.matmul: _matmul,
}
