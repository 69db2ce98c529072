"""Quantiles, interpolated between order statistics as numpy and R do by default."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from resample_cli.columns import Array, Column, apply_frequencies, count_copies
from resample_cli.engine.sampling.batches import ResampleBatch
from resample_cli.engine.sampling.design import SamplingDesign
from resample_cli.engine.statistics.base import Statistic, Term


class OrderStatistic(Statistic):
    """A quantile of one column, each of whose rows stands for `frequencies` copies."""

    def __init__(self, name: str, probability: float, column: Column, frequencies: Array | None) -> None:
        self.probability, self.column, self.frequencies = probability, column, frequencies
        self.terms, self.tail_fraction = [Term(name, column.name)], min(probability, 1 - probability)
        self.sorted_values = np.sort(column.values)
        self.row_count = count_copies(slice(0, len(column.values)), frequencies)
        self._rank_ends = None if frequencies is None else frequencies[self.order].cumsum()

    @cached_property
    def order(self) -> Array:
        return np.argsort(self.column.values)

    def find_indices(self, ranks: Array) -> Array:
        """Return the index in `sorted_values` of the copy that has each of these ranks, counted from 0."""
        return ranks if self._rank_ends is None else self._rank_ends.searchsorted(ranks, "right")

    @abstractmethod
    def count_within(self, fraction: float, from_top: bool) -> int:
        """Return how many of the lowest or highest rows hold at most `fraction` of the weight."""


class Quantile(OrderStatistic):
    """The unweighted quantile: Hyndman and Fan's type 7."""

    def __init__(self, name: str, probability: float, column: Column, frequencies: Array | None = None) -> None:
        super().__init__(name, probability, column, frequencies)
        self.estimate = self.interpolate(np.array([self.row_count]), self.find_indices)[0]

    def count_within(self, fraction: float, from_top: bool) -> int:
        return int(fraction * self.row_count)

    def compute_ranks(self, counts: Array) -> tuple[Array, Array, Array]:
        """Return the ranks below and above the quantile, and its fractional position, in samples of size `counts`."""
        position = self.probability * (counts - 1)
        low = position.astype(np.int64)
        return low, np.minimum(low + 1, counts - 1), position - low

    def interpolate(self, counts: Array, find_indices: Callable[[Array], Array]) -> Array:
        """Return the (samples, 1) quantiles. `find_indices` maps a rank in each sample to its `sorted_values` index."""
        low, high, fraction = self.compute_ranks(counts)
        below, above = self.sorted_values[find_indices(low)], self.sorted_values[find_indices(high)]
        values: Array = below + fraction * (above - below)
        return values[:, None]

    def compute_on_rows(self, rows: Array) -> Array:
        return np.quantile(self.column.values[rows], [self.probability])

    def compute_on_frequencies(self, frequencies: Array) -> Array:
        return Quantile(self.terms[0].statistic, self.probability, self.column, frequencies).estimate

    def make_evaluator(self, design: SamplingDesign) -> Callable[[ResampleBatch], Array]:
        # Each rank is located in two steps: its block of sorted rows, and then its row within the block.
        units = design.get_row_units()[self.order]
        dtype = np.int32 if self.frequencies is None else np.int64
        block = min(max(int(design.row_count**0.5), 8), 1024)
        block_starts = np.arange(0, design.row_count, block)

        def evaluate_chunk(unit_counts: Array) -> Array:
            counts = apply_frequencies(np.take(unit_counts, units, axis=1, mode="clip"), design.row_copies, self.order)
            cumulative = np.add.reduceat(counts, block_starts, axis=1, dtype=dtype).cumsum(axis=1)
            replicates = np.arange(len(counts))

            def find_indices(ranks: Array) -> Array:
                blocks = (cumulative <= ranks[:, None]).sum(axis=1)
                rank_in_block = ranks - np.where(blocks > 0, cumulative[replicates, blocks - 1], 0)
                indices = np.minimum(blocks[:, None] * block + np.arange(block), design.row_count - 1)
                within = counts[replicates[:, None], indices].cumsum(axis=1, dtype=dtype)
                result: Array = blocks * block + (within <= rank_in_block[:, None]).sum(axis=1)
                return result

            return self.interpolate(cumulative[:, -1], find_indices)

        return lambda batch: batch.map_chunks(evaluate_chunk, design.row_count // 4)

    def compute_jackknife(self, design: SamplingDesign) -> Iterator[tuple[Array, Array]]:
        units = design.get_row_units()
        deleted = design.count_deleted(slice(0, design.unit_count))
        # The number of copies that each row loses when its unit is deleted.
        copies = design.count_rows(np.ones(design.unit_count, np.int64) if deleted is None else deleted)
        # Without a unit, the row of rank r moves up one index for each of the unit's rows that has at most
        # r rows of other units below it.
        others_below = np.empty(design.row_count, np.int64)
        others_below[self.order] = (
            np.arange(design.row_count) if self._rank_ends is None else np.append(0, self._rank_ends[:-1])
        )
        if design.cluster_bounds is not None:
            by_unit = self.order[np.argsort(units[self.order], kind="stable")]
            copies = copies[by_unit]
            copies_before = copies.cumsum() - copies
            others_below = others_below[by_unit] - (copies_before - copies_before[design.cluster_bounds[units]])

        def find_indices(ranks: Array) -> Array:
            return self.find_indices(ranks + design.sum_by_unit(copies * (others_below <= ranks[units])))

        yield (
            design.get_unit_strata(slice(0, design.unit_count)),
            self.interpolate(self.row_count - design.sum_by_unit(copies), find_indices),
        )


class WeightedQuantile(OrderStatistic):
    """The mean of the values over a window of the cumulative weight that is one effective row wide.

    With equal weights this is the interpolated quantile (Akinshin's weighted form of Hyndman and Fan's type 7).
    """

    def __init__(
        self, name: str, probability: float, column: Column, weights: Array, frequencies: Array | None = None
    ) -> None:
        super().__init__(name, probability, column, frequencies)
        self.sorted_weights = weights[self.order]
        self._copies = np.ones(len(weights), np.int64) if frequencies is None else frequencies
        self.estimate = self.compute_on_frequencies(self._copies)

    def count_within(self, fraction: float, from_top: bool) -> int:
        step = -1 if from_top else 1
        weights, copies = self.sorted_weights[::step], self._copies[self.order[::step]]
        cumulative = np.append(0, np.cumsum(weights * copies))
        index = cumulative.searchsorted(limit := fraction * cumulative[-1], "right") - 1
        return int(
            copies[:index].sum() + ((limit - cumulative[index]) // weights[index] if index < len(weights) else 0)
        )

    def _compute_from_counts(self, row_counts: Array) -> Array:
        weights = row_counts[:, self.order] * self.sorted_weights
        cumulative = weights.cumsum(axis=1)
        window = (weights @ self.sorted_weights)[:, None] / cumulative[:, -1:]
        cumulative -= self.probability * (cumulative[:, -1:] - window)
        filled = np.divide(cumulative, window, out=cumulative).clip(0, 1, out=cumulative)
        # Start at the window's first value, and add each increment times the fraction of the window above it.
        has_started = filled > 0
        first = self.sorted_values[has_started.argmax(axis=1)]
        values: Array = first + (has_started - filled)[:, :-1] @ np.diff(self.sorted_values)
        return values[:, None]

    def compute_on_rows(self, rows: Array) -> Array:
        return self.compute_on_frequencies(np.bincount(rows, minlength=len(self.order)))

    def compute_on_frequencies(self, frequencies: Array) -> Array:
        values: Array = self._compute_from_counts(frequencies[None])[0]
        return values

    def make_evaluator(self, design: SamplingDesign) -> Callable[[ResampleBatch], Array]:
        return lambda batch: batch.map_chunks(
            lambda counts: self._compute_from_counts(design.count_rows(counts)), 4 * design.row_count
        )


def draw_quantile_replicates(
    statistics: Sequence[Statistic], rng: np.random.Generator, replicate_count: int
) -> Array | None:
    """Return (statistics, replicates) values for independent rows, or None unless all are quantiles of one column.

    A resample is the sorted column at ⌊nU⌋ for n uniform U. Their order statistics are ratios of sums of gamma
    variables, so only the few that are needed are drawn.
    """
    quantiles = [quantile for quantile in statistics if isinstance(quantile, Quantile)]
    if len(quantiles) < len(statistics) or len({quantile.column.name for quantile in quantiles}) > 1:
        return None
    count = np.array([quantiles[0].row_count])
    ranks = np.unique([quantile.compute_ranks(count)[:2] for quantile in quantiles])
    spacings = np.diff(ranks, prepend=-1, append=count)
    cumulative = rng.standard_gamma(spacings[:, None], (len(spacings), replicate_count)).cumsum(axis=0)
    indices = quantiles[0].find_indices(
        np.minimum((cumulative[:-1] / cumulative[-1] * count).astype(np.int64), count - 1)
    )
    return np.hstack(
        [quantile.interpolate(count, lambda rank: indices[ranks.searchsorted(rank[0])]) for quantile in quantiles]
    ).T
