"""The figure of permute."""

import numpy as np
from matplotlib.figure import Figure

from resample_cli.reporting.estimates import describe_estimand
from resample_cli.reporting.permutation_verdict import (
    describe_adjusted_p_value,
    describe_raw_p_value,
    get_tail_boundaries,
    list_tested_rows,
)
from resample_cli.reporting.plots import common
from resample_cli.reporting.report import Report

_MAX_PANELS = 36
_BOUNDARY_LINES = [("observed", "black", "-"), ("as extreme, the other way", common.RED, "--")]


def draw_report(report: Report, figure: Figure) -> None:
    """Draw the null distribution of each test, with the observed value of its statistic."""
    rows = list_tested_rows(report)
    panels = common.create_panels(figure, min(len(rows), _MAX_PANELS), (3.7, 3.3))
    for axes, row, values in zip(panels, rows, report.samples, strict=False):
        boundaries = get_tail_boundaries(row, report)
        if np.isfinite(values).any():
            common.draw_histogram(axes, values, [0, *boundaries], common.SKY_BLUE)
        for boundary, (name, color, style) in zip(boundaries, _BOUNDARY_LINES, strict=False):
            axes.axvline(boundary, color=color, linestyle=style, label=name)
        p_values = describe_raw_p_value(row) + (f", {describe_adjusted_p_value(row)}" if len(rows) > 1 else "")
        axes.set(xlabel=row["test"], ylabel="Permutations")
        axes.set_title(f"{common.wrap_text(describe_estimand(row, report), 40)}\n{p_values}", fontsize=10)
    suffix = f" (the first {_MAX_PANELS} of {len(rows):,} tests)" if len(rows) > _MAX_PANELS else ""
    figure.suptitle(f"Null distribution, by permutation{suffix}")
    if any(row["test_value"] is not None for row in rows[:_MAX_PANELS]):
        common.add_legend(figure)
