"""Accumulators for the metrics that are no mean of row losses: ratios of counts, rank statistics and the slope.

A rank statistic is computed within each fold. Scores from different fits are never ranked together: leaving out a
positive row lowers its own score, which makes noise look worse than chance.
"""

from abc import abstractmethod

import numpy as np

from resample_cli.columns import Array, apply_frequencies
from resample_cli.engine.model_selection.accumulators import (
    MIN_RELIABLE_UNITS,
    MetricAccumulator,
    RepeatScores,
    compute_jackknife_covariance,
    floor_variances,
)
from resample_cli.engine.model_selection.calibration import fit_calibration_slope
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.model_selection.runs import PredictionBatch
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.splitters.splits import Splits
from resample_cli.messages.model_selection import describe_single_class_folds

_CONSTANT_TOLERANCE = 1e-13  # relative; predictions this close differ only by rounding


class FoldwiseAuc:
    """Computes each fold's AUC. `observed` (0 or 1), `fold_indices` and `weights` all have shape (rows,)."""

    def __init__(self, observed: Array, fold_indices: Array, weights: Array) -> None:
        self.observed = observed
        self.fold_indices = fold_indices.astype(np.min_scalar_type(fold_indices.max()))  # for a radix sort
        self.class_weights = weights * [observed == 0, observed == 1]  # (classes, rows)
        self.fold_totals = np.array([np.bincount(fold_indices, weights) for weights in self.class_weights])
        self.has_both_classes: Array = self.fold_totals.min(axis=0) > 0  # (folds,)
        # (classes, rows): each row's proportion of its class's weight in its fold.
        self.class_proportions = np.nan_to_num(self.class_weights / self.fold_totals[:, fold_indices])
        self.class_proportions *= self.has_both_classes[fold_indices]

    def compute_placements(self, scores: Array) -> Array:
        """Return, for each row, the proportion of its fold's other class that it is correctly ranked against.

        Ties count half. These are the placement values of DeLong, DeLong and Clarke-Pearson (1988).
        """
        order = np.argsort(scores)
        order = order[np.argsort(self.fold_indices[order], kind="stable")]
        ranked, folds = scores[order], self.fold_indices[order]
        starts_tie = np.concatenate([[True], (ranked[1:] != ranked[:-1]) | (folds[1:] != folds[:-1])])
        tie_folds = folds[starts_tie]
        tie_weights = np.add.reduceat(self.class_weights[:, order], np.flatnonzero(starts_tie), axis=1)
        in_earlier_folds = (np.cumsum(self.fold_totals, axis=1) - self.fold_totals)[:, tie_folds]
        below = (np.cumsum(tie_weights, axis=1) - tie_weights / 2 - in_earlier_folds) / self.fold_totals[:, tie_folds]
        negatives_below, positives_below = below[:, np.cumsum(starts_tie) - 1]
        placements = np.empty(len(scores))
        placements[order] = np.where(self.observed[order] == 1, negatives_below, 1 - positives_below)
        return np.nan_to_num(placements)

    def score_folds(self, placements: Array) -> Array:
        """Return each fold's AUC, or NaN for a fold with one class."""
        aucs = np.bincount(self.fold_indices, placements * self.class_proportions[1])
        return np.where(self.has_both_classes, aucs, np.nan)


class RowValueAccumulator(MetricAccumulator):
    """Stores each row's predicted class or log odds, since a row's influence on the score depends on all others."""

    def __init__(self, metric: Metric, data: TrainingData, splits: Splits, candidate_count: int) -> None:
        super().__init__(metric, data, splits, candidate_count)
        self.class_count = len(data.y.levels)  # 0 for a numeric response
        dtype = np.min_scalar_type(self.class_count) if metric.aggregation == "ratios" else float
        self.values = np.zeros((candidate_count, splits.row_count), dtype)
        self.observed = self.y[splits.all_test_rows]
        self.scored_fold_count, self.frequencies = splits.fold_count, splits.test_frequencies

    @property
    def effective_unit_count(self) -> float:
        """At most the size of the rarest class, which limits the precision."""
        if not self.class_count:
            return super().effective_unit_count
        counts = np.bincount(self.observed, self.frequencies)
        return min(super().effective_unit_count, float(counts[counts > 0].min()))

    def observe_batch(self, batch: PredictionBatch, candidates: slice) -> None:
        """See `PredictionObserver`. Batches write to disjoint cells, so no callback is needed."""
        values = self.metric.compute_row_values(batch.predictions, self.y[batch.rows])
        self.values[candidates][..., batch.rows.ravel()] = values.reshape(*values.shape[:-2], -1)

    def compute_scores(self) -> RepeatScores:
        """Return the scores, with standard errors from the rows' influence values."""
        splits = self.splits
        results = [self.score_candidate(values[..., splits.all_test_rows]) for values in self.values]
        estimates, fold_scores, influence = map(np.array, zip(*results, strict=True))
        scaled = self.scale_for_squares(influence, splits.all_test_rows)
        covariance = row_covariance = scaled @ scaled.T
        variances, unit_count = covariance.diagonal(), splits.scored_count
        if splits.clusters is not None:
            proportions = splits.sum_by_cluster(self.test_weights) / self.test_weights.sum()
            cluster_influence = np.array(list(map(splits.sum_by_cluster, influence)))
            covariance = compute_jackknife_covariance(cluster_influence, proportions)
            variances, unit_count = covariance.diagonal(), int(np.count_nonzero(proportions))
        if splits.folds_are_error_units:
            variances, unit_count = self._compute_fold_variances(fold_scores, influence), self.scored_fold_count
        se = np.sqrt(floor_variances(variances, unit_count, covariance.diagonal(), row_covariance.diagonal()))
        if (
            self.chance_variance
            and np.bincount(self.observed, self.frequencies, minlength=2).min() < MIN_RELIABLE_UNITS
        ):
            se = np.maximum(se, np.sqrt(self.chance_variance))
        pooled = estimates if self.metric.aggregation != "ranks" or splits.fold_count == 1 else estimates * np.nan
        return RepeatScores(estimates, pooled, se, None if splits.has_single_row_folds else fold_scores, covariance)

    @abstractmethod
    def score_candidate(self, values: Array) -> tuple[float, Array, Array]:
        """From one candidate's (test rows,) values, return its estimate, fold scores and each row's influence."""

    def _compute_fold_variances(self, fold_scores: Array, influence: Array) -> Array:
        """Return the (candidates,) variances of the estimates, with the folds as the independent units."""
        proportions = self.splits.sum_by_fold(self.test_weights) / self.test_weights.sum()
        return compute_jackknife_covariance(self.splits.sum_by_fold(influence), proportions).diagonal()


class RatioAccumulator(RowValueAccumulator):
    """A mean of ratios of counts, such as recall. It pools the folds, whose own ratios are noisy and biased."""

    def score_candidate(self, values: Array) -> tuple[float, Array, Array]:
        assert self.metric.compute_ratio_terms
        ratio_terms = self.metric.compute_ratio_terms(values, self.observed, self.class_count)
        estimate, fold_scores, influence = 0.0, np.zeros(self.splits.fold_count), np.zeros(len(values))
        for numerator_terms, denominator_terms in ratio_terms:
            numerators, denominators = self.test_weights * numerator_terms, self.test_weights * denominator_terms
            ratio = numerators.sum() / denominators.sum()
            estimate += ratio
            fold_scores += self.splits.sum_by_fold(numerators) / self.splits.sum_by_fold(denominators)
            count = apply_frequencies(denominators > 0, self.frequencies).sum()
            # One class with a single row must not leave a macro average without a standard error.
            correction = _compute_bessel_factor(max(count, 2) if self.class_count > 2 else count)
            influence += (numerators - ratio * denominators) / denominators.sum() * correction
        return estimate / len(ratio_terms), fold_scores / len(ratio_terms), influence / len(ratio_terms)


class AucAccumulator(RowValueAccumulator):
    """The mean AUC of the folds that have both classes."""

    def __init__(self, metric: Metric, data: TrainingData, splits: Splits, candidate_count: int) -> None:
        super().__init__(metric, data, splits, candidate_count)
        self.auc = FoldwiseAuc(self.observed, splits.get_test_row_folds(), self.test_weights)
        self.is_scored_fold, is_positive = self.auc.has_both_classes, self.observed == 1
        self.scored_fold_count = int(self.is_scored_fold.sum())
        if not self.scored_fold_count:
            self.failure_reason = describe_single_class_folds(splits.has_single_row_folds, splits.fold_count)
            return
        class_counts = apply_frequencies(np.array([~is_positive, is_positive], int), self.frequencies)
        negatives, positives = splits.sum_by_fold(class_counts)[:, self.is_scored_fold]
        # The null variance of the Mann-Whitney statistic. A few positive rows can all rank high by chance, and then
        # their sample variance is near zero.
        null_variances = (negatives + positives + 1) / (12 * negatives * positives)
        self.chance_variance = float(np.mean(null_variances) / self.scored_fold_count)
        if self._has_single_class_training_set():
            self.failure_reason = (
                "a training set has one class, so its fit can't rank the rows. AUC needs more rows of each"
            )

    def _has_single_class_training_set(self) -> bool:
        splits = self.splits
        if splits.train_sets is not None:
            positives, sizes = np.array([(self.y[rows].sum(), len(rows)) for rows in splits.train_sets]).T
        elif splits.train_ends is None:
            positives = self.y.sum() - splits.sum_by_fold(self.observed.astype(int))
            sizes = splits.row_count - splits.fold_sizes
        else:
            positives, sizes = np.cumsum(self.y[splits.order])[splits.train_ends - 1], splits.train_ends
        return bool(((positives == 0) | (positives == sizes))[self.is_scored_fold].any())

    def score_candidate(self, values: Array) -> tuple[float, Array, Array]:
        if self.failure_reason:
            return np.nan, np.full(self.splits.fold_count, np.nan), np.zeros(len(values))
        placements, proportions = self.auc.compute_placements(values), self.auc.class_proportions
        fold_scores = self.auc.score_folds(placements)
        estimate = float(fold_scores[self.is_scored_fold].mean())
        # DeLong's terms, centered on the mean of the folds: a class's only row in a fold equals that fold's own AUC.
        class_counts = apply_frequencies(proportions > 0, self.frequencies).sum(axis=1)
        corrections = np.array([_compute_bessel_factor(count) for count in class_counts])
        return estimate, fold_scores, (placements - estimate) * (corrections @ proportions) / self.scored_fold_count

    def _compute_fold_variances(self, fold_scores: Array, influence: Array) -> Array:
        count = self.scored_fold_count
        squares = np.square(fold_scores - np.nansum(fold_scores, axis=1, keepdims=True) / count)
        variances: Array = np.nansum(squares, axis=1) / (count * (count - 1) or np.nan)
        return variances


class MacroAucAccumulator(RowValueAccumulator):
    """The mean over the classes of each one's AUC against the rest."""

    def __init__(self, metric: Metric, data: TrainingData, splits: Splits, candidate_count: int) -> None:
        super().__init__(metric, data, splits, candidate_count)
        self.values = np.zeros((candidate_count, self.class_count, splits.row_count))
        self.parts = [
            AucAccumulator(metric, data._replace(y=data.y._replace(values=(self.y == level).astype(int))), splits, 0)
            for level in range(self.class_count)
        ]
        self.failure_reason = next(filter(None, (part.failure_reason for part in self.parts)), None)
        # The variance of a mean is at most the mean of the variances. For balanced classes it is about half of it.
        self.chance_variance = float(np.mean([part.chance_variance for part in self.parts])) / 2

    def score_candidate(self, values: Array) -> tuple[float, Array, Array]:
        results = [part.score_candidate(scores) for part, scores in zip(self.parts, values, strict=True)]
        estimate, fold_scores, influence = (np.mean(field, axis=0) for field in zip(*results, strict=True))
        return float(estimate), fold_scores, influence


class AveragePrecisionAccumulator(AucAccumulator):
    """The mean average precision of the folds that have both classes."""

    def score_candidate(self, values: Array) -> tuple[float, Array, Array]:
        fold_scores, influence = np.full(self.splits.fold_count, np.nan), np.zeros(len(values))
        if self.failure_reason:
            return np.nan, fold_scores, influence
        bounds = np.append(0, np.cumsum(self.splits.fold_sizes))
        for fold in np.flatnonzero(self.is_scored_fold):
            rows = slice(bounds[fold], bounds[fold + 1])
            fold_scores[fold], influence[rows] = _compute_average_precision(
                values[rows], self.observed[rows], self.test_weights[rows]
            )
        return float(fold_scores[self.is_scored_fold].mean()), fold_scores, influence / self.scored_fold_count


def _compute_average_precision(scores: Array, observed: Array, weights: Array) -> tuple[float, Array]:
    """Return the mean precision at the positive rows' scores, and each row's weight × its derivative by that weight."""
    ranks = np.unique(-scores, return_inverse=True)[1]  # tied rows share a threshold
    positives, selected = np.bincount(ranks, weights * observed), np.bincount(ranks, weights).cumsum()
    precisions, total = positives.cumsum() / selected, positives.sum()
    estimate = float(min(positives @ precisions / total, 1))
    # A row changes the precision at its own threshold and at every lower one.
    gains, losses = np.cumsum((positives / selected * [np.ones(len(selected)), precisions])[:, ::-1], axis=1)[:, ::-1]
    return estimate, weights * (observed * (precisions + gains - estimate)[ranks] - losses[ranks]) / total


class SlopeAccumulator(RowValueAccumulator):
    """The calibration slope of all held-out predictions together, since a fold's own is noisy and often infinite."""

    def score_candidate(self, values: Array) -> tuple[float, Array, Array]:
        # Without predictors, only the folds' training means differ, and those fall as the held-out responses rise.
        steps = np.abs(np.diff(values))[np.diff(self.splits.get_test_row_folds()) == 0]
        if len(steps) and steps.max() <= _CONSTANT_TOLERANCE * np.abs(values).max():
            values = np.zeros(len(values))
        slope, influence = fit_calibration_slope(values, self.observed, self.test_weights, bool(self.class_count))
        return slope, np.full(self.splits.fold_count, np.nan), influence


def _compute_bessel_factor(count: float) -> float:
    """Return √(n / (n − 1)), which makes a sum of squared influence values an unbiased variance."""
    return float(np.sqrt(count / (count - 1))) if count > 1 else np.nan
