"""This module defines boundaries that are simpler models, and that Newton's method never reaches.

A search asks each boundary whether it is heading there. If so, the boundary answers with a
`Pinned`: the vector at the boundary, and the parameters to hold so that it stays there.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._checks import Floats
from ..spec.space import ParameterSpace
from .constraints import FixedParameters
from .inflation import FAR_DEPTH, FLAT_LOGIT, InflationLogit, VanishingRows

_FLAT_LOG = 4.0  # Beyond this size of a parameter's log, the likelihood flattens exponentially.
_CLOSE = 0.04  # The decrement is below this within a fifth of a standard error.


class Pinned(NamedTuple):
    """A Pinned says where a search goes on from. `held` must still be assigned to the vector."""

    vector: Floats
    held: dict[int, float]


class NewtonStep(NamedTuple):
    """A NewtonStep holds a search's next step, and its squared length in standard errors."""

    step: Floats
    decrement: float


@dataclass(frozen=True, eq=False)
class FamilyLimit:
    """At a FamilyLimit a family's own parameter is as good as 0 or infinite, having this `value`.

    `entry` is the parameter's log in the flat vector, and `start` is that log's default start.
    """

    entry: int
    value: float
    start: float

    def _outwards(self, vector: Floats) -> float:
        return float(vector[self.entry] if self.value > 1 else -vector[self.entry])

    def pin(
        self, vector: Floats, held: Mapping[int, float], newton: NewtonStep | None
    ) -> Pinned | None:
        """Near its maximum the likelihood is a parabola in exp(-|entry|), which is 0 at the limit.

        A step of over a half in the entry puts the top of that parabola at 0 or beyond. Without a
        step, being near is enough.
        """
        drawn = newton is None or (newton.decrement < _CLOSE and self._outwards(newton.step) > 0.6)
        if self.entry in held or not (drawn and self._outwards(vector) > _FLAT_LOG):
            return None
        return Pinned(vector, {**held, self.entry: self.value})

    def undetermined(self, vector: Floats, *, pinned: bool) -> list[int]:
        """Return the entries that have no estimate, if the vector is `pinned` here or close by."""
        return [self.entry] if self._outwards(vector) > _FLAT_LOG else []

    def move_off(self, vector: Floats) -> None:
        """Move a start away from the limit, near which no slope is left to show the way back."""
        vector[self.undetermined(vector, pinned=False)] = self.start


@dataclass(frozen=True, eq=False)
class NoInflation:
    """At this boundary the probability of inflation is 0, in all rows or in some.

    `given` are the parameters that the caller holds.
    """

    logit: InflationLogit
    given: Mapping[int, float]

    def pin(
        self, vector: Floats, held: Mapping[int, float], newton: NewtonStep | None
    ) -> Pinned | None:
        if newton is not None and not newton.decrement < _CLOSE:
            return None
        step = None if newton is None else newton.step
        rows = self.logit.vanishing_rows(vector, step, self.given)
        entries = np.array(self.logit.entries)
        earlier = {k for k in entries.tolist() if k in held and k not in self.given}
        if rows is None or np.count_nonzero(rows.pivots) <= len(earlier):
            return None
        moved = vector.copy()
        moved[entries] = self._at_depth(rows, FAR_DEPTH)
        kept = {k: value for k, value in held.items() if k not in earlier}
        return Pinned(moved, kept | {k: moved[k] for k in entries[rows.pivots].tolist()})

    def undetermined(self, vector: Floats, *, pinned: bool) -> list[int]:
        rows = self.logit.vanishing_rows(vector, 0 * vector if pinned else None, self.given)
        return [] if rows is None else np.array(self.logit.entries)[rows.undetermined].tolist()

    def move_off(self, vector: Floats) -> None:
        if (rows := self.logit.vanishing_rows(vector, 0 * vector, self.given)) is not None:
            vector[self.logit.entries] = self._at_depth(rows, 1 - FLAT_LOGIT)

    def approach_held(self, vector: Floats) -> None:
        """Move a start at this boundary towards a held value, without moving any other row."""
        entries = self.logit.entries
        changing = [j for j, k in enumerate(entries) if self.given.get(k, vector[k]) != vector[k]]
        if changing and (rows := self.logit.vanishing_rows(vector, 0 * vector, ())) is not None:
            for j in [j for j in changing if abs(rows.direction[j]) > 1e-9][:1]:
                depth = (self.given[entries[j]] - rows.base[j]) / rows.direction[j]
                vector[entries] = self._at_depth(rows, max(depth, 0.0))

    @staticmethod
    def _at_depth(rows: VanishingRows, depth: float) -> Floats:
        coef = rows.base + depth * rows.direction
        whole = coef.round() + 0.0  # A simple limit then reads -40 and 0.
        return np.where(rows.undetermined & (abs(coef - whole) < 1e-12), whole, coef)


@dataclass(frozen=True, eq=False)
class ZeroVariance:
    """At this boundary an effect with a held correlation has an SD of 0.

    The roots with that correlation form a cone, whose tip a smooth search cannot pass.
    """

    space: ParameterSpace
    effect: int
    typical_sd: float

    def _row(self, vector: Floats) -> Floats:
        row: Floats = self.space.covariance.root(vector)[self.effect] / self.typical_sd
        return row

    def pin(
        self, vector: Floats, held: Mapping[int, float], newton: NewtonStep | None
    ) -> Pinned | None:
        row = self._row(vector)
        collapses = newton is None or row @ self._row(newton.step) < -0.7 * row @ row
        if np.linalg.norm(row) < 0.05 and (collapses or row @ row < 1e-8):
            return Pinned(vector, self.space.without_effect(held, self.effect))
        return None


InfiniteLimit = FamilyLimit | NoInflation
Boundary = InfiniteLimit | ZeroVariance


def zero_variances(fixed: FixedParameters, typical_sds: Floats) -> list[ZeroVariance]:
    space, held = fixed.space, fixed.held
    effects = {j for k in held if space.all[k].is_correlation for j in space.all[k].effects}
    free = (effect for effect in sorted(effects) if space.sd_index(effect) not in held)
    return [ZeroVariance(space, effect, typical_sds[effect]) for effect in free]
