"""Read a second table that has the response, for --test or --new, and exclude the rows that would leak."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine import diagnostics
from resample_cli.engine.design_matrix.imputation import impute_new_column
from resample_cli.engine.model_selection.metrics import METRICS
from resample_cli.engine.model_selection.runs import CrossValidationRun
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.prediction.external_validation import ExternalRun, ExternalSplit, stack_responses
from resample_cli.engine.prediction.selected_model import SelectedModel
from resample_cli.errors import DataError, ResampleError, format_count, format_list, quote
from resample_cli.io import frequency_weights, missing_values
from resample_cli.io.dataset import Dataset
from resample_cli.workflows import new_rows
from resample_cli.workflows.model_columns import ModelColumns
from resample_cli.workflows.validation import ValidationWorkflow

_COPY_THRESHOLD = 4  # in standard deviations of the proportion of rows that match a training row by chance
# Of m test responses, 2m / (n + 1) are expected outside the range of n training ones, with a geometric tail.
_OUT_OF_RANGE_FACTOR, _OUT_OF_RANGE_ALLOWANCE = 10, 3


class ScoredRows(NamedTuple):
    """The rows to score, encoded like the training rows."""

    data: TrainingData
    dataset: Dataset  # for the rows' locations and counts
    stacked: TrainingData  # see `stack_responses`
    splitter: ExternalSplit
    warnings: list[str]

    def make_runs(self, runs: Sequence[CrossValidationRun], columns: ModelColumns) -> list[CrossValidationRun]:
        """Return runs that predict these rows by the full fits of `runs`."""
        return [ExternalRun(run, self.data, self.stacked, columns.find_design) for run in runs]


def list_response_columns(dataset: Dataset) -> list[Column]:
    """Return the columns from which the response is computed."""
    return [column for option, column in dataset.named.items() if option.split()[0] == "y"]


class ScoredRowReader:
    """Reads the table of the option `flag`. `validation` has made its training data from `training`."""

    def __init__(self, validation: ValidationWorkflow, flag: str, training: Dataset) -> None:
        self.flag, self.training, self.options, self.data = flag, training, validation.options, validation.data
        self.columns, self.metrics = validation.candidates.columns, validation.metrics
        self.warnings: list[str] = []
        self.score_notes: list[str] = []  # which rows are not scored, and what else changes the score's meaning

    def read_rows(self, model: SelectedModel | None = None) -> ScoredRows:
        """Return the rows that can be scored, with the predictors that `model` uses, or else all of them."""
        indices = model.used_predictors if model else range(len(self.data.predictors))
        sources = self.columns.list_sources(self.training, indices)
        dataset, horizons = self._load_columns(sources)
        if horizons is not None:
            reason = f"has a {quote(self.training.named['time'].name)} that is not after the last training time"
            dataset = self._drop_rows(dataset, horizons <= 0, reason)
        dataset = self._drop_incomplete_rows(dataset)
        if horizons is None:  # else every remaining row is later than the training rows
            dataset = self._drop_leaking_rows(dataset, sources)
        if "weights" in dataset.named:
            dataset = self._apply_weights(dataset)
        row_count = dataset.used_row_count
        if model:
            predictors, failure_reasons = new_rows.compute_predictors(model, self.columns, dataset.x, row_count)
        else:
            computed, failure_reasons = self.columns.compute_predictors(dataset.x, indices)
            predictors = list(computed)
        if failure_reasons:
            row = min(failure_reasons)
            raise DataError(
                f"In {dataset.locate_row(row)} of {self.flag}, {failure_reasons[row]}. "
                "Correct the data, or change the formula."
            )
        self._describe_unusual_rows(dataset, sources)
        weights = dataset.named["weights"].values if self.options.has_sampling_weights else None
        if weights is not None:
            weights = weights / self.training.named["weights"].values.mean()
        test = TrainingData(self._compute_response(dataset), predictors, dataset.locate_row, weights)
        self.score_notes += self._describe_absent_classes(test.y) if test.y.levels else self._describe_range(test)
        groups = dataset.named.get("group")
        stacked = stack_responses(test, self.data)
        splitter = ExternalSplit(
            row_count=stacked.row_count,
            test_count=row_count,
            test_groups=groups and np.unique(groups.values, return_inverse=True)[1],
        )
        return ScoredRows(test, dataset, stacked, splitter, [*self.score_notes, *self.warnings])

    def _load_columns(self, sources: Sequence[Column]) -> tuple[Dataset, Array | None]:
        """Return every row, with the imputed `sources` as `x`, and the horizons if the table has the --time column.

        A named column keeps missing values and new levels.
        """
        named = {
            option: column
            for option, column in self.training.named.items()
            if option.split()[0] in ("y", "group", "weights")
        }
        required = {column.name: column for column in (*named.values(), *sources)}
        options: Any = copy.copy(self.options)
        options.new, options.at, options.keep = getattr(options, self.flag[2:]), None, None
        try:
            new = new_rows.read_new_rows(options, self.training, list(required.values()), is_scored=True)
        except ResampleError as error:
            error.args = (str(error).replace("--new", self.flag),)
            raise
        self.warnings += new.dataset.warnings
        by_name = dict(zip(required, new.columns, strict=True))
        for option, train_column in named.items():
            column = by_name[train_column.name].get_original()
            if train_column.levels and not column.levels:  # it is a numeric predictor too
                column = impute_new_column(train_column, column.to_categorical()).get_original()
            named[option] = column
        horizons = new.times and new_rows.compute_horizons(options, self.training, new.times, len(new.times.values))
        return new.dataset._replace(x=[by_name[column.name] for column in sources], named=named), horizons

    def _drop_rows(self, dataset: Dataset, is_dropped: Array, reason: str, remedy: str = "") -> Dataset:
        """Return `dataset` without the rows in the mask `is_dropped`. `reason` describes one such row."""
        if not is_dropped.any():
            return dataset
        if is_dropped.all():
            raise DataError(f"No row of {self.flag} can be scored: each {reason}. {remedy}".strip())
        count, first = (
            f"{int(is_dropped.sum()):,} of {len(is_dropped):,} rows",
            dataset.locate_row(int(is_dropped.argmax())),
        )
        self.score_notes.append(
            f"The score omits {count} of {self.flag}, first {first}: each {reason}. {remedy}".strip()
        )
        return _take_rows(dataset, np.flatnonzero(~is_dropped))

    def _drop_incomplete_rows(self, dataset: Dataset) -> Dataset:
        columns = [*dataset.named.values(), *(dataset.x if self.options.missing == "drop" else ())]
        masks = {quote(column.name): column.find_missing() for column in columns}
        names = " or ".join(name for name, mask in masks.items() if mask.any())
        return self._drop_rows(dataset, np.logical_or.reduce(list(masks.values())), f"has no valid value of {names}")

    def _drop_leaking_rows(self, dataset: Dataset, sources: Sequence[Column]) -> Dataset:
        if group := self.training.named.get("group"):
            return self._drop_rows(
                dataset,
                dataset.named["group"].values < len(group.levels),
                f"shares its {quote(group.name)} with a training row",
                "To score known groups, give --iid in place of --group.",
            )
        if self.options.iid or not (self.options.checks_dependence or self.options.time):
            return dataset
        training_columns = [*list_response_columns(self.training), *sources]
        is_copy = _find_copies(training_columns, [*list_response_columns(dataset), *dataset.x])
        remedy = "If they are separate observations, give --iid."
        return self._drop_rows(dataset, is_copy, "is a copy of a training row", remedy)

    def _apply_weights(self, dataset: Dataset) -> Dataset:
        """Check the weights, drop the rows of weight 0, and repeat each row by its frequency, if it has one."""
        weights = dataset.named["weights"]
        if weights.values.min() <= 0:
            missing_values.check_weights(weights, lambda row: f"{dataset.locate_row(row)} of {self.flag}")
        nonzero = self._drop_rows(dataset, weights.values == 0, "has the weight 0")
        if self.options.has_sampling_weights:
            return nonzero
        frequency_weights.check_frequencies(nonzero)
        named = nonzero.named | {"frequencies": nonzero.named["weights"]}
        expanded = frequency_weights.expand_rows(nonzero._replace(x=[], named=named), self.flag, "Use kfold.")
        return _take_rows(nonzero, nonzero.get_source_rows().searchsorted(expanded.get_source_rows()))

    def _describe_unusual_rows(self, dataset: Dataset, sources: Sequence[Column]) -> None:
        for notes, summary in (
            (new_rows.describe_imputation(sources, dataset.x), "A value is missing or a level is new in"),
            (new_rows.describe_extrapolation(sources, dataset.x), "The model must extrapolate for"),
        ):
            if notes:
                row, count = min(notes), f"{len(notes):,} of {format_count(dataset.used_row_count, 'scored row')}"
                self.warnings.append(f"{summary} {count}. In {dataset.locate_row(row)} of {self.flag}, {notes[row]}.")

    def _describe_absent_classes(self, y: Column) -> list[str]:
        """Return a note if `y` lacks one of over two training classes, which changes the averages over classes."""
        counts = np.bincount(y.values, minlength=len(y.levels))
        if len(y.levels) == 2 or counts.all():
            return []
        absent = format_list(quote(y.levels[code]) for code in np.flatnonzero(counts == 0))
        return [
            f"Of the training classes, the scored rows of {self.flag} lack {absent}. So the score says nothing about "
            "such rows, and an average over classes is not comparable to one on all classes."
        ]

    def _describe_range(self, test: TrainingData) -> list[str]:
        """Return a note if far more responses are outside the training range than sampling explains."""
        notes = new_rows.describe_extrapolation([self.data.y], [test.y])
        expected_count = 2 * test.row_count / (self.data.row_count + 1)
        if len(notes) <= _OUT_OF_RANGE_FACTOR * expected_count + _OUT_OF_RANGE_ALLOWANCE:
            return []
        row = min(notes)
        return [
            f"The response is out of range in {len(notes):,} of {test.row_count:,} scored rows. In "
            f"{test.locate_row(row)} of {self.flag}, {notes[row]}. "
            "Check its unit, and give any missing-value code to --na."
        ]

    def _compute_response(self, dataset: Dataset) -> Column:
        """Return the response, with the class codes of the training data."""
        y, levels = dataset.named["y"], self.data.y.levels
        if formulas := self.columns.formulas:
            from resample_cli.engine.design_matrix.formula.builder import FormulaPredictors

            sources = {column.name: column for column in list_response_columns(dataset)}
            evaluator = FormulaPredictors(sources, lambda row: f"{dataset.locate_row(row)} of {self.flag}", True)
            y = evaluator.compute_column(formulas.left, self.data.y.name)
        if METRICS["deviance"] in self.metrics and y.values.min() < 0:
            location = dataset.locate_row(int(y.values.argmin()))
            raise DataError(
                f"In {location} of {self.flag}, {quote(y.name)} is negative, so it is no count. Correct it."
            )
        recoded = y.recode_levels(levels)
        if levels and recoded.values.min() < 0:
            row, classes = int(recoded.values.argmin()), y.to_categorical()
            raise DataError(
                f"In {dataset.locate_row(row)} of {self.flag}, {quote(y.name)} is "
                f"{quote(classes.levels[classes.values[row]])}, and the training rows have only "
                f"{format_list(map(quote, levels))}. Correct it, or train on rows of that class too."
            )
        return recoded


def _take_rows(dataset: Dataset, rows: Array) -> Dataset:
    """Return `dataset` with only `rows`. Its columns keep the training data's level codes."""
    return dataset._replace(
        x=[column.take(rows) for column in dataset.x],
        named={option: column.take(rows) for option, column in dataset.named.items()},
        kept_rows=dataset.get_source_rows()[rows],
    )


def _find_copies(training: Sequence[Column], test: Sequence[Column]) -> Array:
    """Return the mask of the `test` rows that equal a `training` row, or no rows if chance explains their number.

    The chance is the proportion of training rows that equal another, unless those are copies too.
    """
    training_hashes, test_hashes = (
        diagnostics.hash_rows([column.get_original() for column in columns]) for columns in (training, test)
    )
    hashes, counts = np.unique(training_hashes, return_counts=True)
    is_match = hashes.take(hashes.searchsorted(test_hashes), mode="clip") == test_hashes
    tie_count = counts[counts > 1].sum()
    if tie_count and is_match.any() and diagnostics.find_duplicate_rows(training) is not None:
        tie_count = 0
    chance = (tie_count + 1) / (len(training_hashes) + 2)
    deviation = np.sqrt(chance * (1 - chance) * (1 / len(test_hashes) + 2 / len(training_hashes)))
    is_copy: Array = is_match & (is_match.mean() > chance + _COPY_THRESHOLD * deviation)
    return is_copy
