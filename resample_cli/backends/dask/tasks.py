"""Run one task for each partition, and combine the results in a fixed order. Dask reruns any task that is lost."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial, reduce
from typing import Any, Generic, TypeVar

import distributed

from resample_cli import blas, parallel, progress
from resample_cli.backends.dask.connection import VERSION_MISMATCH_REMEDY
from resample_cli.errors import DataError
from resample_cli.io.partitions.files import create_temporary_file
from resample_cli.version import __version__

T = TypeVar("T")

_FAN_IN = 4
_POLL_SECONDS, _MAX_WORKERLESS_POLLS = 2, 15


def get_worker_directory() -> str:
    """Return the current worker's temporary directory, which Dask deletes with the worker. Call it in a task."""
    return str(distributed.get_worker().local_directory)


class DiskBackedResult(Generic[T]):
    """A task's result that is stored on its worker's disk, and so takes no memory between passes."""

    def __init__(self, content: T) -> None:
        self._path = create_temporary_file(self, get_worker_directory())
        self._transferred: list[T] = []
        with self._path.open("wb") as file:
            pickle.dump(content, file, pickle.HIGHEST_PROTOCOL)

    def load(self) -> T:
        """Read the content. After a transfer from another worker, store it on this worker's disk first."""
        for content in self._transferred:
            DiskBackedResult.__init__(self, content)
        with self._path.open("rb") as file:
            return pickle.load(file)  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        """Send the content itself when Dask transfers the result to another worker."""
        return {"_transferred": self._transferred or [self.load()]}


def run_task(version: str, function: Callable[..., T], *inputs: Any) -> T:
    """Return `function(*inputs)`, computed on one thread. Raise `DataError` if the worker's version isn't `version`."""
    if version != __version__:  # the worker joined late
        raise DataError(
            f"A worker has version {__version__} of resample-cli, and the client {version}. {VERSION_MISMATCH_REMEDY}"
        )
    try:
        with blas.limit_to_one_thread(), parallel.disable_thread_pool():
            return function(*inputs)
    except OSError as error:
        raise DataError(
            f"A worker can't store its rows in {get_worker_directory()}: {error.strerror}. "
            "Give Dask a directory with free space, as with DASK_TEMPORARY_DIRECTORY."
        ) from None


def _reduce_results(combine: Callable[[T, T], T], *results: T) -> T:
    return reduce(combine, results)


class TaskRunner:
    """Submit tasks to `client`, and wait for their results while reporting progress."""

    def __init__(self, client: Any) -> None:
        self.client, self._pass_count = client, 0

    def submit_tasks(self, functions: Sequence[Callable[..., Any]], *inputs: Sequence[Any]) -> list[Any]:
        """Return a future for each function. Function i is called with the result of future i of each of `inputs`."""
        return list(self.client.map(partial(run_task, __version__), functions, *inputs, pure=False))

    def tree_reduce(self, futures: list[Any], combine: Callable[[T, T], T]) -> T:
        """Combine the results of `futures` in a fixed tree, so that the value doesn't depend on the workers.

        The list is emptied, so that Dask can release each result as soon as it has been combined.
        """
        level = futures
        while len(level) > 1:
            groups = (level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN))
            function = partial(_reduce_results, combine)
            level = [
                self.client.submit(run_task, __version__, function, *group, pure=False, priority=1) for group in groups
            ]
        [root] = level
        self._pass_count += 1
        with progress.enter_stage(f"Pass {self._pass_count}"):
            # In order, so that of several errors in the data the first is reported.
            for _ in progress.track_progress(range(len(futures)), len(futures)):
                if self._wait_until_done(future := futures.pop(0)).status != "finished":
                    self.get_result(future)
        return self.get_result(root)  # type: ignore[no-any-return]

    def get_result(self, future: Any) -> Any:
        """Wait for `future` and return its result. Raise `DataError` if the workers die."""
        try:
            return self._wait_until_done(future).result()
        except distributed.KilledWorker:
            raise DataError(
                "Every worker that took one of the partitions died. Give the workers more memory."
            ) from None

    def _wait_until_done(self, future: Any) -> Any:
        workerless_polls = 0
        while not future.done():
            try:
                with self.client.as_current():
                    distributed.wait(future, timeout=_POLL_SECONDS)
            except TimeoutError:
                workerless_polls = (
                    0 if self.client.status != "running" or self.client.nthreads() else workerless_polls + 1
                )
            except CancelledError:
                break
            if workerless_polls >= _MAX_WORKERLESS_POLLS:
                raise DataError("The Dask cluster has lost all its workers. Start some, and run again.")
        return future
