"""Time k-fold of ten degrees on 100M rows with --dask, and rewrite the table of docs/dask.md. The data take 6 GB."""

import json
import logging
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import dask
import numpy as np
import psutil
import pyarrow
import pyarrow.csv
import pyarrow.parquet
from datasets import DATA_DIRECTORY, ensure_dataset, generate_curve
from distributed import LocalCluster
from publish import publish_table

from resample_cli.backends.dask.connection import ALLOCATOR_SETTINGS

FILE_COUNT, FILE_ROWS = 10, 10_000_000
RESAMPLE = Path(sys.executable).with_name("resample")
MODEL = ["--y", "y", "--x", "x", "--degree", "1..10", "--json"]
WRITERS = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}


class Timing(NamedTuple):
    """The wall time, peak memory and parsed JSON output of a process."""

    seconds: float
    megabytes: float  # the peak of the resident sizes of the process and its descendants, added up
    result: object


def ensure_files(extension):
    """Return the paths of the data files in the format `extension`, and generate those that don't exist."""
    paths = [DATA_DIRECTORY / f"curves.{extension}" / f"{index}.{extension}" for index in range(FILE_COUNT)]
    for index, path in enumerate(paths):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_name(".draft")
            WRITERS[extension](pyarrow.table(generate_curve(np.random.default_rng(index), FILE_ROWS)), temporary_path)
            temporary_path.replace(path)
    return paths


def time_command(*command):
    """Return the median of three runs, or the first run if that takes over a minute."""
    runs = [run_once(command)]
    runs += [run_once(command) for _ in range(2 if runs[0].seconds < 60 else 0)]
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def run_once(command):
    """Time one run of `command`, and sample its memory every 0.2 seconds."""
    with tempfile.TemporaryFile() as stdout:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=stdout)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(
                    peak, sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
                )
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.wait(0.2)
        seconds = time.perf_counter() - start
        stdout.seek(0)
        return Timing(seconds, peak / 2**20, json.load(stdout))


def time_kfold(paths, *options):
    """Time k-fold cross-validation of ten degrees on the files at `paths`."""
    return time_command(RESAMPLE, "kfold", *paths, *MODEL, *options)


def time_on_workers(worker_count, paths):
    """Time k-fold on a cluster of `worker_count` single-threaded workers, without the cluster's start-up."""
    cluster_options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    allocator = dask.config.set(ALLOCATOR_SETTINGS)
    with allocator, LocalCluster(n_workers=worker_count, threads_per_worker=1, **cluster_options) as cluster:
        return time_kfold(paths, "--dask", cluster.scheduler_address)


def format_row(job, timing, comparison="", goal="", with_memory=True):
    """Return the cells of a row of the table."""
    return [job, f"{timing.seconds:.1f}", f"{timing.megabytes:.0f}" * with_memory, comparison, goal]


def measure_rows():
    """Run each job, and yield its row of the table."""
    csv, parquet = ensure_files("csv"), ensure_files("parquet")
    in_memory = time_kfold([ensure_dataset(f"curve-{FILE_ROWS}.csv")])
    yield format_row("10M rows of CSV, in memory", in_memory)
    two_files, all_files = time_kfold(csv[: FILE_COUNT // 5], "--dask", "local"), time_kfold(csv, "--dask", "local")
    yield format_row("20M rows of CSV", two_files)
    time_ratio, memory_ratio = all_files.seconds / in_memory.seconds, all_files.megabytes / two_files.megabytes
    comparison = f"{time_ratio:.1f}× the time in memory; {memory_ratio:.2f}× the MB of 20M"
    yield format_row("100M rows of CSV", all_files, comparison, "20×; the same, and 1,500 MB")
    one_worker, two_workers = time_on_workers(1, csv), time_on_workers(2, csv)
    assert one_worker.result == two_workers.result == all_files.result
    yield format_row("the same on one running worker", one_worker, with_memory=False)
    yield format_row(
        "the same on two",
        two_workers,
        f"{one_worker.seconds / two_workers.seconds:.2f}× as fast as one",
        "1.6×",
        with_memory=False,
    )
    peer = time_command(sys.executable, Path(__file__).parent / "peers" / "with_dask.py", parquet[0].parent)
    from_parquet = time_kfold(parquet, "--dask", "local")
    # The folds differ, which moves so large a table's errors by less than this.
    assert np.allclose([row["estimate"] for row in from_parquet.result["results"]], peer.result, rtol=1e-6, atol=0)
    yield format_row("100M rows of Parquet, by the Dask script", peer)
    yield format_row(
        "100M rows of Parquet", from_parquet, f"{peer.seconds / from_parquet.seconds:.1f}× as fast as the script", "5×"
    )
    options = ["--x", "x", "--y", "y", "--stat", "alpha", "--json", "--dask", "local"]
    yield format_row(
        "the bootstrap of alpha on it, 10,000 replicates", time_command(RESAMPLE, "bootstrap", *parquet, *options)
    )


if __name__ == "__main__":
    publish_table(
        None if "--print" in sys.argv else "dask.md",
        "dask",
        ["job", "seconds", "MB", "comparison", "goal"],
        measure_rows(),
    )
