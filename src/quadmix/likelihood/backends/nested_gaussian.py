"""This module defines the backend for two nested groupings whose rows are all Gaussian."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._checks import Floats
from ...quadrature.integrals import Integrals
from .base import BackendRequest, CoefficientDerivatives, WorkingModel
from .gaussian.derivatives import GaussianDerivatives
from .gaussian.posterior import (
    NormalPosterior,
    normal_posterior,
    outer_posterior,
    products,
    side_by_side,
    squares,
    whiten,
    working_model,
)
from .gaussian.sums import GaussianSums, sums_by_cluster
from .nested import NestedBackend


class _Laws(NamedTuple):
    """These are the posteriors of v, and of u given v, with the leading rows' log-likelihood.

    The `inner` means are those at v = 0, and then their falls as each entry of v rises.
    """

    outer: NormalPosterior
    inner: NormalPosterior
    values: Floats

    def inner_means(self, v: Floats) -> Floats:
        """`v` has the outer effects of each inner cluster, on its last two axes."""
        means = self.inner.means
        found: Floats = means[:, 0] - np.einsum("ikn,...kn->...in", means[:, 1:], v)
        return found


class NestedGaussianBackend(NestedBackend):
    """This backend integrates out the outer effects v and the inner effects u in closed form."""

    is_exact, difference_step = True, 1e-5
    _closed_form: GaussianDerivatives | None = None

    @cached_property
    def sums(self) -> GaussianSums:
        blocks = self.inner.data.blocks
        return GaussianSums(blocks, range(len(blocks)), self._inner_weights)

    def derivatives(self, request: BackendRequest, warm_start: Any) -> CoefficientDerivatives:
        if (own := self._closed_form) is None or own.wanted is not request.wanted:
            own = GaussianDerivatives(self.sums, request, self.offsets, self.outer_effects)
            self._closed_form = own
        return own(request)

    def _laws(self, coefficients: Floats, outer: int) -> _Laws:
        rows = self.sums.leading_rows(coefficients, slice(None))
        table = side_by_side(rows.residuals[:, None], rows.slopes[:, :outer])
        inner = normal_posterior(rows.slopes[:, outer:], table)
        whiten(rows.slopes[:, outer:], table)
        law = outer_posterior(table[:, 1:], table[:, 0], self.offsets)
        residuals = table[:, 0] - np.einsum(
            "zkn,kn->zn", table[:, 1:], self._spread(law.means[:, 0])
        )
        values = sums_by_cluster(inner.log_roots + squares(residuals) / 2, self.offsets)
        return _Laws(law, inner, -values - law.log_roots - squares(law.means[:, 0]) / 2)

    def _spread(self, by_outer: Floats) -> Floats:
        return by_outer.repeat(np.diff(self.offsets), axis=-1)

    @np.errstate(all="ignore")  # Callers test the values for overflow.
    def _levels(self, request: BackendRequest, outer: int, posterior: bool) -> Sequence[Integrals]:
        if not request.accuracy.adaptive:
            return super()._levels(request, outer, posterior)
        laws, within = (
            self._laws(request.coefficients, outer),
            self.sums.within_fits(request.coefficients),
        )
        values, errors = (
            sums_by_cluster(each, self.offsets) for each in self.sums.within_values(within)
        )
        found = Integrals.exact(values + laws.values, errors, request.accuracy)
        if not posterior:
            return [found]
        v, falls = laws.outer.means[:, 0], laws.inner.means[:, 1:]
        shared = products(falls.swapaxes(0, 1), self._spread(laws.outer.roots))
        levels = (
            (v, laws.outer.roots),
            (laws.inner_means(self._spread(v)), side_by_side(laws.inner.roots, shared)),
        )
        return [
            replace(
                found,
                modes=means.T,
                means=means.T,
                covariances=np.einsum("ikn,jkn->nij", roots, roots),
            )
            for means, roots in levels
        ]

    def sample_effects(
        self, request: BackendRequest, posterior: Integrals, draws: int, rng: np.random.Generator
    ) -> Floats:
        def noise(law: NormalPosterior) -> Floats:
            x = rng.standard_normal((draws, *law.roots.shape[1:]))
            found: Floats = np.einsum("ikn,dkn->din", law.roots, x)
            return found

        laws = self._laws(request.coefficients, self.outer_effects)
        v = self._spread(laws.outer.means[:, 0] + noise(laws.outer))
        return np.concatenate([v, laws.inner_means(v) + noise(laws.inner)], axis=1).swapaxes(1, 2)

    def working_model(
        self, request: BackendRequest, columns: Floats, warm_start: Any
    ) -> WorkingModel:
        laws = self._laws(request.coefficients, self.outer_effects)
        v = self._spread(laws.outer.means[:, 0])
        modes = np.concatenate([v, laws.inner_means(v)]).T
        return working_model(self.sums, request.coefficients, columns, modes)
