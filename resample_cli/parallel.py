"""A shared thread pool. Results are yielded in input order, so they never depend on the core count."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")

CORE_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKER_COUNT = min(CORE_COUNT, 8)  # more threads would only wait for the GIL
MIN_THREADED_SIZE = 20_000  # array elements; smaller tasks spend their time in Python, contending for the GIL
_thread_state = threading.local()


def parallel_map(function: Callable[[T], R], items: Iterable[T], threaded: bool = True) -> Iterator[R]:
    """Yield `function(item)` for each item in order, computing a few items ahead in the thread pool.

    It runs serially if `threaded` is false, or inside a worker thread, where the other cores are already busy.
    """
    items = iter(items)
    first_items = list(islice(items, 2))
    is_worker = getattr(_thread_state, "is_worker", False)
    if not threaded or is_worker or len(first_items) < 2 or WORKER_COUNT == 1:
        yield from map(function, chain(first_items, items))
        return
    pending: deque[Future[R]] = deque()
    try:
        for item in chain(first_items, items):
            pending.append(_get_pool().submit(function, item))
            if len(pending) > 2 * WORKER_COUNT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


@contextmanager
def disable_thread_pool() -> Iterator[None]:
    """Treat the current thread as a worker: `parallel_map` is serial, and numpy's floating-point warnings are off.

    This is for a thread of another pool, such as Dask's, which already occupies the cores.
    """
    was_worker = getattr(_thread_state, "is_worker", False)
    _thread_state.is_worker = True
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _thread_state.is_worker = was_worker


@cache
def _get_pool() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(WORKER_COUNT, initializer=_initialize_worker)


def _initialize_worker() -> None:
    _thread_state.is_worker = True
    np.seterr(all="ignore")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)  # a forked child has none of the pool's threads
