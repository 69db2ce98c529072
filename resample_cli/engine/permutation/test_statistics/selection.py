"""Select the test statistic for a difference between two arms, from the statistic and the design."""

from collections.abc import Iterator, Sequence

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.permutation.samplers import AssignmentSampler
from resample_cli.engine.permutation.test_statistics.base import MIN_STUDENTIZED_SIZE, TestStatistic
from resample_cli.engine.permutation.test_statistics.corrections import GammaCorrection, is_sparse
from resample_cli.engine.permutation.test_statistics.differences import (
    CorrectedDifference,
    RecomputedDifference,
    StudentizedDifference,
    VarianceRatio,
)
from resample_cli.engine.permutation.test_statistics.means import (
    PooledZ,
    StratifiedT,
    WelchT,
    choose_correction,
    is_classic_design,
)
from resample_cli.engine.permutation.test_statistics.quantiles import FlignerRustZ
from resample_cli.engine.sampling.design import SamplingDesign, subtract_stratum_means
from resample_cli.engine.statistics.base import FISHER_Z, Statistic
from resample_cli.engine.statistics.moments import MomentStatistic, RatioEstimator
from resample_cli.engine.statistics.quantiles import Quantile

_MIN_STUDENTIZED_QUANTILE_SIZE = 6  # from this arm size, unequal spreads mislead the plain difference in quantiles
_MAX_JACKKNIFE_UNITS = 10_000  # two jackknives of so many units cost as much as the default number of permutations


def select_difference_tests(
    statistics: Sequence[Statistic], sampler: AssignmentSampler
) -> Iterator[tuple[TestStatistic, list[Statistic]]]:
    """Yield test statistics, each with the `statistics` whose terms it tests. Means of the same kind share one."""
    design = sampler.design
    means = [
        statistic
        for statistic in statistics
        if isinstance(statistic, RatioEstimator)
        and statistic.mean_column
        and (design.is_stratified or design.cluster_bounds is None)
    ]
    unit_values = {mean: _compute_unit_values(mean, design) for mean in means}
    if not design.is_stratified:
        binary = [mean for mean in means if _is_two_valued(unit_values[mean])]
        if binary:
            yield PooledZ([unit_values.pop(mean) for mean in binary], sampler), [*binary]
    corrections = {mean: choose_correction([values], sampler) for mean, values in unit_values.items()}
    for correction_type in dict.fromkeys(map(type, corrections.values())):
        members = [mean for mean, correction in corrections.items() if type(correction) is correction_type]
        correction = corrections[members[0]]
        if len(members) > 1 and isinstance(correction, GammaCorrection):
            correction = GammaCorrection([unit_values[mean] for mean in members], design.multiplicities)
        columns = [mean.columns[0].values for mean in members]
        yield (StratifiedT if design.is_stratified else WelchT)(columns, sampler, correction), [*members]
    for statistic in statistics:
        if statistic not in means:
            yield _select_test(statistic, sampler), [statistic]


def _compute_unit_values(mean: RatioEstimator, design: SamplingDesign) -> Array:
    """Return the column, or each cluster's total deviation from the column's mean."""
    values = mean.columns[0].values
    return values if design.cluster_bounds is None else design.sum_by_unit(values - mean.estimate)


def _is_two_valued(values: Array) -> bool:
    different = values[values != values[0]]
    return len(different) > 0 and bool((different == different[0]).all())


def _select_test(statistic: Statistic, sampler: AssignmentSampler) -> TestStatistic:
    min_arm_size, has_equal_arms = min(sampler.arm_sizes), len(set(sampler.arm_sizes)) == 1
    min_size = _MIN_STUDENTIZED_QUANTILE_SIZE if isinstance(statistic, Quantile) else MIN_STUDENTIZED_SIZE
    is_studentized = min_arm_size > 1 and (
        min_arm_size >= min_size or not has_equal_arms or bool(statistic.mean_column)
    )
    if is_studentized and sampler.design.is_stratified and not sampler.is_paired:
        statistic = _center_within_strata(statistic, sampler.design)
    if isinstance(statistic, Quantile):
        return FlignerRustZ(statistic, sampler, is_studentized)
    design = sampler.design.drop_strata()
    if is_studentized and (studentizer := statistic.make_studentizer(design)):
        aligned = _build_aligned_variants(statistic, sampler.get_observed_row_mask())
        studentizers = [studentizer, *(variant.make_studentizer(design) for variant in aligned)]
        if isinstance(statistic, MomentStatistic) and not is_classic_design(sampler):
            if statistic.variance_exponent:
                return VarianceRatio(statistic, sampler, studentizers)
            has_sparse_column = any(is_sparse(column.values) for column in statistic.columns)
            if isinstance(statistic, RatioEstimator) or (has_sparse_column and statistic.scale is not FISHER_Z):
                return CorrectedDifference(statistic, sampler, studentizers)
        return StudentizedDifference(statistic, design, studentizers)
    # With equal arm sizes, unequal spreads don't invalidate the plain difference in a smooth statistic.
    return RecomputedDifference(
        statistic, sampler, is_studentized and not has_equal_arms and design.unit_count <= _MAX_JACKKNIFE_UNITS
    )


def _center_within_strata(statistic: Statistic, design: SamplingDesign) -> Statistic:
    """Return `statistic` with each stratum's location subtracted, since its variation would mask a difference.

    The locations are the same in every permutation.
    """
    bounds = design.get_stratum_row_bounds()
    if isinstance(statistic, MomentStatistic) and statistic.needs_centering:
        return type(statistic)(
            *(column._replace(values=subtract_stratum_means(column.values, bounds)) for column in statistic.columns)
        )
    if isinstance(statistic, Quantile):
        values, sizes = statistic.column.values, np.diff(bounds)
        sorted_values = values[np.lexsort((values, np.repeat(bounds[:-1], sizes)))]
        stratum_quantiles = np.repeat(sorted_values[bounds[:-1] + statistic.compute_ranks(sizes)[0]], sizes)
        return Quantile(
            statistic.terms[0].statistic,
            statistic.probability,
            statistic.column._replace(values=values - stratum_quantiles),
        )
    return statistic


def _build_aligned_variants(statistic: Statistic, in_arm: Array) -> list[MomentStatistic]:
    """For a variance or a correlation, return the same statistic after subtracting each arm's mean.

    Mixing arms whose means differ changes the shape of the distribution, on which these statistics depend. Subtracting
    the means corrects that, but is not exact under exchangeability, so both variants must reject.
    """
    if not (isinstance(statistic, MomentStatistic) and statistic.needs_centering):
        return []
    columns = [
        column._replace(values=column.values - (np.bincount(in_arm, column.values) / np.bincount(in_arm))[in_arm])
        for column in statistic.columns
    ]
    return [type(statistic)(*columns)]
