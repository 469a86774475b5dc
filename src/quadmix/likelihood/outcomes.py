"""One outcome's rows, checked and laid out for the engine."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import (
    Floats,
    Immutable,
    Integers,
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
from .families import Family, Hazard, checked_counts, find_family
from .groups import Clusters, find_clusters, find_nested_clusters
from .hazards import TimeRule
from .integrator import Block
from .schema import OutcomeSchema

FAR = 1e50  # stands for an infinite threshold or logit, and can be squared and cubed


@dataclass(frozen=True, eq=False)
class CurrentValue:
    """The fixed part of another outcome's linear predictor, at the rows of this one.

    Attributes
    ----------
    outcome : str
        Its name in the model.
    x : array_like of shape (rows, p)
        Its fixed-effect columns.
    offset : array_like of shape (rows,), optional
    """

    outcome: str
    x: ArrayLike
    offset: ArrayLike | None = None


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
    weights : array_like of shape (rows,), optional
        Row weights: a Gaussian row has the variance ``sigma^2 / weight``, and any other row's log
        density is multiplied by its weight. `Model` takes weights for whole clusters.
    zero_x : array_like of shape (rows, r), optional
        For the zero-inflated families, the columns of the logit of the zero probability. A column
        of ones by default.
    categories : int, optional
        For the ordinal family; the largest y by default.
    time, exposure : array_like, optional
        For the weibull family, y is 1 for an event at `time` and 0 for censoring. With `exposure`,
        and in the hazard family, a row adds ``y * log(hazard) - exposure * hazard`` instead.
    association : "loadings" or CurrentValue, optional
        With "loadings" the effects enter as ``z * (loadings . b)``, and z has one column. With a
        `CurrentValue` they enter as alpha times the other outcome's linear predictor, and z has
        that outcome's columns.
    inner_groups : array_like of shape (rows,), optional
        Clusters nested in those of `groups`. An id that recurs in two of those names two clusters.
    inner_z : array_like of shape (rows, q), optional
        The columns of their effects, which come after those of z; a column of ones by default.
    x_names, z_names, zero_names : sequence of str, optional
        By default a data frame's column names; otherwise "Intercept" for a column of ones, and
        "x1", "z1" and so on by position. `z_names` covers any inner effects too.
    """

    schema: OutcomeSchema
    z_names: tuple[str, ...]
    inner_effects: int
    nested: bool
    rows: int
    clusters: Clusters
    # The table has one array for y, one for any trials or exposure, one for any multipliers of the
    # log densities, then the design columns of each of the engine's three predictors; `spans` and
    # `places` count from the first of those.
    table: Floats
    spans: tuple[int, ...]
    places: dict[str, list[int]]
    has_sizes: bool
    weights: Floats | None  # in the table's order
    subjects: "Outcome | None" = None  # the rows as given, if the table has rows over time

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
        weights: ArrayLike | None = None,
        zero_x: ArrayLike | None = None,
        categories: int | None = None,
        time: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        association: str | CurrentValue | None = None,
        inner_groups: Any = None,
        inner_z: ArrayLike | None = None,
        x_names: Sequence[str] | None = None,
        z_names: Sequence[str] | None = None,
        zero_names: Sequence[str] | None = None,
        _identities: Sequence[Hashable] | None = None,
    ) -> None:
        kind = find_family(family, link)
        response, sizes = checked_response(kind, y, trials, exposure)
        rows = len(response)
        fixed = np.empty((rows, 0)) if x is None else columns("x", x, rows)
        random, inner = _random_columns(z, rows, association), np.empty((rows, 0))
        if inner_z is not None and (inner_groups is None or association == "loadings"):
            raise ValueError("inner_z needs inner_groups, and does not go with loadings")
        if inner_groups is not None and association != "loadings":
            inner = np.ones((rows, 1)) if inner_z is None else columns("inner_z", inner_z, rows)
        if z_names is None and inner.size:
            z_names = [
                *_names("z", None, z, random),
                *(f"{name} | inner" for name in _names("z", None, inner_z, inner)),
            ]
        zero = np.empty((rows, 0))
        if zero_x is not None:
            kind.check_option("zero_probability", zero_x, "zero_x")
            zero = columns("zero_x", zero_x, rows)
        elif "zero_probability" in kind.options:
            zero = np.ones((rows, 1))
        categories = _categories(kind, response, categories)
        kind.check_option("time", time)

        design = _Design(_identities)
        design.add("z", 0, list(random.T))
        design.add("z", 0, list(inner.T), reuse=("z",))
        # A fit may have to move the mean of an ordinal x into the thresholds, but not that of z.
        design.add("x", 0, list(fixed.T), reuse=() if categories else ("z",))
        if isinstance(association, CurrentValue):
            design.add("current x", 0, list(columns("its x", association.x, rows).T), reuse=("z",))
            if association.offset is not None:
                design.add("current offset", 0, [by_row("its offset", association.offset, rows)])
        known = [] if offset is None else [by_row("offset", offset, rows)]
        if time is not None:
            log_time = _log_time(by_row("time", time, rows), response, sizes)
            design.add("shape", 0, [log_time])
            design.add("log shape", 0, [np.ones(rows)], reuse=("z", "x") * (sizes is not None))
            known.append(-log_time)
        design.add("unit", 0, known)
        if kind.dispersion_name and time is None:
            design.add("dispersion", 1, [np.ones(rows)])
        by_weight = None if weights is None else checked_weights(weights, rows)
        multipliers, log_scales = kind.weighted(by_weight)
        if log_scales is not None:
            design.add("unit", 1, [log_scales])
        for predictor, sign in ((1, 1), (2, -1)) if categories else ():
            bound = response - (predictor - 1)  # the number of the row's upper or lower threshold
            design.add("thresholds", predictor, [bound == k for k in range(1, categories or 0)])
            design.add("unit", predictor, [sign * FAR * np.isin(bound, (0, categories or 0))])
        design.add("zero", 2, list(zero.T))

        if inner_groups is None:
            clusters = find_clusters(groups, rows)
        else:
            clusters = find_nested_clusters(groups, inner_groups, rows)
        if time is not None and sizes is None:
            table, clusters = _weibull_table(response, multipliers, design, clusters)
        else:
            table = _table([response, sizes, multipliers, *design.arrays], clusters.order)
        if by_weight is not None:
            by_weight = by_weight.copy() if clusters.order is None else by_weight[clusters.order]
        current = association.outcome if isinstance(association, CurrentValue) else None
        self._set(
            schema=OutcomeSchema(
                kind,
                _names("x", x_names, x, fixed),
                _names("zero", zero_names, zero_x, zero),
                categories,
                "current_value" if current is not None else "loadings" if association else None,
                current,
                offset is not None,
                TimeRule() if time is not None and (sizes is None or current) else None,
                weights is not None,
            ),
            z_names=_names("z", z_names, z, np.hstack([random, inner]) if inner.size else random),
            inner_effects=inner.shape[1],
            nested=inner_groups is not None,
            rows=rows,
            clusters=clusters,
            table=read_only(table),
            spans=tuple(design.spans),
            places=design.places,
            has_sizes=sizes is not None or time is not None,
            weights=by_weight,
        )

    def __repr__(self) -> str:
        return (
            f"<Outcome: {self.schema.family.name} ({self.schema.family.link}), {self.rows:,} rows "
            f"in {len(self.clusters.labels):,} clusters>"
        )

    def _with_time_rule(self, rule: TimeRule, subjects: "Outcome") -> "Outcome":
        """Note by which rule the rows of a hazard were made, so that a fit can make more."""
        self._set(schema=replace(self.schema, time_rule=rule), subjects=subjects)
        return self

    def _without_rows(self) -> "Outcome":
        """Only where the columns are, for a process that does not hold them."""
        outline = copy.copy(self)
        for name in ("rows", "clusters", "table", "weights"):
            del vars(outline)[name]
        return outline

    def _block(self, starts: Integers) -> Block:
        """For the engine, with the starts of a model's clusters."""
        multiplied = len(self.table) - self.spans[-1] > 1 + self.has_sizes
        kernel = self.schema.family.kernel
        return Block(kernel, self.table, starts, self.has_sizes, self.spans, multiplied)

    @property
    def y(self) -> Floats:
        """The responses in the table, which is sorted by cluster."""
        return self.table[0, :-SPARE]

    @property
    def sizes(self) -> Floats | None:
        """The trials or the exposures in the table, if it has any."""
        return self.table[1, :-SPARE] if self.has_sizes else None

    @property
    def design(self) -> Floats:
        """The design columns of the table, as an array (columns, rows)."""
        return self.table[len(self.table) - self.spans[-1] :, :-SPARE]


class _Design:
    """Design columns by role, added one predictor after another.

    `identities` say what the columns of z, inner_z and x are made of. If given, they decide which
    are equal, so that every part of a sample has one layout whatever its rows.
    """

    def __init__(self, identities: Sequence[Hashable] | None) -> None:
        self.coming = None if identities is None else iter(identities)
        self.identities: list[Hashable] = []
        self.arrays: list[Any] = []
        self.spans = [0, 0, 0, 0]
        self.places: dict[str, list[int]] = {}

    def add(self, role: str, predictor: int, arrays: list[Any], reuse: Sequence[str] = ()) -> None:
        """A column equal to one with a role in `reuse` is stored, and summed over, only once."""
        places = self.places.setdefault(role, [])
        for array in arrays:
            identity = None if self.coming is None else next(self.coming, object())
            for place in (place for other in reuse for place in self.places[other]):
                if self._holds(place, array, identity):
                    break
            else:
                place = len(self.arrays)
                self.arrays.append(array)
                self.identities.append(identity)
            places.append(place)
        self.spans[predictor + 1 :] = [len(self.arrays)] * (3 - predictor)

    def _holds(self, place: int, array: Any, identity: Hashable) -> bool:
        if identity is not None:
            return identity == self.identities[place]
        other = self.arrays[place]
        return bool(array[-1] == other[-1]) and np.array_equal(array, other)


def _table(arrays: list[Any], order: Integers | None) -> Floats:
    arrays = [array for array in arrays if array is not None]
    table = np.empty((len(arrays), len(arrays[0] if order is None else order) + SPARE))
    table[:, -SPARE:] = 0
    for target, source in zip(table[:, :-SPARE], arrays, strict=True):
        target[:] = source if order is None else source[order]
    return table


def _weibull_table(
    events: Floats, multipliers: Floats | None, design: _Design, clusters: Clusters
) -> tuple[Floats, Clusters]:
    """Each row twice: for the log hazard at its event, and for its whole cumulative hazard.

    That is time^shape * exp(eta), so the second copy lacks the factor shape / time.
    """
    order = np.repeat(np.arange(len(events)) if clusters.order is None else clusters.order, 2)
    table = _table([events, np.ones(len(events)), multipliers, *design.arrays], order)
    table[1, ::2] = table[0, 1::2] = 0
    first = len(table) - len(design.arrays)
    table[[first + design.places[role][-1] for role in ("log shape", "unit")], 1::2] = 0
    return table, Clusters(clusters.labels, order, 2 * clusters.starts)


def checked_response(
    family: Family, y: ArrayLike, trials: ArrayLike | None, exposure: ArrayLike | None = None
) -> tuple[Floats, Floats | None]:
    """The responses, and their trials or exposures."""
    response = finite("y", y)
    if response.size == 0 or response.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"y has shape {response.shape}, but must be a vector with at least one row"
        )
    response, sizes = response.reshape(-1), None
    family.check_option("trials", trials)
    if not (isinstance(family, Hazard) and "time" in family.options):
        family.check_option("exposure", exposure)
    if trials is not None:
        sizes = checked_counts("trials", by_row("trials", trials, len(response)))
    if exposure is not None:
        sizes = by_row("exposure", exposure, len(response))
        require(sizes >= 0, "exposure", sizes, "it cannot be negative")
    return family.checked(response, sizes), sizes


def checked_weights(weights: ArrayLike, rows: int) -> Floats:
    checked = by_row("weights", weights, rows)
    require(checked >= 0, "weights", checked, "none may be negative")
    return checked


def _random_columns(z: ArrayLike | None, rows: int, association: Any) -> Floats:
    random = np.ones((rows, 1)) if z is None else columns("z", z, rows)
    if isinstance(association, str):
        one_of("association, unless it is a CurrentValue,", association, ["loadings"])
        if random.shape[1] != 1:
            raise ValueError("with association='loadings', z must be None or one column")
    elif not (association is None or isinstance(association, CurrentValue)):
        raise TypeError("association must be None, 'loadings' or a quadmix.CurrentValue")
    if not 1 <= random.shape[1] <= MAX_EFFECTS:
        raise ValueError(
            f"z has {random.shape[1]} columns, but needs at least 1, and the limit is "
            f"{MAX_EFFECTS} effects"
        )
    return random


def _log_time(time: Floats, events: Floats, exposure: Floats | None) -> Floats:
    used = True if exposure is None else (events > 0) | (exposure > 0)
    require((time > 0) | np.logical_not(used), "time", time, "a Weibull time must be positive")
    return np.log(np.where(used, time, 1.0))


def _categories(family: Family, y: Floats, stated: int | None) -> int | None:
    if stated is not None:
        family.check_option("thresholds", stated, "categories")
    elif "thresholds" not in family.options:
        return None
    count = int(y.max()) if stated is None else stated
    if whole_number("the number of categories", count, MAX_CATEGORIES) < 2:
        raise ValueError("an ordinal response needs at least 2 categories")
    require(y <= count, "y", y, f"there are only {count} categories ({count - 1} thresholds)")
    return int(count)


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
