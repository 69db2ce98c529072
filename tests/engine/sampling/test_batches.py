"""Each fast sampler draws from exactly the bootstrap's distribution."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from resample_cli.columns import Column
from resample_cli.engine.numerics import chunks
from resample_cli.engine.sampling.batches import draw_batch
from resample_cli.engine.sampling.counts import _build_poisson_table, draw_multinomial
from resample_cli.engine.sampling.design import SamplingDesign, build_sampling_design
from resample_cli.engine.statistics.quantiles import Quantile, draw_quantile_replicates


def assert_distribution(observed, equally_likely):
    observed_counts, possible = Counter(map(tuple, observed.tolist())), Counter(map(tuple, equally_likely))
    assert set(observed_counts) <= set(possible)
    expected = np.array(list(possible.values())) * observed_counts.total() / possible.total()
    assert stats.chisquare([observed_counts[outcome] for outcome in possible], expected).pvalue > 0.001


@given(st.integers(1, 30_000), st.integers(1, 40), st.integers(0, 100))
def test_counts_sum_to_n(size, replicates, seed):
    counts = draw_multinomial(np.random.default_rng(seed), replicates, size)
    assert counts.shape == (replicates, size) and (counts.sum(axis=1) == size).all()


@pytest.mark.parametrize("rate", [None, 0.6, 0.99])
@pytest.mark.parametrize("size", [3, 5])
def test_a_tiny_sample_follows_the_enumerated_distribution(rng, rate, size):
    possible = (np.bincount(rows, minlength=size) for rows in product(range(size), repeat=size))
    assert_distribution(draw_multinomial(rng, 200_000, size, rate), possible)


def test_the_table_holds_poisson_probabilities_to_the_last_digits():
    table, mass, remaining = _build_poisson_table(0.9), Counter(), 1.0
    while table.residual_table:
        for outcome, words in Counter(table.entries.tolist()).items():
            mass[outcome] += remaining * words / 65536
        table, remaining = table.residual_table, remaining * (1 - len(table.entries) / 65536)
    actual = np.diff(table.cumulative, prepend=0) / table.cumulative[-1] * remaining + [
        mass[outcome] for outcome in table.outcomes.tolist()
    ]
    exact = stats.poisson.pmf(table.outcomes.view(np.uint8).reshape(-1, 4), 0.9).prod(axis=1)
    assert np.abs(actual - exact).max() < 1e-16 and abs(exact.sum() - 1) < 1e-14


def test_large_samples_have_binomial_counts(rng):
    counts = draw_multinomial(rng, 4000, 1001)
    observed_counts = np.bincount(np.minimum(counts, 7).ravel())
    expected = np.append(stats.binom.pmf(range(7), 1001, 1 / 1001), stats.binom.sf(6, 1001, 1 / 1001))
    assert stats.chisquare(observed_counts, expected * counts.size).pvalue > 0.001
    assert np.abs(counts.mean(axis=0) - 1).max() < 5 / 4000**0.5
    assert counts[:, :500].sum(axis=1).var() == pytest.approx(250, rel=0.1)


def test_order_statistics_drawn_directly(rng):
    column, probabilities = Column("x", np.array([1.0, 4, 16, 64, 256])), [0.125, 0.5, 0.875]
    actual = draw_quantile_replicates(
        [Quantile("q", probability, column) for probability in probabilities], rng, 200_000
    )
    assert_distribution(actual.T, np.quantile(list(product(column.values, repeat=5)), probabilities, axis=1).T)


def test_strata_and_clusters(rng):
    strata, groups = (
        Column("s", np.array([0, 1, 1, 0, 0, 1, 0]), ("a", "b")),
        Column("g", np.array([0, 3, 4, 1, 2, 3, 0]), tuple("vwxyz")),
    )
    order, design = build_sampling_design(7, strata, groups, None)
    counts = np.empty((100_000, 7), int)
    counts[:, order] = draw_batch(design, rng, 100_000).row_counts
    drawn = product([0, 1, 2], [0, 1, 2], [0, 1, 2], [3, 4], [3, 4])
    assert_distribution(counts, (np.bincount(units, minlength=5)[groups.values] for units in drawn))


def test_circular_blocks(rng):
    batch = draw_batch(SamplingDesign.from_row_count(5, block_length=3), rng, 50_000)
    possible = [np.array([a, a + 1, a + 2, b, b + 1]) % 5 for a, b in product(range(5), repeat=2)]
    assert_distribution(batch.row_counts, (np.bincount(rows, minlength=5) for rows in possible))
    for index in range(50):
        rows = batch.get_rows_in_draw_order(index, rng)
        assert (np.bincount(rows, minlength=5) == batch.row_counts[index]).all()
        assert any((rows == candidate).all() for candidate in possible)


def test_a_seeds_draws_dont_depend_on_the_cache_size(monkeypatch):
    expected = draw_multinomial(np.random.default_rng(0), 200, 10_000)
    monkeypatch.setattr(chunks, "CACHE_FLOATS", 2000)
    assert np.array_equal(draw_multinomial(np.random.default_rng(0), 200, 10_000), expected)
