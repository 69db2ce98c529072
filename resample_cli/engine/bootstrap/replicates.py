"""Compute the replicates of statistics that share a sampling design, in parallel batches."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.numerics.chunks import split_range
from resample_cli.engine.sampling.batches import LazyRowBatch, draw_batch, make_r_batch_source
from resample_cli.engine.sampling.design import SamplingDesign
from resample_cli.engine.statistics.base import Statistic, Studentizer
from resample_cli.engine.statistics.quantiles import draw_quantile_replicates
from resample_cli.engine.statistics.user import LARGE_ROW_COUNT
from resample_cli.parallel import parallel_map
from resample_cli.progress import track_progress


class RandomStream(NamedTuple):
    """A seed and the kind of generator, "numpy" or "r", from which each batch gets an independent generator."""

    seed: int = 0
    rng: str = "numpy"
    key: tuple[int, ...] = ()  # distinguishes this arm's stream from the other arms'

    def make_generator(self, batch: int) -> np.random.Generator:
        """Return the generator of batch number `batch`."""
        seeds = np.random.SeedSequence(self.seed, spawn_key=(*self.key, batch))
        return np.random.Generator(np.random.SFC64(seeds))

    def draw_group_orders(self, groups: Iterable[str | None], replicate_count: int) -> dict[str | None, Array]:
        """Return a permutation of the replicates for each group, which makes groups that share draws independent."""
        rng, identity = np.random.default_rng(self.seed), np.arange(replicate_count, dtype=np.int32)
        return {
            group: rng.permutation(identity) if index else identity for index, group in enumerate(dict.fromkeys(groups))
        }


def compute_replicates(
    statistics: Sequence[Statistic],
    studentizers: Sequence[Studentizer | None],
    design: SamplingDesign,
    replicate_count: int,
    stream: RandomStream,
) -> list[tuple[Array, Array | None]]:
    """Return each statistic's (terms, replicates) values and, if it has a studentizer, their standard errors.

    All statistics are evaluated on the same resamples. NaN marks an undefined value.
    """
    if stream.rng == "numpy" and design.has_independent_rows:
        quantile_replicates = draw_quantile_replicates(statistics, stream.make_generator(0), replicate_count)
        if quantile_replicates is not None:
            return [(values[None], None) for values in quantile_replicates]
    get_r_batch = make_r_batch_source(design, stream.seed, replicate_count) if stream.rng == "r" else None
    needs_counts = not all(statistic.needs_row_indices for statistic in statistics)
    is_lazy = not needs_counts and design.has_independent_rows and design.row_count >= LARGE_ROW_COUNT
    draw = LazyRowBatch if is_lazy else draw_batch
    evaluators = [
        studentizer or statistic.make_evaluator(design)
        for statistic, studentizer in zip(statistics, studentizers, strict=True)
    ]
    outputs = [
        [np.empty((len(statistic.terms), replicate_count)) for _ in range(2 if studentizer else 1)]
        for statistic, studentizer in zip(statistics, studentizers, strict=True)
    ]

    def evaluate_batch(indices: slice) -> None:
        rng = stream.make_generator(indices.start // design.batch_size)
        batch = get_r_batch(indices) if get_r_batch else draw(design, rng, indices.stop - indices.start)
        for arrays, evaluate in zip(outputs, evaluators, strict=True):
            values = evaluate(batch)
            for array, part in zip(arrays, values if isinstance(values, tuple) else [values], strict=True):
                array[:, indices] = part.T

    batch_indices = split_range(replicate_count, design.batch_size)
    is_thread_safe = all(statistic.is_thread_safe for statistic in statistics)
    for _ in track_progress(parallel_map(evaluate_batch, batch_indices, is_thread_safe), len(batch_indices)):
        pass
    return [(values[0], values[1] if len(values) == 2 else None) for values in outputs]
