"""Measure how often the diagnostics act, on dependent and independent rows, for the tables in docs/diagnostics.md."""

import numpy as np
from publish import publish_table
from scipy.signal import lfilter
from validation_coverage import get_result_rows, simulate_datasets

import resample_cli as rs

DATES = np.datetime64("2020-01-01") + np.arange(365)


def draw_patients(rng, between_sd, unit_count=60, rows_per_unit=5):
    """Draw units with repeated rows, whose random effects have the standard deviation `between_sd`."""
    unit = np.repeat(np.arange(unit_count), rows_per_unit)
    x, y = between_sd * rng.normal(size=(2, unit_count))[:, unit] + rng.normal(size=(2, len(unit)))
    return {"patient_id": unit, "arm": unit % 2, "x": x, "y": y}


def draw_series(rng, correlation, row_count=365):
    """Draw two unrelated AR(1) series of consecutive dates."""
    x, y = lfilter([1], [1, -correlation], rng.normal(size=(2, row_count + 100)))[:, 100:]
    return {"date": DATES[:row_count], "arm": rng.integers(0, 2, row_count), "x": x, "y": y}


def draw_copies(rng):
    """Draw 200 independent rows, and duplicate half of them."""
    x, y = rng.normal(size=(2, 200)).round(3)
    indices = np.append(np.arange(200), np.arange(100))
    return {"arm": indices % 2, "x": x[indices], "y": y[indices]}


def draw_orders(rng):
    """Draw sparse, skewed and independent rows, with ids and dates that repeat."""
    revenue = (rng.random(1000) < 0.05) * rng.lognormal(3, 1.5, 1000).round(2)
    ids = {"user_id": rng.integers(0, 300, 1000), "date": np.sort(rng.choice(DATES[:60], 1000))}
    return ids | {"arm": rng.random(1000) < 0.1, "x": rng.poisson(3, 1000), "y": revenue}


def draw_survey(rng):
    """Draw discrete and independent rows, with an unused column that explains the response."""
    region = rng.integers(0, 25, 500)
    x, y = np.clip(np.round(3 + rng.normal(size=25)[region] + rng.normal(size=(2, 500))), 1, 5)
    return {"region": np.char.add("r", region.astype(str)), "arm": rng.integers(0, 2, 500), "x": x, "y": y}


POPULATIONS = {
    "60 patients × 5 like rows": lambda rng: draw_patients(rng, 3),
    "the same, half of the variance between patients": lambda rng: draw_patients(rng, 1),
    "two AR(0.8) series of 365 dates": lambda rng: draw_series(rng, 0.8),
    "the same, 100 dates": lambda rng: draw_series(rng, 0.8, 100),
    "half of 200 rows copied": draw_copies,
    "independent: 60 ids × 5 rows": lambda rng: draw_patients(rng, 0),
    "independent: 8 ids × 20 rows": lambda rng: draw_patients(rng, 0, 8, 20),
    "independent: 40 dates": lambda rng: draw_series(rng, 0, 40),
    "independent: sparse revenue with ids and dates": draw_orders,
    "independent: ratings, with an unused region": draw_survey,
}
COMMANDS = {
    "`kfold`, kNN": lambda data: rs.kfold(data, y="y", x="x", model="knn"),
    "`bootstrap`, correlation": lambda data: rs.bootstrap(data, y="y", x="x", stat="cor", replicates=20, ci="normal"),
    "`bootstrap --diff`": lambda data: rs.bootstrap(data, x="y", diff="arm", replicates=20, ci="normal"),
}


def run_commands(rng, seed, population):
    """Return whether each command stopped, or grouped duplicates."""
    data = POPULATIONS[population](rng)

    def has_acted(command):
        try:
            return bool(command(data).to_dict()["data"].get("duplicates"))
        except rs.DataError as error:
            if "iid" not in str(error):
                raise
            return True

    return list(map(has_acted, COMMANDS.values()))


def measure_rates():
    """Return the header and the rows of the table of how often each command acts."""

    def format_row(population):
        dataset_count = 1000 if population.startswith("independent") else 200
        return [
            population,
            *(f"{rate:.1%}" for rate in simulate_datasets(run_commands, dataset_count, population).mean(axis=0)),
        ]

    return ["data", *COMMANDS], map(format_row, POPULATIONS)


def find_false_positives(rng, seed, correlation, row_count):
    """Return whether `cor` and `coef` of two unrelated series are significant, with `iid` and with blocks."""
    data = draw_series(rng, correlation, row_count)
    options = {"y": "y", "x": "x", "stat": "cor,coef", "replicates": 499, "seed": seed}
    results = (
        get_result_rows(rs.bootstrap(data, **options, **remedy)) for remedy in ({"iid": True}, {"block": "auto"})
    )
    return [row["p_value"] <= 0.05 for result in results for row in (result[0], result[-1])]


def measure_block_sizes():
    """Return the header and the rows of the table of false positive rates."""
    header = ["series", "`--iid`: `cor`", "`coef`", "`--block auto`: `cor`", "`coef`"]
    cases = {"independent rows": 0, "AR(0.5)": 0.5, "AR(0.8)": 0.8, "AR(0.95)": 0.95, "random walks": 1}
    return header, (
        [name, *(f"{rate:.1%}" for rate in simulate_datasets(find_false_positives, 500, correlation, 365).mean(axis=0))]
        for name, correlation in cases.items()
    )


if __name__ == "__main__":
    publish_table("diagnostics.md", "blocks", *measure_block_sizes())
    publish_table("diagnostics.md", "rates", *measure_rates())
