"""The terminal view of simulate cv --classes."""

from resample_cli.reporting.candidates import CandidateNamer, format_candidate_name
from resample_cli.reporting.formatting import format_at_scale
from resample_cli.reporting.report import Report
from resample_cli.reporting.terminal.page import Page, TableColumn
from resample_cli.reporting.terminal.validation import build_candidate_columns


def print_report(report: Report, page: Page) -> None:
    """Print each classifier's training, cross-validated and true error rate."""
    settings, rows = report.settings, report.results
    page.print_text("Training, 10-fold and true error rates on a known mixture", "bold")
    page.print_text(f"{settings['rows']:,} rows, seed {settings['seed']}; * marks each model's minimum", "dim")
    columns = [TableColumn("training", [format_at_scale(row["train"], 0.1) for row in rows])]
    for header, key, minimum_key in (("10-fold CV ", "estimate", "best"), ("true error ", "truth", "truly_best")):
        cells = [format_at_scale(row[key], 0.1) + ("*" if row[minimum_key] else " ") for row in rows]
        columns.append(TableColumn(header, cells))
    page.print_table(build_candidate_columns(rows, CandidateNamer(rows)), columns)
    selected = min((row for row in rows if row["best"]), key=lambda row: row["estimate"])
    true_error, bayes_rate = format_at_scale(selected["truth"], 0.1), format_at_scale(rows[0]["bayes_rate"], 0.1)
    page.print_text()
    page.print_text(
        f"10-fold CV chooses {format_candidate_name(selected)}, whose true error is {true_error}; "
        f"no classifier can beat the Bayes rate of {bayes_rate}.",
        "bold",
    )
