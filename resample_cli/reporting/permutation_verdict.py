"""Format the results of permutation tests, and the sentences that conclude their terminal output."""

from resample_cli.engine.permutation.p_values import SIGNIFICANCE_LEVEL
from resample_cli.errors import format_count, format_list
from resample_cli.reporting.estimates import (
    describe_estimand,
    describe_group,
    describe_p_value,
    describe_statistic,
    format_p_value,
    is_quantile,
)
from resample_cli.reporting.formatting import format_at_scale
from resample_cli.reporting.report import Report, Row

_MAX_NAMED_RESULTS = 3  # in one sentence
_NULL_RESULT_CAVEAT = "Nor does a p-value rule one out: bootstrap gives the range that the data allow."
_SIGN_BY_ALTERNATIVE = {"two-sided": "", "greater": "positive ", "less": "negative "}


def list_tested_rows(report: Report) -> list[Row]:
    """Return the results that have a p-value. They correspond to `report.samples`, in order."""
    return [row for row in report.results if row["p_value"] is not None]


def format_test_p_value(p_value: float | None) -> str:
    """Format `p_value` with enough digits that rounding doesn't move it across the significance level."""
    return format_p_value(p_value, 1 - SIGNIFICANCE_LEVEL)


def describe_raw_p_value(row: Row) -> str:
    """Return a phrase such as 'p = 0.012'."""
    return describe_p_value(row["p_value"], 1 - SIGNIFICANCE_LEVEL)


def describe_adjusted_p_value(row: Row) -> str:
    """Return a phrase such as 'adjusted p = 0.036'."""
    return f"adjusted {describe_p_value(row['p_adjusted'], 1 - SIGNIFICANCE_LEVEL)}"


def get_effect_key(report: Report) -> str:
    """Return the result field that holds the tested effect. `estimate` pools any strata and may be confounded."""
    return "within_strata" if report.settings["stratify"] else "estimate"


def format_effect(row: Row, value: float | None) -> str:
    """Format an effect or an arm's estimate, with enough digits to show the effect in `row`."""
    arm_magnitudes = [abs(arm["estimate"] or 0) for arm in row["arms"] or ()]
    scale = max(abs(row["within_strata"] or row["estimate"] or 0), max(arm_magnitudes, default=0) / 1e6)
    if value is not None and scale and 1e4 * scale <= abs(value) < 1e15:
        return f"{value:.9g}"
    return format_at_scale(value, scale or None, 3)


def get_tail_boundaries(row: Row, report: Report) -> list[float]:
    """Return the observed test statistic and, for a two-sided test, its negation; nothing if it is infinite."""
    value = row["test_value"]
    if value is None:
        return []
    return [value, -value] if report.settings["alternative"] == "two-sided" else [value]


def summarize_permutation_tests(report: Report) -> str:
    """Return a paragraph that states which effects are significant."""
    rows, settings = list_tested_rows(report), report.settings
    effect = f"a {_SIGN_BY_ALTERNATIVE[settings['alternative']]}{'difference' if settings['diff'] else 'correlation'}"
    if all(row["least_p_value"] > SIGNIFICANCE_LEVEL for row in rows):
        subject = "This test could not" if len(rows) == 1 else "None of these tests could"
        return f"{subject} have reached p = {SIGNIFICANCE_LEVEL}, which leaves open whether there is {effect}."
    if len(rows) == 1:
        return _describe_single_test(rows[0], report, effect)
    return _describe_multiple_tests(rows, report, effect)


def _describe_single_test(row: Row, report: Report, effect: str) -> str:
    p_value, name = describe_raw_p_value(row), describe_estimand(row, report)
    if row["p_value"] <= SIGNIFICANCE_LEVEL:
        reversal = _describe_sign_reversal([row], report)
        return f"There is clear evidence that {_describe_finding(row, report)} ({p_value}).{reversal}"
    evidence = f"clear evidence of {effect}{_describe_strata(report)} ({p_value})"
    conclusion = f"{evidence}. {_NULL_RESULT_CAVEAT}"
    if (value := row[get_effect_key(report)]) is None:
        return f"For the {name}, there is no {conclusion}"
    qualifier = " within strata" if report.settings["stratify"] else ""
    if qualifier and value and is_quantile(row) and row["test_value"] == 0:
        return (
            f"The {name} averages {format_effect(row, value)} over the strata, but the test doesn't "
            f"assess that figure. It counts rows above the pooled quantile, and finds no {evidence}. "
            f"Tied values can hide a difference from it: use --by {report.settings['stratify']} to test each stratum."
        )
    return f"The {name} is {format_effect(row, value)}{qualifier}. That is not {conclusion}"


def _describe_multiple_tests(rows: list[Row], report: Report, effect: str) -> str:
    prefix, ranked = f"Allowing for {len(rows):,} tests", sorted(rows, key=lambda row: row["p_adjusted"])
    significant = [row for row in ranked if row["p_adjusted"] <= SIGNIFICANCE_LEVEL]
    if not significant:
        return (
            f"{prefix}, none gives clear evidence of {effect}{_describe_strata(report)} "
            f"(at best, {describe_adjusted_p_value(ranked[0])}). {_NULL_RESULT_CAVEAT}"
        )
    findings = format_list(
        f"{_describe_finding(row, report)} ({describe_adjusted_p_value(row)})"
        for row in significant[:_MAX_NAMED_RESULTS]
    )
    sentences = [f"{prefix}, there is clear evidence that {findings}.{_describe_sign_reversal(significant, report)}"]
    if len(significant) > _MAX_NAMED_RESULTS:
        sentences.append(f"It is clear for {format_count(len(significant) - _MAX_NAMED_RESULTS, 'more result')} too.")
    if len(significant) < len(rows):
        sentences.append(f"Elsewhere {effect} is unproven, not ruled out.")
    return " ".join(sentences)


def _is_positive(row: Row, report: Report) -> bool:
    """Return the direction of the test, which within strata may differ from that of the pooled estimate."""
    alternative = report.settings["alternative"]
    signed_effect = row["test_value"] or row["within_strata"] or row["estimate"]  # an infinite value is None
    return bool(signed_effect > 0 if alternative == "two-sided" else alternative == "greater")


def _describe_sign_reversal(rows: list[Row], report: Report) -> str:
    """Warn of Simpson's paradox: a pooled estimate whose sign is opposite to the effect within strata."""
    reversed_rows = [row for row in rows if row["estimate"] and (row["estimate"] > 0) != _is_positive(row, report)]
    if not reversed_rows or not report.settings["stratify"]:
        return ""
    name = describe_estimand(reversed_rows[0], report)
    return f" Pooling the strata reverses the sign of the {name}, so the pooled value misleads."


def _describe_finding(row: Row, report: Report) -> str:
    is_positive = _is_positive(row, report)
    direction = "above zero" if is_positive else "below zero"
    if row["arms"]:
        baseline, treatment = (arm["label"] for arm in row["arms"])
        direction = f"{'higher' if is_positive else 'lower'} for {treatment} than for {baseline}"
    subject = describe_statistic(row, report) + describe_group(row, report)
    return f"the {subject} is {direction}{_describe_strata(report)}"


def _describe_strata(report: Report) -> str:
    return f" within strata of {report.settings['stratify']}" if report.settings["stratify"] else ""
