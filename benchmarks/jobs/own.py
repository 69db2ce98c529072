"""Jobs with a user-defined model or statistic, from peers/. The peer calls the same code."""

from jobs.job import Job

RIDGE, BAYES, TRIMMED = "own_models.py:ridge", "own_models.py:bayes", "own_statistic.py:trimmed"
_MODEL = f"kfold mixed-{{n}}.csv --y y --x x,z --model {RIDGE}"
_FUNCTION = f"bootstrap mixed-{{n}}.csv --x x --stat {TRIMMED}"

WIDE = [
    Job(_MODEL, "scikit-learn"),
    Job(_MODEL, "scikit-learn", in_python=True),
    Job(f"kfold mixed-{{n}}.csv --y c --x x,z --model {BAYES}", "scikit-learn"),
    Job(f"{_FUNCTION} -B 1000", "SciPy", max_rows=100_000),
    Job(f"{_FUNCTION} -B 200 --ci percentile", "SciPy"),
    Job(f"{_FUNCTION} -B 200 --ci percentile", "SciPy", in_python=True),
]
