"""Two uses of nested cross-validation: the error of a selection procedure, and a confidence interval for an error."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.model_selection.accumulators import MetricAccumulator
from resample_cli.engine.model_selection.cross_validation import (
    RepeatAggregator,
    ScoreEstimate,
    compute_training_scores,
    create_accumulator,
    cross_validate,
    format_repeat_suffix,
)
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.model_selection.runs import CrossValidationRun, PredictionBatch
from resample_cli.engine.model_selection.selection import CandidateSelector, SelectionRule
from resample_cli.engine.models.base import Candidate
from resample_cli.engine.numerics.distributions import compute_normal_critical_value
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.kfold import KFold
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import DataError
from resample_cli.messages.model_selection import InnerSelectionError, TooFewRowsForIntervalError
from resample_cli.progress import track_progress

_MAX_ROWS_TO_PREDICT = 2000  # with more, least squares gets its sums of squared errors faster from Gram blocks


class NestedEstimate(NamedTuple):
    """The score of the procedure "select by cross-validation, then fit"."""

    estimates: list[ScoreEstimate]  # by metric
    selection_counts: Counter[Candidate]  # the number of outer folds that selected each candidate


def compute_nested_estimate(
    runs: Sequence[CrossValidationRun], splitter: Splitter, metrics: Sequence[Metric], rule: SelectionRule
) -> NestedEstimate:
    """Score the candidate that `rule` picks, by the first metric, within each outer fold's training rows."""
    selection_counts: Counter[Candidate] = Counter()
    aggregators, failures = list(map(RepeatAggregator, metrics)), dict[str, str]()
    for repeat, splits in enumerate(track_progress(splitter.generate_splits(), splitter.repeats)):
        suffix = format_repeat_suffix(repeat, splitter)
        picks = [
            select_within(runs, splitter, metrics[0], rule, splits.get_train_rows(fold), f"fold {fold + 1}{suffix}")
            for fold in track_progress(range(splits.fold_count), splits.fold_count)
        ]
        selection_counts.update(picks)
        # The picks are scored as one candidate, whose losses are buffered because they come from several runs.
        accumulators = [create_accumulator(metric, runs[0].data, splits, 1, buffered_count=1) for metric in metrics]
        for run in runs:
            failures = _accumulate_picks(run.copy_without_history(), splits, picks, accumulators) | failures
        for aggregator, accumulator in zip(aggregators, accumulators, strict=True):
            aggregator.add_repeat(accumulator)
    estimates = [aggregator.compute_estimate(0, failures.get(aggregator.metric.name)) for aggregator in aggregators]
    return NestedEstimate(estimates, selection_counts)


def select_within(
    runs: Sequence[CrossValidationRun],
    splitter: Splitter,
    metric: Metric,
    rule: SelectionRule,
    rows: Array,
    fold_name: str,
) -> Candidate:
    """Return the pick of a cross-validation that sees only the outer fold's training `rows`."""
    data = runs[0].data.restrict_to_rows(rows)
    structures = {candidate.structure for run in runs for candidate in run.grid.candidates}
    needs_se = rule == "one-se" or (rule == "auto" and len(structures) > 1)
    try:
        inner_splitter = splitter.restrict_to_rows(rows)
        inner_runs = [CrossValidationRun(data, run.grid, inner_splitter.get_time_order()) for run in runs]
        evaluation = cross_validate(inner_runs, inner_splitter, [metric], with_standard_errors=needs_se)
        train_scores = np.full(len(evaluation.candidates), np.nan)
        if rule == "one-se":  # its test of "clearly worse" uses them
            train_scores = compute_training_scores(inner_runs, [metric])[0]
    except DataError as error:
        raise InnerSelectionError(fold_name, str(error)) from None
    selector = CandidateSelector(evaluation, inner_runs, metric, train_scores)
    if not selector.estimable_indices:
        raise InnerSelectionError(fold_name, f"No candidate is estimable there: {selector.estimates[0].note}.")
    return evaluation.candidates[selector.pick_candidate(rule)]


def _accumulate_picks(
    run: CrossValidationRun, splits: Splits, picks: list[Candidate], accumulators: list[MetricAccumulator]
) -> dict[str, str]:
    """Add the predictions of the folds that picked a candidate of `run`. Return any pick's failure, by metric name."""
    index_by_candidate = {candidate: index for index, candidate in enumerate(run.grid.candidates)}
    pick_indices = np.array([index_by_candidate.get(pick, -1) for pick in picks])  # (folds,); -1 for another run's

    def observe_picks(batch: PredictionBatch) -> list[Callable[[], None] | None]:
        commits = []
        for index in set(pick_indices[batch.folds].tolist()) - {-1}:
            pick_batch = batch.select_folds(pick_indices[batch.folds] == index, slice(index, index + 1))
            commits += [accumulator.observe_batch(pick_batch, slice(0, 1)) for accumulator in accumulators]
        return commits

    if (pick_indices >= 0).any():
        for commit in filter(None, chain.from_iterable(run.map_test_predictions(splits, observe_picks))):
            commit()
    return {
        accumulator.metric.name: reason
        for accumulator in accumulators
        for index, reason in run.get_failures(accumulator.metric).items()
        if index in pick_indices
    }


class NestedInterval(NamedTuple):
    """A confidence interval for one candidate's test error. If there is none, `note` gives the cause."""

    center: float = math.nan  # the bias-corrected estimate
    se: float = math.nan
    low: float = math.nan
    high: float = math.nan
    note: str | None = None


def compute_nested_intervals(
    runs: Sequence[CrossValidationRun], splitter: KFold, metric: Metric, level: float
) -> dict[Candidate, NestedInterval]:
    """Return each candidate's interval, from `splitter.repeats` repetitions.

    The method is that of Bates, Hastie and Tibshirani, "Cross-validation: what does it estimate and how well does it do
    it?" (JASA, 2024). docs/cross-validation.md has the formulas.
    """
    if splitter.row_count < 2 * splitter.fold_count:
        raise TooFewRowsForIntervalError(splitter.row_count)
    runs = [run.copy_without_history() for run in runs]
    totals = [np.zeros((4, len(run.grid.candidates))) for run in runs]
    for splits in track_progress(splitter.generate_splits(), splitter.repeats):
        for run, total in zip(runs, totals, strict=True):
            total += _compute_repetition(run, splits, metric)
    k, z = splitter.fold_count, compute_normal_critical_value((1 - level) / 2)
    intervals = {}
    for run, total in zip(runs, totals, strict=True):
        outer_error, inner_error, loss_variance, mse = total / splitter.repeats
        naive_se = np.sqrt(loss_variance / splitter.row_count)
        standard_errors = np.sqrt(np.maximum(mse, 0) * (k - 1) / k).clip(naive_se, naive_se * math.sqrt(k))
        centers = inner_error - (1 + (k - 2) / k) * (inner_error - outer_error)
        for index, candidate in enumerate(run.grid.candidates):
            center, se = float(centers[index]), float(standard_errors[index])
            if index in run.get_failures(metric) or not math.isfinite(center + se):
                note = "no interval, since it is not estimable with two folds left out at once"
                intervals[candidate] = NestedInterval(note=note)
            elif se == 0:
                intervals[candidate] = NestedInterval(note="no interval, since every row has the same loss")
            elif center <= 0:
                intervals[candidate] = NestedInterval(note="no interval, since the fit is too unstable for one")
            else:
                low, high = max(center - z * se, 0), min(center + z * se, metric.max_value)
                intervals[candidate] = NestedInterval(center, se, low, high)
    return intervals


def _compute_repetition(run: CrossValidationRun, splits: Splits, metric: Metric) -> Array:
    """Return (4, candidates): the outer CV error, the inner CV error, the losses' variance, and the estimate's MSE."""
    sizes, row_count = splits.fold_sizes, splits.row_count
    losses, squares = _compute_fold_pair_losses(run, splits, metric)
    fold_means = np.diagonal(losses, axis1=1, axis2=2) / sizes
    inner_errors = (losses.sum(axis=2) - fold_means * sizes) / (row_count - sizes)
    fold_mean_variances = (squares / sizes - fold_means**2) / (sizes - 1)
    outer_error = fold_means @ sizes / row_count
    loss_variance = np.maximum(squares.sum(axis=1) / row_count - outer_error**2, 0) * row_count / (row_count - 1)
    mse = ((inner_errors - fold_means) ** 2 - fold_mean_variances).mean(axis=1)
    return np.array([outer_error, inner_errors.mean(axis=1), loss_variance, mse])


def _compute_fold_pair_losses(run: CrossValidationRun, splits: Splits, metric: Metric) -> tuple[Array, Array]:
    """Return the loss sums (candidates, folds, folds), and the sums of squared losses (candidates, folds).

    The sum at [candidate, i, j] is over fold j, with folds i and j left out of the fit; the squares are for i = j. One
    fit serves both (i, j) and (j, i), so each pair of folds is held out together.
    """
    uses_gram_blocks = metric.is_squared_error and splits.row_count > _MAX_ROWS_TO_PREDICT and not run.has_failed
    pair_rss = run.full_fit.compute_fold_pair_rss(splits) if uses_gram_blocks else None
    first, second = np.triu_indices(splits.fold_count) if pair_rss is None else np.diag_indices(splits.fold_count)
    fold_rows = np.split(splits.order, splits.bounds[1:-1])
    order = np.concatenate([fold_rows[fold] for pair in zip(first, second, strict=True) for fold in {*pair}])
    pair_sizes = splits.fold_sizes[first] + np.where(first == second, 0, splits.fold_sizes[second])
    pair_splits = Splits(splits.row_count, order, np.concatenate([[0], np.cumsum(pair_sizes)]))
    row_folds = np.empty(splits.row_count, np.uint8)
    for fold, rows in enumerate(fold_rows):
        row_folds[rows] = fold

    def sum_losses(batch: PredictionBatch) -> tuple[Array, Array, Array, Array]:
        values = metric.compute_row_values(batch.predictions, run.data.y.values[batch.rows])
        in_first = (row_folds[batch.rows] == first[batch.folds, None]).astype(float)
        return batch.folds, np.vecdot(values, in_first), np.vecdot(values, 1 - in_first), np.vecdot(values, values)

    shape = (len(run.grid.candidates), splits.fold_count, splits.fold_count)
    losses = np.zeros(shape) if pair_rss is None else pair_rss
    squares = np.zeros_like(losses)
    batch_sums = run.map_test_predictions(pair_splits, sum_losses, " of the pairs of folds")
    for pairs, first_sums, second_sums, square_sums in batch_sums:
        losses[:, second[pairs], first[pairs]] += first_sums
        losses[:, first[pairs], second[pairs]] += second_sums
        squares[:, first[pairs], second[pairs]] += square_sums
    return losses, np.diagonal(squares, axis1=1, axis2=2)
