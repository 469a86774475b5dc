"""This module shortens the Gaussian rows of each cluster, once for all later evaluations.

A rotation of a cluster's rows changes no sum of squares. One is chosen after which the z columns
that carry effects are zero except in z leading rows. Only those rows then depend on the effects,
and every cluster has the same number of them. The rest are the rows within clusters.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...._checks import Floats, Integers
from ...._core import engine
from ...._core.records import PADDING, RowBlock

_HALF_LOG_TWO_PI = 0.5 * np.log(2 * np.pi)
_MOST_ROOTED = 32  # With more columns, a triangular root of the rows costs more than it saves.


class LeadingRows(NamedTuple):
    """LeadingRows belong to some clusters, on the last axis, and are scaled to have unit noise.

    They have a `design` (rows, columns), `residuals` at u = 0, and `slopes` (rows, effects).
    """

    design: Floats
    residuals: Floats
    slopes: Floats


class WithinFit(NamedTuple):
    """A WithinFit is one outcome's rows within clusters at some coefficients, with unit noise."""

    log_sigma: float
    residuals: Floats
    squares: Floats  # There is a sum for each cluster.


class OutcomeSums:
    """OutcomeSums hold the rotated rows of one Gaussian outcome.

    Its columns of the mean are `columns` among the engine's. Of those of log sigma, the ones in
    `scale_columns` are 1 in every row, and the others are known offsets with the coefficient 1.
    """

    def __init__(self, block: RowBlock, first_column: int, weights: Floats | None) -> None:
        _, end, scale_end, _ = block.column_offsets
        self.columns, kept = slice(first_column, first_column + end), block.effect_columns
        self.scale_columns, log_ratios = [], None
        for k, column in enumerate(block.design[end:scale_end, :-PADDING], first_column + end):
            if (column == 1).all():
                self.scale_columns.append(k)
            else:
                log_ratios = column if log_ratios is None else log_ratios + column
        offsets, sizes = block.row_offsets, np.diff(block.row_offsets)
        multipliers = None if log_ratios is None else np.exp(-log_ratios)
        self.counts: Floats = sizes.astype(np.float64)
        if block.weights is not None:
            counted = block.weights[:-PADDING]
            multipliers = np.sqrt(counted) * (1 if multipliers is None else multipliers)
            log_ratios = None if log_ratios is None else log_ratios * counted
            self.counts = sums_by_cluster(counted, offsets)
        self.constants = -_HALF_LOG_TWO_PI * self.counts
        if log_ratios is not None:
            self.constants -= sums_by_cluster(log_ratios, offsets)

        room, width = np.maximum(sizes - kept, 0), end + 1 - kept
        if end < _MOST_ROOTED:
            room[room > 3 * width] = width
        self.offsets = np.concatenate([[0], room.cumsum()])
        self.leading = np.empty((kept, end + 1, len(sizes)))
        self.within = np.empty((width, self.offsets[-1]))
        given = block.design[:end], block.response, multipliers, offsets
        engine.shorten_rows(*given, self.leading, self.within, self.offsets)
        self.weights = None if weights is None else weights.repeat(room)
        self.products = self.weighted(self.within[:-1]) @ self.within[:-1].T
        squares = np.square(self.leading[:, -1]).sum(axis=0)
        squares += sums_by_cluster(self.within[-1] ** 2, self.offsets)
        self.response_sizes = np.sqrt(self.counts * squares)

    @property
    def within_columns(self) -> slice:
        return slice(self.columns.start + len(self.leading), self.columns.stop)

    def weighted(self, rows: Floats) -> Floats:
        return rows if self.weights is None else rows * self.weights

    def log_sigma(self, coefficients: Floats) -> float:
        return float(coefficients[self.scale_columns, 0].sum())

    def within_fit(self, coefficients: Floats) -> WithinFit:
        log_sigma = self.log_sigma(coefficients)
        combination = np.append(-coefficients[self.within_columns, 0], 1.0)
        residuals = combination @ self.within
        residuals *= np.exp(-log_sigma)
        return WithinFit(log_sigma, residuals, sums_by_cluster(residuals**2, self.offsets))

    def within_gradient(self, fit: WithinFit) -> Floats:
        """Return the weighted gradient in the coefficients of the `within_columns`."""
        gradient: Floats = self.within[:-1] @ self.weighted(fit.residuals) * np.exp(-fit.log_sigma)
        return gradient


class GaussianSums:
    """GaussianSums join the sums of a model's Gaussian outcomes, which are the `chosen` blocks.

    `columns` are the engine's columns that their means have, and `carriers` are the positions
    among those of the columns that carry effects. `row_outcomes` has a row for each outcome, which
    marks its leading rows.
    """

    def __init__(
        self, blocks: Sequence[RowBlock], chosen: Sequence[int], weights: Floats | None
    ) -> None:
        self.first_columns = np.cumsum([0, *(len(block.design) for block in blocks)])
        self.blocks, self.clusters = chosen, len(blocks[chosen[0]].row_offsets) - 1
        self.weights = np.ones(self.clusters) if weights is None else weights
        self.outcomes = [OutcomeSums(blocks[b], self.first_columns[b], weights) for b in chosen]
        self.columns = np.r_[*(each.columns for each in self.outcomes)]
        widths, heights = np.array([each.leading.shape[1::-1] for each in self.outcomes]).T
        self.column_outcomes = np.arange(len(chosen)).repeat(widths - 1)
        self.row_outcomes = np.eye(len(chosen)).repeat(heights, axis=1)
        firsts = np.cumsum(widths - 1) - (widths - 1)
        self.carriers = np.r_[*map(slice, firsts, firsts + heights)]

    def leading_rows(self, coefficients: Floats, part: slice) -> LeadingRows:
        count, height = len(self.weights[part]), len(self.carriers)
        rows = LeadingRows(
            np.zeros((height, len(self.columns), count)),
            np.empty((height, count)),
            np.empty((height, coefficients.shape[1] - 1, count)),
        )
        top = left = 0
        for each in self.outcomes:
            leading, own = each.leading[:, :, part], coefficients[each.columns]
            per_sigma, z = np.exp(-each.log_sigma(coefficients)), len(leading)
            design = rows.design[top : top + z, left : left + len(own)]
            np.multiply(leading[:, :-1], per_sigma, out=design)
            rows.residuals[top : top + z] = np.append(-own[:, 0], 1.0) @ leading * per_sigma
            np.einsum("ce,zcn->zen", own[:z, 1:], design[:, :z], out=rows.slopes[top : top + z])
            top, left = top + z, left + len(own)
        return rows

    def within_values(self, fits: Sequence[WithinFit]) -> tuple[Floats, Floats]:
        """Return the part of each cluster's log-likelihood that is free of u, and its rounding."""
        values, sizes = np.zeros((2, self.clusters))
        for each, fit in zip(self.outcomes, fits, strict=True):
            values += each.constants - fit.log_sigma * each.counts - 0.5 * fit.squares
            sizes += each.response_sizes * np.exp(-fit.log_sigma) + fit.squares
            sizes += (5 + abs(fit.log_sigma)) * each.counts
        return values, 2 * np.finfo(np.float64).eps * sizes

    def within_fits(self, coefficients: Floats) -> list[WithinFit]:
        return [each.within_fit(coefficients) for each in self.outcomes]


def sums_by_cluster(values: Floats, offsets: Integers) -> Floats:
    """Sum runs of the last axis. NumPy's own reduction would not give 0 for an empty run."""
    sums, filled = np.zeros((*values.shape[:-1], len(offsets) - 1)), offsets[1:] > offsets[:-1]
    if filled.all():
        return np.add.reduceat(values, offsets[:-1], axis=-1, out=sums)
    sums[..., filled] = np.add.reduceat(values, offsets[:-1][filled], axis=-1)
    return sums
