"""The coefficients of Poisson and logistic regression: under separation, and in replicates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.linalg import null_space
from scipy.optimize import linprog

from resample_cli.columns import Column
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.models.glm.coefficients import GlmCoefficientTransform
from resample_cli.engine.models.glm.estimate import GlmEstimate, GlmProblem
from resample_cli.engine.sampling.batches import draw_batch
from resample_cli.engine.sampling.design import SamplingDesign
from resample_cli.engine.statistics.glm import GlmCoefficients
from tests.support.models import CLASS_COUNTS, SEEDS, WithOffset, make_glm_data


def make_ill_posed_problem(seed):
    """Return a GLM problem with few rows, rare levels, large effects, ties and uneven weights. Half are separated."""
    rng = np.random.default_rng(seed)
    classes, rows = [0, 2, 3, 5][seed % 4], rng.choice([8, 15, 30, 60, 150])
    shape, degree = rng.integers(4), rng.choice([1, 1, 2, 3])
    shapes = rng.normal(size=rows), rng.integers(0, 6, rows) * 1.0, rng.lognormal(size=rows), rng.normal(size=rows)
    x, codes = shapes[3].round(1) + 1000 if shape == 3 else shapes[shape], rng.choice(4, rows, p=[0.5, 0.3, 0.15, 0.05])
    eta = (x - x.mean()) / x.std() * rng.choice([0.5, 2, 6]) + rng.normal(size=4)[codes]
    if classes:
        y = (np.arange(classes)[:, None] * eta + rng.gumbel(size=(classes, rows))).argmax(axis=0)
    else:
        y = rng.poisson(np.exp(np.minimum(eta - 1, 12))) * 1.0
    predictors = [Column("x", x), Column("label", codes, tuple("pqrs")).drop_unused_levels()][: rng.integers(1, 3)]
    weights = rng.lognormal(0, 2, rows) if rng.random() < 0.3 else None
    data = TrainingData(Column("y", y, tuple("ABCDE"[:classes])), predictors, weights=weights)
    return GlmProblem(data, data.all_rows, DesignMatrixSpec.from_degree(int(degree)))


def find_separating_directions(glm_problem):
    """Return a basis of the separating directions, by a linear program that maximizes the positive margins."""
    likelihood, y = glm_problem.build_likelihood(), glm_problem.data.y
    size = likelihood.predictor.coefficient_count
    each_axis = [
        likelihood.compute_margins(axis) if y.levels else -likelihood.predictor.compute_eta(axis)
        for axis in np.eye(size)
    ]
    margins = np.reshape(each_axis, (size, -1)).T
    may_rise = margins.any(axis=1) if y.levels else y.values == 0
    free, fixed = margins[may_rise] / np.linalg.norm(margins[may_rise], axis=1)[:, None], margins[~may_rise]
    rises = linprog(
        np.r_[np.zeros(size), -np.ones(len(free))],
        A_ub=np.c_[-free, np.eye(len(free))],
        b_ub=np.zeros(len(free)),
        A_eq=np.c_[fixed, np.zeros((len(fixed), len(free)))],
        b_eq=np.zeros(len(fixed)),
        bounds=[(None, None)] * size + [(0, 1)] * len(free),
    ).x[size:]
    return null_space(np.vstack([free[rises < 0.5], fixed, np.zeros(size)]), rcond=1e-11)


def check_against_linear_program(seed):
    glm_problem = make_ill_posed_problem(seed)
    estimate, directions = GlmEstimate.fit(glm_problem), find_separating_directions(glm_problem)
    assert (estimate.is_fully_converged, estimate.is_separated) == (True, bool(directions.size))
    terms = GlmCoefficientTransform(estimate)
    raw = np.kron(
        np.eye(glm_problem.equation_count),
        terms.raw.compute_matrix(glm_problem.basis, glm_problem.basis.transform).astype(float),
    )
    is_finite = np.linalg.norm(raw @ directions, axis=1) < 1e-8 * np.linalg.norm(raw, axis=1)
    assert list(np.isfinite(terms.compute_coefficients(estimate))) == list(is_finite)


@settings(max_examples=80)
@given(SEEDS)
def test_the_finite_coefficients_are_those_that_a_linear_program_finds(seed):
    check_against_linear_program(seed)


@pytest.mark.parametrize("seed", [134, 226, 298, 423, 893, 902, 1433, 1870, 2987, 6077, 6273])
def test_fits_in_which_a_direction_loses_its_curvature(seed):
    check_against_linear_program(seed)


@pytest.mark.simulation
@pytest.mark.parametrize("family", CLASS_COUNTS)
def test_replicates_equal_plain_refits(family):
    refitted, kinds = [], set()

    @settings(max_examples=10)
    @given(SEEDS, st.booleans())
    def check(seed, separated):
        data = make_glm_data(seed, family, 45, separated)
        statistic = GlmCoefficients(data, DesignMatrixSpec() if family == "multinomial" else WithOffset())
        design = SamplingDesign.from_row_count(45)
        batch = draw_batch(design, np.random.default_rng(seed), 12)
        expected = np.array([statistic.compute_on_rows(batch.get_rows(index)) for index in range(12)])
        statistic.compute_on_rows = lambda rows, refit=statistic.compute_on_rows: refitted.append(1) or refit(rows)
        assert statistic.make_evaluator(design)(batch) == approx(expected, rel=1e-7, abs=1e-7, nan_ok=True)
        kinds.update(np.where(np.isfinite(expected), 0, expected).astype(str).flat)

    check()
    assert {"0.0", "-inf", "nan"} <= kinds and len(refitted) < 30


def test_coefficients_match_r(cli):
    rows = cli.rows("bootstrap auto.csv --y origin --x mpg --model logistic -B 20")
    assert [row["term"] for row in rows] == [f"{term} ({k} vs 1)" for k in (2, 3) for term in ("intercept", "mpg")]
    assert [row["estimate"] for row in rows] == approx([-5.247610, 0.1679217, -6.790533, 0.2262234], rel=1e-6)
    assert [row["formula_se"] for row in rows] == approx([0.59982768, 0.02308376, 0.68449457, 0.02497617], rel=1e-6)

    rows = cli.rows("bootstrap auto.csv --y cylinders --x weight,origin --categorical origin --model poisson -B 20")
    expected = [0.868869908697, 0.000279744750364, -0.133337785810, -0.0829758058761]
    assert [row["estimate"] for row in rows] == approx(expected, rel=1e-8)
    assert [row["formula_se"] for row in rows] == approx([0.111499, 3.05878e-05, 0.0721484, 0.0728970], rel=1e-5)


def test_a_negative_count_is_refused_with_its_line(cli):
    cli.save(x=range(6), y=[1, 0, 2, -9, 3, 1])
    cli.refuses("bootstrap d.csv --y y --x x --model poisson", 1, "'y' is -9", "line 5")
