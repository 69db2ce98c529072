"""Distribution functions against SciPy, and the root finder that inverts them."""

import math

from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from resample_cli.engine.numerics.distributions import compute_beta_quantile, compute_t_critical_value, compute_t_tail
from resample_cli.engine.numerics.root_finding import find_root, find_root_near

TAILS = st.floats(-15, math.log10(0.49)).map(lambda power: 10**power)
SIZES = st.floats(0, 8).map(lambda power: 10**power)


@given(TAILS, SIZES)
def test_t_distribution_matches_scipy(tail, degrees_of_freedom):
    t = stats.t.isf(tail, degrees_of_freedom)
    assert compute_t_critical_value(tail, degrees_of_freedom) == approx(t, rel=1e-5)
    assert compute_t_tail(t, degrees_of_freedom) == approx(tail, rel=2e-4, abs=0)


@given(TAILS, SIZES, SIZES)
def test_beta_quantile_matches_scipy(tail, a, b):
    assert compute_beta_quantile(tail, a, b) == approx(stats.beta.ppf(tail, a, b), rel=1e-6, abs=0)


def test_find_root_handles_steps_plateaus_and_infinities():
    assert find_root(lambda x: 2 - math.floor(x), 0, 9, 1e-9) == approx(2)
    assert find_root(lambda x: 1 if x < 3 else -math.inf, 0, 9, 1e-9) == approx(3)
    assert find_root_near(lambda x: -50 - x, 0, 1, 1e-9) == approx(-50)
    assert find_root_near(lambda x: 1, 0, 1, 1e-9) == math.inf
