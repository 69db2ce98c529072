"""Ridge, the lasso and forward selection: their optimality conditions, their fast paths and their default grids."""

import mpmath
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit

from resample_cli.columns import Column
from resample_cli.engine.model_selection.runs import CrossValidationRun
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.models.penalized.solvers.glm_refits import DenseGlmData
from resample_cli.engine.models.penalized.training_set import CenteredTrainingSet
from resample_cli.engine.splitters.splits import Splits
from tests.support.models import SEEDS, build_grid

KINDS = ["plain", "wide", "square", "duplicates", "near duplicates", "binary", "offset", "outlier", "powers", "exact"]


def make_table(seed, kind, is_logistic=False):
    """Return columns, a response and, for every third seed, weights. An exact fit separates the classes."""
    rng = np.random.default_rng(seed)
    column_count, row_count = {"wide": (60, 24), "square": (23, 24), "binary": (25, 20)}.get(kind, (6, 80))
    x = rng.normal(size=(column_count, row_count)) + rng.normal(size=row_count)
    if kind == "binary":
        x = (x > 1.5) * 1.0
    y = x[:3].sum(axis=0) + (kind != "exact") * rng.normal(size=row_count)
    if kind == "binary":
        y = y.round()  # many knots then tie
    if kind == "duplicates":
        x = np.vstack([x, x[0], -3 * x[1] + 2, x[0] + x[2], np.full(row_count, 0.1)])
    if kind == "near duplicates":
        x = np.vstack([x, (x[:3] * 2.2046).round(rng.integers(3, 10))])
    if kind == "offset":
        x, y = x + 1e9, y + 1e6
    if kind == "outlier":
        x[0, 5] = 1e7
    if kind == "powers":
        x = (x[0] + 9) ** np.arange(1, 8)[:, None]
    if is_logistic:
        y = (np.argsort(np.argsort(y)) >= row_count * 0.6).astype(int)
    return x, y, rng.lognormal(size=row_count) if seed % 3 == 0 else None


def make_training_data(x, y, weights=None):
    response = Column("y", y, ("no", "yes") if y.dtype == int else ())
    return TrainingData(response, [Column(f"x{index}", column) for index, column in enumerate(x)], weights=weights)


def fit_path(name, data, **tuning):
    """Return the tuning parameter's values, the fit, and its coefficients on the scale of the data."""
    grid = build_grid(name, data, **tuning)
    fit = grid.fit(data, data.all_rows)
    assert not fit.failure_reasons
    values = np.array([candidate.parameters[-1][1] for candidate in grid.candidates])
    return (
        values,
        fit,
        np.array([[value for _, value in fit.compute_coefficients(index)] for index in range(len(values))]),
    )


def predict_held_out(grid, data, splits):
    """Return each held-out residual or log odds, of shape (candidates, rows)."""
    values = np.full((len(grid.candidates), data.row_count), np.nan)
    run = CrossValidationRun(data, grid)
    for batch in run.map_test_predictions(splits, lambda batch: batch):
        values[:, batch.rows] = get_residuals_or_log_odds(batch.predictions)
    values[list(run.failures)] = np.nan
    return values


def get_residuals_or_log_odds(predictions):
    return predictions.values if predictions.class_scores is None else predictions.class_scores[1]


@pytest.mark.simulation
@pytest.mark.parametrize("is_logistic", [False, True])
@pytest.mark.parametrize("name", ["lasso", "ridge"])
@given(SEEDS, st.sampled_from(KINDS))
@example(107476, "near duplicates")
def test_every_fit_meets_the_optimality_conditions(name, is_logistic, seed, kind):
    x, y, weights = make_table(seed, kind, is_logistic)
    data = make_training_data(x, y, weights)
    penalties, fit, coefficients = fit_path(name, data, **({"penalty": [1e-5, 0.3, 0.01]} if seed % 2 else {}))
    row_weights = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    centered = x - x[:, :1]
    centered -= (centered @ row_weights)[:, None]
    scales = np.sqrt(centered**2 @ row_weights)
    observed = get_residuals_or_log_odds(fit.predict_observed(data.column_set, np.arange(len(y))[None]))[:, 0]
    residuals = y - expit(observed) if is_logistic else observed
    gradients = (residuals * row_weights) @ centered.T / np.where(scales, scales, 1)
    slopes, penalties = coefficients[:, 1:] * scales, penalties[:, None]

    tolerance = 1e-9 if is_logistic else 1e-11 * (y.std() + np.abs(slopes).sum(axis=1, keepdims=True))
    assert (np.abs(residuals @ row_weights[:, None]) < tolerance).all()
    if name == "ridge":
        assert (np.abs(gradients - penalties * slopes) < tolerance).all()
    else:
        assert (np.abs(gradients) - penalties < tolerance).all()
        assert (np.abs(gradients - penalties * np.sign(slopes)) * (slopes != 0) < tolerance).all()
    assert not coefficients[:, 1:][:, scales == 0].any()
    if kind != "offset":  # there, the intercept on the scale of the data is too large to keep these digits
        linear = coefficients[:, :1] + coefficients[:, 1:] @ x
        assert linear == approx(observed if is_logistic else y - observed, rel=1e-6, abs=1e-6)


def make_splits(method, row_count, rng):
    order = rng.permutation(row_count)
    if method == "time":
        bounds = np.array([row_count // 2, row_count * 3 // 4, row_count])
        return Splits(row_count, order, bounds, bounds[:-1] - 1)
    if method == "validate":
        return Splits.from_train_rows(order[: row_count * 2 // 3], row_count)
    return Splits.leave_one_out(row_count) if method == "loocv" else Splits.from_folds(order % 7, 7)


@pytest.mark.simulation
@pytest.mark.parametrize("name", ["lasso", "ridge", "forward", "logistic lasso", "logistic ridge"])
@given(SEEDS, st.sampled_from(KINDS), st.sampled_from(["kfold", "loocv", "validate", "time"]))
def test_fast_path_equals_refit(name, seed, kind, method):
    rng = np.random.default_rng(seed)
    data = make_training_data(*make_table(seed, kind, name.startswith("logistic")))
    row_count = data.row_count
    if seed % 2:  # with a level that a training set lacks, and which may be the reference
        codes = rng.integers(0, 2, row_count) + seed // 2 % 2
        codes[rng.integers(row_count)] = 0 if seed // 2 % 2 else 2
        data.predictors.append(Column("label", codes, ("p", "q", "r")))
    tuning = {"size": [0, 1, 2, 5]} if name == "forward" else {"penalty": [0.1, 1, 0.03, 0.001]}
    grid, splits = build_grid(name.split()[-1], data, **tuning), make_splits(method, row_count, rng)
    actual = predict_held_out(grid, data, splits)
    for fold in range(0, splits.fold_count, 1 + splits.fold_count // 8):
        test = splits.get_test_rows(np.array([fold]))
        expected = get_residuals_or_log_odds(
            grid.fit(data, splits.get_train_rows(fold)).predict_observed(data.column_set, test)
        )
        if not np.isnan(actual).all():
            assert actual[:, test] == approx(expected, rel=1e-7, abs=1e-7)


@pytest.mark.parametrize("name", ["lasso", "ridge"])
def test_logistic_loocv_of_many_rows_seldom_passes_over_them(name, rng, monkeypatch):
    x = rng.normal(size=(3, 6000)) * [[1], [1], [0]]
    data = make_training_data(x, (x[0] > rng.logistic(size=6000)).astype(int))
    grid, pass_counts, gradients = build_grid(name, data, penalty=[0.1, 0.001]), [], DenseGlmData.compute_gradients

    def count_passes(logistic_data, coefficients):
        pass_counts.append(len(coefficients) * (logistic_data.columns.ndim == 2))
        return gradients(logistic_data, coefficients)

    with monkeypatch.context() as patch:
        patch.setattr(DenseGlmData, "compute_gradients", count_passes)
        patch.setattr(CenteredTrainingSet, "compute_sums", None)  # which any refit would need
        actual = predict_held_out(grid, data, Splits.leave_one_out(6000))
    assert 0 < sum(pass_counts) < 1200
    for row in [0, 1, 2, *np.argsort(x[0])[[0, -1]]]:
        expected = grid.fit(data, np.delete(np.arange(6000), row)).predict_observed(data.column_set, np.array([[row]]))
        assert actual[:, row] == approx(get_residuals_or_log_odds(expected).ravel(), abs=1e-8)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_ridge_loocv_of_many_rows_needs_no_refit(is_weighted, rng, monkeypatch):
    x = rng.normal(size=(5, 1500)) + rng.normal(size=1500)
    x[4] = x[0] + x[1]
    data = make_training_data(x, x[0] + rng.normal(size=1500), rng.uniform(0.2, 2, 1500) if is_weighted else None)
    grid = build_grid("ridge", data)
    with monkeypatch.context() as patch:
        patch.setattr(CenteredTrainingSet, "compute_sums", None)
        actual = predict_held_out(grid, data, Splits.leave_one_out(1500))
    for row in [0, 1, *np.abs(x).argmax(axis=1)]:
        expected = grid.fit(data, np.delete(np.arange(1500), row)).predict_observed(data.column_set, np.array([[row]]))
        assert actual[:, row] == approx(expected.values.ravel(), abs=1e-10)


@given(SEEDS, st.sampled_from([0, 1, 30]), st.sampled_from([1, 1e-4]))
def test_ridge_loocv_is_accurate_at_interpolated_penalties(seed, common_scale, noise):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(5, size=(6, 900)) + common_scale * rng.normal(size=900)
    data = make_training_data(x, x[0] - x[1] + noise * rng.normal(size=900))
    grid = build_grid("ridge", data)
    actual = predict_held_out(grid, data, Splits.leave_one_out(900))
    for row in [0, *np.argsort(np.abs(x - x.mean(axis=0)).max(axis=0))[[-1, -10, -30]]]:
        expected = grid.fit(data, np.delete(np.arange(900), row)).predict_observed(data.column_set, np.array([[row]]))
        assert actual[:, row] == approx(expected.values.ravel(), abs=1e-10)


def select_forward_exactly(x, y, weights, max_size):
    """Return the residuals at each size, from an exhaustive search at each step in 40 digits."""
    with mpmath.workdps(40):
        roots = np.vectorize(mpmath.sqrt)(np.ones(len(y)) if weights is None else weights)
        columns, residual, direction = x * roots, y * roots, roots
        path = []
        for _ in range(max_size + 1):
            direction = direction / mpmath.sqrt(direction @ direction)
            columns = columns - np.outer(columns @ direction, direction)
            residual = residual - (residual @ direction) * direction
            path.append((residual / roots).astype(float))
            direction = max(
                columns,
                key=lambda column: (column @ residual) ** 2 / (column @ column) if column @ column > 1e-20 else 0,
            )
        return np.array(path)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("kind", ["plain", "square", "duplicates", "offset", "outlier", "powers"])
def test_forward_selects_as_an_exact_search_does(seed, kind):
    x, y, weights = make_table(seed, kind)
    _, fit, _ = fit_path("forward", make_training_data(x, y, weights), size=range(6))
    residuals = fit.predict_observed(fit.data.column_set, np.arange(len(y))[None]).values[:, 0]
    assert residuals == approx(select_forward_exactly(x, y, weights, 5), abs=1e-8)
    assert fit.nonzero_counts == list(range(6))


@pytest.mark.parametrize("name", ["lasso", "forward", "logistic lasso"])
def test_first_of_duplicate_columns_is_kept(name):
    x, y, _ = make_table(1, "plain", name.startswith("logistic"))
    tuning = {"size": [2, 6]} if name == "forward" else {"penalty": [0.1, 0.001]}
    without_duplicates = fit_path(name.split()[-1], make_training_data(x, y), **tuning)[2]
    with_duplicates = fit_path(name.split()[-1], make_training_data(np.vstack([x, 3 * x + 1]), y), **tuning)[2]
    assert with_duplicates[:, :7] == approx(without_duplicates, abs=1e-8)
    assert not with_duplicates[:, 7:].any()


@pytest.mark.parametrize("name", ["lasso", "ridge", "forward", "logistic lasso", "logistic ridge"])
@pytest.mark.parametrize("kind", ["plain", "wide"])
def test_integer_weights_equal_repeated_rows(name, kind, rng):
    x, y, _ = make_table(1, kind, name.startswith("logistic"))
    copies, tuning = rng.integers(1, 4, len(y)), {"size": [1, 4], "penalty": [0.1, 0.01]}
    weighted = fit_path(name.split()[-1], make_training_data(x, y, copies / 7), **tuning)[2]
    repeated = fit_path(name.split()[-1], make_training_data(x.repeat(copies, axis=1), y.repeat(copies)), **tuning)[2]
    assert weighted == approx(repeated, abs=1e-8)


@pytest.mark.simulation
@pytest.mark.parametrize("name", ["lasso", "ridge"])
@pytest.mark.parametrize("is_logistic", [False, True])
@pytest.mark.parametrize(("column_count", "row_count"), [(8, 200), (40, 40), (100, 40)])
@pytest.mark.parametrize(
    ("effects", "common_scale"), [([0], 0.5), ([1000, 1, 1], 0.5), ([0.3] * 8, 0.5), ([30] * 8, 20)]
)
def test_default_penalties_contain_the_minimum(name, is_logistic, column_count, row_count, effects, common_scale, rng):
    x = rng.normal(size=(column_count, row_count)) + common_scale * rng.normal(size=row_count)
    y = effects @ x[: len(effects)] + rng.normal(size=row_count)
    data = make_training_data(x, (y > 0).astype(int) if is_logistic else y)
    splits = Splits.from_folds(np.arange(row_count) % 3, 3)

    def compute_min_loss(grid):
        values = predict_held_out(grid, data, splits)
        return np.nanmin((np.square(expit(values) - (y > 0)) if is_logistic else values**2).mean(axis=1))

    default_grid = build_grid(name, data)
    penalties = np.array([candidate.parameters[-1][1] for candidate in default_grid.candidates])
    assert len(penalties) == 100
    assert np.diff(np.log(penalties)) == approx(np.log(penalties[1] / penalties[0]))
    extended_grid = build_grid(name, data, penalty=[penalties[0] * 100, penalties[-1] / 10, penalties[-1] / 100])
    assert compute_min_loss(default_grid) < 1.01 * compute_min_loss(extended_grid) + 1e-3 * is_logistic
