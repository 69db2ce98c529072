"""The test statistic for a correlation."""

from collections.abc import Sequence

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.permutation.test_statistics.base import (
    MIN_STUDENTIZED_SIZE,
    TestStatistic,
    estimate_rounding_error,
)
from resample_cli.engine.sampling.design import SamplingDesign, subtract_stratum_means
from resample_cli.messages.permutation import NoClusterLevelColumnError

# The standard error assumes no correlation, and one outlier can make it so large that even r = 1 looks like chance.
# So it is multiplied by √(1 − r¹⁶), which matters only beyond r = 0.8. Lower powers reject too often on few rows.
_SHRINKAGE_EXPONENT = 16


class StudentizedCorrelation(TestStatistic):
    """Σxy / √Σx²y² of two centered columns (DiCiccio and Romano, 2017), or Pearson's r if there are few units."""

    def __init__(self, columns: Sequence[Column], design: SamplingDesign) -> None:
        self.is_studentized = design.unit_count >= MIN_STUDENTIZED_SIZE
        self.name = "studentized correlation" if self.is_studentized else "correlation"
        deviations = subtract_stratum_means(
            np.array([column.values for column in columns]), design.get_stratum_row_bounds()
        )
        self.tolerance = max(map(estimate_rounding_error, (column.values for column in columns), deviations))
        self.x, self.y = map(_normalize_length, deviations)
        if design.is_stratified:
            self.within_strata = [float(self.x @ self.y) if deviations.any(axis=1).all() else np.nan]
        if design.cluster_bounds is not None:
            self._aggregate_clusters(columns, design, design.cluster_bounds[:-1])

    def _aggregate_clusters(self, columns: Sequence[Column], design: SamplingDesign, starts: Array) -> None:
        """Pair the column that is constant within clusters with the cluster totals of the other column."""
        for permuted, other in ((self.x, self.y), (self.y, self.x)):
            if (design.expand_to_rows(permuted[starts]) == permuted).all():
                self.x = _normalize_length(subtract_stratum_means(permuted[starts], design.stratum_bounds))
                self.y = _normalize_length(design.sum_by_unit(other))
                return
        raise NoClusterLevelColumnError(columns[0].name, columns[1].name)

    def __call__(self, batch: Array) -> tuple[Array, Array | None]:
        grid_count, _, grid_size, unit_count = batch.shape
        products, squares = np.zeros((2, grid_count, grid_size, grid_size))
        for chunk in split_for_cache(unit_count, 4 * grid_count * grid_size, min_length=64):
            x, y = self.x.take(batch[:, 0, :, chunk]), self.y.take(batch[:, 1, :, chunk]).swapaxes(1, 2)
            products += x @ y
            squares += x**2 @ y**2
        # An equally small standard error would make rounding error look significant.
        products[np.abs(products) <= self.tolerance / unit_count] = 0
        errors = np.sqrt(squares * (1 - products**_SHRINKAGE_EXPONENT).clip(0))
        return products.reshape(-1, 1), errors.reshape(-1, 1) if self.is_studentized else None


def _normalize_length(values: Array) -> Array:
    scaled: Array = values / (np.linalg.norm(values) or 1)
    return scaled
