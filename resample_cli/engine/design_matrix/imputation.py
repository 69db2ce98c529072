"""Impute predictors: a mean and a missing indicator for a numeric one, and an extra level for a categorical one.

With its indicator, a column spans the same space whatever constant fills it. So an unpenalized additive model can keep
the mean of all rows in its fast paths, while a refit takes the mean of its own training rows.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.design_matrix.codings import RAW_POLYNOMIAL
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.design_matrix.terms import Factor, deduplicate_names

MISSING_LEVEL = "(missing)"
_MAX_NAMED_COLUMNS = 3  # in the name of a shared indicator


def impute_column(column: Column) -> Column:
    """Return `column` with its mean in place of NaN, or with `MISSING_LEVEL` as the last level in place of -1."""
    if not (is_missing := column.find_missing()).any():
        return column
    if column.levels:
        level = deduplicate_names([*column.levels, MISSING_LEVEL])[-1]
        codes = np.where(is_missing, len(column.levels), column.values)
        return column._replace(values=codes, levels=(*column.levels, level), original=column)
    return fill_numeric(column, compute_observed_mean(column))


def fill_numeric(column: Column, value: float) -> Column:
    """Return a numeric `column` with `value` wherever its original value is missing."""
    original = column.get_original()
    return column._replace(values=np.where(original.find_missing(), value, original.values), original=original)


def compute_observed_mean(column: Column, rows: Rows = slice(None), weights: Array | None = None) -> float:
    """Return the weighted mean of the original values in `rows` that are not missing, or 0 if there are none."""
    values = column.get_original().values[rows]
    is_observed = ~np.isnan(values)
    if not is_observed.any():
        return 0.0
    observed = values[is_observed]
    # Centering makes the mean of a constant column exact, so that the column stays constant.
    deviation = np.average(observed - observed[0], weights=None if weights is None else weights[rows][is_observed])
    return float(observed[0] + deviation)


def has_fill_value(column: Column) -> bool:
    """Return whether `column` is numeric and has imputed values."""
    return column.original is not None and not column.levels


def has_imputed_interaction(design: DesignMatrixSpec, predictors: Sequence[Column]) -> bool:
    """Return whether a formula multiplies an imputed number by another predictor, so that its fill value matters."""
    term_indices = ({factor.predictor for factor in term} for term in design.formula_terms or ())
    return any(len(indices) > 1 and any(has_fill_value(predictors[i]) for i in indices) for indices in term_indices)


def refit_means(predictors: Sequence[Column], rows: Rows, weights: Array | None) -> list[Column]:
    """Return `predictors` with each numeric one imputed by its mean in the training `rows`."""
    return impute_training_means(predictors, rows, weights, predictors)


def impute_training_means(
    training: Sequence[Column], rows: Rows, weights: Array | None, new: Sequence[Column]
) -> list[Column]:
    """Return the `new` predictors, with each numeric one imputed by its mean in `rows` of the `training` ones."""
    return [
        fill_numeric(column, compute_observed_mean(fitted, rows, weights)) if has_fill_value(column) else column
        for fitted, column in zip(training, new, strict=True)
    ]


class MissingIndicators:
    """The indicator `columns` of imputed `predictors`. Predictors that are missing in the same rows share one.

    The indicators follow the predictors. `members` maps an indicator's index in that list to those of its predictors.
    """

    def __init__(self, predictors: Sequence[Column]) -> None:
        indices_by_mask: dict[bytes, list[int]] = {}
        for index, column in enumerate(predictors):
            if has_fill_value(column):
                indices_by_mask.setdefault(np.packbits(column.find_missing()).tobytes(), []).append(index)
        self.members = dict(enumerate(indices_by_mask.values(), len(predictors)))
        self.columns = [build_indicator([predictors[index] for index in group]) for group in self.members.values()]

    def add_terms(self, design: DesignMatrixSpec) -> DesignMatrixSpec:
        """Return a formula's `design` with a term for the indicator of each predictor that it uses."""
        assert design.formula_terms is not None and design.column_count is not None
        factors = [factor for term in design.formula_terms for factor in term]
        used = {*design.offsets, *(factor.predictor for factor in factors)}
        next_variable = max((factor.variable for factor in factors), default=0) + 1
        terms = [
            (Factor(column.name, next_variable + index, index, RAW_POLYNOMIAL),)
            for (index, members), column in zip(self.members.items(), self.columns, strict=True)
            if used.intersection(members)
        ]
        return replace(
            design, formula_terms=[*design.formula_terms, *terms], column_count=design.column_count + len(terms)
        )

    def list_inputs(self, indices: Sequence[int]) -> list[int]:
        """Return the indices of the real predictors from which the predictors and indicators at `indices` follow."""
        inputs = set(indices) - self.members.keys()
        for index in self.members.keys() & set(indices):
            if inputs.isdisjoint(self.members[index]):
                inputs.update(self.members[index])
        return sorted(inputs)


def build_indicator(columns: Sequence[Column]) -> Column:
    """Return the proportion of `columns` that are missing in each row.

    In training rows that is 0 or 1. In a new row, it gives the minimum-norm fit of one indicator for each column.
    """
    names = [column.name for column in columns[:_MAX_NAMED_COLUMNS]] + ["..."] * (len(columns) > _MAX_NAMED_COLUMNS)
    values = np.mean([column.find_missing() for column in columns], axis=0)
    return Column(f"missing({', '.join(names)})", values, is_indicator=True)


def impute_new_column(training: Column, new: Column) -> Column:
    """Return the `new` rows of a predictor, imputed and coded like the `training` rows.

    A missing value without a level of its own, and an unseen level, get the most frequent level as a placeholder.
    """
    if not training.levels:
        column = training._replace(values=new.values, original=None)
        return fill_numeric(column, compute_observed_mean(training)) if new.find_missing().any() else column
    known_levels = training.get_original().levels
    levels = tuple(dict.fromkeys([*known_levels, *new.levels]))
    code_by_level = {level: code for code, level in enumerate(levels)}
    codes = np.array([*(code_by_level[level] for level in new.levels), -1])[
        new.values if new.levels else np.full(len(new.values), -1)
    ]
    placeholder = training.count_levels(slice(None)).argmax()
    values = np.where(codes < len(known_levels), codes, placeholder)
    values[codes < 0] = len(known_levels) if training.original else placeholder
    return training._replace(values=values, original=Column(training.name, codes, levels))


def find_unknown_values(training: Column, new: Column) -> Array:
    """Return the mask of `new` rows whose number is missing, or whose level no `training` row has."""
    if not training.levels:
        return new.find_missing()
    codes = new.get_original().values
    is_unknown: Array = (codes >= len(training.get_original().levels)) | ((codes < 0) & (training.original is None))
    is_unknown |= training.count_levels(slice(None))[new.values] == 0
    return is_unknown
