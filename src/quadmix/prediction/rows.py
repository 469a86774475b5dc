"""This module defines `Rows`, in which users give new rows as arrays, and checks them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Floats, Integers, by_row, finite, require
from ..data.rows import MEAN, OutcomeData, Predictor, given_ids, not_negative
from ..spec.model import ModelSpec, OutcomeSpec


@dataclass(eq=False, slots=True)
class Rows:
    """This holds rows of one outcome as arrays, for prediction without a data frame.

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
        For a survival outcome, the times at which each row's `current` jumps or has a kink, with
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
    current: "Callable[[Floats, Integers], Rows] | None" = None
    breaks: ArrayLike | None = None
    weights: ArrayLike | None = None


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


def _mean_predictor(
    spec: ModelSpec, own: OutcomeSpec, rows: Rows, count: int | None = None
) -> Predictor:
    columns, has_offset = own.predictors[MEAN]
    x = _matrix("x", rows.x, count, len(columns) - len(own.baseline_names))
    outer = 1 if own.associations else sum(map(len, spec.effects_by_grouping[:1]))
    inner = 0 if own.associations else len(spec.effects) - outer
    if not spec.effects and rows.z is None:
        z = x[:, :0]
    elif own.source is None:
        z = x if rows.z is x and x.shape[1] == outer else _matrix("z", rows.z, len(x), outer)
    elif (z := rows.z) is not None:  # type: ignore[assignment]
        raise ValueError("these rows get their z through current=; leave it out")
    if inner:
        z = np.hstack([z, _matrix("inner_z", rows.inner_z, len(x), inner)])
    elif rows.inner_z is not None:
        raise ValueError("this outcome has no inner effects of its own; leave inner_z out")
    if has_offset != (rows.offset is not None):
        raise ValueError(
            f"the model has {'an' if has_offset else 'no'} offset, and so must the rows"
        )
    return Predictor(x, z, None if rows.offset is None else by_row("offset", rows.offset, len(x)))


def _current_predictor(
    spec: ModelSpec, source: str, current: Callable[..., Any], times: Floats, positions: Integers
) -> Predictor:
    rows = current(times, positions)
    if not isinstance(rows, Rows):
        raise TypeError(f"current must return quadmix.Rows, not {type(rows).__name__}")
    return _mean_predictor(spec, spec.outcomes[source], rows, len(positions))


def read_rows(spec: ModelSpec, name: str, rows: Rows, *, history: bool) -> OutcomeData:
    """Check a user's rows against the model."""
    own = spec.outcomes[name]
    family, survival = own.family, own.family.has_event_times
    if survival and own.time_rule is None:
        raise ValueError(
            "a hazard on rows of your own making has no rule for new times; use fit_joint"
        )
    mean = _mean_predictor(spec, own, rows)
    data, count = OutcomeData({MEAN: mean}), len(mean.x)
    if rows.inner_groups is not None or rows.groups is not None:
        data.groups = given_ids(rows.groups, rows.inner_groups)
    if "zero" in own.predictors or rows.zero_x is not None:
        family.check_option("zero_probability", "zero", "zero_x")
        width = len(own.predictors["zero"].columns)
        data.predictors["zero"] = Predictor(_matrix("zero_x", rows.zero_x, count, width))
    if rows.time is not None:
        data.time = (checked_times if survival else by_row)("time", rows.time, count)
    elif survival or own.source is not None:
        raise ValueError(f"the rows of {name or 'this model'} need time")
    if rows.since is not None:
        if history or not survival:
            raise ValueError("since belongs to the new rows of a survival outcome; leave it out")
        data.start = checked_times("since", rows.since, count)
    if rows.current is not None and own.source is not None:
        data.current = partial(_current_predictor, spec, own.source, rows.current)
    elif rows.current is not None or own.source is not None:
        raise ValueError(
            "the rows need current= if, and only if, the association is by current value"
        )
    if rows.breaks is not None:
        if rows.current is None or not survival:
            raise ValueError("breaks belongs to a survival outcome with current=; leave it out")
        data.breaks = _breaks(rows.breaks, count)
    if rows.weights is not None:
        if not own.has_row_weights:
            raise ValueError("the model has no row weights; leave weights out of the rows")
        data.weights = not_negative("weights", rows.weights, count)
    elif history and own.has_row_weights:
        raise ValueError("the model has row weights, so the rows of a history need weights")
    if history:
        if rows.y is None:
            raise ValueError("the rows of a history need y")
        data.y, data.trials = family.checked_response(rows.y, rows.trials)
        if len(data.y) != count:
            raise ValueError(f"y has {len(data.y)} entries, but x has {count} rows")
        if survival:
            valid = (data.time > 0) | (data.y == 0)
            require(valid, "time", data.time, "an event must come after 0")
    elif rows.trials is not None:
        data.trials = family.checked_response(np.zeros(count), rows.trials)[1]
    return data


def checked_times(name: str, given: ArrayLike, count: int) -> Floats:
    if isinstance(given, float) and 0 <= given < np.inf:  # A service gives one, and wants speed.
        return np.array([given]).repeat(count)
    return not_negative(name, given, count, "it cannot be negative")


def _breaks(given: ArrayLike, count: int) -> Floats:
    breaks = finite("breaks", given)
    if breaks.ndim < 2 and (count == 1 or breaks.size in (0, count)):
        breaks = breaks.reshape(count, breaks.size // count)
    if breaks.ndim != 2 or len(breaks) != count:
        raise ValueError(
            f"breaks has shape {breaks.shape}, but needs a row of times for each row ({count})"
        )
    return breaks
