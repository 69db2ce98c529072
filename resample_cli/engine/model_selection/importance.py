"""Permutation importance on held-out rows (Breiman, 2001; Fisher, Rudin and Dominici, 2019)."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.design_matrix.imputation import impute_training_means
from resample_cli.engine.model_selection.accumulators import MetricAccumulator
from resample_cli.engine.model_selection.contrasts import compute_loss_contrast
from resample_cli.engine.model_selection.cross_validation import TIE_TOLERANCE, RepeatAggregator, create_accumulator
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.model_selection.runs import CrossValidationRun, PredictionBatch
from resample_cli.engine.models.base import FittedModel, Predictions
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.splits import Splits
from resample_cli.parallel import parallel_map
from resample_cli.progress import track_progress

_MAX_PERMUTATIONS, _TARGET_PERMUTED_ROWS = 5, 100_000
_MIN_CHUNK_ROWS = 2048  # with fewer, the overhead of a call exceeds its arithmetic

# From rows and their donors to the predictors at those rows when some columns have the donors' values.
PredictorFunction: TypeAlias = Callable[[Array, Array], Column]


class PermutedSet(NamedTuple):
    """The predictors that change when a set of the table's columns is permuted, by predictor index."""

    moved: Sequence[int]  # those that depend on the set alone, and so take the donor's value
    recomputed: dict[int, PredictorFunction]  # those that also depend on other columns


class Importance(NamedTuple):
    """The rise in held-out loss when a set is permuted. For a value that is NaN, `note` gives the cause."""

    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    note: str | None = None


def count_permutations(row_count: int, repeat_count: int) -> int:
    """Return the number of permutations of each fold. On many rows, one has a small Monte Carlo error."""
    return min(math.ceil(_TARGET_PERMUTED_ROWS / (row_count * repeat_count)), _MAX_PERMUTATIONS)


def draw_donors(rng: np.random.Generator, clusters: Array, weights: Array) -> Array:
    """Return for each row the index of the row whose values it takes. All arrays have shape (rows,).

    The clusters are laid around a circle in random order, each row on an arc as long as its weight, and the donor is
    the opposite row. So it is drawn by weight, and is of another cluster unless one has over half of the weight.
    """
    order = rng.permutation(len(clusters))
    order = order[np.argsort(rng.permutation(clusters.max() + 1)[clusters[order]], kind="stable")]
    ends = weights[order].cumsum()
    donors = np.empty_like(order)
    donors[order] = order[ends.searchsorted((ends - weights[order] / 2 + ends[-1] / 2) % ends[-1], side="right")]
    return donors


class PermutationImportance:
    """Scores one candidate of `run` with each of `sets` permuted within the test rows of each fold.

    Each set has an accumulator, whose variants are the unpermuted rows and then each permutation.
    """

    def __init__(
        self, run: CrossValidationRun, candidate_index: int, metric: Metric, sets: Sequence[PermutedSet], seed: int
    ) -> None:
        self.run, self.candidate_index, self.metric, self.sets, self.seed = run, candidate_index, metric, sets, seed

    def compute_importances(self, splitter: Splitter, level: float) -> list[Importance]:
        """Return the importance of each set. The intervals exclude 0 by chance with probability 1 − `level` in all."""
        data = self.run.data
        self._permutation_count = count = count_permutations(data.row_count, splitter.repeats)
        self._is_varying = np.zeros(len(self.sets), bool)
        aggregators = [RepeatAggregator(self.metric) for _ in self.sets]
        for repeat, splits in enumerate(track_progress(splitter.generate_splits(), splitter.repeats)):
            accumulators = [create_accumulator(self.metric, data, splits, count + 1, 0) for _ in self.sets]
            score_fold = partial(self._score_fold, accumulators, splits, repeat)
            folds = parallel_map(score_fold, range(splits.fold_count), self.run.is_threaded)
            for failure, commits in track_progress(folds, splits.fold_count):
                if failure:
                    return [Importance(note=failure)] * len(self.sets)
                for commit in filter(None, commits):
                    commit()
            for aggregator, accumulator in zip(aggregators, accumulators, strict=True):
                aggregator.add_repeat(accumulator)
        coefficients, tail = np.append(-1, np.full(count, 1 / count)), (1 - level) / max(len(self.sets), 2)
        contrasts = [compute_loss_contrast(aggregator, coefficients, tail) for aggregator in aggregators]
        finite_estimates = [abs(estimate) for estimate, _ in contrasts if math.isfinite(estimate)]
        rounding_error = TIE_TOLERANCE * max(finite_estimates, default=0)
        return [
            _build_interval(estimate, margin and margin + rounding_error)
            if is_varying
            else Importance(note="it is constant within each test set, so a permutation changes nothing")
            for (estimate, margin), is_varying in zip(contrasts, self._is_varying, strict=True)
        ]

    def _score_fold(
        self, accumulators: Sequence[MetricAccumulator], splits: Splits, repeat: int, fold: int
    ) -> tuple[str | None, list[Callable[[], None] | None]]:
        """Return the reason why the fold's fit failed, or else the accumulators' callbacks for its test rows."""
        folds, count, commits = np.array([fold]), self._permutation_count, []
        [test_rows] = splits.get_test_rows(folds)
        donors = self._draw_fold_donors(splits, test_rows, np.random.default_rng([self.seed, repeat, fold]))
        with self.run.locate_errors(splits, fold):
            fit = self.run.refit_fold(splits, fold)
            if failure := fit.failure_reasons.get(self.candidate_index):
                return failure, []
            predictors = fit.data.predictors
            for index, permuted in enumerate(self.sets):
                values = (
                    predictors[predictor].values[test_rows] for predictor in [*permuted.moved, *permuted.recomputed]
                )
                if not self._is_varying[index] and any(map(np.ptp, values)):
                    self._is_varying[index] = True
            for chunk in split_for_cache(len(test_rows), fit.floats_per_row * count, _MIN_CHUNK_ROWS):
                rows, donor_rows = test_rows[chunk], donors[:, chunk].ravel()
                tiled_rows = np.tile(rows, count)
                unpermuted = [column.take(tiled_rows) for column in predictors]
                reference = self._predict_variants(fit, unpermuted, 1, len(rows))
                for permuted, accumulator in zip(self.sets, accumulators, strict=True):
                    columns = list(unpermuted)
                    for index in permuted.moved:
                        columns[index] = predictors[index].take(donor_rows)
                    for index, compute_predictor in permuted.recomputed.items():
                        column = compute_predictor(tiled_rows, donor_rows)
                        [columns[index]] = impute_training_means(
                            [predictors[index]], fit.rows, fit.data.weights, [column]
                        )
                    variants = _join_variants(reference, self._predict_variants(fit, columns, count, len(rows)))
                    batch = PredictionBatch(folds, rows[None], variants)
                    commits.append(accumulator.observe_batch(batch, slice(0, count + 1)))
        return None, commits

    def _draw_fold_donors(self, splits: Splits, test_rows: Array, rng: np.random.Generator) -> Array:
        """Return (permutations, test rows) row indices. Only test rows donate: the fit has seen the others' values."""
        has_groups = splits.clusters is not None and not splits.is_time_ordered
        clusters = (
            splits.clusters[test_rows] if splits.clusters is not None and has_groups else np.zeros_like(test_rows)
        )
        weights = np.ones(len(test_rows)) if self.run.data.weights is None else self.run.data.weights[test_rows]
        return np.array([test_rows[draw_donors(rng, clusters, weights)] for _ in range(self._permutation_count)])

    def _predict_variants(
        self, fit: FittedModel, predictors: Sequence[Column], variant_count: int, row_count: int
    ) -> Predictions:
        """Predict consecutive blocks of `row_count` rows, and return the blocks as the candidates of one fold."""
        predictions = fit.apply_threshold(fit.predict(predictors, np.arange(variant_count * row_count)[None]))

        def reshape(array: Array) -> Array:
            return array[..., self.candidate_index, 0, :].reshape(*array.shape[:-3], variant_count, 1, row_count)

        return _map_arrays(reshape, predictions)


def _map_arrays(function: Callable[..., Array], *predictions: Predictions) -> Predictions:
    """Return the predictions in which each array is `function` of the corresponding arrays of `predictions`."""
    arrays = {
        name: function(*(getattr(part, name) for part in predictions))
        for name, value in predictions[0]._asdict().items()
        if isinstance(value, np.ndarray)
    }
    return predictions[0]._replace(**arrays)  # type: ignore[arg-type]


def _join_variants(first: Predictions, second: Predictions) -> Predictions:
    return _map_arrays(lambda *arrays: np.concatenate(arrays, axis=-3), first, second)


def _build_interval(estimate: float, margin: float) -> Importance:
    """Widen `margin`, which counts only the test rows' noise, for that of the fits and the donors.

    An importance is about the product of an effect in the training rows and the same effect in the test rows. So its
    standard error is up to twice the test rows' alone, and it is nearly normal on the scale of its square root. There
    the interval is √estimate ± margin / √estimate, which excludes 0 exactly when estimate > margin.
    """
    if not math.isfinite(estimate):
        return Importance(note="the score of the permuted rows is not finite")
    if math.isnan(margin):
        return Importance(estimate, note="too few independent rows, groups or times are held out for an interval")
    if estimate <= margin:
        return Importance(estimate, estimate - margin, estimate + 3 * margin)
    ratio = margin / estimate
    return Importance(estimate, estimate * (1 - ratio) ** 2, estimate * (1 + ratio) ** 2)
