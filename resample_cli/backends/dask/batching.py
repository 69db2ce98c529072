"""Batching the requests of independent jobs, so that one pass over the rows answers a request of each.

A job is ordinary code, such as a model's fit, that calls `submit_requests` whenever it needs a pass. Its thread only
keeps its stack while it waits: one job runs at a time, up to its next request, so every batch is deterministic.
A job must therefore hold no lock that another may need, such as that of `functools.cached_property` in Python 3.11.
"""

import threading
from collections.abc import Callable, Sequence
from itertools import islice
from queue import SimpleQueue
from typing import Any, TypeAlias

from resample_cli import parallel

_MAX_CONCURRENT_JOBS = 32  # every task holds a summary for each
_PassFunction: TypeAlias = Callable[[list[Any]], list[Any]]  # from a batch of requests to their results


class _Job(threading.Thread):
    """A function that is suspended at `requests`, which are empty once it has returned `result`."""

    def __init__(self, function: Callable[[], Any]) -> None:
        super().__init__(daemon=True)
        self._function, self._inbox, self._outbox = function, SimpleQueue[Any](), SimpleQueue[Any]()
        self.result: Any = None
        self.start()
        self.requests = self._wait_for_requests()

    def run(self) -> None:
        try:
            with parallel.disable_thread_pool():
                self.result = self._function()
            self._outbox.put([])
        except BaseException as error:
            self._outbox.put(error)

    def suspend(self, requests: list[Any]) -> list[Any]:
        """In the job's thread: wait for the results of `requests`."""
        self._outbox.put(requests)
        if (results := self._inbox.get()) is None:
            raise SystemExit
        return list(results)

    def resume(self, results: list[Any]) -> None:
        """Run the job up to its next requests."""
        self._inbox.put(results)
        self.requests = self._wait_for_requests()

    def cancel(self) -> None:
        """End the job's thread, if it is suspended."""
        self._inbox.put(None)

    def _wait_for_requests(self) -> list[Any]:
        if isinstance(message := self._outbox.get(), BaseException):
            raise message
        return list(message)


def submit_requests(requests: list[Any], run_pass: _PassFunction) -> list[Any]:
    """Return `run_pass(requests)`. Inside a job of `run_batched`, the requests join those of the other jobs."""
    job = threading.current_thread()
    return job.suspend(requests) if isinstance(job, _Job) else run_pass(requests)


def run_batched(functions: Sequence[Callable[[], Any]], run_pass: _PassFunction) -> list[Any]:
    """Return the result of each function. A function may call this too, and its jobs then join the same batches."""
    jobs: list[_Job] = []
    try:
        for start in range(0, len(functions), _MAX_CONCURRENT_JOBS):
            jobs.extend(map(_Job, functions[start : start + _MAX_CONCURRENT_JOBS]))
            while suspended := [job for job in jobs[start:] if job.requests]:
                results = iter(submit_requests([request for job in suspended for request in job.requests], run_pass))
                for job in suspended:
                    job.resume(list(islice(results, len(job.requests))))
    finally:
        for job in jobs:
            job.cancel()
    return [job.result for job in jobs]
