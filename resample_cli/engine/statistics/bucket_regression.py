"""The least-squares coefficients of out-of-core data, whose replicates can't be refitted from the rows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.backend import ColumnSet, MemoryBackend, RowFunction
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.numerics.linalg import compute_pair_products
from resample_cli.engine.sampling.buckets import Buckets
from resample_cli.engine.sampling.design import SamplingDesign, compute_unit_sums
from resample_cli.engine.statistics.regression import LinearCoefficients
from resample_cli.locks import ForkSafeLock
from resample_cli.messages.statistics import TooManyRefitsError

_MAX_REFITS = 64
_MIN_AXIS_PROPORTION = 1e-3
_refit_lock = ForkSafeLock()


class BucketCoefficients(LinearCoefficients):
    """Least-squares coefficients whose resampling units are buckets.

    A replicate's Gram matrix is singular if it lacks a rare level. It only appears singular if it lacks a high-leverage
    row on which the basis depends. Such replicates share one refit without that row's bucket.
    """

    buckets: Buckets

    def __init__(
        self, predictors: Sequence[Column], y: Column, design: DesignMatrixSpec, weights: Array | None, buckets: Buckets
    ) -> None:
        super().__init__(predictors, y, design, weights, buckets.backend)
        _ = self.kurtosis  # now, while its pass can be batched
        buckets.compute_sums(self)
        self.buckets, self._refit_counter = buckets, count(1)
        self._refits_by_bucket: dict[int, BucketCoefficients] = {}

    def get_summand_function(self) -> RowFunction[Array]:
        """Return `compute_summands` as a function of any partition's values of `column_set`."""
        compute_columns = self._compute_columns  # so that it doesn't capture the sums and the refits
        return lambda data, rows: compute_pair_products(compute_columns(data, rows))

    def make_studentizer(self, design: SamplingDesign) -> None:
        return None

    def compute_from_counts(self, sums: Array, counts: Array, design: SamplingDesign) -> tuple[Array, Array]:
        return self.compute_from_sums(sums, sums)

    def compute_on_rows(self, rows: Array) -> Array:
        """Return the coefficients on the buckets whose indices are `rows`."""
        sums = self.sum_buckets(rows)
        (values,), (is_reliable,) = self.compute_from_sums(sums, sums)
        if is_reliable:
            return np.asarray(values)
        (values,), _, (null_axes,) = self.solve_estimable(sums.T)
        if (outlier_bucket := self._find_outlier_bucket(null_axes, rows)) is None:
            return np.asarray(values)
        refit = self._refit_without(outlier_bucket)
        values_by_term = dict(zip(refit.terms, refit.compute_on_rows(rows - (rows > outlier_bucket)), strict=True))
        return np.where(np.isnan(self.estimate), np.nan, [values_by_term.get(term, np.nan) for term in self.terms])

    def _find_outlier_bucket(self, null_axes: Array, drawn: Array) -> int | None:
        """Return an undrawn bucket that supports `null_axes` but isn't needed for the pilot sample's rank, or None."""
        size, design = len(null_axes), self.buckets.design
        projector = np.pad(null_axes @ null_axes.T * (2 - np.eye(size)), (0, 1))[np.tril_indices(size + 1)]
        proportions = projector @ compute_unit_sums(design, slice(None), self.compute_summands, self.sum_count)
        proportions[drawn] = 0
        absent = np.flatnonzero(proportions > _MIN_AXIS_PROPORTION)
        rank = self._compute_pilot_rank(absent)
        if not len(absent) or self._compute_pilot_rank(absent[:0]) - rank >= null_axes.any(axis=0).sum():
            return None
        candidates = absent[np.argsort(-proportions[absent], kind="stable")].tolist()
        return int(
            next(
                (bucket for bucket in candidates if self._compute_pilot_rank(absent[absent != bucket]) == rank),
                candidates[0],
            )
        )

    def _compute_pilot_rank(self, absent: Array) -> int:
        """Return the pilot sample's rank without the `absent` buckets, in a new basis that no outlier distorts."""
        rows = np.flatnonzero(~np.isin(self.buckets.pilot_buckets, absent))
        return OrthonormalBasis(self.design, ColumnSet(self.predictors), MemoryBackend(rows)).rank if len(rows) else 0

    def _refit_without(self, bucket: int) -> BucketCoefficients:
        with _refit_lock.hold():
            if bucket not in self._refits_by_bucket:
                if next(self._refit_counter) > _MAX_REFITS:
                    raise TooManyRefitsError
                buckets = self.buckets.drop_bucket(bucket)
                predictors, y, weights, _ = buckets.backend.read(self.column_set)
                assert y
                refit = BucketCoefficients(predictors, y, self.design, weights, buckets)
                self._refits_by_bucket[bucket], refit._refit_counter = refit, self._refit_counter
            return self._refits_by_bucket[bucket]
