"""The sample of unused columns, and the detection of dates."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from resample_cli.columns import Column
from resample_cli.io.cells.datetimes import infer_timestamps
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import load_dataset
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.unused_columns import MAX_SAMPLE_ROWS

pytestmark = pytest.mark.usefixtures("cli")


def load_sample(source, x=("x",), **request):
    dataset = load_dataset(source, ReadOptions(), ColumnRequest(x, {}, sample_unused=True, **request))
    return dataset, {column.name: column for column in dataset.unused_sample}


def decode_levels(column):
    return [column.levels[code] if code >= 0 else None for code in column.values]


def write_source(frame, source_format):
    if source_format == "files":
        frame[:7].to_csv("a.csv", index=False)
        frame[7:].to_csv("b.csv", index=False)
        return ["a.csv", "b.csv"]
    if source_format in ("frame", "mapping"):
        return frame if source_format == "frame" else {name: frame[name].tolist() for name in frame}
    path = f"d.{source_format}"
    writers = {
        "csv": lambda: frame.to_csv(path, index=False),
        "xlsx": lambda: frame.to_excel(path, index=False),
        "parquet": lambda: frame.to_parquet(path, row_group_size=3000),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    }
    writers[source_format]()
    return path


@pytest.mark.parametrize(
    ("source_format", "row_count"),
    [
        ("xlsx", 40),
        *((name, count) for name in ["csv", "files", "parquet", "jsonl", "frame", "mapping"] for count in [40, 25_000]),
    ],
)
def test_sample_is_aligned_with_the_kept_rows(source_format, row_count):
    rows = np.arange(row_count)
    frame = pd.DataFrame(
        {
            "x": np.where(rows % 9 == 2, np.nan, rows),
            "unit": [f"u{row // 4}" if row != 5 else None for row in rows],
            "visit": rows % 4,
            "date": pd.Timestamp("1990-01-01") + pd.to_timedelta(rows, "D"),
        }
    )
    dataset, sample = load_sample(write_source(frame, source_format))
    sample_size = len(sample["unit"].values)
    assert sample_size == dataset.used_row_count if row_count == 40 else 10_000 < sample_size <= MAX_SAMPLE_ROWS
    kept = dataset.x[0].values[:sample_size].astype(int)
    assert decode_levels(sample["unit"]) == [f"u{row // 4}" if row != 5 else None for row in kept]
    assert sample["visit"].values.tolist() == (kept % 4).tolist()
    assert infer_timestamps(sample["date"]).tolist() == ((kept + 7305) * 86400e6).tolist()
    assert len(dataset.warnings) == 1


def test_sample_skips_total_rows_and_accepts_any_content():
    rows = [f"r{row},{row * row + 3},{['inf', '1,5', '$3', '1e99'][row % 4]!r},{2**60 + row},\n" for row in range(12)]
    Path("d.csv").write_text("name,x,mixed,id,empty\n" + "".join(rows).replace("'", '"') + "Total,542,,,\n")
    dataset, sample = load_sample("d.csv")
    assert list(sample) == ["name", "mixed", "id"] and len(dataset.warnings) == 1
    assert decode_levels(sample["id"]) == [str(2**60 + row) for row in range(12)]


def test_sample_has_the_excluded_columns(rng):
    data = {"id": np.arange(50), "x": rng.normal(size=50), "z": rng.normal(size=50)}
    assert list(load_sample(data, ["."], exclude=["z"])[1]) == ["id", "z"]
    assert load_sample(data, ["id,x,z"])[1] == {}


def test_sample_of_a_wide_table_prefers_discrete_columns(rng):
    data = {name: rng.normal(size=20_000) for name in ["x", *map(str, range(150))]} | {"site": np.arange(20_000) % 7}
    sample = load_sample(data)[1]
    assert "site" in sample and len(sample) == 10


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%b %d, %Y", "%Y-%m"])
def test_infer_timestamps_orders_dates(date_format):
    dates = pd.date_range("2020-01-01", periods=30, freq="MS")
    column = load_dataset(
        {"a": dates.strftime(date_format)}, ReadOptions(), ColumnRequest(["a"], {}, categorical=["a"])
    ).x[0]
    assert infer_timestamps(column).tolist() == dates.as_unit("us").astype(int).tolist()


def test_infer_timestamps_requires_a_name_for_numbers():
    values = np.array([20240131, np.nan, 20240201])
    assert np.diff(infer_timestamps(Column("order_date", values))[::2]) == 86400e6
    assert infer_timestamps(Column("created_at", np.array([1.7e9]))) == 1.7e15
    assert infer_timestamps(Column("price", values)) is None
    assert infer_timestamps(Column("time", np.arange(9.0))) is None


def test_infer_timestamps_rejects_other_text_without_pandas():
    script = (
        "import sys, numpy; from resample_cli.io.cells.datetimes import Column, infer_timestamps; "
        "levels = ['P001', '18-24', '12:30', 'May', '1.2.3', '555-12-3456', '2024-0017', '10.0.0.1']; "
        "print({infer_timestamps(Column('date', numpy.zeros(1, int), (level,))) for level in levels}, "
        "'pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["{None}", "False"]
