"""The figure of simulate cv (ISL figure 5.6)."""

from matplotlib.figure import Figure

from resample_cli.reporting.candidates import DISPLAYED_ESTIMATORS, group_by_estimator, list_parameters
from resample_cli.reporting.plots import common
from resample_cli.reporting.report import Report, group_rows


def draw_report(report: Report, figure: Figure) -> None:
    """Draw the estimated and the true test MSE, in a panel for each simulated function."""
    functions = group_rows(report.results, "function")
    panels = common.create_panels(figure, len(functions), (3.7, 3.3))
    for axes, (function, rows) in zip(panels, functions.items(), strict=True):
        [parameter] = list_parameters(rows[0])
        estimators = group_by_estimator(common.sort_by_flexibility(rows, parameter))
        curves = {name: estimators[name] for name in ("true error", *DISPLAYED_ESTIMATORS)}
        for name, curve in curves.items():
            style = common.METHOD_STYLES[curve[0]["method"]]
            axes.plot(*common.get_points(curve, "estimate", parameter), label=name, markersize=3, **style)
            common.mark_candidates(axes, curve, "best", "estimate", "minimum", parameter)
        common.clip_outliers([axes], [[row["estimate"] for row in curve] for curve in curves.values()])
        common.set_parameter_axis(axes, curves["true error"], parameter)
        axes.set(title=f"{function.capitalize()} function", ylabel="MSE")
    common.add_legend(figure)
