"""Connect to a Dask cluster, or start a local one."""

import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import dask
import distributed

from resample_cli import scratch
from resample_cli.errors import DataError, ResampleError, UsageError
from resample_cli.parallel import CORE_COUNT
from resample_cli.version import __version__

_CONNECT_TIMEOUT_SECONDS, _WORKER_TIMEOUT_SECONDS, _MAX_SCALE_UP_SECONDS = 5, 10, 600
# By Dask's default, glibc unmaps every large block when it is freed. Mapping it again takes longer than the arithmetic.
ALLOCATOR_SETTINGS = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 256 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
}
_LOCAL_SETTINGS = {
    **ALLOCATOR_SETTINGS,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}
VERSION_MISMATCH_REMEDY = "Install the same version of resample-cli here, on the scheduler and on every worker."


@contextmanager
def connect_client(target: Any) -> Iterator[Any]:
    """Yield a `Client` whose workers have this version of the package, and convert a lost connection to `DataError`.

    `target` is "local", a scheduler's address or a `Client`. None means the current client, or else "local".
    """
    with ExitStack() as exit_stack:
        if target is None:
            target = "local"
            with suppress(ValueError):
                target = distributed.Client.current()
        if not isinstance(target, str | distributed.Client):
            raise UsageError(f"--dask takes local, an address or a Client, not a {type(target).__name__}.")
        if isinstance(target, str):
            exit_stack.enter_context(_silence_dask_logging())
            client = exit_stack.enter_context(
                _create_client(_start_local_cluster(exit_stack) if target.lower() == "local" else target)
            )
        else:
            client = target
        try:
            _check_workers(client)
            yield client
        except ResampleError:
            raise
        except Exception as error:
            # A job converts its own files' errors, so an OSError here comes from the connection.
            if client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise DataError("The connection to the Dask scheduler was lost. Restart it, and run again.") from None


@contextmanager
def _silence_dask_logging() -> Iterator[None]:
    """Mute Dask's log handlers, so that a failure gives a single error message."""
    levels = {handler: handler.level for handler in logging.getLogger("distributed").handlers}
    streams = [handler for handler in levels if isinstance(handler, logging.StreamHandler)]
    for handler in streams:
        handler.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for handler in streams:
            handler.setLevel(levels[handler])


def _start_local_cluster(exit_stack: ExitStack) -> Any:
    parent = dask.config.get("temporary-directory", None)
    try:
        directory = tempfile.mkdtemp(prefix="resample-", dir=parent)
    except OSError as error:
        raise DataError(
            f"Dask's temporary directory, {parent or tempfile.gettempdir()}, can't be used: {error.strerror}. "
            "Create it, or set DASK_TEMPORARY_DIRECTORY to another."
        ) from None
    exit_stack.enter_context(scratch.register_temporary_path(Path(directory)))
    exit_stack.enter_context(mock.patch.dict(os.environ))  # Dask sets its workers' variables in this process
    exit_stack.enter_context(dask.config.set({"temporary-directory": directory, **_LOCAL_SETTINGS}))
    try:
        with _block_sigint():
            cluster = distributed.LocalCluster(
                n_workers=CORE_COUNT,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},  # avoids port 8787
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            return exit_stack.enter_context(cluster)
    except (RuntimeError, OSError) as error:
        raise DataError(
            f'The local cluster didn\'t start ({error}). In a script, call this under `if __name__ == "__main__":`.'
        ) from None


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT while workers start. They inherit the mask, so Ctrl-C makes none of them print a traceback."""
    if sys.platform == "win32":
        yield
        return
    # The first semaphore starts multiprocessing's resource tracker, which would unblock SIGINT if it started later.
    multiprocessing.get_context("spawn").Semaphore()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _create_client(address: Any) -> Any:
    client_future: Future[Any] = Future()

    def connect() -> None:
        try:
            client_future.set_result(
                distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            )
        except Exception as error:
            client_future.set_exception(error)

    # Dask would wait indefinitely on an open port that is not a scheduler's, such as the dashboard's.
    threading.Thread(target=connect, daemon=True).start()
    try:
        return client_future.result(2 * _CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        reason = str(error) or "something else listens there"
        raise DataError(
            f"No Dask scheduler answers at {address} ({reason}). Check that it runs, and give its address, as in "
            "tcp://HOST:8786, or give --dask local."
        ) from None


def _wait_for_worker(client: Any) -> None:
    """An adaptive cluster starts a worker only for a pending task, and a batch system may take minutes to do so."""
    pending = client.submit(int, pure=False)
    for _ in range(_MAX_SCALE_UP_SECONDS // _WORKER_TIMEOUT_SECONDS):
        with suppress(TimeoutError):
            client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
            pending.cancel()
            return
        if not getattr(client.cluster, "plan", None):  # the workers that a cluster manager intends to start
            break
    raise DataError("The Dask scheduler has no worker. Start some with `dask worker ADDRESS`.")


def _check_workers(client: Any) -> None:
    def get_version() -> str:  # pickled by value, so a worker that lacks the package can run it
        return str(import_module("resample_cli").__version__)

    if client.status != "running":
        raise DataError("The Dask client is closed. Give one that is connected.")
    _wait_for_worker(client)
    for worker, worker_version in client.run(get_version, on_error="return").items():
        if worker_version != __version__ and not isinstance(worker_version, OSError):  # ignore a dead worker
            installed = (
                f"version {worker_version} of resample-cli"
                if isinstance(worker_version, str)
                else "no resample-cli that it can import"
            )
            raise DataError(
                f"The worker {worker} has {installed}, and this is version {__version__}. {VERSION_MISMATCH_REMEDY}"
            )
