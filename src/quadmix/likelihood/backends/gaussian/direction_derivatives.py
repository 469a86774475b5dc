"""This module differentiates the other rows' integral over the directions that they see.

That integral is a function F of their coefficients on (1, x), which the engine differentiates.
A change of their own coefficients moves those directly. A change of the Gaussian rows' coefficients
adds e . x - x' E x / 2 to the log density of x. Then x = (I + E)^-1 e + (I + E)^(-1/2) x' has a
standard normal x' again, and so that change too moves only the coefficients of F. What follows is
the chain rule through this substitution, to second order.

Arrays have the clusters on their first axis and the wanted coefficients on their last.
"""

from typing import Any

import numpy as np

from ...._checks import Floats
from ...._core.records import COEFFICIENT
from ....quadrature.integrals import Integrals
from ..base import BackendRequest
from ..passes import mirrored
from .derivatives import GaussianCoefficients
from .directions import OtherRows, Reduction
from .sums import GaussianSums


class DirectionDerivatives:
    """This carries the derivatives of F to one list of wanted coefficients.

    F has a coefficient for each of the z carriers and each of 1 + q entries of (1, x), and then one
    for each of the other wanted columns, which are `plain`.
    """

    def __init__(self, sums: GaussianSums | None, others: OtherRows, wanted: Any) -> None:
        self.sums, self.others, self.count = sums, others, len(wanted)
        self.gaussian = None if sums is None else GaussianCoefficients(sums, wanted)
        self.positions = np.flatnonzero(np.isin(wanted["block"], others.blocks))
        own = wanted[self.positions]
        columns = others.first_columns[own["block"]] + own["column"]
        self.is_carrier = np.isin(columns, others.carriers)
        self.carriers = np.searchsorted(others.carriers, columns[self.is_carrier])
        self.effects = own["effect"][self.is_carrier]
        self.plain = own[~self.is_carrier]
        self.plain["block"] = np.searchsorted(others.blocks, self.plain["block"])
        self._by_rank: dict[int, tuple[Any, Any]] = {}

    def _engine_wanted(self, rank: int) -> tuple[Any, Any]:
        """Return the coefficients of F that the rows see, sorted, and where each has gone."""
        seen = [
            (b, column, 0, effect)
            for b, block in enumerate(self.others.data.blocks)
            for column in range(block.effect_columns)
            for effect in range(1 + rank)
        ]
        return np.unique(np.append(np.array(seen, COEFFICIENT), self.plain), return_inverse=True)

    def _of_integral(
        self, request: BackendRequest, reduction: Reduction
    ) -> tuple[Integrals, Floats, Floats | None]:
        """Return F, and its first and any second derivatives in all its coefficients."""
        (count, axes, _), z = reduction.transforms.shape, len(self.others.carriers)
        if reduction.rank not in self._by_rank:
            self._by_rank[reduction.rank] = self._engine_wanted(reduction.rank)
        wanted, order = self._by_rank[reduction.rank]
        run = self.others.engine_pass(request, reduction)
        found, gradients, uppers = run.derivatives(request._replace(wanted=wanted))
        entries = np.arange(z * axes + len(self.plain))
        seen = entries[(entries % axes <= reduction.rank) | (entries >= z * axes)]
        first = np.zeros((count, len(entries)))
        first[:, seen] = gradients[:, order]
        if uppers is None:
            return found, first, None
        second = np.zeros((count, len(entries), len(entries)))
        second[:, seen[:, None], seen] = -mirrored(uppers)[:, order[:, None], order]
        # An unseen entry of x acts as a little noise in the coefficients on 1.
        ones = np.arange(z) * axes
        noise = second[:, ones[:, None], ones] + first[:, ones, None] * first[:, None, ones]
        for k in range(1 + reduction.rank, axes):
            second[:, ones[:, None] + k, ones + k] = noise
        return found, first, second

    def _direct_changes(self, reduction: Reduction) -> Floats:
        """Return the derivatives of the coefficients of F in the other rows' own."""
        (count, axes, _), z = reduction.transforms.shape, len(self.others.carriers)
        changes = np.zeros((count, z * axes + len(self.plain), len(self.positions)))
        rows, columns = (
            self.carriers[:, None] * axes + np.arange(axes),
            self.is_carrier.nonzero()[0],
        )
        changes[:, rows, columns[:, None]] = reduction.transforms[:, self.effects]
        changes[:, z * axes :, ~self.is_carrier] = np.eye(len(self.plain))
        return changes

    def __call__(
        self, request: BackendRequest, reduction: Reduction, weights: Floats
    ) -> tuple[Integrals, Floats, Floats]:
        """Return F, the clusters' scores, and their weighted information if that is asked for."""
        found, first, second = self._of_integral(request, reduction)
        (count, axes, _), z, r = (
            reduction.transforms.shape,
            len(self.others.carriers),
            reduction.rank,
        )
        direct, own = self._direct_changes(reduction), self.positions
        scores, matrix = np.zeros((count, self.count)), np.zeros((self.count, self.count))
        scores[:, own] = (first[:, None] @ direct)[:, 0]
        if second is not None:
            second *= weights[:, None, None]
            matrix[np.ix_(own, own)] = -_summed(direct, second @ direct)
        if self.gaussian is None:
            return found, scores, matrix

        positions, sources = self.gaussian.positions, self.gaussian.sources
        slopes = request.coefficients[self.others.carriers] @ reduction.transforms[:, :, 1 : 1 + r]
        linear, quadratic = self._tilts(reduction)
        shifts = np.concatenate([linear[:, :r, None], -0.5 * quadratic], axis=2)
        indirect = (slopes @ shifts.reshape(count, r, -1)).reshape(count, z * axes, -1)
        gained = (first[:, None, : z * axes] @ indirect)[:, 0]
        scores[:, positions] = gained[:, sources]
        if second is None:
            return found, scores, matrix

        # The substitution is e - E e and I - E / 2 + 3 E^2 / 8, to second order.
        seen = first[:, : z * axes].reshape(count, z, axes)[:, :, : 1 + r] * weights[:, None, None]
        by_mean = seen[:, :, :1, None] * linear[:, None]
        by_root = (-0.5 * seen[:, :, 1:] @ quadratic.reshape(count, r, -1)).reshape(by_mean.shape)
        moved = second[:, :, : z * axes] @ indirect
        on_x = moved[:, : z * axes].reshape(count, z, axes, -1)[:, :, 1:]
        by_root += by_mean  # These arrays are the largest, so their sums are made in place.
        on_x += by_root
        cross = -_summed(direct, moved)[:, sources]
        matrix[np.ix_(own, positions)], matrix[np.ix_(positions, own)] = cross, cross.T
        by_mean += by_root  # With the next line, this makes 3 of the mean's and 2 of the root's.
        by_mean += by_root
        on_x += by_mean
        half = _summed(indirect, moved[:, : z * axes]) / 2
        curvature = self._curvature(reduction, slopes.swapaxes(1, 2) @ seen, weights @ gained)
        matrix[np.ix_(positions, positions)] = -(half + half.T + curvature)[
            np.ix_(sources, sources)
        ]
        return found, scores, matrix

    def _means(self) -> tuple[Any, Any]:
        """Return the column, and the entry of (1, u), of each coefficient of a Gaussian mean."""
        assert self.sums is not None
        assert self.gaussian is not None
        columns = np.arange(len(self.sums.columns))
        effects = np.append(0 * columns, 1 + self.gaussian.effects)
        return np.append(columns, self.gaussian.columns), effects

    def _tilts(self, reduction: Reduction) -> tuple[Floats, Floats]:
        """Return the derivatives of e, and of the rows of E for the entries of x that are seen."""
        assert self.sums is not None
        assert reduction.rows is not None
        (design, residuals, slopes), r = reduction.rows, reduction.rank
        # Such a coefficient's score is its column's score times an entry of (1, u).
        columns, effects = self._means()
        level = (residuals[:, None] @ design)[:, :, columns]
        falls = (slopes.swapaxes(1, 2) @ design)[:, :, columns]
        entries = reduction.transforms.swapaxes(1, 2)[:, :, effects]
        means, rises = entries[:, :1], entries[:, 1:]
        of_means = falls[:, :r, None] * rises[:, None] + rises[:, :r, None] * falls[:, None]
        # The score of a log sigma is its outcome's sum of squared residuals.
        outcomes, transposed = -2 * self.sums.row_outcomes.T, slopes.swapaxes(1, 2)
        linear = level * rises - means * falls, (transposed * residuals[:, None]) @ outcomes
        of_scales = (transposed[:, :r, None] * transposed[:, None]) @ outcomes
        return np.concatenate(linear, axis=2), np.concatenate([of_means, of_scales], axis=3)

    def _curvature(self, reduction: Reduction, by_shifts: Floats, gained: Floats) -> Floats:
        """Return the terms from the second derivatives of e and E.

        `by_shifts` is the weighted gradient of F in the mean and root of the seen entries of x,
        and `gained` is what the gradient in the Gaussian rows' coefficients has gained from it.
        """
        assert self.sums is not None
        assert reduction.rows is not None
        sums, design, (columns, effects) = self.sums, reduction.rows.design, self._means()
        seen = reduction.transforms[:, :, : 1 + reduction.rank]
        # This is the change that the gradient weighs, in the mean of each product of two of (1, u).
        moments = (
            seen[:, :, 1:] @ (by_shifts * np.r_[1, [0.5] * reduction.rank]) @ seen.swapaxes(1, 2)
        )
        moments = moments + moments.swapaxes(1, 2)
        with_carriers = design[:, :, sums.carriers].swapaxes(1, 2) @ design
        totals = np.tensordot(with_carriers, moments, (0, 0))
        width, count = len(sums.columns), len(columns)
        carriers = np.searchsorted(sums.carriers, columns[width:])[:, None]
        matrix = np.zeros((len(gained), len(gained)))
        matrix[width:count, :count] = -totals[carriers, columns, effects[width:, None], effects]
        matrix[:width, width:count] = matrix[width:count, :width].T
        scales = np.arange(count, len(gained))
        owners, means = scales[sums.column_outcomes[columns]], np.arange(count)
        matrix[owners, means] = matrix[means, owners] = -2 * gained[:count]
        matrix[scales, scales] = -2 * gained[count:]
        return matrix


def _summed(left: Floats, right: Floats) -> Floats:
    """Return the sum of left' right over the clusters."""
    return left.reshape(-1, left.shape[2]).T @ right.reshape(-1, right.shape[2])
