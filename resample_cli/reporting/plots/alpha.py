"""The figure of simulate alpha (ISL figure 5.10)."""

import numpy as np
from matplotlib.figure import Figure

from resample_cli.reporting.plots import common
from resample_cli.reporting.report import Report


def draw_report(report: Report, figure: Figure) -> None:
    """Draw histograms and box plots of alpha's sampling distribution and its bootstrap distribution."""
    truth, colors = report.results[0]["truth"], (common.ORANGE, common.SKY_BLUE)
    *panels, box_axes = common.create_panels(figure, 3, (3.4, 3.2))
    shared_range = [truth, *np.quantile(np.concatenate(report.samples), [0.001, 0.999])]
    titles = {"From the population": "Data sets", "Bootstrap of one data set": "Replicates"}
    for axes, values, color, (title, unit) in zip(panels, report.samples, colors, titles.items(), strict=True):
        common.draw_histogram(axes, values, shared_range, color)
        axes.axvline(truth, color="black", linestyle="--", label="true alpha")
        axes.set(title=title, xlabel="Estimate of alpha", ylabel=unit)
    artists = box_axes.boxplot(
        report.samples,
        tick_labels=["population", "bootstrap"],
        patch_artist=True,
        widths=0.5,
        medianprops={"color": "black"},
    )
    for patch, color in zip(artists["boxes"], colors, strict=True):
        patch.set_facecolor(color)
    box_axes.axhline(truth, color="black", linestyle="--")
    box_axes.set(xlabel="Source", ylabel="Estimate of alpha")
    common.add_legend(figure)
