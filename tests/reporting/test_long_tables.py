"""The fast formatting of floats in long tables."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from resample_cli.reporting.long_tables import format_floats


@given(st.lists(st.floats(), min_size=1, max_size=50))
def test_a_long_column_is_formatted_like_repr(floats):
    assert format_floats(np.resize(floats, 10_000), "nan")[: len(floats)] == list(map(repr, floats))


def test_every_magnitude_is_formatted_like_repr(rng):
    values = (rng.normal(size=60_000) * 10.0 ** rng.integers(-9, 20, 60_000))[::2]
    assert format_floats(values, "nan") == list(map(repr, values.tolist()))
