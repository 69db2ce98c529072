"""A pseudorandom permutation of row indices that each partition can evaluate without a table of all rows."""

import math

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.numerics.chunks import split_for_cache

_MIN_FOUR_ROUND_BASE = 256  # from this base, four rounds make a Feistel network look random


def permute_indices(indices: Array, count: int, key: tuple[int, ...]) -> Array:
    """Map `indices` through a bijection of `range(count)` chosen by `key`, so that folds get exact sizes.

    The bijection is a Feistel network on an index's two digits in base ⌈√count⌉. A result of `count` or more is mapped
    again (cycle walking).
    """
    base = math.isqrt(count - 1) + 1
    tables = np.random.default_rng(key).integers(0, base, (4 if base >= _MIN_FOUR_ROUND_BASE else 8, base), np.uint32)

    def apply_network(values: Array) -> Array:
        high = values // base
        high, low = high.astype(np.uint32), (values - high * base).astype(np.uint32)
        for table in tables:
            high += table.take(low, mode="clip")
            high, low = low, np.minimum(high, high - np.uint32(base))  # the sum modulo the base
        hashed: Array = high.astype(np.int64) * base + low
        if len(out_of_range := np.flatnonzero(hashed >= count)):
            hashed[out_of_range] = apply_network(hashed[out_of_range])
        return hashed

    return np.concatenate([apply_network(indices[chunk]) for chunk in split_for_cache(len(indices), 16)])


def assign_buckets(indices: Array, count: int, key: tuple[int, ...], bucket_count: int) -> Array:
    """Return the permuted `indices` modulo `bucket_count`."""
    buckets = permute_indices(indices, count, key)
    buckets -= buckets // bucket_count * bucket_count  # several times faster than numpy's %
    return buckets.astype(np.int32)
