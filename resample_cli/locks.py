"""A lock for process-wide state, and a cached property that takes no lock."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property:
        """As in Python 3.12. That of 3.11 holds one lock for all instances while it computes.

        A property that makes a pass over the rows needs this one: in `Backend.run_batched` it waits for the other jobs.
        """

        def __init__(self, function):
            self._function, self.__doc__ = function, function.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self._function.__name__, self._function(instance))


class ForkSafeLock:
    """A reentrant lock that is released in a forked child, where the thread that holds it doesn't exist."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Hold the lock for the duration of a `with` block."""
        with self._lock:
            yield
