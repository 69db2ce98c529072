"""The workflow of `predict`."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.model_selection.runs import CrossValidationRun
from resample_cli.engine.prediction.error_forecast import MIN_TIME_COUNT
from resample_cli.engine.prediction.intervals import IntervalSpec, compute_intervals
from resample_cli.engine.prediction.selected_model import SelectedModel
from resample_cli.engine.prediction.unknown_values import UnknownValues
from resample_cli.errors import DataError
from resample_cli.io.dataset import Dataset
from resample_cli.io.paths import describe_source, get_paths
from resample_cli.option_parsing import reject_if
from resample_cli.options.predict import PredictOptions
from resample_cli.reporting.formatting import format_percent
from resample_cli.reporting.report import ColumnarRows, PredictionCurve, Report, Row, make_row, to_builtin
from resample_cli.workflows import inputs, new_rows
from resample_cli.workflows.fitted_predictor import FittedPredictor
from resample_cli.workflows.new_rows import compute_horizons
from resample_cli.workflows.new_scores import score_new_rows
from resample_cli.workflows.source_schema import build_class_labels
from resample_cli.workflows.validation import ValidationWorkflow

_CURVE_POINTS, _MAX_PLOTTED_ROWS = 200, 5000
_NEGATIVE_INTERVAL_NOTE = (
    "there is no interval, as all of it would be negative, unlike every training row; "
    "try --model poisson, or the logarithm of the response"
)


class _Batch(NamedTuple):
    """Rows to predict."""

    predictors: list[Column]
    horizons: Array | None  # with --time: the time steps after the last training row
    failure_reasons: dict[int, str]  # why a row has no prediction


class PredictWorkflow:
    """One run of `predict`. The constructor rejects options that conflict, a malformed --at and a missing --new."""

    def __init__(self, options: PredictOptions) -> None:
        reject_if(
            options.new is not None and options.at, "--new and --at both give the rows to predict. Leave one out."
        )
        reject_if(
            options.paths == ["-"] == get_paths(options.new), "Standard input holds one table. Give --new a file."
        )
        new_rows.parse_at_rows(options)
        new_rows.check_new_exists(options)
        self.options, self.validation = options, ValidationWorkflow("predict", options)
        self.kept_names: list[str] = []  # of the result's fields for --keep

    def run(self) -> Report:
        """Select a model by k-fold cross-validation, predict the new rows and return the report."""
        options = self.options
        with inputs.open_dataset(options, self.validation.make_request()) as table:
            # The fitted model outlives the run, and must not keep the input alive.
            dataset = self.validation.expand_if_needed(table._replace(table=weakref.proxy(table.table)))
            has_new_rows = options.new is not None or bool(options.at)
            reject_if(
                has_new_rows and not dataset.x,
                "The model has no predictor, so --new and --at have nothing to give it. Name some in --x.",
            )
            new_rows.resolve_at_rows(options, dataset)  # to refuse a misspelled name before any model is fitted
            selection_report = self.validation.run_on(dataset)
            self._set_selected_model(dataset)
            new = new_rows.read_new_rows(options, dataset, self.sources) if has_new_rows else None
            rows, warnings, curve = self._predict(new, dataset)
            test_scores = new and score_new_rows(options, self.validation, self.model, dataset, new.dataset)
            levels = self.model.run.data.y.levels
            class_labels = build_class_labels(dataset, levels) if levels else None
        selected_row = next(candidate for candidate in selection_report.results if candidate["pick"])
        coefficients = [
            make_row(term=term, estimate=value)
            for term, value in self.model.run.full_fit.compute_coefficients(self.model.candidate_index)
        ]
        if ratio_name := self.model.run.full_fit.ratio_name:
            for term in coefficients:
                term["ratio"] = None if term["estimate"] is None else to_builtin(np.exp(term["estimate"]))
        inputs.add_units(coefficients, selection_report.data)
        settings = {
            "level": self.validation.level,
            "new": describe_source(options.new),
            "ratio": ratio_name,
            "required_columns": [column.name for column in self.sources],
            "response": self.inverse_transform.column if self.inverse_transform else None,
            "keep": self.kept_names,
        }
        return replace(
            selection_report,
            view="prediction",
            settings=selection_report.settings | settings,
            results=rows,
            warnings=[*selection_report.warnings, *warnings],
            summary={
                "model": selected_row | {"coefficients": coefficients},
                "candidates": selection_report.results,
                **selection_report.summary,
                **({"test": test_scores} if test_scores else {}),
            },
            selection_report=selection_report,
            new_rows=new.dataset.x[: len(self.sources)] if new else (),
            curve=curve,
            fitted_model=FittedPredictor(self.model, self.columns, dataset, class_labels),
        )

    def _set_selected_model(self, dataset: Dataset) -> None:
        """Store the selected model, the input columns that it needs and the spec of its intervals."""
        deciding_result, self.columns = self.validation.deciding_result, self.validation.candidates.columns
        run, index = self.validation.candidate_runs[deciding_result.pick]
        if self.validation.window_rows is not None:
            run = self._refit_to_window(run, index, self.validation.window_rows)
        self.model = SelectedModel(run, index, self.columns.find_design(run.grid.candidates[index]))
        self.sources = self.columns.list_sources(dataset, self.model.used_predictors)
        groups, times = dataset.named.get("group", self.validation.duplicates), dataset.named.get("time")
        is_poisson = self.validation.candidates.predicts_counts(run.grid.candidates[index].model)
        splits = deciding_result.evaluation.first_splits
        self.interval_spec = IntervalSpec(self.model, splits, self.validation.level, groups, times, is_poisson)
        self.inverse_transform = self.columns.formulas.invert_response(dataset) if self.columns.formulas else None

    def _refit_to_window(self, run: CrossValidationRun, candidate_index: int, rows: Array) -> CrossValidationRun:
        """Return `run` with its final fit on `rows`, the last --window distinct times."""
        run = run.copy_with_final_rows(rows)
        if reason := run.full_fit.failure_reasons.get(candidate_index):
            raise DataError(f"The pick can't be fitted to the last --window of times: {reason}. Raise --window.")
        return run

    def _compute_fields(self, predictors: Sequence[Column], horizons: Array | None) -> dict[str, Array]:
        """Return the prediction of each new row, with its interval or its class probabilities."""
        y = self.model.run.data.y
        at_placeholders = self.model.predict(predictors, len(predictors[0].values))
        unknown_values = UnknownValues(self.model, predictors)
        predictions = unknown_values.average_over_levels(at_placeholders)
        if y.levels:
            fields = {"predicted": np.array(y.levels, object)[predictions.values]}
            if predictions.class_scores is not None:
                probabilities = np.exp(predictions.compute_log_probabilities())
                fields |= {f"p[{level}]": values for level, values in zip(y.levels, probabilities, strict=True)}
            return fields
        ends = compute_intervals(self.interval_spec, predictors, at_placeholders.values, horizons)
        low, high = unknown_values.widen_intervals(
            ends, at_placeholders.values, predictions.values, self.interval_spec.level
        )
        fields = {"predicted": predictions.values, "low": low, "high": high}
        if self.inverse_transform:
            median, *bounds = map(self.inverse_transform.apply, fields.values())
            fields |= {
                "response_median": median,
                "response_low": np.minimum(*bounds),
                "response_high": np.maximum(*bounds),
            }
        return fields

    def _describe_limitation(self) -> str | None:
        """Return the note that applies to every interval, if there is one."""
        spec, required_count, level = (
            self.interval_spec,
            self.interval_spec.required_row_count,
            format_percent(self.interval_spec.level),
        )
        if spec.splits.scored_count < required_count:
            return f"there is no interval, as {level} takes {required_count:,} held-out rows; lower --level"
        if spec.has_too_few_times:
            return (
                f"there is no interval, as its growth with the horizon takes {MIN_TIME_COUNT} distinct held-out times"
            )
        if spec.groups and len(spec.groups.levels) < required_count:
            return f"the interval may cover less than {level}, as that takes {required_count:,} groups"
        return None

    def _predict(
        self, new: new_rows.NewRows | None, dataset: Dataset
    ) -> tuple[Sequence[Row], list[str], PredictionCurve | None]:
        """Return the result's rows, their warnings and the plot's curve, all from one set of refits."""
        is_forecast = self.interval_spec.times and not self.model.run.data.y.levels
        batches = []
        if new:
            predictors, failure_reasons = new_rows.compute_predictors(
                self.model, self.columns, new.columns, new.dataset.row_count
            )
            horizons = (
                compute_horizons(self.options, dataset, new.times, new.dataset.row_count) if is_forecast else None
            )
            batches.append(_Batch(predictors, horizons, failure_reasons))
        if grid := self._make_grid(new):
            predictors, failure_reasons = new_rows.compute_predictors(self.model, self.columns, [grid], _CURVE_POINTS)
            horizons = np.ones(_CURVE_POINTS) if is_forecast else None
            if (
                is_forecast
                and self.interval_spec.times
                and np.array_equal(self.interval_spec.times.values, self.sources[0].values)
            ):
                horizons = compute_horizons(self.options, dataset, grid, _CURVE_POINTS)
            batches.append(_Batch(predictors, horizons, failure_reasons))
        if not batches:
            return [], [], None
        fields = self._compute_fields(*_join_batches(batches))
        new_count = new.dataset.row_count if new else 0
        curve = grid and self._build_curve(dataset, grid, fields, new_count, batches[-1].failure_reasons)
        if not new:
            return [], [], curve
        return *self._build_rows(new, batches[0], {name: values[:new_count] for name, values in fields.items()}), curve

    def _build_rows(
        self, new: new_rows.NewRows, batch: _Batch, fields: dict[str, Array]
    ) -> tuple[Sequence[Row], list[str]]:
        """Return the result's rows, and the warnings about them."""
        data, row_count = self.model.run.data, new.dataset.row_count
        predictors, horizons, failure_reasons = batch
        used, train_rows = self.model.used_predictors, self.model.run.rows
        sources = [column.take(train_rows) for column in self.sources]
        used_columns = (
            [data.predictors[index].take(train_rows) for index in used],
            [predictors[index] for index in used],
        )
        imputation_notes = new_rows.describe_imputation(*used_columns)
        imputation_notes |= new_rows.describe_imputation(sources, new.columns)
        extrapolation_notes = new_rows.describe_extrapolation(*used_columns)
        extrapolation_notes |= new_rows.describe_extrapolation(sources, new.columns)

        limitation, negative_notes, missing_time_notes = None, dict[int, str](), dict[int, str]()
        if not data.y.levels:
            limitation, is_overflow = self._describe_limitation(), ~np.isfinite(fields["predicted"])
            failure_reasons = (
                _make_row_notes(is_overflow, "the prediction is too large to hold in a floating-point number")
                | failure_reasons
            )
            if data.y.values.min() >= 0:
                negative_notes = _make_row_notes(
                    fields["predicted"] < 0, "the prediction is negative, unlike every training row"
                )
                # Within the training range, an interval below every response shows only that the model is wrong there.
                is_impossible = fields["high"] < 0
                is_impossible[list(extrapolation_notes)] = False
                negative_notes |= _make_row_notes(is_impossible, _NEGATIVE_INTERVAL_NOTE)
                for name in [name for name in fields if name.endswith(("low", "high"))]:
                    fields[name] = np.where(is_impossible, np.nan, fields[name])
        if horizons is not None:
            missing_time_notes = _make_row_notes(
                np.isnan(horizons), "the time is missing or unreadable, so the horizon is unknown"
            )
        notes, is_extrapolated = np.full(row_count, limitation, object), np.zeros(row_count, bool)
        for note_by_row in (
            negative_notes if not limitation else {},
            extrapolation_notes,
            missing_time_notes,
            failure_reasons,
        ):
            notes[list(note_by_row)] = list(note_by_row.values())
        imputation_notes = {row: note for row, note in imputation_notes.items() if row not in failure_reasons}
        for row, note in imputation_notes.items():
            notes[row] = f"{note}; {notes[row]}" if notes[row] else note
        is_extrapolated[list(extrapolation_notes)] = True

        masked_fields = {name: _mask_missing(values, list(failure_reasons)) for name, values in fields.items()}
        lines = new.dataset.table.get_line_numbers()
        columns = {
            "row": np.arange(1, row_count + 1),
            **{name: values for name, values in masked_fields.items() if not name.startswith("response_")},
            "extrapolated": is_extrapolated,
            "note": notes,
            "line": np.full(row_count, None) if lines is None else np.asarray(lines),
        }
        # The fields that only some runs have come last, so that the others keep their CSV columns.
        columns |= masked_fields
        if horizons is not None:
            columns["horizon"] = _mask_missing(
                np.nan_to_num(horizons).astype(int).astype(object), list(missing_time_notes)
            )
        for name, text in new.dataset.verbatim.items():
            while name in columns or name in ("low", "high", "horizon") or name.startswith("p["):
                name = f"new_{name}"
            columns[name] = text
            self.kept_names.append(name)
        warnings = list(new.dataset.warnings)
        for note_by_row, summary in (
            (failure_reasons, "There is no prediction for"),
            (missing_time_notes, "There is no interval for"),
            (imputation_notes, new_rows.IMPUTATION_SUMMARY),
            (extrapolation_notes, new_rows.EXTRAPOLATION_SUMMARY),
        ):
            if note_by_row:
                warnings.append(new_rows.summarize_notes(summary, note_by_row, row_count))
        return ColumnarRows(columns), warnings + ([f"For every row, {limitation}."] if limitation else [])

    def _make_grid(self, new: new_rows.NewRows | None) -> Column | None:
        """Return evenly spaced values of the only required column, if it is numeric."""
        if len(self.sources) != 1 or (x := self.sources[0]).levels:
            return None
        if any(self.model.run.data.predictors[index].levels for index in self.model.used_predictors):
            return None  # C(x) has no values between its levels
        values = np.append(x.values, new.columns[0].values if new else [])
        return x._replace(values=np.linspace(values.min(), values.max(), _CURVE_POINTS), original=None)

    def _build_curve(
        self, dataset: Dataset, grid: Column, fields: dict[str, Array], start: int, failure_reasons: dict[int, str]
    ) -> PredictionCurve:
        """Return the curve to plot. The predictions at `grid` are those of `fields` from index `start`."""
        [x], y = self.sources, self.model.run.data.y
        if self.inverse_transform:
            y = next(column for column in dataset.named.values() if column.name == self.inverse_transform.column)
        plotted_indices = np.delete(np.arange(_CURVE_POINTS), list(failure_reasons))
        sample_rows = np.flatnonzero(~x.find_missing())[:: len(x.values) // _MAX_PLOTTED_ROWS + 1]
        plotted_fields = {name: values[start + plotted_indices] for name, values in fields.items()}
        return PredictionCurve(x.take(sample_rows), y.take(sample_rows), grid.values[plotted_indices], plotted_fields)


def _join_batches(batches: Sequence[_Batch]) -> tuple[list[Column], Array | None]:
    """Return the predictors and the horizons of all the batches' rows, in order."""
    if len(batches) == 1:
        return batches[0].predictors, batches[0].horizons
    first, second = batches
    predictors = list(map(_append_rows, first.predictors, second.predictors))
    horizons = None if first.horizons is None or second.horizons is None else np.append(first.horizons, second.horizons)
    return predictors, horizons


def _append_rows(first: Column, second: Column) -> Column:
    """Return the rows of `first` and then those of `second`, in which no level is unseen."""
    original = _append_rows(first.get_original(), second.get_original()) if first.original or second.original else None
    return first._replace(values=np.append(first.values, second.values), original=original)


def _make_row_notes(mask: Array, note: str) -> dict[int, str]:
    """Return `note` under the index of each row where `mask` is true."""
    return dict.fromkeys(np.flatnonzero(mask).tolist(), note)


def _mask_missing(values: Array, missing_rows: list[int]) -> Array:
    """Return a copy of `values` that is NaN or None at `missing_rows`, and where a number isn't finite."""
    masked = values.copy() if values.dtype == object else np.where(np.isfinite(values), values, np.nan)
    masked[missing_rows] = None
    return masked
