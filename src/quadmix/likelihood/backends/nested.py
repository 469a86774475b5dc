"""This module defines the backend for two groupings, of which one is nested in the other."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._checks import Floats, Integers, aligned
from ..._core import engine
from ...quadrature.batches import RunningMoments
from ...quadrature.integrals import Integrals, Status
from ...quadrature.mixing import MixingComponent
from ...quadrature.schemes import normal_scheme
from .base import (
    NO_COEFFICIENTS,
    BackendRequest,
    CoefficientDerivatives,
    HierarchicalBackend,
    WorkingModel,
)
from .clustered import ClusteredBackend
from .metropolis import metropolis
from .outer import OuterIntegral
from .outer_derivatives import OuterDerivatives
from .passes import MODES_ONLY, EnginePass

_MOST_SHARED = 4  # A level with more effects than this may be sampled, and so needs its own rule.


def _members(offsets: Integers, owners: Integers) -> tuple[Integers, Integers]:
    """Return the members of each owner in turn, and how many each one has."""
    counts = offsets[owners + 1] - offsets[owners]
    shifts = offsets[owners + 1] - counts.cumsum()
    return np.arange(counts.sum()) + shifts.repeat(counts), counts


def _inner_first(effects: int, outer: int) -> Integers:
    """Return the order in which the engine takes 1 and the effects."""
    return np.array([0, *range(1 + outer, 1 + effects), *range(1, 1 + outer)])


class NestedBackend(HierarchicalBackend):
    """This backend integrates over the outer effects, with the inner ones integrated at each node.

    The inner clusters of each outer one begin at its entry of `offsets`.
    """

    is_exact, difference_step = False, 1e-3

    def __init__(
        self, inner: ClusteredBackend, offsets: Integers, outer_effects: int, weights: Floats | None
    ) -> None:
        self.inner, self.offsets, self.outer_effects = inner, aligned(offsets), outer_effects
        self.weights = None if weights is None else aligned(weights)
        self.clusters = len(offsets) - 1
        self._weights_or_ones = np.ones(self.clusters) if weights is None else weights
        self._inner_weights = None if weights is None else weights.repeat(np.diff(offsets))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.inner, self.offsets, self.outer_effects, self.weights)

    def directions(self, coefficients: Floats) -> tuple[int, ...]:
        inner_effects = coefficients.shape[1] - 1 - self.outer_effects
        return () if self.is_exact else (self.outer_effects, inner_effects)

    def _outer(
        self, request: BackendRequest, effects: int | None = None, chosen: Any = slice(None)
    ) -> OuterIntegral:
        runs = self.offsets[:-1][chosen], self.offsets[1:][chosen]
        return OuterIntegral(self.inner.data, *runs, request, effects or self.outer_effects)

    def derivatives(self, request: BackendRequest, warm_start: Any) -> CoefficientDerivatives:
        return self._derivatives(request, self.outer_effects, warm_start)

    def _derivatives(
        self, request: BackendRequest, outer: int, start: Any
    ) -> CoefficientDerivatives:
        """Use shared grids wherever they serve, and a rule at each outer node for the rest."""
        accuracy, inner = request.accuracy, request.effects - outer
        # The engine does not check the shape over v, which only the total of a fit can do without.
        is_checked = self.inner.data.compiled.log_concave or accuracy.pools or accuracy.is_rough
        is_free = accuracy.order is None or accuracy.is_rough
        if not (is_free and is_checked and max(outer, inner) <= _MOST_SHARED):
            return self._node_by_node(request, outer, slice(None))
        found = self._on_shared_grids(request, outer, start)
        left = np.flatnonzero(found.integrals.statuses == Status.NODE_LIMIT)
        if not len(left):
            return found
        rest, whole = self._node_by_node(request, outer, left), found.integrals
        whole.values[left], whole.errors[left] = rest.integrals.values, rest.integrals.errors
        whole.statuses[left] = rest.integrals.statuses
        if found.scores is not None:
            found.scores[left] = rest.scores
        with np.errstate(all="ignore"):  # Far from the data these overflow; callers test the value.
            found.gradient[:] += rest.gradient
            if found.information is not None and rest.information is not None:
                found.information[:] += rest.information
        return found

    def _on_shared_grids(
        self, request: BackendRequest, outer: int, start: Any
    ) -> CoefficientDerivatives:
        """The engine has the inner effects first, and so does its warm start, the joint mode."""
        data, effects, wanted = self.inner.data, request.effects, request.wanted.copy()
        order = _inner_first(effects, outer)
        wanted["effect"] = np.argsort(order)[wanted["effect"]]
        modes = np.zeros((data.clusters, effects)) if start is None else start.copy()
        scheme = normal_scheme(replace(request.accuracy, may_sample=False), effects)
        chunks = data.cut_chunks(len(wanted), self.offsets)
        run = EnginePass(
            data, scheme, request.coefficients[None, :, order], chunks, self.clusters, modes
        )
        run.nest(self.offsets, outer)
        run.weights = self._inner_weights
        return run.summed_derivatives(request._replace(wanted=wanted))

    def _node_by_node(
        self, request: BackendRequest, outer: int, chosen: Any
    ) -> CoefficientDerivatives:
        if (accuracy := request.accuracy).pools and accuracy.tol and not accuracy.samples:
            # These clusters are the irregular ones, whose errors are not to be extrapolated.
            request = request._replace(
                accuracy=replace(accuracy, pools=False, tol=min(accuracy.tol, 1e-5))
            )
        integral = self._outer(request, outer, chosen)
        if not len(request.wanted):
            return CoefficientDerivatives.zero(request, integral.integrate().results)
        return OuterDerivatives(integral, self._weights_or_ones[chosen]).run()

    def integrate(
        self, request: BackendRequest, law: MixingComponent, posterior: bool
    ) -> Integrals:
        levels = slice(self.outer_effects), slice(self.outer_effects, None)
        uses = [law.cholesky[rows].any(axis=0) for rows in levels]
        if law.points is not None or law.log_weight or (uses[0] & uses[1]).any():
            raise ValueError(
                "nested levels need normal effects that are independent between the levels: give a "
                "cov with zeros between the outer effects and the inner ones"
            )
        # Each level keeps an axis, even if its effects do not vary.
        axes = [np.flatnonzero(used) if used.any() else [-1] for used in uses]
        padded = np.pad(request.coefficients, [(0, 0), (0, 1)])
        picked = np.c_[padded[:, 0], padded[:, 1:][:, np.concatenate(axes)]]
        found = self._levels(request._replace(coefficients=picked), len(axes[0]), posterior)
        if not posterior:
            return found[0]
        cholesky = np.pad(law.cholesky, [(0, 0), (0, 1)])
        of_outer, of_inner = (
            each.of_effects(MixingComponent(0.0, law.mean[rows], cholesky[rows][:, own]))
            for each, rows, own in zip(found, levels, axes, strict=True)
        )
        return replace(of_outer, finer=(of_inner,))

    def _levels(self, request: BackendRequest, outer: int, posterior: bool) -> Sequence[Integrals]:
        """Return the integrals, and on request the posterior of u at both levels."""
        if posterior:
            return self._posteriors(self._outer(request, outer))
        found = self._derivatives(request._replace(wanted=NO_COEFFICIENTS), outer, None)
        return [replace(found.integrals, modes=None)]

    def _posteriors(self, outer: OuterIntegral) -> tuple[Integrals, Integrals]:
        """Return those of both levels. The inner modes are those given the outer mode."""
        of_outer = RunningMoments(self.clusters, outer.outer_effects)
        of_inner = RunningMoments(self.inner.data.clusters, outer.inner.effects)

        def add(points: Floats, owners: Integers, log_weights: Floats) -> None:
            for part in outer.parts(owners):
                found, edges = outer.inner_posterior(points[part], owners[part])
                weights = np.exp(log_weights[part] + np.add.reduceat(found.values, edges[:-1]))
                of_outer.add(points[part], owners[part], weights)
                members, counts = _members(self.offsets, owners[part])
                of_inner.add(found.posterior[1], members, weights.repeat(counts), found.covariances)

        done = outer.integrate(engine.FinalGrid.FINEST_GRID, add)
        covariances = of_outer.covariance()
        if outer.accuracy.order == 1:
            covariances = done.scales @ done.scales.transpose(0, 2, 1)
        at_mode = outer.inner_posterior(done.modes, np.arange(self.clusters))[0]
        return (
            replace(done.results, modes=done.modes, means=of_outer.mean, covariances=covariances),
            replace(at_mode, means=of_inner.mean, covariances=of_inner.covariance()),
        )

    def expect(self, request: BackendRequest) -> tuple[Integrals, Floats]:
        outer, queries = self._outer(request), self.inner.data.queries
        assert queries is not None
        expectations, design = np.zeros(len(queries.row_offsets) - 1), queries.block.design
        of_eta = slice(queries.block.column_offsets[1])
        slopes = outer.shifts[-len(design) :][of_eta].T @ design[of_eta]

        def add(points: Floats, owners: Integers, log_weights: Floats) -> None:
            for part in outer.parts(owners):
                run, edges = outer.at(outer.scheme, points[part], owners[part])
                asked, counts = _members(queries.offsets[self.offsets], owners[part])
                found = run.expect(given := np.empty(len(asked)), request.workers)
                values = np.add.reduceat(found.values, edges[:-1])
                weights = np.exp(log_weights[part] + values).repeat(counts)
                np.add.at(expectations, asked, np.where(weights > 0, weights * given, 0))

        slope = float(np.linalg.norm(slopes, axis=0).max())
        return outer.integrate(engine.FinalGrid.FINEST_GRID, add, slope).results, expectations

    def sample_effects(
        self, request: BackendRequest, posterior: Integrals, draws: int, rng: np.random.Generator
    ) -> Floats:
        """Draw the outer effects with the inner ones integrated out, then the inner given those."""
        outer = self._outer(request)
        v = metropolis(outer.integrand, posterior, draws, rng)
        owners = np.tile(np.arange(self.clusters), draws)
        given = outer.inner_posterior(v.reshape(len(owners), -1), owners)[0]
        v = np.repeat(v, np.diff(self.offsets), axis=1)
        flat, clusters = v.reshape(-1, v.shape[2]), self.inner.data.clusters

        def log_likelihood(u: Floats, pairs: Integers) -> Floats:
            return self.inner.given_effects(request, np.hstack([flat[pairs], u]), pairs % clusters)

        u = metropolis(log_likelihood, given, 1, rng)
        return np.concatenate([v, u.reshape(draws, v.shape[1], -1)], axis=2)

    def working_model(
        self, request: BackendRequest, columns: Floats, warm_start: Any
    ) -> WorkingModel:
        data, effects = self.inner.data, request.effects
        order = _inner_first(effects, self.outer_effects)
        if (modes := warm_start) is None:
            outer = self._outer(request._replace(accuracy=MODES_ONLY))
            v = outer.integrate().modes
            u = outer.inner_posterior(v, np.arange(self.clusters))[0].posterior[0]
            modes = np.hstack([u, v.repeat(np.diff(self.offsets), axis=0)])
        scheme, chunks = (
            normal_scheme(MODES_ONLY, effects),
            data.chunks_for(len(request.coefficients)),
        )
        run = EnginePass(
            data, scheme, request.coefficients[None, :, order], chunks, data.clusters, modes
        )
        run.weights = self._inner_weights
        found = run.working_model(columns, request.workers)
        return found._replace(modes=modes[:, np.argsort(order[1:])])

    def with_designs(self, designs: Sequence[Floats | None]) -> "NestedBackend":
        inner = self.inner.with_designs(designs)
        return type(self)(inner, self.offsets, self.outer_effects, self.weights)
