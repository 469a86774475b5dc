"""This module pairs the rows of two models, although their order and their ids may differ."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Booleans, Floats, Integers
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

    `offsets` say where each cluster's rows begin, and `hashes` sum up its weight and its rows.
    `ids` are those of the model's independent clusters.
    """

    spec: ModelSpec
    effects: tuple[int, ...]
    ids: NDArray[Any]
    rows: dict[str, OutcomeData]
    row_hashes: dict[str, Hashes]
    offsets: dict[str, Integers]
    hashes: Hashes

    def columns(self, name: str) -> dict[str, Floats]:
        labels = self.spec.outcomes[name].predictors[MEAN].columns
        return dict(zip(labels, self.rows[name].predictors[MEAN].x.T, strict=False))

    def has_rows_of(self, other: "GroupedRows") -> bool:
        same_outcomes = self.rows.keys() == other.rows.keys()
        return same_outcomes and np.array_equal(np.sort(self.hashes), np.sort(other.hashes))

    def row_keys(self, name: str, other: "GroupedRows") -> Hashes:
        """Return keys that are equal for equal rows of one cluster, or of clusters alike."""
        clusters = self.hashes
        if np.array_equal(self.ids, other.ids) and np.array_equal(self.hashes, other.hashes):
            clusters = np.arange(len(clusters), dtype=np.uint64)
        return np.repeat(_scramble(clusters), np.diff(self.offsets[name])) + self.row_hashes[name]


def grouped_rows(model: PreparedModel) -> list[GroupedRows]:
    """Return the rows as they were given, in each grouping, with the coarsest first."""
    spec, ids, found = model.spec, model.groupings[0].labels, []
    rows = {name: each.given_rows() for name, each in model.outcomes.items()}
    by_row = {name: _row_hashes(rows[name], own) for name, own in spec.outcomes.items()}
    for grouping, effects in zip(model.groupings, spec.effects_by_grouping, strict=True):
        offsets = {name: grouping.from_finest(model.row_offsets(name)) for name in rows}
        hashes = _scramble(model.finest_weights[grouping.first_members].view(np.uint64))
        for name in sorted(rows):
            totals = np.concatenate([np.zeros(1, np.uint64), by_row[name].cumsum()])
            hashes = _scramble(hashes + np.diff(totals[offsets[name]]))
        found.append(GroupedRows(spec, effects, ids, rows, by_row, offsets, hashes))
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
    """Yield a matching in the rows' own order if that may be the same, then one in any order."""
    keys = {n: (first.row_keys(n, second), second.row_keys(n, first)) for n in first.rows}
    unordered = {name: _sets(name, first, second, *keys[name]) for name in keys}
    same = [name for name, (own, other) in keys.items() if (own == other).all()]
    in_order = {name: (np.arange(len(first.rows[name])),) * 2 for name in same}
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
