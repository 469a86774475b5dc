"""This module integrates over the outer effects of two nested groupings.

Given the outer effects v, the inner clusters are independent, and v only shifts their offsets. So
the integrand over v is one pass of the engine, and the engine's rules integrate it like any other.
"""

from dataclasses import replace

import numpy as np

from ..._checks import Floats, Integers
from ..._core import engine
from ...quadrature.batches import BatchIntegrator, FinalGridCallback, IntegrandHints
from ...quadrature.integrals import Integrals, Status
from ...quadrature.schemes import normal_scheme
from .base import BackendRequest
from .passes import EngineData, ShiftedPasses

DIFFERENCE_STEP = 1e-2  # A step this wide keeps the inner integrals' noise out of the curvature.
_INNER_SHARE, _SAMPLED_SHARE = 0.2, 0.7  # The inner integrals get this share of the tolerance.


class OuterIntegral(ShiftedPasses):
    """An OuterIntegral is one evaluation of the outer integrals, and adds up the inner errors.

    The first `outer` columns of the coefficients after the constant are those on the outer effects.
    """

    def __init__(
        self,
        data: EngineData,
        firsts: Integers,
        ends: Integers,
        request: BackendRequest,
        outer: int,
    ) -> None:
        accuracy, coefficients = request.accuracy, request.coefficients
        inner = np.delete(coefficients, slice(1, 1 + outer), axis=1)
        super().__init__(data, firsts, ends, inner, coefficients[:, 1 : 1 + outer])
        self.workers, self.outer_effects, self.clusters = request.workers, outer, len(firsts)
        self.accuracy = inner_accuracy = accuracy
        self.tol, most = None, int((ends - firsts).max())
        if accuracy.order is None:
            # The inner errors add up, and must not be mistaken for changes between outer rules.
            inner_is_sampled = accuracy.is_sampled(inner.shape[1] - 1)
            self.tol = accuracy.tolerance(inner_is_sampled or accuracy.is_sampled(outer))
            if self.tol < np.inf:
                accuracy = replace(accuracy, tol=self.tol)
            share = _SAMPLED_SHARE if inner_is_sampled else _INNER_SHARE
            self.accuracy = accuracy.scaled(1 - share)
            share /= most**0.5 if inner_is_sampled else most
            inner_accuracy = accuracy.scaled(max(share, 1e-13 / accuracy.tolerance(False)))
        elif accuracy.mode_tolerance is None:
            inner_accuracy = replace(accuracy, mode_tolerance=1e-10)
        self.inner = request._replace(accuracy=inner_accuracy, coefficients=inner)
        self.scheme = normal_scheme(inner_accuracy, self.inner.effects)
        self.highest = np.full(self.clusters, -np.inf)
        self.inner_errors = np.zeros(self.clusters)
        self.inner_statuses = np.zeros(self.clusters, dtype=np.int8)

    def integrand(self, points: Floats, owners: Integers) -> Floats:
        values = np.empty(len(owners))
        for part in self.parts(owners):
            run, edges = self.at(self.scheme, points[part], owners[part])
            found = run.run(self.workers)
            values[part] = np.add.reduceat(found.values, edges[:-1])
            # An inner error counts by how much of the integral its point can hold.
            heights, own = values[part] - (points[part] ** 2).sum(axis=1) / 2, owners[part]
            np.maximum.at(self.highest, own, heights)
            shares = np.exp(heights - self.highest[own])
            power = 2 if self.scheme.samples and not self.scheme.common_points else 1
            errors = np.add.reduceat(found.errors**power, edges[:-1]) ** (1 / power)
            matters = shares > 1e-6  # Elsewhere even an unknown error is taken to be 1 at most.
            errors = np.where(shares > 0, shares * np.where(matters, errors, errors.clip(max=1)), 0)
            statuses = np.maximum.reduceat(found.statuses, edges[:-1]) * matters
            np.maximum.at(self.inner_errors, own, errors)
            np.maximum.at(self.inner_statuses, own, statuses)
        return values

    def inner_posterior(self, points: Floats, owners: Integers) -> tuple[Integrals, Integers]:
        """Return the inner clusters' posteriors given each point, and where each point's begin."""
        run, edges = self.at(self.scheme, points, owners, modes=True)
        return run.posterior(self.workers), edges

    def integrate(
        self,
        final_grid: engine.FinalGrid = engine.FinalGrid.NO_GRID,
        callback: FinalGridCallback | None = None,
        query_slope: float = 0.0,
    ) -> BatchIntegrator:
        concave, effects = self.data.compiled.log_concave, self.outer_effects
        hints = IntegrandHints(final_grid, concave, query_slope, DIFFERENCE_STEP)
        if self.accuracy.is_sampled(effects) and not self.accuracy.common_points:
            hints = replace(hints, first_seed=int(self.data.seeds.sum() >> 1) + 1)
        scheme = normal_scheme(self.accuracy, effects)
        done = BatchIntegrator(self.integrand, self.clusters, effects, scheme, hints, callback)
        results, statuses = done.run(1).results, self.inner_statuses
        results.errors[:] += self.inner_errors
        results.sampled |= self.scheme.samples
        if self.tol is not None:  # An inner miss matters only if the total misses too.
            within = results.errors <= self.tol
            statuses[within & (statuses <= Status.ROUNDING)] = Status.CONVERGED
            statuses[~within & (statuses == Status.CONVERGED)] = Status.ROUNDING
        results.statuses[:] = np.maximum(results.statuses, statuses)
        return done
