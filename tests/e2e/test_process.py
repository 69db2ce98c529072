"""The program as a process: pipes, signals, terminals and start-up."""

import gzip
import json
import os
import re
import resource
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from resample_cli import __version__, parallel
from tests.conftest import ROOT
from tests.support.oracles import AUTO
from tests.support.processes import PROGRAM, run_in_terminal, run_shell


def test_input_from_pipes_and_redirection(cli):
    Path("auto.gz").write_bytes(gzip.compress(Path("auto.csv").read_bytes()))
    for script in ("cat auto.gz | resample kfold -", "resample kfold <(cat auto.csv)", "< auto.csv resample kfold -"):
        process = run_shell(f"{script} --y mpg --x horsepower --json")
        assert json.loads(process.stdout)["results"] == cli.rows(f"kfold {AUTO}") and process.stderr == ""
    assert run_shell("resample kfold - --y mpg --x horsepower -o auto.csv < auto.csv").returncode == 2


def test_a_closed_output_pipe_is_not_an_error(cli):
    process = run_shell(f"resample kfold {AUTO} --degree 1..10 --repeats 100 --json | head -1")
    assert (process.returncode, process.stdout, process.stderr) == (0, "{\n", "")


def test_a_terminal_gets_color_unless_no_color_is_set(cli):
    assert "\x1b[36m" in run_in_terminal(f"kfold {AUTO} --degree 1,2")[1]
    assert not re.search(r"\x1b\[[\d;]*3\dm", run_in_terminal(f"kfold {AUTO} --degree 1,2", NO_COLOR="1")[1])


def test_ascii_fallback(cli):
    for line in (f"kfold {AUTO} --degree 1,2", f"bootstrap {AUTO}"):
        output = run_shell(f"resample {line}", env={"PYTHONIOENCODING": "ascii"}).stdout
        assert "###" in output and "\\u" not in output


def test_a_long_run_shows_progress_and_sigint_leaves_no_file(cli):
    status, output = run_in_terminal(
        "bootstrap default.csv --y default --x balance -B 1000000 -o r.json", until="Working"
    )
    assert status == 130 and "Traceback" not in output
    assert sorted(path.name for path in Path().iterdir()) == ["auto.csv", "default.csv", "portfolio.csv"]


def test_a_full_disk_keeps_the_existing_files(cli):
    Path("old.csv").write_text("old")
    Path("old.json").write_text("old")
    process = run_shell(
        f"resample kfold {AUTO} -o old.json --predictions old.csv",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
    )
    assert process.returncode == 1 and "old.csv can't be written" in process.stderr
    assert Path("old.csv").read_text() == Path("old.json").read_text() == "old" and not list(Path().glob(".*"))


@pytest.mark.parametrize(
    ("line", "forbidden_modules"),
    [
        ("--help", "numpy|pandas"),
        ("--version", "numpy|pandas"),
        ("kfold --help", "numpy|pandas"),
        (f"kfold {AUTO}", "scipy|matplotlib|pandas|pydantic"),
    ],
)
def test_heavy_imports_are_lazy(cli, line, forbidden_modules):
    process = run_shell(f"resample {line}", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (
        process.returncode == 0
        and "typer" in process.stderr
        and not re.search(rf"\| +({forbidden_modules})$", process.stderr, re.M)
    )


def test_version_and_completion():
    assert run_shell("resample --version").stdout == f"resample {__version__}\n"
    environment = {"_RESAMPLE_COMPLETE": "complete_bash", "COMP_WORDS": "resample kfold --deg", "COMP_CWORD": "2"}
    assert run_shell("resample", env=environment).stdout.split() == ["--degree"]


@pytest.mark.parametrize(
    "command",
    ["", "validate", "loocv", "kfold", "cv", "predict", "bootstrap", "simulate", "simulate alpha", "simulate cv"],
)
def test_each_help_has_a_working_example(cli, command):
    Path("sample_data").symlink_to(ROOT / "sample_data")
    example = re.search(r"Example:\s+resample (.*)", cli(f"{command} --help").out.replace("\\\n", ""), re.S)[1]
    assert example.startswith(command) and cli(example).status == 0


@pytest.mark.parametrize("command", ["", "kfold", "predict", "bootstrap", "simulate cv"])
def test_help_shows_no_python_type(cli, command):
    assert not re.search(r"<\w+>|\[default|<=|>=", cli(f"{command} --help").out)


def test_values_are_validated_and_names_are_case_insensitive(cli):
    cli.refuses(f"loocv {AUTO} --time ''", 2, "--time is empty")
    cli.refuses(f"kfold {AUTO} --seed -1", 2, "Error: --seed must be at least 0")
    cli.refuses(f"kfold {AUTO} -k ten", 2, "an integer")
    assert cli(f"kfold {AUTO} --model LINEAR --metric MAE --rng R --format CSV").status == 0
    assert cli(f"bootstrap {AUTO} --stat Coef --model Linear --ci BCa -B 20").status == 0


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "<&-", "2>&- <&-"])
def test_the_result_survives_a_closed_or_full_stream(cli, redirection):
    process = run_shell(f"resample kfold auto.csv --y mpg --x . --json {redirection}")
    assert process.returncode == 0 and json.loads(process.stdout)["warnings"]


@pytest.mark.parametrize(
    "line",
    [f"kfold {AUTO} >&-", f"kfold {AUTO} >/dev/full", "--help >/dev/full", "--version >&-", "kfold - --y y --x x <&-"],
)
def test_an_unusable_required_stream_gives_one_error(cli, line):
    process = run_shell(f"resample {line}")
    assert process.returncode == 1 and process.stderr.startswith("Error: Standard") and process.stderr.count("\n") == 1


def test_predictions_to_a_closed_pipe_are_not_an_error(cli):
    process = run_shell("resample kfold default.csv --y income --x balance --predictions /dev/stdout | head -1")
    assert (process.returncode, process.stdout[:11], process.stderr) == (0, "row,method,", "")


def has_written_temporary_file():
    with suppress(FileNotFoundError):  # the validation of output paths creates and removes an empty one
        return any(path.stat().st_size for path in Path().glob(".r.json*"))


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_during_a_write_leaves_no_temporary_file(cli, signal_number):
    os.mkfifo("pipe")  # it has no reader, so the run blocks after writing its first temporary file
    process = subprocess.Popen(
        [*PROGRAM, *f"kfold {AUTO} -o r.json --predictions pipe".split()],
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),
    )
    while process.poll() is None and not has_written_temporary_file():
        time.sleep(0.01)
    process.send_signal(signal_number)
    assert process.wait() == 128 + signal_number and not list(Path().glob("*r.json*"))


USER_CODE = """
import gc, multiprocessing, os, signal
log = open("log.txt", "w")
def write_log(frame):
    log.write("called\\n")
    os.write(1, b"from C\\n")
    return frame.mpg.mean()
def send_sigterm(frame):
    try:
        os.kill(os.getpid(), signal.SIGTERM)
    except BaseException:
        pass
    return 1
def get_settings(frame):
    from threadpoolctl import threadpool_info
    return {"collector": gc.get_threshold()[0], "threads": threadpool_info()[0]["num_threads"]}
def compute_square(value):
    return value * value
def spawn_worker(frame):
    if "result" not in globals():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            globals()["result"] = pool.apply_async(compute_square, [3]).get(60)
    return result
"""


def run_user_statistic(function, **environment):
    Path("user.py").write_text(USER_CODE)
    return run_shell(
        f"resample bootstrap auto.csv --x mpg -B 5 --ci percentile --json --stat user.py:{function}", env=environment
    )


def test_user_code_files_are_flushed_and_its_output_goes_to_stderr(cli):
    process = run_user_statistic("write_log")
    assert json.loads(process.stdout)["results"]
    assert Path("log.txt").read_text().count("called") == process.stderr.count("from C") >= 6


def test_user_code_cannot_catch_a_signal(cli):
    process = run_user_statistic("send_sigterm")
    assert (process.returncode, process.stdout) == (143, "")


def test_user_code_keeps_its_gc_and_blas_settings(cli):
    rows = json.loads(run_user_statistic("get_settings", OPENBLAS_NUM_THREADS="2").stdout)["results"]
    assert rows[0]["estimate"] < 10_000 and rows[1]["estimate"] == min(2, parallel.WORKER_COUNT)


def test_spawned_workers_can_import_user_code(cli):
    assert json.loads(run_user_statistic("spawn_worker").stdout)["results"][0]["estimate"] == 9
