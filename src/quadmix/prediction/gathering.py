"""This module numbers the clusters of new and past rows, and puts them in a batch."""

from dataclasses import replace

import numpy as np

from ..data.clusters import CodedIds, Grouping, find_finest_clusters, groupings_of, join_codes
from ..data.spelling import require_one_spelling
from ..likelihood.prepared import PreparedModel
from ..spec.model import ModelSpec
from .batches import ClusterBatch, NamedRows, history_name
from .crossed import crossed_batch, number_levels


def gather_batch(
    spec: ModelSpec, new: list[NamedRows], history: list[NamedRows], *, apart: bool
) -> ClusterBatch:
    """Number the rows' clusters: by their ids, or with `apart` as one for each row."""
    if not spec.effects:  # Past rows then say nothing about new ones.
        history, apart = [] if new else history, True
    tables, depth = [data for _, data in (*new, *history)], len(spec.effects_by_grouping)
    for data in tables:
        data.positions = np.arange(count := len(data))
        data.clusters = data.positions if apart else np.zeros(count, dtype=np.int64)
    if apart or not any([data.groups for data in tables]):
        labels = tables[0].positions if apart else tables[0].positions[:1]
        # Rows that share all their levels or none need not tell crossed groupings apart.
        nested = range(1, 1 if spec.is_crossed else depth)
        coarser = [Grouping(labels, np.arange(len(labels) + 1)) for _ in nested]
        return ClusterBatch(spec, [*coarser, Grouping(labels)], new, history)
    if any(len(data.groups) != depth or data.groups[0] is None for data in tables):
        if depth > 2:
            raise ValueError("Rows have ids for two groupings at most; pass data frames instead")
        needed = "groups and inner_groups" if depth > 1 else "groups, and no inner_groups"
        raise ValueError(f"if any rows have ids, then all must have {needed}")
    if spec.is_crossed:
        return crossed_batch(spec, new, history, number_levels(new, history))
    clusters = [find_finest_clusters(data.groups, len(data)) for data in tables]
    names = ["new"] * len(new) + [history_name(name) for name, _ in history]
    named = [(name, own.labels) for name, own in zip(names, clusters, strict=True)]
    require_one_spelling(named[: len(new)], named[len(new) :])
    labels, codes = join_codes(clusters)
    for data, own in zip(tables, codes, strict=True):
        data.clusters = own
    return ClusterBatch(spec, groupings_of(labels, depth), new, history)


def training_history(model: PreparedModel) -> list[NamedRows]:
    """Return a model's own rows in the order given, with their ids."""
    history = []
    for name, outcome in model.outcomes.items():
        order, ids = outcome.clusters.order, model.row_levels(name)
        if len(ids) == 2 and not model.spec.is_crossed:  # An inner label is a pair of ids.
            inner = np.fromiter((own for _, own in ids[1].labels), object)
            found = find_finest_clusters([inner], len(inner))
            ids[1] = CodedIds(found.codes()[ids[1].codes], found.labels)
        given = slice(None) if order is None else np.argsort(order)
        groups = tuple(own.labels[own.codes[given]] for own in ids)
        history.append(
            NamedRows(name, replace(outcome.in_given_order(outcome.given_rows()), groups=groups))
        )
    return history


def training_batch(model: PreparedModel, name: str, workers: int) -> ClusterBatch:
    """Return a model's own rows as a history, with one outcome's as new rows in the order given."""
    clusters, history = np.arange(len(model.groupings[-1].labels)), {}
    for own, outcome in model.outcomes.items():
        numbers = clusters.repeat(np.diff(model.row_offsets(own)))
        history[own] = NamedRows(own, replace(outcome.given_rows(), clusters=numbers))
    new = [NamedRows(name, replace(model.outcomes[name].in_given_order(history[name].data)))]
    past = list(history.values()) if model.spec.effects else []
    if model.crossing is None:
        return ClusterBatch(model.spec, model.groupings, new, past, workers)
    return replace(crossed_batch(model.spec, new, past, model.crossing.labels), workers=workers)
