"""This module differentiates the marginal log density of Gaussian rows, in closed form.

The leading rows of a cluster have the covariance V = I + B B'. In a column's coefficient on an
effect, V has the derivative x y' + y x', where x is the column and y the effect's slopes. In log
sigma it has a sum of such terms, with x = y a unit vector. So with g = x' V^-1 (residual) and
G = x' V^-1 y, every such score is g_x g_y - G_xy, and one formula gives their information.

With two groupings the same holds given the outer effects v, in which each g is linear. Louis's
identity over the normal posterior of v then needs only the moments of quadratics.
"""

from typing import Any, NamedTuple

import numpy as np

from ...._checks import Floats, Integers
from ...._core import engine
from ...._threads import in_parts
from ....quadrature.integrals import Integrals
from ..base import BackendRequest, CoefficientDerivatives
from ..passes import mirrored, ranges_of_cost
from .posterior import gram, identities, outer_posterior, products, side_by_side, squares, whiten
from .sums import GaussianSums, WithinFit, sums_by_cluster

_PART_ENTRIES = 2**19  # The arrays for a part of the clusters have about this many entries.


class GaussianCoefficients:
    """These are the `wanted` coefficients that belong to Gaussian rows, at `positions` in them.

    They are computed in another order, which `sources` undoes: each column's coefficient on 1,
    then those of `columns` on `effects`, then each outcome's log sigma.
    """

    def __init__(self, sums: GaussianSums, wanted: Any) -> None:
        self.positions = np.flatnonzero(np.isin(wanted["block"], sums.blocks))
        own, width = wanted[self.positions], len(sums.columns)
        engine_columns = sums.first_columns[own["block"]] + own["column"]
        is_scale, is_slope = own["predictor"] > 0, own["effect"] > 0
        scale_columns = {k for each in sums.outcomes for k in each.scale_columns}
        assert scale_columns.issuperset(engine_columns[is_scale]), "sigma is the same in all rows"
        self.sources = np.searchsorted(sums.columns, engine_columns)
        self.columns, self.effects = self.sources[is_slope], own["effect"][is_slope] - 1
        self.first_scale = width + len(self.columns)
        self.count = self.first_scale + len(sums.outcomes)
        self.sources[is_slope] = np.arange(width, self.first_scale)
        self.sources[is_scale] = self.first_scale + np.searchsorted(
            sums.blocks, own["block"][is_scale]
        )


class _Part(NamedTuple):
    """A _Part has the leading rows' share of the results, for some independent clusters."""

    values: Floats
    gradient: Floats
    information: Floats
    scores: Any


class GaussianDerivatives:
    """This differentiates the Gaussian rows of a model, for one list of wanted coefficients.

    If there are `outer` effects, each is shared by the clusters from an entry of `offsets`.
    """

    def __init__(
        self, sums: GaussianSums, request: BackendRequest, offsets: Integers | None, outer: int
    ) -> None:
        self.sums, self.offsets, self.outer, self.wanted = sums, offsets, outer, request.wanted
        own = self.coefficients = GaussianCoefficients(sums, request.wanted)
        # The pairs refer to a table of the carriers, the slopes and the unit vectors.
        rows, effects = len(sums.carriers), request.effects
        units = rows + effects + np.arange(rows)
        self.pairs = np.column_stack([
            np.append(np.searchsorted(sums.carriers, own.columns), units),
            np.append(rows + own.effects, units),
        ])  # fmt: skip
        self.priors = np.zeros(2 * rows + effects)
        self.priors[rows + outer : rows + effects] = 1
        size = (rows + len(sums.columns)) * len(self.priors) + len(self.pairs) * (1 + outer) ** 2
        edges = np.arange(sums.clusters + 1) if offsets is None else offsets
        self.parts = ranges_of_cost(edges * size / max(_PART_ENTRIES, 4 * own.count**2))

    @np.errstate(all="ignore")
    def __call__(self, request: BackendRequest) -> CoefficientDerivatives:
        """Return the derivatives in all the wanted coefficients, with 0 for those of other rows."""
        own = self.coefficients
        parts = in_parts(lambda part: self._part(request, part), self.parts, request.workers)
        fits = self.sums.within_fits(request.coefficients)
        values, errors = map(self._by_independent, self.sums.within_values(fits))
        values += np.concatenate([each.values for each in parts])
        gradient = np.sum([each.gradient for each in parts], axis=0)
        information = np.sum([each.information for each in parts], axis=0)
        self._add_within(fits, gradient, information)
        found = CoefficientDerivatives.zero(
            request, Integrals.exact(values, errors, request.accuracy)
        )
        found.gradient[own.positions] = gradient[own.sources]
        if found.information is not None:
            square = np.ix_(own.sources, own.sources)
            found.information[np.ix_(own.positions, own.positions)] = information[square]
        if found.scores is not None:
            scores = np.hstack([each.scores for each in parts]) + self._within_scores(fits)
            found.scores[:, own.positions] = scores[own.sources].T
        return found

    def _by_independent(self, values: Floats) -> Floats:
        return values if self.offsets is None else sums_by_cluster(values, self.offsets)

    def _joining_scales(self, by_pair: Floats) -> Floats:
        """Add up the rows for the unit vectors, into one for each outcome's log sigma."""
        count = len(self.coefficients.columns)
        return np.concatenate([by_pair[:count], self.sums.row_outcomes @ by_pair[count:]])

    @np.errstate(all="ignore")  # Far from the data these overflow; callers test the value.
    def _part(self, request: BackendRequest, part: slice) -> _Part:
        sums, outer, edges = self.sums, self.outer, None
        if self.offsets is not None:
            edges = self.offsets[part.start : part.stop + 1]
            part, edges = slice(edges[0], edges[-1]), edges - edges[0]
        rows, weights = sums.leading_rows(request.coefficients, part), sums.weights[part]
        height, width, count = rows.design.shape
        table = side_by_side(
            rows.design, rows.slopes, identities(height, count), rows.residuals[:, None]
        )
        values = -whiten(rows.slopes[:, outer:], table)
        residuals, on_outer = table[:, -1:], slice(width, width + outer)
        if edges is None:
            column_scores = products(residuals, table[:, :-1])
            values -= squares(residuals[:, 0]) / 2
        else:
            # With v = mean + root x, each of these has its value at x = 0 and then its slopes on x.
            law = outer_posterior(table[:, on_outer], residuals[:, 0], edges)
            v = side_by_side(law.means, law.roots).repeat(np.diff(edges), axis=2)
            residuals = -products(table[:, on_outer].swapaxes(0, 1), v)
            residuals[:, 0] += table[:, -1]
            table[:, on_outer] = 0
            column_scores = products(residuals, table[:, :-1])
            column_scores[:, on_outer] = v.swapaxes(0, 1)
            values = sums_by_cluster(values - squares(residuals[:, 0]) / 2, edges)
            values -= law.log_roots + squares(law.means[:, 0]) / 2

        paired, (left, right) = (
            np.append(sums.carriers, np.arange(width, table.shape[1] - 1)),
            self.pairs.T,
        )
        of_paired, scores_of_paired = table.take(paired, axis=1), column_scores.take(paired, axis=1)
        upper, by_pair = np.zeros((len(left), len(left))), np.empty((len(left), count))
        sums_wanted = by_pair, upper if request.information else None
        engine.differentiate_pairs(
            of_paired, scores_of_paired, self.priors, weights, self.pairs, *sums_wanted
        )
        scores = np.concatenate([column_scores[0, :width], self._joining_scales(by_pair)])
        gradient, information = scores @ weights, np.zeros((len(scores), len(scores)))
        if request.information:
            information[width:, width:] = self._joining_scales(
                self._joining_scales(mirrored(upper)).T
            )
            weighted = table[:, :width] * weights
            information[:width, :width] = gram(weighted, table[:, :width])
            crossed = np.empty((len(left), width))
            engine.cross_pairs(weighted, of_paired, scores_of_paired[:1], self.pairs, crossed)
            information[width:, :width] = self._joining_scales(crossed)
            information[:width, width:] = information[width:, :width].T
            scales = np.arange(self.coefficients.first_scale, len(scores))
            information[scales, scales] -= 2 * gradient[scales]
            if edges is not None:
                of_x, of_y = scores_of_paired[:, left], scores_of_paired[:, right]
                information -= self._outer_variance(
                    column_scores[:, :width], of_x, of_y, edges, weights
                )
        if request.scores and edges is not None:
            scores = sums_by_cluster(scores, edges)
        return _Part(values, gradient, information, scores if request.scores else None)

    def _outer_variance(
        self, of_columns: Floats, of_x: Floats, of_y: Floats, edges: Integers, weights: Floats
    ) -> Floats:
        """Return the variance over the outer effects of the scores given those effects."""
        roots, count = np.sqrt(weights[edges[:-1]]), of_x.shape[1]
        quadratics = sums_by_cluster(np.einsum("ipn,jpn->pijn", of_x, of_y), edges)
        quadratics = (quadratics + quadratics.swapaxes(1, 2)) * roots
        of_means = (sums_by_cluster(of_columns[1:], edges) * roots).swapaxes(0, 1)
        of_pairs = self._joining_scales(quadratics[:, 0, 1:].reshape(count, -1))
        linear = np.concatenate([of_means.reshape(len(of_means), -1), of_pairs])
        second = self._joining_scales(quadratics[:, 1:, 1:].reshape(count, -1))
        variance: Floats = linear @ linear.T
        variance[-len(second) :, -len(second) :] += second @ second.T / 2
        return variance

    def _within_entries(self, k: int) -> tuple[slice, int]:
        """Return where the k-th outcome's columns within clusters are, and where its sigma is."""
        end = np.searchsorted(self.sums.column_outcomes, k, side="right")
        return slice(
            end - len(self.sums.outcomes[k].products), end
        ), self.coefficients.first_scale + k

    def _add_within(self, fits: list[WithinFit], gradient: Floats, information: Floats) -> None:
        sums = self.sums
        for k, (each, fit) in enumerate(zip(sums.outcomes, fits, strict=True)):
            (columns, scale), own = self._within_entries(k), each.within_gradient(fit)
            total = fit.squares @ sums.weights
            gradient[columns] += own
            gradient[scale] += total - (
                each.counts @ sums.weights - len(each.leading) * sums.weights.sum()
            )
            information[columns, columns] += each.products * np.exp(-2 * fit.log_sigma)
            information[columns, scale] += 2 * own
            information[scale, columns] += 2 * own
            information[scale, scale] += 2 * total

    def _within_scores(self, fits: list[WithinFit]) -> Floats:
        scores = np.zeros((self.coefficients.count, self.sums.clusters))
        for k, (each, fit) in enumerate(zip(self.sums.outcomes, fits, strict=True)):
            (columns, scale), slopes = (
                self._within_entries(k),
                fit.residuals * np.exp(-fit.log_sigma),
            )
            scores[columns] = sums_by_cluster(each.within[:-1] * slopes, each.offsets)
            scores[scale] = fit.squares - (each.counts - len(each.leading))
        return self._by_independent(scores)
