"""Scalar tail probabilities and quantiles of the normal, t and beta distributions.

They are implemented here because importing `scipy.special` takes longer than most runs. The t distribution reduces to
the incomplete beta function, and quantiles are roots of its logarithm on the logit scale.
"""

import math
from functools import lru_cache
from statistics import NormalDist

from resample_cli.engine.numerics.root_finding import find_root_near

_QUANTILE_TOLERANCE = 1e-11  # on the log or logit scale
_FRACTION_TOLERANCE = 1e-14  # the continued fraction stops at a term that changes it by less
_MAX_T_DEGREES_OF_FREEDOM = 1e7  # beyond this, t is normal to seven digits, and log-gamma starts to lose them


def compute_normal_tail(z: float) -> float:
    """Return P(Z > z) for a standard normal Z."""
    return math.erfc(z / math.sqrt(2)) / 2


def compute_normal_critical_value(tail_probability: float) -> float:
    """Return the z with P(Z > z) = `tail_probability`."""
    return -NormalDist().inv_cdf(tail_probability)


def compute_t_tail(t: float, degrees_of_freedom: float) -> float:
    """Return P(T > t) for Student's t distribution, where t ≥ 0."""
    if degrees_of_freedom > _MAX_T_DEGREES_OF_FREEDOM or t in (0, math.inf):
        return compute_normal_tail(t)
    logit = math.log(degrees_of_freedom) - 2 * math.log(t)
    return math.exp(_compute_log_beta_cdf_at_logit(logit, degrees_of_freedom / 2, 0.5)) / 2


@lru_cache(maxsize=4096)
def compute_t_critical_value(tail_probability: float, degrees_of_freedom: float) -> float:
    """Return the t with P(T > t) = `tail_probability`, which must be at most 0.5."""
    if degrees_of_freedom > _MAX_T_DEGREES_OF_FREEDOM or tail_probability >= 0.5:
        return compute_normal_critical_value(tail_probability)
    start = math.log(degrees_of_freedom / compute_normal_critical_value(tail_probability) ** 2)
    logit = _find_beta_logit(2 * tail_probability, degrees_of_freedom / 2, 0.5, start, 2 / degrees_of_freedom)
    return math.sqrt(degrees_of_freedom) * math.exp(-logit / 2)


def compute_log_beta_cdf(x: float, a: float, b: float) -> float:
    """Return log P(X ≤ x) for X ~ Beta(a, b), where 0 < x < 1."""
    return _compute_log_beta_cdf_at_logit(math.log(x / (1 - x)), a, b)


@lru_cache(maxsize=4096)
def compute_beta_quantile(probability: float, a: float, b: float) -> float:
    """Return the x with P(X ≤ x) = `probability`, for X ~ Beta(a, b)."""
    sd = math.sqrt(1 / a + 1 / b)  # of the logit, roughly
    start = math.log(a / b) - compute_normal_critical_value(probability) * sd
    return math.exp(_compute_log_expit(_find_beta_logit(probability, a, b, start, sd / 4)))


def _find_beta_logit(probability: float, a: float, b: float, start: float, step: float) -> float:
    return find_root_near(
        lambda logit: math.log(probability) - _compute_log_beta_cdf_at_logit(logit, a, b),
        start,
        step,
        _QUANTILE_TOLERANCE,
    )


def _compute_log_expit(logit: float) -> float:
    return min(logit, 0) - math.log1p(math.exp(-abs(logit)))


def _compute_log_beta_cdf_at_logit(logit: float, a: float, b: float) -> float:
    """Return the log CDF at the x with this `logit`, which preserves the digits of both x and 1 − x."""
    if logit > math.log((a + 1) / (b + 1)):  # the continued fraction is slow beyond the mean
        return math.log1p(-math.exp(_compute_log_lower_tail(-logit, b, a)))
    return _compute_log_lower_tail(logit, a, b)


def _compute_log_lower_tail(logit: float, a: float, b: float) -> float:
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    leading = a * _compute_log_expit(logit) + b * _compute_log_expit(-logit) - log_beta
    return leading - math.log(a * _evaluate_continued_fraction(math.exp(_compute_log_expit(logit)), a, b))


def _evaluate_continued_fraction(x: float, a: float, b: float) -> float:
    """Evaluate 1 + d₁/(1 + d₂/(1 + …)) of the incomplete beta function, by Lentz's method."""
    value, numerators, denominators = 1.0, 1.0, 0.0
    m, change = 0, 0.0
    while abs(change - 1) > _FRACTION_TOLERANCE:
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        m += 1
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        change = 1.0
        for term in (odd, even):
            numerators, denominators = 1 + term / numerators, 1 / (1 + term * denominators)
            change *= numerators * denominators
        value *= change
    return value
