"""Observers that store held-out predictions, or summaries of them, for output files, tables and plots."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.model_selection.class_accumulators import FoldwiseAuc
from resample_cli.engine.model_selection.runs import PredictionBatch
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.splitters.splits import Splits

_MAX_SAMPLE_SIZE = 10_000  # rows of each class; more would not visibly change a plot


class PredictionRecorder:
    """Stores every prediction of one repeat. The rows that are never held out keep the initial values."""

    def __init__(self, y: Column, splits: Splits, repeat: int, candidate_count: int) -> None:
        self.y, self.splits, self.repeat = y, splits, repeat
        self.values = np.zeros((candidate_count, splits.row_count))  # the predicted number or class code
        self.probabilities = np.full((len(y.levels), candidate_count, splits.row_count), np.nan)

    def observe_batch(self, batch: PredictionBatch, candidates: slice) -> None:
        """See `PredictionObserver`. Batches write to disjoint cells, so no callback is needed."""
        predictions, rows = batch.predictions, batch.rows
        self.values[candidates, rows] = predictions.compute_predicted_values(self.y.values[rows])
        if predictions.class_scores is not None:
            self.probabilities[:, candidates, rows] = np.exp(predictions.compute_log_probabilities())


class ClassificationRecorder:
    """Builds a `ClassificationSummary` from one repeat's predictions."""

    def __init__(self, data: TrainingData, splits: Splits, candidate_count: int) -> None:
        data = data.align_with_splits(splits)
        self.y, self.splits, class_count = data.y.values, splits, len(data.y.levels)
        self.confusion = np.zeros((candidate_count, class_count, class_count), int)
        test_rows = splits.all_test_rows if class_count == 2 else splits.all_test_rows[:0]
        class_positions = [np.flatnonzero(self.y[test_rows] == code) for code in range(2)]
        steps = np.array([len(members) // _MAX_SAMPLE_SIZE + 1 for members in class_positions])
        positions = np.concatenate([members[::step] for members, step in zip(class_positions, steps, strict=True)])
        sample_rows = test_rows[positions]
        self.observed = self.y[sample_rows]
        self.folds = splits.bounds.searchsorted(positions + splits.bounds[0], "right") - 1
        self.represented_counts = steps[self.observed]
        self.weights = np.ones(len(sample_rows)) if data.weights is None else data.weights[sample_rows]
        if splits.copies:
            self.weights = splits.copies.test_counts[sample_rows]
            self.represented_counts = self.represented_counts * self.weights.astype(np.int64)
        self.log_odds = np.full((candidate_count, len(sample_rows)), np.nan)
        self._sample_index_by_row = np.full(splits.row_count, -1, np.int32)  # -1 for a row that is not sampled
        self._sample_index_by_row[sample_rows] = np.arange(len(sample_rows))

    def observe_batch(self, batch: PredictionBatch, candidates: slice) -> Callable[[], None]:
        """See `PredictionObserver`."""
        predictions, sample_indices = batch.predictions, self._sample_index_by_row[batch.rows]
        if predictions.class_scores is not None and (is_sampled := sample_indices >= 0).any():
            self.log_odds[candidates, sample_indices[is_sampled]] = predictions.compute_log_odds()[:, is_sampled]
        class_count = self.confusion.shape[1]
        cell_indices = self.y[batch.rows] * class_count + predictions.values.astype(int)
        frequencies = self.splits.copies and self.splits.copies.test_counts[batch.rows.ravel()]
        counts = np.array([np.bincount(indices.ravel(), frequencies, class_count**2) for indices in cell_indices], int)

        def commit() -> None:
            self.confusion[candidates] += counts.reshape(-1, class_count, class_count)

        return commit

    def get_summary(self) -> ClassificationSummary:
        """Return the summary, which shares this recorder's arrays."""
        return ClassificationSummary(
            self.confusion, self.log_odds, self.observed, self.folds, self.represented_counts, self.weights
        )


class ClassificationSummary(NamedTuple):
    """Each candidate's confusion matrix and, for two classes, its log odds on a systematic sample of each class."""

    confusion: Array  # (candidates, observed classes, predicted classes)
    log_odds: Array  # (candidates, sampled rows); NaN for a model without probabilities
    # The others have shape (sampled rows,).
    observed: Array
    folds: Array
    represented_counts: Array  # the number of observations that each sampled row represents
    weights: Array

    def compute_aucs(self) -> Array:
        """Return each candidate's AUC on the sample, of shape (candidates,); NaN where the folds have none."""
        aucs = np.full(len(self.log_odds), np.nan)
        if len(self.observed) and (auc := FoldwiseAuc(self.observed, self.folds, self.weights)).has_both_classes.any():
            for index in np.flatnonzero(~np.isnan(self.log_odds).any(axis=1)):
                aucs[index] = np.nanmean(auc.score_folds(auc.compute_placements(self.log_odds[index])))
        return aucs

    def get_plot_sample(self, candidate: int) -> tuple[Array, Array, Array, Array]:
        """Return the log odds of the candidate at this index, and the sample's classes, folds and counts."""
        return self.log_odds[candidate], self.observed, self.folds, self.represented_counts

    def merge(self, other: ClassificationSummary) -> ClassificationSummary:
        """Combine two partitions, and thin each class's sample at equal steps through the rows that it represents."""
        log_odds, observed, folds, counts, weights = (
            np.concatenate(pair, axis=-1) for pair in zip(self[1:], other[1:], strict=True)
        )
        for code in range(2):
            cumulative_counts = np.cumsum(counts[observed == code])
            step = cumulative_counts.max(initial=0) // _MAX_SAMPLE_SIZE + 1
            counts[observed == code] = np.diff(cumulative_counts // step, prepend=0) * step
        is_kept = counts > 0
        confusion = self.confusion + other.confusion
        return ClassificationSummary(
            confusion, log_odds[:, is_kept], observed[is_kept], folds[is_kept], counts[is_kept], weights[is_kept]
        )
