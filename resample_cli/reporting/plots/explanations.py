"""The panels of --importance and --learning-curve."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.reporting.explanations import describe_importance_scale, name_importance_sets
from resample_cli.reporting.plots import common
from resample_cli.reporting.report import Report

_MAX_SETS, _NAME_WIDTH = 15, 24


def list_explanation_drawers(report: Report, metric: Metric) -> list[Callable[[Axes], None]]:
    """Return a function that draws a panel, for each explanation in `report`. `metric` is the deciding one."""
    drawers = {"importance": _draw_importance, "learning_curve": _draw_learning_curve}
    return [partial(draw, report, metric) for key, draw in drawers.items() if report.summary.get(key)]


def _draw_importance(report: Report, metric: Metric, axes: Axes) -> None:
    sets = name_importance_sets(report)
    names, rows = list(sets)[:_MAX_SETS], list(sets.values())[:_MAX_SETS]
    estimates, lows, highs = (np.array([row[key] for row in rows], float) for key in ("estimate", "ci_low", "ci_high"))
    positions, colors = np.arange(len(rows)), [common.BLUE if row["important"] else common.GRAY for row in rows]
    axes.axvline(0, color=common.GRAY, linewidth=0.5)
    axes.hlines(positions, lows, highs, colors=colors)
    axes.scatter(estimates, positions, c=colors)
    axes.set_yticks(positions, [common.wrap_text(name, _NAME_WIDTH) for name in names], fontsize=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel(common.wrap_text(f"{describe_importance_scale(metric)} when permuted"))
    axes.set_title("Importance" + (f": top {_MAX_SETS} of {len(sets):,}" if len(sets) > _MAX_SETS else ""))


def _draw_learning_curve(report: Report, metric: Metric, axes: Axes) -> None:
    curve = report.summary["learning_curve"]
    row_counts, estimates = common.get_points(curve, "estimate", "rows")
    axes.errorbar(row_counts, estimates, common.get_points(curve, "se", "rows")[1], color=common.BLUE, marker="o")
    common.clip_outliers([axes], [estimates[::-1].tolist()], metric.sign)
    axes.set_xlim(left=0)
    axes.set_xlabel("training rows")
    axes.set_ylabel(common.wrap_text(f"{metric.display_name} ± SE"))
    axes.set_title(f"Learning curve: {report.summary['learning_trend']['verdict']}")
