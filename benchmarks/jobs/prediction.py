"""Jobs for `predict`."""

from functools import partial

import numpy as np

from jobs.job import Job


def have_same_predictions(result, peer_result):
    """Compare predictions. The peer's intervals are simpler than CV+, so a bound may differ by 5% of our width."""
    if "low" not in peer_result:
        return np.allclose(result["p[yes]"], peer_result["p[yes]"], rtol=1e-6, atol=0)
    tolerance = 0.05 * (result.high - result.low)
    are_bounds_close = all((abs(result[bound] - peer_result[bound]) <= tolerance).all() for bound in ("low", "high"))
    return are_bounds_close and np.allclose(result.predicted, peer_result.predicted, rtol=1e-7, atol=0)


make_sklearn_job = partial(
    Job, peer="scikit-learn", peer_script="prediction.py", check_agreement=have_same_predictions, format="csv"
)
_TEN_DEGREES = "predict curve-10000.csv --y y --x x --degree 1..10 --new curve-10000.csv"
_CURVE = "predict curve-{n}.csv --y y --x x --degree 1..4 --new"

HEADLINE = [Job(_TEN_DEGREES, goal="2 s"), Job(f"{_TEN_DEGREES} -k 10000", goal="2 s")]
WIDE = [
    make_sklearn_job(_CURVE + " curve-400.csv"),
    make_sklearn_job(_CURVE + " curve-{n}.csv"),
    make_sklearn_job(_CURVE + " curve-{n}.csv", in_python=True),
    make_sklearn_job("predict mixed-{n}.csv --y c --x x,z --new mixed-{n}.csv"),
]
