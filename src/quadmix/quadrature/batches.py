"""Carry nodes from the engine's rules to an integrand in Python, and its values back."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from .._checks import Floats, Integers
from .._core import engine
from .._threads import share
from .factors import Integrand, Terms
from .integrals import Integrals, integrate
from .mixing import Mixing, MixingComponent
from .schemes import DEFAULT_TOLERANCE, QuadratureOptions, scheme_for
from .undefined import GuardedIntegrand

_BATCH = 2048  # integrals that advance in step
_ROOM = 16384  # points in one call of the integrand
# A factor that broadcasts points against points by mistake is caught while that is still cheap.
_FIRST_ROOM = 1024

FinalGridCallback = Callable[[Floats, Integers, Floats], None]
"""Gets points of the final grids, their integrals, and log weights. A point's posterior mass is
the exponential of its log weight plus the log integrand there."""


@dataclass(frozen=True)
class IntegrandHints:
    """What the caller knows of its integrand, and which final grid it wants to see."""

    final_grid: engine.FinalGrid = engine.FinalGrid.NO_GRID
    log_concave: bool = False
    query_slope: float = 0.0
    difference_step: float = 1e-3
    centre_size: float = 0.0  # the size of the effects' centre, in units of u
    kind: engine.IntegrandKind = engine.IntegrandKind.FAMILIES


class BatchIntegrator:
    """Integrates over u. Afterwards `results` has the modes, and `scales` the grids' triangles."""

    def __init__(
        self,
        integrand: Integrand,
        count: int,
        effects: int,
        scheme: engine.QuadratureScheme,
        hints: IntegrandHints,
        reporter: FinalGridCallback | None,
    ) -> None:
        self.integrand, self.scheme, self.hints, self.reporter = integrand, scheme, hints, reporter
        self.waiting = deque(slice(n, min(n + _BATCH, count)) for n in range(0, count, _BATCH))
        self.stopped = False
        self.modes, self.scales = np.empty((count, effects)), np.zeros((count, effects, effects))
        self.results = Integrals(np.empty(count), np.empty(count), np.empty(count, dtype=np.int8))

    def run(self, workers: int) -> "BatchIntegrator":
        share(self._work, self._stop, min(workers, len(self.waiting)))
        return self

    def _stop(self) -> None:
        self.stopped = True

    def _work(self, _: bool) -> None:
        # Far out in the tails a sound factor overflows or takes the log of 0. NaN is still caught.
        with np.errstate(all="ignore"):
            while not self.stopped and (part := self._take()):
                self._integrate(part)

    def _take(self) -> slice | None:
        with suppress(IndexError):
            return self.waiting.popleft()
        return None

    def _integrate(self, part: slice) -> None:
        hints, results = self.hints, self.results
        batch = engine.IntegralBatch(self.scheme, part.stop - part.start, **vars(hints))
        nodes, log_weights = np.empty((_ROOM, self.modes.shape[1])), np.empty(_ROOM)
        owners = np.empty(_ROOM, dtype=np.int64)
        room = _ROOM if part.start else _FIRST_ROOM
        while not self.stopped and (used := batch.list_nodes(nodes, owners[:room], log_weights)):
            values = self._evaluate(nodes[:used], owners[:used] + part.start, log_weights[:used])
            batch.take_values(values, room)
            room = _ROOM
        batch.write_results(
            results.values[part],
            results.errors[part],
            results.statuses[part],
            self.modes[part],
            self.scales[part],
        )

    def _evaluate(self, nodes: Floats, owners: Integers, log_weights: Floats) -> Floats:
        if self.reporter is None:
            return self.integrand(nodes, owners)
        values, wanted = np.zeros(len(nodes)), np.isnan(log_weights)
        if wanted.any():
            values[wanted] = self.integrand(nodes[wanted], owners[wanted])
        if (final := np.isfinite(log_weights)).any():
            self.reporter(nodes[final], owners[final], log_weights[final])
        return values


def integrate_factors(
    terms: Terms,
    count: int,
    mixing: Mixing,
    options: QuadratureOptions,
    workers: int,
    posterior: bool = False,
    smooth: bool = False,
) -> Integrals:
    """`count` integrals, and on request the posterior mean and covariance in each.

    No digit of one integral depends on the others.
    """
    source = engine.IntegrandKind.SMOOTH_FACTORS if smooth else engine.IntegrandKind.ANY_FACTORS

    def over(component: MixingComponent, options: QuadratureOptions) -> Integrals:
        integrand = GuardedIntegrand(terms, component, count)
        scheme = scheme_for(component, options)
        hints = IntegrandHints(centre_size=component.centre_size(), kind=source)
        moments = RunningMoments(count * posterior, len(component.mean))

        def run(
            integrand: Integrand, count: int, reporter: FinalGridCallback | None = None
        ) -> BatchIntegrator:
            own = replace(hints, final_grid=engine.FinalGrid.FINEST_GRID) if reporter else hints
            effects = component.cholesky.shape[1]
            return BatchIntegrator(integrand, count, effects, scheme, own, reporter).run(workers)

        def add_moments(u: Floats, owners: Integers, log_weights: Floats) -> None:
            moments.add(component.effects(u), owners, np.exp(log_weights + integrand(u, owners)))

        driver = run(integrand, count, add_moments if posterior else None)
        if integrand.overflowed.any():
            floors = driver.results.values + np.log((options.tol or DEFAULT_TOLERANCE) / 10)
            with np.errstate(all="ignore"):
                integrand.require_negligible(run, driver.modes, driver.scales, floors)
        if not posterior:
            return driver.results
        return replace(driver.results, means=moments.mean, covariances=moments.covariance())

    return integrate(mixing, options, over)


class RunningMoments:
    """Weighted means and covariances by owner, merged call by call without cancellation.

    A call touches only the range of its owners, so threads on other ranges do not meet it.
    """

    def __init__(self, count: int, q: int) -> None:
        self.mass, self.mean = np.zeros(count), np.zeros((count, q))
        self.scatter = np.zeros((count, q, q))

    def add(
        self, points: Floats, owners: Integers, weights: Floats, spreads: Floats | None = None
    ) -> None:
        """A point may stand for a law with the covariance in `spreads`."""
        if not (kept := weights > 0).any():
            return
        points, owners, weights = points[kept], owners[kept], weights[kept]
        span = slice(owners.min(), owners.max() + 1)
        mass, mean, scatter = self.mass[span], self.mean[span], self.scatter[span]
        owners, old_mass, old_mean = owners - span.start, mass.copy(), mean.copy()
        np.add.at(mass, owners, weights)
        np.add.at(mean, owners, (weights / mass[owners])[:, None] * (points - old_mean[owners]))
        shifts, deviations = mean - old_mean, points - mean[owners]
        scatter += np.einsum("n,ni,nj->nij", old_mass, shifts, shifts)
        squares = np.einsum("ni,nj->nij", deviations, deviations)
        if spreads is not None:
            squares += spreads[kept]
        np.add.at(scatter, owners, weights[:, None, None] * squares)

    def covariance(self) -> Floats:
        return self.scatter / np.where(self.mass > 0, self.mass, np.nan)[:, None, None]
