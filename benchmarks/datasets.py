"""The benchmarks' input files, generated on first use. A file is named GENERATOR-ROWS.EXTENSION."""

import json
from pathlib import Path

import jobs
import numpy as np
import pandas as pd
from jobs.job import make_correlated_generator

DATA_DIRECTORY = Path(__file__).parent / ".data"
SAMPLE_DIRECTORY = Path(__file__).parent.parent / "sample_data"


def generate_curve(rng, row_count):
    """Generate a quadratic curve with normal noise."""
    x = rng.uniform(40, 230, row_count)
    return {"x": x, "y": 57 - 0.47 * x + 0.0012 * x**2 + rng.normal(0, 4, row_count)}


def generate_skewed(rng, row_count):
    """Generate a lognormal predictor and a response with heavy-tailed noise."""
    x = rng.lognormal(size=row_count)
    return {"x": x, "y": np.log(x) + rng.standard_t(4, row_count)}


def generate_tied(rng, row_count):
    """Generate a predictor and a response that are small counts, with many ties."""
    x = rng.poisson(12, row_count)
    return {"x": x, "y": rng.poisson(1 + x / 3)}


def generate_mixed(rng, row_count):
    """Generate numeric and categorical columns, a binary response, many small groups and a time column."""
    x, z = rng.lognormal(0, 0.7, row_count), rng.normal(size=row_count)
    return {
        "x": x,
        "z": z,
        "y": x + z + rng.normal(size=row_count),
        "c": np.where(x + z - 1.5 > rng.logistic(size=row_count), "yes", "no"),
        "arm": rng.choice(["a", "b"], row_count),
        "region": np.char.add("r", rng.integers(0, 20, row_count).astype(str)),
        "subject": rng.integers(0, row_count // 10, row_count),
        "site": rng.permutation(row_count) // 100,
        "t": np.arange(row_count),
    }


def generate_mixed30(rng, row_count):
    """Generate 30 numeric columns, and categorical ones of 6, 50, 300 and 800 Zipf-distributed levels.

    The responses are `y` (numeric), `binary`, `five` (five classes) and `count`.
    """
    numeric = rng.normal(size=(30, row_count))
    columns = {f"x{index}": values.round(5) for index, values in enumerate(numeric)}
    etas = rng.normal(0, 0.2, (5, 30)) @ numeric
    for level_count in (6, 50, 300, 800):
        probabilities = 1 / np.arange(1, level_count + 1)
        codes = rng.choice(level_count, row_count, p=probabilities / probabilities.sum())
        columns[f"c{level_count}"] = np.char.add("v", codes.astype(str))
        etas += rng.normal(0, 0.4, (5, level_count))[:, codes]
    return columns | {
        "y": (etas[0] + rng.normal(size=row_count)).round(5),
        "binary": np.where(etas[0] > rng.logistic(size=row_count), "yes", "no"),
        "five": np.array(list("abcde"))[(etas + rng.gumbel(size=etas.shape)).argmax(axis=0)],
        "count": rng.poisson(np.exp(etas[0] / 2)),
    }


GENERATORS = jobs.GENERATORS | {
    "curve": generate_curve,
    "skewed": generate_skewed,
    "tied": generate_tied,
    "mixed": generate_mixed,
    "mixed30": generate_mixed30,
    "linear3": make_correlated_generator(3),
    "linear50": make_correlated_generator(50),
    "classes20": make_correlated_generator(20, classes=True),
}


def write_parts(frame, path):
    """Write `frame` as 40 CSV files in the directory `path`."""
    path.mkdir(exist_ok=True)
    for index, row_indices in enumerate(np.array_split(frame.index, 40)):
        frame.loc[row_indices].to_csv(path / f"part{index:02}.csv", index=False)


def write_report(frame, path):
    """Write `frame` as a spreadsheet exports it: with a title, amounts in dollars, and a total."""
    amounts = frame.assign(y=frame.y.map("${:.2f}".format)).to_csv(index=False)
    path.write_text(f"Sales report\n\n{amounts}Total,${frame.y.round(2).sum():.2f}\n")


def write_sparse_records(frame, path):
    """Write JSON Lines in which each record has a key that no other has."""
    records = (row | {f"key{index}": 1} for index, row in enumerate(frame.round(4).to_dict("records")))
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


WRITERS = {
    "parts": write_parts,
    "report.csv": write_report,
    "keys.jsonl": write_sparse_records,
    "csv.zst": lambda frame, path: frame.to_csv(path, index=False),
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False, compression={"method": "gzip", "compresslevel": 4}),
    "de.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "utf16.csv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, double_precision=15),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


def ensure_dataset(name):
    """Return the path of the sample or generated data set `name`, and generate it if it doesn't exist."""
    if (SAMPLE_DIRECTORY / name).exists():
        return SAMPLE_DIRECTORY / name
    path = DATA_DIRECTORY / name
    if not path.exists():
        stem, extension = name.split(".", 1)
        generator_name, row_count = stem.split("-")
        DATA_DIRECTORY.mkdir(exist_ok=True)
        temporary_path = path.with_name(f"draft-{name}")
        WRITERS[extension](
            pd.DataFrame(GENERATORS[generator_name](np.random.default_rng(2027), int(row_count))), temporary_path
        )
        temporary_path.replace(path)
    return path
