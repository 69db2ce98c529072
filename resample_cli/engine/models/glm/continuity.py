"""Finite predictions for the rows of a level that separates the outcomes.

The maximum-likelihood probability of a class that a level's n training rows lack is 0, so one held-out row of that
class would make the log loss infinite. The class gets π / (1 + 2nπ) instead, where π is its overall proportion. That is
half a row of it added to the level, under a prior whose mean is π. For π = ½ it is Jeffreys' ½ / (n + 1), which is also
Firth's estimate. For counts, π is the overall rate and n the level's exposure. A numeric predictor of 0s and 1s,
such as a missing indicator, counts as two levels.
"""

from collections.abc import Sequence

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.models.glm.estimate import GlmEstimate
from resample_cli.engine.numerics.glm.families import BINOMIAL, POISSON
from resample_cli.engine.numerics.glm.newton import SEPARATION_THRESHOLD

_MIN_PROPORTION = 1e-15  # of an outcome that no training row has; it keeps the log odds finite


def _get_codes(column: Column, rows: Rows) -> Array:
    """Return the level codes of `rows`. A new row's missing indicator can be a fraction, which counts as 1."""
    return column.values[rows] if column.levels else (column.values[rows] > 0).astype(int)


class ContinuityCorrection:
    """Corrects the linear predictors of a separated `estimate`, in the levels of the predictors at `indices`."""

    def __init__(self, estimate: GlmEstimate, indices: Sequence[int]) -> None:
        self.estimate, problem = estimate, estimate.problem
        data = problem.data
        self._copies_per_weight = None
        if data.observation_count and data.weights is not None:
            self._copies_per_weight = data.observation_count / data.weights.sum()

        def sum_by_level(index: int) -> Array:
            def sum_chunk(data: ColumnSet, rows: Rows) -> Array:
                codes, level_count = _get_codes(data.predictors[index], rows), len(data.predictors[index].levels) or 2
                return np.array([np.bincount(codes, part, level_count) for part in self._compute_summands(data, rows)])

            return problem.backend.map_reduce_chunks(sum_chunk, data.column_set, len(data.y.levels) + 3)

        self._sums = {index: sum_by_level(index) for index in indices}
        self._totals = self._sums[indices[0]].sum(axis=1)
        self._is_by_levels = estimate.is_separated_by_levels()

    def _compute_summands(self, data: ColumnSet, rows: Rows) -> Array:
        """Return each row's weighted outcomes, then its weighted exposure, and then the exposure of its copies."""
        y, problem = data.y_values[rows], self.estimate.problem
        outcomes = [y] if problem.family is POISSON else [y == code for code in range(len(problem.data.y.levels))]
        weights = np.ones(y.shape) if data.weights is None else data.weights[rows]
        copies = np.ones(y.shape) if self._copies_per_weight is None else weights * self._copies_per_weight
        exposures = self._compute_exposures(data.predictors, rows)
        return np.array([*(weights * outcome for outcome in outcomes), weights * exposures, copies * exposures])

    def _compute_exposures(self, predictors: Sequence[Column], rows: Rows) -> Array | float:
        problem = self.estimate.problem
        offset = problem.design.compute_offset(predictors, rows) if problem.family is POISSON else None
        return 1 if offset is None else np.exp(offset)

    def _find_vanishing(self, predictors: Sequence[Column], rows: Array, left_out: Array) -> tuple[Array, Array]:
        """Return the (outcomes, *rows.shape) mask of the values to replace, and the size n behind each."""
        absent_sizes, min_sizes = np.zeros((len(self._totals) - 2, *rows.shape)), np.full(rows.shape, np.inf)
        for index, sums in self._sums.items():
            row_sums = sums[:, _get_codes(predictors[index], rows)]
            sizes = row_sums[-1] - left_out[-1]
            absent_sizes = np.maximum(absent_sizes, sizes * (row_sums[:-2] == 0))
            if predictors[index].levels:
                min_sizes = np.minimum(min_sizes, sizes)
        is_vanishing = is_absent = absent_sizes > 0
        estimate, family = self.estimate, self.estimate.problem.family
        if self._is_by_levels:  # a combination of levels can separate too; the row's rarest level then gives n
            assert estimate.solution.separating_direction is not None
            change = estimate.apply_coefficients(estimate.solution.separating_direction, predictors, rows)
            if family is POISSON:
                is_vanishing = is_absent | (np.abs(change) > SEPARATION_THRESHOLD)
            else:
                change = np.where(is_absent, -np.inf, np.stack([0 * change, change]) if family is BINOMIAL else change)
                is_vanishing = is_absent | (change < change.max(axis=0) - SEPARATION_THRESHOLD)
        return is_vanishing, np.where(is_absent, absent_sizes, min_sizes)

    def find_corrected_rows(self, data: ColumnSet, rows: Array) -> Array:
        """Return the mask of `rows` whose observed response has a positive probability after the correction."""
        is_vanishing, _ = self._find_vanishing(data.predictors, rows, np.zeros(1))
        outcomes = data.y_values[rows] if self.estimate.problem.data.y.levels else np.zeros(rows.shape, int)
        is_replaced = np.take_along_axis(is_vanishing, outcomes[None], axis=0)[0] | (
            is_vanishing.sum(axis=0) >= max(len(is_vanishing) - 1, 1)
        )
        is_corrected: Array = (is_replaced | self._is_by_levels) & (self._totals[outcomes] > 0)
        return is_corrected

    def correct_eta(self, eta: Array, predictors: Sequence[Column], rows: Array, is_left_out: bool = False) -> Array:
        """Return the corrected `eta` of (folds, rows) `rows`. With `is_left_out`, each is a training row left out."""
        problem = self.estimate.problem
        left_out = self._compute_summands(problem.data.column_set, rows) if is_left_out else np.zeros((1, 1, 1))
        is_vanishing, sizes = self._find_vanishing(predictors, rows, left_out)
        totals = self._totals[:, None, None] - left_out
        proportions = np.maximum(totals[:-2] / totals[-2], _MIN_PROPORTION)
        floors = proportions / (1 + 2 * sizes * proportions)
        if problem.family is POISSON:
            return np.where(is_vanishing[0], np.log(floors[0] * self._compute_exposures(predictors, rows)), eta)
        scores = np.where(is_vanishing, -np.inf, np.stack([0 * eta, eta]) if problem.family is BINOMIAL else eta)
        # The other classes share the remaining probability, in their fitted proportions.
        shift = np.log1p(-floors.sum(axis=0, where=is_vanishing)) - np.logaddexp.reduce(scores, axis=0)
        scores = np.where(is_vanishing, np.log(floors), scores + shift)
        return np.where(is_vanishing.any(axis=0), scores[1] - scores[0] if problem.family is BINOMIAL else scores, eta)
