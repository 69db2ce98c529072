"""The binomial, Poisson and multinomial families, each with its canonical link.

`eta` is the linear predictor, with rows along its last axis. The multinomial's has a leading axis of classes. Residuals
are computed to full relative accuracy, since a high-leverage row multiplies its tiny residual by a huge value.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array


class GlmFamily(NamedTuple):
    """The per-row functions that define a generalized linear model."""

    name: str
    # (eta, y): observed − expected, which is the derivative of a row's log-likelihood.
    compute_residuals: Callable[[Array, Array], Array]
    # (residuals, y): minus the second derivative. The multinomial has one for each pair of classes.
    compute_variances: Callable[[Array, Array], Array]
    # (residuals, y, a change in eta): the derivative of the log variance along that change.
    compute_log_variance_slopes: Callable[[Array, Array, Array], Array]
    # (eta, y): each row's deviance.
    compute_deviances: Callable[[Array, Array], Array]
    # (a change in eta, y): negative where the row's likelihood tends to zero along that change.
    compute_margins: Callable[[Array, Array], Array]
    # (y): a starting value of eta, or None to start at zero.
    compute_initial_eta: Callable[[Array], Array] | None = None

    def __reduce__(self) -> str:
        return self.name  # pickle by name, so that identity tests hold on a worker


def _compute_binomial_residuals(eta: Array, sign: Array) -> Array:
    odds: Array = eta * sign
    np.exp(odds, out=odds)
    odds += 1
    return np.divide(sign, odds, out=odds)


def _compute_binomial_variances(residual: Array, sign: Array) -> Array:
    variance: Array = sign - residual
    variance *= residual
    return variance


# y is +1 for the positive class and −1 for the other.
BINOMIAL = GlmFamily(
    name="BINOMIAL",
    compute_residuals=_compute_binomial_residuals,
    compute_variances=_compute_binomial_variances,
    compute_log_variance_slopes=lambda residual, sign, change: (2 * residual - sign) * change,
    compute_deviances=lambda eta, sign: 2 * np.logaddexp(0, -eta * sign),
    compute_margins=lambda change, sign: change * sign,
)


def _compute_poisson_residuals(eta: Array, count: Array) -> Array:
    mean: Array = np.exp(eta)
    return np.subtract(count, mean, out=mean)


def _compute_poisson_deviances(eta: Array, count: Array) -> Array:
    log_ratio = eta - np.log(count)  # in this form, large counts don't cancel
    return 2 * np.where(count > 0, count * (np.expm1(log_ratio) - log_ratio), np.exp(eta))


POISSON = GlmFamily(
    name="POISSON",
    compute_residuals=_compute_poisson_residuals,
    compute_variances=lambda residual, count: count - residual,
    compute_log_variance_slopes=lambda residual, count, change: change,
    compute_deviances=_compute_poisson_deviances,
    compute_margins=lambda change, count: np.where(count > 0, -np.abs(change), -change),
    compute_initial_eta=lambda count: np.log((count + (count.mean() or 1)) / 2),
)


@cache
def get_class_pairs(class_count: int) -> tuple[Array, ...]:
    """Return the indices of the first and the second class of every unordered pair."""
    return np.triu_indices(class_count, 1)


def is_observed_class(eta: Array, codes: Array) -> Array:
    """Return a mask that broadcasts against (classes, ..., rows) `eta`, true at each row's class in `codes`."""
    is_observed: Array = np.arange(len(eta)).reshape(-1, *[1] * (eta.ndim - 1)) == codes
    return is_observed


def _compute_multinomial_residuals(eta: Array, codes: Array) -> Array:
    is_observed = is_observed_class(eta, codes).astype(float)
    residual: Array = eta - eta.max(axis=0)
    np.exp(residual, out=residual)
    residual *= -1 / residual.sum(axis=0)
    residual *= 1 - is_observed  # the observed class's residual is the sum of the other probabilities
    residual -= is_observed * residual.sum(axis=0)
    return residual


def _compute_multinomial_variances(residual: Array, codes: Array) -> Array:
    probabilities = np.abs(is_observed_class(residual, codes) - residual)
    first, second = get_class_pairs(len(residual))
    products: Array = probabilities[first] * probabilities[second]
    return products


def _compute_multinomial_log_variance_slopes(residual: Array, codes: Array, change: Array) -> Array:
    probabilities = is_observed_class(residual, codes) - residual
    first, second = get_class_pairs(len(residual))
    slopes: Array = change[first] + change[second] - 2 * (probabilities * change).sum(axis=0)
    return slopes


def _compute_multinomial_margins(change: Array, codes: Array) -> Array:
    margins: Array = change.sum(axis=0, where=is_observed_class(change, codes)) - change
    return margins


# y is the index of the class.
MULTINOMIAL = GlmFamily(
    name="MULTINOMIAL",
    compute_residuals=_compute_multinomial_residuals,
    compute_variances=_compute_multinomial_variances,
    compute_log_variance_slopes=_compute_multinomial_log_variance_slopes,
    compute_deviances=lambda eta, codes: 2 * np.logaddexp.reduce(-_compute_multinomial_margins(eta, codes), axis=0),
    compute_margins=_compute_multinomial_margins,
)
