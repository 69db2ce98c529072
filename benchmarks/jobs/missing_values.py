"""Jobs with missing values among the predictors."""

import numpy as np

from jobs.job import Job, name_predictors


def generate_incomplete(rng, row_count):
    """Generate ten normal predictors, each missing in a tenth of the rows."""
    x = rng.normal(size=(10, row_count))
    return {
        "y": x.sum(axis=0) + rng.normal(size=row_count),
        **name_predictors(np.where(rng.random(x.shape) < 0.1, np.nan, x)),
    }


GENERATORS = {"incomplete": generate_incomplete}
WIDE = [
    Job("kfold incomplete-{n}.csv --y y --x ."),
    Job("loocv incomplete-{n}.csv --y y --x ."),
    Job("predict incomplete-{n}.csv --y y --x . --new incomplete-{n}.csv", format="csv"),
]
