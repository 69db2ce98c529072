"""Jobs for `validate --test` and `validate --bootstrap`."""

from functools import partial

from jobs.job import Job, make_correlated_generator


def have_same_corrected_score(result, peer_result):
    """Compare the optimism-corrected scores within 6 Monte Carlo errors, since the resamples differ."""
    row = result["results"][0]
    return abs(row["estimate"] - peer_result[0]) <= 6 * row["mc_se"]


make_rms_job = partial(
    Job, peer="R rms", peer_script="rms.R", check_agreement=have_same_corrected_score, max_rows=100_000
)
GENERATORS = {"linear8": make_correlated_generator(8), "logistic8": make_correlated_generator(8, classes=True)}
_LINEAR, _LOGISTIC = "--y y --x . --bootstrap", "--y y --x . --metric auc --bootstrap"

HEADLINE = [
    make_rms_job(f"validate linear8-2000.csv {_LINEAR} 500", goal="5×"),
    make_rms_job(f"validate logistic8-2000.csv {_LOGISTIC} 500", goal="5×"),
]
WIDE = [
    make_rms_job(f"validate linear8-{{n}}.csv {_LINEAR} 50"),
    make_rms_job(f"validate logistic8-{{n}}.csv {_LOGISTIC} 50"),
    Job(
        "validate linear8-{n}.csv --y y --x . --test linear8-{n}.csv",
        "scikit-learn",
        resample_options="--iid",  # or the test rows would be omitted as copies
        peer_script="external_validation.py",
    ),
]
