"""The sweep operator, which moves a column into or out of a least-squares fit, for many training sets at once.

Each sweep subtracts a rank-one matrix from G. These updates are stored as vectors and never applied, since the next
sweep needs just one column of the result.
"""

from abc import ABC, abstractmethod

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.models.penalized.solvers.problems import GramProblems, RowProblems, StandardizedProblems

ALIASING_THRESHOLD = 1e-12  # a smaller residual variance of a column may be rounding error
ZERO_TOLERANCE = 1e-14  # the rounding error of a covariance or coefficient that is 0
_TIE_TOLERANCE = 1e-11  # relative; closer scores differ only by rounding error


class SweepOperator(ABC):
    """The swept state of some training sets.

    `right_hand_sides` has shape (training sets, right-hand sides, columns). The first starts as c, and any others as 0.
    At an active column it holds the coefficient, and at an inactive one the covariance with the residual.
    """

    def __init__(self, problems: StandardizedProblems, right_hand_side_count: int) -> None:
        set_count, column_count = problems.correlations.shape
        self.right_hand_sides = np.zeros((set_count, right_hand_side_count, column_count))
        self.right_hand_sides[:, 0] = problems.correlations
        self.diagonal = problems.is_varying.astype(float)  # at an inactive column, its residual variance
        self._all_sets, self._inverse_pivots = np.arange(set_count), np.zeros((set_count, 0))

    def sweep_columns(self, columns: Array, directions: Array) -> None:
        """Add (+1), remove (−1) or leave (0) one column in each training set. Both arrays are (training sets,)."""
        all_sets = self._all_sets
        pivots = self.diagonal[all_sets, columns]
        vectors = self._append_update_vectors(columns, pivots - directions)
        inverse_pivots = np.divide(1, pivots, out=np.zeros(len(all_sets)), where=directions != 0)
        self._inverse_pivots = np.column_stack([self._inverse_pivots, inverse_pivots])
        scaled = vectors * inverse_pivots[:, None]
        self.right_hand_sides -= self.right_hand_sides[all_sets, :, columns][..., None] * scaled[:, None]
        self.diagonal -= vectors * scaled
        self.diagonal[all_sets, columns] = np.where(directions, -inverse_pivots, pivots)

    @abstractmethod
    def _append_update_vectors(self, columns: Array, diagonal_entries: Array) -> Array:
        """Store and return these columns of the swept G, with `diagonal_entries` on the diagonal."""


class _GramSweepOperator(SweepOperator):
    def __init__(self, problems: GramProblems, right_hand_side_count: int) -> None:
        super().__init__(problems, right_hand_side_count)
        self._gram, self._vectors = problems.gram, np.zeros(problems.gram.shape)

    def _append_update_vectors(self, columns: Array, diagonal_entries: Array) -> Array:
        all_sets, sweep_count = self._all_sets, self._inverse_pivots.shape[1]
        earlier = self._vectors[:, :sweep_count]
        vectors: Array = self._gram[all_sets, columns]
        vectors -= np.vecmat(earlier[all_sets, :, columns] * self._inverse_pivots, earlier)
        vectors[all_sets, columns] = diagonal_entries
        self._vectors = _grow_buffer(self._vectors, sweep_count, axes=[1])
        self._vectors[:, sweep_count] = vectors
        return vectors


class _RowSweepOperator(SweepOperator):
    """For more columns than rows, where full update vectors would overflow the cache.

    Each vector is stored as a residual, whose covariances with the columns give it, plus corrections at the swept
    columns.
    """

    def __init__(self, problems: RowProblems, right_hand_side_count: int) -> None:
        super().__init__(problems, right_hand_side_count)
        set_count, _, row_count = problems.columns.shape
        self._columns, self._swept = problems.columns, np.zeros((set_count, 0), int)
        self._residuals, self._corrections = (
            np.zeros((set_count, row_count, row_count)),
            np.zeros((set_count, row_count, row_count)),
        )

    def _append_update_vectors(self, columns: Array, diagonal_entries: Array) -> Array:
        all_sets, sweep_count = self._all_sets, self._swept.shape[1]
        self._residuals, self._corrections = (
            _grow_buffer(self._residuals, sweep_count, [1]),
            _grow_buffer(self._corrections, sweep_count, [1, 2]),
        )
        residuals, corrections, pivot_columns = (
            self._residuals[:, :sweep_count],
            self._corrections[:, :sweep_count, :sweep_count],
            self._columns[all_sets, columns],
        )
        entries = np.matvec(residuals, pivot_columns) + np.matvec(corrections, self._swept == columns[:, None])
        self._residuals[:, sweep_count] = pivot_columns - np.vecmat(entries * self._inverse_pivots, residuals)
        self._corrections[:, sweep_count, :sweep_count] = -np.vecmat(entries * self._inverse_pivots, corrections)

        vectors: Array = np.matvec(self._columns, self._residuals[:, sweep_count])
        np.add.at(vectors, (all_sets[:, None], self._swept), self._corrections[:, sweep_count, :sweep_count])
        self._corrections[:, sweep_count, sweep_count] = diagonal_entries - vectors[all_sets, columns]
        vectors[all_sets, columns] = diagonal_entries
        self._swept = np.column_stack([self._swept, columns])
        return vectors


def create_sweep_operator(problems: StandardizedProblems, right_hand_side_count: int = 1) -> SweepOperator:
    """Return the operator that suits how `problems` are stored."""
    if isinstance(problems, RowProblems):
        return _RowSweepOperator(problems, right_hand_side_count)
    assert isinstance(problems, GramProblems)
    return _GramSweepOperator(problems, right_hand_side_count)


def _grow_buffer(buffer: Array, used_count: int, axes: list[int]) -> Array:
    """Return `buffer`, padded along `axes` if its `used_count` entries fill it."""
    if used_count < buffer.shape[1]:
        return buffer
    return np.pad(buffer, [(0, used_count // 2 + 1 if axis in axes else 0) for axis in range(buffer.ndim)])


def find_first_maximum(scores: Array) -> tuple[Array, Array]:
    """Return the column of each training set's highest score, and that score. The first column wins a tie."""
    best = scores.max(axis=1)
    return (scores >= best[:, None] * (1 - _TIE_TOLERANCE)).argmax(axis=1), best
