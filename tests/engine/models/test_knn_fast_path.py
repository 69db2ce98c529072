"""One search serves every split of kNN, and gives what a refit gives."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from pytest import approx
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from resample_cli.columns import Column
from resample_cli.engine.models import neighbors
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.models.builtin.knn import KnnFit
from resample_cli.engine.numerics import chunks
from resample_cli.engine.numerics import neighbors as neighbor_search
from resample_cli.engine.splitters.splits import Splits
from tests.support.models import SEEDS, build_grid, predict_test_rows

POINTS = {
    "smooth": lambda rng, row_count: rng.lognormal(size=(row_count, 2)),
    "grid": lambda rng, row_count: rng.poisson(9, (row_count, 2)) / 10,
    "copies": lambda rng, row_count: rng.normal(size=(row_count, 2))[rng.integers(0, row_count, row_count)] + 1e4,
    "wide": lambda rng, row_count: rng.standard_t(3, (row_count, 6)),
}


def assign_regions(x, region_count):
    return np.unique(np.linalg.norm(x[:, None] - x[:region_count], axis=2).argmin(axis=1), return_inverse=True)[1]


FOLDS = {
    "tenths": lambda rng, x: rng.permutation(len(x)) % 10,
    "pairs": lambda rng, x: rng.permutation(len(x)) // 2,
    "holdout": lambda rng, x: np.where(rng.random(len(x)) < 0.2, 0, -1),
    "regions": lambda rng, x: assign_regions(x, 40),
    "twin regions": lambda rng, x: assign_regions(x, 60) // 2,
}


def compare_with_refits(x, y, fold_of_row, neighbor_counts=(1, 2, 6)):
    """Assert that the fast path equals a refit, and return the proportion of the folds that it served."""
    data = TrainingData(y, [Column(f"x{index}", column) for index, column in enumerate(x.T)])
    grid, splits = (
        build_grid("knn", data, neighbors=neighbor_counts),
        Splits.from_folds(fold_of_row, fold_of_row.max() + 1),
    )
    batches, refit_count = predict_test_rows(data, grid, splits)
    for batch in batches:
        for index in range(0, len(batch.folds), 1 + splits.fold_count // 30):
            rows, actual = batch.rows[[index]], batch.predictions.select(slice(None), np.array([index]))
            expected = grid.fit(data, splits.get_train_rows(batch.folds[index])).predict(data.predictors, rows)
            if y.levels:
                np.testing.assert_array_equal(actual.values, expected.values)
                np.testing.assert_allclose(np.exp(actual.class_scores), np.exp(expected.class_scores), atol=1e-11)
            else:
                np.testing.assert_allclose(actual.compute_predicted_values(y.values[rows]), expected.values, atol=1e-11)
    return 1 - refit_count / splits.fold_count


@pytest.mark.simulation
@pytest.mark.parametrize("points", POINTS)
@pytest.mark.parametrize("folds", FOLDS)
@settings(max_examples=2)
@given(SEEDS)
def test_fast_path_equals_refit(points, folds, seed):
    rng = np.random.default_rng(seed)
    x = POINTS[points](rng, 1500)
    y = Column("y", rng.integers(0, 3, 1500), tuple("abc")) if seed % 2 else Column("y", rng.normal(size=1500))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbors, "_MIN_FOLD_SEARCH_SIZE", 200)
        fast_proportion = compare_with_refits(x, y, FOLDS[folds](rng, x))
    assert fast_proportion > 0.7 or points == "wide"


def test_fast_path_equals_refit_with_small_chunks_and_a_small_cache(rng, monkeypatch):
    monkeypatch.setattr(chunks, "CACHE_FLOATS", 2000)
    monkeypatch.setattr(neighbor_search, "CACHE_FLOATS", 2000)
    monkeypatch.setattr(neighbor_search, "_MAX_CACHED_INDICES", 5000)
    x, y = POINTS["copies"](rng, 3000), Column("y", rng.normal(size=3000))
    assert compare_with_refits(x, y, FOLDS["tenths"](rng, x)) == 1
    assert compare_with_refits(x, y, FOLDS["regions"](rng, x)) > 0.7


def test_a_tied_vote_goes_to_the_first_class_among_the_training_rows():
    x, y = np.repeat(np.arange(10.0), 3)[:, None], Column("y", np.tile([0, 1, 0], 10), ("a", "b"))
    assert compare_with_refits(x, y, np.arange(30), neighbor_counts=[2]) == 1


def test_a_fold_that_sets_a_columns_scale_is_refitted(rng):
    x = rng.normal(size=(1000, 2))
    x[0, 0] = 3000
    assert compare_with_refits(x, Column("y", rng.normal(size=1000)), np.arange(1000) % 10) == approx(0.9)


def test_groups_that_fill_regions_against_scikit_learn(cli, rng, monkeypatch):
    results, search = [], neighbors.NeighborAggregator._search_near_fold
    monkeypatch.setattr(
        neighbors.NeighborAggregator,
        "_search_near_fold",
        lambda *arguments: results.append(search(*arguments)) or results[-1],
    )
    x, y = rng.normal(size=(4000, 2)) * [1, 50], rng.normal(size=4000)
    groups = assign_regions(x / [1, 50], 30)
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y, "g": groups}).to_csv("d.csv", index=False)
    predicted = cli.predictions("loocv d.csv --y y --x a,b --model knn --group g").sort_values("row").predicted
    oracle = make_pipeline(StandardScaler(), KNeighborsRegressor(5))
    assert predicted.to_numpy() == approx(cross_val_predict(oracle, x, y, groups=groups, cv=LeaveOneGroupOut()))
    assert any(results)


def test_one_huge_group_is_refitted_alone(rng):
    x, y = rng.normal(size=(1000, 2)), Column("y", rng.normal(size=1000))
    assert compare_with_refits(x, y, np.minimum(np.arange(1000) // 10, 49)) == approx(49 / 50)


@pytest.mark.parametrize("option", ["--interval --repeats 2", "--nested"])
def test_pairs_of_folds_and_inner_folds_equal_refits(cli, monkeypatch, option):
    line = f"kfold auto.csv --y mpg --x weight,year --model knn --neighbors 3,8 {option}"
    actual = pd.DataFrame(cli.rows(line))
    monkeypatch.delattr(KnnFit, "build_fast_path")
    pd.testing.assert_frame_equal(actual, pd.DataFrame(cli.rows(line)), rtol=1e-9)
