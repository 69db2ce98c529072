"""The exchangeable units of a permutation test: rows or whole clusters, permuted within strata or pairs."""

from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.permutation.samplers import (
    AssignmentSampler,
    FrequencyAssignmentSampler,
    PairingSampler,
    PermutationSampler,
)
from resample_cli.engine.sampling.arms import Contrast
from resample_cli.engine.sampling.design import build_sampling_design
from resample_cli.messages.permutation import SplitClusterError, SplitPairError


class PermutationUnits(NamedTuple):
    """The rows of one comparison, and the sampler that permutes their units."""

    rows: Array  # row indices, in the order of the sampler's design
    sampler: PermutationSampler

    def find_indices_in(self, superset: "PermutationUnits") -> Array:
        """Return the index of each of these units among the units of `superset`, which has more rows."""
        design, superset_design = self.sampler.design, superset.sampler.design
        first_rows = self.rows if design.cluster_bounds is None else self.rows[design.cluster_bounds[:-1]]
        order = np.argsort(superset.rows)
        indices: Array = superset_design.get_row_units()[order[superset.rows[order].searchsorted(first_rows)]]
        return indices


class PermutationDesign(NamedTuple):
    """The columns that restrict the permutations. `frequencies` can't be combined with `clusters` or `pairs`."""

    strata: Column | None = None
    clusters: Column | None = None
    pairs: Column | None = None
    frequencies: Array | None = None

    def build_pairing_units(self, rows: Array, replicates: int) -> PermutationUnits:
        """Return the units of `rows` for a test of correlation."""
        strata, clusters = (column and column.take(rows) for column in (self.strata, self.clusters))
        order, design = build_sampling_design(len(rows), strata, clusters, None)
        return PermutationUnits(rows[order], PairingSampler(design, replicates))

    def build_assignment_units(self, contrast: Contrast) -> PermutationUnits:
        """Return the units of both arms of `contrast` for a test of their difference."""
        rows = np.concatenate([contrast.baseline.rows, contrast.arm.rows])
        file_order = np.argsort(rows, kind="stable")  # so that the order of the units doesn't depend on their arms
        rows, in_arm = rows[file_order], file_order >= len(contrast.baseline.rows)
        strata, clusters = (column and column.take(rows) for column in (self.strata, self.clusters))
        if self.pairs:
            # A pair is a stratum of two units. So is a cluster of pairs, whose units are its two arms.
            self._check_pairs_not_split(contrast)
            strata = clusters or self.pairs.take(rows)
            clusters = clusters and clusters._replace(values=2 * clusters.values.astype(np.int64) + in_arm)
        frequencies = None if self.frequencies is None else self.frequencies[rows]
        order, design = build_sampling_design(
            len(rows), strata and _sort_strata_by_arm_count(strata, in_arm), clusters, None, frequencies
        )
        rows, in_arm = rows[order], in_arm[order]
        if frequencies is not None:
            return PermutationUnits(rows, FrequencyAssignmentSampler(design, in_arm))
        sampler = AssignmentSampler(
            design, in_arm if design.cluster_bounds is None else in_arm[design.cluster_bounds[:-1]]
        )
        if self.clusters:
            _check_clusters_not_split(self.clusters, rows[sampler.get_observed_row_mask() != in_arm])
        return PermutationUnits(rows, sampler)

    def _check_pairs_not_split(self, contrast: Contrast) -> None:
        if self.clusters and self.pairs and (pair := contrast.find_mismatched_pair(self.clusters.values, self.pairs)):
            raise SplitPairError(pair, self.pairs.name, self.clusters.name)


def _check_clusters_not_split(clusters: Column, mismatched_rows: Array) -> None:
    """Raise if there are `mismatched_rows`, whose arm differs from that of their cluster's first row."""
    if len(mismatched_rows):
        raise SplitClusterError(clusters.levels[clusters.values[mismatched_rows].min()], clusters.name)


def _sort_strata_by_arm_count(strata: Column, in_arm: Array) -> Column:
    """Renumber `strata` by their count of rows in the arm, so that similar strata are drawn in one step."""
    counts = np.bincount(strata.values, in_arm)
    return Column(strata.name, np.argsort(np.argsort(counts, kind="stable"))[strata.values])
