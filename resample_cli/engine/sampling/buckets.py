"""Buckets of rows or clusters, which are the resampling units of out-of-core data.

A hash assigns the units to a few thousand buckets, which are then as independent as the units are. A replicate needs
only each bucket's sums, so one pass over the rows serves every replicate.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column, Rows, sort_rows_by_code
from resample_cli.engine.backend import Backend, ColumnSet, RowFunction
from resample_cli.engine.numerics.hashing import assign_buckets
from resample_cli.engine.sampling.design import SamplingDesign, compute_unit_sums
from resample_cli.messages.sampling import BUCKET_SUMS_LIMIT

Summands = Callable[[Rows], Array]

_MIN_BUCKET_COUNT = 1_000  # a standard error from this many is accurate to 2%
_TARGET_SUM_COUNT = 1 << 22  # over all samples; merging more would take longer than computing them


def choose_bucket_count(sample_count: int, width: int) -> int:
    """Return the number of buckets for `sample_count` samples, where each bucket holds `width` sums."""
    count = min(max(_TARGET_SUM_COUNT // (sample_count * width), _MIN_BUCKET_COUNT), limits.MAX_DASK_LEVELS)
    limits.check_limit(count * sample_count * width, limits.MAX_DASK_SUMS, *BUCKET_SUMS_LIMIT)
    return count


class Summable(Protocol):
    """A statistic that is a function of sums over rows."""

    sum_count: int

    @property
    def column_set(self) -> ColumnSet: ...

    def compute_summands(self, rows: Rows) -> Array: ...

    def get_summand_function(self) -> RowFunction[Array]: ...


class HashPartitioner(NamedTuple):
    """Assigns each row to a bucket, by a hash of its value in the column `keys`."""

    keys: Column
    hash_keys: Callable[[Array], Array]
    bucket_count: int

    @staticmethod
    def from_rows(
        row_numbers: Column, row_count: int, clusters: Column | None, bucket_count: int, seed: int
    ) -> HashPartitioner:
        """Return a partitioner of the `clusters` or, without any, of the zero-based `row_numbers`."""
        if clusters is None:
            return HashPartitioner(
                row_numbers, lambda keys: assign_buckets(keys, row_count, (seed,), bucket_count), bucket_count
            )
        cluster_buckets = assign_buckets(np.arange(len(clusters.levels)), len(clusters.levels), (seed,), bucket_count)
        return HashPartitioner(clusters, cluster_buckets.take, bucket_count)

    def assign_buckets(self, data: ColumnSet, rows: Rows) -> Array:
        """Return the bucket of each of the `rows`."""
        return self.hash_keys(data.key_values[rows])


class Buckets:
    """The nonempty buckets of one sample. In `design`, each is a cluster of one row."""

    def __init__(self, backend: Backend, partitioner: HashPartitioner, weights: Array | None) -> None:
        self.backend, self.partitioner = backend, partitioner
        self._column_set = backend.read(ColumnSet(weights=weights, keys=partitioner.keys))
        self._sums: dict[Summands, Array] = {}

        def sum_weights(data: ColumnSet, rows: Rows) -> Array:
            row_weights = None if data.weights is None else data.weights[rows]
            return np.bincount(partitioner.assign_buckets(data, rows), row_weights, partitioner.bucket_count)

        all_sizes = backend.map_reduce(sum_weights, self._column_set)
        self.nonempty_buckets = np.flatnonzero(all_sizes)
        self.weights, bucket_count = all_sizes[self.nonempty_buckets], len(self.nonempty_buckets)
        self.design = SamplingDesign(
            bucket_count, np.array([0, bucket_count]), np.arange(bucket_count + 1), precomputed_sums=self._sums
        )
        self.pilot_buckets = self.nonempty_buckets.searchsorted(
            partitioner.assign_buckets(self._column_set, backend.rows)
        )

    def select_rows(self, bucket: int, inside: bool = True) -> Backend:
        """Return the rows inside, or else outside, nonempty bucket number `bucket`."""
        partitioner, bucket_id = self.partitioner, self.nonempty_buckets[bucket]
        return self.backend.filter_rows(
            lambda data, rows: (partitioner.assign_buckets(data, rows) == bucket_id) == inside,
            ColumnSet(keys=partitioner.keys),
        )

    def drop_bucket(self, bucket: int) -> Buckets:
        """Return the buckets of the sample without one of them."""
        return Buckets(self.select_rows(bucket, inside=False), self.partitioner, self._column_set.weights)

    def compute_sums(self, statistic: Summable) -> Array:
        """Return the statistic's (sum_count, buckets) sums, and store them in `design.precomputed_sums`."""
        partitioner, width, compute_summands = self.partitioner, statistic.sum_count, statistic.get_summand_function()

        def sum_partition(data: ColumnSet, rows: Rows) -> Array:
            order, bounds = sort_rows_by_code(partitioner.assign_buckets(data, rows), partitioner.bucket_count)
            sorted_rows, nonempty = np.r_[rows][order], np.flatnonzero(np.diff(bounds))
            design = SamplingDesign(len(order), np.array([0, len(nonempty)]), np.append(bounds[nonempty], len(order)))
            sums = np.zeros((width, partitioner.bucket_count))
            sums[:, nonempty] = compute_unit_sums(
                design, slice(0, len(nonempty)), lambda chunk: compute_summands(data, sorted_rows[chunk]), width
            )
            return sums

        column_set = statistic.column_set._replace(keys=partitioner.keys)
        sums = self.backend.map_reduce(sum_partition, column_set)[:, self.nonempty_buckets]
        self._sums[statistic.compute_summands] = sums
        return sums

    def estimate_noise(self, unit_count: float) -> float:
        """Return the relative error that hashing `unit_count` units into buckets adds to a standard error."""
        return math.sqrt(max(1 / len(self.nonempty_buckets) - 1 / unit_count, 0) / 2)

    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return type(None), ()  # a worker has no use for the sums
