"""The figure of validate --bootstrap: each metric's training score beside its estimated test scores."""

import numpy as np
from matplotlib.figure import Figure

from resample_cli.reporting.candidates import describe_variables
from resample_cli.reporting.plots import common
from resample_cli.reporting.report import Report, group_rows


def draw_report(report: Report, figure: Figure) -> None:
    """Draw a panel for each metric."""
    rows_by_metric = group_rows(report.results, "metric")
    panels = common.create_panels(figure, len(rows_by_metric), (4, 2.4))
    for axes, (metric, rows) in zip(panels, rows_by_metric.items(), strict=True):
        scores = {"training": rows[0]["train"], **{row["method"]: row["estimate"] for row in rows}}
        scores["baseline"] = rows[0]["baseline"]
        axes.plot(np.array(list(scores.values()), float), range(len(scores)), "o", color=common.BLUE)
        axes.set_yticks(range(len(scores)), [name + " (withheld)" * (score is None) for name, score in scores.items()])
        axes.set_ylim(len(scores) - 0.5, -0.5)
        axes.set_xlabel(report.get_metric(metric).display_name)
    figure.suptitle(common.wrap_text(f"Bootstrap validation: {describe_variables(report.settings)}"))
