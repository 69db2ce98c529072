"""Draw batches of bootstrap resamples from a sampling design."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.sampling.counts import draw_multinomial
from resample_cli.engine.sampling.design import SamplingDesign
from resample_cli.engine.sampling.r_random import RRandomState
from resample_cli.messages.sampling import R_DRAWS_LIMIT

_MAX_COPIES_DRAWN = 12  # per unit, on average; drawing more copies one by one is slower than a binomial draw


class ResampleBatch:
    """A batch of resamples, stored as the (replicates, units) number of times that each unit was drawn."""

    def __init__(self, design: SamplingDesign, unit_counts: Array) -> None:
        self.design, self.unit_counts = design, unit_counts

    def __len__(self) -> int:
        return len(self.unit_counts)

    @cached_property
    def row_counts(self) -> Array:
        """The (replicates, rows) number of times that each row was drawn."""
        return self.design.count_rows(self.unit_counts)

    def map_chunks(self, function: Callable[[Array], Array], width: int) -> Array:
        """Apply `function` to cache-sized chunks of `unit_counts`, and stack its results.

        `width` is the number of floats that `function` needs for each replicate.
        """
        return np.vstack([function(self.unit_counts[chunk]) for chunk in split_for_cache(len(self), width)])

    def get_rows(self, replicate: int) -> Array:
        """Return the row indices of one resample, with repeats, in an unspecified order."""
        return np.repeat(np.arange(self.design.row_count), self.design.expand_to_rows(self.unit_counts[replicate]))

    def get_rows_in_draw_order(self, replicate: int, rng: np.random.Generator) -> Array:
        """Return the row indices of one resample with its units in random order, for order-dependent statistics."""
        # Repeat each unit by its count. This is several times as fast as np.repeat.
        units = np.bincount(self.unit_counts[replicate].cumsum(dtype=np.intp))[:-1].cumsum()
        rng.shuffle(units)
        if self.design.cluster_bounds is None:
            return units
        starts, sizes = self.design.cluster_bounds[units], np.diff(self.design.cluster_bounds)[units]
        rows: Array = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        return rows


class BlockBatch(ResampleBatch):
    """Circular block resamples, stored as the (replicates, blocks) first row of each block.

    The last block is truncated so that a resample has `row_count` rows. With no block length, each block is one row.
    """

    def __init__(self, design: SamplingDesign, starts: Array) -> None:
        self.design, self.starts, self.length = design, starts, design.block_length or 1

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def unit_counts(self) -> Array:  # type: ignore[override]
        row_count, starts = self.design.row_count, self.starts.astype(np.intp, copy=False)
        stops = starts + np.minimum(self.length, row_count - self.length * np.arange(starts.shape[1]))
        wraps = stops >= row_count
        # Counts are the cumulative sum of +1 at each block's start and −1 at its stop. uint8 wraparound cancels.
        steps, offsets = np.zeros((len(self), row_count), np.uint8), np.arange(len(self))[:, None] * row_count
        np.add.at(steps.reshape(-1), (starts + offsets).ravel(), np.uint8(1))
        np.subtract.at(steps.reshape(-1), (stops - row_count * wraps + offsets).ravel(), np.uint8(1))
        steps[:, 0] += wraps.sum(axis=1, dtype=np.uint8)
        return np.cumsum(steps, axis=1, dtype=np.uint8)

    def get_rows(self, replicate: int) -> Array:
        rows: Array = (self.starts[replicate, :, None] + np.arange(self.length)).ravel() % self.design.row_count
        return rows[: self.design.row_count]

    def get_rows_in_draw_order(self, replicate: int, rng: np.random.Generator) -> Array:
        return self.get_rows(replicate)


class LazyRowBatch(ResampleBatch):
    """Resamples of independent rows, each drawn from its own seed on demand, so that none needs shuffling."""

    def __init__(self, design: SamplingDesign, rng: np.random.Generator, replicate_count: int) -> None:
        self.design, self.seeds = design, rng.integers(0, 1 << 63, (replicate_count, 2))

    def __len__(self) -> int:
        return len(self.seeds)

    def get_rows(self, replicate: int) -> Array:
        return np.random.default_rng(self.seeds[replicate]).integers(0, self.design.row_count, self.design.row_count)

    def get_rows_in_draw_order(self, replicate: int, rng: np.random.Generator) -> Array:
        return self.get_rows(replicate)


def draw_batch(design: SamplingDesign, rng: np.random.Generator, replicate_count: int) -> ResampleBatch:
    """Draw `replicate_count` bootstrap resamples of `design`."""
    if design.block_length:
        return BlockBatch(
            design, rng.integers(0, design.row_count, (replicate_count, -(-design.row_count // design.block_length)))
        )
    if design.sample_size > _MAX_COPIES_DRAWN * design.unit_count:
        return ResampleBatch(design, _draw_multiplicities(design, rng, replicate_count))
    parts = [
        draw_multinomial(rng, replicate_count * stratum_count, size).reshape(replicate_count, -1)
        for size, stratum_count in design.group_strata_by_size()
    ]
    counts = parts[0] if len(parts) == 1 else np.hstack(parts)
    if design.multiplicities is not None:
        starts = design.multiplicities.cumsum() - design.multiplicities
        counts = np.array([np.add.reduceat(replicate, starts, dtype=np.int64) for replicate in counts])
    return ResampleBatch(design, counts)


def _draw_multiplicities(design: SamplingDesign, rng: np.random.Generator, replicate_count: int) -> Array:
    """Return (replicates, units) multinomial counts in each stratum, in time that is independent of their size."""
    assert design.multiplicities is not None
    counts, lengths = np.empty((replicate_count, design.unit_count), np.int64), np.diff(design.stratum_bounds)
    for length in np.unique(lengths):
        units = design.stratum_bounds[:-1][lengths == length, None] + np.arange(length)
        sizes = design.multiplicities[units].sum(axis=1)
        counts[:, units] = rng.multinomial(
            sizes, design.multiplicities[units] / sizes[:, None], (replicate_count, len(sizes))
        )
    return counts


def make_r_batch_source(design: SamplingDesign, seed: int, replicate_count: int) -> Callable[[slice], ResampleBatch]:
    """Return a function from a slice of the replicates to the resamples that R's `boot::boot` draws for them.

    `boot` fills a (replicates, rows) index matrix in column-major order, so all indices are drawn at once.
    """
    draw_count = design.row_count * replicate_count
    limits.check_limit(draw_count, limits.MAX_R_DRAWS, *R_DRAWS_LIMIT)
    indices = RRandomState(seed).sample_with_replacement(design.row_count, draw_count).reshape(design.row_count, -1).T
    return lambda batch: BlockBatch(design, np.ascontiguousarray(indices[batch]))
