"""The terminal view of predict."""

import math
from collections.abc import Sequence

from resample_cli.columns import Column, format_day
from resample_cli.errors import format_count
from resample_cli.reporting.candidates import format_candidate_name
from resample_cli.reporting.estimates import format_term
from resample_cli.reporting.formatting import format_at_scale, format_percent, format_to_precision
from resample_cli.reporting.report import ColumnarRows, Report, Row, group_rows, to_nullable_list
from resample_cli.reporting.terminal.explanations import print_explanations
from resample_cli.reporting.terminal.page import Page, TableColumn
from resample_cli.reporting.terminal.validation import print_heading
from resample_cli.reporting.validation_verdict import ValidationVerdict

_MAX_ROWS = 30
_MAX_TERMS = 30
_MAX_PREDICTORS = 3
_MAX_NOTES = 10
# The fields of a prediction and its bounds: as modelled, and back-transformed if the response is such as log(y).
_MODEL_SCALE_KEYS = ("predicted", "low", "high")
_RESPONSE_SCALE_KEYS = ("response_median", "response_low", "response_high")


def print_report(report: Report, page: Page) -> None:
    """Print the selected model, its coefficients, and its predictions for the first new rows."""
    assert report.selection_report
    verdict = ValidationVerdict(report.selection_report)
    print_heading(report.selection_report, page, verdict, f"Prediction, with {report.settings['folds']}-fold CV")
    page.print_text()
    page.print_text(verdict.format_conclusion())
    if len(verdict.rows) > 1 and verdict.pick.get("corrected_estimate") is None:
        score, se = verdict.format_score(verdict.pick["estimate"]), verdict.format_score(verdict.pick["se"])
        page.print_text(f"Its {verdict.metric.display_name} is {score} (SE {se}).")
    page.print_text(verdict.describe_baselines())
    for note in verdict.list_notes():
        page.print_text(note)
    print_explanations(report, page, verdict.selection_metric)
    _print_coefficients(report, page)
    if report.results:
        _print_predictions(report, page)
    page.print_text()
    if test := report.summary.get("test"):
        _print_test_scores(test, report, verdict, page)
    page.print_text(_summarize_predictions(report, verdict), "bold")


def _print_test_scores(test: Row, report: Report, verdict: ValidationVerdict, page: Page) -> None:
    for note in test["notes"]:
        page.print_text(note, "dim")
    for row in test["scores"]:
        estimate, se, baseline = (
            verdict.format_score(row[key], row["metric"]) for key in ("estimate", "se", "baseline")
        )
        text = f"{estimate}{'' if row['se'] is None else f' (SE {se})'}, and the baseline's is {baseline}"
        page.print_text(
            f"On {format_count(test['scored'], 'new row')} with a known {report.settings['y']}, the "
            f"{report.get_metric(row['metric']).display_name} is "
            f"{'not estimable: ' + row['note'] if row['estimate'] is None else text}."
        )


def _print_coefficients(report: Report, page: Page) -> None:
    model = report.summary["model"]
    all_rows = [row for row in model["coefficients"] if model["nonzero"] is None or row["estimate"] != 0]
    if not all_rows:
        return
    rows, positive_class, ratio_name = all_rows[:_MAX_TERMS], report.settings["positive"], report.settings["ratio"]
    page.print_text()
    window = report.settings["window"]
    scope = f"the last {format_count(window, 'time')}" if window else "all rows"
    page.print_text(
        f"Coefficients on {scope}" + (f", for the log odds of {positive_class}" if positive_class else ""), "dim"
    )
    estimates = ["not estimable" if row["estimate"] is None else f"{row['estimate']:.6g}" for row in rows]
    columns = [
        TableColumn("", [format_term(row)[:50] for row in rows], is_text=True),
        TableColumn("estimate" if ratio_name else "", estimates),
    ]
    if ratio_name:
        ratios = [
            "" if row["ratio"] is None or row["term"].startswith("intercept") else f"{row['ratio']:.4g}" for row in rows
        ]
        columns.append(TableColumn(ratio_name, ratios))
    page.print_grid(columns)
    if len(all_rows) > len(rows):
        page.print_text(f"The JSON has the other {len(all_rows) - len(rows):,}.", "dim")


def _format_interval(row: Row, keys: Sequence[str] = _MODEL_SCALE_KEYS) -> list[str]:
    """Return the prediction and its two bounds, to the digits that the interval's width leaves meaningful."""
    predicted, low, high = (row[key] for key in keys)
    if low is None or high is None or low == high:
        texts = [format_at_scale(value, None) for value in (predicted, low, high)]
    else:
        # A back-transformed interval can be far longer on one side, which must not cost the other its digits.
        width = high - low if keys == _MODEL_SCALE_KEYS else min(high - low, abs(predicted or 0) or math.inf)
        texts = [format_to_precision(value, width) for value in (predicted, low, high)]
    if row["low"] is None:
        return texts
    return [texts[0], "-inf" if low is None else texts[1], "inf" if high is None else texts[2]]


def _build_interval_columns(rows: Sequence[Row], keys: Sequence[str], header: str, level: float) -> list[TableColumn]:
    cells = zip(*(_format_interval(row, keys) for row in rows), strict=True)
    headers = (header, f"{format_percent(level)} from", "to")
    return [TableColumn(name, list(texts)) for name, texts in zip(headers, cells, strict=True)]


def _build_predictor_column(column: Column, row_count: int) -> TableColumn:
    values = column.values[:row_count].tolist()
    if column.levels:
        return TableColumn(column.name, [column.levels[code] if code >= 0 else "-" for code in values], is_text=True)
    format_value = format_day if column.date_format else "{:.10g}".format
    return TableColumn(column.name, ["-" if math.isnan(value) else format_value(value) for value in values])


def _print_predictions(report: Report, page: Page) -> None:
    rows = list(report.results[:_MAX_ROWS])
    key_columns = [TableColumn("row", [str(row["row"]) for row in rows])]
    key_columns += [
        TableColumn(name, [row[name] or "" for row in rows], is_text=True)
        for name in report.settings["keep"][:_MAX_PREDICTORS]
    ]
    if "low" in rows[0]:
        level, response = report.settings["level"], report.settings["response"]
        columns = _build_interval_columns(rows, _MODEL_SCALE_KEYS, "predicted", level)
        if response:
            columns += _build_interval_columns(rows, _RESPONSE_SCALE_KEYS, f"median {response}", level)
        if "horizon" in rows[0]:
            horizons = ["-" if row["horizon"] is None else f"{row['horizon']:,}" for row in rows]
            key_columns.append(TableColumn("horizon", horizons))
    else:
        classes = ["-" if row["predicted"] is None else row["predicted"] for row in rows]
        probability_keys = [key for key in rows[0] if key.startswith("p[")]
        columns = [TableColumn("predicted", classes, is_text=True)]
        columns += [TableColumn(key, [format_at_scale(row[key], 0.1) for row in rows]) for key in probability_keys]
    if len(report.new_rows) <= _MAX_PREDICTORS:
        predictors = [
            _build_predictor_column(column, len(rows))
            for column in report.new_rows
            if column.name not in report.settings["keep"]
        ]
        if page.can_fit([*key_columns, *predictors, *columns]):
            columns = [*predictors, *columns]
    page.print_table(key_columns, columns)
    if len(rows) < len(report.results):
        page.print_text(
            f"These are the first {len(rows)} of {len(report.results):,} rows; the other formats have all.", "dim"
        )
    rows_by_note = group_rows([row for row in rows if row["note"]], "note")
    for note, (first, *others) in list(rows_by_note.items())[:_MAX_NOTES]:
        page.print_text(f"Row {first['row']}{f' and {len(others)} more' if others else ''}: {note}.", "dim")


def _summarize_predictions(report: Report, verdict: ValidationVerdict) -> str:
    if not report.results:
        return f"The model is {format_candidate_name(verdict.pick)}. To predict rows with it, give --at or --new."
    assert isinstance(report.results, ColumnarRows)
    settings, columns = report.settings, report.results.columns
    indices = [index for index, value in enumerate(to_nullable_list(columns["predicted"])) if value is not None]
    if not indices:
        return "None of the new rows can be predicted."
    row, level = report.results[indices[0]], format_percent(settings["level"])
    has_interval = row.get("low") is not None
    caveat = " That holds only if the future errs as the past did." if settings["time"] and has_interval else ""
    if columns["extrapolated"][indices].any():
        caveat += " Outside the training range, nothing supports the model."
    if len(report.results) > 1:
        coverage = f" On rows like the training rows, about {level} of such intervals include the true value."
        subject = settings["y"] + (f", and from it the median {settings['response']}," if settings["response"] else "")
        return f"Predicted {subject} for {format_count(len(indices), 'row')}.{coverage if has_interval else ''}{caveat}"
    if "low" not in row:
        probability = row.get(f"p[{row['predicted']}]")
        suffix = "" if probability is None else f", with a probability of {format_at_scale(probability, 0.1, 3)}"
        return f"The predicted {settings['y']} is {row['predicted']}{suffix}.{caveat}"
    predicted, low, high = _format_interval(row)
    interval = f", and its {level} prediction interval is {low} to {high}" if has_interval else ""
    sentence = f"The predicted {settings['y']} is {predicted}{interval}."
    if settings["response"]:
        median, low, high = _format_interval(row, _RESPONSE_SCALE_KEYS)
        interval = f", with an interval of {low} to {high}" if has_interval else ""
        sentence += f" For {settings['response']} that is a median (not a mean) of {median}{interval}."
    return sentence + caveat
