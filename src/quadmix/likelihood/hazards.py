"""Quadrature of a hazard over time, and the spline baseline."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.special import roots_legendre

from .._checks import Floats, Integers


@lru_cache(maxsize=32)
def _legendre(count: int) -> tuple[Floats, Floats]:
    nodes, weights = roots_legendre(count)
    return (nodes + 1) / 2, weights / 2


@dataclass(frozen=True)
class TimeRule:
    """Gauss-Legendre panels between `breaks`, the times at which the hazard is not smooth.

    The first panel is laid out in time^(1 / power), which crowds its nodes towards 0, where a
    Weibull hazard is singular. `knots` are those of a cubic spline for the log baseline hazard,
    ending with the last time seen, after which it stays constant.
    """

    nodes: int = 14
    power: float = 3.0
    breaks: tuple[float, ...] = ()
    knots: tuple[float, ...] = ()

    def for_shape(self, shape: float | None, finer: bool = False) -> "TimeRule":
        """With the Weibull shape known, a power that makes its singularity a polynomial."""
        power = self.power if shape is None else math.ceil((2 + finer) * shape) / shape
        return replace(self, nodes=self.nodes * (1 + finer), power=min(power, 40.0))

    def points(self, start: Floats, end: Floats) -> tuple[Integers, Floats, Floats]:
        """For the intervals from start to end: each node's interval, its time and its weight."""
        first_break = self.breaks[0] if self.breaks else np.inf
        nodes, weights = _legendre(self.nodes)
        low = np.minimum(start, first_break)[:, None] ** (1 / self.power)
        width = np.minimum(end, first_break)[:, None] ** (1 / self.power) - low
        # An empty interval keeps rows of weight 0, whose times must still be valid.
        roots = np.maximum(low + width * nodes, 1e-290 ** (1 / self.power))
        times = roots**self.power
        weights = (self.power * width) * weights * (times / roots)
        if not self.breaks:
            return np.arange(len(end)).repeat(self.nodes), times.ravel(), weights.ravel()

        early = np.flatnonzero((start < first_break) | (end <= start))
        parts = [(early.repeat(self.nodes), times[early].ravel(), weights[early].ravel())]
        nodes, weights = _legendre((self.nodes + 2) // 2)
        for opening, closing in zip(self.breaks, (*self.breaks[1:], np.inf), strict=True):
            low, high = np.maximum(start, opening), np.minimum(end, closing)
            inside = np.flatnonzero(low < high)
            width = (high - low)[inside, None]
            times = low[inside, None] + width * nodes
            parts.append((inside.repeat(len(nodes)), times.ravel(), (width * weights).ravel()))
        owners, times, weights = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(owners, kind="stable")
        return owners[order], times[order], weights[order]

    def baseline_names(self) -> tuple[str, ...]:
        return tuple(f"baseline[{k}]" for k in range(1, len(self.knots) + 3)) if self.knots else ()

    def baseline(self, times: Floats) -> Floats:
        """The B-splines but the first, which is 1 at time 0 and so is the intercept's part."""
        from scipy.interpolate import BSpline

        last = self.knots[-1]
        knots = np.array([0.0] * 4 + [*self.knots] + [last] * 3)
        return BSpline(knots, np.eye(len(knots) - 4)[:, 1:], 3)(np.minimum(times, last))
