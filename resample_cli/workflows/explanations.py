"""--importance and --learning-curve: further held-out scores of the pick, as top-level fields of the report."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column
from resample_cli.engine.model_selection.associated_columns import find_associated_sets
from resample_cli.engine.model_selection.importance import PermutationImportance, PermutedSet, count_permutations
from resample_cli.engine.model_selection.learning_curve import compute_learning_curve
from resample_cli.engine.splitters.base import Splitter
from resample_cli.io.dataset import Dataset
from resample_cli.reporting.report import Row, make_row

if TYPE_CHECKING:
    from resample_cli.engine.model_selection.metrics import Metric
    from resample_cli.engine.model_selection.runs import CrossValidationRun
    from resample_cli.engine.splitters.splits import Splits
    from resample_cli.workflows.model_columns import ModelColumns


class PickExplainer:
    """Explains the candidate at `candidate_index` of `run`, by the deciding `metric` on the splits of `splitter`."""

    def __init__(
        self,
        run: CrossValidationRun,
        candidate_index: int,
        metric: Metric,
        splitter: Splitter,
        dataset: Dataset,
        seed: int,
        level: float,
    ) -> None:
        self.run, self.candidate_index, self.metric, self.splitter = run, candidate_index, metric, splitter
        self.dataset, self.seed, self.level = dataset, seed, level

    def describe_learning_curve(self) -> Row:
        """Return the fields `learning_curve` and `learning_trend`."""
        times = self.dataset.named.get("time")
        scores, trend = compute_learning_curve(
            self.run, self.candidate_index, self.metric, self.splitter, times, self.seed, self.level
        )
        return {
            "learning_curve": [
                make_row(rows=row_count, estimate=score.estimate, se=score.se, metric=self.metric.name)
                for row_count, score in scores.items()
            ],
            "learning_trend": make_row(
                verdict=trend.verdict, estimate=trend.estimate, ci_low=trend.low, ci_high=trend.high
            ),
        }

    def describe_importance(self, columns: ModelColumns) -> Row:
        """Return the field `importance`: a row for each column of the pick's design, the most important first."""
        design = columns.find_design(self.run.grid.candidates[self.candidate_index])
        terms = design.get_all_terms(self.run.data.predictors)
        used = sorted({*design.offsets, *(factor.predictor for term in terms for factor in term)})
        sources = {index: columns.list_sources(self.dataset, [index]) for index in used}
        used_names = {column.name for members in sources.values() for column in members}
        if not (inputs := [column for column in self.dataset.x if column.name in used_names]):
            return {"importance": []}
        if self.metric.aggregation not in ("mean", "root", "explained"):  # the others store every prediction
            variant_count = count_permutations(self.run.data.row_count, self.splitter.repeats) + 1
            value_count = self.run.data.row_count * len(inputs) * variant_count
            remedy = "Put a mean of row losses first in --metric, such as brier or mse."
            limits.check_limit(value_count, limits.MAX_STORED_VALUES, "The size of --importance", remedy)
        index_sets = find_associated_sets(inputs, np.random.default_rng(self.seed))
        name_sets = [[inputs[index].name for index in indices] for indices in index_sets]
        sets = [_build_permuted_set(columns, sources, set(names)) for names in name_sets]
        engine = PermutationImportance(self.run, self.candidate_index, self.metric, sets, self.seed)
        rows = [
            make_row(
                column=name,
                estimate=importance.estimate,
                ci_low=importance.low,
                ci_high=importance.high,
                important=None if importance.note else importance.low > 0,
                permuted_with=[other for other in names if other != name],
                metric=self.metric.name,
                note=importance.note,
            )
            for names, importance in zip(name_sets, engine.compute_importances(self.splitter, self.level), strict=True)
            for name in names
        ]
        return {"importance": sorted(rows, key=lambda row: np.inf if row["estimate"] is None else -row["estimate"])}


def describe_single_group_folds(splits: Splits) -> list[str]:
    """Return a warning if some test set is one group, within which a permutation misses what differs between groups."""
    if splits.clusters is None or splits.is_time_ordered:
        return []
    test_groups = np.split(splits.clusters[splits.all_test_rows], splits.fold_sizes.cumsum()[:-1])
    if all(map(np.ptp, test_groups)):
        return []
    return [
        "A test set has only one group, so --importance understates a column that differs between groups. "
        "Hold out at least two groups at a time, as with a lower -k."
    ]


def _build_permuted_set(columns: ModelColumns, sources: dict[int, list[Column]], names: set[str]) -> PermutedSet:
    """Return the predictors that depend on the columns `names`. `sources` has each predictor's columns, by index."""

    def compute_predictor(index: int, rows: Array, donors: Array) -> Column:
        mixed = [column.take(donors if column.name in names else rows) for column in sources[index]]
        return columns.compute_predictors(mixed, [index])[0][0]

    is_permuted = {index: [column.name in names for column in members] for index, members in sources.items()}
    affected = [index for index in sources if any(is_permuted[index])]
    return PermutedSet(
        [index for index in affected if all(is_permuted[index])],
        {index: partial(compute_predictor, index) for index in affected if not all(is_permuted[index])},
    )
