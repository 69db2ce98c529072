"""Measure the coverage of prediction intervals, by simulation.

It rewrites its tables in docs/predicting.md. Arguments select studies by name.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from publish import publish_table
from validation_coverage import simulate_datasets

import resample_cli as rs

NEW_ROW_COUNT = 1000
HORIZONS = (1, 10, 40)
USER_MODEL = f"{Path(__file__).parent / 'peers' / 'own_models.py'}:ridge"


def draw_houses(rng, row_count):
    """Draw prices whose noise is proportional to their mean."""
    area, quality = rng.lognormal(4.7, 0.45, row_count), rng.normal(size=row_count)
    return {"x": area, "z": quality, "y": 2.5 * area * np.exp(0.1 * quality + 0.25 * rng.normal(size=row_count))}


def draw_grouped_houses(rng, row_count):
    """Draw houses in groups of five, with a random effect for each group."""
    groups = np.arange(row_count) // 5
    data = draw_houses(rng, row_count)
    return data | {"y": data["y"] * rng.lognormal(0, 0.2, groups[-1] + 1)[groups], "g": groups}


def draw_weighted_houses(rng, row_count):
    """Draw houses with lognormal weights."""
    return draw_houses(rng, row_count) | {"w": rng.lognormal(0, 0.5, row_count)}


def build_population(draw_response):
    """Return a population with two standard normal predictors and the response `draw_response(rng, x, z)`."""

    def draw(rng, row_count):
        x, z = rng.normal(size=(2, row_count))
        return {"x": x, "z": z, "y": draw_response(rng, x, z)}

    return draw


NORMAL = build_population(lambda rng, x, z: rng.normal(x))
SKEWED = build_population(lambda rng, x, z: x + rng.lognormal(size=len(x)))
COUNTS = build_population(lambda rng, x, z: rng.poisson(np.exp(2 + x)))

# Each case has a population, its training row count, options, and the column whose quintiles are examined.
CASES = {
    "normal, 25 rows": (NORMAL, 25, {}, "predicted"),
    "normal, 50 rows": (NORMAL, 50, {}, "predicted"),
    "normal": (NORMAL, 500, {}, "predicted"),
    "t with 3 degrees of freedom": (
        build_population(lambda rng, x, z: x + rng.standard_t(3, len(x))),
        500,
        {},
        "predicted",
    ),
    "lognormal noise": (SKEWED, 500, {}, "predicted"),
    "lognormal noise, 50 rows": (SKEWED, 50, {}, "predicted"),
    "SD of exp(−x/2)": (build_population(lambda rng, x, z: rng.normal(x, np.exp(-x / 2))), 500, {}, "predicted"),
    "SD of abs(x)": (build_population(lambda rng, x, z: rng.normal(x, np.abs(x))), 500, {}, "predicted"),
    "SD of exp(z/2), by fifths of z": (build_population(lambda rng, x, z: rng.normal(x, np.exp(z / 2))), 500, {}, "z"),
    "counts of mean exp(2 + x), `poisson`": (COUNTS, 500, {"model": "poisson"}, "predicted"),
    "the same, 50 rows": (COUNTS, 50, {"model": "poisson"}, "predicted"),
    "counts of mean exp(x − 1), `poisson`": (
        build_population(lambda rng, x, z: rng.poisson(np.exp(x - 1))),
        500,
        {"model": "poisson"},
        "predicted",
    ),
    "houses": (draw_houses, 500, {}, "predicted"),
    "houses, 100 rows": (draw_houses, 100, {}, "predicted"),
    "houses, `-k 500`": (draw_houses, 500, {"folds": 500}, "predicted"),
    "houses, `knn`": (draw_houses, 500, {"model": "knn", "neighbors": 10}, "predicted"),
    "houses, `lasso`": (draw_houses, 500, {"model": "lasso"}, "predicted"),
    "houses, scikit-learn's `Ridge`": (draw_houses, 500, {"model": USER_MODEL}, "predicted"),
    "houses in groups of 5, `--group`": (draw_grouped_houses, 500, {"group": "g"}, "predicted"),
    "houses, `--weights`": (draw_weighted_houses, 500, {"weights": "w"}, "predicted"),
}


def predict_new_rows(data, row_count, **options):
    """Train on the first `row_count` rows; return the others with their predictions, `covered` and `width`."""
    frame = pd.DataFrame(data)
    new = frame[row_count:].reset_index(drop=True)
    result = new.join(rs.predict(frame[:row_count], y="y", new=new, **options).to_frame())
    return result.assign(covered=result.y.between(result.low, result.high), width=result.high - result.low)


def summarize_by_quintile(result, column):
    """Return the coverage, the mean width, and the coverage in each quintile of `column`."""
    quintiles = np.array_split(result.covered.to_numpy()[result[column].to_numpy().argsort()], 5)
    return [result.covered.mean(), result.width.mean(), *map(np.mean, quintiles)]


def simulate_case(rng, seed, case):
    """Return the summary of one data set from `CASES[case]`."""
    draw, row_count, options, column = CASES[case]
    result = predict_new_rows(draw(rng, row_count + NEW_ROW_COUNT), row_count, x="x,z", seed=seed, **options)
    return summarize_by_quintile(result, column)


def format_summary(summaries):
    """Return the cells for the mean of `summaries`, which has a row for each data set."""
    coverage, width, *quintiles = summaries.mean(axis=0)
    return [f"{100 * coverage:.1f}", ", ".join(f"{100 * quintile:.1f}" for quintile in quintiles), f"{width:.3g}"]


def study_populations():
    """Return the header and the rows of the table of independent populations."""
    header = ["population", "coverage", "in each fifth", "mean width"]
    return header, ([case, *format_summary(simulate_datasets(simulate_case, 200, case))] for case in CASES)


def draw_autoregression(rng, row_count, autocorrelation):
    """Draw an AR(1) series, after a burn-in of 100 steps."""
    values = rng.normal(size=row_count + 100)
    for index in range(1, len(values)):
        values[index] += autocorrelation * values[index - 1]
    return values[100:]


def draw_random_walk(rng, row_count):
    """Draw a random walk with standard normal steps."""
    return rng.normal(size=row_count).cumsum()


# Each series has its errors, its training row count, and options.
SERIES = {
    "white noise": (lambda rng, count: rng.normal(size=count), 120, {}),
    "AR(1), 0.5": (lambda rng, count: draw_autoregression(rng, count, 0.5), 120, {}),
    "AR(1), 0.9": (lambda rng, count: draw_autoregression(rng, count, 0.9), 120, {}),
    "random walk": (draw_random_walk, 120, {}),
    "random walk, 40 rows": (draw_random_walk, 40, {}),
    "random walk, 3,000 rows": (draw_random_walk, 3000, {}),
    "random walk, with t as a predictor": (draw_random_walk, 120, {"x": "x,t"}),
    "the same, `knn`": (draw_random_walk, 120, {"x": "x,t", "model": "knn", "neighbors": 3}),
    "random walk with a drift of 0.3": (lambda rng, count: rng.normal(0.3, 1, count).cumsum(), 120, {}),
    "random walk plus noise of SD 2": (lambda rng, count: rng.normal(draw_random_walk(rng, count), 2), 120, {}),
    "white noise on a trend of 0.05": (lambda rng, count: rng.normal(0.05 * np.arange(count)), 120, {}),
    "white noise on a sine of period 12": (
        lambda rng, count: rng.normal(3 * np.sin(np.arange(count) * np.pi / 6 + rng.uniform(0, 7))),
        120,
        {},
    ),
}


def simulate_series(rng, seed, series):
    """Return whether each horizon's interval covers, and its width, with shape (2, horizons)."""
    draw_errors, row_count, options = SERIES[series]
    x = rng.normal(size=row_count + max(HORIZONS))
    data = {"t": np.arange(len(x)), "x": x, "y": 2 * x + draw_errors(rng, len(x))}
    result = predict_new_rows(data, row_count, time="t", **{"x": "x"} | options)
    return result.loc[np.array(HORIZONS) - 1, ["covered", "width"]].to_numpy(float).T


def study_horizons():
    """Return the header and the rows of the table of time series."""

    def format_row(series):
        coverages, widths = simulate_datasets(simulate_series, 500, series).mean(axis=0)
        return [
            series,
            ", ".join(f"{100 * value:.1f}" for value in coverages),
            ", ".join(f"{value:.1f}" for value in widths),
        ]

    return ["errors", "coverage", "mean width"], map(format_row, SERIES)


# The proportion of training rows that lack x, and the predictor that is unknown in half of the new rows.
UNKNOWN_VALUES = {
    "x is missing, and never was": (0, "x"),
    "x is missing, as in 2% of the training rows, which are dropped": (0.02, "x"),
    "x is missing, as in 6%": (0.06, "x"),
    "x is missing, as in 10%": (0.1, "x"),
    "x is missing, as in 50%": (0.5, "x"),
    "a new level, after 20 levels": (0, "g"),
}


def simulate_unknown_values(rng, seed, case):
    """Return the coverage and mean width, with shape (2, 2): of new rows with an unknown value, and of the others."""
    (missing_proportion, unknown_name), row_count = UNKNOWN_VALUES[case], 500 + NEW_ROW_COUNT
    x, z = rng.normal(size=(2, row_count))
    levels, is_unknown = rng.integers(0, 20, row_count), np.arange(row_count) >= row_count - NEW_ROW_COUNT // 2
    if unknown_name == "g":
        levels[is_unknown] = np.arange(20, 20 + is_unknown.sum())
    y = 3 * x + z + rng.normal(0, 2, levels.max() + 1)[levels] + rng.normal(size=row_count)
    x[:500][rng.random(500) < missing_proportion] = np.nan
    x[is_unknown & (unknown_name == "x")] = np.nan
    data = {"x": x, "z": z, "g": np.char.add("g", levels.astype(str)), "y": y}
    result = predict_new_rows(data, 500, x="x,z,g")[["covered", "width"]].to_numpy(float)
    return np.array([result[is_unknown[500:]].mean(axis=0), result[~is_unknown[500:]].mean(axis=0)])


def study_unknown_values():
    """Return the header and the rows of the table of missing values and new levels."""

    def format_row(case):
        means = simulate_datasets(simulate_unknown_values, 100, case).mean(axis=0)
        return [case, *(text for coverage, width in means for text in (f"{100 * coverage:.1f}", f"{width:.1f}"))]

    header = ["new rows", "coverage", "mean width", "coverage of complete rows", "their width"]
    return header, map(format_row, UNKNOWN_VALUES)


STUDIES = {"populations": study_populations, "horizons": study_horizons, "unknown": study_unknown_values}

if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        publish_table("predicting.md", name, *STUDIES[name]())
