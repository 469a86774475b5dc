"""The probability of no event by a horizon, and draws of event times."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._checks import Booleans, Floats, Integers, require
from .._limits import MAX_STORED_ENTRIES
from ..likelihood.integrator import Block
from .cohort import Cohort, Subjects, starts_of
from .predictor import Linear, Predictor
from .questions import Question
from .rows import Inputs

_BISECTIONS = 40
_MOST_DRAWS_AT_ONCE = 2**13


class _NoEvent(Question):
    """The probability that none of a query's rows has an event."""

    def _integrated(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        def build(linear: Linear, starts: Integers) -> Block:
            return predictor.block(self.name, linear, 0.0, starts)

        return np.minimum(self._expect(predictor, linear, build, workers), 1.0)

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Any:
        if linear.sizes is None:
            rows = 1 - self.family.mean(eta)
        else:
            rows = np.exp(-linear.sizes * np.exp(np.minimum(eta, 700)))
        return np.multiply.reduceat(rows, self.first_rows[:-1], axis=1)


class Survival(_NoEvent):
    """No event between a row's start and its time."""

    def _lay_out(self, subjects: Subjects) -> None:
        self.inputs, owners = self.cohort.hazard_rows(subjects)
        self.first_rows = starts_of(owners, len(subjects.clusters))


class DiscreteSurvival(_NoEvent):
    """No event in a row, nor in any earlier new row of its cluster."""

    def _order(self, subjects: Subjects) -> Integers:
        time, clusters = subjects.inputs.time, subjects.clusters
        if time is None:
            raise ValueError(
                "discrete-time survival needs the order of each cluster's rows: pass time=, the "
                "name of their time column, or give Rows a time"
            )
        order = np.lexsort((time, clusters))
        for tie in np.flatnonzero((np.diff(time[order]) == 0) & (np.diff(clusters[order]) == 0)):
            one, other = subjects.sources[order[tie : tie + 2]]
            raise ValueError(f"rows {one} and {other} have the same cluster and time; keep one")
        return order

    def _lay_out(self, subjects: Subjects) -> None:
        firsts = starts_of(subjects.clusters, self.cohort.count)[subjects.clusters]
        lengths = np.arange(1, len(firsts) + 1) - firsts
        if lengths.sum() > MAX_STORED_ENTRIES // 8:
            raise ValueError(f"a cluster has too many intervals ({lengths.max():,}); merge some")
        self.first_rows = np.concatenate([[0], lengths.cumsum()])
        rows = np.arange(self.first_rows[-1]) + np.repeat(firsts - self.first_rows[:-1], lengths)
        self.inputs = subjects.inputs.take(rows)


class Events(NamedTuple):
    """For each new row, whether the history has its subject's event, and that by its horizon."""

    ever: Booleans
    by_horizon: Booleans


def set_landmarks(cohort: Cohort, new: Subjects) -> Events | None:
    """Start each new row at the time until which its subject is known to be free of the event.

    That is the time of its own row in the history, or else its `since`, which joins the history.
    """
    inputs, horizon, events, unrecorded = new.inputs, new.inputs.time, None, new
    assert horizon is not None
    since, own = inputs.start, [each for each in cohort.history if each.name == new.name]
    # Without an association a cluster's rows are different subjects, or different spells.
    if own and cohort.schema.outcomes[new.name].association:
        times, had_event = _last_seen(own[0], cohort.count, new.clusters)
        events = Events(had_event, had_event & (times <= horizon))
        if since is not None:
            require(~(since > times), "since", since, "its row in the history ends earlier")
        unrecorded = new.take(np.flatnonzero(np.isnan(times)))
        inputs.start = np.fmax(0.0 if since is None else since, times)
    if since is not None and len(unrecorded.clusters):
        cohort.history.append(_survivors(unrecorded))
    if inputs.start is not None:
        inputs.time = np.maximum(horizon, inputs.start)
    return events


def _last_seen(own: Subjects, count: int, clusters: Integers) -> tuple[Floats, Booleans]:
    """For some clusters, the time of their row or else NaN, and whether that was an event."""
    tally = np.bincount(own.clusters)
    if tally.max() > 1:
        raise ValueError(
            f"the history of {own.name!r} must have one row for each subject, but has "
            f"{tally.max()} for one of them"
        )
    times, events = np.full(count, np.nan), np.zeros(count, dtype=bool)
    times[own.clusters], events[own.clusters] = own.inputs.time, own.inputs.y
    return times[clusters], events[clusters]


def _survivors(new: Subjects) -> Subjects:
    """For each cluster among the rows, one that is censored at its `since`."""
    if len(new.clusters) > 1:
        _, firsts, places = np.unique(new.clusters, return_index=True, return_inverse=True)
        own, leaders = new.inputs, firsts[places]
        parts = [part for part in (own.start, own.x, own.z, own.offset) if part is not None]
        values = np.column_stack(parts)
        has_past = (values[:, 0] > 0) | (values[leaders, 0] > 0)
        for row in np.flatnonzero(has_past & (values != values[leaders]).any(axis=1)):
            raise ValueError(
                f"rows {new.sources[leaders[row]]} and {new.sources[row]} are one subject's, but "
                "differ in their covariates or in since, so its past is unclear; put its own row "
                "in the history"
            )
        new = new.take(firsts)
    own = new.inputs
    inputs = Inputs(own.x, own.z, offset=own.offset, time=own.start, breaks=own.breaks)
    return Subjects(new.name, inputs, new.clusters, new.sources, new.current)


def event_times(
    cohort: Cohort, new: Subjects, predictor: Predictor, u: Floats, rng: np.random.Generator
) -> Floats:
    """Draws of (time, event), censored at each row's time: an array (draws, rows, 2)."""
    count, pieces = len(new.clusters), []
    for first in range(0, len(u) * count, _MOST_DRAWS_AT_ONCE):
        cells = np.arange(first, min(first + _MOST_DRAWS_AT_ONCE, len(u) * count))
        subjects = new.take(cells % count)
        effects, budgets = u[cells // count, subjects.clusters], rng.exponential(size=len(cells))
        pieces.append(_time_to_spend(cohort, subjects, predictor, effects, budgets))
    return np.concatenate(pieces).reshape(len(u), count, 2)


def _time_to_spend(
    cohort: Cohort, subjects: Subjects, predictor: Predictor, effects: Floats, budgets: Floats
) -> Floats:
    """When each cumulative hazard reaches its budget, by bisection, and whether it does."""

    def is_spent(time: Floats) -> Any:
        until = replace(subjects, inputs=replace(subjects.inputs, time=time))
        rows, owners = cohort.hazard_rows(until)
        linear = predictor.linear(subjects.name, rows)
        eta = linear.eta + np.einsum("nk,nk->n", linear.slopes, effects.take(owners, axis=0))
        return np.bincount(owners, np.exp(np.minimum(eta, 600)) * linear.sizes) >= budgets

    high, start = subjects.inputs.time, subjects.inputs.start
    assert high is not None
    low, events = np.zeros(len(high)) if start is None else start, is_spent(high)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        earlier = is_spent(middle)
        low, high = np.where(earlier, low, middle), np.where(earlier, middle, high)
    return np.column_stack([high, events])
