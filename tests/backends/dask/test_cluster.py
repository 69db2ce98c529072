"""Connecting to a cluster, the addresses that a local one listens on, and the effect of cluster failures on a run."""

import json
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import dask
import distributed
import psutil
import pytest

import resample_cli as rs
from resample_cli.workflows import inputs
from tests.support.clusters import assert_matches_in_memory, make_table, start_cluster, write_csv_partitions
from tests.support.processes import PROGRAM, run_in_terminal

pytestmark = pytest.mark.cluster

COMMANDS = [
    "kfold data --y y --x x,z,label --degree 1..3 --weights w",
    "kfold data --y c --x z --group site -k 3 --metric logloss",
    "bootstrap data --y y --x x,z --diff c -B 200",
]
LONG_COMMAND = "kfold data --y y --x x --repeats 5000 --dask local"


def test_one_worker_or_five_give_the_same_bytes(cli):
    write_csv_partitions(Path("data"), make_table(), count=10)
    with start_cluster(1) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        command_lines = [f"{command} --json --dask {cluster.scheduler_address}" for command in COMMANDS]
        expected = list(map(cli, command_lines))
        cluster.scale(5)
        client.wait_for_workers(5)
        assert list(map(cli, command_lines)) == expected and not any(outcome.status for outcome in expected)


def test_the_result_reports_hashed_folds(cli, client):
    assert "seed 0 (hashed)" in cli(f"kfold auto.csv --y mpg --x horsepower --dask {client.scheduler.address}").out


def test_a_killed_worker_changes_nothing(tmp_path):
    options = {"y": "y", "x": "x,label", "repeats": 6}
    directory = write_csv_partitions(tmp_path, make_table(), count=8)
    with start_cluster(2) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        expected, worker_pid = (
            rs.kfold(directory, dask=client, **options).to_dict(),
            min(client.run(os.getpid).values()),
        )
        task_count, killed = cluster.scheduler.n_tasks, []

        def kill_midway():
            while cluster.scheduler.n_tasks < 1.5 * task_count:
                time.sleep(0.002)
            os.kill(worker_pid, signal.SIGKILL)
            killed.append(worker_pid)

        threading.Thread(target=kill_midway, daemon=True).start()
        assert rs.kfold(directory, dask=client, **options).to_dict() == expected and killed


def test_a_run_leaves_nothing_on_the_workers(client, tmp_path):
    def list_temporary_files():
        directories = client.run(lambda dask_worker: dask_worker.local_directory).values()
        return {path for directory in directories for path in Path(directory).glob("tmp*")}

    existing_files = list_temporary_files()  # other tests share the cluster
    result = rs.kfold(write_csv_partitions(tmp_path, make_table()), y="y", x="x", dask=client)
    wait_until(lambda: list_temporary_files() <= existing_files)
    assert "Choose" in repr(result) or "MSE" in repr(result)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_local_cluster_listens_only_on_loopback_and_cleans_up_on_a_signal(cli, signal_number):
    write_csv_partitions(Path("data"), make_table())
    (scratch := Path("scratch").absolute()).mkdir()
    process = psutil.Popen(
        [*PROGRAM, *LONG_COMMAND.split()],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: any(scratch.glob("**/worker-*/tmp*")))
        processes = [process, *process.children(recursive=True)]
        sockets = [connection for member in processes for connection in member.net_connections()]
        assert {connection.laddr.ip for connection in sockets if connection.status == "LISTEN"} == {"127.0.0.1"}
        if signal_number == signal.SIGINT:
            os.killpg(process.pid, signal_number)  # as a terminal does
        else:
            process.send_signal(signal_number)
        assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 128 + signal_number)
        wait_until(lambda: not any(member.is_running() and member.status() != "zombie" for member in processes))
        assert not list(scratch.iterdir())
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def test_progress_is_displayed(cli):
    write_csv_partitions(Path("data"), make_table())
    status, output = run_in_terminal(LONG_COMMAND, until="Pass ")
    assert status == 130 and "Traceback" not in output


def test_a_local_cluster_writes_nothing_to_stderr(cli):
    completed = subprocess.run(
        [*PROGRAM, *["loocv", "auto.csv", "--y", "mpg", "--x", "horsepower", "--json", "--dask", "local"]],
        capture_output=True,
    )
    assert (completed.returncode, completed.stderr) == (0, b"")
    assert json.loads(completed.stdout)["results"][0]["estimate"] == pytest.approx(24.2315135179)


@pytest.mark.parametrize("is_open", [False, True])
def test_an_unreachable_scheduler(cli, is_open):
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        if is_open:
            unresponsive_socket.listen()
        command_line = (
            f"loocv auto.csv --y mpg --x horsepower --dask tcp://127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        )
        completed = subprocess.run([*PROGRAM, *command_line.split()], capture_output=True, text=True, timeout=60)
    assert (
        completed.returncode == 1
        and completed.stderr.startswith("Error: No Dask scheduler")
        and completed.stderr.count("\n") == 1
    )


def test_a_scheduler_that_ends_in_mid_run(cli):
    write_csv_partitions(Path("data"), make_table())
    with start_cluster(1) as cluster:
        command_line = LONG_COMMAND.replace("local", cluster.scheduler_address)
        process = subprocess.Popen([*PROGRAM, *command_line.split()], stderr=subprocess.PIPE, text=True)
        wait_until(lambda: cluster.scheduler.n_tasks > 50)
    message = process.communicate(timeout=90)[1]
    assert message == "Error: The connection to the Dask scheduler was lost. Restart it, and run again.\n"


def test_a_pipe_is_refused(cli):
    os.mkfifo("pipe")
    for name in ("pipe", "-", "/dev/stdin"):
        cli.refuses(f"loocv {name} --y mpg --x horsepower --dask local", 2, "can't read a pipe")


def test_a_worker_with_another_version(cli):
    def set_other_version():
        rs.__version__ = "0.0.1"

    with start_cluster(1) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        client.run(set_other_version)
        cli.refuses(f"loocv auto.csv --y mpg --x horsepower --dask {cluster.scheduler_address}", 1, "version 0.0.1")


def test_running_out_of_memory_suggests_dask(cli, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    monkeypatch.setattr(inputs, "load_dataset", raise_memory_error)
    cli.refuses("loocv auto.csv --y mpg --x horsepower", 1, "--dask local")


def test_an_adaptive_cluster_without_workers_is_scaled_up(tmp_path):
    path = write_csv_partitions(tmp_path, make_table())
    with start_cluster(0) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        cluster.adapt(minimum=0, maximum=1)
        assert_matches_in_memory(client, "loocv", path, y="y", x="x")


def test_an_unusable_temporary_directory_is_named(tmp_path):
    path, missing = write_csv_partitions(tmp_path / "data", make_table()), str(tmp_path / "missing")
    with dask.config.set({"temporary-directory": missing}), pytest.raises(rs.DataError, match="missing, can't be used"):
        rs.loocv(path, y="y", x="x", dask="local")
