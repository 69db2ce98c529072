"""The figure of simulate cv --classes (ISL figure 5.8)."""

from matplotlib.figure import Figure

from resample_cli.reporting.candidates import list_parameters
from resample_cli.reporting.plots import common
from resample_cli.reporting.report import Report, group_rows

_TITLES = {"logistic": "Logistic regression", "knn": "k-nearest neighbours"}
# Each curve's legend entry, result field and key of `METHOD_STYLES`.
_CURVES = (("training", "train", "train"), ("10-fold CV", "estimate", "kfold"), ("true error", "truth", "truth"))


def draw_report(report: Report, figure: Figure) -> None:
    """Draw the training, cross-validated and true error rates, in a panel for each classifier."""
    panels = common.create_panels(figure, 2, (4.4, 3.5), sharey=True)
    for axes, (model, model_rows) in zip(panels, group_rows(report.results, "model").items(), strict=True):
        [parameter] = list_parameters(model_rows[0])
        rows = common.sort_by_flexibility(model_rows, parameter)
        for name, key, style in _CURVES:
            axes.plot(*common.get_points(rows, key, parameter), label=name, markersize=3, **common.METHOD_STYLES[style])
        common.mark_candidates(axes, rows, "best", "estimate", "minimum", parameter)
        common.mark_candidates(axes, rows, "truly_best", "truth", "minimum", parameter)
        axes.axhline(rows[0]["bayes_rate"], color="black", linestyle=":", label="Bayes rate")
        common.set_parameter_axis(axes, rows, parameter)
        axes.set(title=_TITLES[model], ylabel="Error rate")
    common.add_legend(figure)
