"""The terminal view of bootstrap: a table, then forest plots of the intervals or histograms of the replicates."""

import math
from collections.abc import Sequence
from dataclasses import replace

from rich.cells import cell_len, set_cell_size

from resample_cli.errors import format_count
from resample_cli.reporting.bootstrap_verdict import summarize_bootstrap
from resample_cli.reporting.estimates import (
    INTERVAL_METHOD_NAMES,
    add_reference_levels,
    compute_axis_limits,
    describe_estimand,
    find_varying_keys,
    format_axis_title,
    format_p_value,
    format_ratio,
    format_result_value,
    format_short_names,
    get_interval_bounds,
    get_precision,
    group_by_unit,
    has_multiple_tests,
    uses_forest_plot,
)
from resample_cli.reporting.formatting import escape_control_characters, format_percent, format_to_precision
from resample_cli.reporting.report import Report, Row, group_rows
from resample_cli.reporting.terminal.common import (
    build_key_columns,
    format_subtitle,
    format_title,
    print_notes,
    print_table_to_fit,
    select_key_fields,
)
from resample_cli.reporting.terminal.page import Page, TableColumn
from resample_cli.tuning import TUNING_PARAMETERS

_MAX_CHARTS = 4
_MAX_FOREST_ROWS = 40
_MIN_AXIS_WIDTH, _MAX_AXIS_WIDTH = 11, 51
_SETTING_TEMPLATES = {
    "positive": "log odds of {}",
    "paired": "pairs of {}",
    "weights": "weighted by {}",
    "stratify": "drawn within strata of {}",
    "group": "whole groups of {}",
    "block": "blocks of {}",
}


def print_report(report: Report, page: Page) -> None:
    """Print the estimates with their intervals, in one table for each formula."""
    report = add_reference_levels(report)
    settings, rows = report.settings, report.results
    page.print_text(format_title("Bootstrap", report), "bold")
    methods = dict.fromkeys(row["ci_method"] for row in rows if row["ci_method"])
    method_names = " or ".join(INTERVAL_METHOD_NAMES.get(method, method) for method in methods)
    details = [format_count(settings["replicates"], "replicate"), f"{method_names or 'no'} interval"]
    page.print_text(format_subtitle(report, details, _SETTING_TEMPLATES), "dim")
    if find_varying_keys(rows, ["formula"]):
        for formula, formula_rows in group_rows(rows, "formula").items():
            page.print_text()
            page.print_text(formula, "bold")
            _print_table(replace(report, results=formula_rows), page)
    else:
        _print_table(report, page)
    if uses_forest_plot(report):
        _print_forest_plots(report, page)
    else:
        _print_histograms(report, page)
    print_notes([row for row in rows if row["ci_method"]], report, page)
    page.print_text(summarize_bootstrap(report), "bold")


def _print_table(report: Report, page: Page) -> None:
    settings, results, level = report.settings, report.results, report.settings["level"]
    keys = select_key_fields(report, ["statistic", *TUNING_PARAMETERS])
    keys += find_varying_keys(results, ["term"]) if settings["diff"] else ["term"]
    lines = _list_arm_lines(results, keys) if settings["diff"] else [(row, None) for row in results]
    rows = [row for row, _ in lines]

    # A baseline's line has no contrast, so these cells are blank on it.
    def build_value_column(header: str, key: str) -> TableColumn:
        return TableColumn(header, ["" if arm == 0 else format_result_value(row, key, settings) for row, arm in lines])

    def build_p_value_column(header: str, key: str) -> TableColumn:
        return TableColumn(header, ["" if arm == 0 else format_p_value(row[key], level) for row, arm in lines])

    key_columns, columns = build_key_columns(rows, settings, keys), {}
    if settings["diff"]:
        arms = [row["arms"][arm_index] for row, arm_index in lines]
        arm_estimates = [_format_arm_estimate(row, arm, settings) for row, arm in zip(rows, arms, strict=True)]
        key_columns.append(TableColumn(settings["diff"], [arm["label"] for arm in arms], is_text=True))
        columns["arm_n"] = TableColumn("n", [f"{arm['n']:,}" for arm in arms])
        columns["arm_estimate"] = TableColumn("estimate", arm_estimates)
    elif settings["by"] or len({row["n"] for row in rows}) > 1:
        columns["n"] = TableColumn("n", [f"{row['n']:,}" for row in rows])
    contrast_header = "change" if settings["relative"] else "difference"
    columns["estimate"] = build_value_column(contrast_header if settings["diff"] else "estimate", "estimate")
    columns["se"] = build_value_column("SE", "se")
    columns["ci_low"] = build_value_column(f"{format_percent(level)} from", "ci_low")
    columns["ci_high"] = build_value_column("to", "ci_high")._replace(keep_with_previous=True)
    if any(row["p_value"] is not None for row in rows):
        columns["p_value"] = build_p_value_column("p", "p_value")
    if has_multiple_tests(results):
        columns["p_adjusted"] = build_p_value_column("adjusted p", "p_adjusted")
    if any(row["formula_se"] is not None for row in rows):
        columns["formula_se"] = build_value_column("formula SE", "formula_se")
    if settings["ratio"]:
        columns["ratio"] = TableColumn(settings["ratio"], [format_ratio(row, "ratio") for row in rows])
        intervals = [f"{format_ratio(row, 'ratio_low')} to {format_ratio(row, 'ratio_high')}" for row in rows]
        columns["ratio_interval"] = TableColumn("its interval", ["" if text == " to " else text for text in intervals])
    print_table_to_fit(page, key_columns, columns, _get_drop_order(rows, level))


def _get_drop_order(rows: Sequence[Row], level: float) -> list[list[str]]:
    """Order the columns that a narrow page drops. The adjusted p goes first if it repeats the raw one, or else last."""
    is_adjusted_redundant = all(
        format_p_value(row["p_adjusted"], level) == format_p_value(row["p_value"], level)
        for row in rows
        if row["p_adjusted"] is not None
    )
    first, later = (["p_adjusted"], []) if is_adjusted_redundant else ([], ["p_value"])
    return [first, ["formula_se"], ["n"], ["ratio_interval"], later, ["se"], ["p_value", "p_adjusted"]]


def _list_arm_lines(results: Sequence[Row], keys: Sequence[str]) -> Sequence[tuple[Row, int | None]]:
    """Return (result, arm index) for each line of the table. The baseline, arm 0, gets a line wherever it changes."""
    lines, previous_baseline = [], None
    for row in results:
        arm = row["arms"][0]  # standardized for each contrast, its estimate may differ by rounding
        baseline = [arm["label"], arm["n"], arm["estimate"] and f"{arm['estimate']:.12g}", *(row[key] for key in keys)]
        lines += [(row, 1)] if baseline == previous_baseline else [(row, 0), (row, 1)]
        previous_baseline = baseline
    return lines


def _format_arm_estimate(row: Row, arm: Row, settings: Row) -> str:
    scale = get_precision(row)
    if scale and settings["relative"]:
        scale *= abs(row["arms"][0]["estimate"] or 0)
    return format_to_precision(arm["estimate"], scale or abs(arm["estimate"] or 0) / 10)


def _print_histograms(report: Report, page: Page) -> None:
    samples = [(row, values) for row, values in zip(report.results, report.samples, strict=True) if row["se"]]
    if len(samples) > _MAX_CHARTS:
        return
    for row, values in samples:
        low, estimate, high = (
            format_result_value(row, key, report.settings) for key in ("ci_low", "estimate", "ci_high")
        )
        marks = {"^": row["estimate"], "[": row["ci_low"], "]": row["ci_high"]}
        title = f"Replicates of {describe_estimand(row, report)}: [ {low}  ^ {estimate}  ] {high}"
        page.print_histogram(title, values, {mark: value for mark, value in marks.items() if value is not None})


def _print_forest_plots(report: Report, page: Page) -> None:
    groups = group_by_unit(report)
    if len(groups) > _MAX_CHARTS:
        groups = [rows for rows in groups if len(rows) > 1][:_MAX_CHARTS]
    for rows in groups:
        if len(rows) <= _MAX_FOREST_ROWS:
            _print_forest_plot(rows, report, page)


def _print_forest_plot(rows: Sequence[Row], report: Report, page: Page) -> None:
    """Print each row's interval on one axis, with zero marked."""
    names = [escape_control_characters(name) for name in format_short_names(rows)]
    name_width = min(max(map(cell_len, names)), page.console.width // 2)
    axis_width = max(min(page.console.width - name_width - 2, _MAX_AXIS_WIDTH), _MIN_AXIS_WIDTH)
    start, stop = compute_axis_limits(rows)
    rule, point, zero_line, zero_crossing, zero_tick = "-o|++" if page.is_ascii else "─●│┼┴"

    def get_position(value: float) -> int:
        return round((min(max(value, start), stop) - start) / (stop - start) * (axis_width - 1))

    def make_line(fill: str, zero_mark: str) -> list[str]:
        return [zero_mark if start <= 0 <= stop and index == get_position(0) else fill for index in range(axis_width)]

    page.print_text()
    page.print_text(format_axis_title(rows, report))
    for name, row in zip(names, rows, strict=True):
        low, high = get_interval_bounds(row)
        left, right = get_position(low), get_position(high)
        line = make_line(" ", zero_line)
        line[left : right + 1] = make_line(rule, zero_crossing)[left : right + 1]
        line[left] = "<" if math.isinf(low) else "["
        line[right] = ">" if math.isinf(high) else "]"
        if row["estimate"] is not None:
            line[get_position(row["estimate"])] = point
        page.print_text(f"{set_cell_size(name, name_width)}  {''.join(line).rstrip()}")
    indent = " " * (name_width + 2)
    tick_labels = _format_tick_labels(start, stop, get_position(0), axis_width, report.settings["relative"])
    page.print_text(indent + "".join(make_line(rule, zero_tick)), "dim")
    page.print_text(indent + tick_labels, "dim")


def _format_tick_labels(start: float, stop: float, zero_position: int, axis_width: int, is_relative: bool) -> str:
    """Return the line that labels zero and the two axis limits. A limit is omitted if it would overlap zero."""
    digits = 3 + max(int(math.log10(max(abs(start), abs(stop)) / (stop - start))), 0)

    def format_limit(value: float) -> str:
        rounded = float(f"{100 * value if is_relative else value:.{digits}g}")
        return f"{rounded:z.15g}{'%' if is_relative else ''}"

    left, right = format_limit(start), format_limit(stop)
    if not start <= 0 <= stop:
        return f"{left} {right.rjust(axis_width - len(left) - 1)}"
    left_width, right_width = zero_position, axis_width - zero_position - 1
    left = (left if len(left) < left_width else "").ljust(left_width)
    right = right.rjust(right_width) if len(right) < right_width else ""
    return f"{left}0{right}"
