"""The terminal view of score: the estimates, and the differences from the first column."""

from collections.abc import Sequence

from resample_cli.engine.model_selection.metrics import METRICS
from resample_cli.errors import format_list, quote
from resample_cli.reporting.estimates import format_p_value
from resample_cli.reporting.formatting import format_percent
from resample_cli.reporting.report import Report, Row, group_rows
from resample_cli.reporting.score_verdict import describe_score, format_score, is_clear_difference, summarize_scores
from resample_cli.reporting.terminal.common import format_subtitle
from resample_cli.reporting.terminal.page import Page, TableColumn

_SETTING_TEMPLATES = {"group": "whole groups of {}", "block": "blocks of {}", "weights": "weighted by {}"}
_TYPE_TEMPLATES = {
    "numbers": "predicted numbers",
    "classes": "predicted classes",
    "probabilities": "probabilities of {}",
    "scores": "scores of {}",
    "correctness": "whether each answer was correct",
}


def print_report(report: Report, page: Page) -> None:
    """Print each metric with its interval, the paired differences and the conclusion."""
    settings, rows = report.settings, report.results
    response = f", against {settings['y']}" if settings["y"] else ""
    page.print_text(f"Scores of {format_list(settings['predicted'])}{response}", "bold")
    page.print_text(format_subtitle(report, [], _SETTING_TEMPLATES), "dim")
    page.print_text(_describe_types(settings), "dim")
    lower_header = f"{format_percent(settings['level'])} from"
    headers = {"estimate": "estimate", "se": "SE", "ci_low": lower_header, "ci_high": "to"}
    sizes = [TableColumn("n", [f"{row['n']:,}" for row in rows])] if settings["by"] else []
    page.print_table(_build_key_columns(rows, settings), [*sizes, *_build_score_columns(rows, headers, report)])
    if compared := [row for row in rows if row["diff"] is not None]:
        _print_differences(compared, lower_header, report, page)
    page.print_text()
    for note, (first, *others) in group_rows([row for row in rows if row["note"]], "note").items():
        suffix = f" and {len(others):,} more" if others else ""
        page.print_text(f"For {describe_score(first, report)}{suffix}, {note}.", "dim")
    page.print_text(summarize_scores(report), "bold")


def _describe_types(settings: Row) -> str:
    """Say how each column was interpreted."""
    pairs = zip(settings["predicted"], settings["predicted_types"], strict=True)
    positive = quote(settings["positive"] or "")
    phrases = [
        f"{format_list(row['name'] for row in columns)} as {_TYPE_TEMPLATES[kind].format(positive)}"
        for kind, columns in group_rows(({"name": name, "kind": kind} for name, kind in pairs), "kind").items()
    ]
    threshold = settings["threshold"]
    return f"Read {'; '.join(phrases)}." + ("" if threshold is None else f" Above {threshold:g} predicts {positive}.")


def _print_differences(rows: Sequence[Row], lower_header: str, report: Report, page: Page) -> None:
    settings = report.settings
    columns = _build_score_columns(rows, {"diff": "difference", "diff_low": lower_header, "diff_high": "to"}, report)
    p_headers = {"p_value": "p", "p_adjusted": "adjusted p"} if len(rows) > 1 else {"p_value": "p"}
    for key, header in p_headers.items():
        columns.append(TableColumn(header, [format_p_value(row[key], settings["level"]) for row in rows]))
    page.print_text()
    page.print_text(f"Minus {settings['predicted'][0]}, on the same rows")
    clear_rows = [index for index, row in enumerate(rows) if is_clear_difference(row, report)]
    page.print_table(_build_key_columns(rows, settings), columns, clear_rows, leading_blank_line=False)


def _build_key_columns(rows: Sequence[Row], settings: Row) -> list[TableColumn]:
    groups = [TableColumn(settings["by"], [row["group"] for row in rows], is_text=True)] if settings["by"] else []
    metrics = TableColumn("metric", [METRICS[row["metric"]].display_name for row in rows], is_text=True)
    return [*groups, metrics, TableColumn("column", [row["term"] for row in rows], is_text=True)]


def _build_score_columns(rows: Sequence[Row], headers: dict[str, str], report: Report) -> list[TableColumn]:
    return [
        TableColumn(header, [format_score(row, key, report) for row in rows], keep_with_previous=header == "to")
        for key, header in headers.items()
    ]
