"""One comparison: the tests of one group and arm that use the same rows, and so share their permutations."""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, apply_frequencies, count_copies
from resample_cli.engine.design_matrix.fit_warnings import FitWarning
from resample_cli.engine.numerics.chunks import split_range
from resample_cli.engine.numerics.linalg import estimate_medians
from resample_cli.engine.permutation.p_values import NullDistribution
from resample_cli.engine.permutation.results import PermutationResult
from resample_cli.engine.permutation.samplers import AssignmentSampler, PermutationSampler
from resample_cli.engine.permutation.test_statistics.base import TestStatistic
from resample_cli.engine.permutation.test_statistics.corrections import is_sparse
from resample_cli.engine.permutation.test_statistics.correlation import StudentizedCorrelation
from resample_cli.engine.permutation.test_statistics.selection import select_difference_tests
from resample_cli.engine.permutation.units import PermutationDesign, PermutationUnits
from resample_cli.engine.sampling.arms import ArmResult, Contrast
from resample_cli.engine.statistics.base import Statistic, Term
from resample_cli.engine.statistics.moments import Correlation, MomentStatistic, RatioEstimator
from resample_cli.engine.statistics.quantiles import Quantile
from resample_cli.errors import quote
from resample_cli.messages.permutation import NO_COMPLETE_PAIR_REASON
from resample_cli.parallel import parallel_map
from resample_cli.progress import track_progress

_MAX_STRATA = 1000  # each needs two evaluations of the statistic; more would take longer than the test

_EffectsAndErrors = tuple[Array, Array | None]


class PermutationSettings(NamedTuple):
    """The maximum number of permutations, the alternative hypothesis and the random seed."""

    replicates: int
    alternative: str
    seed: int


class PermutationRun:
    """Evaluates test statistics on shared permutations: all of them if they are few enough, or a random sample.

    If missing values leave `units` with fewer rows than `leader`, their draws are coupled to the leader's, so that
    tests of similar columns still agree. `stream` distinguishes this comparison's random numbers from the others'.
    """

    def __init__(
        self, units: PermutationUnits, leader: PermutationUnits, settings: PermutationSettings, stream: Sequence[int]
    ) -> None:
        self.sampler, self.leader = units.sampler, leader.sampler
        self.settings, self.stream = settings, stream
        self.leader_indices = None if units is leader else units.find_indices_in(leader)
        self.permutation_count = self.sampler.count_permutations(limit=settings.replicates)
        self.is_exact = self.permutation_count is not None

    def compute_null_distributions(
        self, test_statistics: Sequence[TestStatistic]
    ) -> list[list[NullDistribution | None]]:
        """Return a distribution for each term of each test statistic, or None where the observed value is undefined."""
        permutation_count = self.permutation_count or self.settings.replicates
        batches = split_range(permutation_count, (self.sampler if self.is_exact else self.leader).batch_size)

        def evaluate_batch(indices: slice) -> list[list[_EffectsAndErrors]]:
            batch = self._generate_batch(indices)
            parts = [self.sampler.observed, batch] if indices.start == 0 else [batch]
            if len(parts) > 1 and batch.shape[1:] == parts[0].shape[1:]:
                parts = [np.concatenate(parts)]  # a small group's cost is per call, not per permutation
            return [[test_statistic(part) for test_statistic in test_statistics] for part in parts]

        is_thread_safe = all(test_statistic.is_thread_safe for test_statistic in test_statistics)
        outputs = track_progress(parallel_map(evaluate_batch, batches, is_thread_safe), len(batches))
        by_test_statistic = zip(test_statistics, *chain.from_iterable(outputs), strict=True)
        return [
            self._build_distributions(test_statistic, parts, permutation_count)
            for test_statistic, *parts in by_test_statistic
        ]

    def _generate_batch(self, indices: slice) -> Array:
        if self.is_exact:
            return self.sampler.enumerate_batch(indices)
        rng = np.random.default_rng([self.settings.seed, *self.stream, indices.start])
        batch = self.leader.draw_batch(rng, indices.stop - indices.start)
        if self.leader_indices is None:
            return batch
        return self.sampler.draw_coupled_batch(rng, batch, self.leader_indices)

    def _build_distributions(
        self, test_statistic: TestStatistic, parts: Sequence[_EffectsAndErrors], permutation_count: int
    ) -> list[NullDistribution | None]:
        """Return each term's distribution. `parts` start with the observed value, which an enumeration repeats."""
        values = np.concatenate([effects for effects, _ in parts])[: 1 + permutation_count]
        null_rows = slice(int(self.is_exact), None)
        assignment_sampler = self.sampler if isinstance(self.sampler, AssignmentSampler) else None
        if assignment_sampler and assignment_sampler.is_confounded and not test_statistic.is_centered:
            # Confounded strata alone cause a difference, so measure extremeness from that and not from zero.
            values = values - _compute_finite_means(values[null_rows])
        if test_statistic.is_studentized:
            errors = np.concatenate([errors for _, errors in parts if errors is not None])[: 1 + permutation_count]
            test_statistic.adjust_observed(values[0], errors[0])
            values = np.where(values == 0, 0, values / errors)
        if assignment_sampler and test_statistic.needs_recentering and not assignment_sampler.is_balanced:
            values = values - _compute_finite_means(values[null_rows])
        tolerances, alternative = np.broadcast_to(test_statistic.tolerance, values.shape[1]), self.settings.alternative
        symmetrize = bool(
            assignment_sampler and assignment_sampler.has_small_minority_arm and test_statistic.correction
        )
        distributions = [
            None
            if np.isnan(column[0])
            else NullDistribution(
                column[0],
                column[null_rows],
                self.is_exact,
                test_statistic.is_studentized,
                tolerance,
                alternative,
                symmetrize,
            )
            for column, tolerance in zip(np.ascontiguousarray(values.T), tolerances, strict=True)
        ]
        term_count = len(distributions) // test_statistic.variant_count
        variants_by_term = (filter(None, distributions[term::term_count]) for term in range(term_count))
        return [max(variants, key=lambda variant: variant.p_value, default=None) for variants in variants_by_term]


def _compute_finite_means(values: Array) -> Array:
    """Return the mean of the finite values in each column of `values`, or zero if there are none."""
    finite = np.isfinite(values)
    means: Array = values.sum(axis=0, where=finite) / np.maximum(finite.sum(axis=0), 1)
    return means


class Comparison(NamedTuple):
    """The results of one comparison, with the context needed for the adjustment and the warnings."""

    results: list[PermutationResult]
    contrast: Contrast | None
    sampler: PermutationSampler | None = None
    fit_warnings: Sequence[FitWarning] = ()
    allows_max_t: bool = True  # whether every test is a t of the mean of a non-sparse column, in a single family

    @property
    def null_distributions(self) -> list[NullDistribution]:
        return [result.null_distribution for result in self.results if result.null_distribution]


def build_empty_comparison(
    terms: Sequence[Term], group: str | None, contrast: Contrast | None, frequencies: Array | None
) -> Comparison:
    """Return untested results for a group or an arm that has no rows."""
    arms = [ArmResult(arm.level, count_copies(arm.rows, frequencies)) for arm in contrast[:2]] if contrast else []
    reason = "one of the two arms has no rows" if arms else "it has no rows"
    if contrast and contrast.unpaired_count:
        reason = NO_COMPLETE_PAIR_REASON
    row_count = sum(arm.row_count for arm in arms)
    return Comparison(
        [PermutationResult(term, group, row_count, arms, failure_reason=reason) for term in terms], contrast
    )


def run_comparison(
    statistics: Sequence[Statistic],
    group: str | None,
    contrast: Contrast | None,
    units: PermutationUnits,
    run: PermutationRun,
    design: PermutationDesign,
    is_single_family: bool,
) -> Comparison:
    """Estimate and test every term of `statistics`. Without a `contrast`, they must be correlations.

    `is_single_family` means that the analysis has several tests, all of this group and arm.
    """
    sampler = units.sampler
    results = {
        statistic: _build_results(statistic, group, contrast, units, design.frequencies) for statistic in statistics
    }
    all_results = [result for term_results in results.values() for result in term_results]
    if run.permutation_count == 1:
        for result in all_results:
            result.failure_reason = _explain_no_permutations(sampler, design)
    testable = [
        statistic for statistic in statistics if not all(result.failure_reason for result in results[statistic])
    ]
    if testable:
        results_by_test = {
            test_statistic: [result for statistic in members for result in results[statistic]]
            for test_statistic, members in _select_tests(testable, sampler)
        }
        _run_tests(results_by_test, run, is_stratified=bool(design.strata))
    if design.strata and not sampler.design.is_stratified:  # these rows are all in one stratum
        for result in all_results:
            result.within_strata = result.estimate
    elif design.strata and isinstance(sampler, AssignmentSampler):
        for statistic in testable:
            estimates = _estimate_within_strata(statistic, sampler)
            for result, estimate in zip(results[statistic], estimates, strict=False):
                result.within_strata = estimate
    allows_max_t = (
        is_single_family
        and all(
            isinstance(statistic, RatioEstimator)
            and statistic.mean_column
            and not is_sparse(statistic.mean_column.values, statistic.frequencies)
            for statistic in testable
        )
        and all(result.null_distribution.is_studentized for result in all_results if result.null_distribution)
    )
    fit_warnings = [warning for statistic in statistics for warning in statistic.warnings]
    return Comparison(all_results, contrast, sampler, fit_warnings, allows_max_t)


def _select_tests(
    statistics: list[Statistic], sampler: PermutationSampler
) -> Iterable[tuple[TestStatistic, list[Statistic]]]:
    """Return the test statistics, each with the statistics whose terms it tests."""
    if isinstance(sampler, AssignmentSampler):
        return select_difference_tests(statistics, sampler)
    return [
        (StudentizedCorrelation(statistic.columns, sampler.design), [statistic])
        for statistic in statistics
        if isinstance(statistic, Correlation)
    ]


def _run_tests(
    results_by_test: dict[TestStatistic, list[PermutationResult]], run: PermutationRun, is_stratified: bool
) -> None:
    """Run the permutations, and store each term's test in its result."""
    all_distributions = run.compute_null_distributions(list(results_by_test))
    for (test_statistic, results), distributions in zip(results_by_test.items(), all_distributions, strict=True):
        for index, (result, distribution) in enumerate(zip(results, distributions, strict=True)):
            if result.failure_reason or not distribution:
                result.failure_reason = result.failure_reason or "it has no standard error"
                continue
            correction, name = test_statistic.correction, test_statistic.name
            result.test_name = f"{correction.name} {name}" if correction else name
            result.null_distribution, result.is_exact = distribution, run.is_exact
            if is_stratified and len(test_statistic.within_strata):
                result.within_strata = test_statistic.within_strata[index]


def _build_results(
    statistic: Statistic,
    group: str | None,
    contrast: Contrast | None,
    units: PermutationUnits,
    frequencies: Array | None,
) -> list[PermutationResult]:
    """Return a result for each term of `statistic`, with its estimate but no test yet."""
    results = [
        PermutationResult(term, group, count_copies(units.rows, frequencies), [], float(value))
        for term, value in zip(statistic.terms, statistic.estimate, strict=True)
    ]
    if contrast:
        in_arm = units.sampler.design.expand_to_rows(units.sampler.observed[0]) > 0
        values: list[Array] = [_estimate_on_rows(statistic, np.flatnonzero(in_arm == side)) for side in (0, 1)]
        for result, *arm_estimates in zip(results, *values, strict=True):
            result.arms = [
                ArmResult(arm.level, count_copies(arm.rows, frequencies), float(value))
                for arm, value in zip(contrast[:2], arm_estimates, strict=True)
            ]
            result.estimate = result.arms[1].estimate - result.arms[0].estimate
    for index, result in enumerate(results):
        undefined_arms = [quote(arm.level) for arm in result.arms if not np.isfinite(arm.estimate)]
        if not np.isfinite(result.estimate):
            is_undefined_pooled = np.isnan(statistic.estimate[index])
            result.failure_reason = (
                statistic.explain_undefined(index)
                if is_undefined_pooled
                else f"it is undefined in {' and '.join(undefined_arms)}"
            )
    return results


def _estimate_on_rows(statistic: Statistic, rows: Array) -> Array:
    if not (isinstance(statistic, RatioEstimator) and statistic.mean_column):
        return statistic.compute_on_rows(rows)
    # Constructing a `Mean` for each arm would dominate the cost of a small group.
    values = statistic.columns[0].values[rows]
    center = estimate_medians(values)
    total = apply_frequencies(values - center, statistic.frequencies, rows).sum(keepdims=True)
    mean = center + total / count_copies(rows, statistic.frequencies)
    return np.where(np.isfinite(mean), mean, np.nan)


def _explain_no_permutations(sampler: PermutationSampler, design: PermutationDesign) -> str:
    unit = "group" if design.clusters else "row"
    if not design.strata:
        return f"there is only one {unit}, so nothing can be permuted"
    requirement = "has both arms" if isinstance(sampler, AssignmentSampler) else f"has more than one {unit}"
    return f"no stratum of {quote(design.strata.name)} {requirement}, so nothing can be permuted within strata"


def _estimate_within_strata(statistic: Statistic, sampler: AssignmentSampler) -> list[float]:
    """Return the mean of the per-stratum differences, weighted by mn / (m + n) for arms of m and n rows.

    The list is empty for a mean, whose test statistic supplies this estimate, and for a model or a user's function,
    which may fail on the few rows of a stratum.
    """
    if statistic.mean_column or not isinstance(statistic, Quantile | MomentStatistic):
        return []
    if len(sampler.stratum_sizes) > _MAX_STRATA:
        return []
    in_arm, total, total_weight = sampler.get_observed_row_mask(), 0.0, 0.0
    for start, stop in pairwise(sampler.design.get_stratum_row_bounds()):
        baseline, arm = (start + np.flatnonzero(in_arm[start:stop] == side) for side in (0, 1))
        if weight := len(baseline) * len(arm) / (stop - start):
            (difference,) = statistic.compute_on_rows(arm) - statistic.compute_on_rows(baseline)
            if np.isfinite(difference):
                total, total_weight = total + weight * difference, total_weight + weight
    return [float(total / total_weight)] if total_weight else []
