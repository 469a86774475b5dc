"""Checks that event times agree with a model's visits, covariates and other events."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._checks import Floats, Integers
from .columns import Table, column_names_of, read_table
from .expressions import Node
from .formula import parse_formula
from .readers import Reader

_SINGLE_PRECISION = 1e-6
_MOST_DECIMALS = 8
_MOST_ROUNDING = 2e-3  # as a share of the longest follow-up


class Visits(NamedTuple):
    """A submodel's data as the user gave them, and the rows of those that are used."""

    name: str
    reader: Reader
    data: Any
    table: Table


def require_visits_within_follow_up(
    name: str, reader: Reader, table: Table, ends: Floats, others: Iterable[Visits]
) -> None:
    """Refuse a visit after the time in `ends` of its subject's row of a terminal event's table."""
    if reader.time is None or not reader.terminal:
        return
    for visits in others:
        family = visits.reader.family
        # A table of dropout or of missed visits has rows for times at which nobody came.
        scheduled = family.name == "bernoulli" and not visits.reader.effects
        if family.support == "events" or scheduled:
            continue
        if (times := _times_of(visits, reader.time)) is None:
            continue
        own, theirs, count = reader.match_rows(table, visits.table, (repr(name), repr(visits.name)))
        limits = np.full(count, -np.inf)
        np.maximum.at(limits, own, ends)
        limits = np.where(limits < 0, np.inf, limits)[theirs]
        late = times > limits * (1 + _SINGLE_PRECISION)
        if late.any():
            rounding = max(_rounding(ends), _rounding(times[~np.isnan(times)]))
            late &= times > limits + min(rounding, _MOST_ROUNDING * ends.max())
        for row in np.flatnonzero(late)[:1].tolist():
            subject = ", ".join(
                f"{column} {visits.table.columns[column].value_at(row)!r}"
                for column in reader.id_columns
            )
            raise ValueError(
                f"the subject with {subject} has a visit at {reader.time} = {times[row]:g} (row "
                f"{visits.table.rows[row]} of {visits.name!r}), after its event or censoring at "
                f"{limits[row]:g} in {name!r}; in all, {late.sum():,} of {len(late):,} visits are "
                "that late. Check that both tables have time in the same units and from the same "
                f"origin. If visits do go on after this event, fit {name!r} with terminal=False"
            )


def _times_of(visits: Visits, time: str) -> Floats | None:
    """The times of the rows that are used, with NaN for a missing one; None without that column."""
    if time in visits.table.columns:
        return visits.table.numbers(time)
    if time not in column_names_of(visits.data):
        return None
    # The formula does not use the column, so a missing time must not cost the model a row.
    clock = read_table(visits.data, [time], drop_missing=True)
    return clock.in_place(clock.numbers(time), np.nan)[visits.table.rows]


def _rounding(times: Floats) -> float:
    """Half a unit in the last decimal place that any of the times uses."""
    for decimals in range(_MOST_DECIMALS):
        if np.allclose(times, times.round(decimals), rtol=1e-12, atol=0):
            return 0.5 * 10.0**-decimals * (1 + _SINGLE_PRECISION)
    return 0.0


def refuse_response_as_covariate(formula: str, covariates: Iterable[str], place: str) -> None:
    """A hazard may depend only on what is known beforehand, and so not on its own ``Surv``."""
    response = parse_formula(formula).response
    if response.root.operation != "Surv":
        return
    (time, event), used = response.root.operands, set(covariates)
    status = set(event.columns()) - set(time.columns())
    found = [(name, "time") for name in _end_of(time).columns() if name in used]
    found += [(name, "indicator") for name in sorted(status) if status <= used]
    for name, role in found:
        raise ValueError(
            f"{name!r} gives the event {role} of {response.name}, so it cannot also be a covariate "
            f"in {place}: the hazard would depend on how the subject's follow-up is going to end. "
            "Remove the terms that use it"
        )


def _end_of(time: Node) -> Node:
    """A time such as ``(exit - entry) / 365`` without its origin and unit, known from the start."""
    while time.operation in ("I", "subtract", "divide") and any(time.operands[0].columns()):
        time = time.operands[0]
    return time


def are_competing(
    clusters: tuple[Integers, Integers], times: tuple[Floats, Floats], events: tuple[Floats, Floats]
) -> bool:
    """Whether two event tables have the same times, and never both an event for one subject.

    Either may lack some of the other's rows, as it does where a covariate is missing.
    """
    # Single precision hides the differences between two ways of computing one time.
    ranks = np.unique(np.concatenate(times).astype(np.float32), return_inverse=True)[1]
    keys, places = np.unique(np.concatenate(clusters) * len(ranks) + ranks, return_inverse=True)
    sides = np.split(places, [len(times[0])])
    rows, other_rows = (np.bincount(side, minlength=len(keys)) for side in sides)
    owners = keys // len(ranks)
    times_differ = np.intersect1d(owners[rows == 0], owners[other_rows == 0]).size > 0
    two_events = np.bincount(places, np.concatenate(events)) > np.maximum(rows, other_rows)
    return bool((rows * other_rows).any() and not times_differ and not two_events.any())


def competitors_of(name: str, readers: Mapping[str, Reader]) -> tuple[str, ...]:
    """The other causes. If a saved fit does not list them, only its formulas can tell."""
    if (listed := readers[name].competitors) is not None:
        return listed
    responses = {
        other: parse_formula(each.formula).response.root for other, each in readers.items()
    }
    pairs = {other: root.operands for other, root in responses.items() if root.operation == "Surv"}
    if name not in pairs:
        return ()
    time, event = pairs[name]
    return tuple(other for other, pair in pairs.items() if pair[0] == time and pair[1] != event)
