"""The figure of bootstrap."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from resample_cli.reporting.estimates import (
    add_reference_levels,
    compute_axis_limits,
    describe_estimand,
    format_axis_title,
    format_short_names,
    get_interval_bounds,
    group_by_unit,
    uses_forest_plot,
)
from resample_cli.reporting.formatting import format_percent
from resample_cli.reporting.plots import common
from resample_cli.reporting.report import Report, Row

_MAX_PANELS = 36
_MAX_FOREST_ROWS = 100  # in all panels
_INCHES_PER_LINE = 0.28
_MARGIN_LINES_PER_PANEL = 3


def draw_report(report: Report, figure: Figure) -> None:
    """Draw forest plots of the intervals or, where there is nothing to compare, histograms of the replicates."""
    report = add_reference_levels(report)
    if not any(row["ci_method"] for row in report.results):
        figure.suptitle("The data give no interval")
    elif uses_forest_plot(report) or all(row["se"] is None for row in report.results):
        _draw_forest_plots(report, figure)
    else:
        _draw_histograms(report, figure)


def _draw_forest_plots(report: Report, figure: Figure) -> None:
    all_groups, groups, row_count = group_by_unit(report), [], 0
    for all_rows in all_groups[:_MAX_PANELS]:
        if rows := all_rows[: _MAX_FOREST_ROWS - row_count]:
            groups.append(rows)
            row_count += len(rows)
    figure.set_size_inches(6.8, _INCHES_PER_LINE * (row_count + _MARGIN_LINES_PER_PANEL * len(groups)) + 0.9)
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=[len(rows) for rows in groups])
    for axes, rows in zip(panels.flat, groups, strict=True):
        _draw_forest_plot(axes, rows, report)
    total_count = sum(map(len, all_groups))
    title = f"Estimates and {format_percent(report.settings['level'])} intervals"
    figure.suptitle(title + (f" (the first {row_count} of {total_count:,})" if row_count < total_count else ""))


def _draw_forest_plot(axes: Axes, rows: Sequence[Row], report: Report) -> None:
    start, stop = compute_axis_limits(rows)
    margin = (stop - start) / 20
    start, stop = start - margin, stop + margin
    axes.axvline(0, color=common.GRAY, linestyle="--", linewidth=1)
    for index, row in enumerate(rows):
        low, high = get_interval_bounds(row)
        axes.plot([max(low, start), min(high, stop)], [index, index], color=common.BLUE, linewidth=2)
        for bound, edge, arrow in ((low, start, "<"), (high, stop, ">")):
            if math.isinf(bound):
                axes.plot(edge, index, arrow, color=common.BLUE, clip_on=False)
        if row["estimate"] is not None:
            axes.plot(row["estimate"], index, "o", color="black")
    axes.set_yticks(range(len(rows)), [common.wrap_text(name, 30) for name in format_short_names(rows)])
    axes.set(xlim=(start, stop), ylim=(len(rows) - 0.5, -0.5), xlabel=common.wrap_text(format_axis_title(rows, report)))
    axes.xaxis.set_major_locator(MaxNLocator(6))
    if report.settings["relative"]:
        axes.xaxis.set_major_formatter(PercentFormatter(1))


def _draw_histograms(report: Report, figure: Figure) -> None:
    settings = report.settings
    samples = [
        (row, values) for row, values in zip(report.results, report.samples, strict=True) if row["se"] is not None
    ]
    panels = common.create_panels(figure, min(len(samples), _MAX_PANELS), (3.7, 3))
    for axes, (row, values) in zip(panels, samples, strict=False):
        finite_bounds = list(filter(math.isfinite, get_interval_bounds(row)))
        common.draw_histogram(axes, values, [row["estimate"], *finite_bounds], common.SKY_BLUE)
        axes.axvline(row["estimate"], color="black", label="estimate")
        for bound in finite_bounds:
            axes.axvline(bound, color=common.RED, linestyle="--", label=f"{format_percent(settings['level'])} interval")
        axes.set(xlabel=common.wrap_text(describe_estimand(row, report), 40), ylabel="Replicates")
        axes.xaxis.labelpad = 14  # below the multiplier of large or small values
    title = f"Bootstrap distribution, {settings['replicates']:,} replicates"
    if len(samples) > _MAX_PANELS:
        title += f" (the first {_MAX_PANELS} of {len(samples):,} terms)"
    figure.suptitle(common.wrap_text(title))
    common.add_legend(figure)
