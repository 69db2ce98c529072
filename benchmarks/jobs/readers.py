"""One simple job for each input format."""

from jobs.job import Job

_EXTENSIONS = ["csv", "csv.gz", "csv.zst", "de.csv", "utf16.csv", "report.csv", "parts", "jsonl", "parquet"]

WIDE = [
    *(Job(f"kfold curve-{{n}}.{extension} --y y --x x", "scikit-learn") for extension in _EXTENSIONS),
    Job("kfold |curve-{n}.csv --y y --x x", "scikit-learn"),
    Job("kfold curve-{n}.xlsx --y y --x x", "scikit-learn", max_rows=100_000),
]
