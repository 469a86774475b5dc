"""Quadrature of a hazard over time, and the spline baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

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


def panels(
    start: Floats, end: Floats, shared: Sequence[float], own: Floats | None
) -> tuple[Integers, Floats, Floats]:
    """Split intervals at the times that all share, and each at those in its row of `own`.

    The result is each panel's interval, start and end. An empty interval keeps one panel.
    """
    cuts: Any = [0.0, *shared, np.inf]
    if own is not None and own.size:
        cuts = np.sort(np.hstack([np.broadcast_to(cuts, (len(end), len(cuts))), own]))
    elif not shared:
        return np.arange(len(end)), start, end
    edges = np.clip(cuts, start[:, None], end[:, None])
    used = edges[:, :-1] < edges[:, 1:]
    used[:, 0] |= ~used.any(axis=1)
    return used.nonzero()[0], edges[:, :-1][used], edges[:, 1:][used]


@dataclass(frozen=True)
class TimeRule:
    """Gauss-Legendre panels between `breaks`, where every subject's hazard jumps or bends.

    Each has `nodes` points laid out in time^(1 / power), which crowds them towards 0, where a
    Weibull hazard is singular. `knots` are those of a cubic spline for the log baseline hazard,
    ending with the last time seen, after which it stays constant. `breaks` has those of a current
    value up to the time `searched`, if all subjects share them.
    """

    nodes: int = 14
    power: float = 3.0
    breaks: tuple[float, ...] = ()
    knots: tuple[float, ...] = ()
    searched: float = 0.0

    def for_shape(self, shape: float | None, finer: bool = False) -> "TimeRule":
        """With the Weibull shape known, a power that makes its singularity a polynomial."""
        power = self.power if shape is None else math.ceil((2 + finer) * shape) / shape
        return replace(self, nodes=self.nodes * (1 + finer), power=min(power, 40.0))

    def points(
        self, start: Floats, end: Floats, own_breaks: Floats | None
    ) -> tuple[Integers, Floats, Floats]:
        """For the intervals from start to end: each node's interval, its time and its weight."""
        owners, start, end = panels(start, end, self.breaks, own_breaks)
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
