"""This module checks that event times agree with a model's visits, covariates and other events."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .._checks import Floats
from ..data.rows import OutcomeData
from .columns import Table, column_names_of, read_table
from .expressions import Node
from .formula import parse_formula
from .submodel_encoder import SubmodelEncoder

_SINGLE_PRECISION = 1e-6
_MOST_DECIMALS = 8
_MOST_ROUNDING = 2e-3  # This is a share of the longest follow-up.


class Visits(NamedTuple):
    """Visits hold a submodel's data as the user gave them, and the table of the rows used."""

    name: str
    encoder: SubmodelEncoder
    data: Any
    table: Table


def require_visits_within_follow_up(
    name: str, encoder: SubmodelEncoder, table: Table, ends: Floats, others: Iterable[Visits]
) -> None:
    """Refuse a visit after the time in `ends` of its subject's row of a terminal event's table."""
    if encoder.time is None or not encoder.terminal:
        return
    for visits in others:
        family = visits.encoder.family
        # A table of dropout or of missed visits has rows for times at which nobody came.
        scheduled = family.is_binary and not visits.encoder.effects
        if family.has_event_times or scheduled:
            continue
        if (times := _times_of(visits, encoder.time)) is None:
            continue
        names = repr(name), repr(visits.name)
        own, theirs, count = encoder.match_rows(table, visits.table, names)
        limits = np.full(count, -np.inf)
        np.maximum.at(limits, own, ends)
        limits = np.where(limits < 0, np.inf, limits)[theirs]
        late = times > limits * (1 + _SINGLE_PRECISION)
        if late.any():
            rounding = max(_rounding(ends), _rounding(times[~np.isnan(times)]))
            late &= times > limits + min(rounding, _MOST_ROUNDING * ends.max())
        for row in np.flatnonzero(late)[:1].tolist():
            ids = {column: visits.table.columns[column] for column in encoder.id_columns}
            subject = ", ".join(f"{column} {ids[column].value_at(row)!r}" for column in ids)
            raise ValueError(
                f"the subject with {subject} has a visit at {encoder.time} = {times[row]:g} (row "
                f"{visits.table.rows[row]} of {visits.name!r}), after its event or censoring at "
                f"{limits[row]:g} in {name!r}; in all, {late.sum():,} of {len(late):,} visits are "
                "that late. Check that both tables have time in the same units and from the same "
                f"origin. If visits do go on after this event, fit {name!r} with terminal=False"
            )


def _times_of(visits: Visits, time: str) -> Floats | None:
    """Return the times of the rows used, with NaN if missing; None if there is no such column."""
    if time in visits.table.columns:
        return visits.table.numbers(time)
    if time not in column_names_of(visits.data):
        return None
    # The formula does not use the column, so a missing time must not cost the model a row.
    timed = read_table(visits.data, [time], drop_missing=True)
    return timed.in_place(timed.numbers(time), np.nan)[visits.table.rows]


def _rounding(times: Floats) -> float:
    """Return half a unit in the last decimal place that any of the times uses."""
    for decimals in range(_MOST_DECIMALS):
        if np.allclose(times, times.round(decimals), rtol=1e-12, atol=0):
            return 0.5 * 10.0**-decimals * (1 + _SINGLE_PRECISION)
    return 0.0


def refuse_response_as_covariate(formula: str, covariates: Iterable[str], where: str) -> None:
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
            f"in {where}: the hazard would depend on how the subject's follow-up is going to end. "
            "Remove the terms that use it"
        )


def _end_of(time: Node) -> Node:
    """Strip a time such as ``(exit - entry) / 365`` of its origin and unit, which are known."""
    while time.operation in ("I", "subtract", "divide") and any(time.operands[0].columns()):
        time = time.operands[0]
    return time


def are_competing(matched: tuple[Any, ...], first: OutcomeData, second: OutcomeData) -> bool:
    """Tell whether two event tables have the same times, and never two events for one subject.

    `matched` begins with the subject of each row of the two. Either may lack some of the other's
    rows, as it does where a covariate is missing.
    """
    clusters, times, events = matched[:2], (first.time, second.time), (first.y, second.y)
    # Single precision hides the differences between two ways of computing one time.
    ranks = np.unique(np.concatenate(times).astype(np.float32), return_inverse=True)[1]
    keys, inverse = np.unique(np.concatenate(clusters) * len(ranks) + ranks, return_inverse=True)
    sides = np.split(inverse, [len(times[0])])
    rows, other_rows = (np.bincount(side, minlength=len(keys)) for side in sides)
    owners = keys // len(ranks)
    times_differ = np.intersect1d(owners[rows == 0], owners[other_rows == 0]).size > 0
    two_events = np.bincount(inverse, np.concatenate(events)) > np.maximum(rows, other_rows)
    return bool((rows * other_rows).any() and not times_differ and not two_events.any())
