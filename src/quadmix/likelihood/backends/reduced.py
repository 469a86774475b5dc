"""This module defines the backend for one grouping, which spares its rules what it can."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._checks import Floats, Integers
from ..._threads import in_parts
from ...quadrature.integrals import Integrals
from ...quadrature.mixing import MixingComponent, standard_normal
from .base import BackendRequest, CoefficientDerivatives, WorkingModel
from .clustered import ClusteredBackend
from .gaussian.derivatives import GaussianDerivatives
from .gaussian.direction_derivatives import DirectionDerivatives
from .gaussian.directions import OtherRows, Reduction, reductions
from .gaussian.posterior import working_model
from .gaussian.sums import GaussianSums
from .metropolis import metropolis
from .passes import MODES_ONLY, ranges_of_cost

Result = TypeVar("Result")
_PART_ENTRIES = 2**17  # The arrays for a part of the clusters have about this many entries.
_FEW_EFFECTS = 2  # A grid over so few effects costs less than finding a smaller one does.


class _Differentiators(NamedTuple):
    """These serve one list of wanted coefficients, which a fit asks for again and again."""

    wanted: Any
    gaussian: GaussianDerivatives | None = None
    others: DirectionDerivatives | None = None


class ReducedBackend(ClusteredBackend):
    """This backend integrates Gaussian rows in closed form, and the rest over what they see.

    An integer order that the user gave still means a grid over every effect.
    """

    holds_gaussian = False  # The Gaussian rows' coefficients are then taken as constants.
    _differentiators = _Differentiators(None)

    @cached_property
    def sums(self) -> GaussianSums | None:
        chosen = self.data.compiled.quadratic_blocks
        return GaussianSums(self.data.blocks, chosen, self.weights) if chosen else None

    @cached_property
    def others(self) -> OtherRows | None:
        return None if self.is_exact else OtherRows(self.data)

    def _reduces(self, request: BackendRequest) -> bool:
        accuracy, is_fitting = request.accuracy, request.wanted is not None
        if self.is_exact:
            return accuracy.adaptive and (is_fitting or request.effects > _FEW_EFFECTS)
        if request.effects <= _FEW_EFFECTS or not (accuracy.order is None or accuracy.is_rough):
            return False
        if self.data.compiled.quadratic_blocks:
            return True
        # Without Gaussian rows it pays only if most clusters lose a direction of a costly rule.
        others = self.others if request.effects > _FEW_EFFECTS + 1 else None
        return others is not None and others.typical_rank < request.effects

    def _each(
        self,
        function: Callable[[Reduction, BackendRequest], Result],
        request: BackendRequest,
        size: int = 0,
    ) -> list[Result]:
        """Apply a function to every Reduction, and to the request with its share of the threads.

        It makes arrays of about `size` entries for each cluster.
        """
        size += (1 + request.effects) * (len(request.coefficients) + request.effects)
        parts = ranges_of_cost(np.arange(self.data.clusters + 1) * size / _PART_ENTRIES)
        own = request._replace(workers=max(request.workers // len(parts), 1))
        rows = self.sums, self.others

        @np.errstate(all="ignore")  # Far from the data these overflow; callers test the value.
        def of_part(part: slice) -> list[Result]:
            return [function(each, own) for each in reductions(*rows, own.coefficients, part)]

        return [each for found in in_parts(of_part, parts, request.workers) for each in found]

    def directions(self, coefficients: Floats) -> tuple[int, ...]:
        request = BackendRequest(MODES_ONLY, coefficients, 1)
        if self.is_exact or not self._reduces(request):
            return super().directions(coefficients)
        return (max(self._each(lambda reduction, _: reduction.rank, request)),)

    def stages(self, coefficients: Floats) -> "Sequence[ReducedBackend]":
        """The Gaussian rows must carry all the effects, since they alone place the covariance."""
        sums, effects = self.sums, coefficients.shape[1] - 1
        if sums is None or self.others is None or effects <= _FEW_EFFECTS:
            return ()
        slopes = coefficients[sums.columns[sums.carriers], 1:]
        if np.linalg.matrix_rank(slopes / abs(slopes).max(axis=1)[:, None].clip(1e-300)) < effects:
            return ()
        first, second = ReducedBackend(self.data), ReducedBackend(self.data)
        first.sums, first.others, first.is_exact = sums, None, True
        second.sums, second.others, second.holds_gaussian = sums, self.others, True
        return first, second

    @np.errstate(all="ignore")
    def _within(self, request: BackendRequest) -> Integrals:
        """Return the part of each cluster's log-likelihood that is free of the effects."""
        values, errors = np.zeros((2, self.data.clusters))
        if (sums := self.sums) is not None:
            values, errors = sums.within_values(sums.within_fits(request.coefficients))
        return Integrals.exact(values, errors, request.accuracy)

    def _differentiators_for(self, request: BackendRequest) -> _Differentiators:
        if (kept := self._differentiators).wanted is not request.wanted:
            sums, others = None if self.holds_gaussian else self.sums, self.others
            kept = self._differentiators = _Differentiators(
                request.wanted,
                None if sums is None else GaussianDerivatives(sums, request, None, 0),
                None if others is None else DirectionDerivatives(sums, others, request.wanted),
            )
        return kept

    def derivatives(self, request: BackendRequest, warm_start: Any) -> CoefficientDerivatives:
        if not self._reduces(request):
            return super().derivatives(request, warm_start)
        if not len(request.wanted):
            found = self.integrate(request, standard_normal(request.effects), False)
            return CoefficientDerivatives.zero(request, found)
        _, of_gaussian, of_others = self._differentiators_for(request)
        if of_gaussian is None:
            total = CoefficientDerivatives.zero(request, self._within(request))
        else:
            total = of_gaussian(request)
        if of_others is None:
            return total
        weights = np.ones(self.data.clusters) if self.weights is None else self.weights

        def differentiate(reduction: Reduction, own: BackendRequest) -> tuple[Floats, Any]:
            clusters = reduction.clusters
            found, scores, matrix = of_others(own, reduction, weights[clusters])
            total.integrals.add(clusters, found)
            if total.scores is not None:
                total.scores[clusters] += scores
            return weights[clusters] @ scores, matrix

        size = len(request.wanted) * len(of_others.others.carriers) * (1 + request.effects)
        with np.errstate(all="ignore"):
            for gradient, matrix in self._each(differentiate, request, size):
                total.gradient[:] += gradient
                if total.information is not None:
                    total.information[:] += matrix
        return total

    def integrate(
        self, request: BackendRequest, law: MixingComponent, posterior: bool
    ) -> Integrals:
        if law.points is not None or not self._reduces(request):
            return super().integrate(request, law, posterior)
        total, others = self._within(request), self.others
        shape = self.data.clusters * posterior, request.effects
        modes, means, covariances = np.empty(shape), np.empty(shape), np.empty((*shape, shape[1]))

        def integrate(reduction: Reduction, own: BackendRequest) -> None:
            clusters, found = reduction.clusters, None
            total.values[clusters] += reduction.values
            if others is not None:
                run = others.engine_pass(own, reduction)
                found = run.posterior(own.workers) if posterior else run.run(own.workers)
                total.add(clusters, found)
            if posterior:
                modes[clusters], means[clusters], covariances[clusters] = reduction.posterior(found)

        self._each(integrate, request)
        if not posterior:
            return total
        return replace(total, modes=modes, means=means, covariances=covariances).of_effects(law)

    def expect(self, request: BackendRequest) -> tuple[Integrals, Floats]:
        if not self._reduces(request):
            return super().expect(request)
        total, others, queries = self._within(request), self.others, self.data.queries
        assert others is not None
        assert queries is not None
        expectations = np.empty(len(queries.row_offsets) - 1)

        def expect(reduction: Reduction, own: BackendRequest) -> None:
            found = others.engine_pass(own, reduction).expect(expectations, own.workers)
            total.values[reduction.clusters] += reduction.values
            total.add(reduction.clusters, found)

        self._each(expect, request)
        return total, expectations

    def sample_effects(
        self, request: BackendRequest, posterior: Integrals, draws: int, rng: np.random.Generator
    ) -> Floats:
        """The entries of x that no other row sees are standard normal, and need no sampler."""
        if not self._reduces(request):
            return super().sample_effects(request, posterior, draws, rng)
        u = rng.standard_normal((draws, self.data.clusters, request.effects))

        def draw(reduction: Reduction, _: BackendRequest) -> None:
            x = u[:, reduction.clusters]
            if self.others is not None:
                x[:, :, : reduction.rank] = _draw_seen(self.others, request, reduction, draws, rng)
            u[:, reduction.clusters] = reduction.effects(x)

        self._each(draw, request._replace(workers=1))  # The draws must be made in a fixed order.
        return u

    def working_model(
        self, request: BackendRequest, columns: Floats, warm_start: Any
    ) -> WorkingModel:
        if not (self.is_exact or self._reduces(request)):
            return super().working_model(request, columns, warm_start)
        others, count = self.others, len(request.coefficients)
        modes = np.empty((self.data.clusters, request.effects))

        def expand(reduction: Reduction, own: BackendRequest) -> tuple[Integers, Any]:
            clusters, found = reduction.clusters, None
            seen: Any = np.empty((len(clusters), 0))
            if others is not None:
                seen = others.engine_pass(own, reduction).run(own.workers).modes
                weights = None if self.weights is None else self.weights[clusters]
                run = others.engine_pass(own, reduction, seen)
                found = run.working_model(columns[:, others.columns], own.workers, weights)
            modes[clusters] = reduction.effects(seen)
            return clusters, found

        size = 0 if others is None else len(others.columns) ** 2
        pieces = self._each(expand, request._replace(accuracy=MODES_ONLY), size)
        if self.sums is None:
            by_cluster = np.zeros((len(columns), count + 1, self.data.clusters))
            total = WorkingModel(np.zeros(count), np.zeros((count, count)), by_cluster, modes)
        else:
            total = working_model(self.sums, request.coefficients, columns, modes)
        if others is not None:
            own, with_score = others.columns, np.append(others.columns, count)[:, None]
            for clusters, found in pieces:
                total.scores[own] += found.scores
                total.products[np.ix_(own, own)] += found.products
                total.by_cluster[:, with_score, clusters] += found.by_cluster
        return total


def _draw_seen(
    others: OtherRows,
    request: BackendRequest,
    reduction: Reduction,
    draws: int,
    rng: np.random.Generator,
) -> Floats:
    """Draw the entries of x that the other rows see, from their posterior."""
    backend = ClusteredBackend(others.data)
    own = request._replace(coefficients=request.coefficients[others.columns])

    def log_likelihood(seen: Floats, owners: Integers) -> Floats:
        u = reduction.effects(seen, owners)
        return backend.given_effects(own, u, reduction.clusters[owners])

    posterior = others.engine_pass(request, reduction).posterior(request.workers)
    return metropolis(log_likelihood, posterior, draws, rng)
