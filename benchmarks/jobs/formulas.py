"""Formulas and splines."""

from functools import partial

from jobs.job import Job

make_lm_fit_job = partial(Job, peer="R lm.fit", resample_options="--rng r", tolerance=1e-9, peer_script="formula.R")
CROSSED = "mixed-{n}.csv --formula 'y ~ log(x) * z + arm'"

HEADLINE = [make_lm_fit_job("kfold curve-1000000.csv --formula 'y ~ ns(x, 1..10)'", goal="5×")]
WIDE = [
    make_lm_fit_job(f"kfold {CROSSED}"),
    make_lm_fit_job(f"kfold {CROSSED}", in_python=True),
    make_lm_fit_job("kfold mixed-{n}.csv --formula 'y ~ ns(x, 2..4) + z'"),
    make_lm_fit_job("loocv mixed-{n}.csv --formula 'y ~ bs(z, 6) + poly(x, 2)'", peer="R hat", resample_options=""),
    Job(f"bootstrap {CROSSED} -B 100", "R boot"),
]
