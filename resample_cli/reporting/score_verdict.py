"""The closing sentences of `score`: how good the predictions are, and whether one column is better."""

from collections.abc import Sequence

from resample_cli.engine.model_selection.metrics import METRICS
from resample_cli.errors import format_count, format_list, quote
from resample_cli.reporting.estimates import describe_p_value
from resample_cli.reporting.formatting import format_at_scale, format_percent
from resample_cli.reporting.report import Report, Row, group_rows

_MAX_FINDINGS = 2


def format_score(row: Row, key: str, report: Report) -> str:
    """Format the field `key` of `row`, with the same decimals for every column in its metric and group."""
    metric = METRICS[row["metric"]]
    is_loss = not metric.higher_is_better and metric.can_rank_models and metric.max_value != 1
    scale = (row["estimate"] or None) if is_loss else 0.5
    is_precise = row["se"] and scale and row["se"] < 0.004 * scale
    return format_at_scale(row[key], scale, 4 if is_loss or is_precise else 3)


def describe_score(row: Row, report: Report) -> str:
    """Return a phrase such as 'the AUC of model_a where site is north'."""
    return f"the {METRICS[row['metric']].display_name} of {row['term']}{_describe_group(row, report)}"


def is_clear_difference(row: Row, report: Report) -> bool:
    """Return whether `row` differs from the first column, allowing for the run's other tests."""
    return row["p_adjusted"] is not None and row["p_adjusted"] < round(1 - report.settings["level"], 12)


def summarize_scores(report: Report) -> str:
    """Return the closing paragraph."""
    rows = [row for row in report.results if row["estimate"] is not None]
    tested = [row for row in rows if row["p_value"] is not None]
    text = _describe_comparisons(tested, report) if tested else _describe_estimates(rows, report)
    if report.settings["positive"] and any(METRICS[row["metric"]].depends_on_positive_class for row in rows):
        text += f" The positive class is {quote(report.settings['positive'])}."
    return " ".join(filter(None, [text, _describe_lack_of_skill(rows, report), _describe_dropped_rows(report)]))


def _describe_group(row: Row, report: Report) -> str:
    return "" if row["group"] is None else f" where {report.settings['by']} is {row['group']}"


def _describe_interval(row: Row, low_key: str, high_key: str, report: Report) -> str:
    if row[low_key] is None or row[high_key] is None:
        return "no finite interval"
    low, high = (format_score(row, key, report) for key in (low_key, high_key))
    return f"{format_percent(report.settings['level'])} interval {low} to {high}"


def _describe_estimates(rows: Sequence[Row], report: Report) -> str:
    """Describe the first metric: its value or, with several groups, its extremes."""
    rows = [row for row in rows if (row["metric"], row["term"]) == (rows[0]["metric"], rows[0]["term"])]
    lowest, highest = min(rows, key=lambda row: row["estimate"]), max(rows, key=lambda row: row["estimate"])
    values = [
        f"{format_score(row, 'estimate', report)}{_describe_group(row, report)} "
        f"({_describe_interval(row, 'ci_low', 'ci_high', report)})"
        for row in (lowest, highest)
    ]
    subject = f"The {METRICS[lowest['metric']].display_name} of {lowest['term']}"
    if lowest is not highest:
        return f"{subject} ranges from {values[0]} to {values[1]}. The groups are not tested against each other."
    is_perfect = lowest["metric"] == "accuracy" and lowest["estimate"] == 1 and lowest["ci_low"] is not None
    caveat = " No row was wrong, but other rows may be: rely on the lower end." if is_perfect else ""
    return f"{subject} is {values[0]}.{caveat}"


def _describe_difference(row: Row, report: Report, has_several_tests: bool) -> str:
    p_value = ("adjusted " if has_several_tests else "") + describe_p_value(row["p_adjusted"], report.settings["level"])
    interval = _describe_interval(row, "diff_low", "diff_high", report)
    return f"{format_score(row, 'diff', report)} ({interval}, {p_value})"


def _is_better(row: Row) -> bool:
    return bool(METRICS[row["metric"]].sign * row["diff"] < 0)


def _describe_comparisons(tested: Sequence[Row], report: Report) -> str:
    reference, has_several_tests = report.settings["predicted"][0], len(tested) > 1
    findings = [row for row in tested if is_clear_difference(row, report)]
    if not findings:
        row = min(tested, key=lambda row: row["p_value"])
        subject = f"None of the {len(tested):,} comparisons with {reference} shows a clear difference"
        if not has_several_tests:
            subject = f"The data don't show whether {row['term']} or {reference} is better"
        closest = ("at the closest, " if has_several_tests else "") + describe_score(row, report)
        difference = _describe_difference(row, report, has_several_tests)
        return f"{subject}: {closest} differs by {difference}. That doesn't show that they are equal."
    # A gain in one metric or group must not hide a loss in another.
    first_of_each_direction = [rows[0] for rows in group_rows(findings, _is_better).values()]
    sentences = []
    for row in findings if len(findings) <= _MAX_FINDINGS else first_of_each_direction:
        metric = METRICS[row["metric"]]
        relation = "is better than" if _is_better(row) else "is worse than"
        sentences.append(
            f"{row['term']} {relation if metric.can_rank_models else 'differs from'} {reference} in "
            f"{metric.display_name}{_describe_group(row, report)}: the difference is "
            f"{_describe_difference(row, report, has_several_tests)}."
        )
    if len(findings) > _MAX_FINDINGS or len(findings) < len(tested):
        sentences.append(f"The difference is clear in {len(findings):,} of {len(tested):,} comparisons.")
    return " ".join(sentences)


def _describe_lack_of_skill(rows: Sequence[Row], report: Report) -> str:
    """Name the columns whose interval doesn't exclude the score of a constant prediction, in the first such metric."""
    if report.settings["by"]:
        return ""
    for name, metric_rows in group_rows(rows, "metric").items():
        metric, baseline = METRICS[name], {"auc": 0.5, "r2": 0}.get(name, metric_rows[0]["baseline"])
        key = "ci_low" if metric.higher_is_better else "ci_high"
        if baseline is None:
            continue
        terms = [
            row["term"] for row in metric_rows if row[key] is not None and metric.sign * (row[key] - baseline) >= 0
        ]
        if terms:
            return (
                f"The {metric.display_name} of {format_list(terms)} isn't clearly better than a constant "
                f"prediction's, {format_at_scale(baseline, 0.5, 3)}."
            )
    return ""


def _describe_dropped_rows(report: Report) -> str:
    if not report.data["dropped"]:
        return ""
    scope = " for every column" if len(report.settings["predicted"]) > 1 else ""
    return f"This leaves out {format_count(report.data['dropped'], 'dropped row')}{scope}."
