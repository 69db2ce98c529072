"""Evidence that a table's rows are not independent, or that a predictor is the response in disguise.

Every check needs both significance and size, and works on a sample. docs/diagnostics.md has the rules.
A missing value is NaN or the code -1.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column, sort_rows_by_code

SAMPLE_ROWS = 20_000
MIN_ROWS = 20  # fewer rows can't show any of this beyond chance
MIN_ERROR_RATIO = 1.2  # an error or a standard error that is off by less is not worth a stop

_UNIT_WORDS = (
    "patient subject subj usubj participant respondent person individual user visitor customer client member account "
    "household family student school classroom teacher clinic hospital site center centre cluster psu unit session "
    "device machine sensor animal mouse rat plot batch store shop firm company player speaker author rater donor "
    "employee email"
)
_ID_WORDS, _ID_SUFFIXES = (
    {"id", "uid", "uuid", "guid", "pid", "sid"},
    ("id", "no", "nr", "num", "number", "code", "key", "name", ""),
)
_QUANTITY_WORDS = {"age", "year", "month", "week", "day", "hour", "hr", "minute", "time", "period", "dose"}
_ATTRIBUTE_DATE_PREFIXES = ("birth", "dob", "born", "signup", "hire", "join", "regist", "enrol", "founded", "since")
_MIN_NAMED_UNITS, _MIN_BALANCED_UNITS, _MIN_UNITS, _MIN_UNSORTED_UNITS = 6, 10, 20, 100
_PERMUTATIONS, _MIN_PERMUTATIONS = 999, 50
_MAX_COLUMNS = 30  # of a regression, and of the series that are tested together


def find_duplicate_rows(columns: Sequence[Column], classes: Column | None = None) -> Array | None:
    """Return a code for each row, equal for exact copies, if there are more copies than chance explains; else None.

    Copies count if a tenth of the rows, or of one of the `classes`, have one.
    """
    rows = _sample_by_value(columns)
    hashes = np.array([_hash_values(column.values[rows], seed) for seed, column in enumerate(columns)])
    sample_hashes = hashes.sum(axis=0)
    _, first_rows, codes, counts = np.unique_all(sample_hashes)
    copied_rows = first_rows[counts > 1]
    if len(copied_rows) < 5 or len(counts) < max(MIN_ROWS, len(codes) / 20):
        return None
    strata = classes.values[rows] if classes else np.zeros(len(codes), int)
    if not (np.bincount(strata, counts[codes] > 1) > 0.1 * np.bincount(strata)).any():
        return None
    distinct_values = (column.values[rows][first_rows].astype(float) for column in columns)
    other_hashes = sample_hashes[first_rows] - hashes[:, first_rows]
    if any(len(copied_rows) <= 10 * ties for ties in map(_estimate_chance_ties, distinct_values, other_hashes)):
        return None
    # If one column alone tells the rows apart, its ties may be those of a price list or of round numbers.
    for column, column_hashes in zip(columns, hashes, strict=True):
        is_key = (
            len(_sort_distinct(sample_hashes - column_hashes)) <= len(counts) / 2 < len(_sort_distinct(column_hashes))
        )
        if is_key and not _is_continuous(column.take(rows).take(copied_rows)):
            return None
    return np.unique(hash_rows(columns), return_inverse=True)[1]


def hash_rows(columns: Sequence[Column]) -> Array:
    """Return a 64-bit hash of each row, which is equal for exact copies."""
    return np.asarray(sum(_hash_values(column.values, seed) for seed, column in enumerate(columns)))


def _hash_values(values: Array, seed: int) -> Array:
    """Two rounds of multiply and xor-shift, so that the sum of a row's hashes is a hash of the row."""
    hashes: Array = (values + 0.0).view(np.uint64) + np.uint64(seed * 0x9E3779B97F4A7C15 % 2**64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(multiplier)
    return hashes


def _sample_by_value(columns: Sequence[Column]) -> Array | slice:
    """Sample by the value of the most varied column, so that a row's copies are sampled with it wherever they are."""
    row_count = len(columns[0].values)
    if row_count <= SAMPLE_ROWS:
        return slice(None)
    step = row_count // 1000
    values = max(columns[:_MAX_COLUMNS], key=lambda column: len(_sort_distinct(column.values[::step]))).values
    hashes = values.astype(float, copy=False).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    preview = np.sort(hashes[::step])
    return np.flatnonzero(hashes <= preview[len(preview) * SAMPLE_ROWS // (4 * row_count)])[:SAMPLE_ROWS]


def _estimate_chance_ties(values: Array, other_hashes: Array) -> float:
    """Return how many pairs of distinct rows, which differ in this column alone, chance would have made equal.

    Both arguments have shape (distinct rows,). If the column is independent of the others, those are the pairs times
    its odds of a tie. However it depends on them, ties are about half as common as pairs that are one step apart.
    """
    tie_count = _count_tied_pairs(values)
    independent_ties = _count_tied_pairs(other_hashes) * tie_count / max(math.comb(len(values), 2) - tie_count, 1)
    order = np.lexsort([values, other_hashes])
    differences = np.diff(values[order])[np.diff(other_hashes[order]) == 0]
    step = np.nanmin(np.diff(_sort_distinct(values)), initial=np.inf)
    return max(independent_ties, np.count_nonzero(differences < 1.5 * step) / 2)


def _sort_distinct(values: Array) -> Array:
    """As `np.unique`, which without counts imports numpy.ma and so adds 5% to a small run."""
    return np.unique_counts(values).values


def _count_tied_pairs(values: Array) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return int(counts @ (counts - 1) // 2)


def _is_continuous(column: Column) -> bool:
    """Whether most values have six or more significant digits, and lie on no lattice."""
    values = _sort_distinct(column.values)
    differences = np.diff(values)
    is_precise = np.mean([float(f"{value:.5g}") != value for value in values.tolist()]) > 0.8
    return bool(
        not column.levels and is_precise and len(differences) and 10 * differences.min() < np.median(differences)
    )


class Influence(NamedTuple):
    """Each row's effect on some estimates is a residual times a multiplier. Both have shape (series, rows)."""

    residuals: Array
    multipliers: Array

    def take(self, rows: Array) -> "Influence":
        """Return the influence of `rows` alone."""
        return Influence(self.residuals[:, rows], self.multipliers[:, rows])

    def multiply(self, permutation: Array | slice = slice(None)) -> Array:
        """Return the centred influence values, of shape (series, rows), with the residuals in this order."""
        products = (self.residuals[:, None, permutation] * self.multipliers).reshape(-1, self.residuals.shape[1])
        centred: Array = products - products.mean(axis=1, keepdims=True)
        return centred


def compute_influence(responses: Sequence[Column], predictors: Sequence[Column], cells: Array) -> Influence:
    """Regress the responses on the predictors within `cells`, a code for each row.

    The first multiplier is that of a mean, and the others are those of the least-squares coefficients.
    """
    row_count = len(cells)
    # A categorical column with a level for nearly every row, such as a date, would leave no residual.
    predictors = [column for column in predictors if 2 * len(column.levels) <= row_count]
    fixed_effects = [cells, *(column.values for column in predictors if len(column.levels) > _MAX_COLUMNS)]
    y = _encode_columns(responses, fixed_effects)[:_MAX_COLUMNS]
    x = _encode_columns([column for column in predictors if len(column.levels) <= _MAX_COLUMNS], fixed_effects)
    strongest = np.argsort(-np.square(x @ y.T).sum(axis=1), kind="stable")
    x = x[strongest[: min(_MAX_COLUMNS, row_count // 5)]]
    multipliers = np.linalg.pinv(x @ x.T, 1e-10, hermitian=True) @ x
    residuals = y - (y @ multipliers.T) @ x
    residuals[np.square(residuals).sum(axis=1) < 1e-12] = 0  # an exact fit leaves only rounding, which has patterns
    return Influence(residuals, np.vstack([np.ones(row_count), multipliers[: _MAX_COLUMNS // max(len(y), 1)]]))


def _encode_columns(columns: Sequence[Column], fixed_effects: Sequence[Array]) -> Array:
    """Return numbers and dummy variables, of shape (columns, rows), centred within each fixed effect and of norm 1."""
    encoded = []
    for column in columns:
        codes = np.arange(1, min(len(column.levels), _MAX_COLUMNS))
        for values in np.equal.outer(codes, column.values) * 1.0 if column.levels else [column.values]:
            is_present = np.isfinite(values)
            values = np.where(is_present, values - values[is_present.argmax()], 0)
            scale = np.abs(values).max()
            for cells in fixed_effects:
                values = (
                    values - np.nan_to_num(np.bincount(cells, values) / np.bincount(cells, is_present))[cells]
                ) * is_present
            if np.abs(values).max() > 1e-9 * scale:
                encoded.append(values / scale / np.linalg.norm(values / scale))
    return np.array(encoded).reshape(-1, len(fixed_effects[0]))


def is_named_like_unit(name: str) -> bool:
    """Return whether a column's `name`, such as patient_id, suggests that it identifies units."""
    words = _split_name(name)
    stems = {"".join(words).removesuffix(suffix) for suffix in _ID_SUFFIXES}
    return words[:1] == ["id"] or not _ID_WORDS.isdisjoint(words[-1:]) or not stems.isdisjoint(_UNIT_WORDS.split())


def is_named_like_attribute_date(name: str) -> bool:
    """Whether a date describes the row's subject, as a birth date does, and not when the row was observed."""
    words = _split_name(name)
    return any(word.startswith(_ATTRIBUTE_DATE_PREFIXES) for word in [*words, "".join(words)])


def _split_name(name: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", name)]


class Units(NamedTuple):
    """The repeated units, such as patients, that a column identifies in a sample of the rows."""

    codes: Array  # each sampled row's unit
    scale: float  # how many times as many rows a unit has in the whole table


def find_units(column: Column, response: Array, scale: float) -> Units | None:
    """Return the units that `column` identifies, if they repeat; None if it looks like an attribute of the rows.

    `response` has shape (rows,), and the table has `scale` times as many rows as this sample.
    """
    values, is_missing = column.values, np.isnan(column.values) | (bool(column.levels) & (column.values < 0))
    if 2 * is_missing.sum() > len(values) or (values[~is_missing] % 1).any():
        return None
    # Each row without an id is a unit of its own.
    ids = np.where(is_missing, np.nanmax(values) + 1 + np.arange(len(values)), values)
    _, codes, sizes = np.unique(ids, return_inverse=True, return_counts=True)
    unit_sizes = sizes[: len(sizes) - is_missing.sum()]
    is_contiguous = np.count_nonzero(np.diff(codes[~is_missing])) == len(unit_sizes) - 1
    units = Units(codes, 1 if is_contiguous else scale)
    if sizes @ (sizes - 1) * units.scale < 0.9 * len(codes):
        return None
    if is_named_like_unit(column.name):
        return units if len(unit_sizes) >= _MIN_NAMED_UNITS else None
    is_balanced = np.mean(unit_sizes == unit_sizes.max()) > 0.7  # some units may drop out
    # Sorting a table by a text attribute also brings its rows together, so there it takes ids with digits.
    is_listed = is_contiguous and all(any(map(str.isdigit, level)) for level in column.levels[:_MIN_UNITS])
    min_count = _MIN_BALANCED_UNITS if is_balanced and is_listed else _MIN_UNITS
    is_designed = len(unit_sizes) >= min_count and (is_balanced or is_listed)
    if column.levels:
        is_unsorted_id = len(unit_sizes) >= _MIN_UNSORTED_UNITS and 1 + 1 / units.scale <= unit_sizes.mean() <= 20
        return units if is_designed or is_unsorted_id else None
    if not is_designed:
        return None
    # Neighbouring values of a quantity have similar responses; those of ids don't.
    means = np.bincount(codes, response) / sizes
    is_named_like_quantity = any(word.removesuffix("s") in _QUANTITY_WORDS for word in _split_name(column.name))
    return None if is_named_like_quantity or compute_autocorrelation(means - means.mean()) > 0.5 else units


def compute_autocorrelation(series: Array) -> Array:
    """Return the lag-1 autocorrelation of centred series, along the last axis."""
    correlations: Array = np.vecdot(series[..., 1:], series[..., :-1]) / np.vecdot(series, series)
    return np.nan_to_num(correlations)


def measure_clustering(influence: Influence, codes: Array, is_serial: bool = False, scale: float = 1) -> float:
    """Return the largest factor by which a standard error for independent rows is too small, or 1 if it may be chance.

    Rows with one code are a cluster. If `is_serial`, the codes are consecutive times, whose sums follow an AR(1)
    model. `scale` extrapolates from a sample that holds only part of each cluster.
    """
    order, bounds = sort_rows_by_code(codes, int(codes.max()) + 1)
    influence = influence.take(order)

    def compute_design_effect(permutation: Array | slice) -> float:
        values = influence.multiply(permutation)
        sums = np.add.reduceat(values, bounds[:-1], axis=1)
        effects = np.nan_to_num(np.vecdot(sums, sums) / np.vecdot(values, values))
        if is_serial:
            correlations = compute_autocorrelation(sums).clip(0)
            effects *= (1 + correlations) / (1 - correlations)
        return float(effects.max(initial=0))

    observed = compute_design_effect(slice(None))
    ratio = math.sqrt(max(1 + (observed - 1) * scale, 1))
    return ratio if ratio >= MIN_ERROR_RATIO and _is_significant(compute_design_effect, observed, len(codes)) else 1


def _is_significant(compute_design_effect: Callable[[Array], float], observed: float, row_count: int) -> bool:
    """A permutation test at 0.1%. It stops early once `observed` is reached, or is plainly out of reach."""
    rng, largest = np.random.default_rng(0), 1.0
    for count in range(1, _PERMUTATIONS + 1):
        largest = max(largest, compute_design_effect(rng.permutation(row_count)))
        if largest >= observed * (1 - 1e-9):
            return False
        if count >= _MIN_PERMUTATIONS and observed - 1 > 5 * (largest - 1):
            break
    return True


def is_disguised_response(predictor: Column, y: Column) -> bool:
    """Whether `predictor` has levels that determine the class, or it and `y` are one quantity, rescaled or binned."""
    for preview_rows in (200, 5000):  # a few rows rule out nearly every predictor
        preview = slice(None, None, len(y.values) // preview_rows + 1)
        if not any(_find_functional_relations(*_drop_missing(predictor.take(preview), y.take(preview)))):
            return False
    present_x, present_y = _drop_missing(predictor, y)
    if len(present_y.values) < MIN_ROWS or 2 * len(present_y.values) < len(y.values):
        return False
    determines_class, x_bins_y, y_bins_x = _find_functional_relations(present_x, present_y)
    if determines_class:
        tie_probability = np.square(np.bincount(present_y.values) / len(present_y.values)).sum()
        return bool(tie_probability ** (len(present_y.values) - len(_sort_distinct(present_x.values))) < 1e-6)
    if x_bins_y and y_bins_x and (np.diff(np.sign(np.diff(present_y.values))) == 0).all():
        # Any two series that grow with time are monotone in each other, so in that order it takes a closer relation.
        x_scales, y_scales = ([column.values, np.log(column.values)] for column in (present_x, present_y))
        return bool((np.abs(np.corrcoef([*x_scales, *y_scales])[:2, 2:]) > 1 - 1e-6).any())
    return (x_bins_y and _is_cut(present_x, present_y)) or (y_bins_x and _is_cut(present_y, present_x))


def _drop_missing(*columns: Column) -> list[Column]:
    is_present = np.all([column.values >= 0 if column.levels else ~np.isnan(column.values) for column in columns], 0)
    return [column.take(is_present) for column in columns]


def _find_functional_relations(x: Column, y: Column) -> tuple[bool, bool, bool]:
    """Return whether x's levels determine the class, whether x is a binning of y, and whether y is one of x."""
    is_discrete = bool(x.levels) or len(_sort_distinct(x.values)) <= max(10, len(y.levels))
    determines_class = bool(y.levels) and is_discrete and _count_changes(y, x)[1] == 0
    return determines_class, _is_binning(x, y), _is_binning(y, x)


def _count_changes(coarse: Column, fine: Column) -> tuple[Array, int]:
    """In the order of `fine`, return the nonzero steps of `coarse`, and how many fall within ties of `fine`."""
    order = np.argsort(fine.values)
    steps = np.diff(coarse.values[order])
    return steps[steps != 0], int(np.count_nonzero(steps[np.diff(fine.values[order]) == 0]))


def _is_binning(coarse: Column, fine: Column) -> bool:
    """Whether each value of `coarse` has a range of the numbers of `fine` to itself, in order if it is a number."""
    if fine.levels:
        return False
    steps, conflict_count = _count_changes(coarse, fine)
    is_ordered = (
        len(steps) < max(len(_sort_distinct(coarse.values)), 1) if coarse.levels else len(set(np.sign(steps))) < 2
    )
    return is_ordered and not conflict_count


def _is_cut(coarse: Column, fine: Column) -> bool:
    """For a binning: whether it is beyond chance, and its bins abut. Well separated clusters are a strong predictor."""
    sizes = np.unique(coarse.values, return_counts=True)[1]
    log_permutation_count = math.lgamma(sizes.sum() + 1) - sum(
        math.lgamma(size + 1) for size in sizes[sizes > 1].tolist()
    )
    if log_permutation_count < math.log(1e6) + (math.lgamma(len(sizes) + 1) if coarse.levels else 0):
        return False
    values, first_rows = np.unique(fine.values, return_index=True)
    differences, is_boundary = np.diff(values), np.diff(coarse.values[first_rows]) != 0
    has_constant_bin = len(sizes) == 2 and (is_boundary[0] or is_boundary[-1])  # as a refund is 0 without a return
    return bool(
        has_constant_bin
        or 2 * is_boundary.sum() > len(differences)
        or differences[is_boundary].mean() <= 3 * differences[~is_boundary].mean()
    )
