"""Poisson and logistic regression, against outside oracles and plain refits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from pytest import approx
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.model_selection import KFold

from resample_cli.columns import Column
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.splitters.splits import Splits
from tests.support.models import (
    CLASS_COUNTS,
    SEEDS,
    WithOffset,
    build_grid,
    draw_glm_response,
    make_glm_data,
    predict_test_rows,
)
from tests.support.splitters import SPLIT_COMMANDS, make_splits

EXACT = {"solver": "newton-cholesky", "tol": 1e-13}


def build_glm_grid(data, design):
    return build_grid("logistic" if data.y.levels else "poisson", data, design)


def compare_with_refits(data, design, splits, stride=1):
    """Assert that the fast path equals a refit in every `stride`-th fold, and return the proportion refitted."""
    grid = build_glm_grid(data, design)
    batches, refit_count = predict_test_rows(data, grid, splits)
    for batch in batches:
        for index in range(0, len(batch.folds), stride):
            rows, train_rows = batch.rows[[index]], splits.get_train_rows(batch.folds[index])
            expected = grid.fit(data, train_rows).predict(data.predictors, rows)
            actual = batch.predictions.select(slice(None), np.array([index]))
            if data.y.levels:
                assert np.exp(actual.compute_log_probabilities()) == approx(
                    np.exp(expected.compute_log_probabilities()), abs=1e-8
                )
            else:
                assert actual.values == approx(expected.values, rel=1e-8)
    return refit_count / splits.fold_count


@pytest.mark.parametrize("family", CLASS_COUNTS)
@pytest.mark.parametrize("command", SPLIT_COMMANDS)
def test_fast_path_equals_refit(family, command):
    refit_proportions = []

    @settings(max_examples=6)
    @given(SEEDS)
    def check_seed(seed):
        data = make_glm_data(seed, family, 120)
        data = data._replace(predictors=data.predictors[: 1 + (seed % 3 == 1)])
        splits = make_splits(command, np.random.default_rng(seed).permutation(120) % 17, seed)
        refit_proportions.append(
            compare_with_refits(data, DesignMatrixSpec(2) if family == "multinomial" else WithOffset(2), splits, 9)
        )

    check_seed()
    assert np.mean(refit_proportions) < 0.5


@pytest.mark.simulation
@pytest.mark.parametrize("family", CLASS_COUNTS)
@settings(max_examples=2)
@given(SEEDS)
def test_loocv_refits_few_rows_of_a_separated_level(family, seed):
    data = make_glm_data(seed, family, 300, separated=True)
    assert compare_with_refits(data, DesignMatrixSpec(), Splits.leave_one_out(300), stride=7) < 0.02


@pytest.mark.simulation
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("column_count", [1, 3])
def test_loocv_refits_only_boundary_rows_under_complete_separation(rng, class_count, column_count):
    x = rng.normal(size=(column_count, 120))
    y = Column("y", np.digitize(x.sum(axis=0), [-0.5, 0.5][: class_count - 1]), tuple("ABC"[:class_count]))
    data = TrainingData(y, [Column(f"x{index}", values) for index, values in enumerate(x)])
    assert compare_with_refits(data, DesignMatrixSpec(), Splits.leave_one_out(120)) < 0.1 * column_count


def test_poisson_loocv_matches_r(cli):
    [row] = cli.rows("loocv auto.csv --y cylinders --x weight --model poisson")
    assert (row["model"], row["estimate"]) == ("poisson", approx(0.104911547604, rel=1e-9))


@pytest.mark.parametrize("family", CLASS_COUNTS)
def test_weighted_kfold_and_coefficients_match_scikit_learn(cli, family):
    data = make_glm_data(1, family, 200)
    x, y, weights = data.predictors[0].values, data.y.values, data.weights
    design = np.column_stack([x, x**2])
    oracle = LogisticRegression(C=np.inf, **EXACT) if data.y.levels else PoissonRegressor(alpha=0, **EXACT)
    expected = np.empty(200)
    for train, test in KFold(10, shuffle=True, random_state=0).split(x):
        expected[test] = oracle.fit(design[train], y[train], weights[train]).predict(design[test])
    cli.save(x=x, y=y, w=10 * weights)
    model = "logistic" if data.y.levels else "poisson"
    actual = cli.predictions(f"kfold d.csv --y y --x x --degree 2 --weights w --model {model}").sort_values("row")
    assert list(actual.predicted) == approx(expected, rel=1e-8)

    oracle.fit(design, y, weights)
    expected = np.column_stack([np.atleast_1d(oracle.intercept_), np.atleast_2d(oracle.coef_)])
    expected = expected[1:] - expected[0] if family == "multinomial" else expected
    data = data._replace(predictors=data.predictors[:1])
    names, values = zip(
        *build_glm_grid(data, DesignMatrixSpec(2)).fit(data, data.all_rows).compute_coefficients(0), strict=True
    )
    assert values == approx(expected.ravel(), rel=1e-7)
    assert names[-1] == ("x^2 (C vs A)" if family == "multinomial" else "x^2")


@pytest.mark.parametrize("model", ["poisson --y cylinders", "logistic --y origin"])
def test_nested_with_one_clear_winner_scores_that_winner(cli, model):
    *_, winner, nested = cli.values(f"kfold auto.csv --model {model} --x displacement --degree 0,1 --nested")
    assert nested == approx(winner, rel=1e-9)


def test_a_negative_count_is_refused_with_its_line(cli):
    cli.save(x=range(6), y=[1, 0, 2, -9, 3, 1])
    cli.refuses("loocv d.csv --y y --x x --model poisson", 1, "'y' is -9", "line 5", "--na")
    assert cli("loocv d.csv --y y --x x --model poisson --na -9").status == 0


@pytest.mark.parametrize("unit", [1, 1e9])
def test_level_with_only_zero_counts(cli, rng, unit):
    x, kind = rng.normal(size=90), rng.permutation(np.repeat(["a", "b", "c"], [45, 40, 5]))
    frame = pd.DataFrame({"x": x, "kind": kind, "y": rng.poisson(unit * np.exp(1 + x / 2)) * (kind != "c")})
    frame.to_csv("d.csv", index=False)
    frame[kind != "c"].to_csv("rest.csv", index=False)
    full_report, reduced_report = (
        cli.json(f"loocv {name} --y y --x x,kind --model poisson") for name in ("d.csv", "rest.csv")
    )
    rate = frame.y.sum() / 89
    zero_deviance = 2 * rate / (1 + 2 * 4 * rate)  # of a held-out row of 'c', which has four other rows
    expected = 85 * reduced_report["results"][0]["estimate"] + 5 * zero_deviance
    assert 90 * full_report["results"][0]["estimate"] == approx(expected, rel=1e-6)
    assert "all 0" in full_report["warnings"][0] and not reduced_report["warnings"]


@pytest.mark.parametrize("family", CLASS_COUNTS)
def test_separated_level_does_not_affect_an_unseen_level(family):
    data = make_glm_data(0, family, 200, separated=True)
    x, categorical = data.predictors
    categorical.values[:5] = 3
    data = data._replace(predictors=[x, categorical._replace(levels=(*categorical.levels, "new"))])
    grid, new_rows = build_glm_grid(data, DesignMatrixSpec()), np.arange(5)[None]
    fit = grid.fit(data, np.arange(5, 200))
    actual = fit.predict_observed(data.column_set, new_rows)
    assert "separation" in fit.warnings[0].template[1] and not fit.infinite_loss_reasons
    if family == "multinomial":  # its separated rows still bear on the slopes
        assert np.exp(actual.compute_log_probabilities()).min() > 0.01
    else:
        expected = grid.fit(data, np.flatnonzero(categorical.values < 2)).predict_observed(data.column_set, new_rows)
        assert (actual.values, actual.class_scores) == (approx(expected.values), approx(expected.class_scores))


def test_infinite_mean_from_separation_is_refused(cli):
    cli.save(x=[1, 2, 3, 4, 4, 9], y=[0, 0, 0, 2, 3, 5])
    cli.refuses("loocv d.csv --y y --x x --model poisson --metric mse", 1, "row 6", "mean is infinite")


@pytest.mark.parametrize("family", CLASS_COUNTS)
def test_outlier_is_not_reported_as_separation(family):
    data = make_glm_data(0, family)
    data.predictors[0].values[0], data.y.values[0] = -1e12, 0
    data = data._replace(predictors=data.predictors[:1])
    full_fit, trimmed_fit = (
        build_glm_grid(data, DesignMatrixSpec()).fit(data, rows) for rows in (slice(0, 80), slice(1, 80))
    )
    assert not full_fit.warnings and not full_fit.failure_reasons
    assert dict(full_fit.compute_coefficients(0)) == approx(dict(trimmed_fit.compute_coefficients(0)), rel=1e-8)


@pytest.mark.parametrize("seed", [1, 3, 4])
def test_fit_converges_after_hundreds_of_iterations(seed):
    """A high degree, and tails of one class each: high-leverage rows slow Newton's method one after another."""
    rng = np.random.default_rng(seed)
    x = rng.standard_t(4, 300)
    y = 5 * x > rng.logistic(size=300)
    data = TrainingData(Column("y", y.astype(int), ("no", "yes")), [Column("x", x)])
    fit = build_glm_grid(data, DesignMatrixSpec(9)).fit(data, data.all_rows)
    assert not fit.failure_reasons and not fit.warnings
    # The log likelihood is concave, so a zero gradient marks its maximum.
    log_odds = fit.predict_observed(data.column_set, np.arange(300)[None]).class_scores[1, 0, 0]
    residuals = np.where(y, 1 / (1 + np.exp(log_odds)), -1 / (1 + np.exp(-log_odds)))
    gradient_terms = np.vander(x, 10).T * residuals
    assert gradient_terms.sum(axis=1) / np.abs(gradient_terms).sum(axis=1) == approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "expected_from_r"),
    [
        ("cylinders ~ weight + offset(log(acceleration))", "--model poisson", 0.33356142247),
        ("cylinders ~ log(weight) - 1", "--model poisson", 0.3553674518),
        ("origin ~ mpg - 1", "--model logistic --metric logloss", 1.0251555657),
    ],
)
def test_offsets_and_no_intercept(cli, formula, options, expected_from_r):
    assert cli.values(f"loocv auto.csv --formula '{formula}' {options}") == approx([expected_from_r], rel=1e-7)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("shift", [-60, 60])
def test_a_constant_offset_moves_only_the_intercept(cli, family, shift):
    data = make_glm_data(0, family)
    cli.save(x=data.predictors[0].values, y=data.y.values, shift=np.full(80, shift))
    options = "--model poisson" if family == "poisson" else "--model logistic --metric logloss"
    unshifted, shifted = cli.values(f"kfold d.csv --formula 'y ~ x' --formula 'y ~ x + offset(shift)' {options}")
    assert shifted == approx(unshifted, rel=1e-8)


@pytest.mark.parametrize("seed", [0, 5])
def test_multinomial_fit_reaches_its_maximum_or_reports_failure(seed):
    """On so long a tail, the log odds of the outliers have more digits than a double."""
    rng = np.random.default_rng(seed)
    x = rng.standard_cauchy(500)
    data = TrainingData(draw_glm_response(rng, "multinomial", 4 * x), [Column("x", x)])
    fits = [build_glm_grid(data, DesignMatrixSpec(degree)).fit(data, data.all_rows) for degree in (3, 5)]
    assert not fits[0].failure_reasons
    for fit in fits:
        predictions = fit.predict_observed(data.column_set, np.arange(500)[None])
        expected_counts = np.exp(predictions.compute_log_probabilities()).sum(axis=(1, 2, 3))
        assert fit.failure_reasons or expected_counts == approx(np.bincount(data.y.values), abs=1e-4)


@pytest.mark.simulation
@pytest.mark.parametrize("model", ["poisson", "logistic"])
def test_separation_that_leaves_no_coefficient(cli, rng, model):
    treated = np.arange(140) % 2
    y = rng.integers(0, 3, 140) * (1 - treated)
    cli.save(treated=treated, y=y)
    line = f"d.csv --formula 'y ~ treated - 1' --model {model} "
    metric = "--metric mse" if model == "poisson" else "--metric brier"
    # An untreated row has the linear predictor 0. A treated one has the continuity correction of the other 69.
    rates = (y.sum(keepdims=True) if model == "poisson" else np.bincount(y)[1:]) / 139
    corrected = rates / (1 + 2 * 69 * rates)
    if model == "poisson":
        losses = np.where(treated, corrected**2, (y - 1) ** 2)
    else:
        losses = np.where(treated, corrected.sum() ** 2 + corrected @ corrected, 2 / 3)
    assert cli.values(f"loocv {line} {metric}") == approx([losses.mean()], rel=1e-9)
    outcome = cli(f"bootstrap {line} -B 50")
    assert "separation" in outcome.out + outcome.err


def test_overflowing_mean_is_refused(cli, rng):
    x = rng.normal(size=30)
    cli.save(x=np.append(x, 5000), y=np.append(rng.poisson(np.exp(1 + x)), 3))
    cli.refuses("loocv d.csv --y y --x x --model poisson", 1, "row 31", "outlier")


@pytest.mark.simulation
@pytest.mark.parametrize("class_count", [2, 3])
def test_an_infinite_log_loss_leaves_the_other_metrics(cli, rng, class_count):
    y, kind = rng.integers(0, class_count, 60), np.repeat([0, 1.5], [52, 8])
    y[52:] = [0] * 7 + [1]
    cli.save(x=rng.normal(size=60), kind=kind, y=y)
    line = "kfold d.csv --y y --x x,kind --model logistic --degree 1,2 --nested --metric error"
    rows = cli.rows(f"{line},logloss")
    assert [row["estimate"] for row in rows[::2]] == cli.values(line) and rows[0]["estimate"] > 0
    for row in rows[1::2]:
        assert row["estimate"] is None and "separation" in row["note"]


def test_zero_counts_in_a_numeric_range_make_the_deviance_infinite(cli):
    cli.save(x=[0] * 4 + [1.5] * 4, y=[3, 1, 2, 4, 0, 0, 0, 1])
    cli.refuses("loocv d.csv --formula y~x --model poisson", 1, "deviance is infinite", "--metric mse")


def test_large_offsets(cli, rng):
    x, days = rng.normal(size=60), rng.integers(3, 4000, 60)
    cli.save(x=x, days=days, far=np.full(60, 800), y=x > rng.logistic(size=60), count=rng.poisson(days / 10))
    unshifted, shifted = cli.values("kfold d.csv --formula y~x --formula 'y ~ x + offset(far)' --metric logloss")
    assert shifted == approx(unshifted, rel=1e-8)
    cli.refuses("kfold d.csv --formula 'count ~ x + offset(days)' --model poisson", 1, "offset(log(")


@pytest.mark.parametrize("command", ["kfold", "bootstrap -B 2"])
@pytest.mark.parametrize("left", ["share", "I(cases / n)"])
def test_grouped_binomial_is_refused_with_a_remedy(cli, command, left):
    cli.save(x=range(20), cases=np.arange(20) % 5, n=[4] * 20, share=np.arange(20) % 5 / 4)
    line = f"{command} d.csv --formula '{left} ~ x' --weights n --weight-type sampling --model logistic"
    cli.refuses(line, 2, "each trial a row")
