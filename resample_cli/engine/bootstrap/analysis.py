"""Run the bootstrap of every statistic in every group, and adjust the p-values for multiple testing."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from resample_cli.columns import Array, Column, Rows, apply_frequencies, count_copies
from resample_cli.engine.bootstrap.comparisons import (
    compare_independent_arms,
    compare_paired_arms,
    compare_within_strata,
)
from resample_cli.engine.bootstrap.groups import (
    BootstrapContext,
    BootstrapSettings,
    Group,
    make_group,
    resample_samples,
)
from resample_cli.engine.bootstrap.intervals.classic import CLASSIC_METHODS
from resample_cli.engine.bootstrap.results import BootstrapResult
from resample_cli.engine.bootstrap.samples import SamplingSpec
from resample_cli.engine.bootstrap.warnings import BootstrapWarnings
from resample_cli.engine.sampling.arms import Experiment, group_rows_by_level
from resample_cli.engine.sampling.design import nest_clusters
from resample_cli.engine.statistics.base import StatisticTask
from resample_cli.progress import track_progress

_MIN_BINARY_ROWS = 10  # a smaller sample may lack a third value by chance
_SCREENING_ROWS = 100

# Yields each group of a task with its results. The arguments are those of `analyze_in_memory`.
Analyzer = Callable[
    [BootstrapContext, StatisticTask, Column | None, Experiment | None], Iterator[tuple[Group, list[BootstrapResult]]]
]


def analyze_in_memory(
    context: BootstrapContext, task: StatisticTask, by: Column | None, experiment: Experiment | None
) -> Iterator[tuple[Group, list[BootstrapResult]]]:
    """Yield each nonempty group of `by`, or one group of all rows, with the results of `task` on it."""
    groups = [Group(context, task, None, [], {})]
    if by:
        rows_by_level = group_rows_by_level(by.take(task.rows)).items()
        groups = [make_group(context, task, task.take(rows), by, level) for level, rows in rows_by_level if len(rows)]
        if context.sampling.strata and not (experiment and experiment.is_within_strata):
            groups = _mark_domains(groups, task.rows, context.sampling)
    return zip(groups, track_progress(_compute_results(groups, experiment), len(groups)), strict=True)


def _mark_domains(groups: list[Group], rows: Rows, sampling: SamplingSpec) -> list[Group]:
    """Return `groups`, which partition `rows`, with `is_domain` set for those that have only some units of a stratum.

    The design fixes the size of a stratum, but not that of a part of it.
    """
    assert sampling.strata
    strata = sampling.strata.values
    units = nest_clusters(sampling.clusters, sampling.strata) if sampling.clusters else np.arange(len(strata))

    def list_unit_strata(subset: Rows) -> Array:
        unit_strata: Array = strata[subset][np.unique(units[subset], return_index=True)[1]]
        return unit_strata

    stratum_sizes, marked_groups = np.bincount(list_unit_strata(rows)), []
    for group in groups:
        unit_strata = list_unit_strata(group.task.rows)
        marked_groups.append(group._replace(is_domain=len(unit_strata) < stratum_sizes[np.unique(unit_strata)].sum()))
    return marked_groups


def run_bootstrap(
    tasks: Sequence[StatisticTask],
    sampling: SamplingSpec,
    settings: BootstrapSettings,
    by: Column | None,
    experiment: Experiment | None,
    analyzer: Analyzer,
) -> tuple[list[BootstrapResult], list[str]]:
    """Return the results of all `tasks`, ordered by the levels of `by`, and the warnings."""
    warnings = BootstrapWarnings(settings.replicate_count, settings.level, settings.method in CLASSIC_METHODS)
    results: dict[str | None, list[BootstrapResult]] = {level: [] for level in (by.levels if by else [None])}
    results_per_term = len(tasks) * len(results) * (len(experiment.arm_column.levels) - 1 if experiment else 1)
    for task in track_progress(tasks, len(tasks)):
        binary_values = {
            column.name: values
            for column in filter(None, [*task.inputs.x, task.inputs.y])
            if (values := _find_binary_values(column, task.inputs.frequencies))
        }
        context = BootstrapContext(sampling, settings, warnings, binary_values, results_per_term)
        for group, group_results in analyzer(context, task, by, experiment):
            results[group.level] += group_results
    ordered_results = [result for group_results in results.values() for result in group_results]
    return ordered_results, warnings.format_warnings(experiment and experiment.pair_column)


def _compute_results(groups: list[Group], experiment: Experiment | None) -> Iterator[list[BootstrapResult]]:
    """Yield the results of each group."""
    if experiment is None:
        samples = [(group.make_sample(group.task), 0) for group in groups]
        return map(Group.make_results, groups, resample_samples(groups[0].context, groups[0].task, samples))
    if experiment.is_within_strata:
        return (compare_within_strata(group, experiment) for group in groups)
    if experiment.pair_column:
        return (compare_paired_arms(group, experiment) for group in groups)
    return compare_independent_arms(groups, experiment)


def _find_binary_values(column: Column, frequencies: Array | None) -> tuple[float, float] | None:
    """Return the (low, high) values of a numeric column that has only two, such as zero and one price, or None.

    The mean of such a column is a rescaled proportion. The test uses all rows, since an arm with no revenue would look
    binary on its own.
    """
    values = column.values
    if column.levels or len(set(values[:_SCREENING_ROWS].tolist())) > 2:
        return None
    if ((values == 0) | (values == 1)).all():
        return 0, 1
    low, high = float(values.min()), float(values.max())
    low_count, high_count = (apply_frequencies(values == value, frequencies).sum() for value in (low, high))
    row_count = count_copies(slice(0, len(values)), frequencies)
    return (
        (low, high)
        if low_count + high_count == row_count >= _MIN_BINARY_ROWS and min(low_count, high_count) > 1
        else None
    )


def adjust_p_values(p_values: Sequence[float]) -> Array:
    """Return Holm's (1979) step-down adjusted p-values. A NaN stays NaN, and doesn't count as a test."""
    values = np.array(p_values, float)
    test_count = np.count_nonzero(~np.isnan(values))
    order = np.argsort(values)[:test_count]
    values[order] = np.maximum.accumulate(values[order] * np.arange(test_count, 0, -1)).clip(max=1)
    return values


def count_required_replicates(test_count: int, level: float) -> int:
    """Return a power of ten for B at which the smallest p-value, 2/(B + 1), is significant after adjustment."""
    return int(10 ** math.ceil(math.log10(2 * test_count / (1 - level))))
