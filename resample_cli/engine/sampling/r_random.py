"""A reimplementation of the sampling functions of R 3.6 and later."""

from array import array

import numpy as np

from resample_cli.columns import Array

_CHUNK_SIZE = 1 << 20


class RRandomState:
    """R's default generator after `set.seed(seed)`: the Mersenne Twister, with rejection sampling of indices."""

    def __init__(self, seed: int) -> None:
        # R scrambles the seed 50 times with a linear congruential generator, which then fills the state.
        # The state's first word is R's position counter, not part of the key.
        words = []
        for _ in range(50 + 625):
            seed = (69069 * seed + 1) & 0xFFFFFFFF
            words.append(seed)
        self._twister = np.random.MT19937()
        key = np.array(words[51:], dtype=np.uint32)
        self._twister.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": 624}}

    def _draw_candidates(self, bound: int, count: int) -> Array:
        """Return `count` integers of as many bits as `bound` needs, built from the top 16 bits of each word."""
        bits = (bound - 1).bit_length()
        halves = self._twister.random_raw((count, bits // 16 + 1)) >> 16
        value = halves[:, 0]
        for lower in halves.T[1:]:
            value = value << 16 | lower
        candidates: Array = value & ((1 << bits) - 1)
        return candidates

    def sample_with_replacement(self, population: int, size: int) -> Array:
        """Return R's `sample.int(population, size, replace = TRUE)`, as zero-based indices."""
        indices = np.empty(size, np.min_scalar_type(population))
        filled_count = 0
        while filled_count < size:
            candidates = self._draw_candidates(population, min(size - filled_count, _CHUNK_SIZE))
            accepted = candidates[candidates < population]
            indices[filled_count : filled_count + len(accepted)] = accepted
            filled_count += len(accepted)
        return indices

    def sample_without_replacement(self, population: int, size: int) -> Array:
        """Return R's `sample.int(population, size)`, as zero-based indices."""
        if population > 10_000_000 and size <= population / 2:
            return self._sample_distinct(population, size)
        pool, remaining, stop = array("q", range(population)), population, population - size
        while remaining > stop:
            # Consume no more words than R would, and stop where `remaining` needs one bit fewer.
            same_width_count = remaining - (1 << (remaining - 1).bit_length()) // 2
            for index in self._draw_candidates(
                remaining, min(remaining - stop, same_width_count, _CHUNK_SIZE)
            ).tolist():
                if index < remaining:
                    remaining -= 1
                    pool[index], pool[remaining] = pool[remaining], pool[index]
        return np.asarray(pool)[stop:][::-1]

    def _sample_distinct(self, population: int, size: int) -> Array:
        """Draw with replacement and skip duplicates, as R does for a very large population."""
        indices = np.empty(0, np.int64)
        while len(indices) < size:
            indices = np.concatenate([indices, self.sample_with_replacement(population, size - len(indices))])
            indices = indices[np.sort(np.unique(indices, return_index=True)[1])]
        return indices
