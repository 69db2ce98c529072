"""The bootstrap of rows that lie in partitions. Its samples are made together, and then drawn as in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.backend import Backend, ColumnSet
from resample_cli.engine.bootstrap.comparisons import make_contrast_results, make_shared_cluster_error
from resample_cli.engine.bootstrap.distributions import BootstrapDistribution
from resample_cli.engine.bootstrap.groups import BootstrapContext, Group, make_group
from resample_cli.engine.bootstrap.results import BootstrapResult
from resample_cli.engine.bootstrap.samples import Sample, SamplingSpec, build_sample, format_conditions
from resample_cli.engine.sampling.arms import Arm, Contrast, Experiment
from resample_cli.engine.sampling.buckets import Buckets, HashPartitioner
from resample_cli.engine.statistics.base import StatisticTask
from resample_cli.errors import quote
from resample_cli.progress import track_progress

_MAX_COMPARED_KEYS = 10_000  # in each arm, if the clusters are too many to list


@dataclass(kw_only=True)
class BucketSample(Sample):
    """A sample whose units are hashed into buckets. Its `inputs` hold only the pilot sample."""

    buckets: Buckets
    units: float  # the rows or groups in them; infinite if there are too many to count

    @property
    def row_count(self) -> int:
        return self.buckets.backend.row_count

    @property
    def is_iid(self) -> bool:
        return not self.sampling.clusters and self.inputs.weights is None

    has_formula_se = is_iid

    @property
    def unit_name(self) -> str:
        return "group" if self.sampling.clusters else "row"

    def describe_unit(self, unit: int) -> str:
        if not (groups := self.sampling.clusters) or self.units > self.design.unit_count:
            return f"a single {self.unit_name}"
        code = self.buckets.select_rows(unit).read(ColumnSet(keys=groups)).key_values[0]
        return f"group {quote(groups.levels[code])} of {quote(groups.name)}"

    def explain_too_small(self) -> str | None:
        if self.design.unit_count == 1 < self.units:  # it has no name to give
            return "there is only one group, so there is nothing to resample"
        return super().explain_too_small()

    @property
    def _unit_proportions(self) -> Array:
        proportions: Array = self.buckets.weights / self.buckets.weights.sum()
        return proportions

    @property
    def units_per_draw(self) -> float:
        return self.units / self.design.unit_count if np.isfinite(self.units) else 1

    @property
    def added_noise(self) -> float:
        return self.buckets.estimate_noise(self.units)


class DistributedAnalyzer(NamedTuple):
    """Builds and draws the samples of every group, with one pass over the partitions for each step."""

    partitioner: HashPartitioner
    group_keys: Column | None  # if the groups are too many to list: a hash of each row's

    def analyze(
        self, context: BootstrapContext, task: StatisticTask, by: Column | None, experiment: Experiment | None
    ) -> Iterator[tuple[Group, list[BootstrapResult]]]:
        backend = _get_backend(task)
        codes: Sequence[int | None] = np.flatnonzero(backend.count_levels(by)).tolist() if by else [None]
        groups = backend.run_batched(
            [partial(self._build_group, context, task, by, code, experiment) for code in codes]
        )
        for group, arms in track_progress(groups, len(groups)):
            # As in memory, the order of the streams goes by content.
            ordered_levels = sorted(arms, key=lambda level: (arms[level][0].sample.compute_fingerprint(), level))
            for stream, level in enumerate(track_progress(ordered_levels, len(ordered_levels))):
                context.draw_replicates(arms[level], stream)
            if experiment is None:
                yield group, group.make_results(arms[""])
                continue
            sizes = {level: runs[0].sample.row_count for level, runs in arms.items()}
            arms_by_level = {
                level: Arm(level, np.broadcast_to(0, sizes.get(level, 0))) for level in experiment.arm_column.levels
            }
            baseline = arms_by_level.pop(experiment.baseline)
            terms_by_arm = {level: group.split_by_term(arms[level]) for level in ordered_levels}
            yield (
                group,
                make_contrast_results(
                    group, [Contrast(baseline, arm) for arm in arms_by_level.values()], terms_by_arm, experiment
                ),
            )

    def _build_group(
        self,
        context: BootstrapContext,
        task: StatisticTask,
        by: Column | None,
        code: int | None,
        experiment: Experiment | None,
    ) -> tuple[Group, dict[str, list[BootstrapDistribution]]]:
        """Return the group of level `code` of `by`, and the bootstrap distributions of each of its arms."""
        group = Group(context, task, None, [], {})
        if by and code is not None:
            group = make_group(context, task, _select_level(task, by, code), by, by.levels[code])
        backend = _get_backend(group.task)
        if experiment is None:
            return group, {"": self._build_distributions(group, group.task, [])}
        diff, codes = experiment.arm_column, np.flatnonzero(backend.count_levels(experiment.arm_column)).tolist()
        tasks = backend.run_batched([partial(_select_level, group.task, diff, code) for code in codes])
        arms = dict(zip((diff.levels[code] for code in codes), tasks, strict=True))
        if groups := context.sampling.clusters:
            self._check_disjoint_clusters(groups, arms, experiment.baseline)
        jobs = [
            partial(self._build_distributions, group, task, [f"{quote(diff.name)} is {quote(level)}"])
            for level, task in arms.items()
        ]
        return group, dict(zip(arms, backend.run_batched(jobs), strict=True))

    def _build_distributions(
        self, group: Group, task: StatisticTask, conditions: list[str]
    ) -> list[BootstrapDistribution]:
        backend, inputs, groups = _get_backend(task), task.inputs, group.context.sampling.clusters
        conditions = [*group.conditions, *conditions]
        sample: Sample
        if backend.is_in_memory:
            groups = backend.read(ColumnSet(keys=groups)).keys
            sampling = SamplingSpec(strata=None, clusters=groups, block_length=None, locate_row=backend.locate_row)
            sample = build_sample(inputs, backend.rows, sampling, conditions, pool_singletons=False)
        else:
            buckets = Buckets(backend, self.partitioner, inputs.weights)
            units = backend.row_count if not groups else int(np.count_nonzero(backend.count_levels(groups)))
            sample = BucketSample(
                inputs._replace(buckets=buckets),
                buckets.design,
                backend.rows,
                backend.rows,
                group.context.sampling,
                format_conditions(conditions),
                singleton_stratum_count=0,
                buckets=buckets,
                units=units if self.group_keys is None else np.inf,
            )
        [runs] = group.context.make_distributions(task, [sample])
        for run in runs:
            _ = run.formula_se  # now, while its pass can be batched
        return runs

    def _check_disjoint_clusters(self, groups: Column, arms: dict[str, StatisticTask], baseline: str) -> None:
        keys = groups if self.group_keys is None else self.group_keys
        key_count = len(groups.levels) if self.group_keys is None else _MAX_COMPARED_KEYS

        def find_lowest_keys(backend: Backend) -> Array:
            return backend.map_reduce(
                lambda data, rows: np.unique(data.key_values[rows])[:key_count],
                ColumnSet(keys=keys),
                lambda first, second: np.union1d(first, second)[:key_count],
            )

        keys_by_arm = {level: find_lowest_keys(_get_backend(task)) for level, task in arms.items()}
        baseline_keys = keys_by_arm.pop(baseline, np.zeros(0, int))
        if len(shared := np.intersect1d(baseline_keys, reduce(np.union1d, keys_by_arm.values(), np.zeros(0, int)))):
            raise make_shared_cluster_error(groups, int(shared[0]) if self.group_keys is None else None)


def _get_backend(task: StatisticTask) -> Backend:
    assert task.backend
    return task.backend


def _select_level(task: StatisticTask, column: Column, code: int) -> StatisticTask:
    backend = _get_backend(task)
    return task.select(backend.filter_rows(lambda data, rows: data.key_values[rows] == code, ColumnSet(keys=column)))
