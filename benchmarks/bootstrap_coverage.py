"""Measure the coverage and width of the default 95% interval, and of BCa or the t interval for comparison.

With no arguments it rewrites its tables in docs/coverage.md. Arguments select the cases whose title contains one of
them.
"""

import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from coverage_cases import CASES, FINDINGS
from publish import publish_table
from scipy import stats

import resample_cli as rs
from resample_cli.errors import DataError

REPLICATES = 999
NO_INTERVAL = (np.nan, np.nan)


def compute_interval(case, columns, seed, ci):
    """Return the bounds of our interval by the method `ci`, and the name of the method that was used."""
    try:
        result = rs.bootstrap(
            columns, **{name: name for name in columns}, **(case.options or {}), ci=ci, replicates=REPLICATES, seed=seed
        )
    except DataError:
        return NO_INTERVAL, None
    result_row = result.to_dict()["results"][-1]
    if result_row["ci_method"] is None:
        return NO_INTERVAL, None
    low, high = result_row["ci_low"], result_row["ci_high"]
    return (-np.inf if low is None else low, np.inf if high is None else high), result_row["ci_method"]


def compute_reference_interval(case, columns, seed):
    """Return the bounds of the interval that ours is compared with, and its name."""
    x, y = columns["x"], columns.get("y")
    samples = [x[columns["diff"] == arm] for arm in "ab"] if "diff" in columns else [x] if y is None else [x, y]
    if case.scipy_statistic:
        result = stats.bootstrap(samples, case.scipy_statistic, paired=y is not None, n_resamples=REPLICATES, rng=seed)
        return result.confidence_interval, "SciPy's BCa"
    if not case.compare_with_t:
        return compute_interval(case, columns, seed, "bca")[0], "`--ci bca`"
    if y is not None:
        fit = stats.linregress(x, y)
        return stats.t.interval(0.95, len(x) - 2, fit.slope, fit.stderr), "t"
    test = stats.ttest_ind(*reversed(samples)) if "diff" in columns else stats.ttest_1samp(x, 0)
    return test.confidence_interval(), "t"


def format_coverage_and_width(intervals, true_value):
    """Return the cells for the coverage and the median width, over the data sets that get an interval."""
    low, high = np.array([bounds for bounds in intervals if not np.isnan(bounds).any()]).reshape(-1, 2).T
    if not len(low):
        return ["no interval", ""]
    missing_rate = 1 - len(low) / len(intervals)
    coverage = f"{np.mean((low <= true_value) & (true_value <= high)):.1%}" + f" ({missing_rate:.0%} none)" * (
        missing_rate >= 0.005
    )
    width = np.median(high - low)
    return [coverage, f"{width:#.3g}" if np.isfinite(width) else "unbounded"]


def measure_coverage(index):
    """Return the cells of `CASES[index]`. It takes an index because a case's lambdas can't be pickled."""
    warnings.simplefilter("ignore")  # SciPy's, where BCa is undefined
    case = CASES[index]
    default_results, reference_results = [], []
    for seed in range(case.dataset_count):
        columns = case.draw(np.random.default_rng([1, seed]))
        default_results.append(compute_interval(case, columns, seed, "auto"))
        reference_results.append(compute_reference_interval(case, columns, seed))
    (intervals, methods), (reference_intervals, names) = (
        zip(*default_results, strict=True),
        zip(*reference_results, strict=True),
    )
    [(method, _)] = Counter(methods).most_common(1)
    default_cells, reference_cells = (
        format_coverage_and_width(bounds, case.true_value) for bounds in (intervals, reference_intervals)
    )
    return [case.title, f"`{method}`" if method else "", *default_cells, names[0], *reference_cells]


def measure_findings(index):
    """Return the cells of one case: how often a run has a finding, and how often `permute` alone has a strong one."""
    case, findings, contradictions = FINDINGS[index], [], []
    for seed in range(case.dataset_count):
        columns = case.draw(np.random.default_rng([1, seed]))
        options = {name: name for name in columns if name in ("x", "diff", "by", "stratify")} | (case.options or {})
        rows = rs.bootstrap(columns, **options, replicates=REPLICATES, seed=seed).to_dict()["results"]
        findings.append(any(measure_coverage["p_adjusted"] <= 0.05 for measure_coverage in rows))
        if case.true_value and not findings[-1]:
            [test] = rs.permute(columns, **options, replicates=REPLICATES, seed=seed).to_dict()["results"]
            contradictions.append(test["p_value"] is not None and test["p_value"] <= 0.01)
    return [
        case.title,
        f"{np.mean(findings):.1%}",
        f"{sum(contradictions) / case.dataset_count:.1%}" if case.true_value else "",
    ]


def select_cases(cases, patterns):
    """Return the indices of the cases whose title contains one of `patterns`, or all if there are none."""
    return [
        index for index, case in enumerate(cases) if not patterns or any(pattern in case.title for pattern in patterns)
    ]


if __name__ == "__main__":
    patterns = sys.argv[1:]
    page = None if patterns else "coverage.md"
    header = ["statistic and data", "`auto` takes", "covers", "width", "beside", "covers", "width"]
    findings_header = ["data", "a finding", "none, but `permute` gives p ≤ 0.01"]
    with ProcessPoolExecutor() as pool:
        publish_table(page, "bootstrap", header, pool.map(measure_coverage, select_cases(CASES, patterns)))
        publish_table(page, "findings", findings_header, pool.map(measure_findings, select_cases(FINDINGS, patterns)))
