"""Progress tracking. Loops record their progress here, and the command line polls it."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_loops: list[list[int]] = []  # [completed, total] of each running loop, outermost first
_stage_names = ["Working"]
_expected_seconds = 0.0


@contextmanager
def enter_stage(name: str) -> Iterator[None]:
    """Restart the progress bar under `name`, for a step whose proportion of the whole run is unknown."""
    outer_loops = _loops.copy()
    _loops.clear()
    _stage_names.append(name)
    try:
        yield
    finally:
        _loops[:] = outer_loops
        _stage_names.pop()


def get_stage_name() -> str:
    """Return the name of the innermost stage."""
    return _stage_names[-1]


def set_expected_seconds(seconds: float) -> None:
    """Record a workflow's forecast of its run time."""
    global _expected_seconds
    _expected_seconds = seconds


def get_expected_seconds() -> float:
    """Return the latest forecast of the run time, or 0 if there is none."""
    return _expected_seconds


def track_progress(items: Iterable[T], total: int) -> Iterator[T]:
    """Yield `items`, counting each as one of `total` steps. Only loops of the main thread are counted."""
    if threading.current_thread() is not threading.main_thread():
        yield from items
        return
    loop, depth = [0, max(total, 1)], len(_loops)
    _loops.append(loop)
    try:
        for item in items:
            yield item
            loop[0] += 1
    finally:
        del _loops[depth:]


def get_completed_fraction() -> float:
    """Return the progress of the current stage, from 0 to 1. An inner loop subdivides one step of its outer loop."""
    fraction = 0.0
    for completed, total in reversed(_loops.copy()):
        fraction = (completed + fraction) / total
    return fraction
