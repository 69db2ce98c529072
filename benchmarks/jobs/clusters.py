"""Bootstrap jobs for regression coefficients on clustered rows."""

import numpy as np

from jobs.job import Job, get_result_field, name_predictors


def generate_clustered(rng, row_count):
    """Generate five predictors and 30 clusters, each of which has a random effect on every column."""
    cluster = rng.integers(0, 30, row_count)
    *x, noise = rng.normal(size=(6, 30))[:, cluster] + rng.normal(size=(6, row_count))
    return {**name_predictors(x), "y": (0.2 * np.arange(5) @ x + noise).round(6), "cluster": cluster}


def have_same_inferences(result, peer_result):
    """Compare the coefficients, and the decisions at the 5% level. The tests differ, so their p-values do too."""
    estimates, p_values = get_result_field(result, "estimate"), get_result_field(result, "p_value")
    same_decisions = np.array_equal(p_values < 0.05, np.array(peer_result["p_values"]) < 0.05)
    return same_decisions and np.allclose(estimates, peer_result["estimates"], rtol=1e-7, atol=0)


GENERATORS = {"clustered": generate_clustered}
HEADLINE = [
    Job(
        "bootstrap clustered-1000000.csv --y y --x . --group cluster",
        "wildboottest",
        "6×",
        peer_script="with_wildboottest.py",
        check_agreement=have_same_inferences,
    )
]
