"""This module integrates a hazard over time, and defines the spline baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.special import roots_legendre

from .._checks import Floats, Integers
from ..data.rows import MEAN, OutcomeData

_legendre = lru_cache(maxsize=32)(roots_legendre)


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
    """A TimeRule puts Gauss-Legendre panels between `breaks`, where every hazard has a kink.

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
        """Return the rule whose power turns the singularity of time^shape into a polynomial."""
        power = self.power if shape is None else math.ceil((2 + finer) * shape) / shape
        return replace(self, nodes=self.nodes * (1 + finer), power=min(power, 40.0))

    @cached_property
    def _panel(self) -> tuple[Floats, Floats]:
        """The two matrices that take a panel's start and width to its nodes, and to its weights."""
        (nodes, weights), ones = _legendre(self.nodes), np.ones(self.nodes)
        return np.array([ones, (nodes + 1) / 2]), np.array([0 * ones, self.power * weights / 2])

    def points(
        self, start: Floats, end: Floats, own_breaks: Floats | None
    ) -> tuple[Integers, Floats, Floats]:
        """Return each node's interval, time and weight, for the intervals from start to end."""
        owners, start, end = panels(start, end, self.breaks, own_breaks)
        edges = np.array([start, end]) ** (1 / self.power)
        widths = edges[1]
        widths -= edges[0]
        to_nodes, to_weights = self._panel
        # An empty interval keeps rows of weight 0, whose times must still be valid.
        roots = np.maximum(edges.T.dot(to_nodes).ravel(), 1e-290 ** (1 / self.power))
        slopes = roots ** (self.power - 1)
        return owners.repeat(self.nodes), roots * slopes, edges.T.dot(to_weights).ravel() * slopes

    def baseline_names(self) -> tuple[str, ...]:
        return tuple(f"baseline[{k}]" for k in range(1, len(self.knots) + 3)) if self.knots else ()

    def baseline(self, times: Floats) -> Floats:
        """Return the B-splines but the first, which is 1 at time 0 and so is the intercept."""
        from scipy.interpolate import BSpline

        last = self.knots[-1]
        knots = np.array([0.0] * 4 + [*self.knots] + [last] * 3)
        splines = BSpline(knots, np.eye(len(knots) - 4)[:, 1:], 3)
        return np.asarray(splines(np.minimum(times, last)), dtype=np.float64)


def over_time(subjects: OutcomeData, rule: TimeRule | None) -> tuple[OutcomeData, Integers]:
    """Return rows of the hazard for the time at risk and for each event, and each row's subject.

    Without a rule the integral has a closed form, and one row stands for the whole time at risk.
    """
    end = subjects.time
    start = np.zeros(len(end)) if subjects.start is None else subjects.start
    if rule is None:
        owners, times, exposure = np.arange(len(end)), end, np.sign(end)
    else:
        owners, times, exposure = rule.points(start, end, subjects.breaks)
    y = np.zeros(len(owners))
    if subjects.y is not None and np.count_nonzero(subjects.y):
        events = np.flatnonzero(subjects.y)
        owners, times = np.concatenate([owners, events]), np.concatenate([times, end[events]])
        y, exposure = np.r_[y, np.ones(len(events))], np.r_[exposure, np.zeros(len(events))]
    predictors = {name: each.take(owners) for name, each in subjects.predictors.items()}
    if rule is not None and rule.knots:
        mean = predictors[MEAN]
        predictors[MEAN] = mean._replace(x=np.hstack([mean.x, rule.baseline(times)]))
    weights = None if subjects.weights is None else subjects.weights[owners]
    kept_start = start[owners] if rule is None else None
    return OutcomeData(predictors, y, None, exposure, weights, times, kept_start), owners
