"""The terminal view of permute: a table, and histograms of the null distributions."""

import numpy as np

from resample_cli.columns import Array
from resample_cli.errors import format_count
from resample_cli.reporting.estimates import describe_estimand
from resample_cli.reporting.formatting import escape_control_characters, format_at_scale
from resample_cli.reporting.permutation_verdict import (
    format_effect,
    format_test_p_value,
    get_effect_key,
    get_tail_boundaries,
    list_tested_rows,
    summarize_permutation_tests,
)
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

_MAX_HISTOGRAMS = 2  # with more tests, only the most significant has one
_SETTING_TEMPLATES = {"paired": "within pairs of {}", "stratify": "within strata of {}", "group": "whole groups of {}"}


def print_report(report: Report, page: Page) -> None:
    """Print each test's effect and p-value."""
    rows, alternative = list_tested_rows(report), report.settings["alternative"]
    page.print_text(format_title("Permutation test", report), "bold")
    sidedness = alternative if alternative == "two-sided" else f"one-sided ({alternative})"
    page.print_text(format_subtitle(report, [_describe_permutations(report), sidedness], _SETTING_TEMPLATES), "dim")
    _print_table(report, page)

    samples = list(zip(rows, report.samples, strict=True))
    if len(samples) > _MAX_HISTOGRAMS:
        samples = [min(samples, key=lambda pair: (pair[0]["p_adjusted"], -abs(pair[0]["test_value"] or np.inf)))]
    for row, values in samples:
        if np.isfinite(values).any():
            _print_null_distribution(row, values, report, page)
    print_notes(rows, report, page)
    page.print_text(summarize_permutation_tests(report), "bold")


def _print_null_distribution(row: Row, values: Array, report: Report, page: Page) -> None:
    qualifier = f" for the {describe_estimand(row, report)}" if len(report.results) > 1 else ""
    observed, marks = "the observed one is infinite", {}
    if boundaries := get_tail_boundaries(row, report):
        observed = f"^ observed, {format_at_scale(boundaries[0], None, 3)}"
        marks = {"|": boundaries[-1], "^": boundaries[0]}  # in a one-sided test, the second overwrites the first
    title = f"Null distribution of {row['test']}{qualifier}: {observed}"
    page.print_histogram(title, values, marks, included_values=[0])


def _describe_permutations(report: Report) -> str:
    rows = list_tested_rows(report)
    exact_counts = {row["arrangements"] for row in rows if row["exact"]}
    if not all(row["exact"] for row in rows):
        sampled = format_count(report.settings["replicates"], "random permutation")
        return f"{sampled}, or all where there are fewer" if exact_counts else sampled
    if len(exact_counts) == 1:
        return f"exact over all {exact_counts.pop():,} permutations"
    return "exact over all permutations"


def _get_baseline_key(row: Row) -> tuple[str, ...]:
    return row["group"], row["statistic"], row["term"]


def _print_table(report: Report, page: Page) -> None:
    settings, rows, tested_rows = report.settings, report.results, list_tested_rows(report)
    keys = select_key_fields(report, ["statistic", "term", "contrast"])
    key_columns = build_key_columns(rows, settings, keys or ["contrast" if settings["diff"] else "term"])
    # With strata the pooled values may be confounded, so only the JSON and CSV have them.
    effect_key = get_effect_key(report)
    # The contrasts with one baseline all get the digits that the smallest effect needs.
    smallest_effects = {
        key: min(contrasts, key=lambda row: abs(row[effect_key] or np.inf))
        for key, contrasts in group_rows(rows, _get_baseline_key).items()
    }

    def format_value(row: Row, value: float | None) -> str:
        return format_effect(smallest_effects[_get_baseline_key(row)], value)

    columns = {"n": TableColumn("n", [f"{row['n']:,}" for row in rows])}
    if settings["diff"]:
        columns["n"] = TableColumn("n", [" + ".join(f"{arm['n']:,}" for arm in row["arms"]) for row in rows])
    if settings["diff"] and not settings["stratify"]:
        baseline, *treatments = settings["diff_values"]
        for arm_index, header in enumerate([baseline, treatments[0] if len(treatments) == 1 else "arm"]):
            cells = [format_value(row, row["arms"][arm_index]["estimate"]) for row in rows]
            columns[f"arm_{arm_index}"] = TableColumn(escape_control_characters(header), cells)
    header = ("difference" if settings["diff"] else "estimate") + (" within strata" if settings["stratify"] else "")
    if any(row[effect_key] is not None for row in rows):
        columns["effect"] = TableColumn(header, [format_value(row, row[effect_key]) for row in rows])
    if any(row[effect_key] is None for row in tested_rows):
        columns["test_value"] = TableColumn("test value", [format_at_scale(row["test_value"], None, 3) for row in rows])
    columns["p_value"] = TableColumn("p", [format_test_p_value(row["p_value"]) for row in rows])
    if len(tested_rows) > 1:
        cells = [format_test_p_value(row["p_adjusted"]) for row in rows]
        columns["p_adjusted"] = TableColumn("adjusted p", cells, keep_with_previous=True)
    print_table_to_fit(page, key_columns, columns, drop_order=[["arm_0", "arm_1"], ["n"]])
