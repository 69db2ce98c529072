"""A GLM's fits without each fold, computed from the estimate on all rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.models.glm.estimate import GlmEstimate
from resample_cli.engine.numerics.chunks import count_folds_in_cache, split_range
from resample_cli.engine.numerics.convex_cone import find_extreme_rays
from resample_cli.engine.numerics.glm.families import is_observed_class
from resample_cli.engine.numerics.glm.likelihood import Derivatives
from resample_cli.engine.numerics.glm.newton import NewtonResult, is_series_cheaper
from resample_cli.engine.numerics.glm.refits import GradientSeries, refit_with_counts
from resample_cli.engine.splitters.splits import Splits, build_train_aggregator

_MAX_PLAIN_REFITS = 50  # these take less time than importing SciPy to avoid them
# The fits of one batch each hold a mask of all rows, and a few square matrices.
_BATCH_FLOATS, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 1 << 20, 5, 1024


class FoldRefitter(NamedTuple):
    """Refits a GLM without each of a batch of folds."""

    # Maps folds of one size to the coefficients without each, and the mask of the reliable ones.
    refit_without_folds: Callable[[Array], tuple[Array, Array]]
    get_batch_size: Callable[[int], int]  # maps the folds' size to the number of folds for one call


def build_fold_refitter(solution: NewtonResult, splits: Splits) -> FoldRefitter:
    """Return a refitter that starts from the finite `solution`, and tries a Taylor series first if that is cheaper."""
    likelihood, start = solution.likelihood, solution.coefficients
    width = len(start) + 2
    sum_train_rows = build_train_aggregator(
        splits,
        lambda _, rows: likelihood.compute_sums(start, rows),
        ColumnSet(),
        np.zeros(()),
        likelihood.floats_per_row,
    )
    batch_size = min(max(_BATCH_FLOATS // (splits.row_count + 8 * width**2), _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
    series = (
        GradientSeries(solution) if splits.train_ends is None and is_series_cheaper(splits.fold_count, width) else None
    )

    def compute_train_derivatives(folds: Array) -> Derivatives:
        gradients, hessians = likelihood.unpack_derivatives(sum_train_rows(folds))
        if splits.train_ends is None:  # the total was taken as 0, but the Hessian of all rows is the identity
            hessians += np.eye(len(start))
        return Derivatives(gradients, hessians)

    def refit_without_folds(folds: Array) -> tuple[Array, Array]:
        coefficients, is_reliable = np.empty((len(folds), len(start))), np.zeros(len(folds), bool)
        if series:
            coefficients, is_reliable = series.refit_without(splits.get_test_rows(folds))
        pending = np.flatnonzero(~is_reliable)
        for batch in (pending[chunk] for chunk in split_range(len(pending), batch_size)):
            masks = splits.get_train_masks(folds[batch])
            coefficients[batch], is_reliable[batch] = refit_with_counts(
                solution, masks, compute_train_derivatives(folds[batch])
            )
        return coefficients, is_reliable

    return FoldRefitter(
        refit_without_folds,
        lambda fold_size: (
            count_folds_in_cache(max(width, likelihood.floats_per_row), fold_size) if series else batch_size
        ),
    )


class SeparatedLeaveOneOut:
    """Leave-one-out under separation, which needs a refit only for the few rows on the boundary.

    The overlap has an ordinary fast path of its own. A separated row whose margin is a positive combination of other
    rows' margins is still separated by the fit without it.
    """

    def __init__(self, estimate: GlmEstimate) -> None:
        self.estimate, self.finite_estimate = estimate, estimate.finite_estimate
        self.overlap_rows = self.finite_estimate.problem.row_indices if self.finite_estimate else np.zeros(0, int)
        self.refitter = self.finite_estimate and build_fold_refitter(
            self.finite_estimate.solution, Splits.leave_one_out(len(self.overlap_rows))
        )
        self.is_on_boundary = self._find_boundary_rows()

    def predict_left_out_rows(self, rows: Array) -> tuple[Array, Array]:
        """Return the mask of the reliable folds, and the linear predictors, for `rows` of shape (folds, 1)."""
        estimate, predictors = self.estimate, self.estimate.problem.data.predictors
        is_reliable = ~self.is_on_boundary[rows[:, 0]]
        eta = estimate.compute_linear_predictor(estimate.solution.coefficients, predictors, rows)
        folds = np.flatnonzero(np.isin(rows[:, 0], self.overlap_rows) & is_reliable)
        folds = folds[np.argsort(rows[folds, 0])]
        if self.finite_estimate and self.refitter and len(folds):
            coefficients, is_reliable[folds] = self.refitter.refit_without_folds(
                self.overlap_rows.searchsorted(rows[folds, 0])
            )
            eta[..., folds, :] = self.finite_estimate.compute_linear_predictor(coefficients, predictors, rows[folds])
            if (excluded_classes := self.finite_estimate.problem.excluded_classes) is not None:
                eta[excluded_classes[:, rows]] = -np.inf
        return is_reliable, eta

    def get_batch_size(self, fold_size: int) -> int:
        """Return the number of folds for one call of `predict_left_out_rows`."""
        return self.refitter.get_batch_size(fold_size) if self.refitter else _MAX_BATCH_SIZE

    def _find_boundary_rows(self) -> Array:
        """Return the mask of the rows that might not be separated by the fit without them."""
        likelihood, coefficients = self.estimate.solution.likelihood, self.estimate.solution.coefficients
        is_separated = self._find_separated()
        row_of_margin = np.nonzero(is_separated)[-1]
        if len(np.unique(row_of_margin)) > _MAX_PLAIN_REFITS:
            axes = self._find_separating_axes()
            margins = np.array([likelihood.compute_margins(axis)[is_separated] for axis in axes])
            is_nonzero = margins.any(axis=0)  # a row of zeros is predicted alike by every fit
            row_of_margin = row_of_margin[is_nonzero][find_extreme_rays(margins[:, is_nonzero], axes @ coefficients)]
        return np.isin(np.arange(likelihood.row_count), row_of_margin)

    def _find_separated(self) -> Array:
        """Return the mask of the rows, or (classes, rows), that the finite estimate excludes."""
        problem = self.estimate.problem
        is_separated = ~np.isin(problem.row_indices, self.overlap_rows)
        if problem.equation_count == 1:
            return is_separated
        if self.finite_estimate:
            return np.asarray(self.finite_estimate.problem.excluded_classes)
        return ~is_observed_class(np.empty((problem.equation_count + 1, 0)), problem.data.y.values)

    def _find_separating_axes(self) -> Array:
        """Return the directions of the coefficients that don't change the fit to the overlap."""
        solution = self.estimate.solution
        if self.finite_estimate is None:
            return np.eye(len(solution.coefficients))
        problem, columns = self.finite_estimate.problem, solution.likelihood.predictor.take_rows(self.overlap_rows)
        overlap = problem.build_likelihood_from_columns(columns, problem.data.column_set, self.overlap_rows)
        curvatures, axes = np.linalg.eigh(overlap.compute_derivatives(solution.coefficients).hessian)
        # The Hessian of all rows is the identity, and the overlap's part of it is 0 or 1 in each direction.
        return axes.T[curvatures < 0.5]
