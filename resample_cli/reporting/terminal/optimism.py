"""The terminal view of validate --bootstrap."""

from resample_cli.reporting.candidates import format_candidate_name, format_method_name
from resample_cli.reporting.report import Report, group_rows
from resample_cli.reporting.terminal.page import Page, TableColumn
from resample_cli.reporting.terminal.validation import print_heading
from resample_cli.reporting.validation_verdict import ValidationVerdict

_METHOD_NAMES = {"optimism": "optimism-corrected", "632+": ".632+"}


def print_report(report: Report, page: Page) -> None:
    """Print each metric's training score and its estimated test scores, beside that of cross-validation."""
    assert report.selection_report
    verdict, replicate_count = ValidationVerdict(report.selection_report), report.settings["bootstrap"]
    print_heading(report.selection_report, page, verdict, f"Bootstrap validation, {replicate_count:,} resamples")
    kfold_name = format_method_name("kfold", report.settings["folds"])
    names = ["training", *_METHOD_NAMES.values(), kfold_name, "its SE"]
    columns = []
    for metric, rows in group_rows(report.results, "metric").items():
        kfold_row = next(row for row in verdict.rows_by_metric[metric] if row["pick"])
        scores = [rows[0]["train"], *(row["estimate"] for row in rows), kfold_row["estimate"], kfold_row["se"]]
        cells = [verdict.format_score(score, metric) for score in scores]
        columns.append(TableColumn(report.get_metric(metric).display_name, cells))
    page.print_table([TableColumn("", names, is_text=True)], columns)
    page.print_text()
    page.print_text(verdict.describe_baselines())
    page.print_text(f"By {kfold_name}: {verdict.format_conclusion()}")
    page.print_text()
    page.print_text(_format_conclusion(report, verdict), "bold")


def _format_conclusion(report: Report, verdict: ValidationVerdict) -> str:
    rows = group_rows(report.results, "metric")[verdict.metric.name]
    estimates = [
        f"{verdict.format_score(row['estimate'])} ({_METHOD_NAMES[row['method']]}{', doubtful' * bool(row['note'])})"
        for row in rows
        if row["estimate"] is not None
    ]
    if not estimates:
        return f"The bootstrap can't estimate the test {verdict.metric.display_name} here. Use kfold."
    selection = ", with the selection repeated in each resample," if len(verdict.rows) > 1 else ""
    return (
        f"The estimated test {verdict.metric.display_name} of {format_candidate_name(verdict.pick)}{selection} "
        f"is {' or '.join(estimates)}."
    )
