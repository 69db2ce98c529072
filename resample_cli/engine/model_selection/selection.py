"""Model selection: compare the candidates with the best one and with the baseline, and recommend one.

Candidates are compared on their paired losses, since the variation that they share would hide their differences.
docs/choosing.md describes the rules and the tests.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.model_selection.cross_validation import (
    TIE_TOLERANCE,
    Evaluation,
    find_near_best_candidates,
    group_by_model,
)
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.model_selection.runs import CrossValidationRun, list_candidate_runs
from resample_cli.engine.numerics.distributions import compute_normal_critical_value, compute_t_critical_value

SelectionRule: TypeAlias = Literal["auto", "best", "one-se"]

_ALPHA = 0.05  # the family-wise error rate of a run's comparisons
_CANCELLATION_TOLERANCE = 1e-13  # relative to two candidates' variances; a smaller paired variance is rounding error
_DISTINCT_ANGLE = 0.8  # √(2π) / t for t near 3: in Hunter's bound, a test this far from the last adds a whole tail
_FIXED_POINT_ITERATIONS = 6  # each gains a digit of the critical value


class PairedDifference(NamedTuple):
    """A candidate's score minus the best one's, with its simultaneous interval. None marks an impossible test."""

    diff: float = np.nan
    low: float = np.nan
    high: float = np.nan
    clearly_worse: bool | None = None
    beats_baseline: bool | None = None


class PairedComparison:
    """Tests one metric's differences between candidates. `train_scores` has shape (candidates,)."""

    def __init__(self, evaluation: Evaluation, metric_index: int, metric: Metric, train_scores: Array) -> None:
        self.evaluation, self.metric = evaluation, metric
        self.baseline_index = evaluation.find_best_baseline(metric_index, metric)
        self.scores = np.array([score.estimate for score in evaluation.estimates[metric_index]])
        covariance, self.unit_count, self.chance_variance = evaluation.covariances[metric_index]
        self.estimable_indices = np.array(
            [index for index in evaluation.model_indices if np.isfinite(self.scores[index])], int
        )
        variance_sums = np.add.outer(covariance.diagonal(), covariance.diagonal())
        self.variances = variance_sums - 2 * covariance  # (candidates, candidates) of each pair's difference
        self.variances[self.variances < _CANCELLATION_TOLERANCE * variance_sums] = 0
        # The folds' fits share training rows, which at most doubles the variance. For least squares it adds no more
        # than the fits' own variance, which the optimism (test error minus training error) measures.
        self.fit_variances = np.full(len(self.scores), np.inf)
        splits = evaluation.first_splits
        self.is_time_ordered = splits.is_time_ordered
        if self.is_time_ordered:
            self.fit_variances[:] = 0  # no two rows train each other's fits
        elif metric.noise_per_optimism and splits.scored_fraction == 1:
            optimism = np.abs(self.scores - train_scores)
            self.fit_variances = metric.noise_per_optimism(self.scores) * optimism / self.unit_count

    def compare_with(self, best: int) -> dict[int, PairedDifference]:
        """Return each estimable candidate's difference from the candidate at index `best`, by candidate index."""
        differences, baseline_tests = {}, self._test_against_baseline()
        for index, alpha_proportion in self._allocate_alpha(best).items():
            beats_baseline = baseline_tests.get(index)
            if index == best:
                differences[index] = PairedDifference(0.0, 0.0, 0.0, False, beats_baseline)
                continue
            variance = self.variances[index, best]
            variance += np.fmin(variance, self.fit_variances[index] + self.fit_variances[best])
            margin = self._compute_critical_value(index, _ALPHA * alpha_proportion) * math.sqrt(variance)
            diff = float(self.scores[index] - self.scores[best])
            is_worse = self._is_worse(index, best, margin)
            differences[index] = PairedDifference(diff, diff - margin, diff + margin, is_worse, beats_baseline)
        return differences

    def _test_against_baseline(self) -> dict[int, bool | None]:
        """Return whether each candidate beats the baseline, by candidate index.

        A fit to noise loses to the baseline by more than shared training rows add to the variance, so that is not
        inflated. It is doubled for ranks and ratios, where such a fit ties, and in time order, where a drift can favor
        it for long.
        """
        baseline = self.baseline_index
        if baseline is None or not self.metric.shows_skill:
            return {}
        variances = np.maximum(self.variances[baseline], self.chance_variance)
        if self.is_time_ordered or self.metric.aggregation in ("ranks", "ratios", "folds"):
            variances = 2 * variances
        margins = self._compute_critical_value(baseline, _ALPHA / 2) * np.sqrt(variances)
        return {index: self._is_worse(baseline, index, margins[index]) for index in self.estimable_indices.tolist()}

    def _is_worse(self, index: int, reference: int, margin: float) -> bool | None:
        excess_loss = self.metric.sign * (self.scores[index] - self.scores[reference])
        if not np.isfinite(excess_loss + margin) or not self.metric.can_rank_models:
            return None
        return bool(excess_loss > margin + TIE_TOLERANCE * abs(self.scores[reference]))

    def _compute_test_angles(self, reference: int, indices: Array) -> Array:
        """Return arccos of the correlation between consecutive tests of `reference` against each of `indices`.

        The shape is (len(indices) − 1,). An angle of 0 means that two tests are the same.
        """
        current, following = self.variances[reference, indices[:-1]], self.variances[reference, indices[1:]]
        cosines = (current + following - self.variances[indices[:-1], indices[1:]]) / (2 * np.sqrt(current * following))
        # A candidate has no test against itself, and then the cosine is 0 or a rounding error, divided by 0.
        angles: Array = np.arccos(np.where(np.isfinite(cosines), cosines, 0).clip(-1, 1))
        return angles

    def _allocate_alpha(self, best: int) -> dict[int, float]:
        """Return each candidate's proportion of the family-wise error rate, by candidate index.

        The weights are 1, 1/2, 1/3 … from each model's simplest candidate, since the pick depends on the simple ones.
        A candidate that barely differs from the previous one, as on a path of penalties, counts as part of a test.
        """
        candidates, total_weight = self.evaluation.candidates, 0.0
        weights: dict[int, float] = {}
        for indices in group_by_model(candidates, self.estimable_indices.tolist()):
            indices.sort(key=lambda index: candidates[index].complexity)
            complexities = [candidates[index].complexity for index in indices]
            angles = self._compute_test_angles(best, np.array(indices))
            test_fractions = np.append(1, np.minimum(angles / _DISTINCT_ANGLE, 1))
            ranks = test_fractions.cumsum()[[bisect_right(complexities, value) - 1 for value in complexities]]
            weights |= dict(zip(indices, (1 / ranks).tolist(), strict=True))
            total_weight += float((test_fractions / ranks).sum())
        if len(weights) <= 2:
            return dict.fromkeys(weights, 0.5)
        return {index: min(weight / total_weight, 0.5) for index, weight in weights.items()}

    def _compute_critical_value(self, index: int, alpha: float) -> float:
        """Return the t that this candidate exceeds against any other with probability at most `alpha` under the null.

        Neighboring candidates give nearly the same test, so the bound sums the angles between the tests
        (Hunter, 1976; Efron, "The length heuristic for simultaneous hypothesis tests", 1997).
        """
        others = self.estimable_indices[self.variances[index, self.estimable_indices] > 0]
        angles = self._compute_test_angles(index, others)
        tail = alpha
        for _ in range(_FIXED_POINT_ITERATIONS):
            upcrossings = angles.sum() * math.exp(-(compute_normal_critical_value(tail) ** 2) / 2) / (2 * math.pi)
            tail = alpha / (1 + min(upcrossings / tail, len(angles)))  # no test adds more than its own tail
        return compute_t_critical_value(tail, self.unit_count - 1) if self.unit_count >= 2 else np.nan


class ModelSelection(NamedTuple):
    """The outcome of model selection. Candidates are identified by their index in the evaluation."""

    best: list[int]  # the simplest candidate of each model that has the best score; several if models tie
    one_se: list[int]  # the simplest candidate of each model within one standard error of that model's best
    pick: int
    differences: list[dict[int, PairedDifference]]  # by metric, from the best candidate


def select_model(
    evaluation: Evaluation,
    runs: Sequence[CrossValidationRun],
    metrics: Sequence[Metric],
    train_scores: Array,
    rule: SelectionRule,
) -> ModelSelection | None:
    """Select by the first metric, and compare every candidate with the best one in every metric.

    `train_scores` has shape (metrics, candidates). Returns None if no candidate has an estimate.
    """
    selector = CandidateSelector(evaluation, runs, metrics[0], train_scores[0])
    if not selector.estimable_indices:
        return None
    tied = selector.find_near_best(selector.estimable_indices, 0)
    best = selector.find_simplest(tied)
    differences = [
        PairedComparison(evaluation, index, metric, train_scores[index]).compare_with(best)
        for index, metric in enumerate(metrics)
    ]
    one_se = [
        selector.find_simplest(selector.find_near_best(indices, 1))
        for indices in group_by_model(evaluation.candidates, selector.estimable_indices)
    ]
    best_of_each = [selector.find_simplest(indices) for indices in group_by_model(evaluation.candidates, tied)]
    return ModelSelection(best_of_each, one_se, selector.pick_candidate(rule), differences)


class CandidateSelector:
    """Applies a selection rule to the first metric of an evaluation."""

    def __init__(
        self, evaluation: Evaluation, runs: Sequence[CrossValidationRun], metric: Metric, train_scores: Array
    ) -> None:
        self.evaluation, self.metric, self.train_scores = evaluation, metric, train_scores
        self.candidates, self.estimates = evaluation.candidates, evaluation.estimates[0]
        self._candidate_runs = list_candidate_runs(runs)
        self.estimable_indices = [index for index in evaluation.model_indices if self.estimates[index].is_estimable]

    def pick_candidate(self, rule: SelectionRule) -> int:
        """Return the index of the recommended candidate. At least one candidate must be estimable."""
        best = self.find_simplest(self.find_near_best(self.estimable_indices, 0))
        if rule == "best":
            return best
        comparison = PairedComparison(self.evaluation, 0, self.metric, self.train_scores)
        if rule == "one-se":
            differences = comparison.compare_with(best)
            near_best = self.find_near_best(self.estimable_indices, 1)
            return self.find_simplest([index for index in near_best if not differences[index].clearly_worse])
        # The best one's own SE is a cap: an error that one row dominates is always about one paired SE away.
        finalists = self.find_near_best(self._tune_regularization(), 1)
        eligible = [index for index in finalists if self._is_within_paired_se(comparison, index, best)]
        return self.find_simplest(eligible or [best], lambda index: self.candidates[index].structural_complexity)

    def find_near_best(self, indices: Sequence[int], se_count: float) -> list[int]:
        """Return those of `indices` within `se_count` standard errors of the best of them."""
        return find_near_best_candidates(self.estimates, indices, self.metric, se_count)

    def find_simplest(
        self, indices: Sequence[int], get_complexity: Callable[[int], tuple[float, ...]] | None = None
    ) -> int:
        """Return the least complex of `indices`, by parameter count between models. The score breaks each tie."""
        get_complexity = get_complexity or (lambda index: self.candidates[index].complexity)
        simplest = [self._minimize(group, get_complexity) for group in group_by_model(self.candidates, indices)]
        return simplest[0] if len(simplest) == 1 else self._minimize(simplest, self._count_parameters)

    def _minimize(self, indices: Sequence[int], get_key: Callable[[int], tuple[float, ...]]) -> int:
        """Return the index with the lowest key, and the best score among equal keys."""
        keys = list(map(get_key, indices))
        lowest = min(keys)
        return self.find_near_best([index for index, key in zip(indices, keys, strict=True) if key == lowest], 0)[0]

    def _count_parameters(self, index: int) -> tuple[float]:
        run, index_in_grid = self._candidate_runs[index]
        return (run.full_fit.count_parameters(index_in_grid),)

    def _tune_regularization(self) -> list[int]:
        """Return the best candidate of each set that differs only in a regularization parameter."""
        paths: dict[Hashable, list[int]] = {}
        for index in self.estimable_indices:
            paths.setdefault(self.candidates[index].structure, []).append(index)
        return [self.find_simplest(self.find_near_best(path, 0)) for path in paths.values()]

    def _is_within_paired_se(self, comparison: PairedComparison, index: int, best: int) -> bool:
        best_score = self.estimates[best].estimate
        excess_loss = self.metric.sign * (self.estimates[index].estimate - best_score)
        paired_se = np.sqrt(np.nan_to_num(comparison.variances[index, best]))
        return bool(excess_loss <= paired_se + TIE_TOLERANCE * abs(best_score))
