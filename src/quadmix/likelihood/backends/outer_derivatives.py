"""This module differentiates the integrals over the outer effects v of two nested groupings."""

import numpy as np

from ..._checks import Floats, Integers
from ..._core import engine
from .base import CoefficientDerivatives
from .outer import DIFFERENCE_STEP, OuterIntegral
from .passes import mirrored

_INFORMATIVE = 100.0  # From this posterior precision of v, Louis's identity needs recentring.


class OuterDerivatives:
    """This applies Fisher's and Louis's identities over the outer nodes to the inner derivatives.

    The derivative in a column's coefficient on an outer effect is that in its coefficient on 1,
    times the effect. So the inner passes are asked only for coefficients on 1 and on inner effects.
    """

    def __init__(self, outer: OuterIntegral, weights: Floats) -> None:
        self.outer, self.weights = outer, weights
        q, count, inner = outer.outer_effects, len(outer.inner.wanted), outer.inner.wanted.copy()
        self.multipliers = np.where(inner["effect"] <= q, inner["effect"], 0)
        inner["effect"] = np.maximum(inner["effect"] - q, 0)
        self.inner_wanted, self.sources = np.unique(inner, return_inverse=True)
        first_columns = np.cumsum([0, *(len(block.design) for block in outer.data.blocks)])
        columns = first_columns[self.inner_wanted["block"]] + self.inner_wanted["column"]
        self.to_gradient_in_v = outer.shifts[columns] * (self.inner_wanted["effect"][:, None] == 0)
        # All that follows are sums over the nodes, weighted by the posterior.
        self.mass, self.scores = np.zeros(outer.clusters), np.zeros((outer.clusters, count))
        self.information = np.zeros((count, count))
        self.moments = np.zeros((outer.clusters, q, 1 + q))  # The gradient in v, times 1 and v.
        # For each score and then for v itself, these are its derivative in v and its product with
        # the gradient in v.
        self.cross_derivatives, self.cross_products = np.zeros((2, outer.clusters, count + q, q))

    def run(self) -> CoefficientDerivatives:
        request, matrix = self.outer.inner, None
        done = self.outer.integrate(engine.FinalGrid.COARSER_GRID, self._add)
        with np.errstate(all="ignore"):
            scores = self.scores / self.mass[:, None]
            if request.information:
                # Large scores magnify any error in the mass, unless all the terms share it.
                masses = self.weights * self.mass
                matrix = self.information + (scores.T * masses) @ scores
                matrix -= self._recentring(scores, masses)
            if request.accuracy.order is not None:
                scores += self._adaptive_gradient(done.modes, done.scales)
            kept = scores if request.scores else None
            return CoefficientDerivatives(done.results, self.weights @ scores, matrix, kept, None)

    def _at(self, points: Floats, owners: Integers, information: bool) -> tuple[Floats, ...]:
        """Return the log integrand, its scores, its gradient in v, and the inner derivatives."""
        run, edges = self.outer.at(self.outer.scheme, points, owners)
        request = self.outer.inner._replace(wanted=self.inner_wanted, information=information)
        found, gradients, uppers = run.derivatives(request)
        monomials = np.c_[np.ones(len(points)), points]
        scores = gradients[:, self.sources] * monomials[:, self.multipliers]
        values = np.add.reduceat(found.values, edges[:-1])
        return values, scores, gradients @ self.to_gradient_in_v - points, gradients, uppers

    def _add(self, points: Floats, owners: Integers, log_weights: Floats) -> None:
        information = self.outer.inner.information
        for part in self.outer.parts(owners, 2 * len(self.sources) ** 2 * information):
            v, own = points[part], owners[part]
            values, scores, in_v, gradients, uppers = self._at(v, own, information)
            masses = np.exp(log_weights[part] + values)
            kept = masses > 1e-200
            own, masses, scores, in_v = own[kept], masses[kept], scores[kept], in_v[kept]
            monomials = np.c_[np.ones(len(own)), v[kept]]
            np.add.at(self.mass, own, masses)
            np.add.at(self.scores, own, masses[:, None] * scores)
            np.add.at(self.moments, own, np.einsum("n,nk,nj->nkj", masses, in_v, monomials))
            if not information:
                continue
            inner, left, right = mirrored(uppers[kept]), self.multipliers, self.sources
            identity, by_v = np.eye(monomials.shape[1]), -inner @ self.to_gradient_in_v
            of_scores = by_v[:, right] * monomials[:, left, None]
            of_scores += gradients[kept][:, right, None] * identity[left, 1:]
            derivatives = np.hstack([of_scores, self.to_gradient_in_v.T @ by_v - identity[1:, 1:]])
            products = np.hstack([scores, in_v])[:, :, None] * in_v[:, None]
            np.add.at(self.cross_derivatives, own, masses[:, None, None] * derivatives)
            np.add.at(self.cross_products, own, masses[:, None, None] * products)
            masses = masses * self.weights[own]
            summed = np.tensordot(np.einsum("n,nk,nj->kjn", masses, monomials, monomials), inner, 1)
            self.information += summed[left[:, None], left, right[:, None], right]
            self.information -= (scores.T * masses) @ scores

    def _recentring(self, scores: Floats, weights: Floats) -> Floats:
        """Return what the second derivatives gain if v follows its mode, as the engine's u does.

        The mean derivative in v of any score is minus its covariance with the gradient in v. So
        their sum is the rule's error, and the exact integral would gain nothing.
        """
        q, masses = self.outer.outer_effects, self.mass[:, None, None]
        derivatives, in_v = self.cross_derivatives / masses, self.moments[:, :, :1] / masses
        means = np.hstack([scores[:, :, None], in_v])
        errors = derivatives + self.cross_products / masses - means * in_v.transpose(0, 2, 1)
        chosen = -np.trace(derivatives[:, -q:], axis1=1, axis2=2) > _INFORMATIVE
        derivatives, errors = derivatives[chosen], errors[chosen]
        moves = -derivatives[:, :-q] @ np.linalg.inv(derivatives[:, -q:])
        half = np.einsum(
            "n,ntk,nsk->ts", weights[chosen], errors[:, :-q] + moves @ errors[:, -q:] / 2, moves
        )
        gained: Floats = half + half.T
        return gained

    def _adaptive_gradient(self, modes: Floats, scales: Floats) -> Floats:
        """Return what the scores of a fixed rule gain because its grid moves with the parameters.

        The engine has the third derivatives that this needs, but here they must be differences.
        """
        q, moments = self.outer.outer_effects, self.moments / self.mass[:, None, None]
        centred = moments[:, :, 1:] - moments[:, :, :1] * modes[:, None]
        rotated = scales.transpose(0, 2, 1) @ centred @ np.linalg.inv(scales).transpose(0, 2, 1)
        weights, axes = np.linalg.eigh(np.nan_to_num(rotated) + np.eye(q), UPLO="U")
        directions = DIFFERENCE_STEP * scales @ axes

        def gradients(points: Floats) -> Floats:
            owners = np.arange(len(points))
            parts = self.outer.parts(owners)
            found = (self._at(points[part], owners[part], information=False) for part in parts)
            return np.concatenate([np.hstack(each[1:3]) for each in found])

        centre = gradients(modes)
        ahead = np.stack([gradients(modes + directions[:, :, k]) for k in range(q)], axis=1)
        behind = np.stack([gradients(modes - directions[:, :, k]) for k in range(q)], axis=1)
        by_scale = np.einsum("nk,nkt->nt", weights, ahead + behind - 2 * centre[:, None])
        by_scale /= 2 * DIFFERENCE_STEP**2
        adjoint = np.einsum("njk,nj->nk", directions, moments[:, :, 0] + by_scale[:, -q:])
        by_mode = np.einsum("nk,nkt->nt", adjoint, ahead - behind) / (2 * DIFFERENCE_STEP**2)
        gained: Floats = (by_scale + by_mode)[:, :-q]
        return gained
