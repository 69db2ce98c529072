"""Measure the coverage of `score`'s intervals, and the size and power of its tests, and write them to docs/score.md.

Usage: score_coverage.py [DATASETS [TEXT]]. With TEXT, it only prints the cases whose name contains it.
"""

import sys
from functools import partial

import numpy as np
from publish import publish_table

import resample_cli as rs

POPULATION_SIZE = 1_000_000  # the true values are those of one sample of this many rows
REPLICATES = 1000


def generate_answers(rng, row_count, error_rates, cluster_size=1):
    """Generate whether two models are right. They share each question's difficulty, and its document's."""
    cluster = np.arange(row_count) // cluster_size
    difficulty = rng.beta(1, 1, cluster[-1] + 1)[cluster]
    columns = {
        name: (rng.random(row_count) > 2 * rate * difficulty) * 1 for name, rate in zip("ab", error_rates, strict=True)
    }
    return columns | {"cluster": cluster}


def generate_scores(rng, row_count, shifts, prevalence, positive_sd=1, cluster_size=1):
    """Generate two models' probabilities, from correlated normal scores that `shifts` raise for a positive row."""
    cluster = np.arange(row_count) // cluster_size
    y = (np.arange(row_count) * prevalence % 1 + prevalence > 1 - 1e-9) * 1
    shared = rng.normal(size=(cluster[-1] + 1, 2))[cluster, y]
    noise = (shared + rng.normal(size=(2, row_count))) / 2**0.5 * np.where(y, positive_sd, 1)
    shifts = np.array(shifts)[:, None]
    log_odds = shifts * (noise + shifts * (y - 0.5)) + np.log(prevalence / (1 - prevalence))
    return dict(zip("ab", 1 / (1 + np.exp(-log_odds)), strict=True)) | {"y": y, "cluster": cluster}


def generate_classes(rng, row_count, shifts, prevalence):
    """Generate as `generate_scores` does, but with a random number of positive rows."""
    population = generate_scores(rng, max(row_count, 20_000), shifts, prevalence)
    rows = rng.permutation(len(population["y"]))[:row_count]
    return {name: values[rows] for name, values in population.items()}


def generate_labels(rng, row_count, error_rates):
    """Generate five unequal classes, and predictions that are random guesses at these rates."""
    y = rng.choice(5, row_count, p=[0.4, 0.3, 0.15, 0.1, 0.05])
    guesses = (np.where(rng.random(row_count) < rate, rng.integers(0, 5, row_count), y) for rate in error_rates)
    return {"y": y, **dict(zip("ab", guesses, strict=True))}


def generate_numbers(rng, row_count, scales, draw_errors):
    """Generate a numeric response, and predictions whose errors are independent draws times `scales`."""
    y = rng.normal(20, 3, row_count)
    return {"y": y} | {name: y + scale * draw_errors(rng, row_count) for name, scale in zip("ab", scales, strict=True)}


def make_numbers(draw_errors):
    """Return `generate_numbers` for one distribution of errors."""
    return partial(generate_numbers, draw_errors=draw_errors)


EXPONENTIAL = make_numbers(lambda rng, size: rng.exponential(size=size) - 1)
NORMAL = make_numbers(lambda rng, size: rng.normal(size=size))
LOGNORMAL = make_numbers(lambda rng, size: rng.lognormal(0, 0.5, size) - np.exp(0.125))
HEAVY = make_numbers(lambda rng, size: rng.lognormal(0, 1, size) - np.exp(0.5))
RARE, COMMON = partial(generate_scores, prevalence=0.1), partial(generate_classes, prevalence=0.25)
# Each case: its name, metric, row count and generator, and the parameter of the first column and of a better one.
CASES = [
    ("0.98, 100 rows", "accuracy", 100, generate_answers, 0.02, 0.002),
    ("0.7, 200 rows", "accuracy", 200, generate_answers, 0.3, 0.2),
    ("0.7, 30 clusters of 10", "accuracy", 300, partial(generate_answers, cluster_size=10), 0.3, 0.2),
    ("0.9, 15 positives of 150", "auc", 150, RARE, 1.812, 2.8),
    ("0.9, 15 positives of 150, with twice the SD", "auc", 150, partial(RARE, positive_sd=2), 2.866, 4.4),
    ("0.76, 200 rows", "auc", 200, COMMON, 1, 1.4),
    ("0.76, 20 clusters of 20", "auc", 400, partial(generate_scores, prevalence=0.25, cluster_size=20), 1, 1.4),
    ("30 positives of 300", "average-precision", 300, RARE, 1.5, 2.2),
    ("100 rows, a quarter positive", "f1", 100, COMMON, 1.8, 2.6),
    ("five classes, 200 rows", "f1", 200, generate_labels, 0.3, 0.15),
    ("100 rows, a quarter positive", "precision", 100, COMMON, 1.8, 2.6),
    ("100 rows, a quarter positive", "balanced", 100, COMMON, 1.8, 2.6),
    ("100 rows, a quarter positive", "logloss", 100, COMMON, 1.8, 2.6),
    ("200 rows, a quarter positive", "calibration-slope", 200, COMMON, 1, 1.4),
    ("normal errors, 100 rows", "rmse", 100, NORMAL, 1, 0.75),
    ("exponential errors, 100 rows", "rmse", 100, EXPONENTIAL, 1, 0.6),
    ("lognormal errors, log SD 0.5, 100 rows", "rmse", 100, LOGNORMAL, 1, 0.6),
    ("lognormal errors, log SD 1, 200 rows", "rmse", 200, HEAVY, 1, 0.5),
    ("lognormal errors, log SD 1, 6,000 rows", "rmse", 6000, HEAVY, 1, 0.8),
    ("exponential errors, 100 rows", "r2", 100, EXPONENTIAL, 1, 0.6),
]


def score_columns(data, metric, is_clustered=False):
    """Return the result rows of the columns a and b."""
    options = {"y": "y" if "y" in data else None, "group": "cluster" if is_clustered else None, "iid": True}
    return rs.score(data, predicted="a,b", metric=metric, replicates=REPLICATES, **options).to_dict()["results"]


def covers(value, low, high):
    """Return whether an interval includes `value`. A missing interval doesn't."""
    return low is not None and low <= value <= (np.inf if high is None else high)


def measure_case(dataset_count, name, metric, row_count, generate, parameter, better_parameter):
    """Return the cells of one row of the table."""
    rng, outcomes = np.random.default_rng(0), []
    first_truth, second_truth = score_columns(generate(rng, POPULATION_SIZE, (parameter, better_parameter)), metric)
    for _ in range(dataset_count):
        first, equal = score_columns(generate(rng, row_count, (parameter, parameter)), metric, "clusters" in name)
        _, better = score_columns(generate(rng, row_count, (parameter, better_parameter)), metric, "clusters" in name)
        outcomes.append(
            [
                np.mean([covers(first_truth["estimate"], row["ci_low"], row["ci_high"]) for row in (first, equal)]),
                covers(second_truth["diff"], better["diff_low"], better["diff_high"]),
                *((row["p_value"] or 1) < 0.05 for row in (equal, better)),
            ]
        )
    return [f"`{metric}`", name, *(f"{100 * rate:.1f}" for rate in np.mean(outcomes, axis=0))]


if __name__ == "__main__":
    dataset_count, text = int(sys.argv[1]) if sys.argv[1:] else 400, "".join(sys.argv[2:])
    header = ["metric", "data", "coverage", "of the difference", "size", "power"]
    rows = (measure_case(dataset_count, *case) for case in CASES if text in f"{case[1]} {case[0]}")
    publish_table(None if text else "score.md", "score-coverage", header, rows)
