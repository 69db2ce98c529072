"""Double-double arithmetic against exact fractions."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resample_cli.engine.numerics.double_double import DOUBLE_DOUBLE_EPSILON, DoubleDouble, to_double

SEEDS = st.integers(0, 10**6)


def to_fractions(numbers):
    fractions = np.frompyfunc(Fraction, 1, 1)
    return fractions(numbers.high) + fractions(numbers.low)


def draw_double_double(rng, shape, scales):
    high = rng.normal(size=shape) * scales
    return DoubleDouble(high, high * rng.uniform(-1e-17, 1e-17, shape))


@given(SEEDS, st.sampled_from([operator.add, operator.sub, operator.mul, operator.truediv]))
def test_elementwise_operations(seed, operation):
    rng = np.random.default_rng(seed)
    a, b = (draw_double_double(rng, 20, 10.0 ** rng.integers(-12, 12, 20) * 1e140) for _ in range(2))
    assert (
        abs(to_fractions(operation(a, b)) / operation(to_fractions(a), to_fractions(b)) - 1).max()
        < DOUBLE_DOUBLE_EPSILON
    )


@given(SEEDS, st.sampled_from([1, 2, 11, 300]))
def test_matrix_product_is_accurate_at_any_scale(seed, inner_size):
    rng = np.random.default_rng(seed)
    scales = 10.0 ** rng.integers(-60, 60, inner_size)
    a, b = (
        draw_double_double(rng, (3, inner_size), np.outer([1e-30, 1, 1e30], 1 / scales)),
        draw_double_double(rng, (inner_size, 2), scales[:, None]),
    )
    terms = (abs(a.high) @ abs(b.high)).max(axis=1, keepdims=True)
    assert (
        abs(to_fractions(a @ b) - to_fractions(a) @ to_fractions(b)) < DOUBLE_DOUBLE_EPSILON * inner_size * terms
    ).all()


def test_overflow_does_not_affect_other_entries():
    product = DoubleDouble([[1.0, 1.0]]) @ np.array([[1.0, np.inf], [1e-20, 1.0]])
    assert to_fractions(product[:, :1]).item() == 1 + Fraction(1e-20) and not np.isfinite(to_double(product)[0, 1])


def test_implicit_conversion_to_double_raises():
    for convert in (np.sqrt, np.array, np.zeros(2).__iadd__, lambda values: np.zeros(2).__setitem__(..., values)):
        with pytest.raises(TypeError):
            convert(DoubleDouble([1.0, 2.0]))
