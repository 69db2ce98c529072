"""Detect rows that summarize the others, such as totals, subtotals and means.

Only a row that is labeled as a total and equals the sum of other rows is certain. Any other is a suspect.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntFlag
from itertools import compress
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.io.cells.levels import normalize_cell
from resample_cli.io.cells.missing_tokens import parse_missing_sentinels
from resample_cli.io.cells.numbers import (
    CellError,
    is_amount,
    is_mostly_numeric,
    parse_amounts,
    parse_plain_numbers,
    strip_status_flags,
)
from resample_cli.io.layout.row_shape import SAMPLE_COLUMN_COUNT
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.table import NumericCells, TextCells

_TOTAL_WORDS = (
    "(sub|grand)?total(s|es?|i|t|en)?|totaal|totaux|sum|summen?|summa|somm[ae]|s[ou]ma|gesamt(summe|ergebnis)?|"
    "insgesamt|zwischensumme|ergebnis|overall|razem|ogółem|celkem|spolu|összesen|yhteensä|toplam|i ?alt|ukupno|jumlah|"
    "итого?|всего|разом|σύνολο|المجموع|합계|소계|총계|σ"  # noqa: RUF001
)
_MEAN_WORDS = (
    "averages?|avg|mean|mediana?|mittelwert|durchschnitt|moyenne|promedio|gemiddelde?|medelvärde|średnia|průměr|"
    "ortalama|среднее|평균|ø"
)
_TOTAL = rf"\b({_TOTAL_WORDS})\b|[合総總总小][計计]|^(alle?|tous|todos|tutti)$"
_MEAN = rf"\b({_MEAN_WORDS})\b|平均値?"
_AMBIGUOUS_MEAN = r"m[eé]dia|mittel|medel"  # also a sector, or the level "medium"
_STATISTIC = r"count|variance|st(andar)?d\.? ?(dev|err)\w*\.?|stdev"
_AMBIGUOUS_STATISTIC = r"\W*(n|anzahl|(min|max)(imum)?|range|mode|var|s\.?[de]m?|std)\W*"  # Max is also a name
_QUALIFIERS = r"\(.*\)|:.*|\b(weighted|sub|grand|g[eé]n[eé]ral|geral|group|column|sample|annual|of|all)\b|\W"
_MAX_LABEL_LENGTH = 50
_SEARCHED_LAST_ROWS = 8  # a total may stand above rows of counts, minima and so on

_MIN_TERMS = 4  # for a sum in one column to be evidence by itself
_SUBTOTAL_WINDOW, _MAX_SUBTOTALS = 5_000, 1_000  # bound the search for unlabelled subtotals
_SAMPLE_VALUE_COUNT = 200
_WEAK_ODDS, _STRONG_ODDS = 100, 10_000  # against chance. The doses 10, 20, 30, 60, 120 end in their sum, at odds of 12


class SummaryRows(NamedTuple):
    """The row indices of the summary rows of a table."""

    totals: Sequence[int] = ()  # labeled as a total, and equal to the sum
    suspects: Sequence[int] = ()  # the user must decide


def coerce_to_numbers(
    cells: NumericCells | TextCells, read_options: ReadOptions, file_mark: str | None
) -> Array | None:
    """Return the values, shape (rows,), with NaN for invalid cells, or None if the column is not mostly numeric."""
    values = cells.values if isinstance(cells, NumericCells) else _coerce_text(cells, read_options.decimal, file_mark)
    if values is not None:
        for value in parse_missing_sentinels(read_options.na).values():
            values = np.where(values == value, np.nan, values)
    return values


def _coerce_text(text: TextCells, explicit_mark: str | None, file_mark: str | None) -> Array | None:
    values_by_code = np.full(len(text.strings), np.nan)
    if (file_mark or "").startswith(".") and (plain_values := parse_plain_numbers(text.strings)) is not None:
        values_by_code = plain_values
    elif is_mostly_numeric(text.strings, np.bincount(text.codes, minlength=len(text.strings))):
        cells, _ = strip_status_flags(list(map(normalize_cell, text.strings)))
        is_numeric = np.array([cell[-1:].isdigit() or is_amount(cell) for cell in cells])
        try:
            values_by_code[is_numeric] = parse_amounts(
                list(compress(cells, is_numeric)), text.numeric_strings, file_mark, explicit_mark
            )
        except CellError:
            return None
    else:
        return None
    return np.where(np.isinf(values_by_code), np.nan, values_by_code)[text.codes]


class SummaryLabel(IntFlag):
    """Flags for the kind of summary that the text of a cell denotes."""

    TOTAL = 1
    MEAN = 2
    STATISTIC = 4
    EXPLICIT = 8  # as "Weighted average" and "Total: Text" are, and "Total Recall" is not


def classify_summary_label(cell: str) -> int:
    """Return the `SummaryLabel` flags of `cell`, or 0."""
    if len(cell) > _MAX_LABEL_LENGTH or not cell.strip("0123456789.,:-$ "):
        return 0
    cell = cell.strip().casefold()
    if re.fullmatch(_AMBIGUOUS_MEAN, cell):
        return SummaryLabel.MEAN
    if re.fullmatch(f"{_STATISTIC}|{_AMBIGUOUS_STATISTIC}", cell):
        return SummaryLabel.STATISTIC | SummaryLabel.EXPLICIT * bool(re.fullmatch(_STATISTIC, cell))
    flags = SummaryLabel.TOTAL * bool(re.search(_TOTAL, cell)) | SummaryLabel.MEAN * bool(re.search(_MEAN, cell))
    return flags and flags | SummaryLabel.EXPLICIT * (not re.sub(f"{_TOTAL}|{_MEAN}|{_QUALIFIERS}", "", cell))


def has_summary_label(first_rows: Sequence[list[str]], last_rows: Sequence[list[str]]) -> bool:
    """Return whether the first or last rows have a summary label, or any of `first_rows` has an explicit total."""
    edge_cells = {
        cell for row in [*first_rows[:1], *last_rows[-_SEARCHED_LAST_ROWS:]] for cell in row[:SAMPLE_COLUMN_COUNT]
    }
    early_cells = {cell for row in first_rows for cell in row[:SAMPLE_COLUMN_COUNT] if not cell[-1:].isdigit()}
    return any(classify_summary_label(cell) & ~SummaryLabel.STATISTIC for cell in edge_cells) or any(
        classify_summary_label(cell) == SummaryLabel.TOTAL | SummaryLabel.EXPLICIT for cell in early_cells
    )


def find_labeled_summaries(texts: Mapping[int, TextCells], numbers: Mapping[int, Array]) -> SummaryRows:
    """Find the summary rows that have a label such as Total or Mean.

    Both arguments are keyed by column index. `numbers` is not empty, and its arrays have shape (rows,).
    """
    row_count = len(next(iter(numbers.values())))
    flags, unique_flags, level_counts = np.zeros((3, row_count), int)
    for index, text in texts.items():
        flags_by_code = np.array(list(map(classify_summary_label, text.strings)), int)
        if index > max(numbers):  # to the right of the numbers, "average" is a response
            flags_by_code &= SummaryLabel.TOTAL
        counts = np.bincount(text.codes, minlength=len(flags_by_code))
        is_summary = flags_by_code & (SummaryLabel.TOTAL | SummaryLabel.MEAN | SummaryLabel.EXPLICIT) > 0
        is_level = (flags_by_code == SummaryLabel.STATISTIC) & (counts > counts[is_summary].sum())  # N, as in Y and N
        flags_by_code[is_level] = 0
        flags |= flags_by_code[text.codes]
        is_unique = counts == 1
        unique_flags |= (flags_by_code * is_unique)[text.codes]
        level_counts += (~is_unique & [cell[:1].isalpha() for cell in text.strings])[text.codes]
    # In a column that numbers the rows, 1 + 2 = 3 is no evidence.
    if not flags.any() or not (columns := [values for values in numbers.values() if (np.diff(values) != 1).any()]):
        return SummaryRows()
    is_total, is_explicit = flags & SummaryLabel.TOTAL > 0, flags & SummaryLabel.EXPLICIT > 0
    is_companion = (flags & SummaryLabel.STATISTIC > 0) | (unique_flags > 0)

    # "Total Recall", or a last row named Max, is data if the total includes it.
    for excluded in (_extend_blocks(is_total, is_companion), is_total, is_total & is_explicit):
        rows = np.flatnonzero(excluded & is_total)
        matches, is_evidence = _match_aggregates(rows, excluded, columns, use_means=False)
        if 2 * is_evidence.sum() > len(rows) - (matches & ~is_evidence).sum() or unique_flags[rows[is_evidence]].any():
            return SummaryRows(rows[matches].tolist(), np.setdiff1d(np.flatnonzero(excluded), rows[matches]).tolist())

    rows = np.flatnonzero(has_label := flags & (SummaryLabel.TOTAL | SummaryLabel.MEAN) > 0)
    excluded = _extend_blocks(has_label, is_companion)
    if 2 * _match_aggregates(rows, excluded, columns, use_means=True)[1].sum() > len(rows):
        return SummaryRows(suspects=np.flatnonzero(excluded).tolist())

    is_edge = _extend_blocks(np.isin(np.arange(row_count), [0, row_count - 1]) & is_companion, is_companion)
    is_largest = np.any([values > 1.5 * np.fmax.reduce(abs(values[~is_total]), initial=0) for values in columns], 0)
    is_explicit &= is_total | (level_counts < 2)  # among ordinary levels, a lone "Average" is one too
    is_suspect = (is_edge & is_explicit) | (
        is_largest & (unique_flags & SummaryLabel.TOTAL > 0) & (is_edge | is_explicit)
    )
    is_suspect |= is_total & (is_suspect & is_total).any()  # the subtotals of a suspect total
    return SummaryRows(suspects=np.flatnonzero(_extend_blocks(is_suspect, is_companion)).tolist())


def _extend_blocks(is_seed: Array, is_companion: Array) -> Array:
    """Return the mask of the seed rows and of the companion rows that are contiguous with one."""
    block_ids = np.cumsum(~(is_seed | is_companion))
    extended: Array = is_seed | (is_companion & np.isin(block_ids, block_ids[is_seed]))
    return extended


def _match_aggregates(rows: Array, excluded: Array, columns: Sequence[Array], use_means: bool) -> tuple[Array, Array]:
    """Compare each of `rows` with the sum or mean of the adjacent run of rows, of its section, and of the table.

    Return two masks of shape (len(rows),): which match, and which do so with more terms than chance would explain.
    """
    end = len(excluded)
    ranges = [(np.zeros_like(rows), np.full_like(rows, end)), (rows, np.append(rows, end)[1:])]
    for bounds in (rows, rows[np.isin(rows - 1, rows)]):  # a section's total follows its last subtotal
        ranges.append((np.append(0, bounds)[bounds.searchsorted(rows)], rows))
    starts, stops = np.array(ranges).transpose(1, 0, 2)
    term_counts = np.full((len(columns), len(rows)), -1)  # of the longest range that matches
    for counts, values in zip(term_counts, columns, strict=True):
        terms, reported = np.where(excluded, np.nan, values), values[rows]
        is_term = ~np.isnan(terms) if use_means else abs(terms) > 0
        cumulative = np.pad([np.nancumsum(terms), np.cumsum(is_term)], [(0, 0), (1, 0)])
        sums, sizes = cumulative[:, stops] - cumulative[:, starts]
        resolution = _infer_resolution(reported)
        if not use_means:  # the terms may have been rounded after they were added
            is_match = abs(sums - reported) <= np.minimum(resolution * (0.5 + sizes**0.5), 0.005 * abs(reported))
        else:
            is_precise = is_term.any() and 10 * resolution < np.nanstd(terms)  # 3 is the mean of many a rating
            is_match = is_precise & (reported != 0) & (abs(sums / sizes.clip(1) - reported) <= 0.501 * resolution)
        counts[:] = np.where(is_match, sizes, -1).max(axis=0)
    non_missing_counts = np.sum([~np.isnan(values[rows]) for values in columns], axis=0).clip(1)
    # Ids, years and rates don't add up, so half of the columns suffice, or a fifth if the sums are long or many.
    is_long = term_counts.clip(0).sum(axis=1, keepdims=True) >= _MIN_TERMS
    column_weights = np.where(is_long, 5, 2)
    matches, is_evidence = (
        (column_weights * (term_counts >= min_terms)).sum(axis=0) >= non_missing_counts for min_terms in (0, 2)
    )
    return matches, is_evidence & (term_counts.clip(0).sum() >= _MIN_TERMS)


def may_have_unlabeled_summaries(columns: Iterable[Array], is_span: bool) -> bool:
    """Return whether any of `columns`, each of shape (rows,), justifies a search by `find_unlabeled_summaries`."""
    return any(_find_column_summaries(values, is_span)[1] or _find_dominant_rows(values) for values in columns)


def find_unlabeled_summaries(texts: Iterable[TextCells], columns: Collection[Array], is_span: bool) -> SummaryRows:
    """Find the rows whose numbers are too exact a sum or mean for chance, whatever their label.

    `columns` are the numeric columns, each of shape (rows,). `is_span` says that the rows are only part of a file.
    """
    blank_rows = [np.flatnonzero(text.codes == text.strings.index("")).tolist() for text in texts if "" in text.strings]
    candidates = [_find_column_summaries(values, is_span) for values in columns]
    for rows, odds in sorted(candidates, key=lambda candidate: -candidate[1]):
        non_missing_count = sum(not np.isnan(values[rows]).all() for values in columns)
        is_majority = 2 * sum(other == rows for other, _ in candidates) > non_missing_count
        if odds >= (_WEAK_ODDS if is_majority else _STRONG_ODDS) or (odds >= 1 and rows in blank_rows):
            return SummaryRows(suspects=rows)
    # A stale total, or one over suppressed cells, is no exact sum. Its empty categorical cell identifies it.
    return SummaryRows(suspects=next((rows for rows in map(_find_dominant_rows, columns) if rows in blank_rows), []))


def _find_dominant_rows(values: Array) -> list[int]:
    """Return a few rows that stand far above the others, and together are within a tenth of the others' sum."""
    if len(values) > _SUBTOTAL_WINDOW:
        return []
    order = np.argsort(-np.nan_to_num(values))
    descending = np.nan_to_num(values[order])
    sums, total = np.cumsum(descending)[: len(values) // (_MIN_TERMS + 1)], descending.sum()
    is_apart = descending[: len(sums)] > 1.5 * abs(descending[1 : len(sums) + 1])
    counts = 1 + np.flatnonzero(is_apart & (abs(2 * sums - total) < 0.1 * sums))
    return sorted(order[: counts[0]].tolist()) if len(counts) else []


def _find_column_summaries(values: Array, is_span: bool) -> tuple[list[int], float]:
    """Return the rows that are sums or the mean of the others, and the odds against chance."""
    last, count, total = len(values) - 1, len(values), values.sum()
    if np.isnan(total):
        count, total = int(np.count_nonzero(~np.isnan(values))), np.nansum(values)
    if count <= _MIN_TERMS:
        return [], 0
    rows = _find_subtotals(values)
    for edge in (0, last):
        if is_span and 2 * abs(values[edge]) > np.nansum(abs(values)):  # the other spans' sums are unknown
            return [edge], _STRONG_ODDS
        if values[edge] and _is_close(2 * values[edge], total - values[rows].sum() * (edge not in rows)):
            rows = sorted({*rows, edge})
    if rows and np.count_nonzero(terms := abs(np.nan_to_num(np.delete(values, rows)))) >= _MIN_TERMS:
        # The values that the sum could have had, weighted by how far it exceeds its terms.
        largest, resolution = abs(values[rows]).max(), _infer_resolution(terms)
        resolution *= max(np.gcd.reduce(np.round(terms[:_SAMPLE_VALUE_COUNT] / resolution % 2**53).astype(int)), 1)
        return rows, largest / resolution * (largest / (2 * terms.max())) ** 2 * (largest > terms.max())
    resolution = _infer_resolution(values[last:])
    is_precise = resolution < _infer_resolution(values[:last]) or resolution == 1e-12
    if (
        is_precise and abs(values[last] - total / count) <= resolution and values[last] not in values[:last]
    ):  # not imputed
        return [last], min(np.nanstd(values) / resolution, _WEAK_ODDS)
    return [], 0


def _find_subtotals(values: Array) -> list[int]:
    """Return the rows that end consecutive runs, from the first row on, with the run's sum."""
    rows: list[int] = []
    start = 0
    while len(rows) < _MAX_SUBTOTALS and len(window := values[start : start + _SUBTOTAL_WINDOW]):
        has_terms = np.cumsum(abs(window) > 0) > (1 if rows else 2)
        if not len(hits := np.flatnonzero(_is_close(2 * window, np.nancumsum(window)) & has_terms)):
            break
        rows.append(start + int(hits[0]))
        start = rows[-1] + 1
    # Chance explains a match that leaves most of the table over.
    return rows if 2 * start > len(values) else []


def _is_close(first: Array, second: Array) -> Array:
    return np.isclose(first, second, rtol=1e-12, atol=0)


def _infer_resolution(values: Array) -> float:
    """Return the unit of the last decimal that the first values need, such as 0.01 for 2.5 and 1.25."""
    values = np.nan_to_num(values[:_SAMPLE_VALUE_COUNT])
    return next((10.0**-digits for digits in range(12) if (values.round(digits) == values).all()), 1e-12)
