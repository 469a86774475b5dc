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

    def engine_wanted(self, rank: int) -> tuple[Any, Any]:
        """Return the coefficients of F that the rows see, sorted, and the order that undoes that."""
        seen = [
            (b, column, 0, effect)
            for b, block in enumerate(self.others.data.blocks)
            for column in range(block.effect_columns)
            for effect in range(1 + rank)
        ]
        return np.unique(np.append(np.array(seen, COEFFICIENT), self.plain), return_inverse=True)

    def __call__(
        self,
        coefficients: Floats,
        reduction: Reduction,
        gradients: Floats,
        uppers: Floats | None,
        weights: Floats,
    ) -> tuple[Floats, Floats | None]:
        """Return the clusters' scores and the information, from the engine's for each cluster."""
        count, axes, z, r = (
            *reduction.transforms.shape[:2],
            len(self.others.carriers),
            reduction.rank,
        )
        order = self.engine_wanted(r)[1]
        entries = np.arange(z * axes + len(self.plain))
        seen = entries[(entries % axes <= r) | (entries >= z * axes)]
        gradient = np.zeros((count, len(entries)))
        gradient[:, seen] = gradients[:, order]
        of_carriers = gradient[:, : z * axes].reshape(count, z, axes)[:, :, : 1 + r]

        direct = np.zeros((count, len(entries), len(self.positions)))
        rows = self.carriers[:, None] * axes + np.arange(axes)
        direct[:, rows, np.flatnonzero(self.is_carrier)[:, None]] = reduction.transforms[
            :, self.effects
        ]
        direct[:, z * axes :, ~self.is_carrier] = np.eye(len(self.plain))
        scores = np.zeros((count, self.count))
        scores[:, self.positions] = (gradient[:, None] @ direct)[:, 0]
        if self.gaussian is not None:
            slopes = coefficients[self.others.carriers] @ reduction.transforms[:, :, 1 : 1 + r]
            linear, quadratic = self._tilts(reduction)
            shifts = np.concatenate([linear[:, :r, None], -0.5 * quadratic], axis=2)
            indirect = (slopes @ shifts.reshape(count, r, -1)).reshape(count, z * axes, -1)
            gained = (gradient[:, None, : z * axes] @ indirect)[:, 0]
            scores[:, self.gaussian.positions] = gained[:, self.gaussian.sources]
        if uppers is None:
            return scores, None

        # An unseen entry of x acts as a little noise in the coefficients on 1.
        second = np.zeros((count, len(entries), len(entries)))
        second[:, seen[:, None], seen] = -mirrored(uppers)[:, order[:, None], order]
        on_one = np.arange(z) * axes
        noise = (
            second[:, on_one[:, None], on_one] + of_carriers[:, :, :1] * of_carriers[:, None, :, 0]
        )
        for k in range(1 + r, axes):
            second[:, on_one[:, None] + k, on_one + k] = noise
        second *= weights[:, None, None]
        matrix = np.zeros((self.count, self.count))
        matrix[np.ix_(self.positions, self.positions)] = _summed(direct, second @ direct)
        if self.gaussian is None:
            return scores, -matrix

        # The substitution is e - E e and I - E / 2 + 3 E^2 / 8, to second order.
        of_carriers = of_carriers * weights[:, None, None]
        by_mean = of_carriers[:, :, :1, None] * linear[:, None]
        by_root = (-0.5 * of_carriers[:, :, 1:] @ quadratic.reshape(count, r, -1)).reshape(
            by_mean.shape
        )
        moved = second[:, :, : z * axes] @ indirect
        on_x = moved[:, : z * axes].reshape(count, z, axes, -1)[:, :, 1:]
        on_x += by_mean + by_root
        cross = _summed(direct, moved)[:, self.gaussian.sources]
        on_x += 3 * by_mean + 2 * by_root
        own = _summed(indirect, moved[:, : z * axes])
        own = (own + own.T) / 2
        own += self._curvature(reduction, slopes.swapaxes(1, 2) @ of_carriers, weights @ gained)
        positions, sources = self.gaussian.positions, self.gaussian.sources
        matrix[np.ix_(positions, positions)] = own[np.ix_(sources, sources)]
        matrix[np.ix_(self.positions, positions)] = cross
        matrix[np.ix_(positions, self.positions)] = cross.T
        return scores, -matrix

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
