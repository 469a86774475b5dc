"""Rows of new data as arrays, and their checked form."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Floats, Integers, by_row, finite, require
from ..likelihood.hazards import TimeRule
from ..likelihood.outcomes import checked_response, checked_weights
from ..likelihood.schema import OutcomeSchema, Schema

Current = Callable[[Floats, Integers], "Rows"]


@dataclass(eq=False, slots=True)
class Rows:
    """Rows of one outcome as arrays, for prediction without a data frame.

    Attributes
    ----------
    x : array_like of shape (rows, p)
        In the order of the fit's coefficients, with any aliased columns in their places; for a
        spline hazard, without the baseline's.
    z, inner_z : array_like of shape (rows, q), optional
        A column of ones by default.
    y : array_like, optional
        The responses, in a history. Ordinal ones are numbered from 1.
    groups, inner_groups : array_like, optional
        Without ids, the new rows and the history are all of one cluster.
    offset, trials, zero_x : array_like, optional
        As in `Outcome`.
    time : array_like, optional
        For a survival outcome, the horizon, or in a history the time of the event or censoring.
        For discrete-time survival, the order of a cluster's rows.
    since : array_like, optional
        The time until which the subject is known to be free of the event, if its own row is not
        in the history.
    current : callable, optional
        For an association by current value, ``current(times, rows)`` gives the other outcome's
        `Rows` at those times, for those rows of these.
    breaks : array_like of shape (rows, k), optional
        For a survival outcome, all the times at which each row's `current` jumps or bends, with
        zeros as padding. Without them `current` is searched for such times, unless the formula
        shows that there are none; ``()`` says the same.
    weights : array_like, optional
        If the model has row weights: in a history, and to draw Gaussian responses.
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
    current: "Current | None" = None
    breaks: ArrayLike | None = None
    weights: ArrayLike | None = None


@dataclass(eq=False, slots=True)
class Inputs:
    """All that the predictors of some rows depend on, besides the parameters.

    A survival outcome's subject is at risk from `start`, or else 0, to `time`. In the rows that
    `over_time` makes of it `sizes` is the exposure, and only a closed form keeps `start`.
    `breaks` has a row of times for each subject, at which its integral over time is split.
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
    breaks: Floats | None = None
    weights: Floats | None = None

    def take(self, rows: Integers) -> "Inputs":
        taken: list[Any] = [a if a is None else _take(a, rows) for a in _arrays_of(self)]
        return Inputs(*taken)


_arrays_of = attrgetter(*(field.name for field in fields(Inputs)))


def _take(array: Floats, rows: Integers) -> Floats:
    # take is several times the faster, but would first copy the whole of a column-major matrix.
    return array.take(rows, axis=0) if array.flags.c_contiguous else array[rows]


def _matrix(name: str, given: Any, rows: int | None, count: int) -> Floats:
    if given is None:
        if rows is None or count != 1:
            raise ValueError(f"the rows need {name}, with {count} columns")
        return np.ones((rows, 1))
    array = finite(name, given)
    if array.ndim == 1:
        array = array[:, None] if count == 1 else array[None]
    if array.ndim != 2 or array.shape != (rows or len(array) or 1, count):
        raise ValueError(f"{name} has shape {array.shape}, but needs ({rows or 'rows'}, {count})")
    return array


def _design(schema: Schema, own: OutcomeSchema, rows: Rows, count: int | None = None) -> Inputs:
    x = _matrix("x", rows.x, count, len(own.x_names) - len(own.baseline_names))
    inner = 0 if own.association else schema.inner_effects
    outer = 1 if own.association else len(schema.effects) - inner
    if own.source is not None and rows.z is not None:
        raise ValueError("these rows get their z through current=; leave it out")
    z = x if rows.z is x and x.shape[1] == outer else _matrix("z", rows.z, len(x), outer)
    if inner:
        z = np.hstack([z, _matrix("inner_z", rows.inner_z, len(x), inner)])
    elif rows.inner_z is not None:
        raise ValueError("this outcome has no inner effects of its own; leave inner_z out")
    if own.has_offset != (rows.offset is not None):
        raise ValueError(
            f"the model has {'an' if own.has_offset else 'no'} offset, and so must the rows"
        )
    offset = None if rows.offset is None else by_row("offset", rows.offset, len(x))
    return Inputs(x, z, offset=offset)


def read_rows(schema: Schema, name: str, rows: Rows, history: bool) -> Inputs:
    """One row for each given. The current value in a hazard waits until its times are known."""
    own = schema.outcomes[name]
    survival = own.has_event_times
    if survival and own.time_rule is None:
        raise ValueError(
            "a hazard on rows of your own making has no rule for new times; use fit_joint"
        )
    inputs = _design(schema, own, rows)
    count = len(inputs.x)
    if own.zero_names or rows.zero_x is not None:
        own.family.check_option("zero_probability", True, "zero_x")
        inputs.zero_x = _matrix("zero_x", rows.zero_x, count, len(own.zero_names))
    if rows.time is not None:
        inputs.time = (_times if survival else by_row)("time", rows.time, count)
    elif survival or own.source is not None:
        raise ValueError(f"the rows of {name or 'this model'} need time")
    if rows.since is not None:
        if history or not survival:
            raise ValueError("since belongs to the new rows of a survival outcome; leave it out")
        inputs.start = _times("since", rows.since, count)
    if (rows.current is None) != (own.source is None):
        raise ValueError(
            "the rows need current= if, and only if, the association is by current value"
        )
    if rows.breaks is not None:
        if rows.current is None or not survival:
            raise ValueError("breaks belongs to a survival outcome with current=; leave it out")
        inputs.breaks = _breaks(rows.breaks, count)
    if rows.current is not None and not survival:
        add_current_value(schema, name, rows.current, inputs, np.arange(count))
    if rows.weights is not None:
        if not own.has_row_weights:
            raise ValueError("the model has no row weights; leave weights out of the rows")
        inputs.weights = checked_weights(rows.weights, count)
    elif history and own.has_row_weights:
        raise ValueError("the model has row weights, so the rows of a history need weights")
    if history:
        _add_response(own, rows, inputs)
    elif rows.trials is not None:
        inputs.sizes = checked_response(own.family, np.zeros(count), rows.trials)[1]
    return inputs


def _times(name: str, given: ArrayLike, count: int) -> Floats:
    if isinstance(given, float) and 0 <= given < np.inf:  # as a service gives it, and quick
        return np.array([given]).repeat(count)
    times = by_row(name, given, count)
    require(times >= 0, name, times, "it cannot be negative")
    return times


def _breaks(given: ArrayLike, count: int) -> Floats:
    breaks = finite("breaks", given)
    if breaks.ndim < 2 and (count == 1 or breaks.size in (0, count)):
        breaks = breaks.reshape(count, breaks.size // count)
    if breaks.ndim != 2 or len(breaks) != count:
        raise ValueError(
            f"breaks has shape {breaks.shape}, but needs a row of times for each row ({count})"
        )
    return breaks


def _add_response(own: OutcomeSchema, rows: Rows, inputs: Inputs) -> None:
    if rows.y is None:
        raise ValueError("the rows of a history need y")
    exposure = 1.0 if own.has_event_times else None
    y, inputs.sizes = checked_response(own.family, rows.y, rows.trials, exposure)
    if len(y) != len(inputs.x):
        raise ValueError(f"y has {len(y)} entries, but x has {len(inputs.x)} rows")
    if own.categories:
        require(y <= own.categories, "y", y, f"there are only {own.categories} categories")
    if exposure and inputs.time is not None:
        require((inputs.time > 0) | (y == 0), "time", inputs.time, "an event must come after 0")
    inputs.y = y


def add_current_value(
    schema: Schema, name: str, current: Current, inputs: Inputs, sources: Integers
) -> None:
    """`sources` has, for each row of the inputs, its row among those that the user gave."""
    assert inputs.time is not None
    found = _current_design(schema, name, current, inputs.time, sources)
    inputs.z, inputs.current_x, inputs.current_offset = found.z, found.x, found.offset


def current_columns(
    schema: Schema, name: str, current: Current, times: Floats, sources: Integers
) -> Floats:
    """All the columns that a current value is made of."""
    found = _current_design(schema, name, current, times, sources)
    return side_by_side(found.x, found.z, found.offset)


def side_by_side(x: Floats, z: Floats, offset: Floats | None) -> Floats:
    if offset is None:
        return x if z is x else np.hstack([x, z])
    return np.column_stack([x, z, offset])


def _current_design(
    schema: Schema, name: str, current: Current, times: Floats, sources: Integers
) -> Inputs:
    source = schema.outcomes[name].source
    assert source is not None
    rows = current(times, sources)
    if not isinstance(rows, Rows):
        raise TypeError(f"current must return quadmix.Rows, not {type(rows).__name__}")
    return _design(schema, schema.outcomes[source], rows, len(sources))


def over_time(subjects: Inputs, rule: TimeRule | None) -> tuple[Inputs, Integers]:
    """Rows of the hazard while each subject is at risk, and at any event; and their subjects.

    Without a rule, one row stands for the whole of a subject's Weibull hazard.
    """
    end = subjects.time
    assert end is not None
    start = np.zeros(len(end)) if subjects.start is None else subjects.start
    if rule is None:
        owners, times, weights = np.arange(len(end)), end, np.ones(len(end))
    else:
        owners, times, weights = rule.points(start, end, subjects.breaks)
    y = np.zeros(len(owners))
    if subjects.y is not None and subjects.y.any():
        events = np.flatnonzero(subjects.y)
        owners, times = np.concatenate([owners, events]), np.concatenate([times, end[events]])
        y, weights = np.r_[y, np.ones(len(events))], np.r_[weights, np.zeros(len(events))]
    offset = None if subjects.offset is None else subjects.offset[owners]
    x, z = subjects.x.take(owners, axis=0), subjects.z.take(owners, axis=0)
    if rule is not None and rule.knots:
        x = np.hstack([x, rule.baseline(times)])
    kept_start = start[owners] if rule is None else None
    inputs = Inputs(x, z, y, weights, offset, time=times, start=kept_start)
    inputs.weights = None if subjects.weights is None else subjects.weights[owners]
    return inputs, owners
