"""The solver for generalized linear models, tested directly on arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from resample_cli.engine.numerics.convex_cone import find_extreme_rays
from resample_cli.engine.numerics.glm.families import BINOMIAL, MULTINOMIAL, POISSON
from resample_cli.engine.numerics.glm.likelihood import Likelihood
from resample_cli.engine.numerics.glm.linear_predictors import LinearPredictor, MultinomialPredictor
from resample_cli.engine.numerics.glm.newton import maximize_likelihood
from resample_cli.engine.numerics.glm.refits import GradientSeries, refit_with_counts

FAMILIES = ["binomial", "poisson", "multinomial"]
SEEDS = st.integers(0, 10**6)
SKLEARN_OPTIONS = {"solver": "newton-cholesky", "tol": 1e-13, "fit_intercept": False}


def make_likelihood(family, seed, row_count=150, column_count=3, is_weighted=True):
    rng = np.random.default_rng(seed)
    x = np.vstack([np.ones(row_count), rng.normal(size=(column_count - 1, row_count))])
    columns, weights = np.linalg.qr(x.T)[0].T, rng.uniform(0.2, 2, row_count) if is_weighted else None
    eta = rng.normal(size=(4, column_count)) @ x / column_count
    if family == "poisson":
        offset = rng.normal(size=row_count)
        return Likelihood(
            POISSON, LinearPredictor(columns), rng.poisson(np.exp(eta[0] + offset)) * 1.0, weights, offset
        )
    if family == "binomial":
        return Likelihood(BINOMIAL, LinearPredictor(columns), np.sign(eta[0] + rng.logistic(size=row_count)), weights)
    codes = (eta + rng.gumbel(size=eta.shape)).argmax(axis=0)
    return Likelihood(MULTINOMIAL, MultinomialPredictor.from_reference_class(columns, 4), codes, weights)


def fit_coefficients(likelihood):
    result = maximize_likelihood(likelihood)
    assert result.converged and result.separating_direction is None
    return result.coefficients @ result.rotation


@pytest.mark.parametrize("family", FAMILIES)
@given(SEEDS)
def test_coefficients_match_scikit_learn(family, seed):
    likelihood = make_likelihood(family, seed)
    x, y, weights = likelihood.predictor.values.T, likelihood.y, likelihood.weights
    if family == "poisson":
        exposure = np.exp(likelihood.offset)
        expected = PoissonRegressor(alpha=0, **SKLEARN_OPTIONS).fit(x, y / exposure, weights * exposure).coef_
    else:
        class_coefficients = LogisticRegression(C=np.inf, **SKLEARN_OPTIONS).fit(x, y, weights).coef_
        expected = (
            class_coefficients[0] if family == "binomial" else (class_coefficients[1:] - class_coefficients[0]).ravel()
        )
    assert fit_coefficients(likelihood) == approx(expected, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("scale_ratio", [1, 1e7])
def test_derivatives_match_finite_differences(family, scale_ratio, rng):
    """A large `scale_ratio` gives each pair of classes its own coordinates."""
    likelihood = make_likelihood(family, 0)
    size = likelihood.predictor.coefficient_count
    likelihood = likelihood.reparameterize(rng.normal(size=(size, size)) / np.geomspace(1, scale_ratio, size)[:, None])
    point, steps = rng.normal(size=size), 1e-4 * np.eye(size)
    gradient, hessian = likelihood.compute_derivatives(point)
    slopes = [
        (likelihood.compute_deviance(point - step) - likelihood.compute_deviance(point + step)) / 4e-4 for step in steps
    ]
    curvatures = [
        (likelihood.compute_gradient(point - step) - likelihood.compute_gradient(point + step)) / 2e-4 for step in steps
    ]
    assert (gradient, hessian) == (approx(slopes, abs=1e-7), approx(np.array(curvatures), abs=1e-7))
    assert likelihood.compute_scores(point).sum(axis=1) == approx(gradient)
    by_fold = likelihood.compute_derivatives(point, np.arange(150).reshape(10, 15))
    assert (by_fold.gradient.sum(axis=0), by_fold.hessian.sum(axis=0)) == (approx(gradient), approx(hessian))


@pytest.mark.simulation
@pytest.mark.parametrize("family", FAMILIES)
@given(SEEDS, st.sampled_from([2, 3, 8]), st.sampled_from([1, 2, 9]))
def test_batched_refits_match_separate_fits(family, seed, column_count, fit_count):
    likelihood = make_likelihood(family, seed, 400, column_count)
    result, counts = maximize_likelihood(likelihood), np.random.default_rng(seed).poisson(1, (fit_count, 400))
    coefficients, converged = refit_with_counts(result, counts)
    assert converged.all()
    resampled = likelihood.take_rows(np.repeat(np.arange(400), counts[-1]))
    assert resampled.compute_eta(coefficients[-1] @ result.rotation) == approx(
        resampled.compute_eta(fit_coefficients(resampled)), abs=1e-9
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("fold_size", [1, 3])
def test_gradient_series_matches_refit(family, fold_size):
    likelihood, rows = make_likelihood(family, 1, 24_000, 2), np.arange(24_000).reshape(-1, fold_size)
    result = maximize_likelihood(likelihood)
    coefficients, converged = GradientSeries(result).refit_without(rows)
    assert 0.1 < converged.mean() < 1
    distances = np.linalg.norm(coefficients - result.coefficients, axis=1) * converged
    for fold in np.argsort(distances)[-3:]:
        held_out, refit = (
            likelihood.take_rows(rows[fold]),
            fit_coefficients(likelihood.take_rows(np.setdiff1d(rows, rows[fold]))),
        )
        assert held_out.compute_eta(coefficients[fold] @ result.rotation) == approx(
            held_out.compute_eta(refit), rel=2e-10, abs=2e-10
        )


@pytest.mark.parametrize("family", FAMILIES)
@given(SEEDS, st.integers(4, 24))
def test_separation_detection_matches_linear_program(family, seed, row_count):
    likelihood = make_likelihood(family, seed, row_count)
    margins = np.column_stack(
        [likelihood.compute_margins(axis).ravel() for axis in np.eye(likelihood.predictor.coefficient_count)]
    )
    constraints = {"A_ub": -margins, "b_ub": np.zeros(len(margins))}
    if family == "poisson":
        x, is_zero = likelihood.predictor.values.T, likelihood.y == 0
        margins = -x[is_zero]
        constraints = {"A_ub": -margins, "b_ub": 0 * margins[:, 0], "A_eq": x[~is_zero], "b_eq": 0 * x[~is_zero, 0]}
    is_separated = linprog(-margins.sum(axis=0), bounds=(-1, 1), **constraints).fun < -1e-7
    result = maximize_likelihood(likelihood)
    assert (result.converged, result.separating_direction is not None) == (True, is_separated)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_scaling_poisson_response_changes_only_intercept(unit):
    likelihood = make_likelihood("poisson", 0)
    scaled = likelihood._replace(y=likelihood.y * unit)
    assert scaled.compute_eta(fit_coefficients(scaled)) - np.log(unit) == approx(
        likelihood.compute_eta(fit_coefficients(likelihood)), abs=1e-9
    )


@given(SEEDS, st.integers(1, 4))
def test_extreme_rays_match_linear_program(seed, dimension_count):
    vectors = np.random.default_rng(seed).normal(size=(dimension_count, 25))
    vectors[0] = np.abs(vectors[0])
    expected = [
        index
        for index in range(25)
        if not linprog(np.zeros(24), A_eq=np.delete(vectors, index, axis=1), b_eq=vectors[:, index]).success
    ]
    assert sorted(find_extreme_rays(vectors, np.eye(dimension_count)[0])) == (expected or [0])
