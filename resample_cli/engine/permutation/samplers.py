"""Samplers that enumerate or draw the equally likely permutations of a test's units, in batches."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain, combinations, pairwise, permutations

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.sampling.counts import draw_without_replacement
from resample_cli.engine.sampling.design import SamplingDesign

_BATCH_CELLS = 1 << 22  # permutations × units in one batch
_MAX_TABULATED_SIZE = 16  # a stratum of up to this many units draws from a table of all its masks
_MAX_SORTED_CELLS = 50_000  # masks × units; sorting so few random keys is faster than `_correct_arm_counts`
_MIN_TRIALS = 2000  # in each round of `_correct_arm_counts`, so that its last few moves don't take many rounds
_MIN_LOOPED_STRATUM_SIZE = 5000  # from this mean size, `np.count_nonzero` on each stratum beats `reduceat`
_SMALL_ARM_SIZE = 10  # with fewer units, an arm estimates its own variance poorly
_UNEQUAL_SIZE_RATIO = 1.5  # from this ratio of arm sizes, that error no longer cancels between the arms
_RARE_ARM_RATIO = 16  # a rare arm has under one in this many of its stratum's units
_MAX_GRID_SIZE = 32  # beyond this, shuffling is no longer the main cost
_MIN_GRID_COUNT = 9


class PermutationSampler(ABC):
    """A set of equally likely permutations of the units within strata. Each stratum is a contiguous range of units."""

    observed: Array  # a batch of one
    batch_size: int  # depends only on the units, so that the seed determines the draws

    def __init__(self, design: SamplingDesign) -> None:
        self.design, self.unit_count = design, design.unit_count
        self.stratum_bounds, self.stratum_sizes = design.stratum_bounds, np.diff(design.stratum_bounds)

    @abstractmethod
    def count_per_stratum(self) -> Iterable[int]:
        """Yield each stratum's number of permutations. One over `limits.MAX_REPLICATES` may be a lower bound."""

    @abstractmethod
    def enumerate_batch(self, indices: slice) -> Array:
        """Return the permutations at `indices` in the enumeration of all permutations."""

    @abstractmethod
    def draw_batch(self, rng: np.random.Generator, count: int) -> Array:
        """Draw at least `count` uniformly distributed permutations."""

    @abstractmethod
    def draw_coupled_batch(self, rng: np.random.Generator, batch: Array, unit_indices: Array) -> Array:
        """Draw uniformly distributed permutations that resemble a `batch` of permutations of a superset of the units.

        `unit_indices` has the index of each of this sampler's units in that superset.
        """

    def count_permutations(self, limit: int) -> int | None:
        """Return the number of permutations, or None if it exceeds `limit`."""
        count = 1
        for stratum_count in self.count_per_stratum():
            if (count := count * stratum_count) > limit:
                return None
        return count


class AssignmentSampler(PermutationSampler):
    """Reassigns units between an arm and its baseline, keeping each stratum's arm sizes.

    A batch is a (permutations, units) uint8 mask: 1 for the arm, 0 for the baseline. Strata must be sorted by size.
    """

    def __init__(self, design: SamplingDesign, in_arm: Array) -> None:
        super().__init__(design)
        self.observed = in_arm.astype(np.uint8)[None]
        self.batch_size = max(_BATCH_CELLS // self.unit_count, 1)
        self._set_arm_counts(_count_in_arm(self.observed, self.stratum_bounds)[0])

    def _set_arm_counts(self, arm_counts: Array) -> None:
        """Store each stratum's number of units in the arm, and the sizes derived from it."""
        self.arm_counts = arm_counts
        self.minority_counts = np.minimum(arm_counts, self.stratum_sizes - arm_counts)  # of each stratum's smaller arm
        self.arm_sizes = int((self.stratum_sizes - arm_counts).sum()), int(arm_counts.sum())  # the baseline's first

    @property
    def is_confounded(self) -> bool:
        """Whether the arm's proportion of the units varies between strata."""
        return self.design.is_stratified and bool(
            (self.arm_counts * self.stratum_sizes.sum() != self.arm_sizes[1] * self.stratum_sizes).any()
        )

    @property
    def is_balanced(self) -> bool:
        """Whether every stratum has arms of equal size, which makes the distribution of a difference symmetric."""
        return bool((2 * self.arm_counts == self.stratum_sizes).all())

    @property
    def has_small_minority_arm(self) -> bool:
        """Whether one arm has few units, and clearly fewer than the other."""
        smaller, larger = sorted(self.arm_sizes)
        return smaller < _SMALL_ARM_SIZE and larger >= _UNEQUAL_SIZE_RATIO * smaller

    @property
    def movable_arm_sizes(self) -> tuple[int, int]:
        """The unit counts of the baseline and the arm, over the strata that contain both."""
        movable = self.minority_counts > 0
        return int((self.stratum_sizes - self.arm_counts)[movable].sum()), int(self.arm_counts[movable].sum())

    @property
    def is_paired(self) -> bool:
        """Whether each stratum has one unit in each arm."""
        return bool(((self.stratum_sizes == 2) & (self.arm_counts == 1)).all())

    def get_observed_row_mask(self) -> Array:
        """Return the observed assignment as a (rows,) mask."""
        return self.design.expand_to_rows(self.observed[0])

    def count_per_stratum(self) -> Iterable[int]:
        # Choosing more units than this, up to half of them, has more combinations than `limits.MAX_REPLICATES`.
        return map(
            math.comb,
            self.stratum_sizes.tolist(),
            np.minimum(self.minority_counts, limits.MAX_REPLICATES.bit_length()).tolist(),
        )

    @cached_property
    def _choices(self) -> dict[int, Array]:
        """For each stratum that has both arms, every combination of the units of its smaller arm."""
        return {
            int(stratum): _list_combinations(self.stratum_sizes[stratum], self.minority_counts[stratum])
            for stratum in np.flatnonzero(self.minority_counts)
        }

    def enumerate_batch(self, indices: slice) -> Array:
        count = indices.stop - indices.start
        masks = np.tile(
            np.repeat(2 * self.arm_counts > self.stratum_sizes, self.stratum_sizes).astype(np.uint8), (count, 1)
        )
        digits = _unravel_indices(indices, [len(choices) for choices in self._choices.values()])
        for (stratum, choices), digit in zip(self._choices.items(), digits, strict=True):
            masks[np.arange(count)[:, None], self.stratum_bounds[stratum] + choices[digit]] ^= 1
        return masks

    def draw_batch(self, rng: np.random.Generator, count: int) -> Array:
        if (
            len(self.stratum_sizes) == 1
            and self.unit_count > _MAX_TABULATED_SIZE
            and count * self.unit_count <= _MAX_SORTED_CELLS
        ):
            return _draw_by_sorting(rng, count, self.stratum_bounds, self.arm_counts)
        tabulated_count = int(self.stratum_sizes.searchsorted(_MAX_TABULATED_SIZE, "right"))
        stratum_keys = (
            self.stratum_sizes[:tabulated_count] * (_MAX_TABULATED_SIZE + 1) + self.arm_counts[:tabulated_count]
        )
        runs = pairwise(np.flatnonzero(np.diff(stratum_keys, prepend=-1, append=-1)).tolist())
        parts = [
            _draw_from_table(rng, count, stop - start, self.stratum_sizes[start], self.arm_counts[start])
            for start, stop in runs
        ]
        if tabulated_count < len(self.stratum_sizes):
            parts.append(
                _draw_by_bernoulli(
                    rng,
                    count,
                    self.stratum_bounds[tabulated_count:] - self.stratum_bounds[tabulated_count],
                    self.arm_counts[tabulated_count:],
                )
            )
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def draw_coupled_batch(self, rng: np.random.Generator, batch: Array, unit_indices: Array) -> Array:
        return _correct_arm_counts(rng, batch.take(unit_indices, axis=1), self.stratum_bounds, self.arm_counts)


class FrequencyAssignmentSampler(AssignmentSampler):
    """Reassigns the observations of a table of counts, without expanding it.

    Instead of a mask, a permutation has the number of each row's copies that are in the arm.
    """

    def __init__(self, design: SamplingDesign, in_arm: Array) -> None:
        assert design.multiplicities is not None
        super().__init__(design, in_arm)
        self.frequencies, self.stratum_sizes = design.multiplicities, design.stratum_sizes
        self.observed = (in_arm * self.frequencies)[None]
        self._set_arm_counts(np.add.reduceat(self.observed[0], self.stratum_bounds[:-1]))

    def get_observed_row_mask(self) -> Array:
        return np.asarray(self.observed[0] > 0, np.uint8)

    def count_permutations(self, limit: int) -> int | None:
        """Return 1 or None: these permutations are never enumerated, unless there is only one."""
        return super().count_permutations(1)

    def draw_batch(self, rng: np.random.Generator, count: int) -> Array:
        strata = zip(pairwise(self.stratum_bounds), self.arm_counts, strict=True)
        return np.hstack(
            [draw_without_replacement(rng, self.frequencies[start:stop], size, count) for (start, stop), size in strata]
        )


class PairingSampler(PermutationSampler):
    """Permutes the pairing of one column's units with another's.

    A batch is (grids, 2, grid_size, units): each grid has `grid_size` orderings of each column. Every ordering of the
    first is paired with every ordering of the second, so 2 × grid_size shuffles give grid_size² permutations. Any three
    of those are independent, so the count of extreme ones has the mean, variance and skewness that it would have with a
    shuffle for each.
    """

    def __init__(self, design: SamplingDesign, replicates: int) -> None:
        super().__init__(design)
        self.observed = np.broadcast_to(np.arange(self.unit_count), (1, 2, 1, self.unit_count))
        # Grids save little for few units, and take too much memory for many.
        size_limits = [
            math.isqrt(self.unit_count) // 2,
            math.isqrt(replicates // _MIN_GRID_COUNT),
            4 * _BATCH_CELLS // self.unit_count,
        ]
        self.grid_size = max(min(*size_limits, _MAX_GRID_SIZE), 1)
        self.batch_size = max(_BATCH_CELLS // (8 * self.grid_size * self.unit_count), 1) * self.grid_size**2

    def count_per_stratum(self) -> Iterable[int]:
        return map(math.factorial, self.stratum_sizes.clip(max=limits.MAX_REPLICATES.bit_length()).tolist())

    @cached_property
    def _orders(self) -> dict[int, Array]:
        """Every permutation of each stratum that has several units."""
        return {
            int(stratum): _list_permutations(int(self.stratum_sizes[stratum]))
            for stratum in np.flatnonzero(self.stratum_sizes > 1)
        }

    def enumerate_batch(self, indices: slice) -> Array:
        batch = np.tile(self.observed, (indices.stop - indices.start, 1, 1, 1))
        digits = _unravel_indices(indices, [len(orders) for orders in self._orders.values()])
        for (stratum, orders), digit in zip(self._orders.items(), digits, strict=True):
            start, stop = self.stratum_bounds[stratum : stratum + 2]
            batch[:, 1, 0, start:stop] = start + orders[digit]
        return batch

    def draw_batch(self, rng: np.random.Generator, count: int) -> Array:
        batch = np.empty((-(-count // self.grid_size**2), 2, self.grid_size, self.unit_count), np.int32)
        orders, start = batch.reshape(-1, self.unit_count), 0
        for size, stratum_count in self.design.group_strata_by_size():
            for chunk in split_for_cache(len(orders), size * stratum_count):
                run = orders[chunk, start : start + size * stratum_count]
                # numpy shuffles items of a pointer's size fastest.
                units = np.tile(
                    np.arange(start, start + size * stratum_count).reshape(stratum_count, size), (len(run), 1)
                )
                run[:] = rng.permuted(units, axis=1, out=units).reshape(run.shape)
            start += size * stratum_count
        return batch

    def draw_coupled_batch(self, rng: np.random.Generator, batch: Array, unit_indices: Array) -> Array:
        """Restrict each ordering to `unit_indices` by following its cycles past the other units, which is uniform."""
        local_indices = np.full(batch.shape[-1], -1, np.int32)
        local_indices[unit_indices] = np.arange(self.unit_count)
        orders = batch.reshape(-1, batch.shape[-1])
        reached = orders.take(unit_indices, axis=1)
        order, unit = np.nonzero(local_indices[reached] < 0)
        while len(order):
            reached[order, unit] = orders[order, reached[order, unit]]
            is_absent = local_indices[reached[order, unit]] < 0
            order, unit = order[is_absent], unit[is_absent]
        coupled: Array = local_indices[reached].reshape(*batch.shape[:-1], self.unit_count)
        return coupled


def _unravel_indices(indices: slice, bases: Sequence[int]) -> Sequence[Array]:
    """Return the digits of `indices` in the mixed-radix system with these `bases`, least significant first."""
    return np.unravel_index(np.arange(indices.start, indices.stop), [*bases, 1], order="F")[:-1]


def _list_permutations(size: int) -> Array:
    return np.fromiter(chain.from_iterable(permutations(range(size))), np.uint8).reshape(-1, size)


def _list_combinations(size: int, chosen_count: int) -> Array:
    flat = np.fromiter(chain.from_iterable(combinations(range(size), chosen_count)), np.min_scalar_type(size))
    return flat.reshape(math.comb(size, chosen_count), chosen_count)


@lru_cache
def _list_masks(size: int, arm_count: int) -> Array:
    """Return all (masks, size) masks with `arm_count` ones."""
    bit_patterns = np.arange(1 << size)
    table: Array = (bit_patterns[np.bitwise_count(bit_patterns) == arm_count, None] >> np.arange(size) & 1).astype(
        np.uint8
    )
    return table


def _draw_bytes(rng: np.random.Generator, count: int) -> Array:
    return rng.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count]


def _draw_bits(rng: np.random.Generator, count: int) -> Array:
    return np.unpackbits(_draw_bytes(rng, -(-count // 8)), count=count)


def _draw_from_table(rng: np.random.Generator, count: int, stratum_count: int, size: int, arm_count: int) -> Array:
    """Draw masks for `stratum_count` consecutive strata with the same `size` and `arm_count`."""
    if (size, arm_count) == (2, 1):  # a pair needs one bit
        # The two bytes of 0x0001 or 0x0100 are the pair's mask.
        pair_bytes: Array = _draw_bits(rng, count * stratum_count) * np.uint16(0xFF) + 1
        return pair_bytes.view(np.uint8).reshape(count, -1)
    table = _list_masks(int(size), int(arm_count))
    return table.take(rng.integers(0, len(table), count * stratum_count, np.uint16), axis=0).reshape(count, -1)


def _draw_by_sorting(rng: np.random.Generator, count: int, bounds: Array, arm_counts: Array) -> Array:
    """Draw masks for a single stratum: the arm is the units with the lowest random keys.

    A tie at the cutoff leaves too few units in the arm, and is corrected.
    """
    keys = _draw_bytes(rng, 4 * count * bounds[-1]).view(np.uint32).reshape(count, -1)
    masks: Array = (keys < np.sort(keys, axis=1)[:, arm_counts]).view(np.uint8)
    return (
        masks
        if np.count_nonzero(masks) == count * arm_counts[0]
        else _correct_arm_counts(rng, masks, bounds, arm_counts)
    )


def _draw_by_bernoulli(rng: np.random.Generator, count: int, bounds: Array, arm_counts: Array) -> Array:
    """Draw masks by a Bernoulli trial for each unit, then correct the arm sizes.

    Both steps treat a stratum's units symmetrically, so all masks are equally likely.
    """
    sizes = np.diff(bounds)
    minority_counts = np.minimum(arm_counts, sizes - arm_counts)
    # A rare arm's surplus units would be slow to find, so it starts at least three standard deviations short.
    # Any other arm gets the nearest probability in 256ths.
    targets = np.where(
        _RARE_ARM_RATIO * minority_counts < sizes,
        minority_counts - 3 * np.sqrt(minority_counts),
        minority_counts + sizes / 512,
    ).clip(0)
    thresholds = (256 * targets / sizes).astype(np.uint8)
    if (thresholds == 128).all():
        return _correct_arm_counts(rng, _draw_bits(rng, count * bounds[-1]).reshape(count, -1), bounds, arm_counts)
    random_bytes = _draw_bytes(rng, count * bounds[-1]).reshape(count, -1)
    masks = (random_bytes < np.repeat(thresholds, sizes)).view(np.uint8)
    if (is_larger := arm_counts > minority_counts).any():
        masks ^= np.repeat(is_larger, sizes).view(np.uint8)
    return _correct_arm_counts(rng, masks, bounds, arm_counts)


def _correct_arm_counts(rng: np.random.Generator, masks: Array, bounds: Array, arm_counts: Array) -> Array:
    """Move random units out of the arm that has too many, in place, until every stratum matches `arm_counts`.

    A segment is one stratum of one mask.
    """
    surplus = (_count_in_arm(masks, bounds) - arm_counts).ravel()
    starts = (np.arange(len(masks))[:, None] * masks.shape[1] + bounds[:-1]).ravel()
    sizes, flat = np.tile(np.diff(bounds), len(masks)), masks.reshape(-1)
    surplus_arm, move_counts = (surplus > 0).view(np.uint8), np.abs(surplus)
    while len(unfinished := np.flatnonzero(move_counts)):
        starts, sizes, surplus_arm, move_counts = (
            values[unfinished] for values in (starts, sizes, surplus_arm, move_counts)
        )
        segments = np.repeat(np.arange(len(move_counts)), move_counts)
        candidates = starts[segments] + (
            rng.random((-(-_MIN_TRIALS // len(segments)), len(segments))) * sizes[segments]
        ).astype(np.intp)
        if len(candidates) > 1:  # each move takes its first candidate that is in the surplus arm
            candidates = np.take_along_axis(
                candidates, (flat[candidates] == surplus_arm[segments]).argmax(axis=0)[None], axis=0
            )
        candidates = candidates[0]
        candidates.sort()  # each stays aligned with its segment, since segments don't overlap
        is_accepted = flat[candidates] == surplus_arm[segments]
        is_accepted[1:] &= candidates[1:] != candidates[:-1]
        accepted = np.flatnonzero(is_accepted)
        flat[candidates[accepted]] ^= 1
        move_counts -= np.bincount(segments[accepted], minlength=len(move_counts))
    return masks


def _count_in_arm(masks: Array, bounds: Array) -> Array:
    """Return the (masks, strata) counts of units in the arm."""
    if masks.shape[1] > _MIN_LOOPED_STRATUM_SIZE * (len(bounds) - 1):
        return np.array([[np.count_nonzero(mask[start:stop]) for start, stop in pairwise(bounds)] for mask in masks])
    return np.add.reduceat(masks, bounds[:-1], axis=1, dtype=np.int32)
