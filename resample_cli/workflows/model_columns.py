"""Turn --y, --x and --degree, or --formula, into a column request, training data and design matrix specs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from resample_cli.columns import Column
from resample_cli.engine.design_matrix import imputation
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import Candidate, TrainingData
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import Dataset
from resample_cli.io.frequency_weights import get_frequencies
from resample_cli.io.type_inference import ColumnKind
from resample_cli.option_parsing import reject_if, to_list
from resample_cli.options.common import AnalysisOptions
from resample_cli.reporting.report import Row
from resample_cli.workflows import inputs
from resample_cli.workflows.response import check_not_proportions

if TYPE_CHECKING:
    from resample_cli.workflows.formulas import FormulaSet


class ModelColumns:
    """The response and the predictors of a model, from --y, --x and --degree or from --formula.

    The constructor runs the checks that need no data. `list_designs` and the methods after it need `make_training_data`
    to have been called, since a formula is expanded against the dataset.
    """

    def __init__(self, options: AnalysisOptions, degrees: Sequence[int] | None) -> None:
        self.options, self.degrees = options, degrees or [1]
        self.formulas: FormulaSet | None = None
        if options.formula:
            from resample_cli.workflows import formulas

            for flag, value in (("--y", options.y), ("--x", options.x), ("--degree", degrees)):
                reject_if(value, f"--formula takes the place of --y, --x and --degree. Leave {flag} out.")
            self.formulas = formulas.FormulaSet(to_list(options.formula), to_list(options.exclude))
        self.has_response = bool(self.formulas or options.y is not None)
        self.has_predictors = bool(self.formulas or options.x)

    def make_request(self, y_kind: ColumnKind, named: dict[str, tuple[str | None, ColumnKind]]) -> ColumnRequest:
        """Return the columns to read. `named` has the column name and kind of the command's other options."""
        if self.formulas:
            return self.formulas.make_request(y_kind, named, self.options.weights)._replace(
                exclude_leaks=True, date_formats={}
            )
        return ColumnRequest(
            to_list(self.options.x), {"y": (self.options.y, y_kind), **named}, exclude_leaks=True, date_formats={}
        )

    def make_training_data(self, dataset: Dataset) -> TrainingData:
        """Return the response, predictors and weights of `dataset`, with any formula evaluated."""
        y, predictors = self.formulas.evaluate(dataset) if self.formulas else (dataset.named["y"], dataset.x)
        check_not_proportions(y, self.options)
        weights = inputs.get_scaled_weights(dataset)
        self.predictors = imputation.refit_means(predictors, slice(None), weights)
        self.indicators = imputation.MissingIndicators(self.predictors)
        if self.formulas and self.indicators.columns:
            self.formulas.designs = list(map(self.indicators.add_terms, self.formulas.designs))
        predictors = [*self.predictors, *self.indicators.columns]
        data = TrainingData(y, predictors, dataset.locate_row, weights, backend=dataset.backend)
        designs = self.list_designs(with_degrees=False)
        if any(imputation.has_imputed_interaction(design, predictors) for design in designs):
            data = data._replace(has_imputed_interaction=True)
        if (frequencies := get_frequencies(dataset)) is not None:
            data = data._replace(observation_count=int(frequencies.sum()))
        return data

    def list_designs(self, with_degrees: bool) -> list[DesignMatrixSpec]:
        """Return the design matrix specs to compare. `with_degrees` is False for a model without --degree."""
        if self.formulas:
            return self.formulas.designs
        return list(map(DesignMatrixSpec.from_degree, self.degrees)) if with_degrees else [DesignMatrixSpec()]

    def reject_offsets(self, model: str, allows_offset: bool) -> None:
        """Raise a `UsageError` that names `model` if a formula lacks an intercept or has a disallowed offset."""
        if self.formulas:
            self.formulas.reject_offsets(model, allows_offset)

    def find_design(self, candidate: Candidate) -> DesignMatrixSpec:
        """Return the design matrix spec of one of the run's candidates."""
        designs = [*self.list_designs(with_degrees=True), DesignMatrixSpec()]
        return next(design for design in designs if set(design.parameters) <= set(candidate.parameters))

    def list_sources(self, dataset: Dataset, indices: Sequence[int]) -> list[Column]:
        """Return the columns of `dataset.x` from which the predictors at `indices` are computed."""
        indices = self.indicators.list_inputs(indices)
        if not self.formulas:
            return [dataset.x[index] for index in indices]
        names = set(self.formulas.predictors.list_sources(indices))
        return [column for column in dataset.x if column.name in names]

    def compute_predictors(
        self, sources: Sequence[Column], indices: Sequence[int]
    ) -> tuple[Sequence[Column], dict[int, str]]:
        """Return the predictors at `indices` for new rows of `list_sources`, and why a row has no prediction."""
        input_indices, failure_reasons = self.indicators.list_inputs(indices), dict[int, str]()
        if self.formulas:
            by_name = {column.name: column for column in sources}
            sources, failure_reasons = self.formulas.predictors.compute_for_new_rows(by_name, input_indices)
        columns = dict(zip(input_indices, sources, strict=True))
        for index in self.indicators.members.keys() & set(indices):
            members = [columns[member] for member in self.indicators.members[index] if member in columns]
            name = self.indicators.columns[index - len(self.predictors)].name
            columns[index] = imputation.build_indicator(members)._replace(name=name)
        return [columns[index] for index in indices], failure_reasons

    def describe_settings(self, dataset: Dataset) -> Row:
        """Return the report's settings `y`, `x`, `formula` and `scale`."""
        names = {**inputs.get_column_names(dataset, "y"), "x": [column.name for column in dataset.x]}
        return names | (self.formulas.describe_settings() if self.formulas else {"formula": None, "scale": None})
