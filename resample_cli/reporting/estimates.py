"""Name and format the result rows of bootstrap and permute, and lay their intervals out on an axis."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from resample_cli.engine.statistics.registry import STATISTICS
from resample_cli.reporting.candidates import has_multiple_values
from resample_cli.reporting.formatting import format_to_precision
from resample_cli.reporting.report import Report, Row, group_rows
from resample_cli.tuning import TUNING_PARAMETERS

INTERVAL_METHOD_NAMES = {  # the others are displayed as in the JSON
    "bca": "BCa",
    "expanded-bca": "expanded BCa",
    "expanded-percentile": "expanded percentile",
    "jackknife": "jackknife t",
    "profile": "profile likelihood",
    "log-mover": "log-scale MOVER",
    "mover": "MOVER",
    "fieller": "Fieller",
    "korn-graubard": "Korn-Graubard",
    "woodruff": "Woodruff",
}
_STATISTIC_TEMPLATES = {
    "coef": "coefficient of {x}",
    "sd": "standard deviation of {x}",
    "var": "variance of {x}",
    "cor": "correlation of {x} and {y}",
    "cov": "covariance of {x} and {y}",
    "ratio": "ratio {x}",
    "alpha": "alpha of {x} against {y}",
}
_KEY_FIELDS = ("group", "statistic", *TUNING_PARAMETERS, "formula", "term", "contrast")
_CLASS_SUFFIX = r"( \(.* vs .*\))?"  # of a multinomial model's terms
_MAX_DISTANCE_TO_ZERO = 2  # in axis lengths; extending the axis further would compress the intervals


def is_intercept(row: Row) -> bool:
    """Return whether the row is a regression's intercept, of any class."""
    return row["statistic"] == "coef" and bool(re.fullmatch("intercept" + _CLASS_SUFFIX, row["term"]))


def is_quantile(row: Row) -> bool:
    """Return whether the row's statistic is the median or another quantile."""
    return bool(row["statistic"] == "median" or row["statistic"].startswith("quantile:"))


def drop_intercepts(rows: Sequence[Row]) -> Sequence[Row]:
    """Return the rows that are not intercepts, or all rows if there is nothing else."""
    return [row for row in rows if not is_intercept(row)] or rows


def find_varying_keys(rows: Sequence[Row], keys: Sequence[str] = _KEY_FIELDS) -> list[str]:
    """Return those of `keys` whose values differ between the rows."""
    return [key for key in keys if has_multiple_values(rows, key)]


def describe_statistic(row: Row, report: Report) -> str:
    """Name what is computed, without its group or arms, as in 'mean of score'."""
    statistic, term = row["statistic"], row["term"]
    is_builtin = statistic in STATISTICS or is_quantile(row)
    template = _STATISTIC_TEMPLATES.get(statistic, "{statistic} of {x}" if is_builtin else "value of {x}")
    name = term if is_intercept(row) else template.format(statistic=statistic, x=term, y=report.settings["y"])
    for parameter in find_varying_keys(report.results, list(TUNING_PARAMETERS)):
        name += "" if row[parameter] is None else f" ({_format_key_value(row, parameter)})"
    if find_varying_keys(report.results, ["formula"]):
        name += f" (in {row['formula']})"
    return str(name)


def describe_group(row: Row, report: Report) -> str:
    """Return a suffix such as ' where origin is 1' for a run with --by, and otherwise ''."""
    return "" if row["group"] is None else f" where {report.settings['by']} is {row['group']}"


def describe_estimand(row: Row, report: Report) -> str:
    """Name what the row estimates, with its group and its contrast of arms."""
    name = describe_statistic(row, report) + describe_group(row, report)
    if not row["arms"]:
        return name
    baseline, treatment = (arm["label"] for arm in row["arms"])
    if report.settings.get("relative"):
        return f"relative change in the {name} ({treatment} against {baseline})"
    return f"difference in the {name} ({treatment} minus {baseline})"


def format_short_names(rows: Sequence[Row]) -> list[str]:
    """Return a name for each row, made of the fields that distinguish it from the others."""
    keys = find_varying_keys(rows) or ["contrast" if rows[0]["contrast"] else "term"]
    return [", ".join(_format_key_value(row, key) for key in keys if row[key] is not None) for row in rows]


def format_term(row: Row) -> str:
    """Return a coefficient's term, with its reference level or its unit if it has one."""
    if row.get("reference"):
        return f"{row['term']} vs {row['reference']}"
    return f"{row['term']} ({row['unit']})" if row.get("unit") else cast(str, row["term"])


def add_reference_levels(report: Report) -> Report:
    """Return a copy in which a term names its unit, and its reference level if its group lacks the first level."""
    rows = [row | {"term": format_term(row)} for row in report.results]
    return replace(report, results=rows)


def _is_location(row: Row) -> bool:
    return row["statistic"] == "mean" or is_quantile(row)


def _format_key_value(row: Row, key: str) -> str:
    return f"{TUNING_PARAMETERS[key].heading} {row[key]}" if key in TUNING_PARAMETERS else str(row[key])


def get_interval_bounds(row: Row) -> tuple[float, float]:
    """Return the bounds of a row that has an interval, with infinity where it is unbounded."""
    return -math.inf if row["ci_low"] is None else row["ci_low"], math.inf if row["ci_high"] is None else row["ci_high"]


def get_precision(row: Row) -> float | None:
    """Return the scale to round the row's values by: its standard error, or else a value of similar magnitude."""
    values = [row[key] for key in ("estimate", "ci_low", "ci_high") if row[key] is not None] or [0]
    return row["se"] or (max(values) - min(values)) / 4 or (None if row["se"] == 0 else abs(values[0]) / 10)


def format_result_value(row: Row, key: str, settings: Row) -> str:
    """Format the field `key` to the row's precision, as a percentage if the contrast is relative."""
    value, scale = row[key], get_precision(row)
    if value is None and row["ci_method"] and key in ("ci_low", "ci_high"):
        return "-inf" if key == "ci_low" else "inf"
    if value is not None and settings["relative"]:
        return format_to_precision(100 * value, scale and 100 * scale) + "%"
    return format_to_precision(value, scale)


def format_ratio(row: Row, key: str) -> str:
    """Format an odds or rate ratio: `key` is "ratio", "ratio_low" or "ratio_high". An intercept has none."""
    if is_intercept(row) or not row["ci_method"]:
        return ""
    if (value := row[key]) is None:
        return "-" if key == "ratio" and row["estimate"] is None else "inf"
    scale = get_precision(row)
    if value and scale and 1e-3 < value < 1e6:
        return format_to_precision(value, 10 * min(scale, 0.5) * value)
    return f"{value:.2g}"


def format_p_value(p_value: float | None, level: float) -> str:
    """Format `p_value` with enough digits that rounding doesn't move it across 1 − `level`."""
    if p_value is None:
        return "-"
    if p_value < min(0.001, 1 - level):
        return "<0.001" if level <= 0.999 else f"{p_value:.1e}"
    alpha = round(1 - level, 12)
    texts = (f"{p_value:.{digits}f}" for digits in range(3, 20))
    return next(text for text in texts if (float(text) < alpha) == (p_value < alpha))


def describe_p_value(p_value: float, level: float) -> str:
    """Return a phrase such as 'p = 0.012' or 'p < 0.001'."""
    text = format_p_value(p_value, level)
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


def is_significant(row: Row, level: float) -> bool:
    """Return whether the result differs from zero at `level`, allowing for the run's other tests."""
    p_value = row["p_value"] if row["p_adjusted"] is None else row["p_adjusted"]
    low, high = get_interval_bounds(row)
    return (low > 0 or high < 0) and p_value <= round(1 - level, 12)


def needs_more_replicates(row: Row, level: float) -> bool:
    """Return whether the result may be insignificant only because its p-value stops at 2/(B + 1)."""
    return bool(row["p_censored"]) and not is_significant(row, level)


def has_multiple_tests(rows: Sequence[Row]) -> bool:
    """Return whether `p_adjusted` allows for more than one test, and so is worth a column."""
    return sum(row["p_adjusted"] is not None for row in rows) > 1


def uses_forest_plot(report: Report) -> bool:
    """Return whether the results are meant to be compared, with one another or with zero, on a shared axis."""
    is_comparison = report.settings["by"] or "coef" in report.settings["stat"]
    return bool(report.settings["diff"] or (is_comparison and any(len(rows) > 1 for rows in group_by_unit(report))))


def group_by_unit(report: Report) -> list[list[Row]]:
    """Group the rows that have an interval by their unit of measurement. Each group can share an axis."""
    rows = [row for row in report.results if row["ci_method"]]
    return list(group_rows(drop_intercepts(rows), lambda row: _get_unit_key(row, report.settings)).values())


def _get_unit_key(row: Row, settings: Row) -> tuple[str, ...]:
    statistic, term = row["statistic"], row["term"]
    if settings["relative"]:
        return ()
    if statistic in ("cor", "alpha"):
        return (statistic,)
    if statistic == "coef":
        name = re.sub(_CLASS_SUFFIX + "$", "", term)
        if name in settings["x"]:
            return statistic, name
        # A dummy variable has no unit, so an interaction has the unit of its other factors.
        return statistic, *(factor for factor in name.split(":") if not factor.endswith("]"))
    return ("column" if _is_location(row) or statistic == "sd" else statistic, term)


def compute_axis_limits(rows: Sequence[Row]) -> tuple[float, float]:
    """Return the limits of a forest plot. They include zero if the rows are tested against it, or lie near it."""
    values = [row[key] for row in rows for key in ("estimate", "ci_low", "ci_high") if row[key] is not None] or [0]
    low, high = min(values), max(values)
    if rows[0]["p_value"] is not None or max(low, -high) <= _MAX_DISTANCE_TO_ZERO * (high - low):
        low, high = min(low, 0), max(high, 0)
    arrow_length = (high - low) / 4  # for an unbounded interval
    if any(row["ci_low"] is None for row in rows):
        low -= arrow_length
    if any(row["ci_high"] is None for row in rows):
        high += arrow_length
    margin = abs(low) or 1
    return (low, high) if low < high else (low - margin, high + margin)


def format_axis_title(rows: Sequence[Row], report: Report) -> str:
    """Return the title of the forest plot of `rows`."""
    settings = report.settings
    name = describe_statistic(rows[0], report)
    if find_varying_keys(rows, ["statistic", *TUNING_PARAMETERS, "formula", "term"]):
        name = "coefficients" if all(row["statistic"] == "coef" for row in rows) else "estimates"
    if settings["diff"]:
        name = f"{'relative change' if settings['relative'] else 'difference'} in the {name}"
    return name[:1].upper() + name[1:] + (f", by {settings['by']}" if settings["by"] else "")
