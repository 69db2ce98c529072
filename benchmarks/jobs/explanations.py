"""Jobs for --importance, --learning-curve and --window."""

from functools import partial

from jobs.job import Job, make_correlated_generator


def have_same_importances(result, peer_result):
    """Compare importances within the width of our intervals, since the permutations differ."""
    return all(
        abs(row["estimate"] - peer_result[row["column"]]) <= row["ci_high"] - row["ci_low"]
        for row in result["importance"]
    )


def have_same_curve(result, peer_result):
    """Compare the scores at the two largest sizes within two standard errors, since the subsets differ."""
    pairs = zip(result["learning_curve"][-2:], peer_result[-2:], strict=True)
    return all(abs(point["estimate"] - score) <= 2 * point["se"] for point, score in pairs)


make_sklearn_job = partial(Job, peer="scikit-learn", peer_script="explanations.py", max_peer_rows=100_000)

GENERATORS = {"linear20": make_correlated_generator(20)}
WIDE = [
    *(
        make_sklearn_job(f"kfold {name}-{{n}}.csv --y y --x . {flag}", goal="5×", check_agreement=check)
        for flag, check in (("--importance", have_same_importances), ("--learning-curve", have_same_curve))
        for name in ("linear20", "classes20")
    ),
    Job("kfold linear20-{n}.csv --y y --x x1,x2,x3 --time x0 --window 100"),
]
