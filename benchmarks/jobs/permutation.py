"""Permutation tests, and the bootstrap of an experiment."""

from functools import partial

import numpy as np

from jobs.job import Job
from jobs.own import TRIMMED


def generate_experiment(rng, row_count):
    """Generate an experiment without any effect, so that two tests that differ give different p-values."""
    cluster = rng.permutation(row_count) // 50
    return {
        "y": rng.lognormal(0, 0.5, row_count).round(4),
        "x": rng.normal(size=row_count).round(4),
        "arm": rng.choice(["a", "b"], row_count),
        "tenth": rng.choice(["a", "b"], row_count, p=[0.9, 0.1]),
        "visit": np.arange(row_count) % 2,
        "patient": np.arange(row_count) // 2,
        "region": rng.integers(0, 20, row_count),
        "school": cluster,
        "programme": cluster % 2,
        "site": rng.permutation(row_count) // 100,
    }


def have_same_p_values(result, peer_result):
    """Compare p-values on average, within four Monte Carlo errors.

    The peers don't studentize, which matters little in these data.
    """
    error = (0.5 / result["settings"]["replicates"]) ** 0.5
    differences = [abs(row["p_value"] - p) for row, p in zip(result["results"], peer_result, strict=True)]
    return np.mean(differences) <= 4 * error + 0.02


def have_same_test_count(result, peer_result):
    """Compare only the number of tests, for a peer that tests the same hypothesis by another statistic."""
    return len(result["results"]) == len(peer_result)


make_coin_job = partial(Job, peer="R coin", peer_script="permutation.R", check_agreement=have_same_p_values)
make_scipy_job = partial(Job, peer="SciPy", peer_script="permutation.py", check_agreement=have_same_p_values)
MEAN, PERMUTE = "permute experiment-100000.csv --x y --diff arm", "permute experiment-{n}.csv -B 200 --x y"
CONTRAST = "bootstrap experiment-{n}.csv -B 1000 --x y --stat mean --diff"

GENERATORS = {"experiment": generate_experiment}
HEADLINE = [make_coin_job(MEAN, goal="5×"), make_scipy_job(MEAN)]
WIDE = [
    make_coin_job(f"{PERMUTE} --diff arm"),
    make_coin_job(f"{PERMUTE} --diff tenth"),
    make_coin_job(f"{PERMUTE} --diff arm --stratify region"),
    make_scipy_job(f"{PERMUTE} --diff visit --paired patient", max_peer_rows=100_000),
    make_scipy_job(f"{PERMUTE} --diff programme --group school"),
    make_scipy_job(f"{PERMUTE} --diff arm --by site"),
    make_scipy_job(f"{PERMUTE} --diff arm --stat median", check_agreement=have_same_test_count),
    make_scipy_job(f"{PERMUTE} --diff arm --stat sd", check_agreement=have_same_test_count),
    make_coin_job(f"{PERMUTE} --y x --stat cor"),
    make_coin_job(f"{PERMUTE} --diff arm", in_python=True),
    make_scipy_job(f"{PERMUTE} --diff arm --stat {TRIMMED}"),
    Job(f"{CONTRAST} region --baseline 7", "SciPy"),
    Job(f"{CONTRAST} arm --relative", "SciPy"),
    Job(f"{CONTRAST} visit --paired patient", "SciPy"),
    Job("bootstrap mixed-{n}.csv -B 1000 --x c --diff arm", "SciPy"),
]
