"""Limit BLAS to one thread during a run.

Multithreaded BLAS sums in an order that depends on the core count. `parallel.py` uses the cores instead, in a fixed
order.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from resample_cli.locks import ForkSafeLock

# The limit is process-wide, so it is reference-counted: it holds from the first caller's entry to the last one's exit.
_lock = ForkSafeLock()
_reference_count = 0
_limiter: Any = None
_is_limited_by_environment = False


def set_single_thread_environment() -> None:
    """Limit BLAS permanently through environment variables. Call it before numpy is imported, and without user code.

    OpenBLAS then starts no thread pool, whose threads would busy-wait, and threadpoolctl need not find the library.
    """
    global _is_limited_by_environment
    for library in ("OPENBLAS", "MKL", "BLIS"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    _is_limited_by_environment = "numpy" not in sys.modules


def limit_to_one_thread() -> AbstractContextManager[None]:
    """Return a context in which BLAS uses one thread. It may be nested, or entered by several threads."""
    return nullcontext() if _is_limited_by_environment else _offset_reference_count(1)


def suspend_thread_limit() -> AbstractContextManager[None]:
    """Return a context that undoes an enclosing `limit_to_one_thread`, for calls to user code."""
    return _offset_reference_count(-1)


@contextmanager
def _offset_reference_count(delta: int) -> Iterator[None]:
    _update_limit(delta)
    try:
        yield
    finally:
        _update_limit(-delta)


def _update_limit(delta: int) -> None:
    from threadpoolctl import OpenBLASController

    global _reference_count, _limiter
    with _lock.hold():
        _reference_count += delta
        if _reference_count > 0 and _limiter is None:
            _limiter = _get_blas_controller().limit(limits=1)
        elif _reference_count <= 0 and _limiter is not None:
            _limiter.restore_original_limits()
            _limiter = None
        # threadpoolctl ignores calls from other threads until this one gives up control.
        OpenBLASController.clear_controlling_thread()


@cache
def _get_blas_controller() -> Any:
    import numpy  # noqa: F401  (threadpoolctl only finds a library that is loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
