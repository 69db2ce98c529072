"""kNN gives the same predictions from the codes of rare levels as from their dummy variables."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from resample_cli.columns import Column
from resample_cli.engine.design_matrix import split_design
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.splitters.splits import Splits
from tests.support.models import SEEDS, build_grid, predict_test_rows

ROW_COUNT = 300


def make_training_data(seed, numeric_count, skew):
    """Return two predictors with many levels, of which some have one row. For odd seeds the numbers are tied."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(numeric_count, ROW_COUNT)).round(0 if seed % 2 else 9)
    predictors = [Column(f"x{index}", values) for index, values in enumerate(numbers)]
    for name, level_count in ("g", 70), ("h", 45):
        codes = (rng.random(ROW_COUNT) ** skew * level_count).astype(int)
        predictors.append(Column(name, codes, tuple(map(str, range(level_count)))).drop_unused_levels())
    return TrainingData(Column("y", rng.normal(size=ROW_COUNT)), predictors)


@pytest.mark.parametrize("fold_count", [5, ROW_COUNT])
@settings(max_examples=8)
@given(SEEDS, st.sampled_from([0, 1, 4]), st.sampled_from([1, 3]))
def test_codes_equal_dummy_variables(monkeypatch, fold_count, seed, numeric_count, skew):
    data, all_rows = make_training_data(seed, numeric_count, skew), np.arange(ROW_COUNT)
    grid, splits = build_grid("knn", data, neighbors=[1, 4, 15]), Splits.from_folds(all_rows % fold_count, fold_count)
    full_fit, actual = grid.fit(data, data.all_rows), np.empty((3, ROW_COUNT))
    assert full_fit.rare_levels.predictor_count == 2
    batches, refit_count = predict_test_rows(data, grid, splits)
    assert refit_count < 50
    for batch in batches:
        actual[:, batch.rows] = batch.predictions.values
    with monkeypatch.context() as patch:
        patch.setattr(split_design, "MIN_CODED_LEVELS", np.inf)
        expected = grid.fit(data, data.all_rows).predict_observed(data.column_set, all_rows[None])
        assert full_fit.predict_observed(data.column_set, all_rows[None]).values == approx(expected.values)
        for fold in range(0, fold_count, 1 + fold_count // 20):
            test_rows = splits.get_test_rows(np.array([fold]))
            expected = grid.fit(data, splits.get_train_rows(fold)).predict_observed(data.column_set, test_rows)
            assert actual[:, test_rows] == approx(expected.values)
