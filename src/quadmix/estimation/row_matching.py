"""This module pairs the rows of two models, although their order and their ids may differ."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Booleans, Floats, Integers
from ..data.clusters import CodedIds
from ..data.rows import MEAN, OutcomeData
from ..likelihood.prepared import PreparedModel
from ..spec.model import ModelSpec, OutcomeSpec

Hashes = NDArray[np.uint64]


def _scramble(values: Hashes) -> Hashes:
    for _ in range(2):
        values = (values ^ (values >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    return values


def _joined(hashes: Hashes, values: Floats) -> Hashes:
    return _scramble(hashes + (values + 0.0).view(np.uint64))


def _row_hashes(rows: OutcomeData, outcome: OutcomeSpec) -> Hashes:
    """Return a hash of all that is data in a row: the response, trials, times and weight."""
    hashes = np.zeros(len(rows), dtype=np.uint64)
    times = rows.time if outcome.family.has_event_times else None
    for values in (rows.y, rows.trials, rows.exposure, rows.weights, times):
        if values is not None:
            hashes = _joined(hashes, values)
    return hashes


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """GroupedRows are a model's rows by outcome, in the clusters of one of its groupings.

    The rows are in the order given. `codes` number each one's cluster among the `ids`, and `hashes`
    sum up each cluster's rows.
    """

    spec: ModelSpec
    effects: tuple[int, ...]
    ids: NDArray[Any]
    rows: dict[str, OutcomeData]
    row_hashes: dict[str, Hashes]
    codes: dict[str, Integers]
    hashes: Hashes

    def columns(self, name: str) -> dict[str, Floats]:
        labels = self.spec.outcomes[name].predictors[MEAN].columns
        return dict(zip(labels, self.rows[name].predictors[MEAN].x.T, strict=False))

    def has_rows_of(self, other: "GroupedRows") -> bool:
        same_outcomes = self.rows.keys() == other.rows.keys()
        return same_outcomes and np.array_equal(np.sort(self.hashes), np.sort(other.hashes))

    def likeness(self, other: "GroupedRows") -> tuple[bool, bool]:
        """Tell whether the other has the same clusters row by row, and whether the same ids."""
        own, theirs = (np.concatenate([k.codes[name] for name in self.rows]) for k in (self, other))
        matched = np.zeros(len(self.ids), dtype=np.int64)
        matched[own] = theirs
        return np.array_equal(matched[own], theirs), set(self.ids.tolist()) == set(
            other.ids.tolist()
        )

    def cluster_keys(self, name: str, other: "GroupedRows") -> Hashes:
        """Return keys that are equal for the rows of one cluster, or of clusters alike."""
        clusters = self.hashes
        if np.array_equal(self.ids, other.ids) and np.array_equal(self.hashes, other.hashes):
            clusters = np.arange(len(clusters), dtype=np.uint64)
        return _scramble(clusters)[self.codes[name]]


def grouped_rows(model: PreparedModel) -> list[GroupedRows]:
    """Return the rows in each grouping, and last in one cluster that has no effects."""
    spec, rows, by_row, levels = model.spec, {}, {}, {}
    for name, outcome in model.outcomes.items():
        order = outcome.clusters.order
        given = slice(None) if order is None else np.argsort(order)
        rows[name] = outcome.in_given_order(outcome.given_rows())
        weights = model.finest_weights.repeat(np.diff(model.row_offsets(name)))[given]
        by_row[name] = _joined(_row_hashes(rows[name], spec.outcomes[name]), weights)
        whole = CodedIds(np.zeros(len(weights), dtype=np.int64), np.zeros(1))
        levels[name] = [
            CodedIds(k.codes[given], k.labels) for k in (*model.row_levels(name), whole)
        ]
    found = []
    for k, effects in enumerate((*spec.effects_by_grouping, ())):
        codes, ids = {name: own[k].codes for name, own in levels.items()}, levels[name][k].labels
        hashes = np.zeros(len(ids), dtype=np.uint64)
        for own in sorted(rows):
            np.add.at(hashes, codes[own], by_row[own])
            hashes = _scramble(hashes)
        found.append(GroupedRows(spec, effects, ids, rows, by_row, codes, hashes))
    return found


@dataclass(frozen=True, eq=False)
class Matching:
    """A Matching has the sets of rows that correspond: by outcome, each row's set in each model."""

    sets: Mapping[str, tuple[Integers, Integers]]

    def express(
        self, targets: Mapping[str, Floats], columns: Mapping[str, Floats], scale: float = 0.0
    ) -> tuple[Floats, Booleans]:
        """Write the first model's columns as combinations of the second's; both are by outcome.

        Return the weights, with a column for each target, and which targets they reproduce.
        `scale` is a size for the targets, if their own may be all rounding.
        """
        (own, own_totals), (other, totals) = (
            self._stacked(each, side) for side, each in enumerate((targets, columns))
        )
        lengths = np.maximum(np.linalg.norm(other, axis=1), 1e-300)
        weights = np.linalg.lstsq(totals.T / lengths, own_totals.T)[0] / lengths[:, None]
        # Few sets leave the weights open, and then a single column that fits is the likely one.
        products, squares = totals @ own_totals.T, np.square(totals).sum(axis=1)
        alike = products**2 > (1 - 1e-14) * np.outer(squares, np.square(own_totals).sum(axis=1))
        for column, target in np.argwhere(alike & (alike.sum(axis=0) == 1)):
            weights[:, target] = 0
            weights[column, target] = products[column, target] / squares[column]
        # Sums over a set can agree by chance, so the lengths of the columns must agree too.
        sizes = np.linalg.norm(own, axis=1)
        misses = np.linalg.norm(weights.T @ totals - own_totals, axis=1)
        misses += abs(np.linalg.norm(weights.T @ other, axis=1) - sizes)
        allowed = 1e-7 * (np.maximum(sizes, np.linalg.norm(own_totals, axis=1)) + scale)
        weights[abs(weights) * lengths[:, None] <= allowed] = 0
        return weights, misses <= allowed

    def difference(self, name: str, first: Floats, second: Floats) -> Floats:
        """Return a column of the first model less one of the second, on the first's rows.

        Within a set it is unknown which rows correspond, so they are paired in order of size.
        """
        sets = self.sets[name]
        own, other = np.lexsort((first, sets[0])), np.lexsort((second, sets[1]))
        difference = first.copy()
        difference[own] -= second[other]
        return difference

    def _stacked(self, columns: Mapping[str, Floats], side: int) -> tuple[Floats, Floats]:
        totals = []
        for name, own in columns.items():
            sets = self.sets[name][side]
            totals.append(np.reshape([np.bincount(sets, v) for v in own], (-1, sets.max() + 1)))
        return np.hstack(list(columns.values())), np.hstack(totals)


def matchings(first: GroupedRows, second: GroupedRows) -> Iterator[Matching]:
    """Yield a matching in each cluster's own order if that may agree, then one in any order."""
    unordered, in_order = {}, {}
    for name in first.rows:
        clusters = first.cluster_keys(name, second), second.cluster_keys(name, first)
        own, other = clusters[0] + first.row_hashes[name], clusters[1] + second.row_hashes[name]
        unordered[name] = _sets(name, first, second, own, other)
        orders = [np.argsort(each, kind="stable") for each in clusters]
        if (own[orders[0]] == other[orders[1]]).all():
            in_order[name] = np.argsort(orders[0]), np.argsort(orders[1])
    if in_order:
        yield Matching(unordered | in_order)
    yield Matching(unordered)


def _sets(
    name: str, first: GroupedRows, second: GroupedRows, own: Hashes, other: Hashes
) -> tuple[Integers, Integers]:
    """Return sets of rows with equal keys, split further by the columns that both models have."""
    columns, others = first.columns(name), second.columns(name)
    for label in filter(others.__contains__, columns):
        finer = _joined(own, columns[label]), _joined(other, others[label])
        if _scramble(finer[0]).sum() == _scramble(finer[1]).sum():
            own, other = finer
    return np.unique(own, return_inverse=True)[1], np.unique(other, return_inverse=True)[1]
