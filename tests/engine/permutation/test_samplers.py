"""Each permutation is enumerated once, and is drawn with equal probability."""

import math

import numpy as np
import pytest
from scipy import stats

from resample_cli.engine.permutation.samplers import AssignmentSampler, PairingSampler
from resample_cli.engine.sampling.design import SamplingDesign

DRAW_COUNT = 40_000


class LowEntropyGenerator:
    """A generator whose raw bytes are all 0 or 1, so that random sort keys often tie."""

    def __init__(self, rng):
        self.rng, self.random, self.bit_generator = rng, rng.random, self

    def random_raw(self, count):
        return self.rng.integers(0, 2, 8 * count, np.uint8).view(np.uint64)


def make_design(*sizes):
    return SamplingDesign(sum(sizes), np.cumsum([0, *sizes]))


def make_assignment_sampler(*strata):
    in_arm = np.concatenate([np.arange(size) < arm_count for size, arm_count in strata])
    return AssignmentSampler(make_design(*(size for size, _ in strata)), in_arm)


def assert_uniform(drawn, enumerated):
    distinct, counts = np.unique(drawn, axis=0, return_counts=True)
    assert np.array_equal(distinct, np.unique(enumerated, axis=0)) and len(distinct) == len(enumerated)
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(
    "strata",
    [[(2, 1)] * 5, [(1, 1), (3, 2), (3, 0), (5, 2)], [(18, 2)], [(18, 16)], [(40, 1)], [(2, 1), (17, 1), (19, 18)]],
)
def test_assignments_are_uniform(rng, strata):
    sampler = make_assignment_sampler(*strata)
    count = sampler.count_permutations(limit=10_000)
    assert (
        count == math.prod(math.comb(*stratum) for stratum in strata)
        and sampler.count_permutations(limit=count - 1) is None
    )
    assert_uniform(sampler.draw_batch(rng, DRAW_COUNT), sampler.enumerate_batch(slice(0, count)))


@pytest.mark.parametrize(("size", "arm_count"), [(20, 10), (6000, 3000), (6000, 3020), (6000, 5000), (6000, 7)])
def test_large_arms_keep_their_size_and_are_hypergeometric(rng, size, arm_count):
    masks = make_assignment_sampler((size, arm_count)).draw_batch(rng, 2000)
    assert (masks.sum(axis=1) == arm_count).all()
    first_half = masks[:, : size // 2].sum(axis=1)
    mean, variance = stats.hypergeom.stats(size, arm_count, size // 2)
    assert first_half.mean() == pytest.approx(mean, abs=4 * (variance / 2000) ** 0.5)
    assert first_half.var() == pytest.approx(variance, rel=0.13)


def test_coupled_assignments_are_uniform(rng):
    leader, sampler = make_assignment_sampler((5, 2), (8, 4)), make_assignment_sampler((3, 2), (6, 2))
    coupled = sampler.draw_coupled_batch(
        rng, leader.draw_batch(rng, DRAW_COUNT), np.array([0, 2, 3, 5, 6, 8, 9, 11, 12])
    )
    assert_uniform(coupled, sampler.enumerate_batch(slice(0, 45)))


def get_pairings(batch):
    """Return, for each permutation, the unit of the second column that is paired with each unit of the first."""
    grid_count, _, grid_size, unit_count = batch.shape
    first, second = np.broadcast_arrays(batch[:, 0, :, None], batch[:, 1, None])
    return np.take_along_axis(second, first.argsort(), -1).reshape(grid_count * grid_size * grid_size, unit_count)


def test_pairings_are_uniform(rng):
    sampler, leader = PairingSampler(make_design(1, 2, 4), DRAW_COUNT), PairingSampler(make_design(2, 4, 6), DRAW_COUNT)
    enumerated = get_pairings(sampler.enumerate_batch(slice(0, sampler.count_permutations(limit=48))))
    assert_uniform(get_pairings(sampler.draw_batch(rng, DRAW_COUNT)), enumerated)
    coupled = sampler.draw_coupled_batch(rng, leader.draw_batch(rng, DRAW_COUNT), np.array([1, 2, 5, 6, 7, 9, 11]))
    assert_uniform(get_pairings(coupled), enumerated)


def test_grid_of_pairings_has_the_variance_of_independent_draws(rng):
    sampler, (x, y) = PairingSampler(make_design(64), 144), rng.normal(size=(2, 64))
    assert sampler.grid_size == 4
    counts = [np.count_nonzero((y - y.mean())[get_pairings(sampler.draw_batch(rng, 144))] @ x > 5) for _ in range(1000)]
    proportion = np.mean(counts) / 144
    assert np.var(counts) == pytest.approx(144 * proportion * (1 - proportion), rel=0.15)


@pytest.mark.parametrize("stratum", [(18, 2), (18, 16), (40, 1)])
@pytest.mark.parametrize("ties", [False, True])
def test_small_batches_of_assignments_are_uniform(rng, stratum, ties):
    if ties:
        rng = LowEntropyGenerator(rng)
    sampler = make_assignment_sampler(stratum)
    drawn = np.vstack([sampler.draw_batch(rng, 200) for _ in range(100)])
    assert_uniform(drawn, sampler.enumerate_batch(slice(0, sampler.count_permutations(limit=1000))))
