"""This module predicts the probability of no event by a horizon, and draws event times."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._checks import Booleans, Floats, Integers, require
from .._core.records import RowBlock
from .._limits import MAX_STORED_ENTRIES
from ..data.clusters import offsets_of
from ..data.rows import MEAN, OutcomeData
from ..families import LINKS
from .batches import ClusterBatch, NamedRows
from .linear import KnownParameters, LinearRows
from .targets import PredictionTarget

_BISECTIONS = 40
_MOST_DRAWS_AT_ONCE = 2**13


class Survival(PredictionTarget):
    """This target is the probability of no event between a row's start and its time."""

    def _integrated(self, known: KnownParameters, linear: LinearRows) -> Floats:
        def build(linear: LinearRows, offsets: Integers) -> RowBlock:
            return known.block(self.name, linear, None, offsets)

        return np.minimum(self._expect(known, linear, build), 1.0)

    def _given(self, linear: LinearRows, eta: Floats) -> Any:
        if linear.denominators is None:
            rows = 1 - LINKS[self.outcome.family.link].invert(eta)
        else:
            rows = np.exp(-linear.denominators * np.exp(np.minimum(eta, 700)))
        return np.multiply.reduceat(rows, self.row_offsets[:-1], axis=1)


class DiscreteSurvival(Survival):
    """This target is the probability of no 1 in a row, nor in its cluster's earlier new rows."""

    def __init__(self, batch: ClusterBatch, new: NamedRows) -> None:
        super().__init__(batch, new)
        firsts = offsets_of(self.clusters, batch.count)[self.clusters]
        lengths = np.arange(1, len(firsts) + 1) - firsts
        if lengths.sum() > MAX_STORED_ENTRIES // 8:
            raise ValueError(f"a cluster has too many intervals ({lengths.max():,}); merge some")
        offsets = self.row_offsets = np.concatenate([[0], lengths.cumsum()])
        shifts = np.repeat(firsts - offsets[:-1], lengths)
        self.rows = self.rows.take(np.arange(offsets[-1]) + shifts)

    def _order(self, data: OutcomeData) -> Integers:
        time, clusters = data.time, data.clusters
        if time is None:
            raise ValueError(
                "discrete-time survival needs the order of each cluster's rows: pass time=, the "
                "name of their time column, or give Rows a time"
            )
        order = np.lexsort((time, clusters))
        for tie in np.flatnonzero((np.diff(time[order]) == 0) & (np.diff(clusters[order]) == 0)):
            one, other = data.positions[order[tie : tie + 2]]
            raise ValueError(f"rows {one} and {other} have the same cluster and time; keep one")
        return order


class PastEvents(NamedTuple):
    """PastEvents tell which new rows' subjects have an event in the history, and one so early."""

    ever: Booleans
    by_horizon: Booleans


def set_landmarks(batch: ClusterBatch, new: NamedRows) -> PastEvents | None:
    """Start each new row at the time until which its subject is known to be free of the event.

    That is the time of its own row in the history, or else its `since`, which joins the history.
    """
    name, data = new
    horizon, since, events, unrecorded = data.time, data.start, None, data
    own = [each for each in batch.history if each.name == name]
    # Without an association a cluster's rows are different subjects, or different spells.
    if own and batch.spec.outcomes[name].associations:
        times, had_event = _last_seen(own[0], batch.count, data.clusters)
        events = PastEvents(had_event, had_event & (times <= horizon))
        if since is not None:
            require(~(since > times), "since", since, "its row in the history ends earlier")
        unrecorded = data.take(np.flatnonzero(np.isnan(times)))
        data.start = np.fmax(0.0 if since is None else since, times)
    if since is not None and len(unrecorded):
        batch.history.append(NamedRows(name, _survivors(unrecorded)))
    if data.start is not None:
        data.time = np.maximum(horizon, data.start)
    return events


def _last_seen(own: NamedRows, count: int, clusters: Integers) -> tuple[Floats, Booleans]:
    """Return the time of some clusters' rows, or else NaN, and whether that was an event."""
    name, data = own
    if (most := np.bincount(data.clusters).max()) > 1:
        raise ValueError(
            f"the history of {name!r} must have one row for each subject, but has {most} for one "
            "of them"
        )
    times, events = np.full(count, np.nan), np.zeros(count, dtype=bool)
    times[data.clusters], events[data.clusters] = data.time, data.y
    return times[clusters], events[clusters]


def _survivors(new: OutcomeData) -> OutcomeData:
    """Return a row for each cluster among the new ones, which is censored at its start."""
    if len(new) > 1:
        _, firsts, inverse = np.unique(new.clusters, return_index=True, return_inverse=True)
        values = np.column_stack([new.start, new.predictors[MEAN].all_columns()])
        leaders = firsts[inverse]
        has_past = (values[:, 0] > 0) | (values[leaders, 0] > 0)
        for row in np.flatnonzero(has_past & (values != values[leaders]).any(axis=1)):
            raise ValueError(
                f"rows {new.positions[leaders[row]]} and {new.positions[row]} are one subject's, "
                "but differ in their covariates or in since, so its past is unclear; put its own "
                "row in the history"
            )
        new = new.take(firsts)
    kept = {"positions": new.positions, "clusters": new.clusters, "current": new.current}
    return OutcomeData(new.predictors, time=new.start, breaks=new.breaks, **kept)


def event_times(
    batch: ClusterBatch, new: NamedRows, known: KnownParameters, u: Floats, rng: np.random.Generator
) -> Floats:
    """Return draws of (time, event), censored at each row's time, as an array (draws, rows, 2)."""
    count, pieces = len(new.data), []
    for first in range(0, len(u) * count, _MOST_DRAWS_AT_ONCE):
        cells = np.arange(first, min(first + _MOST_DRAWS_AT_ONCE, len(u) * count))
        data = new.data.take(cells % count)
        effects, levels = u[cells // count, data.clusters], rng.exponential(size=len(cells))
        pieces.append(_invert_hazard(batch, NamedRows(new.name, data), known, effects, levels))
    return np.concatenate(pieces).reshape(len(u), count, 2)


def _invert_hazard(
    batch: ClusterBatch,
    subjects: NamedRows,
    known: KnownParameters,
    effects: Floats,
    levels: Floats,
) -> Floats:
    """Find by bisection when each cumulative hazard reaches its level, and whether it does."""
    name, data = subjects

    def is_reached(time: Floats) -> Any:
        rows, owners = batch.spec.outcomes[name].kernel_rows(replace(data, time=time))
        assert owners is not None
        linear = known.linear(name, rows)
        eta = linear.eta + np.einsum("nk,nk->n", linear.slopes, effects.take(owners, axis=0))
        return np.bincount(owners, np.exp(np.minimum(eta, 600)) * linear.denominators) >= levels

    high = data.time
    low, events = np.zeros(len(high)) if data.start is None else data.start, is_reached(high)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        earlier = is_reached(middle)
        low, high = np.where(earlier, low, middle), np.where(earlier, middle, high)
    return np.column_stack([high, events])
