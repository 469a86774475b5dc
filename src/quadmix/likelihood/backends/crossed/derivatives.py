"""This module differentiates the log-likelihood of a normal approximation in the coefficients.

Every score is a sum over rows of a design column times an *adjoint*. There is an adjoint for the
coefficients on 1, one for those on each effect, and one for those of each extra predictor.
"""

from functools import cached_property
from typing import Any

import numpy as np

from ...._checks import Floats
from .sites import NormalApproximation, pair_index


class NormalDerivatives:
    """NormalDerivatives are those in the `wanted` coefficients, with any components' `weights`."""

    def __init__(self, at: NormalApproximation, wanted: Any, weights: Floats | None) -> None:
        self.at, self.layout, self.wanted = at, at.model.layout, wanted
        self.effects, self.columns = len(at.law.slopes), wanted["column"]
        extra = wanted["predictor"]
        self.slots = np.where(extra > 0, self.effects + extra, wanted["effect"])
        self.weights = None if weights is None else weights[self.layout.row_owners]

    @cached_property
    def means(self) -> Floats:
        return self.layout.by_row(self.at.means.coordinates, self.at.means.clusters)

    @cached_property
    def adjoints(self) -> Floats:
        """With the sites held, these are the adjoints of a linear mixed model.

        The value also changes as each eta's mean moves, by `rates`: at the mode because the
        curvatures do, and otherwise because the sites do not yet quite fit.
        """
        at, layout, n = self.at, self.layout, self.layout.rows
        rows, precisions, spread = at.rows, at.law.precisions[:n], at.law.covariances
        slopes, effects = at.site_slopes[:n], slice(1, 1 + self.effects)
        found = np.empty((self.effects + len(rows.scores), n))
        found[0], found[effects.stop :] = slopes, rows.scores[1:, :n]
        np.multiply(spread.with_eta, -precisions, out=found[effects])
        if at.is_matched:
            rates = rows.scores[0, :n] - slopes + precisions * rows.changes[0, :n]
        else:
            rates = spread.variances[:n] / 2 * rows.changes[0, :n]
            found[effects.stop :] += (
                spread.variances[:n] / 2 * rows.changes[1 : len(rows.scores), :n]
            )
        if not layout.data.compiled.quadratic:
            moves = at.law.means(rates)
            found[0] += rates - precisions * moves.eta[:n]
            found[effects] += slopes * layout.by_row(moves.coordinates, moves.clusters)
            found[effects.stop :] -= self.with_extras * moves.eta[:n]
        found[effects] += found[0] * self.means
        return found

    @property
    def with_extras(self) -> Floats:
        """The rows' information between eta and each extra."""
        rows = self.at.rows
        pairs = [pair_index(0, k) for k in range(1, len(rows.scores))]
        return rows.information[pairs, : self.layout.rows]

    def _weighted(self, by_row: Floats) -> Floats:
        return by_row if self.weights is None else by_row * self.weights

    def gradient(self) -> Floats:
        sums = self.layout.design @ self._weighted(self.adjoints).T
        return np.asarray(sums[self.columns, self.slots])

    def scores(self, adjoints: Floats) -> Floats:
        """Return each component's sums for these adjoints. Any that are left out count as 0."""
        layout, found = self.layout, np.zeros((self.layout.components, len(self.wanted)))
        for k in np.flatnonzero(self.slots < len(adjoints)):
            found[:, k] = layout.row_sums(layout.design[self.columns[k]] * adjoints[self.slots[k]])
        return found

    def information(self) -> Floats:
        """Return the average of the observed and the expected information, with the sites held.

        That needs no traces (Gilmour, Thompson and Cullis). For Gaussian rows it is the observed
        information wherever a fixed effect is concerned.
        """
        at, layout, n = self.at, self.layout, self.layout.rows
        columns, rows, predictors = layout.design[self.columns], at.rows, self.wanted["predictor"]
        of_variance = (self.wanted["effect"] > 0) & (predictors == 0)
        for k in np.flatnonzero(of_variance).tolist():
            axis = self.slots.item(k) - 1
            sums = layout.level_sums(axis, columns[k] * at.site_slopes[:n])
            columns[k] *= self.means[axis]
            columns[k] += at.law.slopes[axis, :n] * sums
        if self.weights is not None:
            columns *= np.sqrt(self.weights)
        edges = np.searchsorted(predictors, range(1 + len(rows.scores))).tolist()
        own, found = list(map(slice, edges, edges[1:])), np.empty((len(columns),) * 2)
        with_eta = np.empty_like(columns)
        for k, right in enumerate(own):
            for j, left in enumerate(own[: k + 1]):
                weights = rows.information[pair_index(j, k), :n] if k else at.law.precisions[:n]
                scaled = np.multiply(columns[right], weights, out=None if j else with_eta[right])
                found[left, right] = columns[left] @ scaled.T
                found[right, left] = found[left, right].T
        by_cluster, by_coordinate = at.law.project(with_eta)
        for whitened in by_cluster.reshape(len(found), -1), at.law.root_times(by_coordinate).T:
            found -= whitened @ whitened.T
        # The variances' part is halved once the fixed effects have taken theirs, so that the whole
        # stays positive definite far from the maximum.
        fixed = self.slots == 0
        leading = found[fixed][:, fixed] * (1 + 1e-12 * np.eye(fixed.sum()))
        taken = found[:, fixed] @ np.linalg.solve(
            leading + 1e-200 * np.eye(len(leading)), found[fixed]
        )
        found -= (
            (of_variance[:, None] | of_variance) * np.outer(~fixed, ~fixed) * (found - taken) / 2
        )
        return found - self._root_curvature(of_variance)

    def _root_curvature(self, of_variance: Any) -> Floats:
        """Return the second derivatives that arise since a covariance is its root squared."""
        layout, count = self.layout, self.layout.block.effect_columns
        slopes = layout.design[:count] @ self._weighted(self.adjoints[1 : 1 + self.effects]).T
        roots, groupings = self.at.model.coefficients[:count, 1:], layout.effect_groupings
        together = groupings[:, None] == groupings
        gram, product = roots.T @ roots * together, roots.T @ slopes * together
        inverse = np.linalg.solve(gram + np.diag(1e-13 * gram.diagonal() + 1e-100), roots.T)
        # Only coefficients on the same axis of u meet in a second derivative.
        own = np.flatnonzero(of_variance)
        axes, found = self.slots[own] - 1, np.zeros((len(self.wanted),) * 2)
        moves = inverse[:, self.columns[own]] * together[:, axes]
        found[own[:, None], own] = (
            moves.T @ (product + product.T) @ moves * (axes[:, None] == axes) / 2
        )
        return found
