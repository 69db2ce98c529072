"""Least squares on a `SplitDesign`, whose cost hardly grows with the number of levels.

Q and e are the orthonormal columns and the residual of the reduced fit, which lacks the coded factors. A design's
residual is a combination of Q, e and the levels.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.split_design import SplitCoefficientTransform, SplitDesign
from resample_cli.engine.models.base import FastPath, FittedModel, Predictions, Predictor
from resample_cli.engine.models.linear.least_squares import LinearFit
from resample_cli.engine.numerics.chunks import CACHE_FLOATS
from resample_cli.engine.numerics.double_double import AnyPrecisionArray
from resample_cli.engine.numerics.split_cholesky import BorderedGram, SplitCholesky
from resample_cli.engine.splitters.splits import Splits, build_train_aggregator

_MAX_AMPLIFICATION = 1e9  # the squared factor by which the sums' relative error of 1e-14 may grow
_MAX_RSS_AMPLIFICATION = 1e5  # the same for a sum of squares that comes from the sums alone


class _Solution(NamedTuple):
    """The fits, with an axis for the training sets if there are several, and then one for the designs."""

    is_accurate: Array
    residuals: Array  # as combinations of the border's columns, before the first factor's effects are subtracted
    first_effects: Array  # of that factor's levels
    coefficients: AnyPrecisionArray  # of Q
    effects: Array  # of each column of the `SplitDesign`, with 0 for the dense ones


class SplitLinearFit(FittedModel):
    """Corrects the coefficients of `reduced_fit`, and fits an effect for each level of `split`."""

    def __init__(self, reduced_fit: LinearFit, split: SplitDesign) -> None:
        super().__init__(reduced_fit.data, reduced_fit.rows)
        self.reduced_fit, self.split, self.warnings = reduced_fit, split, split.find_dropped_columns()
        self.floats_per_row = reduced_fit.floats_per_row + 2 * len(split.factors)
        self._other_count = split.cholesky.border_size - split.dense_count  # the levels in the border
        # (designs, border + 1): each design's columns, and its residual in the reduced fit.
        padding = [(0, 0), (self._other_count, 0)]
        masks = np.pad(reduced_fit.column_masks[:, 1:], padding, constant_values=1)
        self._column_masks = np.pad(masks, [(0, 0), (0, 1)])
        self._reduced_residuals = np.pad(reduced_fit.residuals_in_basis[:, 1:], padding)
        self.solution = self._solve(split.sums)
        self._effects = split.fill_unseen_levels(self.solution.effects, split.level_sizes, split.is_seen)

    @staticmethod
    def try_fit(reduced_fit: LinearFit) -> SplitLinearFit | None:
        """Return the fit, or None if only dummy variables are accurate, as where the levels explain nearly all of y."""
        if reduced_fit.failure_reasons or not reduced_fit.is_inexact.all():
            return None
        if not (split := SplitDesign.try_build(reduced_fit.basis)):
            return None
        if split.basis is not reduced_fit.basis:
            names = split.basis.design.collinear_features
            designs = [replace(design, collinear_features=names) for design in reduced_fit.designs]
            return SplitLinearFit.try_fit(LinearFit(reduced_fit.data, reduced_fit.rows, designs))
        fit = SplitLinearFit(reduced_fit, split)
        return fit if fit.solution.is_accurate else None

    def refit_with_dummies(self) -> LinearFit:
        """Return the equivalent fit with a dummy variable for each level."""
        designs = [
            replace(design, coded_factors=(), collinear_features=frozenset()) for design in self.reduced_fit.designs
        ]
        return LinearFit(self.data, self.rows, designs)

    def _solve(self, sums: Array, max_amplification: float = _MAX_AMPLIFICATION) -> _Solution:
        split, min_divisor = self.split, self.reduced_fit.basis.min_divisor
        gram, total = BorderedGram.unpack(sums), BorderedGram.unpack(split.sums)
        cholesky = SplitCholesky(gram, split.dense_count + 1, np.insert(split.is_free, split.dense_count, False))
        # The factor of a prefix of the columns is a prefix of the factor, so one serves every design.
        factor, schur_complement = cholesky.factor, cholesky.schur_complement
        corrections = (self._reduced_residuals @ schur_complement @ factor.mT * self._column_masks) @ factor
        condition_numbers = cholesky.estimate_condition_number(total)
        is_stable = (
            (condition_numbers < 1 / min_divisor)
            & (np.count_nonzero(cholesky.pivots, axis=-1) == split.is_free.sum())
            & (gram.diagonal >= min_divisor * total.diagonal).all(axis=-1)
        )
        corrections[~is_stable] = 0  # they can be huge, and would cost the others digits in a double-double product
        residuals = self._reduced_residuals - corrections
        # Subtracting the level means cancels digits, in the columns and in the residuals.
        uncentered = np.square(residuals) @ total.border.diagonal()
        centered = np.vecdot(residuals @ schur_complement, residuals)
        retains_precision = (condition_numbers[..., None] * uncentered < max_amplification * centered).all(axis=-1)
        other_effects, slopes = np.split(corrections[..., :-1], [self._other_count], axis=-1)
        first_effects = residuals @ cholesky.means
        return _Solution(
            is_stable & retains_precision,
            residuals,
            first_effects,
            self.reduced_fit.basis_coefficients + np.insert(slopes, 0, 0, axis=-1),
            np.concatenate([np.zeros_like(slopes), first_effects, other_effects], axis=-1),
        )

    def _sum_effects(self, effects: Array, predictors: Sequence[Column], rows: Array) -> Array:
        """Return the (designs, folds, rows) effects, from (designs, columns) or (folds, designs, columns) `effects`."""
        starts: Array | int = 0
        if effects.ndim == 3:
            starts = effects.shape[-1] * np.arange(len(effects))[:, None]
            effects = np.hstack(list(effects))
        parts = [
            effects.take(predictors[factor.predictor].values[rows].astype(np.intp) + (starts + levels.start), axis=1)
            for factor, levels in zip(self.split.factors, self.split.level_slices, strict=True)
        ]
        return sum(parts[1:], parts[0])

    def _build_predictor(self, coefficients: AnyPrecisionArray, effects: Array) -> Predictor:
        basis = self.reduced_fit.basis
        combinations = basis.build_residual_transform(coefficients)
        return lambda data, rows: Predictions.from_residuals(
            basis.combine_columns(combinations, data, rows) - self._sum_effects(effects, data.predictors, rows)
        )

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        basis = self.reduced_fit.basis
        values = basis.predict_response(basis.to_feature_coefficients(self.solution.coefficients), predictors, rows)
        return Predictions(values + self._sum_effects(self._effects, predictors, rows))

    def predict_observed(self, data: ColumnSet, rows: Array) -> Predictions:
        return self._build_predictor(self.solution.coefficients, self._effects)(data, rows)

    def compute_coefficients(self, candidate: int) -> Sequence[tuple[str, float]]:
        if len(self.reduced_fit.designs) > 1:
            single_fit = SplitLinearFit.try_fit(LinearFit(self.data, self.rows, [self.reduced_fit.designs[candidate]]))
            if single_fit:
                return single_fit.compute_coefficients(0)
            return self.refit_with_dummies().compute_coefficients(candidate)
        basis, transform = self.reduced_fit.basis, SplitCoefficientTransform(self.split)
        raw = transform.raw.transform_coefficients(basis, basis.to_feature_coefficients(self.solution.coefficients[0]))
        values = transform.merge_effects(raw, self.solution.effects[0], self.split.is_seen)
        return list(zip(transform.names, values, strict=True))

    def build_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath:
        if splits.is_leave_one_out:
            return self._build_leverage_fast_path(data, splits)
        split = self.split
        sum_train_rows = build_train_aggregator(splits, split.compute_sums, data, split.sums, self.floats_per_row)

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            solution = self._solve(sum_train_rows(folds))
            return solution.is_accurate, self._build_predictor(solution.coefficients, solution.effects)

        return FastPath(fit_folds, lambda size: CACHE_FLOATS // (self.floats_per_row * size + split.sums.size))

    def _build_leverage_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath:
        """Return the leave-one-out fast path, residual / (1 − leverage)."""
        split, predict = self.split, self._build_predictor(self.solution.coefficients, self._effects)
        condition_number = float(split.cholesky.estimate_condition_number(split.gram))
        min_divisor = split.basis.compute_min_divisor(condition_number)

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            rows = splits.get_test_rows(folds)
            squares = np.square(split.cholesky.orthonormalize_rows(split.build_matrix(data.predictors, rows[:, 0])))
            leverages = squares[0] + self._column_masks[:, :-1] @ squares[1:]
            divisors = 1 - (leverages if data.weights is None else leverages * data.weights[rows[:, 0]])
            errors = predict(data, rows).values / divisors[..., None]
            return divisors.min(axis=0) > min_divisor, lambda *_: Predictions.from_residuals(errors)

        return FastPath(fit_folds, lambda _: CACHE_FLOATS // (split.cholesky.border_size + self.floats_per_row))

    def compute_fold_pair_rss(self, splits: Splits) -> Array | None:
        def build_scorer(sums: Array) -> Callable[[Array], Array] | None:
            is_reliable, residuals, first_effects, *_ = self._solve(sums, _MAX_RSS_AMPLIFICATION)

            def compute_test_rss(test_sums: Array) -> Array:
                gram = BorderedGram.unpack(test_sums)
                means, within_gram = gram.eliminate_levels()
                between = np.matvec(np.square(residuals @ means - first_effects), gram.diagonal)
                squares: Array = np.vecdot(residuals @ within_gram, residuals) + between
                return squares

            return compute_test_rss if is_reliable.all() else None

        return self.reduced_fit.score_fold_pairs(splits, self.split.compute_sums, build_scorer)
