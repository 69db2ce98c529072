"""Generators of predictors whose scale, offset or tail makes a polynomial fit ill-conditioned."""

import numpy as np

PREDICTOR_GENERATORS = {
    "uniform": lambda rng, n: rng.uniform(0, 1, n),
    "scaled": lambda rng, n: rng.uniform(40, 230, n) * 1e6,
    "tiny": lambda rng, n: rng.uniform(1, 2, n) * 1e-9,
    "timestamps": lambda rng, n: 1.7e9 + rng.integers(0, 500, n),
    "microseconds": lambda rng, n: 1.7e15 + rng.integers(0, 500, n),
    "lognormal": lambda rng, n: rng.lognormal(0, 1.5, n),
    "very long tail": lambda rng, n: rng.lognormal(0, 3, n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "outlier": lambda rng, n: np.append(rng.normal(size=n - 1), 1e6),
    "two clumps": lambda rng, n: rng.normal(size=n) + 1e5 * (np.arange(n) % 2),
}
