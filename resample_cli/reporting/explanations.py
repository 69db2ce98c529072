"""The wording of --importance and --learning-curve, which the terminal and the plots share."""

from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.reporting.formatting import format_at_scale, format_percent
from resample_cli.reporting.report import Report, Row, group_rows

_MAX_NAMED_COLUMNS = 6  # in the name of a set
_TREND_SENTENCES = {
    "falling": "The error is still falling, so more rows should help",
    "flat": "The error has stopped falling, or nearly, so more rows would help this model little",
    "rising": "The error rises with more training rows",
    "unclear": "It is unclear whether the error is still falling",
}


def name_importance_sets(report: Report) -> dict[str, Row]:
    """Return one row of `importance` for each set of columns that were permuted together, by the set's name."""
    sets = group_rows(report.summary["importance"], lambda row: frozenset([row["column"], *row["permuted_with"]]))
    return {_format_set_name([row["column"] for row in rows]): rows[0] for rows in sets.values()}


def _format_set_name(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_NAMED_COLUMNS
    return " + ".join(names[:_MAX_NAMED_COLUMNS] + [f"{omitted_count:,} more"] * (omitted_count > 0))


def describe_importance_scale(metric: Metric) -> str:
    """Return what an importance measures, such as 'rise in MSE'."""
    return f"{'fall' if metric.higher_is_better else 'rise'} in {metric.display_name}"


def describe_trend(report: Report, metric: Metric) -> str:
    """Return the sentence on whether the pick's error is still falling."""
    trend, curve = report.summary["learning_trend"], report.summary["learning_curve"]
    opening = _TREND_SENTENCES[trend["verdict"]]
    if trend["estimate"] is None:
        return f"{opening}: the pick can't be scored on half of the training rows."
    if trend["ci_low"] is None:
        return f"{opening}: too few independent rows, groups or times are held out for a test."
    scale = max(abs(trend["ci_low"]), abs(trend["ci_high"]))
    changes = [-metric.sign * trend[key] + 0.0 for key in ("estimate", "ci_low", "ci_high")]
    change, low, high = (format_at_scale(value, scale, 3) for value in [changes[0], *sorted(changes[1:])])
    return (
        f"{opening}: from {curve[-2]['rows']:,} to {curve[-1]['rows']:,} rows, the {metric.display_name} changes by "
        f"{change} ({format_percent(report.settings['level'])} interval {low} to {high})."
    )
