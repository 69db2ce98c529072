"""Boosted trees, on numeric and categorical predictors."""

import numpy as np

from jobs.job import Job, get_result_field, name_predictors


def generate_with_levels(rng, row_count):
    """Generate 30 numeric predictors, two categorical ones with Zipf-distributed levels, and two classes."""
    x = rng.normal(size=(30, row_count))
    columns, log_odds = name_predictors(x), rng.normal(size=30) @ x / 4 + x[0] * x[1]
    for level_count in (6, 50):
        frequencies = 1 / np.arange(1, level_count + 1)
        codes = rng.choice(level_count, row_count, p=frequencies / frequencies.sum())
        columns[f"c{level_count}"] = np.char.add("level", codes.astype(str))
        log_odds += rng.normal(size=level_count)[codes] / 2
    return {**columns, "y": np.where(log_odds > rng.logistic(size=row_count), "yes", "no")}


def is_as_accurate(result, peer_result):
    """Return whether the log loss is at most 3% above the peer's, whose trees are not the same."""
    return get_result_field(result, "estimate").min() <= 1.03 * peer_result[0]


GENERATORS = {"treelevels": generate_with_levels}
HEADLINE = [
    Job(
        "kfold treelevels-50000.csv --y y --x . --metric logloss",
        "scikit-learn",
        "2×",
        "--model boosting --trees 200 --leaves 31",
        peer_script="boosting.py",
        check_agreement=is_as_accurate,
    )
]
