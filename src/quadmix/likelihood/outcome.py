"""This module defines `Outcome`, in which users give the rows of one response as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Floats, Immutable, by_row, columns, one_of, require
from .._limits import MAX_EFFECTS
from ..data.rows import MEAN, OutcomeData, Predictor, given_ids, not_negative
from ..families import Family, find_family
from ..spec.associations import CURRENT_VALUE, Association, CurrentValueAssociation, Loadings
from ..spec.model import OutcomeSpec, PredictorSpec
from ..spec.time_rules import TimeRule
from .design import PreparedOutcome

INNER_SUFFIX = " | inner"


@dataclass(frozen=True, eq=False)
class CurrentValue:
    """This holds the fixed part of another outcome's linear predictor, at the rows of this one.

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
    """An Outcome holds the rows of one response, with ``eta = offset + x . coef + z . b``.

    Here b are the effects of the row's cluster. The arrays are copied. Rows may come in any order.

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

    prepared: PreparedOutcome
    z_names: tuple[str, ...]
    z_counts: tuple[int, ...]  # This has the number of columns of z for each grouping.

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
    ) -> None:
        law = find_family(family, link)
        response, counts = law.checked_response(y, trials)
        law, rows = law.with_categories(response, categories), len(response)
        data = OutcomeData({}, response, counts, groups=given_ids(groups, inner_groups))
        _add_times(law, data, time, exposure)
        data.weights = None if weights is None else not_negative("weights", weights, rows)

        random = [_random_columns(z, rows, association)]
        if inner_z is not None and (inner_groups is None or association == "loadings"):
            raise ValueError("inner_z needs inner_groups, and does not go with loadings")
        if inner_groups is not None:
            default = np.ones((rows, int(association != "loadings")))
            random.append(default if inner_z is None else columns("inner_z", inner_z, rows))
            if z_names is None:
                inner_names = [k + INNER_SUFFIX for k in _names("z", None, inner_z, random[1])]
                z_names = [*_names("z", None, z, random[0]), *inner_names]
        effects = np.hstack(random) if random[1:] else random[0]

        fixed = np.empty((rows, 0)) if x is None else columns("x", x, rows)
        data.predictors[MEAN] = Predictor(fixed, effects, _optional("offset", offset, rows))
        specs = {MEAN: PredictorSpec(_names("x", x_names, x, fixed), offset is not None)}
        if zero_x is not None:
            law.check_option("zero_probability", zero_x, "zero_x")
        if law.takes("zero_probability"):
            zero = np.ones((rows, 1)) if zero_x is None else columns("zero_x", zero_x, rows)
            data.predictors["zero"] = Predictor(zero)
            specs["zero"] = PredictorSpec(_names("zero", zero_names, zero_x, zero))
        elif zero_names is not None:
            law.check_option("zero_probability", zero_names, "zero_names")

        associations: tuple[Association, ...] = (Loadings(),) if association else ()
        if isinstance(association, CurrentValue):
            associations = (CurrentValueAssociation(association.outcome),)
            known = _optional("its offset", association.offset, rows)
            its_x = columns("its x", association.x, rows)
            data.predictors[CURRENT_VALUE] = Predictor(its_x, effects, known)
        by_subject = exposure is None or CURRENT_VALUE in data.predictors
        rule = TimeRule() if time is not None and by_subject else None
        self._set(
            prepared=PreparedOutcome(
                OutcomeSpec(law, specs, associations, rule, weights is not None), data
            ),
            z_names=_names("z", z_names, z, effects),
            z_counts=tuple(each.shape[1] for each in random),
        )

    def __repr__(self) -> str:
        family, clusters = self.prepared.spec.family, self.prepared.clusters
        return (
            f"<Outcome: {family.name} ({family.link}), {clusters.offsets[-1]:,} rows "
            f"in {len(clusters.labels):,} clusters>"
        )


def _optional(name: str, given: ArrayLike | None, rows: int) -> Floats | None:
    return None if given is None else by_row(name, given, rows)


def _add_times(family: Family, data: OutcomeData, time: Any, exposure: Any) -> None:
    family.check_option("time", time)
    if time is None:  # With times, exposures are optional.
        family.check_option("exposure", exposure)
    if exposure is not None:
        data.exposure = not_negative("exposure", exposure, len(data), "it cannot be negative")
    if time is not None:
        data.time = by_row("time", time, len(data))
        unused = exposure is not None and (data.y == 0) & (data.exposure == 0)
        require((data.time > 0) | unused, "time", data.time, "a Weibull time must be positive")
        data.time = np.where(unused, 1.0, data.time)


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


def _names(
    argument: str, stated: Sequence[str] | None, given: Any, matrix: Floats
) -> tuple[str, ...]:
    if stated is None:
        stated = getattr(given, "columns", None)
    if stated is None:
        names = [f"{argument}{k + 1}" for k in range(matrix.shape[1])]
        ones = (k for k, column in enumerate(matrix.T) if column[0] == 1 and (column == 1).all())
        if (intercept := next(ones, None)) is not None:
            names[intercept] = "Intercept"
        return tuple(names)
    names = [str(name) for name in stated]
    if isinstance(stated, str) or not len(set(names)) == len(names) == matrix.shape[1]:
        raise ValueError(
            f"{argument}_names must be {matrix.shape[1]} different names, one for each column, not "
            f"{names!r:.200}"
        )
    return tuple(names)
