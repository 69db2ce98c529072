"""A model of the residuals' scale, and a test of their skewness. Each applies only where the data show a need.

Dividing residuals by a fitted scale gives the locally weighted conformal scores of Lei, G'Sell, Rinaldo, Tibshirani
and Wasserman (2018). The scale model is a log-link gamma regression of the absolute residuals, whose terms are
forward-selected by a score test (Glejser's, studentized as by Koenker).
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.numerics.distributions import compute_normal_critical_value

_SIGNIFICANCE = 0.01  # of the test for a term of any predictor, and of that for skewness
_PREDICTION_SIGNIFICANCE = 0.05  # of the test for a term of the prediction, on which a scale most often depends
_MAX_SAMPLE_ROWS = 5000  # enough for a few coefficients; the quantiles of the scores still use every row
_MAX_PREDICTORS = 20  # of more, only the most promising are candidates
_MAX_TERMS = 8
_MAX_DISTANCE_TERMS = 2  # of one variable; more would oscillate where its values are sparse
_MAX_LEVELS = 30  # the most frequent levels of a categorical column are candidates
_MIN_ROWS_PER_TERM = 15
_MIN_SKEWNESS_ROWS = 30  # with fewer, the test statistic is far from normal
_MAX_RATIO = 4  # |residual| / scale is winsorized here, so that an outlier neither selects a term nor sets its size
# A term needs this proportion of its variance unexplained by the others, or huge coefficients would cancel inside the
# data and not at its edges.
_MIN_TOLERANCE = 0.05
_MIN_SCALE = 0.05  # relative to the mean absolute residual
_MAX_ITERATIONS, _TOLERANCE = 50, 1e-3


class DistanceTerm(NamedTuple):
    """log(offset + distance from an anchor), so that the scale is a power of that distance."""

    variable: int
    anchor: float
    direction: int  # 1 measures above the anchor, -1 below it, and 0 on both sides
    offset: float
    maximum: float  # of the term in the training rows

    def evaluate(self, variables: Sequence[Column]) -> Array:
        """Return the term's value in each row."""
        deviations = variables[self.variable].values - self.anchor
        distances = np.maximum(self.direction * deviations, 0) if self.direction else np.abs(deviations)
        values: Array = np.log1p(distances / self.offset)
        return values


class LevelTerm(NamedTuple):
    """A dummy variable."""

    variable: int
    level: int
    maximum: float = 1

    def evaluate(self, variables: Sequence[Column]) -> Array:
        """Return 1 for the rows that have `level`, else 0."""
        values: Array = (variables[self.variable].values == self.level).astype(float)
        return values


Term = DistanceTerm | LevelTerm


class ScaleModel(NamedTuple):
    """The scale relative to the mean absolute residual. Without terms it is 1."""

    terms: Sequence[Term] = ()
    coefficients: Sequence[float] = (0,)  # the intercept first

    def predict(self, variables: Sequence[Column]) -> Array:
        """Return each row's scale. Beyond the training range it doesn't shrink, and grows at most linearly."""
        log_scales = np.full(len(variables[0].values), self.coefficients[0], float)
        for term, coefficient in zip(self.terms, self.coefficients[1:], strict=True):
            values = term.evaluate(variables)
            log_scales += coefficient * np.minimum(values, term.maximum)
            log_scales += np.clip(coefficient, 0, 1) * np.maximum(values - term.maximum, 0)
        scales: Array = np.maximum(np.exp(log_scales), _MIN_SCALE)
        return scales


def fit_scale(residuals: Array, variables: Sequence[Column], groups: Array | None) -> tuple[ScaleModel, Array]:
    """Return the scale model, and the residuals divided by their approximate leave-one-out scales.

    `variables` are the prediction and then the predictors. All arrays have one value for each held-out row.
    """
    rows = _sample_rows(len(residuals))
    sample = [column.take(rows) for column in variables]
    sample[0] = _average_over_ties(sample[0], sample[1:])
    magnitudes = np.abs(residuals[rows])
    if not 0 < magnitudes.mean() < np.inf:
        return ScaleModel(), residuals
    magnitudes /= magnitudes.mean()
    groups = None if groups is None else groups[rows]

    terms, design = list[Term](), np.ones((1, len(rows)))
    coefficients, ratios = _fit_gamma_regression(design, magnitudes)
    candidates = [_list_terms(sample[index], index) for index in (0, *_screen_predictors(sample, ratios))]
    # Bonferroni's bound: over the predictors here, and over each variable's terms below.
    significances = _PREDICTION_SIGNIFICANCE, _SIGNIFICANCE / max(len(sample) - 1, 1)
    while len(terms) < min(_MAX_TERMS, len(rows) // _MIN_ROWS_PER_TERM - 1):
        basis, best_margin, best_term = np.linalg.qr(design.T)[0], 0.0, None
        for variable_terms in filter(None, candidates):
            columns = np.array([term.evaluate(sample) for term in variable_terms])
            statistics = _compute_score_statistics(columns, basis, ratios, groups)
            significance = significances[variable_terms[0].variable > 0] / len(variable_terms)
            if (margin := statistics.max() - compute_normal_critical_value(significance / 2)) > best_margin:
                best_margin, best_term = margin, variable_terms[statistics.argmax()]
        if best_term is None:
            break
        terms.append(best_term)
        variable_counts = Counter(term.variable for term in terms if isinstance(term, DistanceTerm))
        candidates = [
            entry for entry in candidates if entry and variable_counts[entry[0].variable] < _MAX_DISTANCE_TERMS
        ]
        design = np.vstack([design, terms[-1].evaluate(sample)])
        coefficients, ratios = _fit_gamma_regression(design, magnitudes)
    if not terms:
        return ScaleModel(), residuals

    model = ScaleModel(terms, coefficients.tolist())
    scores = residuals / model.predict(variables)
    # One Newton step removes a row's influence on its own scale, which would make the scores too small.
    leverages = np.square(np.linalg.qr(design.T)[0]).sum(axis=1).clip(max=0.5)
    scores[rows] *= np.exp(leverages / (1 - leverages) * (ratios - 1))
    return model, scores


def is_skewed(scores: Array, groups: Array | None) -> bool:
    """Test whether the third moment of the winsorized scores differs from 0."""
    if len(scores) < _MIN_SKEWNESS_ROWS:
        return False
    rows = _sample_rows(len(scores))
    deviations = scores[rows] - np.median(scores[rows])
    limit = _MAX_RATIO * np.abs(deviations).mean()
    deviations = deviations.clip(-limit, limit) / limit
    deviations -= deviations.mean()
    influence = deviations**3 - 3 * deviations.var() * deviations
    centered = influence - influence.mean()
    variance = centered @ centered
    if groups is not None:
        variance = max(variance, np.square(np.bincount(groups[rows], centered)).sum())
    return bool(abs(influence.sum()) > compute_normal_critical_value(_SIGNIFICANCE / 2) * np.sqrt(variance))


def _sample_rows(row_count: int) -> Array:
    """Return evenly spaced indices, at most `_MAX_SAMPLE_ROWS` of them."""
    return np.linspace(0, row_count - 1, min(row_count, _MAX_SAMPLE_ROWS)).round().astype(int)


def _average_over_ties(predictions: Column, predictors: Sequence[Column]) -> Column:
    """Average the held-out predictions over rows with equal predictors.

    Among such rows a prediction varies only with the responses that its split left out, so it leaks the residual.
    """
    cells = np.zeros(len(predictions.values), int)
    for column in predictors:
        codes = np.unique(column.values, return_inverse=True)[1]
        cells = np.unique(cells * len(codes) + codes, return_inverse=True)[1]
        if cells.max() == len(cells) - 1:
            return predictions
    return predictions._replace(values=(np.bincount(cells, predictions.values) / np.bincount(cells))[cells])


def _screen_predictors(variables: Sequence[Column], ratios: Array) -> list[int]:
    """Return the indices of the `_MAX_PREDICTORS` predictors that are most correlated with `ratios`."""
    basis = np.full((len(ratios), 1), len(ratios) ** -0.5)

    def compute_statistic(index: int) -> float:
        column = variables[index]
        if column.levels:
            columns = [term.evaluate(variables) for term in _list_terms(column, index)]
        else:
            deviations = (column.values - column.values.mean()) / (np.ptp(column.values) or 1)
            columns = [deviations, np.abs(deviations)]
        return float(_compute_score_statistics(np.array(columns), basis, ratios, None).max()) if columns else 0

    return sorted(range(1, len(variables)), key=compute_statistic, reverse=True)[:_MAX_PREDICTORS]


def _list_terms(column: Column, variable: int) -> list[Term]:
    """Return the candidate terms of one variable: a scale that rises, falls, or changes away from the median."""
    if column.levels:
        counts = np.bincount(column.values)
        frequent = np.argsort(-counts, kind="stable")[:_MAX_LEVELS].tolist()
        return [LevelTerm(variable, level) for level in frequent if counts[level] >= _MIN_ROWS_PER_TERM]
    ordered = np.sort(column.values)
    low, median, high = ordered[[len(ordered) // 100, len(ordered) // 2, -1 - len(ordered) // 100]].tolist()
    terms: list[Term] = []
    for anchor, direction in ((low, 1), (high, -1), (median, 0)):
        distances = np.maximum(direction * (ordered - anchor), 0) if direction else np.abs(ordered - anchor)
        if np.count_nonzero(distances) >= _MIN_ROWS_PER_TERM:
            for offset in distances.mean() * np.array([0.1, 0.5, 2.5]):
                terms.append(DistanceTerm(variable, anchor, direction, offset, np.log1p(distances.max() / offset)))
    return terms


def _compute_score_statistics(columns: Array, basis: Array, ratios: Array, groups: Array | None) -> Array:
    """Return the |z| statistic for adding each of `columns` (terms, rows) to the orthonormal `basis` (rows, terms)."""
    residualized = columns - columns @ basis @ basis.T
    squares = np.square(residualized).sum(axis=1)
    contributions = residualized * (ratios - 1)
    variances = squares * ratios.var()
    if groups is not None:
        variances = np.maximum(variances, [np.square(np.bincount(groups, row)).sum() for row in contributions])
    is_estimable = (squares > _MIN_TOLERANCE * len(ratios) * columns.var(axis=1)) & (
        columns.var(axis=1) * variances > 1e-12
    )
    return np.where(is_estimable, np.abs(contributions.sum(axis=1)) / np.sqrt(variances), 0)


def _fit_gamma_regression(design: Array, magnitudes: Array) -> tuple[Array, Array]:
    """Return the coefficients of `design` (terms, rows) by Fisher scoring, and the winsorized magnitude / scale."""
    pseudoinverse, coefficients = np.linalg.pinv(design.T), np.zeros(len(design))
    for _ in range(_MAX_ITERATIONS):
        ratios = np.minimum(magnitudes / np.exp(coefficients @ design), _MAX_RATIO)
        step = pseudoinverse @ (ratios - 1)
        change = np.abs(step @ design).max()
        coefficients += step / max(change, 1)
        if change < _TOLERANCE:
            break
    return coefficients, ratios
