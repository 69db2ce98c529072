"""The tables of --importance and --learning-curve."""

from collections.abc import Sequence

from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.errors import format_list, quote
from resample_cli.reporting.explanations import describe_importance_scale, describe_trend, name_importance_sets
from resample_cli.reporting.formatting import format_at_scale, format_percent
from resample_cli.reporting.report import Report, Row, group_rows
from resample_cli.reporting.terminal.page import Page, TableColumn

_MAX_SETS, _BAR_WIDTH = 30, 8


def print_explanations(report: Report, page: Page, metric: Metric) -> None:
    """Print the pick's importances and learning curve, if the report has them. `metric` is the deciding one."""
    if report.summary.get("importance"):
        _print_importance(report, page, metric)
    if curve := report.summary.get("learning_curve"):
        page.print_text()
        page.print_text("Learning curve of the pick", "bold")
        row_counts = TableColumn("training rows", [f"{point['rows']:,}" for point in curve])
        columns = _format_columns(curve, {"estimate": metric.display_name, "se": "SE"}, curve[-1]["estimate"])
        page.print_table([row_counts], columns, leading_blank_line=False)
        page.print_text(describe_trend(report, metric), "bold")


def _print_importance(report: Report, page: Page, metric: Metric) -> None:
    sets = name_importance_sets(report)
    names, rows = list(sets)[:_MAX_SETS], list(sets.values())[:_MAX_SETS]
    page.print_text()
    page.print_text(f"Importance: the pick's {describe_importance_scale(metric)} when a column is permuted", "bold")
    largest, level = rows[0]["estimate"] or 0, format_percent(report.settings["level"])
    columns = [
        *_format_columns(rows, {"estimate": "estimate", "ci_low": f"{level} low", "ci_high": "high"}, largest),
        TableColumn("", ["*" if row["important"] else "" for row in rows], keep_with_previous=True),
        page.make_bar_column([row["estimate"] for row in rows], largest, _BAR_WIDTH),
    ]
    page.print_table([TableColumn("column", names, is_text=True)], columns, leading_blank_line=False)
    if len(sets) > _MAX_SETS:
        page.print_text(f"--format json has the other {len(sets) - _MAX_SETS:,}.", "dim")
    if any(row["permuted_with"] for row in rows):
        page.print_text("Columns joined by + nearly determine one another, so they are permuted as one.")
    for note, noted_rows in group_rows(report.summary["importance"], "note").items():
        if note:
            page.print_text(f"For {format_list(quote(row['column']) for row in noted_rows)}: {note}.")
    page.print_text(
        "* Important: the interval, which allows for the number of columns, is above 0. That shows what this model "
        "relies on, not what causes the response.",
        "dim",
    )


def _format_columns(rows: Sequence[Row], headers: dict[str, str], scale: float) -> list[TableColumn]:
    """Return a column for each field of `headers`, with the decimals that suit `scale`."""
    return [TableColumn(header, [format_at_scale(row[key], scale) for row in rows]) for key, header in headers.items()]
