"""Jobs on data whose result is cheap to compute, but whose shape makes a naive approach slow or large."""

import numpy as np

from jobs.job import Job, name_predictors


def make_wide_generator(column_count):
    """Return a generator of `column_count` independent normal columns."""

    def generate(rng, row_count):
        return {
            "y": rng.normal(size=row_count).round(3),
            **name_predictors(rng.normal(size=(column_count - 1, row_count)).round(3)),
        }

    return generate


def generate_many_levels(rng, row_count):
    """Generate a categorical predictor with 1,500 levels, and a numeric and a binary response."""
    codes, x = rng.integers(0, 1500, row_count), rng.normal(size=row_count)
    signal = x + rng.normal(size=1500)[codes]
    y = signal + rng.normal(size=row_count)
    classes = np.where(signal > rng.logistic(size=row_count), "yes", "no")
    return {"label": np.char.add("l", codes.astype(str)), "x": x, "y": y, "c": classes}


def generate_long_id(rng, row_count):
    """Generate a column of short ids, and one id of 200 characters."""
    ids = [f"id{number}" for number in range(row_count - 1)] + ["x" * 200]
    x = rng.normal(size=row_count)
    return {"id": ids, "x": x, "y": x + rng.normal(size=row_count)}


def make_read_job(command_line, description):
    """Return a job whose peer only reads the columns with pandas."""
    goal = "twice the peer"
    return Job(
        command_line,
        "pandas, reading alone",
        goal,
        peer_script="floor.py",
        check_agreement=have_same_row_count,
        description=description,
    )


def have_same_row_count(result, peer_result):
    """Return whether the peer read as many rows as we used."""
    return [result["data"]["used"]] == peer_result


GENERATORS = {
    **{f"wide{column_count}": make_wide_generator(column_count) for column_count in (1000, 5000, 50000)},
    "labels": generate_many_levels,
    "longid": generate_long_id,
}
_KNN = "--y y --x x,z --model knn"

SHAPES = [
    make_read_job("kfold wide5000-2000.csv --y y --x x0", "5,000 columns"),
    make_read_job("kfold wide50000-50.csv --y y --x x0", "50,000 columns"),
    Job("bootstrap wide1000-100.csv --y y --x .", goal="1 s", expects_error=True, description="1,000 columns, refused"),
    *(
        Job(f"kfold labels-100000.csv --x x,label {model}", goal="4 s", description="1,500 labels")
        for model in ("--y y", "--y c", "--y y --model ridge", "--y y --model lasso")
    ),
    Job(f"kfold mixed-20000.csv {_KNN} -k 10000", goal="3 s"),
    Job(f"loocv mixed-100000.csv {_KNN} --group subject", goal="3 s", description="10,000 groups"),
    Job("loocv separated-20000.csv --y y --x .", goal="5 s", description="separated classes"),
    Job(
        "bootstrap mixed-1000000.csv -B 1000 --x x --stat mean --by site",
        "SciPy",
        "a fifth of the peer",
        description="10,000 groups",
    ),
    Job(
        "kfold longid-1000000.csv --y y --x x --group id", goal="what the values need", description="a 200-character id"
    ),
    Job("kfold curve-40000.keys.jsonl --y y --x x", goal="what the values need", description="2 MB with varying keys"),
]
