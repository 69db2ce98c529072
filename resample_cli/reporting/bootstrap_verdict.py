"""The sentences that conclude a bootstrap's terminal output."""

from collections.abc import Sequence

from resample_cli.engine.bootstrap.notes import HETEROGENEITY_NOTE, STANDARDIZED_NOTE
from resample_cli.errors import format_list
from resample_cli.reporting.estimates import (
    describe_estimand,
    describe_group,
    describe_p_value,
    describe_statistic,
    drop_intercepts,
    format_ratio,
    format_result_value,
    format_short_names,
    get_interval_bounds,
    is_quantile,
    is_significant,
    needs_more_replicates,
)
from resample_cli.reporting.formatting import format_percent
from resample_cli.reporting.report import Report, Row, group_rows
from resample_cli.tuning import TUNING_PARAMETERS

_MAX_NAMED_RESULTS = 4  # in one sentence
_MAX_UNMENTIONED_PROPORTION = 0.05  # of rows dropped for a missing value
_CLAUSES = {
    "positive": "the {} is clearly above zero",
    "negative": "the {} is clearly below zero",
    "zero": "the {} is exactly zero",
    "tied": "tied values make the {} zero",
    "censored": "a larger -B is needed to decide",
    "undecided": "the data can't tell the sign",
    "missing": "there is no interval",
}


def summarize_bootstrap(report: Report) -> str:
    """Return a paragraph that states the results, followed by any caveat on their interpretation."""
    settings, sentences = report.settings, [_summarize_results(report)]
    if settings["relative"] and any((row["arms"][0]["estimate"] or 0) < 0 for row in report.results):
        sentences.append("Where the baseline is negative, a change below zero means that the arm is higher.")
    if any(map(_is_tied_quantile, report.results)):
        sentences.append("Tied values can make quantiles equal in arms that differ, so compare the means too.")
    if settings["within_strata"]:
        sentences += filter(None, [_describe_strata(report), _describe_heterogeneity(report)])
    elif settings["diff"] and settings["stratify"] not in (None, settings["diff"]) and not settings["paired"]:
        sentences.append(f"Each stratum of {settings['stratify']} lies in one arm, so the arms are compared as wholes.")
    incomplete_count, row_count = report.data.get("incomplete", 0), report.data["rows"]
    if incomplete_count > _MAX_UNMENTIONED_PROPORTION * row_count:
        sentences.append(
            f"Missing values cost {incomplete_count:,} of {row_count:,} rows, so the coefficients describe only the "
            "complete rows, which may differ from the others."
        )
    return " ".join(sentences)


def _describe_strata(report: Report) -> str:
    """Return what a contrast within strata estimates, and how a survey gets the contrast of whole domains."""
    settings, (first, *others) = report.settings, report.results
    sentence = f"The arms are compared within strata of {settings['stratify']}, weighted by size"
    standardized = [row for row in report.results if _is_standardized(row)]
    if len(standardized) == len(report.results):
        sentence = (
            f"Each arm is reweighted to the same mix of {settings['stratify']} and compared as a whole, which can hide "
            f"a difference within a stratum (--by {settings['stratify']} shows each)"
        )
    elif standardized:
        statistics = dict.fromkeys(
            describe_statistic(row, report) + describe_group(row, report) for row in standardized
        )
        names = format_list(statistics, _MAX_NAMED_RESULTS)
        sentence += f", but for the {names} each arm is reweighted to the same mix of strata and compared as a whole"
    if not others and first["unstratified_estimate"] is not None:
        sentence += f"; pooling the strata would give {format_result_value(first, 'unstratified_estimate', settings)}"
    if settings["weight_type"] != "sampling":
        return f"{sentence}."
    return (
        f"{sentence}. In a survey, the population's two groups differ by the pooled figure, not this one: for means, "
        f"get its interval with the outcome as --y and {settings['diff']} as --x."
    )


def _is_standardized(row: Row) -> bool:
    """Return whether `row` contrasts a statistic of the reweighted arms, which is no mean of the strata's contrasts."""
    return row["statistic"] in ("ratio", "coef") or STANDARDIZED_NOTE in (row["note"] or "")


def _describe_heterogeneity(report: Report) -> str | None:
    """Return a sentence on the results whose contrast varies between strata, if there are any."""
    rows = [row for row in report.results if HETEROGENEITY_NOTE in (row["note"] or "")]
    if not rows:
        return None
    names = "effect"
    if len(report.results) > 1:
        names = format_list((describe_estimand(row, report) for row in rows), _MAX_NAMED_RESULTS)
    return (
        f"The strata clearly differ in the {names}, so the overall figure need not hold in any one of them: "
        f"use --by {report.settings['stratify']} to see each."
    )


def _summarize_results(report: Report) -> str:
    """Choose the form of the summary: one result, a range over groups, several tests, or a list of intervals."""
    settings, all_rows = report.settings, drop_intercepts(report.results)
    rows = [row for row in all_rows if row["ci_method"]]
    if not rows:
        names = format_list((describe_estimand(row, report) for row in all_rows), _MAX_NAMED_RESULTS)
        return f"The data give no interval for the {names}."
    if len(all_rows) == 1:
        return _describe_single_result(rows[0], report)
    by_statistic = group_rows(rows, lambda row: (row["statistic"], row["term"], *map(row.get, TUNING_PARAMETERS)))
    max_statistics = 1 if "coef" in settings["stat"] else _MAX_NAMED_RESULTS
    if settings["by"] and not settings["diff"] and len(by_statistic) <= max_statistics:
        return " ".join(_describe_group_range(statistic_rows, report) for statistic_rows in by_statistic.values())
    if all(row["p_value"] is not None for row in rows):
        return _summarize_tests(all_rows, report)
    level = format_percent(settings["level"])
    if len(rows) > _MAX_NAMED_RESULTS:
        return (
            f"Each of the {len(rows):,} intervals is a {level} interval on its own, so some may miss their true value."
        )
    clauses = (f"the {describe_estimand(row, report)} is {_describe_interval(row, settings)}" for row in rows)
    return f"With {level} confidence in each, {format_list(clauses)}."


def _describe_interval(row: Row, settings: Row) -> str:
    low, high = format_result_value(row, "ci_low", settings), format_result_value(row, "ci_high", settings)
    if row["ci_low"] is None:
        return "unbounded" if row["ci_high"] is None else f"at most {high}"
    return f"at least {low}" if row["ci_high"] is None else f"from {low} to {high}"


def _describe_single_result(row: Row, report: Report) -> str:
    settings, name = report.settings, describe_estimand(row, report)
    level, interval = format_percent(settings["level"]), _describe_interval(row, settings)
    estimate = "has no finite estimate"
    if row["estimate"] is not None:
        estimate = f"is {format_result_value(row, 'estimate', settings)}"
    se = "" if row["se"] is None else f"a standard error of {format_result_value(row, 'se', settings)} and "
    unbounded_count = [row["ci_low"], row["ci_high"]].count(None)
    if unbounded_count == 2:
        return f"The {name} {estimate}, but the data can't bound it with {level} confidence."
    if unbounded_count == 0:
        sentence = f"The {name} {estimate}, with {se}a {level} confidence interval {interval}."
    else:
        sentence = (
            f"The {name} {estimate}. With {level} confidence it is {interval}; the data can't bound the other end."
        )
    if row["ratio"] is not None:
        ratio, low, high = (format_ratio(row, key) for key in ("ratio", "ratio_low", "ratio_high"))
        sentence = f"{sentence[:-1]} ({settings['ratio']} {ratio}, from {low} to {high})."
    if row["p_value"] is None or _is_tied_quantile(row):
        return sentence
    return f"{sentence} {_describe_sign(row, report)}"


def _describe_sign(row: Row, report: Report) -> str:
    """Return the sentence on the row's test against zero."""
    settings = report.settings
    if _is_exactly_zero(row):
        if row["arms"]:
            return f"The {describe_statistic(row, report)} is the same in both arms."
        return "It is exactly zero."
    p_value = describe_p_value(row["p_value"], settings["level"])
    if row["p_adjusted"] not in (None, row["p_value"]):
        p_value = f"adjusted {describe_p_value(row['p_adjusted'], settings['level'])}"
    if not is_significant(row, settings["level"]):
        return f"The data can't tell whether it is above or below zero ({p_value})."
    is_positive = get_interval_bounds(row)[0] > 0
    if not row["arms"]:
        return f"It is clearly {'above' if is_positive else 'below'} zero ({p_value})."
    baseline, treatment = row["arms"]
    is_higher = is_positive != (settings["relative"] and baseline["estimate"] < 0)
    direction = f"{'higher' if is_higher else 'lower'} in {treatment['label']} than in {baseline['label']}"
    return f"The {describe_statistic(row, report)} is clearly {direction} ({p_value})."


def _describe_group_range(rows: list[Row], report: Report) -> str:
    """Name the groups with the lowest and highest estimate of one statistic."""
    ranked = sorted((row for row in rows if row["estimate"] is not None), key=lambda row: row["estimate"])
    if len(ranked) < 2:
        return _describe_single_result((ranked or rows)[0], report)
    lowest, highest = (
        format_result_value(row, "estimate", report.settings) + describe_group(row, report)
        for row in (ranked[0], ranked[-1])
    )
    lower_bounds, upper_bounds = zip(*map(get_interval_bounds, rows), strict=True)
    caveat = "; the intervals all overlap" if max(lower_bounds) <= min(upper_bounds) else ""
    return f"The {describe_statistic(rows[0], report)} runs from {lowest} to {highest}{caveat}."


def _is_exactly_zero(row: Row) -> bool:
    return bool(row["ci_low"] == row["ci_high"] == 0)


def _is_tied_quantile(row: Row) -> bool:
    """Return whether `row` is a contrast of quantiles that is exactly zero, which takes tied values."""
    return bool(row["arms"]) and is_quantile(row) and _is_exactly_zero(row)


def _classify_result(row: Row, level: float) -> str:
    """Return the key of `_CLAUSES` that describes the result."""
    if not row["ci_method"]:
        return "missing"
    if _is_exactly_zero(row):
        return "tied" if _is_tied_quantile(row) else "zero"
    if is_significant(row, level):
        return "positive" if get_interval_bounds(row)[0] > 0 else "negative"
    return "censored" if needs_more_replicates(row, level) else "undecided"


def _summarize_tests(rows: Sequence[Row], report: Report) -> str:
    """Return one sentence on several tests against zero, which names a finding only by `p_adjusted`."""
    settings, names = report.settings, format_short_names(rows)
    if any(", " in name for name in names):
        names = [f"({name})" for name in names]
    names_by_outcome: dict[str, list[str]] = {outcome: [] for outcome in _CLAUSES}
    for row, name in zip(rows, names, strict=True):
        names_by_outcome[_classify_result(row, settings["level"])].append(name)
    noun = ("change" if settings["relative"] else "difference") if settings["diff"] else "estimate"
    clauses = [
        f"{_CLAUSES[outcome].format(noun)} for {format_list(outcome_names, _MAX_NAMED_RESULTS)}"
        for outcome, outcome_names in names_by_outcome.items()
        if outcome_names
    ]
    if len(names_by_outcome["undecided"]) == len(rows):
        clauses = [f"the data can't tell the sign of any {noun}"]
    test_count = sum(row["p_adjusted"] is not None for row in report.results)
    adjustment = f" and allowing for {test_count:,} tests" if test_count > 1 else ""
    return f"With {format_percent(settings['level'])} confidence{adjustment}, {'; '.join(clauses)}."
