"""How forecast errors persist: a structural time series model of the held-out residuals (Harvey, 1989).

The series is a constant, plus white noise, plus either an AR(1) process or a random walk that may drift. A Kalman
filter gives the likelihood of each parameter set on a grid, and forecasts are averaged over their posterior, since
a short series can't tell a slow AR(1) process from a random walk.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array

MIN_TIME_COUNT = 4  # distinct held-out times; with fewer, the posterior variance is infinite
_MAX_BLOCKS = 1000  # a longer series is averaged in blocks of consecutive times
_AUTOCORRELATIONS = (0.3, 0.5, 0.65, 0.8, 0.9, 0.95)
_SIGNAL_PROPORTIONS = (0.003, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 1.0)  # of the variance that enters at each step
_DRIFT_VARIANCE = 0.1  # of the prior, relative to that same variance
_DIFFUSE_VARIANCE = 1e7


class ErrorForecast(NamedTuple):
    """The forecast distribution of the residuals, at the held-out rows and at the new rows."""

    innovations: Array  # (held-out rows,): each residual minus its forecast from earlier times
    means: Array  # (new rows,): the expected residual
    growth: Array  # (new rows,): its standard deviation, relative to that at a horizon of 1


class _Posterior(NamedTuple):
    """Every array but `forecasts` has the parameter sets as its first axis."""

    probabilities: Array
    variances: Array  # the unit of the other variances
    states: Array  # (sets, 3): the process, the constant and the drift, at the last block
    covariances: Array  # (sets, 3, 3)
    forecasts: Array  # (blocks,): one step ahead


def _build_grid() -> Array:
    """Return (4, sets): autocorrelation, signal proportion, drift variance and prior probability.

    A random walk has more prior probability than an AR(1) process: to mistake it for one loses coverage, while the
    opposite mistake only adds width.
    """
    components: list[tuple[float, list[tuple[float, ...]]]] = [
        (0.55, [(0, 0, 0)]),
        (0.1, list(product(_AUTOCORRELATIONS, _SIGNAL_PROPORTIONS[3:], [0]))),
        (0.3, list(product([1], _SIGNAL_PROPORTIONS, [0]))),
        (0.05, list(product([1], (0, *_SIGNAL_PROPORTIONS), [_DRIFT_VARIANCE]))),
    ]
    parts = []
    for prior, parameter_sets in components:
        values = np.array(parameter_sets).T
        weights = np.where(values[0] < 1, 1 - values[0], 1)  # the autocorrelations are denser near 1
        parts.append(np.vstack([values, prior * weights / weights.sum()]))
    return np.hstack(parts)


def forecast_errors(residuals: Array, time_indices: Array, horizons: Array) -> ErrorForecast:
    """Forecast the residual at each of `horizons`, which count distinct times after the last and are at least 1.

    `residuals` are in time order, and `time_indices` number their distinct times from 0.
    """
    block_length = int(time_indices[-1]) // _MAX_BLOCKS + 1
    # The last block is a full one, since the forecasts start from it.
    blocks = (time_indices + (-1 - time_indices[-1]) % block_length) // block_length
    series = np.bincount(blocks, residuals) / np.bincount(blocks)
    center, scale = series.mean(), series.std()
    if not 0 < scale < np.inf:
        return ErrorForecast(residuals - center, np.full(len(horizons), center), np.ones(len(horizons)))
    grid = _build_grid()
    posterior = _run_kalman_filter((series - center) / scale, grid)

    steps = 1 + (horizons - 1) / block_length
    knots = np.unique(np.ceil(1.05 ** np.arange(np.log(steps.max(initial=1)) / np.log(1.05) + 2)))
    means, variances = _forecast_moments(posterior, grid, knots)
    variances = np.maximum.accumulate(variances) + np.var((residuals - series[blocks]) / scale)
    return ErrorForecast(
        residuals - center - scale * posterior.forecasts[blocks],
        center + scale * np.interp(steps, knots, means),
        np.sqrt(np.interp(steps, knots, variances) / variances[0]),
    )


def _run_kalman_filter(series: Array, grid: Array) -> _Posterior:
    """Filter a standardized series under every parameter set, with the overall variance integrated out."""
    autocorrelation, signal, drift_variance, prior = grid
    transition = np.tile([[0.0, 0, 0], [0, 1, 1], [0, 0, 1]], (len(prior), 1, 1))
    transition[:, 0, 0] = autocorrelation
    states, covariances = np.zeros((len(prior), 3)), np.zeros((len(prior), 3, 3))
    covariances[:, 0, 0] = signal / np.where(autocorrelation < 1, 1 - autocorrelation**2, 1)
    covariances[:, 1, 1], covariances[:, 2, 2] = _DIFFUSE_VARIANCE, drift_variance
    forecasts, variances = np.empty((2, len(series), len(prior)))
    for index, value in enumerate(series):
        states = np.einsum("sij,sj->si", transition, states)
        covariances = transition @ covariances @ transition.mT
        covariances[:, 0, 0] += signal
        with_observation = covariances[:, 0] + covariances[:, 1]
        forecasts[index] = states[:, 0] + states[:, 1]
        variances[index] = with_observation[:, 0] + with_observation[:, 1] + 1 - signal
        gains = with_observation / variances[index, :, None]
        states += gains * (value - forecasts[index, :, None])
        covariances -= gains[:, :, None] * with_observation[:, None]
    # The first value only determines the constant.
    degrees_of_freedom = len(series) - 1
    squares = (np.square(series[:, None] - forecasts) / variances)[1:].sum(axis=0)
    log_posterior = np.log(prior) - (np.log(variances[1:]).sum(axis=0) + degrees_of_freedom * np.log(squares)) / 2
    probabilities = np.exp(log_posterior - log_posterior.max())
    probabilities /= probabilities.sum()
    averaged = np.append(series[0], forecasts[1:] @ probabilities)
    return _Posterior(probabilities, squares / (degrees_of_freedom - 2), states, covariances, averaged)


def _forecast_moments(posterior: _Posterior, grid: Array, steps: Array) -> tuple[Array, Array]:
    """Return the posterior predictive mean and variance at each number of `steps` ahead."""
    autocorrelation, signal, _, _ = grid
    decay = autocorrelation ** steps[:, None]
    loadings = np.stack(np.broadcast_arrays(decay, 1, steps[:, None]), axis=-1)
    means = np.einsum("hsi,si->hs", loadings, posterior.states)
    shock_counts = np.divide(
        1 - decay**2, 1 - autocorrelation**2, out=steps[:, None] * np.ones_like(decay), where=autocorrelation < 1
    )
    state_variances = np.einsum("hsi,sij,hsj->hs", loadings, posterior.covariances, loadings)
    variances = posterior.variances * (state_variances + signal * shock_counts + 1 - signal)
    mean = means @ posterior.probabilities
    return mean, (variances + np.square(means - mean[:, None])) @ posterior.probabilities
