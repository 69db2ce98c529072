"""Time our jobs and their peers, and rewrite the tables of docs/speed.md, saving after each row.

With no WORDS and no --missing, the tables start afresh. Otherwise only the measured rows are replaced.
"""

import argparse
import re
import sys
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from jobs import HEADLINE, SHAPES, SWEEP_ROW_COUNTS, WIDE
from publish import format_table_row, read_table, write_table
from timing import JobError, measure_job, prepare_arguments

PAGE = "speed.md"
FAILURES = []


@contextmanager
def record_failure(job):
    """Record a job that fails or disagrees with its peer, and continue. Such a job gets no row."""
    try:
        yield
    except JobError as error:
        print(error, file=sys.stderr, flush=True)
        FAILURES.append(job.key[0])


def format_seconds(timing, clock="seconds"):
    """Return the field `clock` of `timing` as a cell, or a lower bound if the run timed out."""
    return f"over {timing.seconds:.0f}" if timing.timed_out else f"{getattr(timing, clock):.2f}"


def format_ratio(longer, shorter):
    """Return the ratio of two wall times as a cell, which is empty if the denominator timed out."""
    return "" if shorter.timed_out else f"{'over ' if longer.timed_out else ''}{longer.seconds / shorter.seconds:.1f}×"


def measure_headline_job(job):
    """Return the cells of a row of the headline table."""
    timing, peer_timing, floor_timing = measure_job(job, time_budget=4, timeout=120)
    return {
        "seconds": format_seconds(timing),
        "MB": f"{timing.megabytes:.0f}",
        "its seconds": format_seconds(peer_timing) if peer_timing else "",
        "ratio": format_ratio(peer_timing, timing) if peer_timing else "",
        "floor": f"{format_seconds(floor_timing)} ({timing.seconds / floor_timing.seconds:.2f}×)"
        if floor_timing
        else "",
    }


def measure_shape_job(job):
    """Return the cells of a row of the table of data shapes."""
    timing, peer_timing, _ = measure_job(job, time_budget=2, timeout=60)
    return {
        "CPU seconds": format_seconds(timing, "cpu_seconds"),
        "MB": "" if timing.timed_out else f"{timing.megabytes:.0f}",
        "its CPU seconds": format_seconds(peer_timing, "cpu_seconds") if peer_timing else "",
    }


def measure_sweep_job(job):
    """Return the cells of a row of the sweep, one for each row count."""
    cells = {}
    for sized_job in job.expand_sizes(SWEEP_ROW_COUNTS):
        timing, peer_timing, _ = measure_job(sized_job, time_budget=0.5, timeout=30)
        cells[f"{sized_job.row_count:,} rows"] = format_seconds(timing) + (
            f" ({format_ratio(peer_timing, timing)})" if peer_timing and not timing.timed_out else ""
        )
    return cells


class Table(NamedTuple):
    """A table of docs/speed.md, and the jobs in its rows."""

    marker: str
    jobs: list
    header: list[str]
    measure_cells: Callable  # takes a job, and returns its cells by column heading

    def select_jobs(self, patterns):
        """Return the jobs whose key matches all the regular expressions in `patterns`."""
        return [job for job in self.jobs if all(re.search(pattern, " ".join(job.key)) for pattern in patterns)]

    def measure_jobs(self, patterns, only_missing, should_save):
        """Measure and print the selected jobs. With `should_save`, rewrite the table after each."""
        published_rows = read_table(PAGE, self.marker) if patterns or only_missing else []
        rows = {(row["job"], row["peer"]): row for row in published_rows}
        print(format_table_row(self.header))
        for job in self.select_jobs(patterns):
            if only_missing and job.key in rows:
                continue
            rows.pop(job.key, None)
            with record_failure(job):
                rows[job.key] = {"job": job.key[0], "peer": job.key[1], "goal": job.goal, **self.measure_cells(job)}
                print(format_table_row(self.order_cells(rows[job.key])), flush=True)
            if should_save:
                table = [self.order_cells(rows[listed_job.key]) for listed_job in self.jobs if listed_job.key in rows]
                write_table(PAGE, self.marker, self.header, table)

    def order_cells(self, row):
        """Return the cells of `row` in the order of the header."""
        return [row.get(column, "") for column in self.header]


MAIN_TABLES = [
    Table(
        "headline",
        HEADLINE,
        ["job", "seconds", "MB", "peer", "its seconds", "ratio", "floor", "goal"],
        measure_headline_job,
    ),
    Table("shapes", SHAPES, ["job", "CPU seconds", "MB", "peer", "its CPU seconds", "goal"], measure_shape_job),
]
SWEEP = Table(
    "wide", WIDE, ["job", "peer", *(f"{row_count:,} rows" for row_count in SWEEP_ROW_COUNTS)], measure_sweep_job
)


def check_jobs(jobs):
    """Run each job and its peer once, check that they agree, and print their CPU times."""
    for job in jobs:
        with record_failure(job):
            timings = filter(None, measure_job(job, time_budget=0, timeout=60))
            print(*job.key, "CPU seconds:", *(format_seconds(timing, "cpu_seconds") for timing in timings), flush=True)


def main():
    """Run the benchmarks that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORDS", help="patterns, all found in a chosen row's job and peer")
    parser.add_argument("--wide", action="store_true", help="the sweep, in place of the headline jobs and the shapes")
    parser.add_argument("--missing", action="store_true", help="only the rows that the page lacks, as after Ctrl-C")
    parser.add_argument("--print", action="store_true", help="leave the page as it is")
    parser.add_argument("--data", action="store_true", help="only make the jobs' files")
    parser.add_argument("--check", type=int, metavar="ROWS", help="only run the sweep once at this size, and print")
    arguments = parser.parse_args()
    for table in [SWEEP] if arguments.wide or arguments.check else MAIN_TABLES:
        row_counts = [arguments.check] if arguments.check else SWEEP_ROW_COUNTS
        jobs = [sized_job for job in table.select_jobs(arguments.words) for sized_job in job.expand_sizes(row_counts)]
        for job in jobs:
            prepare_arguments(job)
        if arguments.check:
            check_jobs(jobs)
        elif jobs and not arguments.data:
            table.measure_jobs(arguments.words, arguments.missing, should_save=not arguments.print)
    if FAILURES:
        sys.exit("\n".join(["These jobs failed:", *FAILURES]))


if __name__ == "__main__":
    main()
