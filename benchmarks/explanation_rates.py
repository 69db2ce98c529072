"""Measure the size, power and coverage of --importance, and the verdicts of --learning-curve."""

import numpy as np
from publish import publish_table
from scipy.signal import lfilter
from validation_coverage import simulate_datasets

import resample_cli as rs

DATASET_COUNT = 200
EFFECTS = np.array([1, 0.3, 0, 0, 0, 0])
IMPORTANCE_CASES = {
    "200 rows": {},
    "200 rows, `validate`": {"command": rs.validate},
    "200 rows, `knn`": {"model": "knn"},
    "400 rows, two classes": {"row_count": 400, "has_classes": True},
    "60 groups of 5 rows": {"row_count": 300, "dependence": "group"},
    "400 times, AR(0.7)": {"row_count": 400, "dependence": "time"},
}
TREND_CASES = {"200 rows, 40 columns": (200, 40), "200 rows, 5 columns": (200, 5), "5,000 rows, 5 columns": (5000, 5)}
VERDICTS = ("falling", "flat", "rising", "unclear")


def check_importance(rng, seed, case):
    """Return whether any noise column, the weak one and the strong one are important, and whether 2 is covered."""
    options = dict(IMPORTANCE_CASES[case])
    command, row_count = options.pop("command", rs.kfold), options.pop("row_count", 200)
    values, dependence = rng.normal(size=(len(EFFECTS) + 1, row_count)), options.pop("dependence", None)
    if dependence == "group":
        options["group"] = groups = np.arange(row_count) // 5
        values = 0.6 * values + 0.8 * rng.normal(size=values.shape)[:, groups]
    elif dependence == "time":
        options["time"], values = np.arange(row_count), lfilter([0.51**0.5], [1, -0.7], values)
    y = EFFECTS @ values[1:] + values[0]
    y = np.where(y > 0, "yes", "no") if options.pop("has_classes", False) else y
    rows = command(values[1:].T, y=y, importance=True, iid=not dependence, seed=seed, **options).to_dict()["importance"]
    strong, weak, *noise = sorted(rows, key=lambda row: row["column"])
    is_covered = strong["ci_low"] < 2 < strong["ci_high"] if y.dtype == float and "model" not in options else np.nan
    return [any(row["important"] for row in noise), weak["important"], strong["important"], is_covered]


def check_trend(rng, seed, row_count, column_count):
    """Return an indicator of each verdict, and whether the interval covers the expected gain of least squares."""
    x = rng.normal(size=(row_count, column_count))
    y = x.sum(axis=1) + rng.normal(size=row_count)
    trend = rs.kfold(x, y=y, learning_curve=True, iid=True, seed=seed).to_dict()["learning_trend"]
    half, full = (
        (1 + 1 / size) * (size - 2) / (size - column_count - 2) for size in (0.45 * row_count, 0.9 * row_count)
    )
    return [*(trend["verdict"] == verdict for verdict in VERDICTS), trend["ci_low"] < half - full < trend["ci_high"]]


def format_row(name, function, *arguments):
    """Return `name` and the rate of each result of `function`."""
    rates = simulate_datasets(function, DATASET_COUNT, *arguments).mean(axis=0)
    return [name, *("" if np.isnan(rate) else f"{rate:.1%}" for rate in rates)]


if __name__ == "__main__":
    header = ["data", "any noise column", "weak column", "strong column", "coverage"]
    publish_table(
        "importance.md", "importance", header, (format_row(case, check_importance, case) for case in IMPORTANCE_CASES)
    )
    rows = (format_row(name, check_trend, *shape) for name, shape in TREND_CASES.items())
    publish_table("importance.md", "trend", ["data", *VERDICTS, "coverage"], rows)
