"""Poisson and multinomial regression."""

import numpy as np

from jobs.job import Job, name_predictors


def generate_counts(rng, row_count):
    """Generate three correlated predictors and a Poisson response."""
    x = rng.normal(size=(3, row_count)) + 0.5 * rng.normal(size=row_count)
    y = rng.poisson(np.exp(0.5 + [0.4, -0.3, 0.1] @ x))
    return {**name_predictors(x), "y": y}


def generate_four_classes(rng, row_count):
    """Generate ten correlated predictors and a response from a multinomial logit model."""
    x = rng.normal(size=(10, row_count)) + 0.5 * rng.normal(size=row_count)
    y = (rng.normal(size=(4, 10)) @ x / 10**0.5 + rng.gumbel(size=(4, row_count))).argmax(axis=0)
    return {**name_predictors(x), "y": np.array(list("abcd"))[y]}


def generate_separated(rng, row_count):
    """Generate two predictors whose sum separates the classes perfectly."""
    x = rng.normal(size=(2, row_count)).round(6)
    return {"x0": x[0], "x1": x[1], "y": np.where(x.sum(axis=0) > 0.3, "yes", "no")}


GENERATORS = {"counts": generate_counts, "fourclasses": generate_four_classes, "separated": generate_separated}
POISSON = "--y y --x . --model poisson"

HEADLINE = [Job(f"kfold counts-1000000.csv {POISSON}", "R glm.fit", "5×", "--rng r", peer_script="poisson.R")]
WIDE = [
    Job(f"kfold counts-{{n}}.csv {POISSON}", "R glm.fit", resample_options="--rng r", peer_script="poisson.R"),
    Job(f"loocv counts-{{n}}.csv {POISSON}", "R glm.fit", max_peer_rows=400, peer_script="poisson.R"),
    Job(f"bootstrap counts-{{n}}.csv -B 200 {POISSON}", "R boot", max_peer_rows=100_000),
    Job("kfold fourclasses-{n}.csv --y y --x . --model logistic", "scikit-learn", tolerance=1e-4),
]
