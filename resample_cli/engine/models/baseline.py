"""Baselines: the training rows' mean or class proportions and, for time-ordered splits, the last known response."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.fit_warnings import FitWarning
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import (
    BASELINE_MODEL,
    Candidate,
    CandidateGrid,
    FastPath,
    FittedModel,
    Predictions,
    Predictor,
    TrainingData,
)
from resample_cli.engine.numerics.chunks import CACHE_FLOATS, subsample_rows
from resample_cli.engine.numerics.double_double import to_double
from resample_cli.engine.numerics.linalg import CANCELLATION_THRESHOLD, estimate_median
from resample_cli.engine.splitters.splits import Splits, build_train_aggregator

_RECENT_ROWS, _PROBE_ROWS = 20_000, 100
_MAX_MISMATCH = 0.25  # of that without a lag; dropped rows leave some values of a true lag unmatched


class BaselineFit(FittedModel):
    """Predicts the training mean or class proportions. It keeps the design's offset, so for counts it fits one rate."""

    def __init__(self, training_data: TrainingData, rows: Rows, design: DesignMatrixSpec, predicts_rates: bool) -> None:
        super().__init__(training_data, rows)
        self.design, self.predicts_rates, self.class_count = design, predicts_rates, len(training_data.y.levels)
        self.floats_per_row = max(self.class_count, 2) + 2
        self._is_mean, self.center = not (self.class_count or predicts_rates), 0.0
        if self._is_mean:
            self.center = estimate_median(self._compute_deviations(training_data.column_set, subsample_rows(rows)))
        sums = self.backend.map_reduce_chunks(
            partial(self._compute_sums, with_squares=self._is_mean), training_data.column_set, self.floats_per_row
        )
        self.total, self._squares = sums[: self.class_count or 2], sums[self.class_count or 2 :]

    def compute_training_rss(self) -> Array | None:
        return self._squares - self.total[1] ** 2 / self.total[0] if self._is_mean else None

    def _compute_deviations(self, data: ColumnSet, rows: Rows) -> Array:
        return to_double(self.design.center_response(data, rows, self.center))

    def _compute_sums(self, data: ColumnSet, rows: Rows, with_squares: bool = False) -> Array:
        """Return (*folds, sums): each class's total weight; or the total weight or exposure, and the total of y."""
        if self.class_count:
            columns = list(np.equal.outer(np.arange(self.class_count), data.y_values[rows]))
        elif self.predicts_rates and (offset := self.design.compute_offset(data.predictors, rows)) is not None:
            columns = [np.exp(offset), data.y_values[rows]]
        else:
            deviations = self._compute_deviations(data, rows)
            columns = [np.broadcast_to(1.0, deviations.shape), deviations]
        if with_squares:
            columns.append(np.square(columns[1]))
        if data.weights is not None:
            columns = [column * data.weights[rows] for column in columns]
        # Transposed, since arithmetic is slow along an axis as short as that of the sums.
        return np.array([column.sum(axis=-1, dtype=float) for column in columns]).T

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        return self._predict(self.total[None], predictors, rows)

    def predict_observed(self, data: ColumnSet, rows: Array) -> Predictions:
        return self._predict_observed(self.total[None], data, rows)

    def _predict_observed(self, sums: Array, data: ColumnSet, rows: Array) -> Predictions:
        if not self._is_mean:
            return self._predict(sums, data.predictors, rows)
        residuals = self._compute_deviations(data, rows) - (sums[:, 1] / sums[:, 0])[:, None]
        return Predictions.from_residuals(residuals[None])

    def _predict(self, sums: Array, predictors: Sequence[Column], rows: Array) -> Predictions:
        """Predict from `sums` of shape (folds, sums)."""
        if self.class_count:
            scores = np.broadcast_to(np.log(sums.clip(min=0)).T[..., None], (self.class_count, *rows.shape))
            return Predictions.from_class_scores(scores).apply_threshold(self.data.threshold)
        mean, offset = (sums[:, 1] / sums[:, 0])[:, None], self.design.compute_offset(predictors, rows)
        if offset is not None:
            mean = mean * np.exp(offset) if self.predicts_rates else mean + offset
        return Predictions(np.broadcast_to(self.center + mean, (1, *rows.shape)))

    def sum_training_rows(self, data: ColumnSet, splits: Splits) -> Callable[[Array], Array]:
        """Return a function from fold indices to the sums, of shape (folds, sums), that those folds predict from."""
        return build_train_aggregator(splits, self._compute_sums, data, self.total, self.floats_per_row)

    def build_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath:
        sum_train_rows = self.sum_training_rows(data, splits)
        majority_class = self.predict(data.predictors, np.zeros((1, 1), int)).values.item()

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            sums = sum_train_rows(folds)

            def predict(data: ColumnSet, rows: Array) -> Predictions:
                predictions = self._predict_observed(sums, data, rows)
                if not self.class_count or splits.train_ends is not None:
                    return predictions
                # With balanced classes, a training set's majority is its test set's minority. Pure noise would
                # beat that prediction, so the baseline predicts the majority class of all rows.
                return predictions._replace(values=np.full(predictions.values.shape, majority_class))

            weight, total = (sums.sum(axis=1), self.total.sum()) if self.class_count else (sums[:, 0], self.total[0])
            return weight > CANCELLATION_THRESHOLD * total, predict

        return FastPath(fit_folds, lambda size: CACHE_FLOATS // (self.floats_per_row * size))

    def apply_threshold(self, predictions: Predictions) -> Predictions:
        return predictions

    def get_test_row_warnings(self, test_rows: Array) -> list[FitWarning]:
        return []


def make_baseline_candidate(method: str) -> Candidate:
    """Return a baseline's candidate. `method` is reported as `baseline_method`."""
    return Candidate(BASELINE_MODEL, (("method", method),))


def make_mean_baseline(design: DesignMatrixSpec, predicts_rates: bool) -> CandidateGrid:
    """Return the grid of `BaselineFit`. If `predicts_rates`, the offset of `design` is a log exposure."""
    return CandidateGrid(
        [make_baseline_candidate("mean")], partial(BaselineFit, design=design, predicts_rates=predicts_rates)
    )


def make_persistence_baselines(
    training_data: TrainingData, times: Column, design: DesignMatrixSpec, predicts_rates: bool
) -> list[CandidateGrid]:
    """Return the last-value baseline, and one more for each predictor that is a lagged copy of the response.

    A model that is given such a predictor knows that value when it predicts, so the baseline gets it too.
    """
    last_value = partial(LastValueFit, design=design, predicts_rates=predicts_rates, times=times.values)
    grids = [CandidateGrid([make_baseline_candidate("last")], last_value)]
    recent = np.argsort(times.values, kind="stable")[-_RECENT_ROWS:]
    time_ranks = np.unique(times.values[recent], return_inverse=True)[1]
    for index, predictor in enumerate(training_data.predictors):
        if _is_lagged_response(predictor.take(recent), training_data.y.take(recent), time_ranks):
            grids.append(
                CandidateGrid([make_baseline_candidate("lag")], partial(LaggedValueFit, predictor_index=index))
            )
    return grids


class LastValueFit(BaselineFit):
    """The mean, rate or class proportions of the training rows that have the latest time."""

    def __init__(
        self, training_data: TrainingData, rows: Rows, design: DesignMatrixSpec, predicts_rates: bool, times: Array
    ) -> None:
        self.times = times
        super().__init__(training_data, np.r_[rows][times[rows] == times[rows].max()], design, predicts_rates)

    def compute_training_rss(self) -> None:
        return None

    def sum_training_rows(self, data: ColumnSet, splits: Splits) -> Callable[[Array], Array]:
        assert splits.train_ends is not None
        sorted_times = self.times[splits.order]
        starts = sorted_times.searchsorted(sorted_times[splits.train_ends - 1])
        bounds = zip(starts, splits.train_ends, strict=True)
        sums = np.array([self._compute_sums(data, splits.order[start:stop]) for start, stop in bounds])
        return lambda folds: sums[folds]


class LaggedValueFit(FittedModel):
    """Predicts the value of one predictor, unchanged."""

    def __init__(self, training_data: TrainingData, rows: Rows, predictor_index: int) -> None:
        super().__init__(training_data, rows)
        self.predictor_index = predictor_index

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        classes = self.data.y.levels
        values = predictors[self.predictor_index].take(rows).recode_levels(classes).values
        if classes:
            return Predictions.from_class_scores(np.where(np.equal.outer(np.arange(len(classes)), values), 0, -np.inf))
        return Predictions(values[None])

    def build_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath:
        return FastPath(lambda folds: (np.ones(len(folds), bool), self.predict_observed), lambda _: 1)

    def get_test_row_warnings(self, test_rows: Array) -> list[FitWarning]:
        return []


def _is_lagged_response(predictor: Column, y: Column, time_ranks: Array) -> bool:
    """Whether the values of `predictor` at each time are those of `y` a fixed number of times earlier.

    The rows are in time order. Their order within a time, as in a panel, doesn't matter.
    """
    is_same_type = len(np.unique(predictor.values)) <= len(y.levels) if y.levels else not predictor.levels
    if not is_same_type:
        return False
    values = predictor.recode_levels(y.levels).values
    probes, matches = np.nonzero(values[-_PROBE_ROWS:, None] == y.values)
    lags = time_ranks[-_PROBE_ROWS:][probes] - time_ranks[matches]
    if not (lags := lags[(lags > 0) & (2 * lags <= time_ranks[-1])]).size:
        return False
    value_codes = np.unique([values, y.values], return_inverse=True)[1].reshape(2, -1)

    def compute_mismatch(lag: int) -> float:
        """Return the proportion of the predictor's values that no response from `lag` times earlier accounts for."""
        is_comparable = time_ranks >= lag
        keys = value_codes * 2 * len(time_ranks) + [time_ranks, time_ranks + lag]
        cells = np.unique(np.append(keys[0][is_comparable], keys[1]), return_inverse=True)[1]
        surplus = np.bincount(cells, np.repeat([1, -1], [is_comparable.sum(), len(time_ranks)]))
        return float(surplus.clip(min=0).sum() / is_comparable.sum())

    # Discrete values also match by chance, and then no better with a lag than without one.
    return min(map(compute_mismatch, {1, int(np.bincount(lags).argmax())})) < _MAX_MISMATCH * compute_mismatch(0)
