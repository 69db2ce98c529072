"""Random data for the tests of models, and a way to count the refits that a fast path leaves."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from resample_cli.columns import Column
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.model_selection.runs import CrossValidationRun
from resample_cli.engine.models import builtin
from resample_cli.engine.models.base import GridRequest, TrainingData

SEEDS = st.integers(0, 10**6)
CLASS_COUNTS = {"poisson": 0, "binomial": 2, "multinomial": 3}  # by GLM family


@dataclass(eq=False)
class WithOffset(DesignMatrixSpec):
    """A design whose offset is the sine of the first predictor."""

    def compute_offset(self, predictors, rows):
        return np.sin(predictors[0].values[rows])


def draw_glm_response(rng, family, eta):
    """Draw a response of `family` whose linear predictor is `eta`."""
    if family == "poisson":
        return Column("y", rng.poisson(np.exp(eta)) * 1.0)
    class_count = CLASS_COUNTS[family]
    codes = (np.arange(class_count)[:, None] * eta + rng.gumbel(size=(class_count, len(eta)))).argmax(axis=0)
    return Column("y", codes, tuple("ABC"[:class_count]))


def make_glm_data(seed, family, row_count=80, separated=False):
    """Draw a numeric and a categorical predictor, a response and, for an odd seed, weights.

    With `separated`, the rows of level r have only zero counts, or never the last class.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    codes = rng.choice(3, row_count, p=[0.45, 0.3, 0.25] if separated else [0.6, 0.37, 0.03])
    y = draw_glm_response(rng, family, 0.7 * x + 0.3 * (codes == 1))
    if separated:
        y.values[codes == 2] = np.minimum(y.values[codes == 2], max(len(y.levels) - 2, 0))
    predictors = [Column("x", x), Column("label", codes, ("p", "q", "r")).drop_unused_levels()]
    return TrainingData(y, predictors, weights=rng.uniform(0.2, 1.8, row_count) if seed % 2 else None)


def build_grid(name, data, design=None, **tuning):
    """Return the candidate grid of the built-in model `name` for one design."""
    [grid] = builtin.get_model_spec(name).build_grids(GridRequest(data, [design or DesignMatrixSpec()], tuning))
    return grid


def predict_test_rows(data, grid, splits):
    """Return the batches of test predictions, and the number of folds that the fast path left to a refit."""
    fit_calls = []  # a list, since refits run on several threads

    def fit_and_count(*arguments):
        fit_calls.append(None)
        return grid.fit(*arguments)

    run = CrossValidationRun(data, grid._replace(fit=fit_and_count))
    batches = list(run.map_test_predictions(splits, lambda batch: batch))
    return batches, len(fit_calls) - 1
