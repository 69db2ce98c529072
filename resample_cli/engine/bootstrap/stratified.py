"""Compare two arms within strata, by direct standardization.

Each arm's rows are weighted so that every stratum has the same proportion in both arms: its proportion of all rows.
A difference of means is then the size-weighted mean of the strata's differences. A cell is one arm of one stratum.

A quantile, variance or correlation is computed in each cell and averaged with the same weights, if the cells are large.
In small cells its bias would differ between unequal arms, so there it is the statistic of the weighted rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column, apply_frequencies
from resample_cli.engine.bootstrap.cells import (
    compute_heterogeneity_p_value,
    count_cell_units,
    estimate_pooled_errors,
    get_strata_and_weights,
)
from resample_cli.engine.bootstrap.distributions import BootstrapDistribution, ContrastDistribution, TermDistribution
from resample_cli.engine.bootstrap.groups import Group
from resample_cli.engine.bootstrap.intervals.heavy_tails import has_heavy_tail
from resample_cli.engine.bootstrap.notes import HETEROGENEITY_NOTE, STANDARDIZED_NOTE
from resample_cli.engine.bootstrap.samples import Sample, format_conditions
from resample_cli.engine.sampling.arms import Arm, Contrast, Experiment
from resample_cli.engine.sampling.design import build_sampling_design
from resample_cli.engine.statistics.base import Statistic, StatisticTask, Term
from resample_cli.engine.statistics.composite import PairedContrast, StratumMean, SubsetStatistic
from resample_cli.engine.statistics.moments import Mean, Ratio, RatioEstimator
from resample_cli.engine.statistics.regression import Regression
from resample_cli.errors import quote
from resample_cli.messages.bootstrap import InconsistentKeysError, SmallCellError

_MAX_SINGLETON_WEIGHT = 0.1  # strata with a one-unit cell may hold this proportion before whole strata are drawn
_MIN_CELL_UNITS = 5  # a cell with fewer, or with fewer beyond a quantile, is small
_UNEQUAL_ARM_RATIO = 2  # of the arms' unit counts; below it, their skews mostly cancel
_HETEROGENEITY_ALPHA = 0.01  # over all groups, arms and columns


class TermComparison(NamedTuple):
    """One term of one contrast."""

    term: Term
    distribution: TermDistribution | ContrastDistribution | None  # None if an arm lacks the term
    estimates: list[float]  # of the baseline and of the arm
    note: str | None = None


def keep_common_strata(contrast: Contrast, strata: Array) -> Contrast:
    """Return `contrast` without the rows of the strata that lack one of its arms."""
    arms = contrast.baseline, contrast.arm
    is_common = np.logical_and(*(np.bincount(strata[arm.rows], minlength=strata.max() + 1) for arm in arms))
    baseline, arm = (Arm(level, rows[is_common[strata[rows]]]) for level, rows in arms)
    return Contrast(baseline, arm)


def compare_arms(group: Group, contrast: Contrast, strata: Array, experiment: Experiment) -> Iterator[TermComparison]:
    """Draw and compare the arms of `contrast`, which has common strata only. `strata` has a code for each row."""
    context, task, arms = group.context, group.task, (contrast.baseline, contrast.arm)
    stratum_sizes = np.bincount(strata, task.inputs.total_weights)
    samples = [
        group.make_sample(
            _standardize(task.take(arm.rows), strata[arm.rows], stratum_sizes),
            f"{quote(experiment.arm_column.name)} is {quote(arm.level)}",
        )
        for arm in arms
    ]
    by_arm = [context.make_distributions(task, [sample])[0] for sample in samples]
    by_arm = list(map(list, zip(*map(_flatten_stratum_constant, *by_arm), strict=True)))
    min_cell_units = np.minimum(*(count_cell_units(sample, len(stratum_sizes)) for sample in samples))
    is_averaged = np.array(
        [_is_averaged(pair, min_cell_units[min_cell_units > 0]) for pair in zip(*by_arm, strict=True)]
    )
    has_singleton = min_cell_units == 1
    singleton_weight = stratum_sizes[has_singleton].sum() / stratum_sizes[min_cell_units > 0].sum()
    has_tiny_cells = has_singleton.sum() > 1 and singleton_weight > _MAX_SINGLETON_WEIGHT
    for sample in samples:
        if has_tiny_cells and sample.explain_too_small():  # all of its cells have one unit
            sample.design = sample.design.drop_strata()
    original_pairs = list(zip(*by_arm, strict=True))
    pairs = [_pool_variances(_remove_stratum_effects(*pair)) for pair in original_pairs]
    is_joint = np.array([has_tiny_cells and not _has_skewed_differences(pair) for pair in pairs])
    # The order depends on the data, so that swapping the arms' names mirrors the result.
    order = sorted((0, 1), key=lambda index: (samples[index].compute_fingerprint(), arms[index].level))
    by_arm = list(map(list, zip(*pairs, strict=True)))
    for stream, index in enumerate(order):
        if whole_distributions := list(compress(by_arm[index], ~is_averaged & ~is_joint)):
            context.draw_replicates(whole_distributions, stream)
        if is_averaged.any():
            for position, distribution in _draw_cells(group, samples[index], is_averaged, stream):
                by_arm[index][position] = distribution
    joint_pairs, is_small = list(compress(original_pairs, is_joint)), min_cell_units < _MIN_CELL_UNITS
    joint_distributions = iter(
        _draw_jointly(group, joint_pairs, order, is_small, experiment.is_relative) if joint_pairs else []
    )
    for position, pair in enumerate(zip(*by_arm, strict=True)):
        if is_joint[position]:
            terms = group.split_by_term([next(joint_distributions)]).items()
            comparisons = [
                TermComparison(term, term_distribution, term_distribution.get_arm_estimates())
                for term, term_distribution in terms
            ]
        else:
            comparisons = list(
                pair_terms(group.split_by_term([pair[0]]), group.split_by_term([pair[1]]), experiment.is_relative)
            )
        cell_distributions = pair if is_averaged[position] else original_pairs[position]
        for comparison in comparisons:
            yield comparison._replace(
                note=_describe_strata(group, cell_distributions, comparison.term, experiment.is_relative)
            )


def _describe_strata(
    group: Group, distributions: tuple[BootstrapDistribution, ...], term: Term, is_relative: bool
) -> str | None:
    """Return a note if small cells changed the estimand, or if the contrast varies by stratum."""
    statistic = distributions[0].statistic
    if isinstance(statistic, Regression) or np.ptp(get_strata_and_weights(distributions[0].sample)[0]) == 0:
        return None
    if not (isinstance(statistic, RatioEstimator) or distributions[0].strata):
        return STANDARDIZED_NOTE
    if any(term not in distribution.statistic.terms for distribution in distributions):
        return None
    p_value = compute_heterogeneity_p_value(distributions, term, is_relative)
    return HETEROGENEITY_NOTE if p_value * group.context.results_per_term <= _HETEROGENEITY_ALPHA else None


def _pool_variances(distributions: tuple[BootstrapDistribution, ...]) -> tuple[BootstrapDistribution, ...]:
    """Set the `pooled_error` of both arms' `distributions`, and return them."""
    for distribution, error in zip(distributions, estimate_pooled_errors(distributions), strict=True):
        distribution.pooled_error = error
    return distributions


def _has_skewed_differences(distributions: tuple[BootstrapDistribution, ...]) -> bool:
    """Return whether a heavy tail and unequal arms make the strata's differences too skewed for a symmetric interval.

    The smaller arm then often lacks the rare large values, so nearly all differences have one sign by chance.
    """
    smaller, larger = sorted(distribution.sample.design.sample_size for distribution in distributions)
    if larger < _UNEQUAL_ARM_RATIO * smaller:
        return False
    return has_heavy_tail((TermDistribution(distributions[0], 0), TermDistribution(distributions[1], 0)))


def _draw_jointly(
    group: Group, pairs: list[tuple[BootstrapDistribution, ...]], order: list[int], is_small: Array, is_relative: bool
) -> list[BootstrapDistribution]:
    """Return one distribution for each of the (baseline, arm) `pairs`, with the `is_small` strata drawn whole."""
    samples = [
        replace(distribution.sample, design=distribution.sample.design.drop_strata()) for distribution in pairs[0]
    ]
    joint, subsets = _join_samples(group, samples, order, is_small)
    joint_distributions = []
    for pair in pairs:
        arms = tuple(
            BootstrapDistribution(distribution.statistic, sample, distribution.binary_values)
            for distribution, sample in zip(pair, samples, strict=True)
        )
        joint_distributions.append(
            BootstrapDistribution(_join_statistics(arms, joint, subsets, is_relative), joint, None, arms)
        )
    group.context.draw_replicates(joint_distributions, 0)
    return joint_distributions


def pair_terms(
    baseline: dict[Term, TermDistribution], arm: dict[Term, TermDistribution], is_relative: bool
) -> Iterator[TermComparison]:
    """Yield a comparison for each term of two arms that were drawn independently."""
    for term in baseline | arm:
        before, after = baseline.get(term), arm.get(term)
        estimates = [
            term_distribution.estimate if term_distribution else np.nan for term_distribution in (before, after)
        ]
        yield TermComparison(term, before and after and ContrastDistribution(before, after, is_relative), estimates)


def _standardize(task: StatisticTask, strata: Array, stratum_sizes: Array) -> StatisticTask:
    """Return one arm's `task` with weights of mean 1, whose stratum sums are proportional to `stratum_sizes`."""
    weights = np.ones(len(strata)) if task.inputs.weights is None else task.inputs.weights
    weights = weights * stratum_sizes[strata] / np.bincount(strata, task.inputs.total_weights)[strata]
    weights /= np.average(weights, weights=task.inputs.frequencies)
    return task._replace(inputs=task.inputs._replace(weights=weights, strata=strata))


def _make_moment(columns: list[Column], sample: Sample) -> Mean | Ratio:
    """Return the mean of one column, or the ratio of two, with the weights and frequencies of `sample`."""
    weights, frequencies = sample.inputs.weights, sample.inputs.frequencies
    if len(columns) == 1:
        return Mean(columns[0], weights=weights, frequencies=frequencies)
    return Ratio(columns[0], columns[1], weights, frequencies=frequencies)


def _is_averaged(distributions: tuple[BootstrapDistribution, ...], min_cell_units: Array) -> bool:
    """Return whether the arms' statistic is computed in each cell. `min_cell_units` has each stratum's smaller cell."""
    statistic, unit_count = distributions[0].statistic, min_cell_units.min()
    if isinstance(statistic, RatioEstimator | Regression) or len(min_cell_units) == 1:
        return False
    if not distributions[0].supports_weights:
        if unit_count < _MIN_CELL_UNITS and not all(
            np.allclose(get_strata_and_weights(distribution.sample)[1], 1) for distribution in distributions
        ):
            raise SmallCellError(statistic.terms[0].statistic, _MIN_CELL_UNITS, distributions[0].sample.unit_name)
        return bool(unit_count >= _MIN_CELL_UNITS)

    # A cell's bias is of order 1/units, and the standard error of order 1/sqrt(units × strata).
    return bool(unit_count * statistic.tail_fraction >= _MIN_CELL_UNITS and unit_count >= len(min_cell_units))


def _draw_cells(
    group: Group, sample: Sample, is_averaged: Array, stream: int
) -> Iterator[tuple[int, BootstrapDistribution]]:
    """Resample each cell of an arm's `sample`, and yield the index and distribution of each averaged statistic."""
    context, weights, rows = group.context, get_strata_and_weights(sample)[1], np.r_[sample.rows][sample.order]
    bounds, distributions_by_cell = sample.design.get_stratum_row_bounds(), []
    for cell, (start, stop) in enumerate(pairwise(bounds.tolist())):
        inputs = sample.inputs.take(slice(start, stop))
        inputs = inputs._replace(weights=None) if group.task.inputs.weights is None else inputs
        cell_sample = group.make_sample(StatisticTask(inputs, rows[start:stop], group.task.factories))
        distributions_by_cell.append(
            list(compress(context.make_distributions(group.task, [cell_sample])[0], is_averaged))
        )
        context.draw_replicates(distributions_by_cell[-1], 2 * (cell + 1) + stream)
    weights = apply_frequencies(weights, sample.inputs.frequencies)
    cell_weights = np.add.reduceat(weights, bounds[:-1]) / weights.sum()
    for index, cells in zip(
        np.flatnonzero(is_averaged).tolist(), zip(*distributions_by_cell, strict=True), strict=True
    ):
        statistics = [cell.statistic for cell in cells]
        if any(statistic.terms != statistics[0].terms for statistic in statistics):
            raise InconsistentKeysError
        mean = StratumMean(statistics, [cell.sample.design for cell in cells], cell_weights)
        mean.warnings = [warning for statistic in statistics for warning in statistic.warnings]
        distribution = BootstrapDistribution(mean, sample, None)
        distribution.strata, distribution.replicates = cells, mean.average([cell.replicates for cell in cells])
        distribution.stratum_weights = cell_weights.tolist()
        yield index, distribution


def _flatten_stratum_constant(*distributions: BootstrapDistribution) -> tuple[BootstrapDistribution, ...]:
    """Replace both arms' means by the mean of one constant, if their column is constant within each stratum.

    The arms' means are then equal, and their rounding errors would look like a difference with zero variance.
    """
    columns = [column for distribution in distributions if (column := distribution.statistic.mean_column)]
    if not columns:
        return distributions
    strata = np.concatenate([get_strata_and_weights(distribution.sample)[0] for distribution in distributions])
    values, stratum_values = np.concatenate([column.values for column in columns]), np.empty(strata.max() + 1)
    stratum_values[strata] = values
    if np.ptp(values) == 0 or (stratum_values[strata] != values).any():
        return distributions
    constants = [
        column._replace(values=np.full(len(column.values), distributions[0].statistic.estimate[0]))
        for column in columns
    ]
    return tuple(
        BootstrapDistribution(_make_moment([column], distribution.sample), distribution.sample, None)
        for distribution, column in zip(distributions, constants, strict=True)
    )


def _compute_stratum_effects(distributions: tuple[BootstrapDistribution, ...], columns: list[Column]) -> Array:
    """Return each stratum's mean deviation from its arms' means. `columns` holds one variable in each arm.

    These effects have a weighted mean of 0 in both arms, so subtracting them changes no estimate.
    """
    totals = row_counts = np.zeros(1)
    for distribution, column in zip(distributions, columns, strict=True):
        (strata, weights), frequencies = (
            get_strata_and_weights(distribution.sample),
            distribution.sample.inputs.frequencies,
        )
        weights = apply_frequencies(weights, frequencies)
        deviations = column.values - column.values[0]  # so that a constant gives exact zeros
        deviations -= np.average(deviations, weights=weights)
        stratum_weights, cell_rows = np.bincount(strata, weights), np.bincount(strata, frequencies)
        cell_means = np.bincount(strata, weights * deviations) / np.where(cell_rows, stratum_weights, 1)
        totals, row_counts = totals + cell_rows * cell_means, row_counts + cell_rows
    effects: Array = totals / row_counts.clip(min=1)
    effects -= np.average(effects, weights=stratum_weights)
    return effects


def _remove_stratum_effects(*distributions: BootstrapDistribution) -> tuple[BootstrapDistribution, ...]:
    """Return both arms' distributions of a mean or a ratio, without the variation between strata.

    That variation would enter the variance wherever a cell's total weight varies between resamples: with clusters,
    sampling weights or merged cells. A column that is mostly one value is unchanged, since its interval depends on that
    value.
    """
    statistics = [
        distribution.statistic for distribution in distributions if isinstance(distribution.statistic, RatioEstimator)
    ]
    if not statistics or distributions[0].binary_values:
        return distributions
    if any(
        np.average(statistic.columns[-1].values == statistic.centers[-1], weights=statistic.frequencies) > 0.5
        for statistic in statistics
    ):
        return distributions
    variables = zip(*(statistic.columns for statistic in statistics), strict=True)
    effects = [_compute_stratum_effects(distributions, list(columns)) for columns in variables]
    centered_distributions = []
    for distribution, statistic in zip(distributions, statistics, strict=True):
        strata = get_strata_and_weights(distribution.sample)[0]
        columns = [
            column._replace(values=column.values - column_effects[strata])
            for column, column_effects in zip(statistic.columns, effects, strict=True)
        ]
        centered_distributions.append(
            BootstrapDistribution(_make_moment(columns, distribution.sample), distribution.sample, None)
        )
    return tuple(centered_distributions)


def _join_samples(group: Group, samples: list[Sample], order: list[int], is_small: Array) -> tuple[Sample, list[Array]]:
    """Return one sample of both arms, and the indices of each arm's rows in it.

    A cell of one unit has no variance estimate. So each stratum that `is_small` marks becomes one cluster, as a pair
    would be, and the variance is that between those strata's differences (Pashley and Miratrix's hybrid). The other
    cells are resampled independently.
    """
    samples = [samples[index] for index in order]
    strata, weights = map(np.concatenate, zip(*map(get_strata_and_weights, samples), strict=True))
    row_counts, copy_counts = [sample.design.row_count for sample in samples], [sample.row_count for sample in samples]
    frequencies = (
        None
        if group.task.inputs.frequencies is None
        else np.concatenate([sample.inputs.frequencies for sample in samples])
    )
    arm_indices = np.repeat([0, 1], row_counts)
    units = 2 * np.concatenate([sample.design.get_row_units() for sample in samples]) + arm_indices
    cells = Column("cell", np.where(is_small[strata], 0, 1 + 2 * strata + arm_indices))
    clusters = Column("cluster", np.where(is_small[strata], strata, len(is_small) + units))
    are_copies_independent = None if group.context.sampling.clusters else ~is_small[strata]
    row_order, design = build_sampling_design(len(strata), cells, clusters, None, frequencies, are_copies_independent)
    weights *= sum(copy_counts) / (2 * np.repeat(copy_counts, row_counts))  # each arm gets half of the total
    inputs = samples[0].inputs._replace(
        x=[], y=None, frame=(), weights=weights[row_order], strata=strata[row_order], frequencies=design.frequencies
    )
    rows = np.concatenate([np.r_[sample.rows][sample.order] for sample in samples])
    sampling = group.context.sampling._replace(strata=None, clusters=group.context.sampling.strata)  # to name a unit
    joint = Sample(
        inputs, design, rows, row_order, sampling, format_conditions(group.conditions), singleton_stratum_count=0
    )
    subsets = np.split(np.argsort(np.r_[row_order]), row_counts[:1])
    return joint, [subsets[index] for index in order]


def _join_statistics(
    distributions: tuple[BootstrapDistribution, ...], joint: Sample, subsets: list[Array], is_relative: bool
) -> Statistic:
    """Return the contrast as a statistic of `joint`. For means it is one weighted mean, which can be studentized."""
    baseline, arm = (distribution.statistic for distribution in distributions)
    if not (baseline.mean_column and arm.mean_column):
        baseline, arm = map(SubsetStatistic, (baseline, arm), subsets, [joint.design.row_count] * 2)
        return PairedContrast(baseline, arm, is_relative)
    strata = get_strata_and_weights(joint)[0]
    columns = [baseline.mean_column, arm.mean_column]
    effects = _compute_stratum_effects(distributions, columns)[strata]
    residuals = np.zeros((2, joint.design.row_count))  # doubled, since an arm has half of the weight
    for arm_residuals, mean, column, subset in zip(residuals, (baseline, arm), columns, subsets, strict=True):
        arm_residuals[subset] = 2 * (column.values - mean.estimate - effects[subset])
    change = arm.mean_column._replace(values=arm.estimate - baseline.estimate + residuals[1] - residuals[0])
    before = change._replace(values=baseline.estimate + effects + residuals[0])
    statistic = _make_moment([before, change] if is_relative else [change], joint)
    statistic.terms = arm.terms
    return statistic
