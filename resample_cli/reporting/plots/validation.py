"""The figure of validate, loocv, kfold and cv.

It plots the score against flexibility (ISL figures 5.2 and 5.4). A regularization or selection path adds a panel of
its coefficients (ISL figures 6.4 and 6.6), and a binary classifier adds ROC and calibration curves.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from resample_cli.columns import Array
from resample_cli.reporting.axis_limits import find_outlier_cutoff
from resample_cli.reporting.candidates import (
    describe_variables,
    find_path_parameter,
    format_candidate_name,
    format_method_name,
    group_by_method,
)
from resample_cli.reporting.formatting import format_percent
from resample_cli.reporting.plots import common
from resample_cli.reporting.plots.classifier_curves import compute_calibration_bins, count_above_thresholds
from resample_cli.reporting.plots.explanations import list_explanation_drawers
from resample_cli.reporting.report import Report, Row, group_rows
from resample_cli.reporting.validation_verdict import ValidationVerdict
from resample_cli.tuning import TUNING_PARAMETERS

_MAX_CURVE_PANELS = 9
_MAX_ERROR_BARS = 25  # more would overlap, so they become a band
_MAX_REPEAT_CURVES = 100
_POSITION = "position"  # the x axis of the panel for the candidates that lie on no curve

_NAMED_PATH_COLORS = (common.BLUE, common.ORANGE, common.GREEN, common.RED, common.SKY_BLUE, common.PURPLE)
_UNNAMED_PATH_STYLE: dict[str, Any] = {"color": common.GRAY, "linewidth": 0.5, "alpha": 0.4}
_MAX_PATH_LINES = 200
_PATH_LEGEND_INCHES = 1.3

_MAX_ROC_CURVES = 30

_PanelDrawer: TypeAlias = Callable[[Axes], None]


def draw_report(report: Report, figure: Figure) -> None:
    """Draw a panel for each curve of scores, followed by any panels of coefficients and of class probabilities."""
    verdict = ValidationVerdict(report)
    curves, ungrouped_indices = _group_into_curves(verdict.rows)
    curve_rows = [([verdict.rows[index] for index in indices], parameter) for indices, parameter in curves]
    paths = _CoefficientPaths(report, [(rows, name) for rows, name in curve_rows if rows[0]["nonzero"] is not None])
    extra_drawers = [*paths.drawers, *_list_classifier_drawers(report, verdict)]
    extra_drawers += list_explanation_drawers(report, verdict.selection_metric)
    if ungrouped_indices:
        curves.append((ungrouped_indices, _POSITION))
    panels = common.create_panels(figure, len(curves) + len(extra_drawers), (4, 3.7))
    score_panels, extra_panels = panels[: len(curves)], panels[len(curves) :]
    for axes, (indices, parameter) in zip(score_panels, curves, strict=True):
        if axes is not panels[0]:
            axes.sharey(panels[0])
        _draw_scores(axes, report, verdict, indices, parameter)
    score_curves = [
        [rows[index]["estimate"] for index in indices]
        for rows in group_by_method(report, verdict.selection_metric.name).values()
        for indices, _ in curves
    ]
    common.clip_outliers(score_panels, score_curves, verdict.selection_metric.sign)
    _draw_baseline(score_panels, verdict.pick["selection_baseline"])
    for axes, draw_panel in zip(extra_panels, extra_drawers, strict=True):
        draw_panel(axes)
    figure.suptitle(common.wrap_text(f"Predicting {describe_variables(report.settings)}"))
    common.add_legend(figure)
    paths.add_legend(figure)


def _group_into_curves(rows: list[Row]) -> tuple[list[tuple[list[int], str]], list[int]]:
    """Return each curve as (sorted candidate indices, parameter), and the indices of the candidates on no curve."""
    parameters = {model: find_path_parameter(model_rows) for model, model_rows in group_rows(rows, "model").items()}
    groups: dict[tuple[str, str], list[int]] = {}
    for index, row in enumerate(rows):
        if parameter := parameters[row["model"]]:
            groups.setdefault((format_candidate_name(row, omitted_parameter=parameter), parameter), []).append(index)
    curves = [
        (sorted(indices, key=lambda index: rows[index][name], reverse=TUNING_PARAMETERS[name].larger_is_simpler), name)
        for (_, name), indices in groups.items()
    ]
    if len(curves) > _MAX_CURVE_PANELS:
        curves.sort(key=lambda curve: not any(rows[index]["pick"] for index in curve[0]))
    return curves[:_MAX_CURVE_PANELS], [index for index, row in enumerate(rows) if not parameters[row["model"]]]


def _draw_scores(axes: Axes, report: Report, verdict: ValidationVerdict, indices: list[int], parameter: str) -> None:
    """Draw each method's score in the deciding metric, for the candidates at `indices`."""
    rows_by_method, settings = group_by_method(report, verdict.selection_metric.name), report.settings
    line_style: dict[str, Any] = {"linestyle": "None"} if parameter == _POSITION else {}
    for method, all_rows in rows_by_method.items():
        rows: list[Row] = [all_rows[index] | {_POSITION: position} for position, index in enumerate(indices)]
        name, style = format_method_name(method, settings["folds"]), common.METHOD_STYLES[method] | line_style
        is_deciding = method == verdict.method
        axes.plot(
            *common.get_points(rows, "estimate", parameter),
            label=f"{name} ± 1 SE" if is_deciding else name,
            markersize=4 if len(rows) <= _MAX_ERROR_BARS else 0,
            zorder=4,
            **style,
        )
        if len(verdict.rows) > 1:
            common.mark_candidates(axes, rows, "best", "estimate", "best", parameter)
        if is_deciding:
            _draw_uncertainty(axes, rows, parameter, settings, verdict, style["color"])
            if len(rows_by_method) > 1 and verdict.metric is verdict.selection_metric:
                training_style = common.METHOD_STYLES["train"] | line_style
                axes.plot(*common.get_points(rows, "train", parameter), label="training", **training_style)
    metric_name = verdict.selection_metric.display_name
    axes.set_ylabel(metric_name[0].upper() + metric_name[1:])
    if parameter == _POSITION:
        names = [common.wrap_text(verdict.namer.format_name(row, quote_formula=False), 24) for row in rows]
        tick_style: dict[str, Any] = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > 40 else {}
        axes.set_xticks(range(len(rows)), names, **tick_style)
        title = "" if verdict.namer.has_multiple_models else common.wrap_text(rows[0]["model"], 35)
        axes.set(xlim=(-0.5, len(rows) - 0.5), xlabel="Model", title=title)
    else:
        common.set_parameter_axis(axes, rows, parameter)
        axes.set_title(common.wrap_text(format_candidate_name(rows[0], omitted_parameter=parameter), 35))


def _draw_uncertainty(
    axes: Axes, rows: list[Row], parameter: str, settings: Row, verdict: ValidationVerdict, color: str
) -> None:
    """Draw the deciding method's standard errors, its pick, and any confidence intervals and repeats."""
    x, estimates = common.get_points(rows, "estimate", parameter)
    _, se = common.get_points(rows, "se", parameter)
    losses = verdict.selection_metric.sign * estimates
    if np.isfinite(losses).any():
        se[losses > find_outlier_cutoff(losses[np.isfinite(losses)])] = np.nan
    if len(rows) > _MAX_ERROR_BARS:
        axes.fill_between(x, estimates - se, estimates + se, color=color, alpha=0.2, linewidth=0)
    else:
        axes.errorbar(x, estimates, se, fmt="none", color=color, capsize=3, alpha=0.7)
    if len(verdict.rows) > 1:
        common.mark_candidates(axes, rows, "pick", "estimate", "pick", parameter)
    if verdict.metric is not verdict.selection_metric:
        return  # the intervals and repeats are those of the error rate
    if settings["interval"]:
        low, high = (common.get_points(rows, key, parameter)[1] for key in ("ci_low", "ci_high"))
        name = f"{format_percent(settings['level'])} interval"
        axes.vlines(x, low, high, color=common.SKY_BLUE, alpha=0.35, linewidth=8, label=name)
    if settings["repeats"] > 1 and settings["holdout" if verdict.method == "kfold" else "folds"] is None:
        scores = np.array([row["repeats"] or [np.nan] * settings["repeats"] for row in rows])[:, :_MAX_REPEAT_CURVES]
        style: dict[str, Any] = {"marker": "_", "linestyle": "None"} if parameter == _POSITION else {}
        axes.plot(x, scores, color=common.SKY_BLUE, linewidth=0.8, alpha=0.8, label="each repeat", **style)


def _draw_baseline(panels: list[Axes], baseline: float | None) -> None:
    """Draw the baseline's score as a line. If that would compress the curves, only the legend gives it."""
    if baseline is None:
        return
    low, high = panels[0].get_ylim()
    is_near, name = low - (high - low) < baseline < high + (high - low), f"baseline, {baseline:.4g}"
    for axes in panels:
        if is_near:
            axes.axhline(baseline, color="black", linestyle=":", linewidth=1, label=name)
        else:
            axes.plot([], [], linestyle="None", label=name)


class _CoefficientPaths:
    """A panel of coefficients for each path, given as (sorted rows, parameter). A column has one color in all."""

    def __init__(self, report: Report, paths: Sequence[tuple[Sequence[Row], str]]) -> None:
        coefficients = [list(map(report.get_standardized_coefficients, rows)) for rows, _ in paths]
        self.drawers: list[_PanelDrawer] = [
            partial(self._draw_path, rows, parameter, fits)
            for (rows, parameter), fits in zip(paths, coefficients, strict=True)
        ]
        max_magnitudes: dict[str, float] = {}
        for name, value in (item for fits in coefficients for fit in fits for item in fit.items()):
            if value:
                max_magnitudes[name] = max(max_magnitudes.get(name, 0), abs(value))
        pick = next((report.get_standardized_coefficients(row) for rows, _ in paths for row in rows if row["pick"]), {})
        # The columns with the largest coefficients in the pick, or else anywhere on the paths, are named.
        self.names = sorted(max_magnitudes, key=lambda name: (-abs(pick.get(name, 0)), -max_magnitudes[name]))
        self.colors = dict(zip(self.names, _NAMED_PATH_COLORS, strict=False))

    def add_legend(self, figure: Figure) -> None:
        """Widen the figure for a legend of the named columns, if there are any."""
        if self.colors:
            lines = [Line2D([], [], color=color) for color in self.colors.values()]
            names = [common.wrap_text(name, 20) for name in self.colors]
            figure.set_figwidth(figure.get_figwidth() + _PATH_LEGEND_INCHES)
            figure.legend(lines, names, title="Columns", fontsize="small", loc="outside right center")

    def _draw_path(self, rows: Sequence[Row], parameter: str, fits: Sequence[dict[str, float]], axes: Axes) -> None:
        common.set_parameter_axis(axes, rows, parameter)
        title = f"Coefficients of {format_candidate_name(rows[0], omitted_parameter=parameter)}"
        axes.set(ylabel="Coefficient × its column's SD", title=common.wrap_text(title, 35))
        fit_by_value = {row[parameter]: fit for row, fit in zip(rows, fits, strict=True) if fit}
        nonzero_names = (name for name in self.names if any(fit.get(name) for fit in fit_by_value.values()))
        for name in islice(nonzero_names, _MAX_PATH_LINES):
            style = {"color": self.colors[name], "zorder": 3} if name in self.colors else _UNNAMED_PATH_STYLE
            axes.plot(list(fit_by_value), [fit[name] for fit in fit_by_value.values()], **style)
        for row in rows:
            if row["pick"]:
                axes.axvline(row[parameter], color="black", linestyle="--", linewidth=0.8)


def _list_classifier_drawers(report: Report, verdict: ValidationVerdict) -> list[_PanelDrawer]:
    """Return the ROC and calibration panels, if the pick is a binary classifier that gives probabilities."""
    if not len(report.samples) or not len(report.samples[0]) or np.isnan(report.samples[0]).any():
        return []
    log_odds, observed, folds, weights = report.samples  # each of shape (sampled rows,)
    name = verdict.namer.format_name(verdict.pick)
    roc = partial(_draw_roc_curves, name, log_odds, observed, folds)
    calibration = partial(_draw_calibration_curve, name, log_odds, observed, weights)
    return [roc, calibration] if len(_find_folds_with_both_classes(observed, folds)) else [calibration]


def _find_folds_with_both_classes(observed: Array, folds: Array) -> Array:
    return np.intersect1d(folds[observed == 0], folds[observed == 1])


def _draw_roc_curves(name: str, log_odds: Array, observed: Array, folds: Array, axes: Axes) -> None:
    """Draw a curve for each fold and their mean, since scores from different fits can't be ranked together."""
    grid, curves = np.linspace(0, 1, 201), []
    for fold in _find_folds_with_both_classes(observed, folds):
        in_fold = folds == fold
        false_positives, true_positives = count_above_thresholds(log_odds[in_fold], observed[in_fold])
        curves.append(np.interp(grid, false_positives / false_positives[-1], true_positives / true_positives[-1]))
    if 1 < len(curves) <= _MAX_ROC_CURVES:
        axes.plot(grid, np.transpose(curves), color=common.SKY_BLUE, linewidth=0.7, alpha=0.7, label="each fold")
    axes.plot([0, *grid], [0, *np.mean(curves, axis=0)], color=common.BLUE)
    axes.plot([0, 1], [0, 1], color="black", linestyle=":", linewidth=1)
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", title=common.wrap_text(f"ROC of {name}", 35))


def _draw_calibration_curve(name: str, log_odds: Array, observed: Array, weights: Array, axes: Axes) -> None:
    """`weights` undo the subsampling of a large class."""
    mean_predicted, mean_observed, se = compute_calibration_bins(1 / (1 + np.exp(-log_odds)), observed, weights)
    axes.errorbar(mean_predicted, mean_observed, se, color=common.BLUE, marker="o", markersize=4)
    axes.plot([0, 1], [0, 1], color="black", linestyle=":", linewidth=1)
    title = common.wrap_text(f"Calibration of {name}", 35)
    axes.set(xlabel="Predicted probability", ylabel="Observed proportion ± 1 SE", title=title)
