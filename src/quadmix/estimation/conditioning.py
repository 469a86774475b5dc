"""Centre, scale and orthogonalise the design, so that a fit does not depend on its units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dpotrf, dtrtri

from .._checks import Floats
from ..likelihood.likelihood import Likelihood
from ..quadrature.schemes import SPARE
from .samples import Kept, Sample

_DEPENDENT = 1e-11  # the share of a column that the earlier ones leave unexplained
_WELL_POSED = 1e-2
_QR_ROWS = 1 << 16


@dataclass(frozen=True, eq=False)
class Conditioned:
    """`root` takes an outcome's coefficients to those of orthonormal columns, of mean square 1.

    `table` holds those columns for each part, unless the outcome's own are good enough to compute
    with. `sizes` is the root mean square of each of its own, and `centres` what was taken off.
    """

    root: Floats
    sizes: Floats
    centres: Floats
    table: Kept | None


def condition(sample: Sample, name: str) -> Conditioned:
    outcome = sample.layout.outcomes[name]
    places, count = outcome.places, outcome.spans[-1]
    root, sizes, centres = np.eye(count), np.ones(count), np.zeros(count)
    estimated = outcome.spans[1] - sum(place < outcome.spans[1] for place in places["unit"])
    spans = [range(estimated), range(count - len(places["zero"]), count)]
    if outcome.schema.categories:  # the thresholds are its intercept, and take the means of x
        spans = [range(max(places["z"]) + 1), range(max(places["z"]) + 1, estimated)]
        rows, sums = sample.total(_fixed_sums, name=name)
        centres[places["x"]] = sums / rows
        root[places["thresholds"]] -= centres

    groups, well_posed = [slice(span.start, span.stop) for span in spans if span], True
    for group in groups:
        rows, products = sample.total(_products, name=name, group=group, centres=centres)
        gram = products / rows
        sizes[group] = np.sqrt(gram.diagonal() + centres[group] ** 2)
        triangle, failed = dpotrf(gram)
        if failed or not (triangle.diagonal() > _WELL_POSED * sizes[group]).all():
            roots = sample.each(_tall_root, name=name, group=group, centres=centres)
            triangle = triangular_root(np.concatenate(roots) / math.sqrt(rows), sizes[group])
            well_posed = False
        root[group, group] = triangle
    if well_posed:
        return Conditioned(root, sizes, centres, None)
    table = sample.keep(_orthonormal_table, name=name, groups=groups, centres=centres, root=root)
    return Conditioned(root, sizes, centres, table)


def _fixed_sums(part: Likelihood, name: str) -> tuple[int, Floats]:
    outcome = part._layout.outcomes[name]
    return len(outcome.y), outcome.design[outcome.places["x"]].sum(axis=1)


def _centred(part: Likelihood, name: str, group: slice, centres: Floats) -> Floats:
    columns = part._layout.outcomes[name].design[group]
    return columns - centres[group, None] if centres[group].any() else columns


def _products(part: Likelihood, name: str, group: slice, centres: Floats) -> tuple[int, Floats]:
    columns = _centred(part, name, group, centres)
    return columns.shape[1], columns @ columns.T


def _tall_root(part: Likelihood, name: str, group: slice, centres: Floats) -> Floats:
    """A small matrix with the columns' products, without squaring their condition number."""
    columns = _centred(part, name, group, centres)
    roots = [
        qr(columns[:, first : first + _QR_ROWS].T, mode="raw", check_finite=False)[1]
        for first in range(0, columns.shape[1], _QR_ROWS)
    ]
    return np.concatenate(roots, dtype=np.float64)


def _orthonormal_table(
    part: Likelihood, name: str, groups: Sequence[slice], centres: Floats, root: Floats
) -> Floats:
    table = part._layout.outcomes[name].table.copy()
    for group in groups:
        kept = root[group, group].diagonal() != 0
        inverse = dtrtri(root[group, group] + np.diag(~kept))[0] * kept
        target = table[len(table) - len(root) :][group, :-SPARE]
        np.matmul(inverse.T, _centred(part, name, group, centres), out=target)
    return table


def triangular_root(matrix: Floats, sizes: Floats) -> Floats:
    """R with R'R = matrix' matrix. A column that the earlier ones span has a row of zeros."""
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
    """The triangular root of the effects' columns, or an error that names one that is redundant."""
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
