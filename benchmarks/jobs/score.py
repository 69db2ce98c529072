"""Intervals and paired tests for existing predictions."""

import numpy as np

from jobs.job import Job, get_result_field


def generate_predictions(rng, row_count):
    """Generate a response, and two models' probabilities of it."""
    x, z = rng.normal(size=(2, row_count))
    a, b = (1 / (1 + np.exp(1.5 - signal)) for signal in (x, x + 0.3 * z))
    return {"y": (rng.random(row_count) < b) * 1, "a": a.round(6), "b": b.round(6)}


def have_same_aucs(result, peer_result):
    """Compare the estimates exactly, and the standard errors within four of the peer's Monte Carlo errors."""
    estimates, standard_errors = peer_result
    tolerance = 4 / (2 * result["settings"]["replicates"]) ** 0.5
    return np.allclose(get_result_field(result, "estimate"), estimates) and np.allclose(
        get_result_field(result, "se"), standard_errors, rtol=tolerance, atol=0
    )


# SciPy would take minutes at the default B. Our time for an AUC doesn't depend on it.
AUCS = "score predictions-{n}.csv --y y --predicted a,b --metric auc"
SCIPY_AUCS = Job(
    f"{AUCS} -B 200", "SciPy", peer_script="score.py", check_agreement=have_same_aucs, max_peer_rows=200_000
)

GENERATORS = {"predictions": generate_predictions}
HEADLINE = [
    Job(AUCS.format(n=200_000), goal="2.5 s"),
    SCIPY_AUCS._replace(command_line=SCIPY_AUCS.command_line.format(n=200_000), goal="10×"),
]
WIDE = [SCIPY_AUCS]
