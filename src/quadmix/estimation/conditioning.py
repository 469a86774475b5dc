"""This module centres, scales and orthogonalises a design, so that no fit depends on units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dpotrf, dtrtri

from .._checks import Floats
from ..data.rows import MEAN
from ..likelihood.design import FAMILY
from ..likelihood.prepared import PartitionedModel, PerPartition, PreparedModel

_DEPENDENT = 1e-11  # A column is dependent if the earlier ones leave a smaller share of it.
_WELL_POSED = 1e-2  # If every column keeps this share, the columns are good enough as they are.
_QR_ROWS = 1 << 16


@dataclass(frozen=True, eq=False)
class Conditioned:
    """A Conditioned relates an outcome's design columns to orthonormal ones, of mean square 1.

    `root` takes the coefficients of the first to those of the second. `design` holds the second
    for each partition, or is None if the first are good enough to compute with. `sizes` is the
    root mean square of each of the first, and `centres` is what was taken off each.
    """

    root: Floats
    sizes: Floats
    centres: Floats
    design: PerPartition | None


def condition(model: PartitionedModel, name: str) -> Conditioned:
    layout, blocks = model.coefficients.layouts[name], model.space.by_outcome[name]
    count = layout.offsets[-1]
    root, sizes, centres = np.eye(count), np.ones(count), np.zeros(count)
    ranges = [layout.estimated[own.predictor.slot] for own in blocks.values() if own.predictor]
    if thresholds := blocks.get("thresholds"):  # They are the intercept, and take the means of x.
        ranges[:1] = ranges[0][: layout.effect_columns], ranges[0][layout.effect_columns :]
        rows, sums = model.total(_fixed_sums, name=name)
        centres[layout.of(MEAN)] = sums / rows
        root[[k for each in thresholds.names() for k in layout.of(FAMILY, each)]] -= centres
    groups, well_posed = [slice(own.start, own.stop) for own in ranges if own], True
    for group in groups:
        rows, products = model.total(_products, name=name, group=group, centres=centres)
        gram = products / rows
        sizes[group] = np.sqrt(gram.diagonal() + centres[group] ** 2)
        triangle, failed = dpotrf(gram)
        if failed or not (triangle.diagonal() > _WELL_POSED * sizes[group]).all():
            roots = model.each(_tall_root, name=name, group=group, centres=centres)
            triangle = triangular_root(np.concatenate(roots) / math.sqrt(rows), sizes[group])
            well_posed = False
        root[group, group] = triangle
    if well_posed:
        return Conditioned(root, sizes, centres, None)
    design = model.keep(_orthonormal_design, name=name, groups=groups, centres=centres, root=root)
    return Conditioned(root, sizes, centres, design)


def _fixed_sums(part: PreparedModel, name: str) -> tuple[int, Floats]:
    outcome = part.outcomes[name]
    return outcome.design.shape[1], outcome.design[outcome.layout.of(MEAN)].sum(axis=1)


def _centred(part: PreparedModel, name: str, group: slice, centres: Floats) -> Floats:
    columns = part.outcomes[name].design[group]
    return columns - centres[group, None] if centres[group].any() else columns


def _products(part: PreparedModel, name: str, group: slice, centres: Floats) -> tuple[int, Floats]:
    columns = _centred(part, name, group, centres)
    return columns.shape[1], columns @ columns.T


def _tall_root(part: PreparedModel, name: str, group: slice, centres: Floats) -> Floats:
    """Return a small matrix with the columns' products, without squaring their condition number."""
    columns = _centred(part, name, group, centres)
    roots = [
        qr(columns[:, first : first + _QR_ROWS].T, mode="raw", check_finite=False)[1]
        for first in range(0, columns.shape[1], _QR_ROWS)
    ]
    return np.concatenate(roots, dtype=np.float64)


def _orthonormal_design(
    part: PreparedModel, name: str, groups: Sequence[slice], centres: Floats, root: Floats
) -> Floats:
    design = part.outcomes[name].block.design.copy()
    for group in groups:
        kept, columns = root[group, group].diagonal() != 0, _centred(part, name, group, centres)
        inverse = dtrtri(root[group, group] + np.diag(~kept))[0] * kept
        np.matmul(inverse.T, columns, out=design[group, : columns.shape[1]])
    return design


def triangular_root(matrix: Floats, sizes: Floats) -> Floats:
    """Return R with R'R = matrix' matrix. A column that earlier ones span gets a row of zeros."""
    if len(matrix) >= matrix.shape[1]:
        root = qr(matrix, mode="raw", check_finite=False)[1]
        if (abs(root.diagonal()) > _DEPENDENT * sizes).all():
            return np.asarray(root * np.sign(root.diagonal())[:, None], dtype=np.float64)
    basis = np.zeros_like(matrix.T)
    for k, column in enumerate(matrix.T):
        for _ in range(2):
            column = column - (basis @ column) @ basis
        if (length := np.linalg.norm(column)) > _DEPENDENT * sizes[k]:
            basis[k] = column / length
    return np.triu(basis @ matrix)


def require_independent(matrix: Floats, sizes: Floats, names: Sequence[str]) -> Floats:
    """Return the triangular root of the effects' columns, and refuse one that is redundant."""
    root = triangular_root(matrix, sizes)
    for k in np.flatnonzero(root.diagonal() == 0).tolist():
        earlier = root[:k, :k]
        weights = abs(np.linalg.solve(earlier, root[:k, k])) * np.linalg.norm(earlier, axis=0)
        others = [repr(names[j]) for j in range(k) if weights[j] > 1e-6 * weights.max()]
        problem = f"is collinear with {', '.join(others)}" if others else "is 0 in every row"
        raise ValueError(
            f"the random-effect column {names[k]!r} {problem}, so it cannot be estimated; remove it"
        )
    return root
