"""This module carries nodes from the engine to an integrand in Python, and its values back."""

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

_BATCH = 2048  # This many integrals advance together.
_CAPACITY = 16384  # One call of the integrand gets at most this many points.
# A factor that broadcasts points against points by mistake is caught while that is still cheap.
_FIRST_CAPACITY = 1024

FinalGridCallback = Callable[[Floats, Integers, Floats], None]
"""This gets points of the final grids, the integrals that own them, and log weights. A point's
posterior mass is the exponential of its log weight plus the log integrand there."""


@dataclass(frozen=True)
class IntegrandHints:
    """These say what the caller knows of its integrand; engine.IntegralBatch explains them."""

    final_grid: engine.FinalGrid = engine.FinalGrid.NO_GRID
    log_concave: bool = False
    query_slope: float = 0.0
    difference_step: float = 1e-3
    centre_size: float = 0.0
    kind: engine.IntegrandKind = engine.IntegrandKind.FAMILIES
    first_seed: int = 0


class BatchIntegrator:
    """This integrates over u, in batches that any number of threads take in turn.

    After `run` it has the `results`. Each grid was `mode + scale x`, with a triangular scale.
    """

    def __init__(
        self,
        integrand: Integrand,
        count: int,
        effects: int,
        scheme: engine.QuadratureScheme,
        hints: IntegrandHints,
        callback: FinalGridCallback | None,
    ) -> None:
        self.integrand, self.scheme, self.hints, self.callback = integrand, scheme, hints, callback
        self.waiting = deque(slice(n, min(n + _BATCH, count)) for n in range(0, count, _BATCH))
        self.stopped = False
        self.modes, self.scales = np.empty((count, effects)), np.zeros((count, effects, effects))
        self.results = Integrals(np.empty(count), np.empty(count), np.empty(count, dtype=np.int8))
        self.results.sampled = scheme.samples

    def run(self, workers: int) -> "BatchIntegrator":
        share(self._work, self._stop, min(workers, len(self.waiting)))
        return self

    def _stop(self) -> None:
        self.stopped = True

    def _work(self, _: bool) -> None:
        # Far out in the tails a correct factor may overflow or take log(0). NaN is still caught.
        with np.errstate(all="ignore"):
            while not self.stopped and (part := self._take()):
                self._integrate(part)

    def _take(self) -> slice | None:
        with suppress(IndexError):
            return self.waiting.popleft()
        return None

    def _integrate(self, part: slice) -> None:
        hints = replace(
            self.hints, first_seed=(seed := self.hints.first_seed) and seed + part.start
        )
        batch = engine.IntegralBatch(self.scheme, part.stop - part.start, **vars(hints))
        nodes, log_weights = np.empty((_CAPACITY, self.modes.shape[1])), np.empty(_CAPACITY)
        owners = np.empty(_CAPACITY, dtype=np.int64)
        capacity = _CAPACITY if part.start else _FIRST_CAPACITY
        while not self.stopped and (n := batch.list_nodes(nodes, owners[:capacity], log_weights)):
            values = self._evaluate(nodes[:n], owners[:n] + part.start, log_weights[:n])
            batch.take_values(values, capacity)
            capacity = _CAPACITY
        out, modes, scales = self.results, self.modes[part], self.scales[part]
        batch.write_results(out.values[part], out.errors[part], out.statuses[part], modes, scales)

    def _evaluate(self, nodes: Floats, owners: Integers, log_weights: Floats) -> Floats:
        if self.callback is None:
            return self.integrand(nodes, owners)
        values, wanted = np.zeros(len(nodes)), np.isnan(log_weights)
        if wanted.any():
            values[wanted] = self.integrand(nodes[wanted], owners[wanted])
        if (final := np.isfinite(log_weights)).any():
            self.callback(nodes[final], owners[final], log_weights[final])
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
    """Give `count` integrals, and on request the posterior mean and covariance in each.

    No digit of one integral depends on the others.
    """
    kind = engine.IntegrandKind.SMOOTH_FACTORS if smooth else engine.IntegrandKind.ANY_FACTORS

    def over(component: MixingComponent, options: QuadratureOptions) -> Integrals:
        integrand = GuardedIntegrand(terms, component, count)
        scheme = scheme_for(component, options)
        hints = IntegrandHints(centre_size=component.centre_size(), kind=kind)
        moments = RunningMoments(count * posterior, len(component.mean))

        def run(
            integrand: Integrand, count: int, callback: FinalGridCallback | None = None
        ) -> BatchIntegrator:
            own = replace(hints, final_grid=engine.FinalGrid.FINEST_GRID) if callback else hints
            effects = component.cholesky.shape[1]
            return BatchIntegrator(integrand, count, effects, scheme, own, callback).run(workers)

        def add_moments(u: Floats, owners: Integers, log_weights: Floats) -> None:
            moments.add(component.effects(u), owners, np.exp(log_weights + integrand(u, owners)))

        integrator = run(integrand, count, add_moments if posterior else None)
        if integrand.overflowed.any():
            log_limits = integrator.results.values + np.log((options.tol or DEFAULT_TOLERANCE) / 10)
            with np.errstate(all="ignore"):
                integrand.require_negligible(run, integrator.modes, integrator.scales, log_limits)
        if not posterior:
            return integrator.results
        return replace(integrator.results, means=moments.mean, covariances=moments.covariance())

    return integrate(mixing, options, over)


class RunningMoments:
    """This keeps weighted means and covariances by owner, and updates them without cancellation.

    A call touches only the range of its owners, so threads on other ranges do not meet it.
    """

    def __init__(self, count: int, q: int) -> None:
        self.mass, self.mean = np.zeros(count), np.zeros((count, q))
        self.scatter = np.zeros((count, q, q))

    def add(
        self, points: Floats, owners: Integers, weights: Floats, covariances: Floats | None = None
    ) -> None:
        """A point may stand for a law with one of the `covariances`."""
        if not (kept := weights > 0).any():
            return
        points, owners, weights = points[kept], owners[kept], weights[kept]
        window = slice(owners.min(), owners.max() + 1)
        mass, mean, scatter = self.mass[window], self.mean[window], self.scatter[window]
        owners, old_mass, old_mean = owners - window.start, mass.copy(), mean.copy()
        np.add.at(mass, owners, weights)
        np.add.at(mean, owners, (weights / mass[owners])[:, None] * (points - old_mean[owners]))
        shifts, deviations = mean - old_mean, points - mean[owners]
        scatter += np.einsum("n,ni,nj->nij", old_mass, shifts, shifts)
        squares = np.einsum("ni,nj->nij", deviations, deviations)
        if covariances is not None:
            squares += covariances[kept]
        np.add.at(scatter, owners, weights[:, None, None] * squares)

    def covariance(self) -> Floats:
        return self.scatter / np.where(self.mass > 0, self.mass, np.nan)[:, None, None]
