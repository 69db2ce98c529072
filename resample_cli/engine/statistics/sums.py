"""Statistics that are functions of sums over rows.

A batch of replicates is then one matrix product, and a jackknife value one subtraction.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import iadd
from typing import TYPE_CHECKING

import numpy as np

from resample_cli.columns import Array, Rows, apply_frequencies
from resample_cli.engine.numerics.chunks import CACHE_FLOATS, split_for_cache
from resample_cli.engine.sampling.batches import BlockBatch, ResampleBatch
from resample_cli.engine.sampling.design import SamplingDesign, compute_unit_sums
from resample_cli.engine.statistics.base import Statistic
from resample_cli.parallel import parallel_map

if TYPE_CHECKING:
    from resample_cli.engine.sampling.buckets import Buckets

_MAX_CACHED_FLOATS = 1 << 24  # summands beyond this are recomputed for each batch
_MIN_LOOKUP_BLOCK_LENGTH = 4  # shorter ones are faster as counts
_MAX_PRODUCT_REPLICATES = 256


def _choose_product_size(design: SamplingDesign, width: int) -> int:
    """Return the number of replicates in one matrix product."""
    return min(design.batch_size, max(16 * CACHE_FLOATS // width, 1), _MAX_PRODUCT_REPLICATES)


def make_replicate_summer(
    design: SamplingDesign, summands: Callable[[slice], Array], width: int
) -> Callable[[Array], Array]:
    """Return a function from (replicates, units) counts to the (width, replicates) sums of `summands`.

    `summands` maps a range of units to a (width, units) array. For a stack, both have a last axis of samples.
    """
    product_size = _choose_product_size(design, width)
    unit_chunks = split_for_cache(design.unit_count, 4 * product_size + width, min_length=64)
    cached = list(parallel_map(summands, unit_chunks)) if design.unit_count * width <= _MAX_CACHED_FLOATS else None

    def sum_chunk(counts: Array) -> Array:
        blocks = zip(unit_chunks, cached or map(summands, unit_chunks), strict=True)
        return reduce(iadd, (_multiply_counts(block, counts[:, units].astype(float)) for units, block in blocks))

    def sum_replicates(counts: Array) -> Array:
        sums = [sum_chunk(counts[chunk]) for chunk in split_for_cache(len(counts), 4 * design.unit_count, product_size)]
        return sums[0] if len(sums) == 1 else np.hstack(sums)

    return sum_replicates


def _multiply_counts(summands: Array, counts: Array) -> Array:
    sums: Array = summands @ counts.T if summands.ndim == 2 else counts @ summands
    return sums


def compute_moving_sums(summands: Array, length: int) -> Array:
    """Return the (rows, width) sums of the (width, rows) `summands` over the circular block at each row.

    It uses repeated doubling, since differences of a cumulative sum would lose precision after an outlier.
    """
    sums = summands
    covered = 1
    for bit in f"{length:b}"[1:]:
        sums, covered = sums + np.roll(sums, -covered, axis=1), 2 * covered
        if bit == "1":
            sums, covered = sums + np.roll(summands, -covered, axis=1), covered + 1
    return np.ascontiguousarray(sums.T)


class SumStatistic(Statistic):
    """A statistic that depends on the rows only through the sums of their `compute_summands`."""

    has_fast_jackknife = True
    sum_count: int
    total: Array  # (sum_count, 1): the sums over all rows
    buckets: Buckets | None = None  # for out-of-core data; the row indices of a resample are then buckets

    @abstractmethod
    def compute_summands(self, rows: Rows) -> Array:
        """Return the (sum_count, rows) contributions of `rows` to the sums."""

    @abstractmethod
    def compute_from_sums(self, sums: Array, scale: Array) -> tuple[Array, Array]:
        """Return (resamples, terms) values from (sum_count, resamples) `sums`, and whether each resample is reliable.

        The rounding error of `sums` is proportional to `scale`. An unreliable resample is recomputed from its rows.
        """

    def sum_buckets(self, drawn: Array) -> Array:
        """Return the (sum_count, 1) sums over the `drawn` buckets, without any subtraction."""
        assert self.buckets
        design = self.buckets.design
        bucket_sums = compute_unit_sums(design, slice(None), self.compute_summands, self.sum_count)
        sums: Array = bucket_sums @ np.bincount(drawn, minlength=design.unit_count)
        return sums[:, None]

    def compute_from_counts(self, sums: Array, counts: Array, design: SamplingDesign) -> tuple[Array, Array]:
        """Return `compute_from_sums` for resamples whose (resamples, units) `counts` are known too."""
        return self.compute_from_sums(sums, sums)

    def make_evaluator(self, design: SamplingDesign) -> Callable[[ResampleBatch], Array]:
        if (
            design.block_length
            and design.block_length >= _MIN_LOOKUP_BLOCK_LENGTH
            and design.row_count * self.sum_count <= _MAX_CACHED_FLOATS
        ):
            return self._make_block_evaluator(design, design.block_length)

        sum_replicates = make_replicate_summer(
            design,
            lambda units: compute_unit_sums(design, units, self.compute_summands, self.sum_count),
            self.sum_count,
        )

        def evaluate(batch: ResampleBatch) -> Array:
            values, is_reliable = np.empty((len(batch), len(self.terms))), np.empty(len(batch), bool)
            for chunk in split_for_cache(
                len(batch), self.total.size, min_length=_choose_product_size(design, self.sum_count)
            ):
                sums = sum_replicates(batch.unit_counts[chunk])
                values[chunk], is_reliable[chunk] = self.compute_from_counts(sums, batch.unit_counts[chunk], design)
            return self.recompute_unreliable(values, is_reliable, partial(self.compute_replicate, batch))

        return evaluate

    def _make_block_evaluator(self, design: SamplingDesign, length: int) -> Callable[[ResampleBatch], Array]:
        """Return an evaluator that looks up one sum for each block, instead of multiplying each row."""
        summands = self.compute_summands(slice(0, design.row_count))
        is_varying = np.ptp(summands, axis=1) > 0  # the count of rows needs no look-up
        block_sums, constant_sums = (
            compute_moving_sums(summands[is_varying], length),
            design.row_count * summands[:, :1],
        )
        last_block_sums = (
            compute_moving_sums(summands[is_varying], design.row_count % length)
            if design.row_count % length
            else block_sums
        )

        def evaluate(batch: ResampleBatch) -> Array:
            assert isinstance(batch, BlockBatch)
            varying_sums = last_block_sums[batch.starts[:, -1]]
            ones = np.ones(batch.starts.shape[1] - 1)
            for chunk in split_for_cache(len(batch), len(ones) * self.sum_count):
                varying_sums[chunk] += ones @ block_sums.take(batch.starts[chunk, :-1], axis=0, mode="clip")
            sums = constant_sums.repeat(len(batch), axis=1)
            sums[is_varying] = varying_sums.T
            return self.recompute_unreliable(
                *self.compute_from_sums(sums, sums), partial(self.compute_replicate, batch)
            )

        return evaluate

    def compute_leave_one_out(self, design: SamplingDesign, units: slice) -> tuple[Array, Array]:
        """Return `compute_from_sums` for the sample without each of the `units` in turn."""
        deleted = apply_frequencies(
            compute_unit_sums(design, units, self.compute_summands, self.sum_count), design.count_deleted(units)
        )
        return self.compute_from_sums(self.total - deleted, self.total)

    def compute_jackknife(self, design: SamplingDesign) -> Iterator[tuple[Array, Array]]:
        def compute_chunk(units: slice) -> tuple[Array, Array]:
            def compute_reference(index: int) -> Array:
                return self.compute_without_unit(design, units.start + index)

            values, is_reliable = self.compute_leave_one_out(design, units)
            return design.get_unit_strata(units), self.recompute_unreliable(values, is_reliable, compute_reference)

        min_length = 256 if design.cluster_bounds is None else 16
        return parallel_map(
            compute_chunk, split_for_cache(design.unit_count, 2 * self.total.size, min_length=min_length)
        )
