"""Score every candidate on the same splits, and average the scores over repeats.

Candidates are indexed consecutively across all runs, with the baselines first.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.model_selection.accumulators import (
    LossAccumulator,
    MetricAccumulator,
    MetricSummary,
    PredictionObserver,
)
from resample_cli.engine.model_selection.calibration import UNDEFINED_SLOPE_REASON
from resample_cli.engine.model_selection.class_accumulators import (
    AucAccumulator,
    AveragePrecisionAccumulator,
    MacroAucAccumulator,
    RatioAccumulator,
    SlopeAccumulator,
)
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.model_selection.runs import CrossValidationRun, PredictionBatch, list_candidate_runs
from resample_cli.engine.model_selection.user_metrics import UserMetricAccumulator
from resample_cli.engine.models.base import BASELINE_MODEL, Candidate, CandidateGrid, TrainingData
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.kfold import GroupKFold, KFold
from resample_cli.engine.splitters.splits import Splits
from resample_cli.messages.model_selection import (
    INFINITE_DEVIANCE_NOTE,
    UNDEFINED_PRECISION_NOTE,
    describe_zero_probability,
)
from resample_cli.progress import track_progress

TIE_TOLERANCE = 1e-12  # relative; scores this close differ only by rounding


class ScoreEstimate(NamedTuple):
    """One candidate's score in one metric, averaged over repeats. NaN marks a value that is not estimable."""

    estimate: float = np.nan
    pooled: float = np.nan  # the score of all held-out predictions together
    se: float = np.nan
    fold_scores: Array | None = None  # (repeats, folds)
    repeat_scores: Array | None = None  # (repeats,)
    note: str | None = None

    @property
    def is_estimable(self) -> bool:
        """Whether the candidate has a finite score. If not, `note` gives the cause."""
        return bool(np.isfinite(self.estimate))


class ScoreCovariance(NamedTuple):
    """The sampling variation of one metric's estimates, for paired comparisons."""

    covariance: Array  # (candidates, candidates)
    effective_unit_count: float  # independent rows or clusters
    chance_variance: float  # of the score of a model with no skill, or 0 if that is unknown


class Evaluation(NamedTuple):
    """The result of one cross-validation."""

    candidates: list[Candidate]  # the baselines, if there are any, come first
    estimates: list[list[ScoreEstimate]]  # by metric, then candidate
    covariances: list[ScoreCovariance]  # by metric
    first_splits: Splits  # those of the first repeat

    @property
    def model_indices(self) -> range:
        """The indices of the candidates that are not baselines."""
        return range(sum(candidate.model == BASELINE_MODEL for candidate in self.candidates), len(self.candidates))

    def find_best_baseline(self, metric_index: int, metric: Metric) -> int | None:
        """Return the index of the baseline with the best score in this metric, or None if there is no baseline."""
        estimates, baselines = self.estimates[metric_index], range(self.model_indices.start)
        scored = [index for index in baselines if estimates[index].is_estimable]
        return find_near_best_candidates(estimates, scored, metric, 0)[0] if scored else next(iter(baselines), None)


def cross_validate(
    runs: Sequence[CrossValidationRun],
    splitter: Splitter,
    metrics: Sequence[Metric],
    create_observers: Callable[[int, Splits], Sequence[PredictionObserver]] = lambda repeat, splits: (),
    with_standard_errors: bool = True,
) -> Evaluation:
    """Score all candidates of `runs` on every repeat of `splitter`.

    `create_observers(repeat, splits)` returns any further observers of that repeat's held-out predictions.
    """

    def score_repeat(repeat: int, splits: Splits) -> Sequence[MetricSummary]:
        suffix, observers = format_repeat_suffix(repeat, splitter), create_observers(repeat, splits)
        return score_splits(runs, splits, metrics, suffix, observers, with_standard_errors)

    return aggregate_repeats(runs, splitter, metrics, score_repeat)


def aggregate_repeats(
    runs: Sequence[CrossValidationRun],
    splitter: Splitter,
    metrics: Sequence[Metric],
    score_repeat: Callable[[int, Splits], Sequence[MetricSummary]],
) -> Evaluation:
    """Average the repeats of `splitter`. `score_repeat(repeat, splits)` returns a summary for each metric."""
    aggregators = list(map(RepeatAggregator, metrics))
    for repeat, splits in enumerate(track_progress(splitter.generate_splits(), splitter.repeats)):
        if repeat == 0:
            first_splits = splits
        for aggregator, summary in zip(aggregators, score_repeat(repeat, splits), strict=True):
            aggregator.add_repeat(summary)

    def compute_estimates(aggregator: RepeatAggregator) -> list[ScoreEstimate]:
        failures = (_get_failure(run, index, aggregator.metric) for run, index in list_candidate_runs(runs))
        return [aggregator.compute_estimate(index, failure) for index, failure in enumerate(failures)]

    return Evaluation(
        [candidate for run in runs for candidate in run.grid.candidates],
        list(map(compute_estimates, aggregators)),
        [aggregator.compute_covariance() for aggregator in aggregators],
        first_splits,
    )


def _get_failure(run: CrossValidationRun, index: int, metric: Metric) -> str | None:
    if metric.aggregation == "slope" and run.grid.candidates[index].model == BASELINE_MODEL:
        return "a baseline has no calibration slope"
    return run.get_failures(metric).get(index)


class RepeatAggregator:
    """Averages one metric of all candidates over the repeats, as they are added."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.failure_reason: str | None = None
        self._repeat_scores: list[Array] = []  # (3, candidates) each: the estimate, the pooled score and the SE
        self._fold_scores: list[Array] = []  # (candidates, folds) each
        self._covariance_sum: Array | float = 0.0

    def add_repeat(self, summary: MetricSummary) -> None:
        """Add the scores of one repeat."""
        scores = summary.compute_scores()
        self._test_fraction = summary.splits.scored_fraction
        self._unit_count, self._chance_variance = summary.effective_unit_count, summary.chance_variance
        self.failure_reason = self.failure_reason or summary.failure_reason
        self._repeat_scores.append(np.array([scores.estimate, scores.pooled, scores.se]))
        if scores.fold_scores is not None:
            self._fold_scores.append(scores.fold_scores)
        self._covariance_sum = self._covariance_sum + scores.covariance

    def compute_covariance(self) -> ScoreCovariance:
        """Return the mean covariance. Repeats shrink it only as far as they bring new rows into the test sets."""
        repeat_count = len(self._repeat_scores)
        # The expected number of distinct test rows in all repeats, relative to that in one.
        gain = (1 - (1 - self._test_fraction) ** repeat_count) / self._test_fraction
        covariance = np.asarray(self._covariance_sum / repeat_count / gain)
        return ScoreCovariance(covariance, self._unit_count * gain, self._chance_variance / gain)

    def compute_estimate(self, index: int, failure: str | None) -> ScoreEstimate:
        """Return the estimate of the candidate at `index`. `failure` is the reason that a fit of it failed, if any."""
        estimates, pooled, standard_errors = np.array([scores[:, index] for scores in self._repeat_scores]).T
        if self.failure_reason or failure or not np.isfinite(estimates).all():
            return ScoreEstimate(note=self.failure_reason or failure or _explain_missing_score(self.metric))
        folds = np.array([scores[index] for scores in self._fold_scores]) if self._fold_scores else None
        note = None
        if self.metric.aggregation == "ranks" and folds is not None and (nan_count := np.isnan(folds).sum()):
            note = (
                f"{nan_count:,} of {folds.size:,} folds have one class and no {self.metric.display_name}, "
                "so this is the mean of the others"
            )
        elif np.isnan(standard_errors).any():
            note = "too few independent rows, groups or times are held out for a standard error"
        return ScoreEstimate(estimates.mean(), pooled.mean(), standard_errors.mean(), folds, estimates, note)


def _explain_missing_score(metric: Metric) -> str:
    """Return why `metric` is not finite although every fit succeeded."""
    if metric.aggregation == "folds":
        return f"{metric.name} is not finite in some fold"
    if metric.name == "precision":
        return UNDEFINED_PRECISION_NOTE
    if metric.name == "mape":
        return "a held-out response is 0, and the MAPE divides by it"
    if metric.aggregation == "slope":
        return UNDEFINED_SLOPE_REASON
    if metric.higher_is_better:
        return f"the held-out rows all have the same response, so they have no {metric.display_name}"
    if metric.is_classification:
        return describe_zero_probability(metric.display_name)
    if metric.is_likelihood:
        return INFINITE_DEVIANCE_NOTE
    return "its errors are too large to hold in a floating-point number"


def score_splits(
    runs: Sequence[CrossValidationRun],
    splits: Splits,
    metrics: Sequence[Metric],
    suffix: str = "",
    observers: Sequence[PredictionObserver] = (),
    with_standard_errors: bool = True,
) -> list[MetricAccumulator]:
    """Return an accumulator for each metric, which has observed one repeat. `suffix` names that in messages."""
    slices, runs = get_candidate_slices(runs), [run.align_with_splits(splits) for run in runs]
    data = runs[0].data._replace(weights=splits.copies.test_counts) if splits.copies else runs[0].data
    buffered_count = slices[-1].start if with_standard_errors else None
    accumulators = [create_accumulator(metric, data, splits, slices[-1].stop, buffered_count) for metric in metrics]
    if computable := [accumulator for accumulator in accumulators if not accumulator.failure_reason]:
        notify_observers([*computable, *observers], runs, splits, suffix)
    return accumulators


def compute_training_scores(runs: Sequence[CrossValidationRun], metrics: Sequence[Metric]) -> Array:
    """Return the full fits' scores on their training rows, of shape (metrics, candidates)."""
    data, slices = runs[0].data, get_candidate_slices(runs)
    rows = np.sort(np.arange(data.row_count)[runs[0].rows])
    single_fold = Splits(data.row_count, rows, np.array([0, len(rows)]), train_sets=[rows])
    accumulators = [create_accumulator(metric, data, single_fold, slices[-1].stop, None) for metric in metrics]
    for run, candidates in zip(runs, slices, strict=True):
        rss = run.full_fit.compute_training_rss()
        pending = [
            accumulator
            for accumulator in accumulators
            if rss is None or not accumulator.set_squared_errors(rss, candidates)
        ]
        if pending and not run.has_failed:
            for commit in run.map_training_predictions(partial(_broadcast_batch, pending, candidates)):
                commit()
    scores = np.array([accumulator.compute_scores().estimate for accumulator in accumulators])
    return mask_failed_candidates(scores, runs)


def create_accumulator(
    metric: Metric, data: TrainingData, splits: Splits, candidate_count: int, buffered_count: int | None
) -> MetricAccumulator:
    """Return an empty accumulator that suits `metric`. See `LossAccumulator` for `buffered_count`."""
    if metric.aggregation == "folds":
        return UserMetricAccumulator(metric, data, splits, candidate_count, buffered_count is not None)
    if metric.name == "average-precision":
        return AveragePrecisionAccumulator(metric, data, splits, candidate_count)
    if metric.aggregation == "ranks":
        auc_class = MacroAucAccumulator if len(data.y.levels) > 2 else AucAccumulator
        return auc_class(metric, data, splits, candidate_count)
    if metric.aggregation == "slope":
        return SlopeAccumulator(metric, data, splits, candidate_count)
    if metric.aggregation == "ratios":
        return RatioAccumulator(metric, data, splits, candidate_count)
    return LossAccumulator(metric, data, splits, candidate_count, buffered_count)


def notify_observers(
    observers: Sequence[PredictionObserver], runs: Sequence[CrossValidationRun], splits: Splits, suffix: str = ""
) -> None:
    """Pass every held-out prediction of each run, in order, to all `observers`."""
    for run, candidates in track_progress(zip(runs, get_candidate_slices(runs), strict=True), len(runs)):
        for commit in run.map_test_predictions(splits, partial(_broadcast_batch, observers, candidates), suffix):
            commit()


def _broadcast_batch(
    observers: Sequence[PredictionObserver], candidates: slice, batch: PredictionBatch
) -> Callable[[], None]:
    """Pass `batch` to each observer, and return one callback that commits all their updates."""
    commits = [observer.observe_batch(batch, candidates) for observer in observers]

    def commit_all() -> None:
        for commit in filter(None, commits):
            commit()

    return commit_all


def mask_failed_candidates(scores: Array, runs: Sequence[CrossValidationRun]) -> Array:
    """Set `scores`, of shape (metrics, candidates), to NaN in place where the full fit failed, and return it."""
    for run, candidates in zip(runs, get_candidate_slices(runs), strict=True):
        scores[:, candidates][:, list(run.full_fit.failure_reasons)] = np.nan
    return scores


def get_candidate_slices(runs: Sequence[CrossValidationRun]) -> list[slice]:
    """Return the slice of all candidates that belongs to each run."""
    bounds = accumulate((len(run.grid.candidates) for run in runs), initial=0)
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def compare_with_grouped_folds(
    data: TrainingData, grids: Sequence[CandidateGrid], metric: Metric, seed: int, rows: Array, groups: Column
) -> tuple[float, float]:
    """Return the best score on random folds of `rows`, and that candidate's on folds that keep `groups` together."""
    runs = [CrossValidationRun(data.restrict_to_rows(rows), grid) for grid in grids]
    fold_count = min(KFold.fold_count, len(groups.levels))

    def compute_estimates(splitter: Splitter) -> list[ScoreEstimate]:
        copies = [run.copy_without_history() for run in runs]
        return cross_validate(copies, splitter, [metric], with_standard_errors=False).estimates[0]

    random_folds = KFold(row_count=len(rows), seed=seed, fold_count=fold_count)
    grouped_folds = GroupKFold(row_count=len(rows), seed=seed, fold_count=fold_count, groups=groups)
    random_estimates, grouped_estimates = compute_estimates(random_folds), compute_estimates(grouped_folds)
    if not (estimable := [index for index, estimate in enumerate(random_estimates) if estimate.is_estimable]):
        return np.nan, np.nan
    best = find_near_best_candidates(random_estimates, estimable, metric, 0)[0]
    return random_estimates[best].estimate, grouped_estimates[best].estimate


def format_repeat_suffix(repeat: int, splitter: Splitter) -> str:
    """Return what follows a fold's name in a message, such as ' of repeat 2'; empty if there is one repeat."""
    return f" of repeat {repeat + 1}" if splitter.repeats > 1 else ""


def find_near_best_candidates(
    estimates: Sequence[ScoreEstimate], indices: Sequence[int], metric: Metric, se_count: float
) -> list[int]:
    """Return those of `indices` within `se_count` standard errors of the best of them. With 0, those that tie."""
    best = min((estimates[index] for index in indices), key=lambda score: metric.sign * score.estimate)
    margin = se_count * np.nan_to_num(best.se) + TIE_TOLERANCE * abs(best.estimate)
    return [index for index in indices if metric.sign * (estimates[index].estimate - best.estimate) <= margin]


def group_by_model(candidates: Sequence[Candidate], indices: Sequence[int]) -> list[list[int]]:
    """Group the candidate `indices` by model name, in order of first appearance."""
    groups: dict[str, list[int]] = {}
    for index in indices:
        groups.setdefault(candidates[index].model, []).append(index)
    return list(groups.values())
