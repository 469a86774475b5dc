"""Lay the rows of two models side by side, although their order and their ids may differ."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._checks import Floats, Integers
from ..likelihood.likelihood import Likelihood
from ..likelihood.nested import NestedIntegrator
from ..likelihood.outcomes import Outcome

Hashes = NDArray[np.uint64]


def _scramble(values: Hashes) -> Hashes:
    for _ in range(2):
        values = (values ^ (values >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    return values


def _row_hashes(outcome: Outcome) -> Hashes:
    rows = _scramble((outcome.y + 0.0).view(np.uint64))
    if outcome.schema.family.support == "events":  # the other rows belong to the time grid
        rows[outcome.y == 0] = 0
    elif outcome.sizes is not None:
        rows = _scramble(rows + outcome.sizes.copy().view(np.uint64))
    return rows


@dataclass(frozen=True, eq=False)
class Level:
    """A model's clusters at one level: the effects they have, each outcome's first rows, and for
    each cluster a hash of its weight and responses.
    """

    model: Likelihood
    effects: range
    starts: dict[str, Integers]
    hashes: Hashes

    def has_rows_of(self, other: "Level") -> bool:
        same_outcomes = self.starts.keys() == other.starts.keys()
        return same_outcomes and np.array_equal(np.sort(self.hashes), np.sort(other.hashes))

    def totals(self, name: str, columns: Floats, other: "Level") -> Floats:
        """Sums of an outcome's columns over the sets of rows that can be matched with the other
        level's: those with one response in one cluster, or else in clusters with one hash.
        """
        clusters = self.hashes
        same_ids = np.array_equal(self.model.groups, other.model.groups)
        if same_ids and np.array_equal(self.hashes, other.hashes):
            clusters = np.arange(len(clusters), dtype=np.uint64)
        keys = np.repeat(_scramble(clusters), np.diff(self.starts[name]))
        keys += _row_hashes(self.model._layout.outcomes[name])
        unique, sets = np.unique(keys, return_inverse=True)
        return np.reshape([np.bincount(sets, each) for each in columns], (-1, len(unique)))


def levels_of(model: Likelihood) -> list[Level]:
    """The outer, then any inner."""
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
