"""Lay the rows of two models side by side, although their order and their ids may differ."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._checks import Booleans, Floats, Integers
from ..likelihood.likelihood import Likelihood
from ..likelihood.nested import NestedIntegrator
from ..likelihood.outcomes import Outcome

Hashes = NDArray[np.uint64]


def _scramble(values: Hashes) -> Hashes:
    for _ in range(2):
        values = (values ^ (values >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    return values


def _joined(hashes: Hashes, values: Floats) -> Hashes:
    return _scramble(hashes + (values + 0.0).view(np.uint64))


def _row_hashes(outcome: Outcome) -> Hashes:
    """Of all that is data in a row: the response, any trials or times, and any weight."""
    hashes = np.zeros(len(outcome.y), dtype=np.uint64)
    log_times = outcome.design[outcome.places.get("shape", [])]
    for values in (outcome.y, outcome.sizes, outcome.weights, *log_times):
        if values is not None:
            hashes = _joined(hashes, values)
    return hashes


@dataclass(frozen=True, eq=False)
class Level:
    """A model's clusters at one level: the effects they have, each outcome's first rows, and for
    each cluster a hash of its weight and responses.
    """

    model: Likelihood
    effects: range
    starts: dict[str, Integers]
    hashes: Hashes

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        return self.model._layout.outcomes

    def has_rows_of(self, other: "Level") -> bool:
        same_outcomes = self.starts.keys() == other.starts.keys()
        return same_outcomes and np.array_equal(np.sort(self.hashes), np.sort(other.hashes))

    def row_keys(self, name: str, other: "Level") -> Hashes:
        """Equal for the rows with one response in one cluster, or else in clusters of one hash."""
        clusters = self.hashes
        same_ids = np.array_equal(self.model.groups, other.model.groups)
        if same_ids and np.array_equal(self.hashes, other.hashes):
            clusters = np.arange(len(clusters), dtype=np.uint64)
        keys = np.repeat(_scramble(clusters), np.diff(self.starts[name]))
        return keys + _row_hashes(self.outcomes[name])


def levels_of(model: Likelihood) -> list[Level]:
    """The outer, then any inner. A hazard has its rows as they were given, not those over time."""
    outcomes = model._layout.outcomes
    if any(each.subjects for each in outcomes.values()):
        given = {name: each.subjects or each for name, each in outcomes.items()}
        model = Likelihood(given.get("", given), weights=model.weights)
    integrator, count = model._integrator, len(model.effect_names)
    weights = np.ones(len(model.groups)) if model.weights is None else model.weights
    if not isinstance(integrator, NestedIntegrator):
        return [_level(model, range(count), integrator.starts, weights)]
    split, members = integrator.outer_effects, np.diff(integrator.firsts)
    return [
        _level(model, range(split), integrator.starts, weights),
        _level(model, range(split, count), integrator.inner.starts, weights.repeat(members)),
    ]


def _level(model: Likelihood, effects: range, starts: list[Integers], weights: Floats) -> Level:
    outcomes = model._layout.outcomes
    by_name, hashes = dict(zip(outcomes, starts, strict=True)), _scramble(weights.view(np.uint64))
    for name in sorted(outcomes):
        totals = np.concatenate([np.zeros(1, np.uint64), _row_hashes(outcomes[name]).cumsum()])
        hashes = _scramble(hashes + np.diff(totals[by_name[name]]))
    return Level(model, effects, by_name, hashes)


@dataclass(frozen=True, eq=False)
class Matching:
    """For each outcome, the sets of rows that correspond: each row's set in the two models."""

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
        """A column of the first model less one of the second, on the first one's rows.

        Within a set it is unknown which rows correspond, so they are paired in order of size.
        """
        own, other = (
            np.lexsort((values, sets))
            for values, sets in zip((first, second), self.sets[name], strict=True)
        )
        difference = first.copy()
        difference[own] -= second[other]
        return difference

    def _stacked(self, columns: Mapping[str, Floats], side: int) -> tuple[Floats, Floats]:
        totals = []
        for name, own in columns.items():
            sets = self.sets[name][side]
            totals.append(
                np.reshape([np.bincount(sets, each) for each in own], (-1, sets.max() + 1))
            )
        return np.hstack(list(columns.values())), np.hstack(totals)


def matchings(first: Level, second: Level) -> Iterator[Matching]:
    """The rows in their own order, where that may be the same; then in any order."""
    keys = {
        name: (first.row_keys(name, second), second.row_keys(name, first)) for name in first.starts
    }
    unordered = {
        name: _sets(first.outcomes[name], second.outcomes[name], *keys[name]) for name in keys
    }
    in_order = {
        name: (np.arange(len(own)),) * 2
        for name, (own, other) in keys.items()
        if (own == other).all()
    }
    if in_order:
        yield Matching(unordered | in_order)
    yield Matching(unordered)


def _sets(first: Outcome, second: Outcome, own: Hashes, other: Hashes) -> tuple[Integers, Integers]:
    """Rows with equal keys, told apart further by the columns that the models have in common."""
    places = dict(zip(second.schema.x_names, second.places["x"], strict=True))
    for label, place in zip(first.schema.x_names, first.places["x"], strict=True):
        if label in places:
            finer = _joined(own, first.design[place]), _joined(other, second.design[places[label]])
            if _scramble(finer[0]).sum() == _scramble(finer[1]).sum():
                own, other = finer
    return np.unique(own, return_inverse=True)[1], np.unique(other, return_inverse=True)[1]
