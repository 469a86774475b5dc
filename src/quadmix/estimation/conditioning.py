"""Centre, scale and orthogonalise the design, so that a fit does not depend on its units."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dpotrf, dtrtri

from .._checks import Floats
from ..likelihood.outcomes import Outcome
from ..likelihood.schema import qualified
from ..quadrature.schemes import SPARE

_DEPENDENT = 1e-11  # the share of a column that the earlier ones leave unexplained
_WELL_POSED = 1e-2
_QR_ROWS = 1 << 16


@dataclass(frozen=True, eq=False)
class Conditioned:
    """`root` takes an outcome's coefficients to those of orthonormal columns, of mean square 1.

    `table` holds those columns, unless the outcome's own are good enough to compute with.
    `sizes` is the root mean square of each of its own.
    """

    root: Floats
    sizes: Floats
    table: Floats | None


def condition(outcome: Outcome) -> Conditioned:
    design, places = outcome.design, outcome.places
    root, sizes = np.eye(len(design)), np.ones(len(design))
    estimated = outcome.spans[1] - sum(place < outcome.spans[1] for place in places["unit"])
    groups = [range(estimated), range(len(design) - len(places["zero"]), len(design))]
    centres = np.zeros(len(design))
    if outcome.schema.categories:  # the thresholds are its intercept, and take the means of x
        groups = [range(max(places["z"]) + 1), range(max(places["z"]) + 1, estimated)]
        centres[places["x"]] = design[places["x"]].mean(axis=1)
        root[places["thresholds"]] -= centres

    inverses, well_posed = [], True
    for group in (slice(group.start, group.stop) for group in groups if group):
        columns = design[group] - centres[group, None] if centres[group].any() else design[group]
        gram = columns @ columns.T / columns.shape[1]
        sizes[group] = np.sqrt(gram.diagonal() + centres[group] ** 2)
        triangle, failed = dpotrf(gram)
        if failed or not (triangle.diagonal() > _WELL_POSED * sizes[group]).all():
            triangle, well_posed = triangular_root(_tall_root(columns), sizes[group]), False
        root[group, group] = triangle
        inverses.append((group, columns, triangle))
    if well_posed:
        return Conditioned(root, sizes, None)

    table = outcome.table.copy()
    for group, columns, triangle in inverses:
        kept = triangle.diagonal() != 0
        inverse = dtrtri(triangle + np.diag(~kept))[0] * kept
        np.matmul(inverse.T, columns, out=table[len(table) - len(design) :][group, :-SPARE])
    return Conditioned(root, sizes, table)


def _tall_root(columns: Floats) -> Floats:
    """A small matrix with the columns' mean products, without squaring their condition number."""
    rows = columns.shape[1]
    parts = [
        qr(columns[:, first : first + _QR_ROWS].T, mode="raw", check_finite=False)[1]
        for first in range(0, rows, _QR_ROWS)
    ]
    return np.concatenate(parts, dtype=np.float64) / math.sqrt(rows)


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


def require_independent(
    matrix: Floats, sizes: Floats, names: Sequence[str], what: str, constant: bool = False
) -> Floats:
    """The triangular root of some columns, or an error that names one that is redundant."""
    root = triangular_root(matrix, sizes)
    for k in np.flatnonzero(root.diagonal() == 0).tolist():
        earlier = root[:k, :k]
        weights = abs(np.linalg.solve(earlier, root[:k, k])) * np.linalg.norm(earlier, axis=0)
        others = [repr(names[j]) for j in range(k) if weights[j] > 1e-6 * weights.max()]
        others += ["the thresholds, which act as an intercept"] * constant
        problem = f"is collinear with {', '.join(others)}" if others else "is 0 in every row"
        raise ValueError(
            f"the {what} column {names[k]!r} {problem}, so it cannot be estimated; remove it"
        )
    return root


def check_fixed_effects(
    name: str, outcome: Outcome, conditioned: Conditioned, held: Collection[str]
) -> None:
    own = outcome.schema
    for role, labels, pattern in (("x", own.x_names, "{}"), ("zero", own.zero_names, "zero[{}]")):
        names = [qualified(name, pattern.format(label)) for label in labels]
        free = [k for k, each in enumerate(names) if each not in held]
        if places := [outcome.places[role][k] for k in free]:
            rows = conditioned.root[: outcome.spans[1]] if role == "x" else conditioned.root
            require_independent(
                rows[:, places],
                conditioned.sizes[places],
                [names[k] for k in free],
                "fixed-effect",
                constant=bool(own.categories),
            )
