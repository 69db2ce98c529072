"""The sampling design: whether rows, rows within strata, whole clusters or circular blocks are resampled."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from resample_cli.columns import Array, Column, Rows, apply_frequencies, multiply_weights
from resample_cli.engine.numerics.chunks import split_rows

LARGE_STRATUM_SIZE = 50  # units; a correction of m/(m − 1) to its variance then moves a standard error by under 1%
_TARGET_BATCH_CELLS, _MAX_BATCH_CELLS = 1 << 20, 1 << 25  # a batch's replicates × rows
_MIN_EFFICIENT_BATCH, _MAX_BATCH_SIZE = 32, 1 << 14  # a smaller batch makes the matrix product slow
_MAX_JACKKNIFE_RATIO = 1 << 20  # the change from deleting a smaller fraction of a unit's copies would lose digits


class SamplingDesign(NamedTuple):
    """The resampling units and strata of rows that are sorted so that each cluster and stratum is contiguous.

    A unit is a cluster, or a row if there are no clusters. `build_sampling_design` computes the sort order.

    With frequency weights, a unit stands for `multiplicities` identical units, which are drawn independently, and a
    cluster holds `row_copies` of each of its rows. `row_count`, `unit_count` and the bounds count stored rows and
    units, not their copies.
    """

    row_count: int
    stratum_bounds: Array  # (strata + 1,): each stratum's first unit, then `unit_count`
    cluster_bounds: Array | None = None  # (clusters + 1,): each cluster's first row, then `row_count`
    block_length: int | None = None
    precomputed_sums: Mapping[Any, Array] | None = None  # unit sums by summand function, if the rows aren't in memory
    jackknife_group_count: int = 1000  # for the grouped jackknife, used where leave-one-out is too slow
    multiplicities: Array | None = None  # (units,)
    row_copies: Array | None = None  # (rows,)

    @staticmethod
    def from_row_count(row_count: int, block_length: int | None = None) -> SamplingDesign:
        """Return the design of rows with no strata or clusters."""
        return SamplingDesign(row_count, np.array([0, row_count]), block_length=block_length)

    @property
    def unit_count(self) -> int:
        return int(self.stratum_bounds[-1])

    @property
    def frequencies(self) -> Array | None:
        """Each row's number of copies in the whole sample."""
        multiplicities = None if self.multiplicities is None else self.expand_to_rows(self.multiplicities)
        return multiply_weights(multiplicities, self.row_copies)

    @property
    def sample_size(self) -> int:
        """The number of units, counting their copies."""
        return self.unit_count if self.multiplicities is None else int(self.multiplicities.sum())

    @property
    def stratum_sizes(self) -> Array:
        """The number of units in each stratum, counting their copies."""
        if self.multiplicities is None:
            return np.diff(self.stratum_bounds)
        return np.add.reduceat(self.multiplicities, self.stratum_bounds[:-1])

    def count_deleted(self, units: slice) -> Array | None:
        """Return how many copies of each unit the jackknife deletes: 1, unless it has millions."""
        return None if self.multiplicities is None else 1 + self.multiplicities[units] // _MAX_JACKKNIFE_RATIO

    def get_unit_counts(self) -> Array:
        """Return how often each unit occurs in the sample itself."""
        return np.ones(self.unit_count, np.uint8) if self.multiplicities is None else self.multiplicities.copy()

    def count_rows(self, unit_counts: Array) -> Array:
        """Return (..., rows) counts from (..., units) counts."""
        return apply_frequencies(self.expand_to_rows(unit_counts), self.row_copies)

    @property
    def is_stratified(self) -> bool:
        return len(self.stratum_bounds) > 2

    @property
    def has_independent_rows(self) -> bool:
        return not self.is_stratified and self.cluster_bounds is None and self.block_length is None

    @property
    def batch_size(self) -> int:
        """The number of replicates in a batch. It depends only on `row_count`, so that a seed fixes the draws."""
        min_size = min(_MIN_EFFICIENT_BATCH, _MAX_BATCH_CELLS // self.row_count)
        return min(max(_TARGET_BATCH_CELLS // self.row_count, min_size, 1), _MAX_BATCH_SIZE)

    def get_unit_rows(self, units: slice) -> slice:
        """Return the rows of a range of units."""
        if self.cluster_bounds is None:
            return units
        return slice(int(self.cluster_bounds[units.start]), int(self.cluster_bounds[units.stop]))

    def expand_to_rows(self, unit_values: Array) -> Array:
        """Repeat (..., units) values to (..., rows)."""
        return (
            unit_values
            if self.cluster_bounds is None
            else np.repeat(unit_values, np.diff(self.cluster_bounds), axis=-1)
        )

    def sum_by_unit(self, row_values: Array) -> Array:
        """Sum (..., rows) values to (..., units)."""
        return (
            row_values
            if self.cluster_bounds is None
            else np.add.reduceat(row_values, self.cluster_bounds[:-1], axis=-1)
        )

    def get_row_units(self) -> Array:
        """Return the (rows,) unit index of each row."""
        return self.expand_to_rows(np.arange(self.unit_count))

    def get_stratum_row_bounds(self) -> Array:
        """Return each stratum's first row, followed by `row_count`."""
        return self.stratum_bounds if self.cluster_bounds is None else self.cluster_bounds[self.stratum_bounds]

    def drop_strata(self) -> SamplingDesign:
        """Return the same units as a single stratum."""
        return self._replace(stratum_bounds=np.array([0, self.unit_count]))

    def get_unit_strata(self, units: slice) -> Array:
        """Return the stratum index of each unit in a range."""
        if not self.is_stratified:
            return np.broadcast_to(0, units.stop - units.start)
        return np.searchsorted(self.stratum_bounds, np.arange(units.start, units.stop), side="right") - 1

    def group_strata_by_size(self) -> list[tuple[int, int]]:
        """Return (stratum size, stratum count) for each run of consecutive strata of equal size."""
        sizes = self.stratum_sizes
        starts = [0, *(np.flatnonzero(sizes[1:] != sizes[:-1]) + 1).tolist(), len(sizes)]
        return [(int(sizes[start]), stop - start) for start, stop in pairwise(starts)]

    def pool_singleton_strata(self) -> SamplingDesign:
        """Merge the strata of one unit, which have no variance estimate. A single one is merged with the next."""
        singleton_count = int(np.count_nonzero(self.stratum_sizes == 1))  # strata are sorted by size
        if not singleton_count or singleton_count == self.unit_count:
            return self
        return self._replace(stratum_bounds=np.delete(self.stratum_bounds, np.arange(1, max(singleton_count, 2))))

    def center_within_strata(self, unit_values: Array) -> Array:
        """Return (..., units) deviations from stratum means, scaled so that their sum of squares is unbiased."""
        sizes = self.stratum_sizes
        factors = np.repeat(np.sqrt(sizes / np.maximum(sizes - 1, 1)), np.diff(self.stratum_bounds))
        centered: Array = subtract_stratum_means(unit_values, self.stratum_bounds, self.multiplicities) * factors
        return centered

    def compute_between_strata_squares(self, counts: Array, unit_values: Array) -> Array:
        """Return each replicate's between-strata sum of squares of `unit_values`, given (replicates, units) counts."""
        totals = np.add.reduceat(counts * unit_values, self.stratum_bounds[:-1], axis=-1)
        squares: Array = np.square(totals) @ (1 / self.stratum_sizes)
        return squares


def subtract_stratum_means(values: Array, stratum_bounds: Array, multiplicities: Array | None = None) -> Array:
    """Return `values` minus their stratum's mean along the last axis. A constant stratum gives exact zeros."""
    sizes = np.diff(stratum_bounds)
    shifted = values - np.repeat(values[..., stratum_bounds[:-1]], sizes, axis=-1)
    totals = np.add.reduceat(apply_frequencies(shifted, multiplicities), stratum_bounds[:-1], axis=-1)
    counts = sizes if multiplicities is None else np.add.reduceat(multiplicities, stratum_bounds[:-1])
    deviations: Array = shifted - np.repeat(totals / counts, sizes, axis=-1)
    return deviations


def compute_unit_sums(design: SamplingDesign, units: slice, summands: Callable[[Rows], Array], width: int) -> Array:
    """Return the (width, units) sums of `summands` over the rows of one copy of each unit.

    `summands` maps rows to a (width, rows) array.
    """
    if design.precomputed_sums is not None:
        return design.precomputed_sums[summands][:, units]
    rows = design.get_unit_rows(units)
    if design.cluster_bounds is None:
        return summands(rows)
    sums = np.zeros((width, units.stop - units.start))
    starts = design.cluster_bounds[units]
    for chunk in split_rows(rows, width):
        assert isinstance(chunk, slice)
        first, last = starts.searchsorted([chunk.start, chunk.stop - 1], "right") - 1
        offsets = np.maximum(starts[first : last + 1] - chunk.start, 0)
        sums[:, first : last + 1] += np.add.reduceat(
            apply_frequencies(summands(chunk), design.row_copies, chunk), offsets, axis=1
        )
    return sums


def has_reused_ids(clusters: Column, strata: Column) -> bool:
    """Return whether any cluster id occurs in more than one stratum."""
    stratum_of_id = np.empty(clusters.values.max(initial=0) + 1, strata.values.dtype)
    stratum_of_id[clusters.values] = strata.values
    return bool((stratum_of_id[clusters.values] != strata.values).any())


def nest_clusters(clusters: Column, strata: Column | None) -> Array:
    """Return each row's cluster code. Ids are nested within strata: one id in two strata is two clusters."""
    if not strata or not has_reused_ids(clusters, strata):
        return clusters.values
    return np.unique(np.left_shift(clusters.values, 32, dtype=np.int64) | strata.values, return_inverse=True)[1]


def build_sampling_design(
    row_count: int,
    strata: Column | None,
    clusters: Column | None,
    block_length: int | None,
    frequencies: Array | None = None,
    are_copies_independent: Array | None = None,
) -> tuple[Rows, SamplingDesign]:
    """Return the row order that makes clusters and strata contiguous, and the design of the rows in that order.

    A row's `frequencies` copies belong to its cluster, unless the (rows,) mask `are_copies_independent` makes each copy
    a cluster of its own.
    """
    if not strata and not clusters:
        return slice(0, row_count), SamplingDesign.from_row_count(row_count, block_length)._replace(
            multiplicities=frequencies
        )
    multiplicities, row_copies = (None, frequencies) if clusters else (frequencies, None)
    if frequencies is not None and are_copies_independent is not None:
        multiplicities = np.where(are_copies_independent, frequencies, 1)
        row_copies = frequencies // multiplicities
    order = units = np.arange(row_count)
    if clusters:  # several times as fast as a stable argsort
        keys = np.left_shift(nest_clusters(clusters, strata), 32, dtype=np.int64)
        keys |= order
        keys.sort()
        np.bitwise_and(keys, 0xFFFFFFFF, out=order)
        units = np.right_shift(keys, 32, out=keys)
    is_unit_start = np.append(True, units[1:] != units[:-1])
    sizes = np.array([np.count_nonzero(is_unit_start)])
    if strata:
        stratum = strata.values[order]
        # Sort the strata by size, so that those of equal size are drawn in one call.
        sizes = copies = np.bincount(stratum[is_unit_start])
        if multiplicities is not None:
            copies = np.bincount(stratum[is_unit_start], multiplicities[order[is_unit_start]])
        stratum_order = np.lexsort((stratum, copies[stratum]))
        sizes = sizes[np.argsort(copies, kind="stable")]
        order, is_unit_start = order[stratum_order], is_unit_start[stratum_order]
    cluster_bounds = np.append(np.flatnonzero(is_unit_start), row_count) if clusters else None
    return order, SamplingDesign(
        row_count,
        np.cumsum([0, *sizes[sizes > 0]]),
        cluster_bounds,
        multiplicities=None if multiplicities is None else multiplicities[order[is_unit_start]],
        row_copies=None if row_copies is None else row_copies[order],
    )
