"""Read Stata, SPSS and SAS files, and their value labels, with pyreadstat."""

import io
import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from resample_cli.columns import Array
from resample_cli.errors import DataError, format_list, quote, require_extra
from resample_cli.io.cells.missing_tokens import parse_missing_sentinels
from resample_cli.io.dataframe import DataFrameTable
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.streams import BinaryFile, peek_head
from resample_cli.io.table import Cells, NumericCells, TextCells

# Surveys often label a code as a nonresponse without declaring it missing.
_NONRESPONSE_PATTERN = re.compile(
    r"(?i)\W*(do(n\W?t| not) know|dk|refus(ed|al)|no (answer|response)|not (applicable|asked|ascertained)"
    r"|inapplicable|iap|n/?a|missing|unknown)\W*(/.*)?"
)


class LabelledTable:
    """A `Table` of a file that pyreadstat reads. Tagged and user-defined missing values are missing."""

    decimal: str | None = "."

    def __init__(self, file: BinaryFile, file_format: str, read_options: ReadOptions, warnings: list[str]) -> None:
        """`file_format` is the suffix of a `read_` function of pyreadstat, such as `dta`."""
        require_extra("pyreadstat", "stata", "Reading a Stata, SPSS or SAS file")
        allowed_options = ["decimal"] if file_format == "por" else ["decimal", "encoding"]
        read_options.check_applicable("this Stata, SPSS or SAS file", *allowed_options)
        if _is_truncated(file, file_format):
            raise DataError("The file is truncated. Get a whole copy.")
        self._file, self._file_format, self._read_options, self._warnings = file, file_format, read_options, warnings
        self._stored_names = self._read_file(metadataonly=True)[1].column_names
        self.names = [str(name) for name in self._stored_names]

    def read(self, columns: Collection[int], as_text: Collection[int]) -> dict[int, Cells]:
        """Return the cells of `columns`, as `Table.read` does."""
        return self._read_columns(columns, as_text, 0, self._warnings)

    def read_head(
        self, columns: Collection[int], as_text: Collection[int], row_count: int, lines: Array | None
    ) -> dict[int, Cells]:
        """Return the cells of the first `row_count` rows, as `Table.read_head` does."""
        try:
            return self._read_columns(columns, as_text, row_count, [])
        except DataError:  # an undecodable column is an error only if it is used
            return {}

    def get_line_numbers(self) -> None:
        """Return None, since these formats have no lines."""

    def _read_file(self, **keywords: Any) -> Any:
        import pyreadstat

        if self._read_options.encoding:
            keywords["encoding"] = self._read_options.encoding
        self._file.seek(0)
        try:
            return getattr(pyreadstat, f"read_{self._file_format}")(self._file, **keywords)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
            raise DataError(
                f"The file can't be read ({error}). If it is truncated or damaged, get a whole copy. "
                "If its text can't be decoded, give --encoding, such as cp1252."
            ) from None

    def _read_columns(
        self, columns: Collection[int], as_text: Collection[int], row_limit: int, warnings: list[str]
    ) -> dict[int, Cells]:
        """Return the cells of the first `row_limit` rows, or of all rows if it is 0."""
        if not columns:
            return {}
        names = {index: self._stored_names[index] for index in columns}
        frame, metadata = self._read_file(
            usecols=list(names.values()), row_limit=row_limit, dates_as_pandas_datetime=True
        )
        cells = {}
        for index, name in names.items():
            series, labels = frame[name], metadata.variable_value_labels.get(name, {})
            labels = {code: label for code, label in labels.items() if not isinstance(code, str) and label.strip()}
            if index in as_text and not labels and series.dtype == float:
                series = series.convert_dtypes()  # SPSS and SAS store an id as a float, and its text has no ".0"
            column = DataFrameTable({name: series}).read([0], [0] if index in as_text and not labels else [])[0]
            if labels and isinstance(column, NumericCells):
                column = self._apply_labels(name, column.values, labels, index in as_text, warnings)
            cells[index] = column
        return cells

    def _apply_labels(
        self, name: str, values: Array, labels: Mapping[float, str], as_text: bool, warnings: list[str]
    ) -> Cells:
        """Return levels in code order if `as_text` is set or every value has a label, and else numbers."""
        options = self._read_options
        missing_codes = [code for code, label in labels.items() if label in options.na]
        values = np.where(
            np.isin(values, [*missing_codes, *parse_missing_sentinels(options.na).values()]), np.nan, values
        )
        distinct = np.unique(values[~np.isnan(values)])
        nonresponses = {
            code: label
            for code, label in labels.items()
            if _NONRESPONSE_PATTERN.fullmatch(label) and label not in options.not_na and code in distinct
        }
        if nonresponses and not as_text:
            listed = format_list(f"{code:g} ({quote(label)})" for code, label in nonresponses.items())
            warnings.append(
                f"Where {quote(name)} is used as a number, these codes are missing values: {listed}. "
                "To keep one, give its label to --not-na."
            )
        if not as_text and (len(labels) == len(nonresponses) or not np.isin(distinct, list(labels)).all()):
            return NumericCells.from_values(np.where(np.isin(values, list(nonresponses)), np.nan, values), "NaN")
        level_names = _make_labels_unique(labels)
        distinct = np.union1d(distinct, list(labels))  # so that several files' levels merge in code order
        levels = {level_names.get(code, _format_code(code)): code for code in distinct.tolist()}
        numbers = tuple((level, "" if code in nonresponses else repr(code)) for level, code in levels.items())
        # NaN sorts last, where the empty string is.
        return TextCells(distinct.searchsorted(values), [*levels, ""], is_categorical=True, label_codes=numbers)


def _format_code(code: float) -> str:
    return str(code).removesuffix(".0")


def _make_labels_unique(labels: Mapping[float, str]) -> dict[float, str]:
    """Append its code to each label that is shared, or that could be the name of an unlabelled code."""
    counts = Counter(label.strip() for label in labels.values())
    unique_labels = {}
    for code, label in labels.items():
        is_other_number = re.fullmatch(r"-?[\d.]+", label.strip()) and label.strip() != _format_code(code)
        is_ambiguous = counts[label.strip()] > 1 or is_other_number
        unique_labels[code] = f"{label} ({_format_code(code)})" if is_ambiguous else label
    return unique_labels


def _is_truncated(file: BinaryFile, file_format: str) -> bool:
    """Detect the truncations that pyreadstat may accept, which lose rows or value labels."""
    size = file.seek(0, io.SEEK_END)
    if file_format == "xport":
        return size % 80 != 0  # the format's record length
    file.seek(max(size - 80, 0))
    tail = file.read()
    return peek_head(file).startswith(b"<stata_dta>") and b"</stata_dta>" not in tail
