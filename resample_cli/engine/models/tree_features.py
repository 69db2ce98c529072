"""The feature matrix of a tree ensemble, learned from one training set."""

from collections.abc import Sequence

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import TrainingData

_MAX_UNENCODED_LEVELS = 8
_PRIOR_WEIGHT = 10  # the rows at the overall mean that are added to each level
_ENCODING_FOLD_COUNT = 5


def encode_response(y: Column, rows: Array) -> Array:
    """Return (outputs, rows): the numbers, the indicator of the second of two classes, or that of each class."""
    values, class_count = y.values[rows], len(y.levels)
    return np.equal.outer(range(class_count == 2, class_count), values) if class_count else values[None]


class TreeFeatures:
    """A feature for each predictor of `design` that varies in `rows`, since trees find their own transformations.

    A split on a categorical feature separates one level, which is slow to learn from many. So such a column also gets
    a target encoding: each level's shrunken mean response (Micci-Barreca, 2001).
    """

    def __init__(self, data: TrainingData, rows: Array, design: DesignMatrixSpec, seed: int) -> None:
        self._data, self._rows, self._seed = data, rows, seed
        self._scales: dict[int, float] = {}  # by predictor index
        self._incomplete_indices = set()  # where the training rows have no NaN, LightGBM would read one as 0
        for index in sorted({factor.predictor for term in design.get_all_terms(data.predictors) for factor in term}):
            column = data.predictors[index].take(rows)
            if not column.levels and 0 < np.count_nonzero(column.find_missing()) < len(rows):
                self._incomplete_indices.add(index)
            if not column.is_indicator and (np.ptp(column.values) or index in self._incomplete_indices):
                # LightGBM reads a magnitude below 1e-35 as 0.
                self._scales[index] = min(float(np.abs(column.values).max()), 1) or 1
        self.categorical_indices = [
            position for position, index in enumerate(self._scales) if data.predictors[index].levels
        ]
        weights, residuals = self._compute_residuals()
        self._encodings: dict[int, Array] = {}  # (outputs, levels), by predictor index
        for index in self._scales:
            column = data.predictors[index]
            if column.levels and np.count_nonzero(column.count_levels(rows)) > _MAX_UNENCODED_LEVELS:
                self._encodings[index] = _average_by_level(column.take(rows), residuals, weights)
        self.count = len(self._scales) + len(self._encodings) * len(residuals)

    def _compute_residuals(self) -> tuple[Array, Array]:
        """Return the training rows' weights, and their standardized response of shape (outputs, rows)."""
        weights = np.ones(len(self._rows)) if self._data.weights is None else self._data.weights[self._rows]
        targets = encode_response(self._data.y, self._rows)
        residuals = targets - np.average(targets, axis=1, weights=weights, keepdims=True)
        return weights, residuals / (residuals.std() or 1)

    def compute(self, predictors: Sequence[Column], rows: Array) -> Array:
        """Return the features of held-out or new `rows`, of shape (rows, features)."""
        features = [
            (predictors[index].get_original() if index in self._incomplete_indices else predictors[index]).values[rows]
            / scale
            for index, scale in self._scales.items()
        ]
        for index, encoding in self._encodings.items():
            features += list(encoding[:, predictors[index].values[rows]])
        return np.ascontiguousarray(np.array(features).T)

    def compute_for_training(self) -> Array:
        """Return the training rows' features. Encodings are cross-fitted, or each would reveal its row's response."""
        features = self.compute(self._data.predictors, self._rows)
        if not self._encodings:
            return features
        weights, residuals = self._compute_residuals()
        folds = np.random.default_rng(self._seed).permutation(len(self._rows)) % _ENCODING_FOLD_COUNT
        columns = [self._data.predictors[index].take(self._rows) for index in self._encodings]
        for fold in range(_ENCODING_FOLD_COUNT):
            in_fold = folds == fold
            encoded = [
                _average_by_level(column, residuals, weights * ~in_fold)[:, column.values[in_fold]]
                for column in columns
            ]
            features[in_fold, len(self._scales) :] = np.concatenate(encoded).T
        return features


def _average_by_level(column: Column, residuals: Array, weights: Array) -> Array:
    """Return the mean of `residuals` (outputs, rows) in each level, shrunk toward 0, of shape (outputs, levels)."""
    sums = np.array([np.bincount(column.values, weights * values, len(column.levels)) for values in residuals])
    means: Array = sums / (np.bincount(column.values, weights, len(column.levels)) + _PRIOR_WEIGHT)
    return means
