"""Rows of new data as arrays, and their checked form."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Floats, Integers, by_row, finite, require
from ..likelihood.hazards import TimeRule
from ..likelihood.outcomes import checked_response
from ..likelihood.schema import Schema


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of one outcome as arrays, for prediction without a data frame.

    Attributes
    ----------
    x : array_like of shape (rows, p)
        In the order of the fit's coefficients; for a spline hazard, without the baseline's.
    z, inner_z : array_like of shape (rows, q), optional
        A column of ones by default.
    y : array_like, optional
        The responses, in a history. Ordinal ones are numbered from 1.
    groups, inner_groups : array_like, optional
        Without ids, all rows are of one cluster.
    offset, trials, zero_x : array_like, optional
        As in `Outcome`.
    time : array_like, optional
        For a survival outcome, the horizon, or in a history the time of the event or censoring.
        For discrete-time survival, the order of a cluster's rows.
    since : array_like, optional
        The time until which the subject is known to be free of the event.
    current : callable, optional
        For an association by current value, ``current(times, rows)`` gives the other outcome's
        `Rows` at those times, for those rows of these.
    """

    x: ArrayLike
    z: ArrayLike | None = None
    y: ArrayLike | None = None
    groups: Any = None
    inner_z: ArrayLike | None = None
    inner_groups: Any = None
    offset: ArrayLike | None = None
    trials: ArrayLike | None = None
    zero_x: ArrayLike | None = None
    time: ArrayLike | None = None
    since: ArrayLike | None = None
    current: "Callable[[Floats, Integers], Rows] | None" = None


@dataclass(eq=False, slots=True)
class Inputs:
    """All that the predictors of some rows depend on, besides the parameters.

    In the rows of a survival outcome `sizes` is the exposure. `start`, if any, makes a row with
    exposure the whole of a Weibull hazard from then to `time`.
    """

    x: Floats
    z: Floats
    y: Floats | None = None
    sizes: Floats | None = None
    offset: Floats | None = None
    zero_x: Floats | None = None
    time: Floats | None = None
    start: Floats | None = None
    current_x: Floats | None = None
    current_offset: Floats | None = None

    def take(self, rows: Integers) -> "Inputs":
        arrays = (getattr(self, name) for name in _FIELDS)
        return Inputs(*[None if array is None else array.take(rows, axis=0) for array in arrays])  # type: ignore[arg-type]


_FIELDS = [field.name for field in fields(Inputs)]


def _matrix(name: str, given: Any, rows: int | None, count: int) -> Floats:
    if given is None and rows is not None and count == 1:
        return np.ones((rows, 1))
    if given is None:
        raise ValueError(f"the rows need {name}, with {count} columns")
    array = finite(name, given)
    if array.ndim == 1:
        array = array[:, None] if count == 1 else array[None]
    if (
        array.ndim != 2
        or array.shape[1] != count
        or rows not in (None, len(array))
        or not len(array)
    ):
        raise ValueError(f"{name} has shape {array.shape}, but needs ({rows or 'rows'}, {count})")
    return array


def _design(
    schema: Schema, name: str, rows: Rows, columns: int, count: int | None = None
) -> Inputs:
    own, x = schema.outcomes[name], _matrix("x", rows.x, count, columns)
    inner = 0 if own.association else schema.inner_effects
    if own.source is not None and rows.z is not None or not inner and rows.inner_z is not None:
        raise ValueError("these rows have a z or an inner_z that the model does not use")
    z = _matrix("z", rows.z, len(x), 1 if own.association else len(schema.effects) - inner)
    if inner:
        z = np.hstack([z, _matrix("inner_z", rows.inner_z, len(x), inner)])
    if own.has_offset != (rows.offset is not None):
        raise ValueError(
            f"the model has {'an' if own.has_offset else 'no'} offset, and so must the rows"
        )
    return Inputs(
        x, z, offset=None if rows.offset is None else by_row("offset", rows.offset, len(x))
    )


def read_rows(schema: Schema, name: str, rows: Rows, response: bool) -> Inputs:
    """One row for each given. The current value of a survival outcome is left for `over_time`."""
    own = schema.outcomes[name]
    family, survival = own.family, own.family.support == "events"
    if survival and own.time_rule is None:
        raise ValueError(
            "a hazard on rows of your own making has no rule for new times; use fit_joint"
        )
    inputs = _design(schema, name, rows, len(own.x_names) - len(own.baseline_names))
    count = len(inputs.x)
    if own.zero_names or rows.zero_x is not None:
        family.check_option("zero_probability", True, "zero_x")
        inputs.zero_x = _matrix("zero_x", rows.zero_x, count, len(own.zero_names))
    if rows.time is not None:
        inputs.time = by_row("time", rows.time, count)
    if (survival or own.source is not None) and inputs.time is None:
        raise ValueError(f"the rows of {name or 'this model'} need time")
    if survival and inputs.time is not None:
        require(inputs.time >= 0, "time", inputs.time, "it cannot be negative")
    if (rows.current is None) != (own.source is None):
        raise ValueError(
            "the rows need current= if, and only if, the association is by current value"
        )
    if own.source is not None and not survival:
        add_current_value(schema, name, rows, inputs, np.arange(count))
    if response:
        if rows.y is None:
            raise ValueError("the rows of a history need y")
        y = by_row("y", rows.y, count)
        inputs.y, inputs.sizes = checked_response(family, y, rows.trials, 1.0 if survival else None)
        if own.categories:
            require(y <= own.categories, "y", y, f"there are only {own.categories} categories")
    elif rows.trials is not None:
        inputs.sizes = checked_response(family, np.zeros(count), rows.trials)[1]
    return inputs


def add_current_value(
    schema: Schema, name: str, rows: Rows, inputs: Inputs, owners: Integers
) -> None:
    source = schema.outcomes[name].source
    assert source is not None
    assert rows.current is not None
    assert inputs.time is not None
    columns = len(schema.outcomes[source].x_names)
    current = _design(schema, source, rows.current(inputs.time, owners), columns, len(owners))
    inputs.z, inputs.current_x, inputs.current_offset = current.z, current.x, current.offset


def over_time(
    subjects: Inputs, rule: TimeRule, start: Floats, closed_form: bool
) -> tuple[Inputs, Integers]:
    """Rows of the hazard from `start` to each subject's time, and at any event; and their subjects."""
    end = subjects.time
    assert end is not None
    if closed_form:
        owners, times, weights = np.arange(len(end)), end, np.ones(len(end))
    else:
        owners, times, weights = rule.points(start, end)
    y = np.zeros(len(owners))
    if subjects.y is not None and subjects.y.any():
        events = np.flatnonzero(subjects.y)
        owners, times = np.concatenate([owners, events]), np.concatenate([times, end[events]])
        y, weights = np.r_[y, np.ones(len(events))], np.r_[weights, np.zeros(len(events))]
    offset = None if subjects.offset is None else subjects.offset[owners]
    x = subjects.x.take(owners, axis=0)
    if rule.knots:
        x = np.hstack([x, rule.baseline(times)])
    inputs = Inputs(x, subjects.z.take(owners, axis=0), y, weights, offset, time=times)
    inputs.start = start[owners] if closed_form else None
    return inputs, owners
