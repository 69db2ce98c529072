"""The workflow of `validate --bootstrap`."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.model_selection.nested import select_within
from resample_cli.engine.model_selection.optimism import BootstrapValidator, ValidationScores
from resample_cli.engine.models.base import Candidate
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.kfold import GroupKFold
from resample_cli.errors import DataError, format_list
from resample_cli.io.dataset import Dataset
from resample_cli.io.frequency_weights import expand_rows
from resample_cli.messages.model_selection import InnerSelectionError
from resample_cli.options.evaluation import ValidateOptions
from resample_cli.options.validation import DEFAULT_FOLDS
from resample_cli.reporting.report import Report, Row, group_rows, make_row
from resample_cli.workflows.validation import ValidationWorkflow

_MAX_DISAGREEMENT = 2  # in standard errors of the cross-validated score


class OptimismWorkflow(ValidationWorkflow):
    """Selects a candidate by k-fold cross-validation, as `predict` does, and repeats that in each resample."""

    options: ValidateOptions

    def __init__(self, options: ValidateOptions) -> None:
        super().__init__("kfold", options)
        self.command = "optimism"  # for the advice on dependent rows

    def expand_if_needed(self, dataset: Dataset) -> Dataset:
        return expand_rows(dataset, "--bootstrap", "Use kfold.")

    def run_on(self, dataset: Dataset) -> Report:
        selection = super().run_on(dataset)
        selection.settings["holdout"] = None
        self.groups = dataset.named.get("group", self.duplicates)
        evaluation, pick = self.deciding_result.evaluation, self.deciding_result.pick
        self.model_runs = self.runs[evaluation.model_indices.start :]
        validator = BootstrapValidator(
            self.model_runs, evaluation.candidates[pick], self._select_candidate, self.reported_metrics
        )
        assert self.options.bootstrap
        scores = validator.compute_scores(
            self.options.bootstrap, self.options.seed, dataset.named.get("stratify"), self.groups
        )
        pick_rows = [row for row in selection.results if row["pick"]]
        rows = [
            row
            for pick_row, metric_scores in zip(pick_rows, scores, strict=True)
            for row in _make_rows(validator.pick, pick_row, metric_scores)
        ]
        return replace(
            selection,
            command="validate",
            view="optimism",
            settings=selection.settings | {"bootstrap": self.options.bootstrap},
            results=rows,
            warnings=[*selection.warnings, *_describe_notes(rows)],
            summary={"candidates": selection.results, **selection.summary},
            selection_report=selection,
        )

    def _make_splitters(self, dataset: Dataset) -> list[Splitter]:
        groups = dataset.named.get("group")
        unit_count = len(groups.levels) if groups else dataset.used_row_count
        self.splitter_factory.fold_count = max(min(DEFAULT_FOLDS, unit_count), 2)
        return super()._make_splitters(dataset)

    @cached_property
    def _inner_splitter(self) -> Splitter:
        """Folds of whole units, so that no copy of a held-out row in a resample is a training row."""
        units = self.groups or Column("row", np.arange(self.data.row_count, dtype=float)).to_categorical()
        fold_count = self.splitter_factory.fold_count
        return GroupKFold(row_count=self.data.row_count, seed=self.options.seed, fold_count=fold_count, groups=units)

    def _select_candidate(self, rows: Array) -> Candidate:
        metric, rule = self.metrics[0], self.options.select
        try:
            return select_within(self.model_runs, self._inner_splitter, metric, rule, rows, "a resample")
        except InnerSelectionError as error:
            raise DataError(f"the selection failed. {error.cause}") from None


def _describe_notes(rows: list[Row]) -> list[str]:
    """Return a warning for each distinct note of `rows`."""
    warnings = []
    for note, noted_rows in group_rows([row for row in rows if row["note"]], "note").items():
        methods, metrics = (format_list(group_rows(noted_rows, key)) for key in ("method", "metric"))
        status = "is withheld" if noted_rows[0]["estimate"] is None else "is doubtful"
        warnings.append(f"The {metrics} by {methods} {status}: {note}.")
    return warnings


def _make_rows(pick: Candidate, kfold_row: Row, scores: ValidationScores) -> list[Row]:
    """Return the rows of both methods for one metric. `kfold_row` is the pick's row in the cross-validation."""
    rows = []
    for method, result in (("optimism", scores.corrected), ("632+", scores.plus_632)):
        note, kfold_estimate, kfold_se = result.note, kfold_row["estimate"], kfold_row["se"]
        if not note and kfold_se and abs(result.estimate - kfold_estimate) > _MAX_DISAGREEMENT * kfold_se:
            note = "it differs from cross-validation by over two standard errors"
        rows.append(
            make_row(
                method=method,
                **pick.to_result_fields(),
                metric=kfold_row["metric"],
                estimate=result.estimate,
                mc_se=result.mc_se,
                train=scores.apparent,
                optimism=scores.apparent - result.estimate,
                out_of_bag=scores.out_of_bag if method == "632+" else None,
                no_information=scores.no_information if method == "632+" else None,
                baseline=kfold_row["baseline"],
                replicates=result.replicate_count,
                note=note,
            )
        )
    return rows
