"""Contrast each arm of an experiment with the baseline: independently, in pairs or within strata."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from resample_cli.columns import Array, Column, count_copies
from resample_cli.engine.bootstrap.distributions import BootstrapDistribution, ContrastDistribution, TermDistribution
from resample_cli.engine.bootstrap.groups import Group, resample_samples
from resample_cli.engine.bootstrap.results import BootstrapResult
from resample_cli.engine.bootstrap.samples import Sample
from resample_cli.engine.bootstrap.stratified import compare_arms, keep_common_strata, pair_terms
from resample_cli.engine.sampling.arms import ArmResult, Contrast, Experiment, make_contrasts
from resample_cli.engine.sampling.design import nest_clusters
from resample_cli.engine.statistics.base import Term
from resample_cli.engine.statistics.composite import compute_contrast, make_paired_statistic
from resample_cli.errors import DataError, quote
from resample_cli.messages.bootstrap import DesignColumn, MismatchedPairError, SharedClusterError
from resample_cli.progress import track_progress


def compare_independent_arms(groups: list[Group], experiment: Experiment) -> Iterator[list[BootstrapResult]]:
    """Yield each group's contrasts between arms that are resampled independently."""
    contrasts_by_group = [
        make_contrasts(experiment.arm_column.take(group.task.rows), experiment.baseline) for group in groups
    ]
    samples_by_group = [
        _make_arm_samples(group, contrasts, experiment)
        for group, contrasts in zip(groups, contrasts_by_group, strict=True)
    ]
    all_samples = [(sample, stream) for samples in samples_by_group for stream, sample in enumerate(samples.values())]
    distributions = resample_samples(groups[0].context, groups[0].task, all_samples)
    for group, contrasts, samples in zip(groups, contrasts_by_group, samples_by_group, strict=True):
        levels = track_progress(samples, len(samples))
        terms_by_arm = {level: group.split_by_term(next(distributions)) for level in levels}
        yield make_contrast_results(group, contrasts, terms_by_arm, experiment)


def _order_by_term(results: Iterable[BootstrapResult]) -> list[BootstrapResult]:
    by_term: dict[Term, list[BootstrapResult]] = {}
    for result in results:
        by_term.setdefault(result.term, []).append(result)
    return [result for term_results in by_term.values() for result in term_results]


def _make_arm_samples(group: Group, contrasts: list[Contrast], experiment: Experiment) -> dict[str, Sample]:
    """Return each nonempty arm's sample, by level, in the order of their random streams.

    The order depends on the data and not on the levels, so that swapping two arms' names mirrors the result exactly.
    """
    arms = [contrasts[0].baseline, *(contrast.arm for contrast in contrasts)]
    _check_disjoint_clusters(group, contrasts)
    samples = {
        arm.level: group.make_sample(
            group.task.take(arm.rows), f"{quote(experiment.arm_column.name)} is {quote(arm.level)}"
        )
        for arm in arms
        if len(arm.rows)
    }
    return dict(sorted(samples.items(), key=lambda item: (item[1].compute_fingerprint(), item[0])))


def make_contrast_results(
    group: Group,
    contrasts: list[Contrast],
    terms_by_arm: dict[str, dict[Term, TermDistribution]],
    experiment: Experiment,
) -> list[BootstrapResult]:
    """Return the results of `contrasts`, given the distribution of each term in each arm."""
    results = []
    for contrast in contrasts:
        baseline, arm = terms_by_arm.get(contrast.baseline.level, {}), terms_by_arm.get(contrast.arm.level, {})
        for term, distribution, estimates, _ in pair_terms(baseline, arm, experiment.is_relative):
            results.append(_make_result(group, term, distribution, contrast, estimates))
    return _order_by_term(results)


def compare_within_strata(group: Group, experiment: Experiment) -> list[BootstrapResult]:
    """Return each arm's contrasts with the baseline, on the strata that have both."""
    context, task = group.context, group.task
    assert context.sampling.strata
    strata, results = context.sampling.strata.take(task.rows), []
    contrasts = make_contrasts(experiment.arm_column.take(task.rows), experiment.baseline)
    _check_disjoint_clusters(group, contrasts)
    for contrast in track_progress(contrasts, len(contrasts)):
        common, pooled = keep_common_strata(contrast, strata.values), _estimate_pooled(group, contrast, experiment)
        if not len(common.arm.rows):
            note = f"no stratum of {quote(strata.name)} has rows of both arms"
            results += [_make_result(group, term, None, contrast, [math.nan] * 2, note) for term in pooled]
            continue
        context.warnings.check_incomplete_strata(strata.name, contrast, common, group.level, task.inputs.frequencies)
        for term, distribution, estimates, strata_note in compare_arms(group, common, strata.values, experiment):
            result = _make_result(group, term, distribution, common, estimates)
            results.append(result._replace(unstratified_estimate=pooled.get(term, math.nan)).add_note(strata_note))
    return _order_by_term(results)


def _estimate_pooled(group: Group, contrast: Contrast, experiment: Experiment) -> dict[Term, float]:
    """Return each term's contrast between the whole arms, ignoring the strata."""
    task, estimates = group.task, []
    for arm in (contrast.baseline, contrast.arm):
        statistics = task.build_statistics(task.inputs.take(arm.rows)) if len(arm.rows) else []
        estimates.append(
            {
                term: value
                for statistic in statistics
                for term, value in zip(statistic.terms, statistic.estimate, strict=True)
            }
        )
    before, after = estimates
    return {
        term: float(compute_contrast(before.get(term, np.nan), after.get(term, np.nan), experiment.is_relative))
        for term in before | after
    }


def compare_paired_arms(group: Group, experiment: Experiment) -> list[BootstrapResult]:
    """Return each arm's contrasts with the baseline, resampling the two rows of a unit together."""
    assert experiment.pair_column
    pair_column = experiment.pair_column.take(group.task.rows)
    contrasts = make_contrasts(experiment.arm_column.take(group.task.rows), experiment.baseline, pair_column)
    results: list[BootstrapResult] = []
    for stream, contrast in enumerate(track_progress(contrasts, len(contrasts))):
        group.context.warnings.unpaired.add_contrast(group.level, contrast)
        _check_pairs_match(group, contrast, pair_column)
        results += _compare_pairs(group, contrast, stream, experiment.is_relative)
    return _order_by_term(results)


def _compare_pairs(group: Group, contrast: Contrast, stream: int, is_relative: bool) -> Iterator[BootstrapResult]:
    context, task = group.context, group.task
    if not len(contrast.arm.rows):
        for statistic in task.build_statistics(group.make_sample(task).inputs):
            yield from (_make_result(group, term, None, contrast, [math.nan] * 2) for term in statistic.terms)
        return
    baseline_sample = replace(group.make_sample(task.take(contrast.baseline.rows)), is_paired=True)
    arm_sample = replace(baseline_sample, inputs=task.inputs.take(contrast.arm.rows[baseline_sample.order]))
    [baseline_distributions] = context.make_distributions(task, [baseline_sample])
    [arm_distributions] = context.make_distributions(task, [arm_sample])
    distributions = []
    for before, after in zip(baseline_distributions, arm_distributions, strict=True):
        statistic = make_paired_statistic(before.statistic, after.statistic, is_relative)
        distributions.append(BootstrapDistribution(statistic, baseline_sample, after.binary_values, (before, after)))
    context.draw_replicates(distributions, stream)
    for term, term_distribution in group.split_by_term(distributions).items():
        yield _make_result(group, term, term_distribution, contrast, term_distribution.get_arm_estimates())


def _make_result(
    group: Group,
    term: Term,
    distribution: TermDistribution | ContrastDistribution | None,
    contrast: Contrast,
    estimates: list[float],
    note: str | None = None,
) -> BootstrapResult:
    """Return the result of one term of `contrast`. If `distribution` is None, it has no estimate or interval."""
    arm_estimates = zip((contrast.baseline, contrast.arm), estimates, strict=True)
    arms = [
        ArmResult(arm.level, count_copies(arm.rows, group.task.inputs.frequencies), estimate)
        for arm, estimate in arm_estimates
    ]
    row_count = sum(arm.row_count for arm in arms)
    if distribution:
        return group.make_result(term, distribution, row_count, arms)
    replicates = np.broadcast_to(np.nan, group.context.settings.replicate_count)
    note = note or ("one of the two arms lacks it" if row_count else "no unit has a row in both arms")
    result = BootstrapResult(term, group.level, row_count, arms, replicates, note=note)
    group.context.warnings.add_missing_interval(result)
    return result


def _check_disjoint_clusters(group: Group, contrasts: list[Contrast]) -> None:
    """Raise if a cluster has rows both in the baseline and in another arm."""
    sampling, rows = group.context.sampling, group.task.rows
    if not sampling.clusters:
        return
    cluster_column, baseline_rows = sampling.clusters.take(rows), contrasts[0].baseline.rows
    clusters = nest_clusters(cluster_column, sampling.strata and sampling.strata.take(rows))
    other_rows = np.concatenate([contrast.arm.rows for contrast in contrasts])
    if (is_shared := np.isin(clusters[baseline_rows], clusters[other_rows])).any():
        raise make_shared_cluster_error(cluster_column, cluster_column.values[baseline_rows[is_shared]].min())


def make_shared_cluster_error(clusters: Column, code: int | None) -> DataError:
    """Return the error for the cluster with this `code`, or for an unidentified one."""
    return SharedClusterError(clusters.name, None if code is None else clusters.levels[code])


def _check_pairs_match(group: Group, contrast: Contrast, pair_column: Column) -> None:
    """Raise if the two rows of a pair differ in their cluster, stratum or weight."""
    sampling, rows = group.context.sampling, group.task.rows
    design_columns: dict[DesignColumn, Array | None] = {
        "clusters": sampling.clusters and sampling.clusters.values[rows],
        "strata": sampling.strata and sampling.strata.values[rows],
        "weights": group.task.inputs.total_weights,
    }
    for name, values in design_columns.items():
        if values is not None and (unit := contrast.find_mismatched_pair(values, pair_column)):
            raise MismatchedPairError(unit, pair_column.name, name)
