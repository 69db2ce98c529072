"""The products of a `SplitMatrix` equal those of explicit dummy variables."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from resample_cli.engine.numerics.split_matrix import SplitMatrix


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 3), st.lists(st.integers(1, 9), max_size=3), st.integers(1, 30), st.integers(0, 1000))
def test_products_match_dummy_variables(dense_count, level_counts, row_count, seed):
    rng = np.random.default_rng(seed)
    dense = rng.normal(size=(dense_count, row_count))
    codes = [rng.integers(0, count, row_count).astype(np.int8) for count in level_counts]
    matrix = SplitMatrix(dense, codes, level_counts)
    expected = np.vstack(
        [dense, *(np.eye(count)[:, column] for column, count in zip(codes, level_counts, strict=True))]
    )
    coefficients, values = rng.normal(size=(2, len(expected))), rng.normal(size=(2, row_count))
    rows = rng.integers(0, row_count, 5)

    assert_array_equal(matrix.to_dense(), expected)
    assert_array_equal(matrix.take_rows(rows).to_dense(), expected[:, rows])
    assert_allclose(matrix.matvec(coefficients), coefficients @ expected, atol=1e-12)
    assert_allclose(matrix.rmatvec(values), values @ expected.T, atol=1e-12)
    assert_allclose(matrix.rmatvec(values[0]), expected @ values[0], atol=1e-12)
    assert_allclose(matrix.gram(), expected @ expected.T, atol=1e-12)
    assert_allclose(matrix.gram(values[0]), expected * values[0] @ expected.T, atol=1e-12)
    assert_allclose(matrix.compute_squared_norms(values[0]), expected**2 @ values[0], atol=1e-12)
