"""Draw multinomial and multivariate hypergeometric counts, exactly and faster than by drawing each row.

Independent Poisson counts, conditional on their sum s, are distributed as the counts of s uniform draws. So
`draw_multinomial` draws Poisson counts with a mean just under 1, redraws if their sum exceeds n, and adds the remaining
n − s uniform draws. A lookup table maps one 16-bit word to the Poisson counts of four rows.
"""

import math
from functools import cache

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.numerics.chunks import split_for_cache

_TABLE_SIZE = 1 << 16
_MAX_COUNT = 19  # a larger count is rarer than 1e-18, below what a double's uniform draw can resolve
_MIN_PROBABILITY = 1e-20  # the same cutoff, for the joint probability of four counts
_MIN_SIZE_FOR_TABLE = 64
_CHUNK_FLOATS = 1 << 18  # changing it changes the draws of every seed
_MAX_HYPERGEOMETRIC_TOTAL = 10**9  # numpy's limit


def draw_multinomial(rng: np.random.Generator, replicate_count: int, size: int, rate: float | None = None) -> Array:
    """Return the (replicate_count, size) uint8 counts of `size` uniform draws from `size` categories.

    `rate` is the Poisson mean. It affects only speed: any value in [0, 1] gives the same distribution.
    """
    if rate is None:
        # 2.5 standard deviations short of n makes a retry rare. Sizes share tables by powers of 4.
        rate = 1 - 2.5 / 2 ** ((size.bit_length() - 1) // 2) if size >= _MIN_SIZE_FOR_TABLE else 0
    if rate:
        counts, totals = _draw_poisson_counts(rng, replicate_count, size, rate)
        while len(rejected := np.flatnonzero(totals > size)):
            counts[rejected], totals[rejected] = _draw_poisson_counts(rng, len(rejected), size, rate)
    else:
        counts, totals = np.zeros((replicate_count, size), np.uint8), np.zeros(replicate_count, np.int64)
    starts = np.arange(replicate_count) * counts.shape[1]
    for chunk in split_for_cache(replicate_count, 4 * math.ceil(size * (1 - rate) + 1), max_floats=_CHUNK_FLOATS):
        cells = np.repeat(starts[chunk], size - totals[chunk])
        cells += rng.integers(0, size, len(cells), np.uint32)
        np.add.at(counts.reshape(-1), cells, np.uint8(1))
    return counts[:, :size]


def draw_without_replacement(rng: np.random.Generator, frequencies: Array, size: int, replicate_count: int) -> Array:
    """Return (replicates, rows) multivariate hypergeometric counts: a random subset of `size` of the rows' copies."""
    if (total := int(frequencies.sum())) < _MAX_HYPERGEOMETRIC_TOTAL:
        return rng.multivariate_hypergeometric(frequencies, size, replicate_count)
    # Move each copy out of the oversized side with equal probability, until the subset has `size` copies. Every step
    # treats all copies alike, so all subsets are equally likely.
    counts = np.zeros((replicate_count, len(frequencies)), np.int64)
    while (deficit := size - counts.sum(axis=1, keepdims=True)).any():
        available = np.where(deficit > 0, frequencies - counts, counts)
        counts += np.sign(deficit) * rng.binomial(
            available, np.abs(deficit) / np.where(deficit > 0, total - size + deficit, size - deficit).clip(1)
        )
    return counts


def _draw_poisson_counts(rng: np.random.Generator, replicate_count: int, size: int, rate: float) -> tuple[Array, Array]:
    """Return Poisson counts, zero-padded to a multiple of four columns, and each replicate's total."""
    packed = np.empty((replicate_count, -(-size // 4)), np.uint32)
    table, flat = _build_poisson_table(rate), packed.reshape(-1)
    for chunk in split_for_cache(len(flat), 2, max_floats=_CHUNK_FLOATS):
        table.draw(rng, flat[chunk])
    counts = packed.view(np.uint8)
    counts[:, size:] = 0
    totals = np.zeros(replicate_count, np.int64)
    for rows in split_for_cache(replicate_count, packed.shape[1]):
        for chunk in split_for_cache(packed.shape[1], 1):
            four_bytes = packed[rows, chunk] * np.uint32(0x01010101)  # their sum lands in the top byte
            four_bytes >>= 24
            totals[rows] += four_bytes.sum(axis=1, dtype=np.uint32)
    return counts, totals


class _LookupTable:
    """A discrete distribution that is sampled by indexing a table with random 16-bit words.

    Each outcome gets floor(probability × 2¹⁶) entries. A word beyond the entries is redrawn from the residual
    probabilities, so the distribution is not rounded.
    """

    def __init__(self, outcomes: Array, weights: Array, depth: int = 2) -> None:
        scaled_weights = weights * (_TABLE_SIZE / weights.sum())
        entry_counts = scaled_weights.astype(np.int64) if depth else np.zeros(len(scaled_weights), np.int64)
        self.outcomes, self.entries = outcomes, np.repeat(outcomes, entry_counts)
        self.residual_table = _LookupTable(outcomes, scaled_weights - entry_counts, depth - 1) if depth else None
        self.cumulative = None if depth else np.cumsum(scaled_weights)

    def draw(self, rng: np.random.Generator, out: Array) -> Array:
        if self.residual_table is None:
            assert self.cumulative is not None
            out[:] = self.outcomes[self.cumulative.searchsorted(rng.random(len(out)) * self.cumulative[-1])]
            return out
        words = rng.bit_generator.random_raw(-(-len(out) // 4)).view(np.uint16)[: len(out)]
        self.entries.take(words, out=out, mode="clip")
        overflow = np.flatnonzero(words >= len(self.entries))
        out[overflow] = self.residual_table.draw(rng, np.empty(len(overflow), out.dtype))
        return out


@cache
def _build_poisson_table(rate: float) -> _LookupTable:
    """Return the joint distribution of four independent Poisson counts, packed into the bytes of a uint32."""
    marginal = np.array([rate**count / math.factorial(count) for count in range(_MAX_COUNT + 1)])
    counts = np.arange(len(marginal), dtype=np.uint32)
    weights, outcomes = marginal, counts
    for _ in range(3):
        weights, outcomes = np.outer(weights, marginal).ravel(), np.add.outer(outcomes << 8, counts).ravel()
        outcomes, weights = outcomes[weights > _MIN_PROBABILITY], weights[weights > _MIN_PROBABILITY]
    return _LookupTable(outcomes, weights)
