"""The order statistics of CV+ (Barber, Candès, Ramdas and Tibshirani, 2021), without a (new rows, held-out rows) array.

Each held-out row gives one candidate bound: its score, plus the shift of its split's prediction from the full fit's.
Shifts are small, so only the scores near the requested rank are examined.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column
from resample_cli.engine.models.base import FittedModel
from resample_cli.engine.models.linear.least_squares import LinearFit
from resample_cli.engine.models.linear.split_fit import SplitLinearFit
from resample_cli.engine.numerics.chunks import split_for_cache, split_range
from resample_cli.engine.prediction.selected_model import SelectedModel
from resample_cli.engine.splitters.splits import Splits
from resample_cli.messages.prediction import STORED_PREDICTIONS_LIMIT
from resample_cli.parallel import parallel_map
from resample_cli.progress import track_progress

_BATCH_ROWS = 1024  # new rows that share one window of the sorted scores
_MAX_BATCH_SIZE = 1 << 20  # dissimilar new rows × the scores in their window


class Shifts(NamedTuple):
    """Each split's prediction of each new row minus the full fit's, in units of the new row's scale."""

    compute: Callable[[Array, Array], Array]  # (new rows, held-out rows), given the indices of both
    compute_extremes: Callable[[Array, Array], Array]  # (2, held-out rows): bounds over those new rows
    ranges: Array  # (new rows,): a bound on the largest shift minus the smallest


class SplitFits(NamedTuple):
    """What CV+ needs from the fits of all folds."""

    residuals: Array  # (held-out rows,)
    build_shifts: Callable[[Array], Shifts]  # given the new rows' scales; call it once


def fit_splits(model: SelectedModel, splits: Splits, predictors: Sequence[Column], predicted: Array) -> SplitFits:
    """Return the held-out residuals and the shifts of `predicted`, which the full fit gave for `predictors`."""
    return _downdate_least_squares(model, splits, predictors, len(predicted)) or _refit_folds(
        model, splits, predictors, predicted
    )


def compute_residuals(model: SelectedModel, fit: FittedModel, rows: Array) -> Array:
    """Return the residuals of `fit` at these rows of the training data."""
    predictions = fit.predict_observed(fit.data.column_set, rows[None])
    residuals: Array = predictions.compute_residuals(model.run.data.y.values[rows])[model.candidate_index, 0]
    return residuals.copy()  # a view would keep every candidate's


def select_order_statistics(
    sorted_scores: Array, test_positions: Array, rank: int, shifts: Shifts, sign: int, new_order: Array
) -> Array:
    """Return for each new row the value of 0-based `rank` among score + sign × shift.

    `test_positions` is each score's position among the held-out rows. `new_order` lists the new rows so that
    consecutive ones have similar shifts.
    """
    ranges, statistics = np.fmin(shifts.ranges, np.inf), np.empty(len(new_order))
    apply_shift = np.add if sign > 0 else np.subtract

    def select_batch(batch: Array) -> None:
        # No shift can move a score outside this window past the requested one.
        radius = ranges[batch].max()
        start = min(int(sorted_scores.searchsorted(sorted_scores[rank] - radius)), rank)
        stop = max(int(sorted_scores.searchsorted(sorted_scores[rank] + radius, "right")), rank + 1)
        if radius > 2 * ranges[batch].min() and len(batch) * (stop - start) > _MAX_BATCH_SIZE:
            for half in np.array_split(batch, 2):  # or one high-leverage row would widen the window for all
                select_batch(half)
            return
        scores, rows = sorted_scores[start:stop], test_positions[start:stop]
        is_candidate, index = _find_candidates(apply_shift(scores, shifts.compute_extremes(batch, rows)), rank - start)
        scores, rows = scores[is_candidate], rows[is_candidate]
        for chunk in split_for_cache(len(batch), len(rows)):
            values = apply_shift(scores, shifts.compute(batch[chunk], rows))
            values.partition(index, axis=1)
            statistics[batch[chunk]] = values[:, index]

    batches = [new_order[chunk] for chunk in split_range(len(new_order), _BATCH_ROWS)]
    for _ in track_progress(parallel_map(select_batch, batches), len(batches)):
        pass
    return statistics


def _find_candidates(bounds: Array, rank: int) -> tuple[Array, int]:
    """For values that each lie between two `bounds`, return which may have `rank`, and that rank among those."""
    lower, upper = np.fmax(bounds.min(axis=0), -np.inf), np.fmin(bounds.max(axis=0), np.inf)  # NaN could be anything
    is_below, is_above = upper < np.partition(lower, rank)[rank], lower > np.partition(upper, rank)[rank]
    return ~(is_below | is_above), rank - int(np.count_nonzero(is_below))


def _refit_folds(model: SelectedModel, splits: Splits, predictors: Sequence[Column], predicted: Array) -> SplitFits:
    """Refit every fold, and store its shifts."""
    limits.check_limit(splits.fold_count * len(predicted), limits.MAX_STORED_VALUES, *STORED_PREDICTIONS_LIMIT)
    run = model.run

    def refit_fold(fold: int) -> tuple[Array, Array]:
        with run.locate_errors(splits, fold):
            fit = run.refit_fold(splits, fold)
            residuals = compute_residuals(model, fit, splits.get_test_rows(np.array([fold]))[0])
            if not model.can_predict(fit):
                return residuals, np.zeros(len(predicted))
            return residuals, model.predict_with(fit, predictors, len(predicted)).values - predicted

    fold_residuals, shifts = [], np.empty((len(predicted), splits.fold_count))
    lowest, highest = np.full(len(predicted), np.inf), np.full(len(predicted), -np.inf)
    results = parallel_map(refit_fold, range(splits.fold_count), not run.grid.is_user_code)
    for fold, (residuals, fold_shifts) in enumerate(track_progress(results, splits.fold_count)):
        fold_residuals.append(residuals)
        shifts[:, fold] = fold_shifts
        np.minimum(lowest, fold_shifts, out=lowest)
        np.maximum(highest, fold_shifts, out=highest)
    folds = splits.get_test_row_folds()

    def compute_shifts(new_rows: Array, rows: Array) -> Array:
        # `take` keeps each new row's values contiguous, unlike an index, and they are then partitioned much faster.
        return shifts.take(new_rows, 0).take(folds[rows], 1)

    def compute_extremes(new_rows: Array, rows: Array) -> Array:
        by_fold = shifts.take(new_rows, 0).T.copy()
        return np.array([by_fold.min(axis=1), by_fold.max(axis=1)]).take(folds[rows], 1)

    def build_shifts(scales: Array) -> Shifts:
        np.divide(shifts, scales[:, None], out=shifts)
        return Shifts(compute_shifts, compute_extremes, (highest - lowest) / scales)

    return SplitFits(np.concatenate(fold_residuals), build_shifts)


def _downdate_least_squares(
    model: SelectedModel, splits: Splits, predictors: Sequence[Column], row_count: int
) -> SplitFits | None:
    """For leave-one-out least squares, use that a row moves the coefficients by its columns times its residual."""
    fit = model.run.full_fit
    if not isinstance(fit, LinearFit | SplitLinearFit) or not splits.is_leave_one_out:
        return None
    fit = fit.refit_with_dummies() if isinstance(fit, SplitLinearFit) else fit
    basis, size = fit.basis, int(fit.basis_sizes[model.candidate_index])
    rows, weights = splits.all_test_rows, fit.data.weights
    columns = basis.compute_columns(basis.column_set, rows)[:size]
    one_minus_leverage = 1 - np.einsum("ij,ij->j", columns, columns)
    if one_minus_leverage.min() <= basis.min_divisor:
        return None
    residuals = compute_residuals(model, fit, rows) / one_minus_leverage
    updates = (-columns * residuals * (1 if weights is None else np.sqrt(weights[rows]))).T.copy()

    def build_shifts(scales: Array) -> Shifts:
        features = (basis.combine_features(basis.transform[:size], predictors, slice(0, row_count)) / scales).T.copy()
        norms, update_norms = np.linalg.norm(features, axis=1), np.linalg.norm(updates, axis=1)
        return Shifts(
            lambda new_rows, test_positions: features[new_rows] @ updates[test_positions].T,
            lambda new_rows, test_positions: np.outer([-1, 1], norms[new_rows].max() * update_norms[test_positions]),
            2 * norms * update_norms.max(),
        )

    return SplitFits(residuals, build_shifts)
