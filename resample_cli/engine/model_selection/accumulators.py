"""Turn one repeat's held-out predictions into scores and standard errors.

This module has the base classes, and the accumulator for metrics that are a function of summed row losses. A unit is
what a standard error treats as independent: a row, a cluster or a fold.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from resample_cli.columns import Array, Rows
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.model_selection.runs import PredictionBatch
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.splitters.splits import Splits

MIN_RELIABLE_UNITS = 10  # folds, clusters or rows of a class; the sample variance of fewer is often far too small
_CANCELLATION_TOLERANCE = 1e-14  # relative to the raw sum of squares; a smaller centered one is rounding error


class RepeatScores(NamedTuple):
    """One metric in one repeat. NaN marks a value that is not estimable."""

    estimate: Array  # (candidates,)
    pooled: Array  # (candidates,) the score of all held-out predictions together
    se: Array  # (candidates,)
    fold_scores: Array | None  # (candidates, folds); None where each fold is one row
    covariance: Array  # (candidates, candidates) of the estimates, from the test rows or their clusters


class PredictionObserver(Protocol):
    """A consumer of held-out predictions."""

    def observe_batch(self, batch: PredictionBatch, candidates: slice) -> Callable[[], None] | None:
        """Process `batch`, whose candidates are the slice `candidates` of all runs' candidates.

        This may run in any thread, so it must not add to shared sums. It returns a callback that does, and the
        callbacks run in a fixed order, so that rounding doesn't depend on the threads.
        """


class MetricSummary(ABC):
    """The summary of one repeat from which one metric's scores follow, for every candidate of every model."""

    splits: Splits
    failure_reason: str | None = None  # why the metric is undefined on these splits, whatever the model
    chance_variance = 0.0  # of the score of a model with no skill, where that is known

    @abstractmethod
    def compute_scores(self) -> RepeatScores:
        """Return every candidate's scores."""

    @property
    @abstractmethod
    def effective_unit_count(self) -> float:
        """The number of equally weighted, independent rows or clusters that the test rows are equivalent to."""


class MetricAccumulator(MetricSummary):
    """A summary that is built by observing predictions."""

    def __init__(self, metric: Metric, data: TrainingData, splits: Splits, candidate_count: int) -> None:
        self.metric, self.splits, self.candidate_count = metric, splits, candidate_count
        self.y, self.weights = data.y.values, data.weights

    @abstractmethod
    def observe_batch(self, batch: PredictionBatch, candidates: slice) -> Callable[[], None] | None:
        """See `PredictionObserver`."""

    def set_squared_errors(self, rss: Array, candidates: slice) -> bool:
        """Use the residual sums of squares `rss` in place of predictions, and return whether they suffice."""
        return False

    def scale_for_squares(self, totals: Array, rows: Rows) -> Array:
        """From totals over each row's copies, return values whose squares are the sums of the copies' squares."""
        return totals / np.sqrt(self.splits.copies.test_counts[rows]) if self.splits.copies else totals

    @cached_property
    def test_weights(self) -> Array:
        """The weight of each row of `splits.all_test_rows`; ones if the data is unweighted."""
        rows = self.splits.all_test_rows
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]

    @property
    def effective_unit_count(self) -> float:
        """Kish's effective sample size of the test rows or their clusters."""
        splits = self.splits
        if splits.clusters is None and (self.weights is None or splits.copies):
            return splits.scored_count
        weights = self.test_weights if splits.clusters is None else splits.sum_by_cluster(self.test_weights)
        return float(weights.sum() ** 2 / (weights @ weights))


def floor_variances(variances: Array, unit_count: int, *finer_variances: Array) -> Array:
    """Raise variances that rest on few folds or clusters to those that finer units give. All are (candidates,).

    A few units can agree by chance, and then their sample variance is far below the true one.
    """
    if unit_count >= MIN_RELIABLE_UNITS:
        return variances
    floored: Array = np.max([variances, *np.nan_to_num(finer_variances)], axis=0)
    return floored


def compute_jackknife_covariance(influence: Array, proportions: Array) -> Array:
    """Return the delete-one-unit jackknife covariance of the scores, of shape (candidates, candidates).

    `influence` (candidates, units) is each unit's contribution to the score's error, and `proportions` (units,) is its
    part of the score's denominator. Deleting a unit shifts the score by influence / (1 − proportion), which corrects
    for a large unit's own weight in the mean.
    """
    is_present = proportions > 0
    unit_count, shifts = np.count_nonzero(is_present), influence[:, is_present] / (1 - proportions[is_present])
    covariance: Array = shifts @ shifts.T * ((unit_count - 1) / unit_count if unit_count > 1 else np.nan)
    return covariance


class ResponseMoments(NamedTuple):
    """The total weight and the moments of y in each fold, as (folds,) arrays. Single-row folds count as one fold."""

    weights: Array
    # These are only for R², and are otherwise zero.
    center: float  # a value near the mean, subtracted to avoid cancellation
    means: Array  # minus `center`
    sums_of_squares: Array  # of the deviations from the fold's mean

    @staticmethod
    def from_splits(data: TrainingData, splits: Splits, center: float | None) -> ResponseMoments:
        """Compute the moments of the test rows. If `center` is None, compute only the weights."""
        if splits.has_single_row_folds:
            splits = Splits(splits.row_count, splits.order, splits.bounds[[0, -1]])
        weights = None if data.weights is None else data.weights[splits.all_test_rows]
        totals = splits.fold_sizes if weights is None else splits.sum_by_fold(weights)
        if center is None:
            return ResponseMoments(totals, 0, np.zeros(splits.fold_count), np.zeros(splits.fold_count))
        row_folds, y, factors = splits.get_test_row_folds(), data.y.values, 1 if weights is None else weights
        first_values = y[splits.order.take(splits.bounds[:-1], mode="clip")]
        y = y[splits.all_test_rows] - first_values[row_folds]  # a constant fold is exactly 0
        means = splits.sum_by_fold(factors * y) / np.where(totals > 0, totals, 1)
        squares = splits.sum_by_fold(factors * np.square(y - means[row_folds]))
        return ResponseMoments(totals, center, np.where(totals > 0, first_values - center + means, 0), squares)

    def merge(self, other: ResponseMoments) -> ResponseMoments:
        """Combine two partitions' moments about the same center, by the update of Chan, Golub and LeVeque."""
        weights, shift = self.weights + other.weights, other.means - self.means
        proportion = other.weights / np.where(weights > 0, weights, 1)
        squares = self.sums_of_squares + other.sums_of_squares + self.weights * proportion * shift**2
        return ResponseMoments(weights, self.center, self.means + proportion * shift, squares)

    def compute_deviations(self, y: Array) -> Array:
        """Return `y` minus the mean of all test rows."""
        deviations: Array = y - self.center - np.average(self.means, weights=self.weights)
        return deviations


class LossSums(NamedTuple):
    """Mergeable sums of weighted losses and of their denominators. See `LossAccumulator`."""

    by_fold: Array  # (candidates, folds)
    fold_denominators: Array  # (folds,)
    # These are for the covariance. In both, the denominators follow the candidates.
    # With clusters, `products` has only its diagonal and its last column.
    products: Array | None = None  # (candidates + 1, candidates + 1) cross-products over the rows
    by_cluster: Array | None = None  # (candidates + 1, clusters)

    def merge(self, other: LossSums) -> LossSums:
        """Add the sums of two partitions."""
        pairs = zip(self, other, strict=True)
        return LossSums(*(None if left is None else left + right for left, right in pairs))  # type: ignore[arg-type]


class LossAccumulator(MetricAccumulator):
    """Accumulates a score that is a function of Σ weight × loss / Σ denominator.

    A row's denominator is its weight or, for R², its weight × y's squared deviation.

    The covariance of independent rows needs the cross-products of all candidates' losses, but the models are observed
    one after another. So the losses of the first `buffered_count` candidates, those before the last model, are stored,
    and the last model's are multiplied with them as they arrive. If it is None, there are no standard errors.

    `response` has the moments of the whole table, if `data` is one partition of it.
    """

    def __init__(
        self,
        metric: Metric,
        data: TrainingData,
        splits: Splits,
        candidate_count: int,
        buffered_count: int | None,
        response: ResponseMoments | None = None,
    ) -> None:
        super().__init__(metric, data, splits, candidate_count)
        self.has_standard_errors, is_explained = buffered_count is not None, metric.aggregation == "explained"
        self.response = response or ResponseMoments.from_splits(
            data, splits, self.y[splits.all_test_rows[0]] if is_explained else None
        )
        self.by_fold = np.zeros((candidate_count, len(self.response.weights)))
        self.denominators = self.weights  # (rows,); None stands for ones
        if is_explained:
            squares = np.square(self.response.compute_deviations(self.y))
            self.denominators = squares if self.weights is None else squares * self.weights
        self.by_cluster = np.zeros((candidate_count, splits.cluster_count))
        self.buffered_losses = np.zeros((0 if splits.cluster_count else buffered_count or 0, splits.row_count))
        self.products = np.zeros((candidate_count + 1, candidate_count + 1))  # the denominators come last

    def observe_batch(self, batch: PredictionBatch, candidates: slice) -> Callable[[], None]:
        """See `PredictionObserver`."""
        losses = self.metric.compute_row_values(batch.predictions, self.y[batch.rows])  # (candidates, folds, rows)
        if self.weights is not None:
            losses = losses * self.weights[batch.rows]
        sums = losses.sum(axis=2)
        folds: Array | slice = batch.folds
        if self.splits.has_single_row_folds:
            sums, folds = sums.sum(axis=1, keepdims=True), slice(None)
        commit_products = None
        if self.has_standard_errors:
            commit_products = self._observe_products(batch, candidates, losses, sums.sum(axis=1))

        def commit() -> None:
            self.by_fold[candidates, folds] += sums
            if commit_products:
                commit_products()

        return commit

    def _observe_products(
        self, batch: PredictionBatch, candidates: slice, losses: Array, loss_sums: Array
    ) -> Callable[[], None] | None:
        """Buffer the batch's losses, or return the callback that adds their cross-products or cluster sums."""
        rows, row_totals = batch.rows.ravel(), losses.reshape(len(losses), -1)
        scaled = self.scale_for_squares(row_totals, rows)
        if candidates.stop <= len(self.buffered_losses):
            self.buffered_losses[candidates, rows] = scaled
            return None
        denominator_products = loss_sums
        if self.denominators is not None:
            denominator_products = scaled @ self.scale_for_squares(self.denominators[rows], rows)
        if self.splits.clusters is not None:
            clusters, squares = self.splits.clusters[rows], np.vecdot(scaled, scaled)
            if _is_mean_of_folds(self.metric, self.splits):
                row_totals = (losses / self.response.weights[batch.folds, None]).reshape(scaled.shape)

            def commit_cluster_sums() -> None:
                indices = np.arange(candidates.start, candidates.stop)
                self.products[indices, indices] += squares
                self.products[candidates, -1] += denominator_products
                for cluster_totals, candidate_totals in zip(self.by_cluster[candidates], row_totals, strict=True):
                    np.add.at(cluster_totals, clusters, candidate_totals)

            return commit_cluster_sums
        buffered_products = scaled @ self.buffered_losses.take(rows, axis=1).T
        products = np.column_stack([buffered_products, scaled @ scaled.T, denominator_products])

        def commit_products() -> None:
            self.products[candidates] += products

        return commit_products

    def set_squared_errors(self, rss: Array, candidates: slice) -> bool:
        """See `MetricAccumulator`. All rows must form one fold."""
        if self.metric.is_squared_error:
            self.by_fold[candidates, 0] = rss
        return self.metric.is_squared_error

    def compute_scores(self) -> RepeatScores:
        """Return every candidate's scores."""
        return LossScorer(self.metric, self.splits, self.response, self.compute_sums()).compute_scores()

    def compute_sums(self) -> LossSums:
        """Return the sums over all test rows, once every batch has been observed."""
        splits, is_pooled = self.splits, self.splits.has_single_row_folds
        denominators = None if self.denominators is None else self.denominators[splits.all_test_rows]
        if denominators is not None:
            fold_denominators = denominators.sum(keepdims=True) if is_pooled else splits.sum_by_fold(denominators)
        else:
            fold_denominators = np.array([splits.test_row_count]) if is_pooled else splits.fold_sizes
        if not self.has_standard_errors:
            return LossSums(self.by_fold, fold_denominators)
        products = self._complete_products(denominators)
        if not splits.cluster_count:
            return LossSums(self.by_fold, fold_denominators, products)
        denominators = np.ones(splits.test_row_count) if denominators is None else denominators
        if _is_mean_of_folds(self.metric, splits):
            denominators = denominators / self.response.weights[splits.get_test_row_folds()]
        by_cluster = np.vstack([self.by_cluster, splits.sum_by_cluster(denominators)])
        return LossSums(self.by_fold, fold_denominators, products, by_cluster)

    def _complete_products(self, test_denominators: Array | None) -> Array:
        """Fill in the rows of `products` for the buffered candidates, and the denominators' sum of squares."""
        buffered, count, products = self.buffered_losses, len(self.buffered_losses), self.products
        products[:count, :count] = buffered @ buffered.T
        products[:count, count:-1] = products[count:-1, :count].T
        if self.denominators is None or test_denominators is None:
            products[:count, -1], products[-1, -1] = self.by_fold[:count].sum(axis=1), self.splits.test_row_count
        else:
            scaled = self.scale_for_squares(test_denominators, self.splits.all_test_rows)
            products[:count, -1] = buffered @ self.scale_for_squares(self.denominators, slice(None))
            products[-1, -1] = scaled @ scaled
        return products


class LossScorer(NamedTuple):
    """Computes scores from `LossSums`, whether those come from one table or are merged from partitions."""

    metric: Metric
    splits: Splits
    response: ResponseMoments
    sums: LossSums

    def compute_scores(self) -> RepeatScores:
        """Return the scores, with standard errors by the delta method on the mean loss."""
        splits, sums = self.splits, self.sums
        total = sums.fold_denominators.sum() or np.nan
        pooled = sums.by_fold.sum(axis=1) / total
        fold_scores = None if splits.has_single_row_folds else self._compute_fold_scores()
        averaged_scores = fold_scores if _is_mean_of_folds(self.metric, splits) else None
        mean = pooled if averaged_scores is None else averaged_scores.mean(axis=1)
        covariance = row_covariance = np.full((len(mean), len(mean)), np.nan)
        unit_count = splits.scored_count
        if sums.products is not None:
            covariance = row_covariance = _compute_row_covariance(sums.products, pooled, splits.scored_count) / total**2
        if sums.by_cluster is not None:
            covariance = _compute_unit_covariance(sums.by_cluster[:-1], sums.by_cluster[-1], mean)
            unit_count = int(np.count_nonzero(sums.by_cluster[-1]))
        variances = covariance.diagonal()
        if splits.folds_are_error_units and averaged_scores is not None:
            variances = averaged_scores.var(axis=1, ddof=1) / splits.fold_count
        elif splits.folds_are_error_units:
            variances = _compute_unit_covariance(sums.by_fold, sums.fold_denominators, mean).diagonal()
        unit_count = splits.fold_count if splits.folds_are_error_units else unit_count
        variances = floor_variances(variances, unit_count, covariance.diagonal(), row_covariance.diagonal())
        derivatives = self._compute_derivatives(mean)
        se = np.sqrt(variances) * np.abs(derivatives)
        covariance = covariance * np.outer(derivatives, derivatives)
        return RepeatScores(self._to_score(mean), self._to_score(pooled), se, fold_scores, covariance)

    def _to_score(self, mean_loss: Array) -> Array:
        if self.metric.aggregation == "root":
            return np.sqrt(mean_loss)
        return 1 - mean_loss if self.metric.aggregation == "explained" else mean_loss

    def _compute_derivatives(self, mean_loss: Array) -> Array:
        """Return the derivative of `_to_score` at each mean loss."""
        if self.metric.aggregation == "root":
            return np.where(mean_loss > 0, 0.5 / np.sqrt(mean_loss), 1)
        return np.full(len(mean_loss), self.metric.sign)

    def _compute_fold_scores(self) -> Array:
        response = self.response
        denominators = response.sums_of_squares if self.metric.aggregation == "explained" else response.weights
        return self._to_score(self.sums.by_fold / np.where(denominators > 0, denominators, np.nan))


def _is_mean_of_folds(metric: Metric, splits: Splits) -> bool:
    """Return whether the estimate averages the folds' scores. For RMSE and R² that mean is biased, so they pool."""
    return metric.aggregation == "mean" and not splits.has_single_row_folds


def _compute_row_covariance(all_products: Array, mean: Array, row_count: int) -> Array:
    """Return the covariance of Σ (loss − mean × denominator) over independent rows, from `LossSums.products`."""
    products, cross, squares = all_products[:-1, :-1], all_products[:-1, -1], all_products[-1, -1]
    centered = products - np.outer(mean, cross) - np.outer(cross, mean) + np.outer(mean, mean) * squares
    is_constant = centered.diagonal() < _CANCELLATION_TOLERANCE * products.diagonal()
    centered[is_constant] = centered[:, is_constant] = 0
    covariance: Array = centered * (row_count / (row_count - 1) if row_count > 1 else np.nan)
    return covariance


def _compute_unit_covariance(sums: Array, denominators: Array, mean: Array) -> Array:
    """Return the jackknife covariance of the mean losses, from `sums` (candidates, units) and (units,) denominators."""
    proportions = denominators / denominators.sum()
    # A unit with no denominator, as where its y is the mean, still counts.
    proportions[(proportions == 0) & sums.any(axis=0)] = np.finfo(float).tiny
    return compute_jackknife_covariance(sums / denominators.sum() - np.outer(mean, proportions), proportions)
