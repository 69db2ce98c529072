"""Run the permutation tests of every statistic, group and arm, and adjust their p-values jointly."""

from collections.abc import Iterator, Sequence

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column
from resample_cli.engine.design_matrix.fit_warnings import FitWarning, format_warnings
from resample_cli.engine.permutation.comparison import (
    Comparison,
    PermutationRun,
    PermutationSettings,
    build_empty_comparison,
    run_comparison,
)
from resample_cli.engine.permutation.p_values import (
    SIGNIFICANCE_LEVEL,
    adjust_p_values,
    compute_max_t_scores,
    compute_min_p_scores,
)
from resample_cli.engine.permutation.results import PermutationResult
from resample_cli.engine.permutation.samplers import AssignmentSampler
from resample_cli.engine.permutation.units import PermutationDesign, PermutationUnits
from resample_cli.engine.sampling.arms import (
    Arm,
    Contrast,
    Experiment,
    UnpairedRowCounter,
    group_rows_by_level,
    make_contrasts,
)
from resample_cli.engine.statistics.base import Statistic, StatisticTask, Term
from resample_cli.messages.permutation import STORED_VALUES_LIMIT
from resample_cli.parallel import parallel_map
from resample_cli.progress import track_progress

_MIN_PARALLEL_GROUPS = 8  # from this count, parallelize over the groups and not over each group's permutations
_MIN_PARALLEL_CELLS = 300_000  # a group's rows × permutations; with fewer, threads only contend for the GIL
_SPREAD_WARNING = "a difference in spread alone could explain the small p-value for "


def run_permutation_tests(
    tasks: Sequence[StatisticTask],
    row_count: int,
    design: PermutationDesign,
    settings: PermutationSettings,
    by: Column | None,
    experiment: Experiment | None,
) -> tuple[list[PermutationResult], list[str]]:
    """Return the results, ordered by the groups of `by`, and the warnings.

    With an `experiment`, test the difference between each arm and the baseline. Without one, test correlations.
    """
    groups: Sequence[tuple[str | None, Array]] = (
        list(group_rows_by_level(by).items()) if by else [(None, np.arange(row_count))]
    )
    contrast_count = len(groups) * (len(experiment.arm_column.levels) - 1 if experiment else 1)
    analysis = _Analysis(tasks, row_count, design, settings, experiment, contrast_count)
    permutation_count = contrast_count * settings.replicates
    limits.check_limit(permutation_count * len(analysis.terms), limits.MAX_STORED_VALUES, *STORED_VALUES_LIMIT)
    is_large = row_count * settings.replicates >= _MIN_PARALLEL_CELLS * len(groups)
    use_threads = len(groups) >= _MIN_PARALLEL_GROUPS and is_large and not tasks[0].inputs.frame
    by_group = parallel_map(lambda item: list(analysis.compare_arms(item[0], *item[1])), enumerate(groups), use_threads)

    results: list[PermutationResult] = []
    comparisons: list[Comparison] = []
    for group_comparisons in track_progress(by_group, len(groups)):
        comparisons += group_comparisons
        results += sorted(
            (result for comparison in group_comparisons for result in comparison.results), key=analysis.get_term_index
        )
    allows_max_t = analysis.is_single_family and all(comparison.allows_max_t for comparison in comparisons)
    p_adjusted = adjust_p_values(
        [comparison.null_distributions for comparison in comparisons],
        compute_max_t_scores if allows_max_t else compute_min_p_scores,
    )
    for result in results:
        if result.null_distribution:
            result.p_adjusted = p_adjusted[result.null_distribution]
    return results, _collect_warnings(comparisons, design.pairs)


class _Analysis:
    """The tasks of an analysis, grouped by their mask of non-missing rows. Tasks with one mask share permutations."""

    def __init__(
        self,
        tasks: Sequence[StatisticTask],
        row_count: int,
        design: PermutationDesign,
        settings: PermutationSettings,
        experiment: Experiment | None,
        contrast_count: int,
    ) -> None:
        self.design, self.settings, self.experiment = design, settings, experiment
        self.tasks_by_mask: dict[bytes, list[StatisticTask]] = {}
        self.terms: dict[Term, bytes] = {}  # in the order of the results, each with its row mask
        for task in tasks:
            row_mask = np.zeros(row_count, bool)
            row_mask[task.rows] = True
            key = row_mask.tobytes()
            self.tasks_by_mask.setdefault(key, []).append(task)
            self.terms |= {term: key for statistic in task.build_statistics(task.inputs) for term in statistic.terms}
        self._term_indices = {term: index for index, term in enumerate(self.terms)}
        self.is_single_family = contrast_count == 1 and len(self.terms) > 1

    def get_term_index(self, result: PermutationResult) -> int:
        return self._term_indices.get(result.term, len(self._term_indices))

    def compare_arms(self, group_index: int, level: str | None, rows: Array) -> Iterator[Comparison]:
        """Yield a group's comparisons. Each arm is permuted with the baseline alone, so other arms can't affect it."""
        rows_by_mask = {mask: rows[np.frombuffer(mask, bool)[rows]] for mask in self.tasks_by_mask}
        contrasts_by_mask = {mask: self._build_contrasts(mask_rows) for mask, mask_rows in rows_by_mask.items()}
        all_contrasts = self._build_contrasts(rows) if len(rows_by_mask) > 1 else None
        for arm_index in range(len(self.experiment.arm_column.levels) - 1 if self.experiment else 1):
            leader = all_contrasts and self._build_units(rows, all_contrasts[arm_index])
            for mask, tasks in self.tasks_by_mask.items():
                contrast = contrasts_by_mask[mask][arm_index]
                if units := self._build_units(rows_by_mask[mask], contrast):
                    run = PermutationRun(units, leader or units, self.settings, (group_index, arm_index))
                    statistics = _build_statistics(tasks, units.rows)
                    yield run_comparison(statistics, level, contrast, units, run, self.design, self.is_single_family)
                else:
                    terms = [term for term, term_mask in self.terms.items() if term_mask == mask]
                    yield build_empty_comparison(terms, level, contrast, self.design.frequencies)

    def _build_contrasts(self, rows: Array) -> Sequence[Contrast | None]:
        """Return the contrasts within `rows`, with indices into the whole data set."""
        if not self.experiment:
            return [None]
        pairs = self.design.pairs and self.design.pairs.take(rows)
        contrasts = make_contrasts(self.experiment.arm_column.take(rows), self.experiment.baseline, pairs)
        return [
            Contrast(Arm(baseline.level, rows[baseline.rows]), Arm(arm.level, rows[arm.rows]), unpaired)
            for baseline, arm, unpaired in contrasts
        ]

    def _build_units(self, rows: Array, contrast: Contrast | None) -> PermutationUnits | None:
        if contrast:
            has_both_arms = len(contrast.baseline.rows) and len(contrast.arm.rows)
            return self.design.build_assignment_units(contrast) if has_both_arms else None
        return self.design.build_pairing_units(rows, self.settings.replicates) if len(rows) else None


def _build_statistics(tasks: Sequence[StatisticTask], rows: Array) -> list[Statistic]:
    """Return the statistics of `tasks` on `rows`, in that order of rows."""
    statistics = []
    for task in tasks:
        inputs = task.inputs.take(rows if isinstance(task.rows, slice) else task.rows.searchsorted(rows))
        statistics += task.build_statistics(inputs._replace(x=[column.drop_unused_levels() for column in inputs.x]))
    return statistics


def _collect_warnings(comparisons: Sequence[Comparison], pairs: Column | None) -> list[str]:
    warnings = [warning for comparison in comparisons for warning in comparison.fit_warnings]
    unpaired = UnpairedRowCounter()
    for comparison in comparisons:
        for result in comparison.results:
            if template := _select_warning_template(result, comparison):
                warnings.append(FitWarning(template, result.describe()))
            if comparison.contrast:
                unpaired.add_contrast(result.group, comparison.contrast)
    return format_warnings(dict.fromkeys(warnings)) + unpaired.format_warnings(pairs)


def _select_warning_template(result: PermutationResult, comparison: Comparison) -> tuple[str, str] | None:
    """Return the text before and after the description of `result` in its warning, or None if it needs none."""
    if not result.null_distribution:
        return "there is no test of ", f": {result.failure_reason}"
    if isinstance(comparison.sampler, AssignmentSampler) and result.null_distribution.p_value <= SIGNIFICANCE_LEVEL:
        if comparison.sampler.has_small_minority_arm:
            return _SPREAD_WARNING, ", since one arm is both small and smaller than the other"
        if not result.null_distribution.is_studentized and result.term.statistic not in ("sd", "var"):
            return _SPREAD_WARNING, ", since that test has no standard error to divide by"
    return None
