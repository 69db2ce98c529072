"""Predict new rows that have a missing value or an unseen level, by averaging over the training rows' values.

It needs only a model's predictions, as a partial dependence function does (Friedman, 2001, section 8.2).
"""

from collections.abc import Mapping, Sequence
from statistics import NormalDist

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.design_matrix.imputation import find_unknown_values
from resample_cli.engine.models.base import Predictions
from resample_cli.engine.prediction.selected_model import SelectedModel

_SAMPLE_SIZE = 50  # the most levels, or training rows, that replace one unknown value
_MIN_CALIBRATING_COUNT = 30  # imputed training rows, from which the residuals' scale is fitted to their indicator


class UnknownValues:
    """The cells of new `predictors` that hold a placeholder, among those that `model` uses."""

    def __init__(self, model: SelectedModel, predictors: Sequence[Column]) -> None:
        self.model, self.predictors, self.data = model, predictors, model.run.data
        masks = {
            index: find_unknown_values(self.data.predictors[index].take(model.run.rows), predictors[index])
            for index in model.used_predictors
        }
        self.masks = {index: mask for index, mask in masks.items() if mask.any()}

    def average_over_levels(self, predictions: Predictions) -> Predictions:
        """Return `predictions` with each placeholder level's effect replaced by the mean effect in the training rows.

        The effects of several columns are added. The user's own model handles unknown levels itself.
        """
        indices = [index for index in self.masks if self.predictors[index].levels]
        if not indices or self.model.run.grid.is_user_code:
            return predictions
        scores = self._get_scores(predictions)
        averaged, train_rows = scores.copy(), self.model.run.rows
        train_weights = None if self.data.weights is None else self.data.weights[train_rows]
        for index in indices:
            rows, column = np.flatnonzero(self.masks[index]), self.data.predictors[index]
            codes, proportions = _sample_systematically(np.bincount(column.values[train_rows], train_weights))
            averaged[:, rows] -= scores[:, rows]
            for code, proportion in zip(codes, proportions, strict=True):
                averaged[:, rows] += proportion * self._get_scores(self._predict_replaced(rows, {index: code}))
        if not self.data.y.levels:
            return Predictions(averaged[0])
        values, is_changed = predictions.values.copy(), np.any([self.masks[index] for index in indices], axis=0)
        with np.errstate(divide="ignore"):
            class_scores = np.log(averaged.clip(0))
        changed = Predictions.from_class_scores(class_scores[:, None, is_changed]).apply_threshold(self.data.threshold)
        values[is_changed] = changed.values[0, 0]
        if predictions.class_scores is None:
            return Predictions(values)
        return Predictions(values, np.where(is_changed, class_scores, predictions.class_scores))

    def widen_intervals(self, ends: Sequence[Array], centers: Array, predicted: Array, level: float) -> Array:
        """Return the (2, rows) `ends` moved from `centers` to `predicted`, plus the unknown values' variance.

        That is the variance of a row's prediction when a sample of training rows supplies those values.
        """
        widened = np.array(ends)
        indices = [index for index in self.masks if not self._is_calibrated(self.data.predictors[index])]
        if not indices:
            return widened
        rows = np.flatnonzero(np.any([self.masks[index] for index in indices], axis=0))
        order = np.argsort(self.data.y.values, kind="stable")  # stratifies the sample by the response
        weights = np.ones(len(order)) if self.data.weights is None else self.data.weights[order]
        positions, proportions = _sample_systematically(weights)
        donors = {index: _take_observed(self.data.predictors[index], order[positions]) for index in indices}
        samples = np.array(
            [
                self._predict_replaced(rows, {index: values[draw] for index, values in donors.items()}).values
                for draw in range(len(positions))
            ]
        )
        margins = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(proportions @ (samples - proportions @ samples) ** 2)
        widened[:, rows] = predicted[rows] + [[-1], [1]] * np.hypot(widened[:, rows] - centers[rows], margins)
        if self.data.y.values.min() >= 0:
            widened[0] = np.where(widened[1] >= 0, np.maximum(widened[0], 0), widened[0])
        return widened

    def _is_calibrated(self, column: Column) -> bool:
        """Return whether so many held-out rows lack this number that the intervals already allow for it."""
        proportion = np.average(column.find_missing(), weights=self.data.weights)
        row_count = self.data.observation_count or self.data.row_count
        return not column.levels and round(proportion * row_count) >= _MIN_CALIBRATING_COUNT

    def _get_scores(self, predictions: Predictions) -> Array:
        """Return the numbers as (1, rows), or the probabilities as (classes, rows)."""
        if not self.data.y.levels:
            return predictions.values[None]
        if predictions.class_scores is None:
            return np.eye(len(self.data.y.levels))[predictions.values].T
        return np.exp(predictions.compute_log_probabilities())

    def _predict_replaced(self, rows: Array, replacements: Mapping[int, float]) -> Predictions:
        """Predict `rows`, with a value from `replacements` in the unknown cells of the predictor at each index."""
        predictors = [column.take(rows) for column in self.predictors]
        for index, value in replacements.items():
            column, training = predictors[index], self.data.predictors[index].get_original()
            values = np.where(self.masks[index][rows], value, column.values)
            original = None
            if column.levels:  # the code past the original levels is the level of missing values
                original = training._replace(values=np.where(values < len(training.levels), values, -1))
            predictors[index] = column._replace(values=values, original=original)
        return self.model.predict(predictors, len(rows))


def _sample_systematically(weights: Array) -> tuple[Array, Array]:
    """Return at most `_SAMPLE_SIZE` indices into `weights`, and the proportion of the total that each stands for."""
    if len(weights) <= _SAMPLE_SIZE:
        return np.arange(len(weights)), weights / weights.sum()
    targets = (np.arange(_SAMPLE_SIZE) + 0.5) * (weights.sum() / _SAMPLE_SIZE)
    indices, counts = np.unique(weights.cumsum().searchsorted(targets), return_counts=True)
    return indices, counts / _SAMPLE_SIZE


def _take_observed(column: Column, rows: Array) -> Array:
    """Return the values of `column` at `rows`, or at the next row that has one."""
    observed_rows = np.flatnonzero(~column.find_missing())
    values: Array = column.values[observed_rows.take(observed_rows.searchsorted(rows), mode="wrap")]
    return values
