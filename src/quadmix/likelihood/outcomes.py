"""One outcome's rows, checked and laid out for the engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import (
    Floats,
    Immutable,
    by_row,
    columns,
    finite,
    one_of,
    read_only,
    require,
    whole_number,
)
from .._limits import MAX_CATEGORIES, MAX_EFFECTS
from ..quadrature.schemes import SPARE
from .families import Family, find_family, require_counts
from .groups import Clusters, find_clusters

FAR = 1e50  # stands for an infinite threshold or logit, and can be squared and cubed


class Outcome(Immutable):
    """The rows of one response: ``eta = offset + x . coef + z . b``, with b the cluster's effects.

    The arrays are copied. Rows may come in any order.

    Parameters
    ----------
    y : array_like of shape (rows,)
    x : array_like of shape (rows, p), or None
        The columns of the fixed effects. No intercept is added.
    z : array_like of shape (rows, q), or None
        The columns of the random effects; None is a column of ones.
    groups : array_like of shape (rows,)
        The cluster of each row: integers, text, dates or tuples.
    family : str
    link : str, optional
        The family's first link by default.
    trials : int or array_like, optional
        For the binomial family.
    offset : float or array_like, optional
    zero_x : array_like of shape (rows, r), optional
        For the zero-inflated families, the columns of the logit of the zero probability. A column
        of ones by default.
    categories : int, optional
        For the ordinal family; the largest y by default.
    association : {None, "loadings"}
        With "loadings" the effects enter as ``z * (loadings . b)``, and z has one column.
    x_names, z_names, zero_names : sequence of str, optional
        By default a data frame's column names; otherwise "Intercept" for a column of ones, and
        "x1", "z1" and so on by position.
    """

    family: Family
    association: str | None
    categories: int | None
    x_names: tuple[str, ...]
    z_names: tuple[str, ...]
    zero_names: tuple[str, ...]
    rows: int
    clusters: Clusters
    # The table has one array for y, one for any trials, then the design columns of each of the
    # engine's three predictors in turn; `spans` and `places` count from the first of those.
    table: Floats
    spans: tuple[int, ...]
    places: dict[str, list[int]]

    def __init__(
        self,
        y: ArrayLike,
        x: ArrayLike | None,
        z: ArrayLike | None,
        groups: Any,
        *,
        family: str,
        link: str | None = None,
        trials: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        zero_x: ArrayLike | None = None,
        categories: int | None = None,
        association: str | None = None,
        x_names: Sequence[str] | None = None,
        z_names: Sequence[str] | None = None,
        zero_names: Sequence[str] | None = None,
    ) -> None:
        kind = find_family(family, link)
        response, sizes = _response(kind, y, trials)
        rows = len(response)
        fixed = np.empty((rows, 0)) if x is None else columns("x", x, rows)
        random = np.ones((rows, 1)) if z is None else columns("z", z, rows)
        if association is not None:
            one_of("association", association, ["loadings"])
        most = 1 if association else MAX_EFFECTS
        if not 1 <= random.shape[1] <= most:
            raise ValueError(
                f"z has {random.shape[1]} columns, but needs at least 1, and the limit is {most}"
                + (" with association='loadings'" if association else " effects")
            )
        zero = np.empty((rows, 0))
        if zero_x is not None:
            kind.check_option("zero_probability", zero_x, "zero_x")
            zero = columns("zero_x", zero_x, rows)
        elif "zero_probability" in kind.options:
            zero = np.ones((rows, 1))
        categories = _categories(kind, response, categories)

        design = _Design()
        design.add("z", 0, list(random.T))
        design.add("x", 0, list(fixed.T), reuse="z")
        design.add("unit", 0, [] if offset is None else [by_row("offset", offset, rows)])
        design.add("dispersion", 1, [np.ones(rows)] if kind.dispersion_name else [])
        for predictor, sign in ((1, 1), (2, -1)) if categories else ():
            bound = response - (predictor - 1)  # the number of the row's upper or lower threshold
            design.add("thresholds", predictor, [bound == k for k in range(1, categories or 0)])
            design.add("unit", predictor, [sign * FAR * np.isin(bound, (0, categories or 0))])
        design.add("zero", 2, list(zero.T))

        clusters = find_clusters(groups, rows)
        arrays = [response, *([] if sizes is None else [sizes]), *design.arrays]
        table = np.empty((len(arrays), rows + SPARE))
        table[:, rows:] = 0
        for target, source in zip(table[:, :rows], arrays, strict=True):
            target[:] = source if clusters.order is None else source[clusters.order]
        self._set(
            family=kind,
            association=association,
            categories=categories,
            x_names=_names("x", x_names, x, fixed),
            z_names=_names("z", z_names, z, random),
            zero_names=_names("zero", zero_names, zero_x, zero),
            rows=rows,
            clusters=clusters,
            table=read_only(table),
            spans=tuple(design.spans),
            places=design.places,
        )

    def __repr__(self) -> str:
        return (
            f"<Outcome: {self.family.name} ({self.family.link}), {self.rows:,} rows in "
            f"{len(self.clusters.labels):,} clusters>"
        )

    @property
    def y(self) -> Floats:
        """The responses, sorted by cluster."""
        return self.table[0, : self.rows]

    @property
    def trials(self) -> Floats | None:
        return self.table[1, : self.rows] if "trials" in self.family.options else None

    @property
    def design(self) -> Floats:
        """The design columns of the table, as an array (columns, rows)."""
        return self.table[len(self.table) - self.spans[-1] :, : self.rows]


class _Design:
    """Design columns by role, added one predictor after another."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.spans = [0, 0, 0, 0]
        self.places: dict[str, list[int]] = {}

    def add(self, role: str, predictor: int, arrays: list[Any], reuse: str = "") -> None:
        """A column equal to one of the role `reuse` is stored, and summed over, only once."""
        places = self.places.setdefault(role, [])
        for array in arrays:
            for place in self.places.get(reuse, ()):
                other = self.arrays[place]
                if array[-1] == other[-1] and np.array_equal(array, other):
                    break
            else:
                place = len(self.arrays)
                self.arrays.append(array)
            places.append(place)
        self.spans[predictor + 1 :] = [len(self.arrays)] * (3 - predictor)


def _response(
    family: Family, y: ArrayLike, trials: ArrayLike | None
) -> tuple[Floats, Floats | None]:
    response = finite("y", y)
    if response.size == 0 or response.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"y has shape {response.shape}, but must be a vector with at least one row"
        )
    response = response.reshape(-1)
    family.check_option("trials", trials)
    sizes = None if trials is None else by_row("trials", trials, len(response))
    if sizes is not None:
        require_counts("trials", sizes, 0, "it must be a whole number from 0 to 2^53")
    family.check_support(response, sizes)
    return response, sizes


def _categories(family: Family, y: Floats, stated: int | None) -> int | None:
    if stated is not None:
        family.check_option("thresholds", stated, "categories")
    elif "thresholds" not in family.options:
        return None
    count = int(y.max()) if stated is None else stated
    if whole_number("the number of categories", count, MAX_CATEGORIES) < 2:
        raise ValueError("an ordinal response needs at least 2 categories")
    require(y <= count, "y", y, f"there are only {count} categories ({count - 1} thresholds)")
    return count


def _names(role: str, stated: Sequence[str] | None, given: Any, matrix: Floats) -> tuple[str, ...]:
    if stated is None:
        stated = getattr(given, "columns", None)
    if stated is None:
        names = [f"{role}{k + 1}" for k in range(matrix.shape[1])]
        ones = (k for k, column in enumerate(matrix.T) if column[0] == 1 and (column == 1).all())
        if (intercept := next(ones, None)) is not None:
            names[intercept] = "Intercept"
        return tuple(names)
    names = [str(name) for name in stated]
    if isinstance(stated, str) or not len(set(names)) == len(names) == matrix.shape[1]:
        raise ValueError(
            f"{role}_names must be {matrix.shape[1]} different names, one for each column, not "
            f"{names!r:.200}"
        )
    return tuple(names)
