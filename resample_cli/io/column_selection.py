"""Match the column names in the options to a table's columns, and decide the kind of each.

The wildcard is the `.` of `--x .` or of a formula, which selects every column that no other option names.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from resample_cli.errors import DataError, UsageError, format_list, quote
from resample_cli.io.type_inference import ColumnKind

_UNNAMED = r"(Unnamed: \d+|\.\.\.\d+)?"  # empty, or the name that pandas or R's readr gives an unnamed column


def normalize_name(name: str) -> str:
    """Return the key by which names match: NFKC-normalized, case-folded, and with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_column(names: Sequence[str], requested: str, may_be_term: bool = False) -> int:
    """Return the index of the column `requested`: the exact match, or else the match by `normalize_name`.

    Raise a `DataError` unless there is exactly one. With `may_be_term`, it suggests --formula for a name like log(x).
    """
    matches = _find_matches(names, requested)
    if len(matches) > 1:
        candidates = format_list(f"{quote(names[index])} (column {index + 1})" for index in matches)
        raise DataError(f"{quote(requested)} could mean {candidates}. Give the exact name, or rename one of them.")
    if not matches:
        import difflib

        names_by_key = {normalize_name(name): name for name in names if name}
        close_matches = difflib.get_close_matches(normalize_name(requested), names_by_key, 1, 0.5)
        suggestion = f" Did you mean {quote(names_by_key[close_matches[0]])}?" if close_matches else ""
        if may_be_term and re.search(r"[(*^:~]|\w *[+/] *\w", requested):
            suggestion += " For functions and interactions, use --formula."
        raise DataError(
            f"There is no column {quote(requested)}.{suggestion} The columns are "
            f"{format_list(map(quote, filter(None, names)), 12)}."
        )
    return matches[0]


def split_column_names(names: Sequence[str], lists: Sequence[str]) -> list[str]:
    """Split comma-separated `lists` of columns, except at a comma that is part of one of the table's `names`."""
    column_names = []
    max_part_count = max((name.count(",") for name in names if "," in name), default=0) + 1
    for text in lists:
        parts = text.split(",")
        while parts:
            counts = range(min(max_part_count, len(parts)), 1, -1)
            count = next((count for count in counts if _find_matches(names, ",".join(parts[:count]))), 1)
            column_names.append(",".join(parts[:count]))
            parts = parts[count:]
    return [name for name in column_names if name.strip()]


def _find_matches(names: Sequence[str], requested: str) -> list[int]:
    exact = [index for index, name in enumerate(names) if name == requested.strip()]
    return exact or [index for index, name in enumerate(names) if normalize_name(name) == normalize_name(requested)]


class ColumnRequest(NamedTuple):
    """The columns that a command needs, by name, and how to treat their missing values."""

    x: Sequence[str]
    named: Mapping[str, tuple[str | None, ColumnKind]]  # by option: the column's name, if set, and its kind
    x_kind: ColumnKind = "either"
    categorical: Sequence[str] = ()
    with_frame: bool = False  # whether a user's function needs the named columns or, without --x and --y, all
    date_format: str | None = None
    exclude: Sequence[str] = ()  # comma-separated lists of columns to exclude from the wildcard
    keep_missing: bool = False  # whether x keeps missing values, as NaN or the code -1; `named` never does
    warn_of_missing: bool = True  # whether to warn of the missing values that x keeps
    keep_all_rows: bool = False  # for rows to predict: no row is skipped, and an unparsable cell is a missing value
    formula_locations: Mapping[str, str] | None = None  # if x comes from a formula: each name's `Node.location`
    sample_unused: bool = False  # whether to fill `Dataset.unused_sample`
    optional: Sequence[str] = ()  # the names in `x` and `categorical` that the table may lack
    exclude_leaks: bool = False  # whether the wildcard excludes a column that leaks the response
    missing: str = "drop"  # --missing. If rows are not dropped, x keeps its missing values for the caller to impute
    has_frequencies: bool = False  # whether the weights are counts of rows
    # If set, dates in x become days. It has the `Column.date_format` of each column that is known to hold dates.
    date_formats: Mapping[str, str] | None = None
    verbatim: Sequence[str] = ()  # comma-separated lists of the columns of `Dataset.verbatim`

    def list_names(self) -> list[str]:
        """Return the names in `x` and `named`, as the user wrote them."""
        return [*self.x, *(name for name, _ in self.named.values() if name), *self.verbatim]

    def uses_all_columns(self) -> bool:
        """Return whether columns are used without being named, by the wildcard or by a user's function."""
        return any("." in names.split(",") for names in self.x) or (self.with_frame and not self.x)

    @property
    def x_option(self) -> str:
        """The name that messages use for the source of `x`."""
        return "--x" if self.formula_locations is None else "the formula"

    @property
    def wildcard_name(self) -> str:
        """The name that messages use for the wildcard."""
        return "--x ." if self.formula_locations is None else "the formula's ."


class SelectedColumn(NamedTuple):
    """A table's column, and the kind to convert it to. One column may be selected with several kinds."""

    column_index: int
    name: str
    kind: ColumnKind


class ColumnSelection(NamedTuple):
    """A `ColumnRequest` resolved against a table's header."""

    x: list[SelectedColumn]
    named: dict[str, SelectedColumn]
    frame_columns: list[SelectedColumn]
    wildcard_columns: list[SelectedColumn]  # the columns of x that only the wildcard selects
    unnamed_descriptions: list[str]  # of the unnamed columns, which the wildcard excludes
    verbatim: Sequence[SelectedColumn] = ()  # read as text and not converted

    def list_columns(self) -> list[SelectedColumn]:
        """Return all selected columns, with any duplicates."""
        return [*self.named.values(), *self.x, *self.frame_columns]

    def list_required_columns(self, x: Sequence[SelectedColumn], request: ColumnRequest) -> list[SelectedColumn]:
        """Return the columns in which a missing value drops the row. `x` holds the predictors that are not excluded."""
        return list(dict.fromkeys([*self.named.values(), *([] if request.keep_missing else x)]))

    def get_wildcard_names(self) -> frozenset[str]:
        """Return the names of `wildcard_columns`."""
        return frozenset(column.name for column in self.wildcard_columns)

    def get_text_indices(self, request: ColumnRequest) -> set[int]:
        """Return the indices of the columns that must be read as text, even if they look like numbers."""
        kinds = ["categorical", "time"] if request.date_format else ["categorical"]
        return {column.column_index for column in [*self.list_columns(), *self.verbatim] if column.kind in kinds}


def is_unnamed(name: str) -> bool:
    """Return whether `name` is empty, or a placeholder that pandas or readr wrote."""
    return bool(re.fullmatch(_UNNAMED, name))


def select_columns(names: Sequence[str], request: ColumnRequest) -> ColumnSelection:
    """Resolve `request` against a table's column `names`. Raise an error if a name is unknown or options conflict."""
    if absent := [name for name in request.optional if normalize_name(name) not in map(normalize_name, names)]:
        x_names, categorical_names = (
            [name for name in requested if name not in absent] for requested in (request.x, request.categorical)
        )
        request = request._replace(x=x_names, categorical=categorical_names)
    categorical = {find_column(names, name) for name in split_column_names(names, request.categorical)}
    first_index_by_name = {name: index for index, name in reversed(list(enumerate(names)))}

    def find_index(name: str, may_be_term: bool = False) -> int:
        try:
            return find_column(names, name, may_be_term and request.formula_locations is None)
        except DataError as error:
            location = (request.formula_locations or {}).get(name)
            raise DataError(f"{location}: {error}" if location else str(error)) from None

    def select(index: int, kind: ColumnKind) -> SelectedColumn:
        name = names[index]
        if index in categorical and kind == "numbers":
            raise UsageError(f"{quote(name)} must hold numbers here, so it can't be in --categorical.")
        if first_index_by_name[name] != index:
            name += f" (column {index + 1})"
        return SelectedColumn(index, name, "categorical" if index in categorical and kind == "either" else kind)

    named = {
        option: select(find_index(name, option == "y"), kind)
        for option, (name, kind) in request.named.items()
        if name is not None
    }
    named_indices = {column.column_index for column in named.values()}
    requested_x = split_column_names(names, request.x) if request.formula_locations is None else request.x
    x_indices = [find_index(name, may_be_term=True) for name in requested_x if name != "."]
    if "y" in named and named["y"].column_index in x_indices:
        raise UsageError(f"{quote(named['y'].name)} is both --y and among the --x. Leave it out of --x.")
    excluded = {find_index(name) for name in split_column_names(names, request.exclude)}
    if request.exclude and "." not in requested_x:
        raise UsageError(f"--exclude leaves columns out of {request.wildcard_name} Give that, or leave --exclude out.")
    if request.formula_locations is None and (conflicting := excluded.intersection(x_indices)):
        raise UsageError(f"{quote(names[min(conflicting)])} is in both --x and --exclude. Leave it out of one.")
    remaining = sorted(set(range(len(names))) - named_indices - set(x_indices) - excluded) if "." in requested_x else []
    unnamed = [index for index in remaining if is_unnamed(names[index])]
    wildcard_columns = [select(index, "either") for index in sorted(set(remaining).difference(unnamed))]
    x = [*(select(index, request.x_kind) for index in dict.fromkeys(x_indices)), *wildcard_columns]

    # A user's function gets each column with its inferred kind, even if an option converts it to another.
    frame_indices = (
        [column.column_index for column in [*x, *named.values()]] if x or "y" in named else range(len(names))
    )
    frame_columns = [
        select(index, "either") for index in dict.fromkeys(frame_indices) if request.with_frame and names[index]
    ]
    selection = ColumnSelection(
        x,
        named,
        frame_columns,
        wildcard_columns,
        [f"column {index + 1} (unnamed)" for index in unnamed],
        [select(find_column(names, name), "categorical") for name in split_column_names(names, request.verbatim)],
    )
    if unused := categorical - {column.column_index for column in selection.list_columns()}:
        raise UsageError(
            f"--categorical names {quote(names[min(unused)])}, which isn't used. "
            f"Add it to {request.x_option}, or leave it out."
        )
    if not selection.list_columns() and not selection.verbatim:
        raise DataError("No column is named. Give --x a column's name.")
    return selection
