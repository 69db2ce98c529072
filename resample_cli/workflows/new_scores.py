"""For `predict`: score the selected model on the rows of --new, if they have the response."""

from pathlib import Path

from resample_cli.engine.model_selection.cross_validation import cross_validate
from resample_cli.engine.prediction.selected_model import SelectedModel
from resample_cli.errors import DataError
from resample_cli.io.column_selection import normalize_name
from resample_cli.io.dataset import Dataset
from resample_cli.io.paths import get_paths
from resample_cli.options.predict import PredictOptions
from resample_cli.reporting.report import Row, make_row
from resample_cli.workflows.scored_rows import ScoredRowReader, list_response_columns
from resample_cli.workflows.validation import ValidationWorkflow


def score_new_rows(
    options: PredictOptions, validation: ValidationWorkflow, model: SelectedModel, training: Dataset, new: Dataset
) -> Row | None:
    """Return the JSON field `test`, or None if `new` lacks the response. A problem is a note, and stops nothing."""
    response_names = {normalize_name(column.name) for column in list_response_columns(training)}
    if options.new is None or not response_names <= set(map(normalize_name, new.table.names)):
        return None
    if not all(path != "-" and (Path(path).is_file() or Path(path).is_dir()) for path in get_paths(options.new)):
        return {"scored": 0, "scores": [], "notes": ["For a score, give --new a file: a pipe can't be read twice."]}
    columns, metrics = validation.candidates.columns, validation.reported_metrics
    reader = ScoredRowReader(validation, "--new", training)
    try:
        test = reader.read_rows(model)
        runs = [run.copy_without_history() for run in (validation.runs[0], model.run)]  # the first is the baseline
        evaluation = cross_validate(test.make_runs(runs, columns), test.splitter, metrics)
    except DataError as error:
        return {"scored": 0, "scores": [], "notes": [str(error)]}
    scores = []
    for metric, (baseline, *estimates) in zip(metrics, evaluation.estimates, strict=True):
        score = estimates[model.candidate_index]
        se = float("nan") if options.time else score.se  # it would treat the rows of a series as independent
        scores.append(
            make_row(metric=metric.name, estimate=score.estimate, se=se, baseline=baseline.estimate, note=score.note)
        )
    return {"scored": test.data.row_count, "scores": scores, "notes": reader.score_notes}
