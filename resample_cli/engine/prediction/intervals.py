"""Prediction intervals: quantiles of the held-out residuals over a fitted scale, by CV+ or by forecast horizon."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.prediction import cv_plus, error_forecast
from resample_cli.engine.prediction.residual_scale import fit_scale, is_skewed
from resample_cli.engine.prediction.selected_model import SelectedModel
from resample_cli.engine.splitters.splits import Splits
from resample_cli.parallel import parallel_map
from resample_cli.progress import track_progress

_MAX_COPIES = 200_000


class IntervalSpec(NamedTuple):
    """What prediction intervals are computed from. `level` is their coverage, such as 0.95."""

    model: SelectedModel
    splits: Splits
    level: float
    groups: Column | None = None
    times: Column | None = None
    is_poisson: bool = False

    @property
    def required_row_count(self) -> int:
        """The number of held-out rows below which the interval is unbounded."""
        return math.ceil(self.level / (1 - self.level) - 1e-9)

    def select_residuals(self) -> Array | slice:
        """Return the indices, among the held-out rows, of the residuals that calibrate the interval.

        A table of counts has one for each copy or, beyond `_MAX_COPIES`, for a systematic sample of the copies.
        """
        if (frequencies := self.splits.test_frequencies) is None:
            return slice(None)
        count = min(self.splits.scored_count, _MAX_COPIES)
        return frequencies.cumsum().searchsorted((np.arange(count) + 0.5) * (self.splits.scored_count / count))

    @property
    def calibration_rows(self) -> Array:
        """The indices of the rows whose residuals calibrate the interval."""
        return self.splits.all_test_rows[self.select_residuals()]

    @property
    def has_too_few_times(self) -> bool:
        """Whether the held-out rows have too few distinct times to forecast their errors."""
        return self.times is not None and _index_times(self)[-1] + 1 < error_forecast.MIN_TIME_COUNT


class _Tail(NamedTuple):
    """One end of the interval lies as far from the centre as the score of `rank`."""

    sorted_scores: Array
    test_positions: Array  # the index of each score among the held-out rows
    rank: int


def compute_intervals(
    spec: IntervalSpec, predictors: Sequence[Column], predicted: Array, horizons: Array | None
) -> tuple[Array, Array]:
    """Return the lower and upper ends for the new rows, with NaN where there is no interval.

    `predicted` is the full fit's prediction at `predictors`. `horizons` count the distinct times from the last
    training row to each new row, if the splits are in time order.
    """
    if spec.splits.scored_count < spec.required_row_count or spec.has_too_few_times:
        return predicted * np.nan, predicted * np.nan
    if horizons is None:
        low, high = _compute_cv_plus(spec, predictors, predicted)
    else:
        low, high = _compute_forecast_intervals(spec, predictors, predicted, horizons)
    if spec.model.run.data.y.values.min() >= 0:
        # An exchangeable new response is below all n training responses with a probability of at most 1 / (n + 1).
        low = np.where(high >= 0, np.maximum(low, 0), low)
    return low, high


def _compute_cv_plus(spec: IntervalSpec, predictors: Sequence[Column], predicted: Array) -> tuple[Array, Array]:
    if copies := spec.splits.copies:
        spec = spec._replace(
            model=spec.model.align_with_splits(spec.splits), groups=spec.groups and spec.groups.take(copies.rows)
        )
    residuals, build_shifts = cv_plus.fit_splits(spec.model, spec.splits, predictors, predicted)
    selected = np.arange(len(residuals))[spec.select_residuals()]
    residuals = residuals[selected]
    training, new = _list_scale_variables(spec, residuals, predictors, predicted)
    scales, tails = _calibrate(spec, residuals, training, new)
    shifts = build_shifts(scales)
    new_order = np.argsort(predictors[0].values if len(predictors) == 1 else shifts.ranges)
    below, above = (
        cv_plus.select_order_statistics(
            tail.sorted_scores, selected[tail.test_positions], tail.rank, shifts, sign, new_order
        )
        for tail, sign in zip(tails, (-1, 1), strict=True)
    )
    return predicted - below * scales, predicted + above * scales


def _compute_forecast_intervals(
    spec: IntervalSpec, predictors: Sequence[Column], predicted: Array, horizons: Array
) -> tuple[Array, Array]:
    """Centre each interval on the last split's prediction plus its expected error, and extend it to `predicted`."""
    residuals, aligned, last_predicted = _backtest(spec, predictors, predicted)
    training, new = _list_scale_variables(spec, residuals, predictors, predicted)
    time_indices = _index_times(spec)
    forecast = error_forecast.forecast_errors(aligned, time_indices, np.fmax(horizons, 1))

    def compute_ends(errors: Array, centers: Array, growth: Array | float, new_times: Array) -> Array:
        scales, (lower, upper) = _calibrate(
            spec, errors, [*training, Column("time", time_indices)], [*new, Column("time", new_times)]
        )
        quantiles = [[-lower.sorted_scores[lower.rank]], [upper.sorted_scores[upper.rank]]]
        ends: Array = centers + np.array(quantiles) * scales * growth
        return ends

    new_times = np.clip(time_indices[-1] + np.nan_to_num(horizons), 0, time_indices[-1])
    ends = compute_ends(forecast.innovations, last_predicted + forecast.means, forecast.growth, new_times)
    if (horizons <= 0).any():  # these rows lie within the training period, so the latest errors say nothing of them
        ends = np.where(horizons <= 0, compute_ends(residuals, predicted, 1, new_times), ends)
    ends[:, np.isnan(horizons)] = np.nan
    return np.minimum(ends[0], predicted), np.maximum(ends[1], predicted)


def _backtest(spec: IntervalSpec, predictors: Sequence[Column], predicted: Array) -> tuple[Array, Array, Array]:
    """Return the held-out residuals, the same aligned with the last split's fit, and that fit's new predictions.

    Each refit moves the residuals' level. The move is measured on the next fold, which neither fit has seen, and
    aligning removes it.
    """
    model, splits = spec.model, spec.splits

    def refit_fold(fold: int) -> tuple[Array, Array]:
        """Return the fold's residuals, and the next fold's or, after the last, the new rows' predictions."""
        with model.run.locate_errors(splits, fold):
            fit, rows = model.run.refit_fold(splits, fold), splits.get_test_rows(np.array([fold]))[0]
            residuals = cv_plus.compute_residuals(model, fit, rows)
            if fold + 1 < splits.fold_count:
                return residuals, cv_plus.compute_residuals(model, fit, splits.get_test_rows(np.array([fold + 1]))[0])
            if model.can_predict(fit):
                return residuals, model.predict_with(fit, predictors, len(predicted)).values
            return residuals, predicted + np.mean(
                cv_plus.compute_residuals(model, model.run.full_fit, rows) - residuals
            )

    results = parallel_map(refit_fold, range(splits.fold_count), not model.run.grid.is_user_code)
    by_fold, following = zip(*track_progress(results, splits.fold_count), strict=True)
    level_shifts = [np.mean(after - before) for before, after in zip(following[:-1], by_fold[1:], strict=True)]
    offsets = np.cumsum([0, *level_shifts[::-1]])[::-1]
    residuals = np.concatenate(by_fold)
    return residuals, residuals + np.repeat(offsets, splits.fold_sizes), following[-1]


def _index_times(spec: IntervalSpec) -> Array:
    """Return the index of each held-out row's time among the distinct held-out times."""
    assert spec.times is not None
    return np.append(0, np.cumsum(np.diff(spec.times.values[spec.splits.all_test_rows]) > 0))


def _list_scale_variables(
    spec: IntervalSpec, residuals: Array, predictors: Sequence[Column], predicted: Array
) -> tuple[list[Column], list[Column]]:
    """Return the prediction and the used predictors: at the held-out rows, and at the new rows."""
    data, rows, used = spec.model.run.data, spec.calibration_rows, spec.model.used_predictors
    training = [Column("prediction", data.y.values[rows] - residuals)]
    training += [data.predictors[index].take(rows) for index in used]
    return training, [Column("prediction", predicted), *(predictors[index] for index in used)]


def _calibrate(
    spec: IntervalSpec, residuals: Array, training: Sequence[Column], new: Sequence[Column]
) -> tuple[Array, tuple[_Tail, _Tail]]:
    """Return the new rows' scales, and the lower and upper tails of the scores.

    `training` and `new` are the variables on which the scale may depend.
    """
    row_count, rows = len(residuals), spec.calibration_rows
    groups = None if spec.groups is None else spec.groups.values[rows]
    # Few rows can't show how a count's spread grows, so start from its model's: Anscombe's 3/8 keeps that off 0.
    base_scales = [np.sqrt(columns[0].values + 3 / 8) if spec.is_poisson else 1 for columns in (training, new)]
    scale_model, scores = fit_scale(residuals / base_scales[0], training, groups)
    scales = scale_model.predict(new) * base_scales[1]
    # A new group counts as one more among the groups, as a new row does among the rows.
    augmented_count = row_count * (1 + 1 / (len(spec.groups.levels) if spec.groups else row_count))
    rank = min(math.ceil(spec.level * augmented_count - 1e-9), row_count) - 1
    # Two signed tails share the symmetric interval's misses, so that they lose nothing more to rounding.
    miss_count = row_count - rank
    # Many zeros censor the lower tail: its quantile would put the lower end just above 0, and exclude them all.
    observed = spec.model.run.data.y.values[rows]
    is_censored = observed.min() == 0 and np.count_nonzero(observed == 0) > miss_count / 2
    if miss_count < 2 or is_censored or not is_skewed(scores, groups):
        order = np.argsort(magnitudes := np.abs(scores))
        return scales, (_Tail(magnitudes[order], order, rank),) * 2
    order = np.argsort(scores)
    ascending = scores[order]
    lower = _Tail(-ascending[::-1], order[::-1], row_count - miss_count // 2)
    return scales, (lower, _Tail(ascending, order, row_count - (miss_count + 1) // 2))
