"""Roots of decreasing scalar functions. Importing `scipy.optimize` would take longer than most runs."""

import math
from collections.abc import Callable

_MAX_ITERATIONS = 200
_MAX_DOUBLINGS = 64


def find_root(function: Callable[[float], float], low: float, high: float, tolerance: float) -> float:
    """Return the point where `function` stops being positive. It must be positive at `low`, and not at `high`.

    This is the Illinois variant of regula falsi, which tolerates discontinuities and infinite values.
    """
    low_value, high_value = function(low), function(high)
    last_moved = None
    for _ in range(_MAX_ITERATIONS):
        if high - low <= tolerance:
            break
        point = low + (high - low) * low_value / (low_value - high_value)
        if not low < point < high:
            point = (low + high) / 2
        value = function(point)
        # Halving the value at an endpoint that is retained twice moves the next point toward it.
        if value > 0:
            high_value /= 2 if last_moved == "low" else 1
            low, low_value, last_moved = point, value, "low"
        else:
            low_value /= 2 if last_moved == "high" else 1
            high, high_value, last_moved = point, value, "high"
    return (low + high) / 2


def find_root_near(function: Callable[[float], float], start: float, step: float, tolerance: float) -> float:
    """Like `find_root`, but bracket the root by doubling `step` away from `start`. Return ±inf if there is none."""
    cache: dict[float, float] = {}

    def evaluate_cached(point: float) -> float:
        if point not in cache:
            cache[point] = function(point)
        return cache[point]

    is_positive = evaluate_cached(start) > 0
    step = step if is_positive else -step
    for _ in range(_MAX_DOUBLINGS):
        if (evaluate_cached(start + step) > 0) != is_positive:
            return find_root(evaluate_cached, min(start, start + step), max(start, start + step), tolerance)
        start, step = start + step, 2 * step
    return math.copysign(math.inf, step)
