"""This module sums the working linear model over the levels of each crossed grouping."""

import numpy as np

from ...._checks import Floats
from ..base import WorkingModel
from .sites import NormalApproximation

_LONGEST_RESIDUAL = (
    10.0  # As in the engine, every row has enough weight for a residual within this.
)


def working_models(at: NormalApproximation, columns: Floats) -> list[WorkingModel]:
    """Return one for each grouping, in which the other groupings' effects stay at their means.

    Each row of `columns` combines the design columns into that of one effect.
    """
    layout, count = at.model.layout, len(columns.T)
    design = layout.design[: layout.block.column_offsets[1]]
    residuals, precisions = at.site_slopes[: layout.rows], at.law.precisions[: layout.rows]
    if not layout.data.compiled.quadratic:
        precisions = np.maximum(precisions, abs(residuals) / _LONGEST_RESIDUAL)
    weighted, weights = design * precisions, layout.data.weights
    scores, products, own = np.zeros(count), np.zeros((count, count)), slice(len(design))
    with_weights = design if weights is None else design * weights[layout.row_owners]
    scores[own], products[own, own] = with_weights @ residuals, with_weights @ weighted.T
    means = [*(at.means.coordinates[k] for k in layout.level_coordinates), at.means.clusters]
    found = []
    for axes, codes, own_means in zip(layout.axes, layout.levels.codes.T, means, strict=True):
        sums, codes = np.zeros((len(columns), count + 1, len(own_means))), codes.copy()
        for k, effect in zip(axes, columns[axes][:, own] @ design, strict=True):
            for j, column in [*enumerate(weighted), (count, residuals)]:
                sums[k, j] = np.bincount(codes, effect * column)
        modes = np.zeros((len(own_means), len(columns)))
        modes[:, axes] = own_means
        found.append(WorkingModel(scores, products, sums, modes))
    return found
