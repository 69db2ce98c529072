"""The colors, panels, axes and markers that the figures share."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from resample_cli.columns import Array
from resample_cli.reporting.axis_limits import compute_histogram, find_outlier_cutoff
from resample_cli.reporting.formatting import escape_control_characters
from resample_cli.reporting.report import Row
from resample_cli.tuning import TUNING_PARAMETERS

# Okabe and Ito's palette, which color-blind readers can distinguish. The markers differ too.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY_BLUE, PURPLE, GRAY = "#56B4E9", "#CC79A7", "#555555"
METHOD_STYLES: dict[str, dict[str, Any]] = {
    "validate": {"color": ORANGE, "marker": "s"},
    "loocv": {"color": GREEN, "marker": "^"},
    "kfold": {"color": BLUE, "marker": "o"},
    "truth": {"color": PURPLE, "marker": "D"},
    "train": {"color": GRAY, "marker": ".", "linestyle": "--"},
}
_MIN_LOG_SCALE_RATIO = 30  # of the largest value to the smallest


def wrap_text(text: str, width: int = 70) -> str:
    """Escape `text` and wrap it to at most three lines of `width` characters."""
    return textwrap.fill(escape_control_characters(text), width, max_lines=3)


def create_panels(figure: Figure, count: int, size: tuple[float, float], sharey: bool = False) -> list[Axes]:
    """Resize `figure` for a grid of `count` panels, each of `size` (width, height) inches, and return them."""
    column_count = 2 if count == 4 else min(count, 3)
    row_count = -(-count // column_count)
    figure.set_size_inches(max(size[0] * column_count, 6.8), size[1] * row_count + 0.9)
    panels = list(figure.subplots(row_count, column_count, squeeze=False, sharey=sharey).flat)
    for unused in panels[count:]:
        unused.remove()
    return panels[:count]


def add_legend(figure: Figure) -> None:
    """Add one legend below all panels, with each distinct entry once."""
    handle_by_name: dict[str, Any] = {}
    for axes in figure.axes:
        handles, names = axes.get_legend_handles_labels()
        handle_by_name |= dict(zip(names, handles, strict=True))
    figure.legend(handle_by_name.values(), handle_by_name, loc="outside lower center", ncols=4)


def get_points(rows: Sequence[Row], key: str, parameter: str) -> tuple[Array, Array]:
    """Return the rows' `parameter` as x and their field `key` as y, each of shape (rows,). None becomes NaN in y."""
    return np.array([row[parameter] for row in rows]), np.array([row[key] for row in rows], float)


def sort_by_flexibility(rows: Sequence[Row], parameter: str) -> list[Row]:
    """Sort candidates by `parameter`, from the least flexible to the most."""
    return sorted(rows, key=lambda row: row[parameter], reverse=TUNING_PARAMETERS[parameter].larger_is_simpler)


def mark_candidates(axes: Axes, rows: Sequence[Row], flag: str, key: str, legend_name: str, parameter: str) -> None:
    """Mark the rows whose field `flag` is true, at the height of `key`: with a ring for "pick", or else a star."""
    if flagged := [row for row in rows if row[flag]]:
        shape, size, fill = ("o", 15, "none") if flag == "pick" else ("*", 12, "black")
        points = get_points(flagged, key, parameter)
        axes.plot(*points, shape, ms=size, mfc=fill, mec="black", label=legend_name, zorder=5)


def set_parameter_axis(axes: Axes, rows: Sequence[Row], parameter: str) -> None:
    """Label and scale the x axis for a tuning parameter, so that flexibility increases to the right."""
    values = [row[parameter] for row in rows]
    axes.set_xlabel(TUNING_PARAMETERS[parameter].axis_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=isinstance(values[0], int), min_n_ticks=1))
    if TUNING_PARAMETERS[parameter].larger_is_simpler:
        if max(values) >= _MIN_LOG_SCALE_RATIO * min(values) > 0:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(values) < 200 * min(values) else (1,)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.invert_xaxis()


def clip_outliers(panels: Sequence[Axes], score_curves: Iterable[Sequence[float | None]], sign: int = 1) -> None:
    """Limit the panels' shared y axis to the scores that are not outliers, with an arrow for each point beyond it.

    `sign` is −1 where a higher score is better.
    """
    curves = [[sign * value for value in curve if value is not None] for curve in score_curves]
    cutoff = max(find_outlier_cutoff(curve) for curve in curves if curve)
    if max(max(curve) for curve in curves if curve) <= cutoff:
        return
    lines = [(axes, line) for axes in panels for line in axes.lines if line.get_linestyle() != "None"]
    lowest = min(np.nanmin(sign * np.asarray(line.get_ydata(), float), initial=cutoff) for _, line in lines)
    margin = 0.15 * (cutoff - lowest or abs(cutoff) or 1)
    panels[0].set_ylim(*sorted([sign * (lowest - margin), sign * (cutoff + margin)]))
    for axes, line in lines:
        clipped_x = np.asarray(line.get_xdata())[sign * np.asarray(line.get_ydata(), float) > cutoff + margin]
        if len(clipped_x):
            edge = np.full(len(clipped_x), sign * (cutoff + margin))
            arrow = "^" if sign > 0 else "v"
            axes.plot(clipped_x, edge, arrow, color="black", mfc="white", clip_on=False, label="off the scale")


def draw_histogram(axes: Axes, values: Array, included_values: Sequence[float], color: str) -> None:
    """Draw a histogram of `values` whose range covers `included_values`."""
    counts, edges = compute_histogram(values, int(np.clip(len(values) ** 0.5, 10, 50)), included_values)
    axes.stairs(counts, edges, fill=True, color=color)
    axes.xaxis.set_major_locator(MaxNLocator(5))
