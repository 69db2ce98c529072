"""Simulate the error that --model auto quotes for its pick, and the coverage of the trees' prediction intervals.

Usage: python benchmarks/auto_optimism.py [DATASET_COUNT]. The results replace the tables in docs/trees.md.
"""

import sys

import numpy as np
import pandas as pd
from publish import publish_table

import resample_cli as rs

ROW_COUNT, NEW_ROW_COUNT, PREDICTOR_COUNT = 100, 1000, 8
SIGNALS = {
    "noise": lambda x: 0 * x[0],
    "weak and linear": lambda x: 0.4 * x[0] + 0.3 * x[1],
    "curved": lambda x: 1.5 * np.abs(x[0]) + (x[1] > 0) * x[2],
}


def draw_rows(rng, signal, row_count):
    """Return normal predictors, and a response that is `signal` of them plus noise of variance 1."""
    x = rng.normal(size=(PREDICTOR_COUNT, row_count))
    columns = {f"x{index}": values for index, values in enumerate(x)}
    return pd.DataFrame(columns).assign(y=signal(x) + rng.normal(size=row_count))


def simulate_once(signal, model, seed):
    """Return the pick's estimate, its corrected estimate, its MSE on new rows, and the coverage of their intervals."""
    rng = np.random.default_rng(seed)
    train, new = draw_rows(rng, signal, ROW_COUNT), draw_rows(rng, signal, NEW_ROW_COUNT)
    result = rs.predict(train, y="y", x=".", model=model, new=new, seed=seed, iid=True)
    pick, rows = result.to_dict()["model"], result.to_frame()
    test_error = np.mean((new.y - rows.predicted) ** 2)
    # A control variate: the two samples' noise differs by 0 on average, and is most of a bias's Monte Carlo error.
    train_noise, new_noise = (np.mean((frame.y - signal(frame.to_numpy().T)) ** 2) for frame in (train, new))
    estimates = np.array([pick["estimate"], pick.get("corrected_estimate", np.nan)]) - (train_noise - new_noise)
    return *estimates, test_error, new.y.between(rows.low, rows.high).mean()


def format_mean(values, specification):
    """Return the mean of `values` with its standard error."""
    return f"{values.mean():{specification}} ± {values.std(ddof=1) / len(values) ** 0.5:.1%}"


def generate_rows(dataset_count):
    """Yield a row for each signal with auto, and for the curved one with each tree model."""
    for name, model in [*((name, "auto") for name in SIGNALS), ("curved", "boosting"), ("curved", "forest")]:
        results = np.array([simulate_once(SIGNALS[name], model, seed) for seed in range(dataset_count)])
        estimates, corrected, test_errors, coverages = results.T
        biases = [format_mean((values - test_errors) / test_errors.mean(), "+.1%") for values in (estimates, corrected)]
        yield [name, f"`{model}`", biases[0], biases[1] if model == "auto" else "", format_mean(coverages, ".1%")]


if __name__ == "__main__":
    header = ["signal", "model", "bias of `estimate`", "bias of `corrected_estimate`", "coverage of 95% intervals"]
    publish_table("trees.md", "optimism", header, generate_rows(int(sys.argv[1]) if sys.argv[1:] else 25))
