"""Choose and build the `X` of a user's estimator: the DataFrame as read, or the one-hot encoded design matrix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from resample_cli.columns import Column, Rows
from resample_cli.engine.design_matrix.spec import DesignEncoder
from resample_cli.engine.models import introspection
from resample_cli.engine.models.source_schema import SourceSchema


class InputFormat(NamedTuple):
    """One form of `X`."""

    is_frame: bool
    keeps_missing: bool  # whether a missing value is NaN, and not imputed
    text_as_category: bool = False

    def select_columns(self, predictors: Sequence[Column]) -> Sequence[Column]:
        """Return the columns of `X`, before any encoding."""
        if self.keeps_missing:
            return [column.get_original() for column in predictors if not column.is_indicator]
        return predictors

    def build_input(
        self, predictors: Sequence[Column], rows: Rows, schema: SourceSchema, encoder: DesignEncoder | None
    ) -> Any:
        """Return `X` at `rows`. `encoder` is None for a DataFrame."""
        if encoder is None:
            return schema.build_frame(self.select_columns(predictors), rows, self.text_as_category)
        return encoder.compute_columns(self.select_matrix_columns(predictors), rows).T

    def select_matrix_columns(self, predictors: Sequence[Column]) -> Sequence[Column]:
        """Return the columns to encode. A missing category stays a level, since a dummy variable has no NaN."""
        if not self.keeps_missing:
            return predictors
        return [column if column.levels else column.get_original() for column in predictors if not column.is_indicator]


def list_input_formats(estimator: Any, predictors: Sequence[Column], is_formula: bool) -> list[InputFormat]:
    """Return the formats to try, in order, until `estimator.fit` accepts one.

    An estimator that selects columns never gets the matrix, in which encoding shifts their indices.
    """
    if is_formula:
        return [InputFormat(is_frame=False, keeps_missing=False)]
    has_missing = any(map(has_missing_values, predictors))
    selects_columns = bool(introspection.list_column_selectors(estimator))
    encodes_columns = selects_columns or introspection.may_encode_columns(estimator)
    detects_categories = introspection.supports_categorical_dtype(estimator)
    frames = [InputFormat(True, True, detects_categories and not encodes_columns)]
    matrices = [InputFormat(False, introspection.supports_missing_values(estimator))]
    if has_missing:
        frames.append(frames[0]._replace(keeps_missing=False))
        matrices = list(dict.fromkeys([*matrices, InputFormat(False, False)]))
    if selects_columns:
        return frames
    return [*frames, *matrices] if encodes_columns or detects_categories else [*matrices, *frames]


def has_missing_values(column: Column) -> bool:
    """Return whether `column` as read has a missing value, or a level that the training rows lack."""
    original = column.get_original()
    return original is not column and not np.array_equal(original.values, column.values)
