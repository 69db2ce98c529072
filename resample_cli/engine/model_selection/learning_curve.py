"""The held-out score of one candidate as a function of the number of training rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.model_selection.accumulators import MetricAccumulator
from resample_cli.engine.model_selection.contrasts import compute_loss_contrast
from resample_cli.engine.model_selection.cross_validation import RepeatAggregator, ScoreEstimate, create_accumulator
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.model_selection.runs import CrossValidationRun, PredictionBatch
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import DataError
from resample_cli.progress import track_progress

_FRACTIONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # of each fold's training rows, groups or times
_NEGLIGIBLE_GAIN = 0.01  # relative to the loss; a smaller gain can be significant on any number of rows


class LearningTrend(NamedTuple):
    """The fall in loss from half of the training rows to all of them, with its interval."""

    verdict: Literal["falling", "flat", "rising", "unclear"] = "unclear"
    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan


class LearningCurve(NamedTuple):
    """The score at each estimable training size, by the folds' mean number of training rows, in increasing order."""

    scores: dict[int, ScoreEstimate]
    trend: LearningTrend


def compute_learning_curve(
    run: CrossValidationRun,
    candidate_index: int,
    metric: Metric,
    splitter: Splitter,
    times: Column | None,
    seed: int,
    level: float,
) -> LearningCurve:
    """Refit a candidate of `run` to nested subsets of each training set, and score all on the same test rows."""
    rng, aggregator, size_count = np.random.default_rng(seed), RepeatAggregator(metric), len(_FRACTIONS)
    row_counts, has_failed = np.zeros(size_count), np.zeros(size_count, bool)
    for splits in track_progress(splitter.generate_splits(), splitter.repeats):
        accumulator = create_accumulator(metric, run.data, splits, size_count, size_count - 1)
        subsets = [draw_training_subsets(rng, splits, fold, run.data.y, times) for fold in range(splits.fold_count)]
        for size, train_sets in enumerate(track_progress(zip(*subsets, strict=True), size_count)):
            row_counts[size] += np.mean(list(map(len, train_sets))) / splitter.repeats
            reduced = replace(
                splits, train_ends=None, train_sets=train_sets, has_past_train_sets=splits.is_time_ordered
            )
            size_run = run.copy_without_history()
            observe = partial(_observe_candidate, accumulator, candidate_index, size)
            try:
                for commit in filter(
                    None, size_run.map_test_predictions(reduced if size < size_count - 1 else splits, observe)
                ):
                    commit()
            except DataError:  # a user-defined model may reject a small training set
                has_failed[size] = True
            has_failed[size] |= candidate_index in size_run.get_failures(metric)
        aggregator.add_repeat(accumulator)
    estimates = {size: aggregator.compute_estimate(size, None) for size in np.flatnonzero(~has_failed).tolist()}
    scores = {round(row_counts[size]): score for size, score in estimates.items() if score.is_estimable}
    can_compare = not has_failed[-2:].any() and round(row_counts[-2]) < round(row_counts[-1])
    return LearningCurve(scores, _test_trend(aggregator, level) if can_compare else LearningTrend())


def draw_training_subsets(
    rng: np.random.Generator, splits: Splits, fold: int, y: Column, times: Column | None
) -> list[Array]:
    """Return nested subsets of the fold's training rows, one for each of `_FRACTIONS`, in the splitter's order.

    They hold the latest times, or else random whole groups, or else random rows in the classes' proportions.
    """
    rows = splits.get_train_rows_as_drawn(fold)
    if splits.is_time_ordered:
        ranks = np.unique(-(times.values[rows] if times else rows), return_inverse=True)[1]
    elif splits.clusters is not None:
        groups, codes = np.unique(splits.clusters[rows], return_inverse=True)
        ranks = rng.permutation(len(groups))[codes]
    else:
        strata = y.values[rows] if y.levels else np.zeros(len(rows), int)
        quantiles = np.empty(len(rows))
        for stratum, count in enumerate(np.bincount(strata).tolist()):
            quantiles[strata == stratum] = rng.permutation(count) / max(count, 1)
        return [rows[quantiles < fraction] for fraction in _FRACTIONS]
    return [rows[ranks < fraction * (ranks.max() + 1)] for fraction in _FRACTIONS]


def _observe_candidate(
    accumulator: MetricAccumulator, candidate_index: int, size: int, batch: PredictionBatch
) -> Callable[[], None] | None:
    selected = batch.select_folds(np.ones(len(batch.folds), bool), slice(candidate_index, candidate_index + 1))
    return accumulator.observe_batch(selected, slice(size, size + 1))


def _test_trend(aggregator: RepeatAggregator, level: float) -> LearningTrend:
    """Compare the last two sizes by their paired losses."""
    coefficients = np.append(np.zeros(len(_FRACTIONS) - 2), [1, -1])
    gain, margin = compute_loss_contrast(aggregator, coefficients, (1 - level) / 2)
    margin *= math.sqrt(2)  # the fits' noise at most doubles the variance, as in `PairedComparison`
    score = aggregator.compute_estimate(len(_FRACTIONS) - 1, None).estimate
    loss = min(abs(score), abs(1 - score)) if aggregator.metric.higher_is_better else abs(score)
    trend, negligible = LearningTrend("unclear", gain, gain - margin, gain + margin), _NEGLIGIBLE_GAIN * loss
    if abs(gain) > max(margin, negligible) and math.isfinite(margin):
        return trend._replace(verdict="falling" if gain > 0 else "rising")
    return trend._replace(verdict="flat") if trend.high <= negligible or trend.low > 0 else trend
