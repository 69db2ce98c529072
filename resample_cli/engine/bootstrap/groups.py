"""Resample the groups of an analysis, and turn their distributions into results.

Each group gets the draws that it would get on its own. Groups of equal size therefore share their draws, and their
moment statistics are evaluated together as a stack.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column
from resample_cli.engine.bootstrap.distributions import (
    BootstrapDistribution,
    ContrastDistribution,
    StackMember,
    TermDistribution,
)
from resample_cli.engine.bootstrap.intervals import auto
from resample_cli.engine.bootstrap.intervals.classic import CLASSIC_METHODS
from resample_cli.engine.bootstrap.notes import DOMAIN_NOTE
from resample_cli.engine.bootstrap.replicates import RandomStream, compute_replicates
from resample_cli.engine.bootstrap.results import BootstrapResult, complete_result, compute_interval
from resample_cli.engine.bootstrap.samples import Sample, SamplingSpec, build_sample
from resample_cli.engine.bootstrap.warnings import BootstrapWarnings
from resample_cli.engine.numerics.chunks import split_range
from resample_cli.engine.sampling.arms import ArmResult
from resample_cli.engine.statistics.base import Statistic, StatisticFactory, StatisticInputs, StatisticTask, Term
from resample_cli.errors import quote
from resample_cli.messages.bootstrap import STORED_VALUES_LIMIT

_MAX_STACK_SIZE = 512
_MAX_STACK_ROWS = 1 << 16
_PROGRESS_STEPS = 16  # the minimum number of stacks, so that the progress bar advances


class BootstrapSettings(NamedTuple):
    """The number of replicates, the interval method, the confidence level and the random stream."""

    replicate_count: int
    method: str
    level: float
    stream: RandomStream


class BootstrapContext(NamedTuple):
    """The state that all groups of one task share."""

    sampling: SamplingSpec
    settings: BootstrapSettings
    warnings: BootstrapWarnings
    binary_values: dict[str, tuple[float, float]]  # (low, high) of each binary column, by name
    results_per_term: int  # how many results each term has, over all groups and arms

    def make_distributions(self, task: StatisticTask, samples: Sequence[Sample]) -> list[list[BootstrapDistribution]]:
        """Return the distributions, still without replicates, of each of `samples`, which have equal designs."""
        by_factory = [self._apply_factory(factory, samples) for factory in task.factories]
        by_sample = [list(chain.from_iterable(parts)) for parts in zip(*by_factory, strict=True)]
        term_count = max(sum(len(item.statistic.terms) for item in distributions) for distributions in by_sample)
        value_count = self.results_per_term * self.settings.replicate_count * term_count
        limits.check_limit(value_count, limits.MAX_STORED_VALUES, *STORED_VALUES_LIMIT)
        return by_sample

    def _apply_factory(self, factory: StatisticFactory, samples: Sequence[Sample]) -> list[list[BootstrapDistribution]]:
        if not factory.supports_stacking or len(samples) == 1:
            return [
                [self._make_distribution(statistic, sample, factory) for statistic in factory.build(sample.inputs)]
                for sample in samples
            ]
        stacks = [
            self._make_distribution(statistic, samples[0], factory)
            for statistic in factory.build(_stack_inputs([sample.inputs for sample in samples]))
        ]
        return [[StackMember(stack, index, sample) for stack in stacks] for index, sample in enumerate(samples)]

    def _make_distribution(
        self, statistic: Statistic, sample: Sample, factory: StatisticFactory
    ) -> BootstrapDistribution:
        column = statistic.mean_column
        distribution = BootstrapDistribution(statistic, sample, column and self.binary_values.get(column.name))
        distribution.supports_weights = factory.supports_weights
        distribution.has_binary_response = sample.inputs.y is not None and sample.inputs.y.name in self.binary_values
        return distribution

    def draw_replicates(self, distributions: Sequence[BootstrapDistribution], stream_index: int) -> None:
        """Fill in the replicates of `distributions`, which share one design, from random stream `stream_index`."""
        design, (count, method, _, stream) = distributions[0].sample.design, self.settings
        is_too_small, needs_errors = distributions[0].sample.explain_too_small(), {}
        for distribution in distributions:
            if is_too_small or not any(map(math.isfinite, distribution.statistic.estimate.tolist())):
                distribution.replicates = np.broadcast_to(np.nan, (len(distribution.statistic.terms), count))
                continue
            needs_errors[distribution] = not design.block_length and (
                method == "studentized" or (method == "auto" and auto.needs_replicate_errors(distribution))
            )
            if needs_errors[distribution] and not (source := distribution.get_source()).studentizer:
                source.studentizer = source.statistic.make_studentizer(design)
        if not (sources := list(dict.fromkeys(distribution.get_source() for distribution in needs_errors))):
            return
        statistics, studentizers = (
            [distribution.statistic for distribution in sources],
            [distribution.studentizer for distribution in sources],
        )
        values = compute_replicates(statistics, studentizers, design, count, stream._replace(key=(0, stream_index)))
        for source, arrays in zip(sources, values, strict=True):
            source.replicates, source.replicate_errors = arrays
        for distribution, has_errors in needs_errors.items():
            source, terms = (
                distribution.get_source(),
                slice(distribution.term_offset, distribution.term_offset + len(distribution.statistic.terms)),
            )
            distribution.replicates = source.replicates[terms]
            errors = source.replicate_errors
            distribution.replicate_errors = errors[terms] if has_errors and errors is not None else None


def resample_samples(
    context: BootstrapContext, task: StatisticTask, samples: Sequence[tuple[Sample, int]]
) -> Iterator[list[BootstrapDistribution]]:
    """Yield the distributions, with replicates, of each (sample, stream index) in turn."""
    stacks = _plan_stacks(samples)
    drawn: dict[int, list[BootstrapDistribution]] = {}
    for index, (_, stream_index) in enumerate(samples):
        if stack := stacks.get(index):
            by_sample = context.make_distributions(task, [samples[member][0] for member in stack])
            context.draw_replicates(
                [distribution for sample_distributions in by_sample for distribution in sample_distributions],
                stream_index,
            )
            drawn.update(zip(stack, by_sample, strict=True))
        yield drawn.pop(index)


def _plan_stacks(samples: Sequence[tuple[Sample, int]]) -> dict[int, list[int]]:
    """Return the indices of the samples in each stack, keyed by the first of them."""
    indices_by_design: dict[tuple[int, int, int], list[int]] = {}
    for index, (sample, stream_index) in enumerate(samples):
        is_stackable = sample.design.has_independent_rows and sample.design.multiplicities is None
        indices_by_design.setdefault((sample.design.row_count, stream_index, -1 if is_stackable else index), []).append(
            index
        )
    stacks: dict[int, list[int]] = {}
    for (row_count, _, _), indices in indices_by_design.items():
        size = max(min(_MAX_STACK_SIZE, _MAX_STACK_ROWS // row_count, len(samples) // _PROGRESS_STEPS), 1)
        stacks |= {indices[chunk.start]: indices[chunk] for chunk in split_range(len(indices), size)}
    return stacks


def _stack_inputs(inputs: Sequence[StatisticInputs]) -> StatisticInputs:
    """Return inputs whose columns and weights are (rows, samples) arrays."""

    def stack_arrays(arrays: Sequence[Array | None]) -> Array:
        return np.array(arrays).T

    def stack_columns(*columns: Column) -> Column:
        return columns[0]._replace(values=stack_arrays([column.values for column in columns]))

    x = list(map(stack_columns, *(item.x for item in inputs)))
    y = inputs[0].y and stack_columns(*(item.y for item in inputs if item.y))
    return StatisticInputs(
        x, y, weights=None if inputs[0].weights is None else stack_arrays([item.weights for item in inputs])
    )


class Group(NamedTuple):
    """One level of the grouping column, or all rows if `level` is None."""

    context: BootstrapContext
    task: StatisticTask
    level: str | None
    conditions: list[str]  # for messages, such as "'region' is 'north'"
    reference_levels: dict[str, str]  # by predictor, where the group lacks the data's first level
    is_domain: bool = False  # whether it has a random number of some stratum's units

    def make_results(self, distributions: list[BootstrapDistribution]) -> list[BootstrapResult]:
        """Return a result for each term of the `distributions` of one sample."""
        return [
            self.make_result(term, distribution, distribution.sample.row_count)
            for term, distribution in self.split_by_term(distributions).items()
        ]

    def make_sample(self, task: StatisticTask, *conditions: str) -> Sample:
        """Return the sample of `task`'s rows. `conditions` describe them within the group, for messages."""
        pool_singletons = self.context.settings.method not in CLASSIC_METHODS
        all_conditions = [*self.conditions, *conditions]
        sample = build_sample(task.inputs, task.rows, self.context.sampling, all_conditions, pool_singletons)
        if not self.is_domain:
            return sample
        return replace(sample, design=sample.design.drop_strata(), singleton_stratum_count=0)

    def split_by_term(self, distributions: list[BootstrapDistribution]) -> dict[Term, TermDistribution]:
        """Return each term's distribution, given the drawn `distributions` of one sample, and record its warnings."""
        self.context.warnings.check_sample(distributions[0].sample, distributions)
        return {
            term: TermDistribution(distribution, index)
            for distribution in distributions
            for index, term in enumerate(distribution.statistic.terms)
        }

    def make_result(
        self,
        term: Term,
        distribution: TermDistribution | ContrastDistribution,
        row_count: int,
        arms: Sequence[ArmResult] = (),
    ) -> BootstrapResult:
        """Return the result of `term`, with its interval and p-value, and record its warnings."""
        method, tail = self.context.settings.method, (1 - self.context.settings.level) / 2
        statistic = distribution.statistic if isinstance(distribution, TermDistribution) else None
        is_tested = bool(arms or (statistic and statistic.is_tested_against_zero))
        predictors = term.treatment_coded_predictors
        reference = ", ".join(level for name, level in self.reference_levels.items() if name in predictors) or None
        ratio_name = statistic.ratio_name if statistic else None
        partial_result = BootstrapResult(
            term, self.level, row_count, arms, distribution.replicates, distribution.estimate, reference, ratio_name
        )
        interval = compute_interval(distribution, method, tail)
        result = complete_result(partial_result, distribution, interval, method in CLASSIC_METHODS, tail, is_tested)
        result = result.add_note(DOMAIN_NOTE if self.is_domain else None)
        self.context.warnings.check_result(result, distribution, interval)
        return result


def make_group(
    context: BootstrapContext, full_task: StatisticTask, task: StatisticTask, by: Column, level: str
) -> Group:
    """Return the group at `level` of `by`. Its predictors' reference levels are the first ones that it has."""
    reference_levels = {}
    if any(column.levels for column in full_task.inputs.x):
        task = task._replace(inputs=task.inputs._replace(x=[column.drop_unused_levels() for column in task.inputs.x]))
        columns = zip(task.inputs.x, full_task.inputs.x, strict=True)
        reference_levels = {
            column.name: column.levels[0]
            for column, full_column in columns
            if column.levels[:1] != full_column.levels[:1]
        }
    return Group(context, task, level, [f"{quote(by.name)} is {quote(level)}"], reference_levels)
