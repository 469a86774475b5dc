"""Quadrature of a hazard over time, and the spline baseline."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.special import roots_legendre

from .._checks import Floats, Integers
from .families import Hazard


class SplineHazard(Hazard):
    """Rows of a hazard whose last columns are a spline in time."""

    name = "spline_hazard"

    @property
    def kernel(self) -> str:
        return Hazard(self.link).kernel


@lru_cache(maxsize=32)
def _legendre(count: int) -> tuple[Floats, Floats]:
    nodes, weights = roots_legendre(count)
    return (nodes + 1) / 2, weights / 2


@dataclass(frozen=True)
class TimeRule:
    """Gauss-Legendre panels between `breaks`, the times at which the hazard is not smooth.

    Each has `nodes` points laid out in time^(1 / power), which crowds them towards 0, where a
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
        owners = np.arange(len(end))
        if self.breaks:
            edges = np.clip([0.0, *self.breaks, np.inf], start[:, None], end[:, None])
            used = edges[:, :-1] < edges[:, 1:]
            used[:, 0] |= ~used.any(axis=1)
            owners, start, end = used.nonzero()[0], edges[:, :-1][used], edges[:, 1:][used]
        nodes, weights = _legendre(self.nodes)
        low = start[:, None] ** (1 / self.power)
        width = end[:, None] ** (1 / self.power) - low
        # An empty interval keeps rows of weight 0, whose times must still be valid.
        roots = np.maximum(low + width * nodes, 1e-290 ** (1 / self.power))
        slopes = roots ** (self.power - 1)
        weights = self.power * width * weights * slopes
        return owners.repeat(self.nodes), (roots * slopes).ravel(), weights.ravel()

    def baseline_names(self) -> tuple[str, ...]:
        return tuple(f"baseline[{k}]" for k in range(1, len(self.knots) + 3)) if self.knots else ()

    def baseline(self, times: Floats) -> Floats:
        """The B-splines but the first, which is 1 at time 0 and so is the intercept's part."""
        from scipy.interpolate import BSpline

        last = self.knots[-1]
        knots = np.array([0.0] * 4 + [*self.knots] + [last] * 3)
        splines = BSpline(knots, np.eye(len(knots) - 4)[:, 1:], 3)
        return np.asarray(splines(np.minimum(times, last)), dtype=np.float64)
