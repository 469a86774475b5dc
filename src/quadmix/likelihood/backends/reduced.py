"""This module defines the backend for one grouping whose clusters need no rule in every effect."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ..._checks import Floats, Integers
from ..._threads import in_parts
from ...quadrature.integrals import Integrals
from ...quadrature.mixing import MixingComponent, standard_normal
from ...quadrature.schemes import normal_scheme
from .base import BackendRequest, CoefficientDerivatives, WorkingModel
from .clustered import ClusteredBackend
from .gaussian.derivatives import GaussianDerivatives
from .gaussian.direction_derivatives import DirectionDerivatives
from .gaussian.directions import OtherRows, Reduction, reductions
from .gaussian.posterior import working_model
from .gaussian.sums import GaussianSums
from .metropolis import metropolis
from .passes import MODES_ONLY, EngineData, ranges_of_cost

Result = TypeVar("Result")
_PART_ENTRIES = 2**17  # The arrays for a part of the clusters have about this many entries.
_FEW_EFFECTS = 2  # A grid over so few effects costs less than finding a smaller one does.


def can_reduce(data: EngineData) -> bool:
    """Say whether there are Gaussian rows, or most clusters have fewer rows than effects."""
    if data.compiled.quadratic_blocks:
        return True
    carriers = sum([block.effect_columns for block in data.loaded])
    if carriers <= _FEW_EFFECTS + 1:
        return False
    rows = sum(
        np.minimum(np.diff(block.row_offsets), block.effect_columns) for block in data.loaded
    )
    return bool(np.median(rows) < carriers)


class ReducedBackend(ClusteredBackend):
    """This backend integrates Gaussian rows in closed form, and the rest over what they see.

    An integer order that the user gave still means a grid over every effect.
    """

    holds_gaussian = False  # The Gaussian rows' coefficients are then taken as constants.
    _derivatives: tuple[Any, ...] = (None,)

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
        return request.effects > _FEW_EFFECTS and (accuracy.order is None or accuracy.is_rough)

    def _each(
        self, function: Callable[[Reduction, int], Result], request: BackendRequest, size: int = 0
    ) -> list[Result]:
        """Apply a function to every Reduction, and to the number of threads that it may use.

        It makes arrays of about `size` entries for each cluster.
        """
        size += (1 + request.effects) * (len(request.coefficients) + request.effects)
        parts = ranges_of_cost(np.arange(self.data.clusters + 1) * size / _PART_ENTRIES)
        threads, sums, others = max(request.workers // len(parts), 1), self.sums, self.others

        @np.errstate(all="ignore")  # Far from the data these overflow; callers test the value.
        def of_part(part: slice) -> list[Result]:
            return [
                function(own, threads)
                for own in reductions(sums, others, request.coefficients, part)
            ]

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
        if np.linalg.matrix_rank(slopes / abs(slopes).max(axis=1, keepdims=True).clip(1e-300)) < effects:
            return ()
        first, second = copy(self), copy(self)
        first.others, first.is_exact, second.holds_gaussian = None, True, True
        first._derivatives = second._derivatives = (None,)
        return first, second

    def _joined(
        self, request: BackendRequest, pieces: Sequence[tuple[Reduction, Integrals | None]]
    ) -> Integrals:
        """Return the log-likelihoods, from each Reduction's with the integrals of its other rows."""
        values, errors = np.zeros((2, self.data.clusters))
        if self.sums is not None:
            with np.errstate(all="ignore"):
                values, errors = self.sums.within_values(
                    self.sums.within_fits(request.coefficients)
                )
        for reduction, _ in pieces:
            values[reduction.clusters] += reduction.values
        found = Integrals.exact(values, errors, request.accuracy)
        return found.plus([(own.clusters, each) for own, each in pieces if each is not None])

    def derivatives(self, request: BackendRequest, warm_start: Any) -> CoefficientDerivatives:
        if not self._reduces(request):
            return super().derivatives(request, warm_start)
        if not len(request.wanted):
            return CoefficientDerivatives.zero(
                request, self.integrate(request, standard_normal(request.effects), False)
            )
        sums, others, count = None if self.holds_gaussian else self.sums, self.others, len(request.wanted)
        wanted, *kept = self._derivatives  # A fit asks for the same coefficients again and again.
        if wanted is not request.wanted:
            kept = [
                sums and GaussianDerivatives(sums, request, None, 0),
                others and DirectionDerivatives(sums, others, request.wanted),
            ]
            self._derivatives = request.wanted, *kept
        of_gaussian, of_others = kept
        if others is None:
            return of_gaussian(request)  # type: ignore[no-any-return]
        total = (
            of_gaussian(request)
            if of_gaussian
            else CoefficientDerivatives.zero(request, self._joined(request, []))
        )
        weights = np.ones(self.data.clusters) if self.weights is None else self.weights

        def differentiate(reduction: Reduction, threads: int) -> tuple[Any, ...]:
            scheme = normal_scheme(request.accuracy, reduction.rank)
            own = request._replace(
                wanted=of_others.engine_wanted(reduction.rank)[0], workers=threads
            )
            found, *by_cluster = others.engine_pass(
                scheme, request.coefficients, reduction
            ).derivatives(own)
            own_weights = weights[reduction.clusters]
            scores, matrix = of_others(request.coefficients, reduction, *by_cluster, own_weights)
            if total.scores is not None:
                total.scores[reduction.clusters] += scores
            return (reduction.clusters, found), own_weights @ scores, matrix

        size = count * len(others.carriers) * (1 + request.effects)
        pieces, gradients, matrices = zip(*self._each(differentiate, request, size), strict=True)
        with np.errstate(all="ignore"):
            return total._replace(
                integrals=total.integrals.plus(pieces),
                gradient=sum(gradients, total.gradient),
                information=sum(matrices, total.information) if request.information else None,
            )

    def _seen_posterior(
        self, request: BackendRequest, reduction: Reduction, threads: int
    ) -> Integrals:
        """Return the other rows' integrals, with the posterior of the entries of x that they see."""
        assert self.others is not None
        scheme = normal_scheme(request.accuracy, reduction.rank)
        return self.others.engine_pass(scheme, request.coefficients, reduction).posterior(
            threads
        )

    def integrate(
        self, request: BackendRequest, law: MixingComponent, posterior: bool
    ) -> Integrals:
        if law.points is not None or not self._reduces(request):
            return super().integrate(request, law, posterior)
        shape, others = (self.data.clusters * posterior, request.effects), self.others
        modes, means, covariances = np.empty(shape), np.empty(shape), np.empty((*shape, shape[1]))

        def integrate(reduction: Reduction, threads: int) -> tuple[Reduction, Integrals | None]:
            found, rank, own = None, reduction.rank, reduction.clusters
            if posterior:
                centres, roots = reduction.transforms[:, 1:, 0], reduction.transforms[:, 1:, 1:]
                seen, unseen = roots[:, :, :rank], roots[:, :, rank:]
                modes[own] = means[own] = centres
                covariances[own] = unseen @ unseen.swapaxes(1, 2)
                if others is not None:
                    found = self._seen_posterior(request, reduction, threads)
                    modes[own] += (seen @ found.posterior[0][:, :, None])[:, :, 0]
                    means[own] += (seen @ found.posterior[1][:, :, None])[:, :, 0]
                    covariances[own] += seen @ found.covariances @ seen.swapaxes(1, 2)
            elif others is not None:
                scheme = normal_scheme(request.accuracy, rank)
                found = others.engine_pass(scheme, request.coefficients, reduction).run(threads)
            return reduction._replace(transforms=modes, rows=None), found

        found = self._joined(request, self._each(integrate, request))
        if not posterior:
            return found
        return replace(found, modes=modes, means=means, covariances=covariances).of_effects(law)

    def expect(self, request: BackendRequest) -> tuple[Integrals, Floats]:
        if not self._reduces(request):
            return super().expect(request)
        others, queries = self.others, self.data.queries
        assert others is not None
        assert queries is not None
        expectations = np.empty(len(queries.row_offsets) - 1)

        def expect(reduction: Reduction, threads: int) -> tuple[Reduction, Integrals | None]:
            scheme = normal_scheme(request.accuracy, reduction.rank)
            found = others.engine_pass(scheme, request.coefficients, reduction).expect(
                expectations, threads
            )
            return reduction._replace(transforms=expectations, rows=None), found

        return self._joined(request, self._each(expect, request)), expectations

    def sample_effects(
        self, request: BackendRequest, posterior: Integrals, draws: int, rng: np.random.Generator
    ) -> Floats:
        """The entries of x that no other row sees are standard normal, and need no sampler."""
        if not self._reduces(request):
            return super().sample_effects(request, posterior, draws, rng)
        u = rng.standard_normal((draws, self.data.clusters, request.effects))

        def draw(reduction: Reduction, _: int) -> None:
            x, rank = u[:, reduction.clusters], reduction.rank
            centres, roots = reduction.transforms[:, 1:, 0], reduction.transforms[:, 1:, 1:]
            if (others := self.others) is not None:
                of_others = request._replace(coefficients=request.coefficients[others.columns])

                def log_likelihood(seen: Floats, owners: Integers) -> Floats:
                    points = centres[owners] + np.einsum(
                        "nij,nj->ni", roots[owners, :, :rank], seen
                    )
                    return ClusteredBackend(others.data).given_effects(
                        of_others, points, reduction.clusters[owners]
                    )

                found = self._seen_posterior(request, reduction, request.workers)
                x[:, :, :rank] = metropolis(log_likelihood, found, draws, rng)
            u[:, reduction.clusters] = centres + (x.swapaxes(0, 1) @ roots.swapaxes(1, 2)).swapaxes(
                0, 1
            )

        self._each(draw, request._replace(workers=1))  # The draws must be made in a fixed order.
        return u

    def working_model(
        self, request: BackendRequest, columns: Floats, warm_start: Any
    ) -> WorkingModel:
        if not (self.is_exact or self._reduces(request)):
            return super().working_model(request, columns, warm_start)
        coefficients, others, count = request.coefficients, self.others, len(request.coefficients)
        modes = np.empty((self.data.clusters, request.effects))

        def of_others(reduction: Reduction, threads: int) -> tuple[Integers, WorkingModel | None]:
            own, found = reduction.clusters, None
            modes[own] = reduction.transforms[:, 1:, 0]
            if others is not None:
                scheme = normal_scheme(MODES_ONLY, reduction.rank)
                run = others.engine_pass(scheme, coefficients, reduction)
                run.run(threads)
                run = others.engine_pass(scheme, coefficients, reduction, run.found.modes)
                weights = None if self.weights is None else self.weights[own]
                found = run.working_model(columns[:, others.columns], threads, weights)
                modes[own] += (
                    reduction.transforms[:, 1:, 1 : 1 + reduction.rank] @ found.modes[:, :, None]
                )[:, :, 0]
            return own, found

        pieces = self._each(of_others, request, 0 if others is None else len(others.columns) ** 2)
        if self.sums is None:
            by_cluster = np.zeros((len(columns), count + 1, self.data.clusters))
            total = WorkingModel(np.zeros(count), np.zeros((count, count)), by_cluster, modes)
        else:
            total = working_model(self.sums, coefficients, columns, modes)
        for clusters, found in pieces:
            if others is not None and found is not None:
                total.scores[others.columns] += found.scores
                total.products[np.ix_(others.columns, others.columns)] += found.products
                total.by_cluster[:, np.append(others.columns, count)[:, None], clusters] += (
                    found.by_cluster
                )
        return total
