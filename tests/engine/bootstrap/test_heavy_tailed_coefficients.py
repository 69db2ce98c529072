"""The interval of a least-squares coefficient whose residuals have a heavy tail."""

import numpy as np
import pytest
from pytest import approx

import resample_cli as rs

ARM = 1.0 * (np.arange(2200) >= 2000)


def get_coefficient(x, y):
    return rs.bootstrap({"x": x, "y": y}, x="x", y="y", replicates=20, iid=True).to_dict()["results"][-1]


def make_revenue(rng):
    """Return revenue whose mean is 0.05 in the baseline and 0.25 in `ARM`."""
    return rng.lognormal(-1.125, 1.5, len(ARM)) * (rng.random(len(ARM)) < 0.05) * (1 + 4 * ARM)


@pytest.mark.simulation
def test_sparse_revenue_is_covered(rng):
    rows = [get_coefficient(ARM, make_revenue(rng)) for _ in range(150)]
    assert np.mean([row["ci_low"] < 0.2 < row["ci_high"] for row in rows]) > 0.85  # a t interval covers 73%


@pytest.mark.parametrize("factor", [-1, 1e-60, 1e60])
def test_the_interval_follows_the_unit_of_the_response(rng, factor):
    revenue = make_revenue(rng)
    row, scaled = get_coefficient(ARM, revenue), get_coefficient(ARM, factor * revenue)
    assert sorted([scaled["ci_low"] / factor, scaled["ci_high"] / factor]) == approx([row["ci_low"], row["ci_high"]])


@pytest.mark.parametrize("treated_count", [3, 30])
def test_normal_residuals_give_a_symmetric_interval(rng, treated_count):
    row = get_coefficient(1.0 * (np.arange(100) < treated_count), rng.normal(size=100))
    assert row["ci_high"] - row["estimate"] == approx(row["estimate"] - row["ci_low"])


def test_a_rare_binary_response_gives_a_symmetric_interval(rng):
    row = get_coefficient(ARM, 1.0 * (rng.random(len(ARM)) < 0.02))
    assert row["ci_high"] - row["estimate"] == approx(row["estimate"] - row["ci_low"])
