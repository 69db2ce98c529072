"""The figure of predict."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from resample_cli.reporting.candidates import format_candidate_name
from resample_cli.reporting.formatting import format_percent
from resample_cli.reporting.plots import common, validation
from resample_cli.reporting.report import PredictionCurve, Report

_MAX_NEW_ROWS = 5000


def draw_report(report: Report, figure: Figure) -> None:
    """Draw a model of one numeric predictor over its data. Otherwise, or to explain it, draw the cross-validation."""
    assert report.selection_report
    if not report.curve or report.summary.keys() & {"importance", "learning_curve"}:
        validation.draw_report(report.selection_report, figure)
        return
    curve, [axes] = report.curve, common.create_panels(figure, 1, (6.8, 4))
    if len(curve.y.levels) <= 2:
        axes.plot(curve.x.values, curve.y.values, ".", color=common.GRAY, alpha=0.4, markersize=4, label="data")
    if curve.y.levels:
        _draw_class_probabilities(axes, curve, report)
    else:
        _draw_regression_curve(axes, curve, report)
    if curve.x.date_format:
        axes.xaxis_date()  # matplotlib's dates are days since 1970 too
        figure.autofmt_xdate()
    axes.set_xlabel(common.wrap_text(curve.x.name))
    figure.suptitle(common.wrap_text(f"Predicting {curve.y.name}: {format_candidate_name(report.summary['model'])}"))
    common.add_legend(figure)


def _draw_regression_curve(axes: Axes, curve: PredictionCurve, report: Report) -> None:
    fields, band_name = curve.fields, f"{format_percent(report.settings['level'])} prediction interval"
    center, low, high, curve_name = "predicted", "low", "high", "prediction"
    if report.settings["response"]:
        center, low, high, curve_name = "response_median", "response_low", "response_high", "predicted median"
    if report.settings["time"] and report.settings["time"] != curve.x.name:
        band_name += ", one step ahead"
    axes.fill_between(
        curve.grid, fields[low], fields[high], color=common.SKY_BLUE, alpha=0.3, linewidth=0, label=band_name
    )
    axes.plot(curve.grid, fields[center], color=common.BLUE, label=curve_name, zorder=3)
    axes.set_ylabel(common.wrap_text(curve.y.name))
    if report.results:
        _draw_new_rows(axes, report, center)


def _draw_class_probabilities(axes: Axes, curve: PredictionCurve, report: Report) -> None:
    levels = curve.y.levels[1:] if len(curve.y.levels) == 2 else curve.y.levels
    for level in levels:
        probabilities = curve.fields.get(f"p[{level}]", curve.fields["predicted"] == level)
        axes.plot(curve.grid, probabilities, label=common.wrap_text(f"p[{level}]"), zorder=3)
    if report.results and len(levels) == 1 and (key := f"p[{levels[0]}]") in curve.fields:
        _draw_new_rows(axes, report, key)
    axes.set_ylabel("Probability")


def _draw_new_rows(axes: Axes, report: Report, key: str) -> None:
    x = report.new_rows[0].values[:_MAX_NEW_ROWS]
    y = np.array([row[key] for row in report.results[:_MAX_NEW_ROWS]], float)
    axes.plot(x, y, "D", color=common.RED, markersize=4, label="new rows")
