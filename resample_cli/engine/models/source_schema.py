"""Convert `Column`s back to the names, values and dtypes of their source, for the user's own code."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from resample_cli.columns import Array, Column, Rows


class SourceColumn(NamedTuple):
    """How the source stores one column."""

    label: Hashable
    dtype: Any  # a numpy or pandas dtype; None to infer it from the values
    value_by_level: Mapping[str, Any]  # empty for a numeric column
    value_by_number: Mapping[float, Any] = {}  # if the reader parsed the numbers from text or other objects

    def decode_levels(self, levels: Sequence[str]) -> list[Any]:
        """Return the source's value for each of `levels`."""
        return [self.value_by_level.get(level, level) for level in levels]

    def _decode_number(self, number: float, date_format: str | None) -> Any:
        """Return the source's value for `number`, or one of the same type if no training row has that number."""
        import pandas as pd

        if number in self.value_by_number or np.isnan(number):
            return self.value_by_number.get(number, np.nan)
        example = next(iter(self.value_by_number.values()), "")
        if date_format:
            time = pd.Timestamp(round(number * 86_400), unit="s")
            text = _format_like(time, date_format, str(example))
            return text if isinstance(example, str) else time
        if isinstance(example, pd.Timedelta):
            return pd.Timedelta(seconds=number)
        return repr(number).removesuffix(".0") if isinstance(example, str) else number

    def build_series(self, column: Column, rows: Rows, text_as_category: bool) -> Any:
        """Return `rows` of `column` as a pandas Series. With `text_as_category`, text gets a categorical dtype."""
        import pandas as pd

        values, dtype = column.values[rows], self.dtype
        if column.levels:
            categories = self.decode_levels(column.levels)
            if text_as_category and dtype != "category" and isinstance(categories[0], str):
                dtype = pd.CategoricalDtype(categories)
            elif dtype == "category" and (unseen := pd.Index(categories).difference(dtype.categories).dropna()).size:
                dtype = pd.CategoricalDtype(dtype.categories.append(unseen), dtype.ordered)
            values = pd.Series([*categories, np.nan], dtype=object).to_numpy()[values]  # the code -1 is missing
        elif dtype is not None and dtype.kind == "M":  # the column holds days since 1970, in UTC
            times = pd.Series(pd.to_datetime(np.round(values * 86_400_000), unit="ms", utc=True))
            return times.dt.tz_convert(getattr(dtype, "tz", None)).astype(dtype)
        elif self.value_by_number or column.date_format:
            distinct, codes = np.unique(values, return_inverse=True)
            decoded = [self._decode_number(number, column.date_format) for number in distinct.tolist()]
            values = pd.Series(decoded, dtype=object).to_numpy()[codes]
        series = pd.Series(values, copy=True)
        if column.levels and not set(column.levels) <= set(self.value_by_level):
            dtype = dtype if dtype == "category" else None  # an unseen level is text, whatever the source's dtype
        if isinstance(dtype, np.dtype) and dtype.kind == "b" and series.isna().any():
            return series
        if dtype is not None and dtype.kind in "iu" and not (series % 1 == 0).all():
            # New rows may have fractions or missing values where the training rows have integers.
            is_nullable = not isinstance(dtype, np.dtype) and (series.dropna() % 1 == 0).all()
            return series.astype(dtype if is_nullable else float)
        return series.infer_objects() if dtype is None else series.astype(dtype)


def _format_like(time: Any, date_format: str, example: str) -> str:
    """Format `time` with the separators of `example`, which `date_format` has as spaces, or else as ISO 8601."""
    fields, separators = date_format.split(), re.findall(r"\W+", example)
    if "%" not in date_format or len(separators) != len(fields) - 1:
        return str(time).removesuffix(" 00:00:00")
    return str(time.strftime("".join(map(str.__add__, fields, [*separators, ""]))))


class SourceSchema(NamedTuple):
    """The source's types of the response and the predictors. It holds no rows."""

    class_labels: Array | None  # by class code; None for a numeric response
    predictors: Mapping[str, SourceColumn]  # by `Column.name`, in the order of the DataFrame; empty for a formula
    weight_scale: float = 1.0  # the source's weights divided by `TrainingData.weights`

    def build_frame(self, predictors: Sequence[Column], rows: Rows, text_as_category: bool) -> Any:
        """Return `rows` of `predictors` as a pandas DataFrame."""
        import pandas as pd

        column_by_name = {column.name: column for column in predictors}
        return pd.DataFrame(
            {
                source.label: source.build_series(column_by_name[name], rows, text_as_category)
                for name, source in self.predictors.items()
            }
        )
