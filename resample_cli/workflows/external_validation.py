"""The workflow of `validate --test`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from resample_cli.columns import Column
from resample_cli.engine.model_selection.cross_validation import compare_with_grouped_folds, cross_validate
from resample_cli.engine.model_selection.recorders import ClassificationRecorder, PredictionRecorder
from resample_cli.engine.model_selection.runs import CrossValidationRun
from resample_cli.engine.splitters.base import Splitter
from resample_cli.io.dataset import Dataset
from resample_cli.io.paths import describe_source
from resample_cli.options.evaluation import ValidateOptions
from resample_cli.reporting.report import Report
from resample_cli.workflows import diagnostics, validation_results
from resample_cli.workflows.candidates import ModelComparison
from resample_cli.workflows.scored_rows import ScoredRowReader
from resample_cli.workflows.validation import EvaluationRecords, ValidationWorkflow


class ExternalValidationWorkflow(ValidationWorkflow):
    """Fits every candidate to all rows of the data, and scores it on the rows of --test."""

    options: ValidateOptions

    def run_on(self, dataset: Dataset) -> Report:
        self.training, self.splitters = dataset, list[Splitter]()
        report, result, test = super().run_on(dataset), self.deciding_result, self.test_rows
        rows = list(report.results)
        if len(result.evaluation.model_indices) > 1:
            validation_results.add_corrected_estimates(rows, [result], self.metrics, self.options.seed)
        if self.options.predictions:
            report.long_tables = {
                "predictions": validation_results.PredictionsTable([result], test.data.y, test.dataset)
            }
        return replace(
            report,
            data=report.data | {"test_rows": test.dataset.row_count},
            settings=report.settings | {"holdout": None, "test": describe_source(self.options.test) or "a table"},
            results=rows,
        )

    def _make_splitters(self, dataset: Dataset) -> list[Splitter]:
        return self.splitters  # `_check_comparison` fills it, since the test rows are encoded like the training data

    def _check_comparison(self, comparison: ModelComparison) -> None:
        super()._check_comparison(comparison)
        self.test_rows = ScoredRowReader(self, "--test", self.training).read_rows()
        self.warnings += self.test_rows.warnings
        self.splitters.append(self.test_rows.splitter)

    def _check_independence(self, dataset: Dataset, comparison: ModelComparison) -> Column | None:
        """Stop if the training rows are clustered, since the test rows then are too, and may share their clusters."""
        data, metric = comparison.data, comparison.metrics[0]
        compare_splits = partial(compare_with_grouped_folds, data, comparison.grids, metric, self.options.seed)
        designs, duplicates = self.candidates.columns.list_designs(True), diagnostics.group_duplicates(dataset, data)
        diagnostics.check_cross_validation("test", dataset, data, designs, duplicates, metric, compare_splits)
        return None

    def _evaluate_runs(self, runs: Sequence[CrossValidationRun], splitter: Splitter) -> EvaluationRecords:
        test, count = self.test_rows, len(self.candidate_runs)
        splits = next(splitter.generate_splits())
        recorders = [PredictionRecorder(test.stacked.y, splits, 0, count)] if self.options.predictions else []
        class_recorders = [ClassificationRecorder(test.stacked, splits, count)] if self.data.y.levels else []
        test_runs = test.make_runs(runs, self.candidates.columns)
        evaluation = cross_validate(test_runs, splitter, self.metrics, lambda *_: [*recorders, *class_recorders])
        return EvaluationRecords(evaluation, recorders, class_recorders[0].get_summary() if class_recorders else None)
