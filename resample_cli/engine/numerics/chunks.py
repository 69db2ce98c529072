"""Split rows into chunks that fit the CPU cache, and reduce over them in a fixed order.

`width` is the number of floats of working memory that a computation needs for each row or item.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import TypeVar

import numpy as np

from resample_cli.columns import Array, Rows, count_rows
from resample_cli.engine.numerics.linalg import SUBSAMPLE_SIZE, accumulate_qr_factor
from resample_cli.parallel import parallel_map

T = TypeVar("T")

CACHE_FLOATS = 1 << 19  # with smaller chunks, threads lose their gain to contention for the GIL


def split_for_cache(count: int, width: int, min_length: int = 1, max_floats: int | None = None) -> list[slice]:
    """Split `range(count)` into slices of at most `max_floats` (default: the cache), but of at least `min_length`."""
    return split_range(count, max((max_floats or CACHE_FLOATS) // max(width, 1), min_length))


def split_range(count: int, length: int) -> list[slice]:
    """Split `range(count)` into slices of `length`. The last may be shorter."""
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def split_rows(rows: Rows, width: int) -> list[Rows]:
    """Split `rows`, which may be (folds, rows), into cache-sized chunks along the last axis."""
    # A wide model's chunks must be long enough to amortize the work on its p × p matrices.
    min_length = min(width, 1024)
    fold_count = 1 if isinstance(rows, slice) else rows.size // count_rows(rows)
    return [slice_rows(rows, chunk) for chunk in split_for_cache(count_rows(rows), width * fold_count, min_length)]


def slice_rows(rows: Rows, chunk: slice) -> Rows:
    """Return the positions `chunk` of `rows`, along the last axis."""
    return slice(rows.start + chunk.start, rows.start + chunk.stop) if isinstance(rows, slice) else rows[..., chunk]


def subsample_rows(rows: Rows) -> Array:
    """Return at most `SUBSAMPLE_SIZE` evenly spaced elements of `rows`."""
    if isinstance(rows, slice):
        return np.arange(rows.start, rows.stop, count_rows(rows) // SUBSAMPLE_SIZE + 1)
    return rows[:: len(rows) // SUBSAMPLE_SIZE + 1]


def count_folds_in_cache(width: int, fold_size: int) -> int:
    """Return how many folds of `fold_size` rows fit the cache, each with a (width, width) matrix."""
    return CACHE_FLOATS // (width * (fold_size + width))


def map_reduce(function: Callable[[Rows], T], rows: Rows, width: int, combine: Callable[[T, T], T] = operator.add) -> T:
    """Apply `function` to each chunk of in-memory `rows` in parallel, and merge the results in order."""
    return reduce(combine, parallel_map(function, split_rows(rows, width)))


def compute_qr_factor(build_columns: Callable[[Rows], Array], rows: Rows, width: int) -> Array:
    """Return the QR factor R, over all `rows`, of the (width, rows) matrix that `build_columns` returns."""
    return accumulate_qr_factor(map(build_columns, split_rows(rows, width)))
