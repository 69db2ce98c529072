"""Time whole processes, alternating between `resample` and its peer, and check that their results agree."""

import io
import json
import os
import re
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from datasets import ensure_dataset

PEER_DIRECTORY = Path(__file__).parent / "peers"
MAX_RUNS = 5
# A thread limit inherited from the shell would slow the peers.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
DATA_NAME = re.compile(r"\|?(\w+(-\d+)?\.(?!py:)[a-z][a-z0-9.]*)")


class JobError(Exception):
    """A job failed, or its result differs from the peer's."""


class Timing(NamedTuple):
    """The wall time, CPU time, peak memory and standard output of a process."""

    seconds: float
    cpu_seconds: float
    megabytes: float
    output: bytes
    timed_out: bool

    def parse_output(self):
        """Return the output as a JSON value or, if it is CSV, as a DataFrame."""
        return json.loads(self.output) if self.output[:1] in b"[{" else pd.read_csv(io.BytesIO(self.output))


def prepare_arguments(job):
    """Generate the job's data sets. Return its arguments with their paths, and the file for standard input or None."""
    arguments, stdin_path = [], None
    for argument in shlex.split(job.command_line):
        match = DATA_NAME.fullmatch(argument)
        if argument.startswith("|"):
            argument, stdin_path = "-", ensure_dataset(match[1])
        elif match:
            argument = str(ensure_dataset(match[1]))
        arguments.append(argument)
    return arguments, stdin_path


def run_once(command, stdin_path, timeout, expects_error=False):
    """Time one run of `command`, and kill it after `timeout` seconds."""
    pipe_writer = stdin_path and subprocess.Popen(["cat", stdin_path], stdout=subprocess.PIPE)
    with tempfile.TemporaryFile() as stdout, tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        # GNU time reports the child's own peak; one forked from here would count this process's memory.
        child = subprocess.Popen(
            ["/usr/bin/time", "--quiet", "-f", "%U %S %M", "-o", usage.name, *command],
            stdin=pipe_writer.stdout if pipe_writer else subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            cwd=PEER_DIRECTORY,
            env=ENVIRONMENT,
            process_group=0,
        )
        timer = threading.Timer(timeout, os.killpg, [child.pid, signal.SIGKILL])
        timer.start()
        try:
            stderr = child.communicate()[1].decode()
        finally:
            timer.cancel()
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
        seconds = time.perf_counter() - start
        if seconds >= timeout:
            return Timing(timeout, timeout, 0, b"", timed_out=True)
        if not ("Error: " in stderr and "Traceback" not in stderr if expects_error else child.returncode == 0):
            raise JobError(f"{shlex.join(command)} ended with status {child.returncode}:\n{stderr}")
        user, system, kilobytes = map(float, usage.read().split())
        stdout.seek(0)
        return Timing(seconds, user + system, kilobytes / 1024, stdout.read(), timed_out=False)


def build_resample_command(job, arguments):
    """Return the command that runs `resample`, from the command line or as a Python function."""
    arguments = [*arguments, *job.resample_options.split()]
    if job.in_python:
        return [sys.executable, str(PEER_DIRECTORY.with_name("in_python.py")), *arguments]
    return [str(Path(sys.executable).with_name("resample")), *arguments, "--format", job.format]


def build_peer_command(job, arguments):
    """Return the peer's command, or None if the job has no peer or R is not installed."""
    if job.peer.startswith("R "):
        return shutil.which("Rscript") and ["Rscript", job.peer_script or "with_r.R", job.peer[2:], *arguments]
    if not job.peer:
        return None
    script = job.peer_script or {"scikit-learn": "with_sklearn.py", "SciPy": "with_scipy.py"}[job.peer]
    return [sys.executable, script, *arguments, *(["--in-python"] if job.in_python else [])]


def compute_median_timing(runs):
    """Return the last of `runs`, with the median wall and CPU times of all."""
    medians = {clock: statistics.median(getattr(run, clock) for run in runs) for clock in ("seconds", "cpu_seconds")}
    return runs[-1]._replace(**medians)


def measure_job(job, time_budget, timeout):
    """Return the timings of `resample`, the peer and the floor, with None for one that the job lacks.

    Each command is repeated until it has used `time_budget` seconds, and a run is killed after `timeout` seconds.
    """
    arguments, stdin_path = prepare_arguments(job)
    floor_command = [sys.executable, "floor.py", *arguments] if job.times_floor else None
    commands = [build_resample_command(job, arguments), build_peer_command(job, arguments), floor_command]
    runs = [[] for _ in commands]
    for _ in range(MAX_RUNS):
        for command_runs, command in zip(runs, commands, strict=True):
            if command and sum(run.seconds for run in command_runs) <= time_budget:
                command_runs.append(run_once(command, stdin_path, timeout, job.expects_error))
    timing, peer_timing, floor_timing = (
        compute_median_timing(command_runs) if command_runs else None for command_runs in runs
    )
    if peer_timing and not (
        timing.timed_out
        or peer_timing.timed_out
        or job.results_agree(timing.parse_output(), peer_timing.parse_output())
    ):
        outputs = "\n".join(run.output[:3000].decode() for run in (timing, peer_timing))
        raise JobError(f"The results differ on {job.command_line}:\n{outputs}")
    return timing, peer_timing, floor_timing
