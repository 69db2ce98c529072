"""Bootstrap estimates of the test score of the procedure "select a candidate, then fit it".

They are the optimism correction (Efron, 1983; Harrell, Lee and Mark, 1996) and the .632+ estimator (Efron and
Tibshirani, 1997). docs/holdout.md has the formulas.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.design_matrix.imputation import impute_training_means, refit_means
from resample_cli.engine.model_selection.cross_validation import create_accumulator
from resample_cli.engine.model_selection.metrics import METRICS, Metric
from resample_cli.engine.model_selection.runs import CrossValidationRun, PredictionBatch
from resample_cli.engine.models.base import Candidate, Predictions, TrainingData
from resample_cli.engine.models.glm.fit import GlmFit
from resample_cli.engine.models.linear.least_squares import LinearFit
from resample_cli.engine.models.refits import predict_from_resamples, predict_other_rows
from resample_cli.engine.numerics.chunks import split_for_cache, split_range, split_rows
from resample_cli.engine.sampling.batches import draw_batch
from resample_cli.engine.sampling.design import build_sampling_design
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import DataError, format_count
from resample_cli.progress import track_progress

_OUT_OF_BAG_WEIGHT = 0.632
_MAX_FAILED_PROPORTION = 0.1  # the replicates that remain are the easier ones
_MIN_LOSS_RATIO = 1 / 3  # of the training loss to the out-of-bag loss; least squares is there at p = 0.28 n
_NOTED_SATURATION, _MAX_SATURATION = 0.15, 0.25  # coefficients per row; at 0.2, the .632+ MSE is 11% too high
_LOCAL_PARAMETERS = {"neighbors", "trees"}  # those of the models that can interpolate, whatever the number of columns
_MAX_PAIR_COUNT, _MIN_SHIFT_COUNT = 100_000, 2  # for the no-information score


class BootstrapEstimate(NamedTuple):
    """One method's estimate in one metric. If there is none, `note` gives the cause."""

    estimate: float = math.nan
    mc_se: float = math.nan  # the Monte Carlo error
    replicate_count: int = 0  # of those that have a score
    note: str | None = None


class ValidationScores(NamedTuple):
    """The two estimates of one metric, and the scores from which they follow."""

    corrected: BootstrapEstimate
    plus_632: BootstrapEstimate
    apparent: float  # of the full fit, on its training rows
    out_of_bag: float
    no_information: float


class ScoredSet(NamedTuple):
    """Rows on which one fit is scored."""

    predictions: Predictions  # of one candidate and one fold, for every row of the data
    rows: Array
    weights: Array  # (rows,)
    predicted_rows: Array  # (rows,) the row whose prediction is paired with each response


def score_sets(metric: Metric, data: TrainingData, sets: Sequence[ScoredSet]) -> Array:
    """Return the (sets,) scores. The sets are stacked, so that each is a fold of one accumulator."""
    if metric.aggregation == "slope" and len(sets) > 1:  # its accumulator pools the folds
        return np.concatenate([score_sets(metric, data, [scored]) for scored in sets])
    bounds = np.cumsum([0, *(len(scored.rows) for scored in sets)])
    # Every row follows once more, since an AUC's accumulator requires both classes outside a fold.
    rows = np.concatenate([*(scored.rows for scored in sets), np.arange(data.row_count)])
    weights = np.concatenate([*(scored.weights for scored in sets), np.ones(data.row_count)])
    splits = Splits(len(rows), np.arange(bounds[-1]), bounds)
    accumulator = create_accumulator(metric, TrainingData(data.y.take(rows), (), weights=weights), splits, 1, None)
    if accumulator.failure_reason:
        return np.full(len(sets), np.nan)
    for fold, scored in enumerate(sets):
        predictions = _take_predictions(scored.predictions, scored.predicted_rows)
        batch = PredictionBatch(np.array([fold]), splits.order[None, bounds[fold] : bounds[fold + 1]], predictions)
        if commit := accumulator.observe_batch(batch, slice(0, 1)):
            commit()
    scores = accumulator.compute_scores()
    return scores.estimate if len(sets) == 1 or scores.fold_scores is None else scores.fold_scores[0]


def _take_predictions(predictions: Predictions, rows: Array) -> Predictions:
    arrays = {name: value for name, value in predictions._asdict().items() if isinstance(value, np.ndarray)}
    return predictions._replace(**{name: value.take(rows, axis=-1) for name, value in arrays.items()})  # type: ignore[arg-type]


class BootstrapValidator:
    """Validates `pick`, a candidate of `runs`. `select_candidate` repeats its selection on the rows of a resample."""

    def __init__(
        self,
        runs: Sequence[CrossValidationRun],
        pick: Candidate,
        select_candidate: Callable[[Array], Candidate],
        metrics: Sequence[Metric],
    ) -> None:
        self.data, self.pick, self.select_candidate = runs[0].data, pick, select_candidate
        self.candidate_runs = {
            candidate: (run, index) for run in runs for index, candidate in enumerate(run.grid.candidates)
        }
        self.weights = np.ones(self.data.row_count) if self.data.weights is None else self.data.weights
        self.selection_counts: Counter[Candidate] = Counter()
        self.failure_reason: str | None = None  # of the first replicate that failed
        self._likelihood_failure: str | None = None
        self._full_predictions = self._predict_all_rows(pick, None)
        has_probabilities = all(not run.grid.is_user_code for run in runs)
        loss_name = "mse" if not self.data.y.levels else "brier" if has_probabilities else "error"
        self._loss = METRICS[loss_name]  # which shows whether the model interpolates
        self.metrics, self._scored_metrics = metrics, list(dict.fromkeys([*metrics, self._loss]))

    def compute_scores(
        self, replicate_count: int, seed: int, strata: Column | None, groups: Column | None
    ) -> list[ValidationScores]:
        """Return the estimates for each of `metrics`, from resamples of rows or `groups` within any `strata`."""
        rng = np.random.default_rng(seed)
        chunks = [self._score_resamples(counts) for counts in self._draw_counts(rng, replicate_count, strata, groups)]
        replicates = dict(zip(self._scored_metrics, np.concatenate(chunks, axis=-1), strict=True))
        interpolation_note = self._describe_interpolation(replicates[self._loss], groups)
        return [self._summarize(metric, replicates[metric], interpolation_note, rng) for metric in self.metrics]

    def _check_saturation(self, plus_632: BootstrapEstimate) -> BootstrapEstimate:
        """Annotate or withhold .632+: the error of an unpenalized fit diverges as its columns near the drawn rows."""
        (run, index), row_count = self.candidate_runs[self.pick], self.data.row_count
        count = run.full_fit.count_parameters(index) if isinstance(run.full_fit, LinearFit | GlmFit) else 0
        if plus_632.note or not _NOTED_SATURATION * row_count < count < math.inf:
            return plus_632
        note = (
            f"a resample has about {_OUT_OF_BAG_WEIGHT * row_count:,.0f} distinct rows for {count:,.0f} coefficients, "
            "so its out-of-bag score is too unfavorable"
        )
        return BootstrapEstimate(note=note) if count > _MAX_SATURATION * row_count else plus_632._replace(note=note)

    def _draw_counts(
        self, rng: np.random.Generator, replicate_count: int, strata: Column | None, groups: Column | None
    ) -> Iterator[Array]:
        """Yield the (replicates, rows) number of draws of each row, in chunks."""
        order, design = build_sampling_design(self.data.row_count, strata, groups, None)
        chunks = split_for_cache(replicate_count, self.data.row_count * max(len(self.data.y.levels), 2))
        if len(self.candidate_runs) > 1:
            chunks = split_range(replicate_count, 1)  # so that the progress moves with each selection
        for chunk in track_progress(chunks, len(chunks)):
            counts = np.empty((chunk.stop - chunk.start, self.data.row_count))
            counts[:, order] = draw_batch(design, rng, len(counts)).row_counts
            yield counts

    def _score_resamples(self, counts: Array) -> Array:
        """Return (metrics, 4, replicates): the scores on the resample, on all rows and out of bag, and its weight."""
        all_rows, sets, positions = np.arange(self.data.row_count), [], []
        for replicate, predictions in enumerate(self._predict_resamples(counts)):
            drawn, undrawn = np.flatnonzero(counts[replicate]), np.flatnonzero(counts[replicate] == 0)
            row_sets = [(drawn, counts[replicate, drawn]), (all_rows, 1), (undrawn, 1)]
            for kind, (rows, copies) in enumerate(row_sets):
                if predictions is not None and len(rows):
                    sets.append(ScoredSet(predictions, rows, self.weights[rows] * copies, rows))
                    positions.append((kind, replicate))
        scores = np.full((len(self._scored_metrics), 4, len(counts)), np.nan)
        scores[:, 3] = (counts == 0) @ self.weights
        for metric_scores, metric in zip(scores, self._scored_metrics if sets else (), strict=False):
            metric_scores[tuple(np.transpose(positions))] = score_sets(metric, self.data, sets)
        return scores

    def _predict_resamples(self, counts: Array) -> Iterator[Predictions | None]:
        """Yield each resample's predictions of all rows, or None if its selection or its fit failed."""
        is_single = len(self.candidate_runs) == 1
        refits = predict_from_resamples(self.candidate_runs[self.pick][0].full_fit, counts) if is_single else None
        for replicate, row_counts in enumerate(counts):
            if refits and refits[0][replicate]:
                yield refits[1].select(slice(0, 1), np.array([replicate]))
                continue
            rows = np.repeat(np.arange(len(row_counts)), row_counts.astype(int))
            try:
                candidate = self.pick if is_single else self.select_candidate(rows)
                self.selection_counts[candidate] += 1
                yield self._predict_all_rows(candidate, rows)
            except DataError as error:
                self.failure_reason = self.failure_reason or str(error).rstrip(".")
                yield None

    def _predict_all_rows(self, candidate: Candidate, train_rows: Array | None) -> Predictions:
        """Predict every row by a fit to `train_rows`, or else by the full fit. Raise a `DataError` if it fails."""
        run, index = self.candidate_runs[candidate]
        fit, data = run.full_fit, self.data
        with run.locate_errors():
            if train_rows is not None:
                sample = data.restrict_to_rows(train_rows)
                sample = sample._replace(predictors=refit_means(sample.predictors, sample.all_rows, sample.weights))
                predictors = impute_training_means(sample.predictors, sample.all_rows, sample.weights, data.predictors)
                fit, data = run.grid.fit(sample, sample.all_rows), data._replace(predictors=predictors)
            chunks = [
                predict_other_rows(fit, data.column_set, np.asarray(rows)).select(
                    slice(index, index + 1), np.array([0])
                )
                for rows in split_rows(np.arange(data.row_count)[None], fit.floats_per_row)
                if index not in fit.failure_reasons
            ]
        if index in fit.failure_reasons:
            raise DataError(fit.failure_reasons[index])
        self._likelihood_failure = self._likelihood_failure or fit.infinite_loss_reasons.get(index)
        names = [name for name, value in chunks[0]._asdict().items() if isinstance(value, np.ndarray)]
        arrays = {name: np.concatenate([getattr(chunk, name) for chunk in chunks], axis=-1) for name in names}
        return chunks[0]._replace(**arrays)  # type: ignore[arg-type]

    def _describe_interpolation(self, loss_replicates: Array, groups: Column | None) -> str | None:
        """Return why the optimism correction fails: it scores each refit on rows of which 63% trained it."""
        selected = [self.pick, *self.selection_counts]
        local_models = [entry.model for entry in selected if _LOCAL_PARAMETERS.intersection(dict(entry.parameters))]
        consequence = "so the optimism correction would be too favorable"
        if local_models:
            return f"{local_models[0]} can interpolate its training rows, {consequence}"
        training_losses, _, out_of_bag_losses, _ = loss_replicates[:, np.isfinite(loss_replicates).all(axis=0)]
        ratio = training_losses.sum() / out_of_bag_losses.sum()
        is_exact = out_of_bag_losses.sum() <= np.finfo(float).eps * self.data.y.values.var()
        if is_exact or not ratio < _MIN_LOSS_RATIO:
            return None
        cause = "generalizes poorly to other groups" if groups else "nearly interpolates its training rows"
        return (
            f"the model {cause} (in the resamples, the training "
            f"{self._loss.display_name} is {ratio:.0%} of the out-of-bag one), so the optimism correction is unreliable"
        )

    def _score_without_information(self, metric: Metric, order: Array) -> float:
        """Return the full fit's mean score when each response gets the prediction 1, 2, … rows before it in `order`.

        The shifts up to the row count cover every pair of rows. A large table takes only the first few.
        """
        shift_count = min(max(_MAX_PAIR_COUNT // len(order), _MIN_SHIFT_COUNT), len(order))
        sets = [
            ScoredSet(self._full_predictions, order, self.weights[order] * self.weights[rows], rows)
            for rows in (np.roll(order, shift) for shift in range(1, shift_count + 1))
        ]
        return float(np.average(score_sets(metric, self.data, sets), weights=[scored.weights.sum() for scored in sets]))

    def _summarize(
        self, metric: Metric, replicates: Array, interpolation_note: str | None, rng: np.random.Generator
    ) -> ValidationScores:
        row_count, (training, on_all_rows, out_of_bag, out_of_bag_weights) = self.data.row_count, replicates
        rows = np.arange(row_count)
        [apparent] = score_sets(metric, self.data, [ScoredSet(self._full_predictions, rows, self.weights, rows)])
        no_information = self._score_without_information(metric, rng.permutation(row_count))
        optimism = self._average(metric, training - on_all_rows, np.ones(len(training)))
        corrected = optimism._replace(estimate=apparent - optimism.estimate)
        if interpolation_note:
            corrected = BootstrapEstimate(note=interpolation_note)
        held_out = self._average(metric, out_of_bag, out_of_bag_weights)
        sign = metric.sign if metric.can_rank_models else -1  # overfitting lowers a calibration slope
        loss, weight = compute_632_plus(sign * apparent, sign * held_out.estimate, sign * no_information)
        plus_632 = self._check_saturation(held_out._replace(estimate=sign * loss, mc_se=weight * held_out.mc_se))
        return ValidationScores(corrected, plus_632, apparent, held_out.estimate, no_information)

    def _average(self, metric: Metric, scores: Array, weights: Array) -> BootstrapEstimate:
        """Return the weighted mean of the replicates' `scores`, unless too many of them are undefined."""
        if metric.is_likelihood and self._likelihood_failure:
            return BootstrapEstimate(note=f"in a resample, {self._likelihood_failure}")
        if np.isinf(scores).any():
            return BootstrapEstimate(note=f"the {metric.display_name} is infinite in a resample")
        is_scored = ~np.isnan(scores)
        if (count := int(is_scored.sum())) < (1 - _MAX_FAILED_PROPORTION) * len(scores):
            cause = self.failure_reason or "too few rows, or rows of a class, are drawn or left out"
            failed = f"{len(scores) - count:,} of {format_count(len(scores), 'resample')}"
            return BootstrapEstimate(note=f"{failed} have no {metric.display_name}: {cause}")
        scores, proportions = scores[is_scored], weights[is_scored] / weights[is_scored].sum()
        mean = float(proportions @ scores)
        return BootstrapEstimate(mean, float(np.linalg.norm(proportions * (scores - mean))), count)


def compute_632_plus(apparent: float, out_of_bag: float, no_information: float) -> tuple[float, float]:
    """Return the .632+ estimate from three losses (Efron and Tibshirani, 1997, equation 32), and its weight."""
    capped = min(out_of_bag, no_information)
    overfitting_rate = (capped - apparent) / (no_information - apparent) if capped > apparent else 0
    weight = _OUT_OF_BAG_WEIGHT / (1 - (1 - _OUT_OF_BAG_WEIGHT) * overfitting_rate)
    estimate_632 = apparent + _OUT_OF_BAG_WEIGHT * (out_of_bag - apparent)
    return estimate_632 + (weight - _OUT_OF_BAG_WEIGHT) * (capped - apparent), weight
