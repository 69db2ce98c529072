"""Diagnosis of the predictors and rows that cause a fit's separation."""

from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.glm.estimate import GlmEstimate
from resample_cli.engine.numerics.glm.newton import SEPARATION_THRESHOLD
from resample_cli.errors import quote


class SeparatedRows(NamedTuple):
    """Training rows that one predictor separates on its own."""

    column: str
    condition: str  # such as "'dept' = 'legal'" or "'flag' > 0"
    row_count: int
    is_level: bool = False


class SeparationDiagnosis:
    """Explains a separated `estimate`. An outcome is a class or, for counts, whether the count is above 0."""

    def __init__(self, estimate: GlmEstimate, design: DesignMatrixSpec) -> None:
        self.estimate, self.backend = estimate, estimate.problem.backend
        self.y, predictors = estimate.problem.data.y, estimate.problem.data.predictors
        indices = {factor.predictor for term in design.get_all_terms(predictors) for factor in term}
        self.predictors = {index: predictors[index] for index in sorted(indices)}
        self.outcome_count = len(self.y.levels) or 2
        # The training row counts of each categorical predictor, of shape (levels, outcomes), by its index.
        self.crosstabs = {
            index: self._cross_tabulate(column) for index, column in self.predictors.items() if column.levels
        }
        self.dummy_indices = [index for index, column in self.predictors.items() if self._is_dummy(column)]

    def count_separated_rows(self) -> int:
        """Return the number of training rows whose fitted value tends to its limit."""

        def count_in_chunk(data: ColumnSet, rows: Rows) -> int:
            margins = self.estimate.compute_margins(data, np.r_[rows][None])
            return int(np.count_nonzero(margins.max(axis=0) > SEPARATION_THRESHOLD))

        problem = self.estimate.problem
        return self.backend.map_reduce_chunks(count_in_chunk, problem.data.column_set, problem.basis.width)

    def find_causes(self) -> list[SeparatedRows]:
        """Return the levels, and the ranges of numeric predictors, in which an outcome never occurs."""
        causes = []
        for index, counts in self.crosstabs.items():
            column = self.predictors[index]
            # Only a count of 0 has an infinite linear predictor, so counts that are all above 0 separate nothing.
            required = counts[:, counts.any(axis=0)] if self.y.levels else counts[:, 1:]
            for level in np.flatnonzero(counts.any(axis=1) & ~required.all(axis=1)).tolist():
                condition = f"{quote(column.name)} = {quote(column.levels[level])}"
                causes.append(SeparatedRows(column.name, condition, int(counts[level].sum()), is_level=True))
        return causes + self._find_numeric_causes([column for column in self.predictors.values() if not column.levels])

    def _is_dummy(self, column: Column) -> bool:
        """Return whether `column` is numeric and its training values are 0 and 1, as a missing indicator's are."""

        def count_in_chunk(data: ColumnSet, rows: Rows) -> Array:
            return np.array([np.count_nonzero(data.key_values[rows] == value) for value in (0, 1)])

        if column.levels:
            return False
        counts = self.backend.map_reduce_chunks(count_in_chunk, ColumnSet(keys=column), 1)
        return bool(counts.all() and counts.sum() == self.backend.row_count)

    def _get_outcomes(self, data: ColumnSet, rows: Rows) -> Array:
        return data.y_values[rows] if self.y.levels else data.y_values[rows] > 0

    def _cross_tabulate(self, column: Column) -> Array:
        def count_in_chunk(data: ColumnSet, rows: Rows) -> Array:
            cells = data.predictors[0].values[rows] * self.outcome_count + self._get_outcomes(data, rows)
            return np.bincount(cells, minlength=len(column.levels) * self.outcome_count)

        return self.backend.map_reduce_chunks(count_in_chunk, ColumnSet([column], self.y), 2).reshape(
            -1, self.outcome_count
        )

    def _find_numeric_causes(self, columns: list[Column]) -> list[SeparatedRows]:
        """A column separates an outcome if that outcome's values don't overlap the others', except at one point."""

        def find_maxima(data: ColumnSet, rows: Rows) -> Array:
            """Shape (outcomes, columns, 2): the maxima of each column and of its negative."""
            values = np.array([column.values[rows] for column in data.predictors])
            outcomes = self._get_outcomes(data, rows)
            subsets = (values[:, outcomes == outcome] for outcome in range(self.outcome_count))
            maxima = [[subset.max(axis=1, initial=-np.inf), -subset.min(axis=1, initial=np.inf)] for subset in subsets]
            return np.array(maxima).swapaxes(1, 2)

        if not columns:
            return []
        maxima = self.backend.map_reduce_chunks(
            find_maxima, ColumnSet(columns, self.y), len(columns), lambda first, second: np.maximum(first, second)
        )
        causes = []
        for outcome in np.flatnonzero(np.isfinite(maxima[:, 0, 0])).tolist() if self.y.levels else [0]:
            other_maxima = np.delete(maxima, outcome, axis=0).max(axis=0)
            is_beyond = (-maxima[outcome, :, ::-1] >= other_maxima) & (maxima[outcome] > other_maxima)
            for index, is_negated in np.argwhere(is_beyond & np.isfinite(other_maxima)).tolist():
                causes.append(self._describe_range(columns[index], other_maxima[index, is_negated], bool(is_negated)))
        return causes

    def _describe_range(self, column: Column, limit: float, is_negated: bool) -> SeparatedRows:
        sign = -1 if is_negated else 1
        count = self.backend.map_reduce_chunks(
            lambda data, rows: int(np.count_nonzero(sign * data.key_values[rows] > limit)), ColumnSet(keys=column), 1
        )
        condition = f"{quote(column.name)} {'<' if is_negated else '>'} {sign * limit:zg}"
        return SeparatedRows(column.name, condition, count, is_level=self._is_dummy(column))
