"""The figure of score: the first metric's intervals, and the curves that the kinds of prediction allow."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from resample_cli.columns import Array
from resample_cli.engine.model_selection.metrics import METRICS
from resample_cli.reporting.formatting import format_percent
from resample_cli.reporting.plots import common
from resample_cli.reporting.plots.classifier_curves import compute_calibration_bins, count_above_thresholds
from resample_cli.reporting.report import Report

_COLORS = (common.BLUE, common.ORANGE, common.GREEN, common.RED, common.PURPLE, common.SKY_BLUE, common.GRAY)
_MAX_INTERVALS = 24
_REFERENCE_LINE: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1}


class _Series(NamedTuple):
    name: str
    kind: str
    color: str
    values: Array


def draw_report(report: Report, figure: Figure) -> None:
    """Draw the intervals and, over all groups, the ROC, precision-recall and calibration curves or a scatter plot."""
    settings, colors = report.settings, dict(zip(report.settings["predicted"], cycle(_COLORS)))
    drawers: list[Callable[[Axes], None]] = [partial(_draw_intervals, report, colors)]
    if report.samples:
        observed, weights, *columns = report.samples
        series = list(
            map(_Series, map(common.wrap_text, colors), settings["predicted_types"], colors.values(), columns)
        )
        for draw, kinds in [
            (_draw_roc_curves, ("probabilities", "scores")),
            (_draw_precision_recall_curves, ("probabilities", "scores")),
            (_draw_calibration_curves, ("probabilities",)),
            (_draw_scatter_plot, ("numbers",)),
        ]:
            if selected := [item for item in series if item.kind in kinds]:
                drawers.append(partial(draw, selected, observed, weights))
    for axes, draw_panel in zip(common.create_panels(figure, len(drawers), (4.2, 3.6)), drawers, strict=True):
        draw_panel(axes)
    if len(drawers) > 1:
        common.add_legend(figure)


def _draw_intervals(report: Report, colors: dict[str, str], axes: Axes) -> None:
    metric = METRICS[report.settings["metrics"][0]]
    all_rows = [row for row in report.results if row["metric"] == metric.name and row["estimate"] is not None]
    rows = all_rows[:_MAX_INTERVALS]
    for index, row in enumerate(rows):
        axes.plot(row["estimate"], index, "o", color=colors[row["term"]])
        if row["ci_low"] is not None and row["ci_high"] is not None:
            axes.hlines(index, row["ci_low"], row["ci_high"], color=colors[row["term"]])
    names = [common.wrap_text(": ".join(filter(None, [row["group"], row["term"]])), 30) for row in rows]
    axes.locator_params(axis="x", nbins=5)
    axes.set_yticks(range(len(rows)), names)
    suffix = f" (the first {len(rows)} of {len(all_rows):,})" if len(rows) < len(all_rows) else ""
    title = f"{format_percent(report.settings['level'])} intervals{suffix}"
    axes.set(xlabel=metric.display_name, ylim=(len(rows) - 0.5, -0.5), title=title)


def _draw_roc_curves(series: Sequence[_Series], observed: Array, weights: Array, axes: Axes) -> None:
    for name, _, color, values in series:
        false_positives, true_positives = count_above_thresholds(values, observed, weights)
        axes.plot(false_positives / false_positives[-1], true_positives / true_positives[-1], color=color, label=name)
    axes.plot([0, 1], [0, 1], **_REFERENCE_LINE)
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", title="ROC")


def _draw_precision_recall_curves(series: Sequence[_Series], observed: Array, weights: Array, axes: Axes) -> None:
    for name, _, color, values in series:
        false_positives, true_positives = count_above_thresholds(values, observed, weights)
        precisions = true_positives / (true_positives + false_positives)
        precisions[0] = precisions[1]
        axes.step(true_positives / true_positives[-1], precisions, where="pre", color=color, label=name)
    axes.axhline(weights @ observed / weights.sum(), **_REFERENCE_LINE)
    axes.set(xlabel="Recall (sensitivity)", ylabel="Precision", ylim=(0, 1.03), title="Precision and recall")


def _draw_calibration_curves(series: Sequence[_Series], observed: Array, weights: Array, axes: Axes) -> None:
    for _, _, color, values in series:
        axes.errorbar(*compute_calibration_bins(values, observed, weights), color=color, marker="o", markersize=4)
    axes.plot([0, 1], [0, 1], **_REFERENCE_LINE)
    axes.set(xlabel="Predicted probability", ylabel="Observed proportion ± 1 SE", title="Calibration")


def _draw_scatter_plot(series: Sequence[_Series], observed: Array, weights: Array, axes: Axes) -> None:
    for name, _, color, values in series:
        axes.plot(observed, values, ".", color=color, alpha=0.5, markersize=4, label=name, rasterized=True)
    axes.axline((observed.mean(), observed.mean()), slope=1, **_REFERENCE_LINE)
    axes.set(xlabel="Observed", ylabel="Predicted", title="Predicted against observed")
