"""Render a Markdown table for a paper: rounded, and without the minor columns that JSON and CSV have."""

from typing import Any

from resample_cli.reporting.candidates import format_candidate_name, get_deciding_method, group_by_method
from resample_cli.reporting.estimates import has_multiple_tests
from resample_cli.reporting.explanations import describe_trend
from resample_cli.reporting.formatting import escape_markdown_cell, format_to_precision
from resample_cli.reporting.report import Report, Row
from resample_cli.tuning import TUNING_PARAMETERS

_MINOR_FIELDS = {
    *("pooled", "one_se", "bias", "mc_se", "formula_se", "ci_estimate", "ci_se", "beats_baseline", "line"),
    *("p_censored", "selection_metric", "selection_score", "selection_se", "selection_baseline", "baseline_method"),
}
# The fields that identify a row come first.
_KEY_FIELDS = {
    "method",
    "model",
    "formula",
    *TUNING_PARAMETERS,
    "metric",
    "statistic",
    "term",
    "group",
    "contrast",
    "row",
}
# These have the estimate's unit, and so are rounded by its standard error.
_ESTIMATE_SCALE_FIELDS = {
    *("estimate", "se", "train", "ci_low", "ci_high", "baseline", "diff", "diff_low", "diff_high"),
    *("unstratified_estimate", "predicted", "low", "high"),
}


def render_markdown(report: Report) -> str:
    """Return the report's table, and those of --importance and --learning-curve, in GitHub's pipe syntax."""
    rows = _select_validation_rows(report) if report.view == "validation" else list(report.table)
    if report.view == "bootstrap" and report.settings["diff"]:
        rows = [_flatten_arms(row, report.settings["relative"]) for row in rows]
    names = [name for name in rows[0] if name not in _MINOR_FIELDS and _is_informative(name, rows)]
    if report.view in ("bootstrap", "score") and not has_multiple_tests(rows):
        names = [name for name in names if name != "p_adjusted"]
    if report.view == "permute" and report.settings["stratify"]:
        names = [name for name in names if name != "estimate"]  # it pools the strata, and may be confounded
    names.sort(key=lambda name: name not in _KEY_FIELDS)
    tables = [_format_table(rows, names, _get_rounding_scales(rows))]
    if importance := report.summary.get("importance"):
        rows = [row | {"permuted_with": ", ".join(row["permuted_with"]) or None} for row in importance]
        widths = [None if row["ci_low"] is None else row["ci_high"] - row["ci_low"] for row in rows]
        names = [name for name in rows[0] if name == "important" or _is_informative(name, rows)]
        tables += ["Permutation importance of the pick:\n", _format_table(rows, names, widths)]
    if curve := report.summary.get("learning_curve"):
        table = _format_table(curve, list(curve[0]), [point["se"] for point in curve])
        trend = describe_trend(report, report.get_metric(curve[0]["metric"]))
        tables += ["Learning curve of the pick:\n", table, f"{escape_markdown_cell(trend)}\n"]
    return "\n".join(tables)


def _format_table(rows: list[Row], names: list[str], scales: list[float | None]) -> str:
    """Return the fields `names` of `rows`. Each row's estimates are rounded by its entry of `scales`."""
    lines = [
        list(map(escape_markdown_cell, names)),
        ["---:" if any(type(row[name]) in (int, float) for row in rows) else "---" for name in names],
        *([_format_cell(name, row[name], scale) for name in names] for row, scale in zip(rows, scales, strict=True)),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _select_validation_rows(report: Report) -> list[Row]:
    """Return the result rows, with a long path reduced to the candidates that the terminal shows."""
    from resample_cli.reporting.path_summary import select_displayed_rows  # which imports numpy

    deciding_rows = group_by_method(report)[get_deciding_method(report)]
    displayed = set(map(format_candidate_name, select_displayed_rows(deciding_rows)))
    rows = [row for row in report.results if not row["model"] or row["best"] or format_candidate_name(row) in displayed]
    deciding_metric = report.settings["selection_metric"]
    if deciding_metric in report.settings["metrics"]:
        return rows
    # The differences are of error rates, and beside a verdict from another metric they would seem to be its evidence.
    without_differences = dict.fromkeys(("diff", "diff_low", "diff_high", "clearly_worse"))
    return [
        row
        | without_differences
        | {deciding_metric: row["selection_score"], f"worse_by_{deciding_metric}": row["clearly_worse"]}
        for row in rows
    ]


def _flatten_arms(row: Row, is_relative: bool) -> Row:
    """Add each arm's size and estimate as fields, and write a relative contrast as a quotient."""
    baseline, treatment = row["arms"]
    contrast = f"({row['contrast']}) / {baseline['label']}" if is_relative else row["contrast"]
    arms = (("baseline", baseline), ("arm", treatment))
    return row | {"contrast": contrast} | {f"{name}_{key}": arm[key] for name, arm in arms for key in ("n", "estimate")}


def _is_informative(name: str, rows: list[Row]) -> bool:
    values = [row[name] for row in rows]
    if len(rows) == 1 and name in ("best", "pick"):
        return False
    if name == "method":
        return len(set(values)) > 1
    if name == "failed" or name.startswith("diff"):
        return any(values)
    return any(value is not None and value is not False and not isinstance(value, list | dict) for value in values)


def _get_rounding_scales(rows: list[Row]) -> list[float | None]:
    """Return the standard error that sets each row's digits. The candidates of one metric share the pick's."""
    pick_se_by_metric = {row["metric"]: row["se"] for row in rows if row.get("pick")}
    return [pick_se_by_metric.get(row.get("metric")) or row.get("se") or _get_interval_width(row) for row in rows]


def _get_interval_width(row: Row) -> float | None:
    return None if row.get("low") is None else float(row["high"] - row["low"])


def _format_cell(name: str, value: Any, se: float | None) -> str:
    if value is None or isinstance(value, bool):
        return "yes" if value else ""
    if not isinstance(value, float):
        return escape_markdown_cell(str(value))
    if name in _ESTIMATE_SCALE_FIELDS and se:
        return format_to_precision(value, se)
    if name.startswith("p_"):
        return f"{value:.2g}"
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
