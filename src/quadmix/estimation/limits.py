"""Edges of the parameter space that are simpler models, and that Newton's method never reaches.

A search asks each limit whether it is being drawn there. The limit then answers with a `Pinned`:
the vector at the limit, and the quantities to hold so that it stays there.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._checks import Floats
from .charts import Chart
from .inflation import FAR_DEPTH, FLAT_LOGIT, Face, ZeroPart
from .quantities import Quantities

_FAR_THETA = 1e15  # as good as infinite in double precision
_FLAT_LOG_THETA = 4.0  # beyond which the likelihood flattens exponentially
_CLOSE = 0.04  # the decrement within a fifth of a standard error


class Pinned(NamedTuple):
    """Where a search goes on from: `held` must still be assigned to the vector."""

    vector: Floats
    held: dict[int, float]


class Move(NamedTuple):
    """A search's Newton step, and its squared length in standard errors."""

    step: Floats
    decrement: float


@dataclass(frozen=True, eq=False)
class InfiniteTheta:
    """The Poisson law, as the limit of the negative binomial."""

    entry: int
    start: float

    def pin(self, vector: Floats, held: Mapping[int, float], move: Move | None) -> Pinned | None:
        """Close to the top the likelihood is a parabola in 1 / theta, and a step of over a half in
        log theta puts that top at 0 or beyond. Without a move, being near is enough.
        """
        drawn = move is None or (move.decrement < _CLOSE and move.step[self.entry] > 0.6)
        if self.entry in held or not (drawn and vector[self.entry] > _FLAT_LOG_THETA):
            return None
        return Pinned(vector, {**held, self.entry: _FAR_THETA})

    def open_entries(self, vector: Floats, pinned: bool) -> list[int]:
        """The entries that have no estimate, if the vector is `pinned` here or is else close by."""
        return [self.entry] if vector[self.entry] > _FLAT_LOG_THETA else []

    def retreat(self, vector: Floats) -> None:
        """Move a start off the flat, where no slope is left to show the way back."""
        vector[self.open_entries(vector, False)] = self.start


@dataclass(frozen=True, eq=False)
class NoInflation:
    """A zero probability of 0, in all rows or in some. `given` is what the caller holds."""

    zeros: ZeroPart
    given: Mapping[int, float]

    def pin(self, vector: Floats, held: Mapping[int, float], move: Move | None) -> Pinned | None:
        if move is not None and not move.decrement < _CLOSE:
            return None
        face = self.zeros.face(vector, None if move is None else move.step, self.given)
        entries = np.array(self.zeros.entries)
        earlier = {k for k in entries.tolist() if k in held and k not in self.given}
        if face is None or np.count_nonzero(face.pivots) <= len(earlier):
            return None
        moved = vector.copy()
        moved[entries] = self._at_depth(face, FAR_DEPTH)
        kept = {k: value for k, value in held.items() if k not in earlier}
        return Pinned(moved, kept | {k: moved[k] for k in entries[face.pivots].tolist()})

    def open_entries(self, vector: Floats, pinned: bool) -> list[int]:
        face = self.zeros.face(vector, 0 * vector if pinned else None, self.given)
        return [] if face is None else np.array(self.zeros.entries)[face.open].tolist()

    def retreat(self, vector: Floats) -> None:
        if (face := self.zeros.face(vector, 0 * vector, self.given)) is not None:
            vector[self.zeros.entries] = self._at_depth(face, 1 - FLAT_LOGIT)

    def make_way(self, vector: Floats) -> None:
        """Bring a start on a face to a held value by its depth, which moves no other row."""
        entries = self.zeros.entries
        changing = [j for j, k in enumerate(entries) if self.given.get(k, vector[k]) != vector[k]]
        if changing and (face := self.zeros.face(vector, 0 * vector, ())) is not None:
            for j in [j for j in changing if abs(face.direction[j]) > 1e-9][:1]:
                depth = (self.given[entries[j]] - face.base[j]) / face.direction[j]
                vector[entries] = self._at_depth(face, max(depth, 0.0))

    @staticmethod
    def _at_depth(face: Face, depth: float) -> Floats:
        coef = face.base + depth * face.direction
        whole = coef.round() + 0.0  # so that a plain limit reads -40 and 0
        return np.where(face.open & (abs(coef - whole) < 1e-12), whole, coef)


@dataclass(frozen=True, eq=False)
class Apex:
    """An SD of 0, for an effect with a held correlation: the tip of the cone that is allowed."""

    quantities: Quantities
    effect: int
    typical_sd: float

    def _row(self, vector: Floats) -> Floats:
        row: Floats = self.quantities.vector.factor(vector)[self.effect] / self.typical_sd
        return row

    def pin(self, vector: Floats, held: Mapping[int, float], move: Move | None) -> Pinned | None:
        row = self._row(vector)
        collapses = move is None or row @ self._row(move.step) < -0.7 * row @ row
        if np.linalg.norm(row) < 0.05 and (collapses or row @ row < 1e-8):
            return Pinned(vector, self.quantities.without_effect(held, self.effect))
        return None


Asymptote = InfiniteTheta | NoInflation
Limit = Asymptote | Apex


def apexes(chart: Chart, typical_sds: Floats) -> list[Apex]:
    quantities, held = chart.restrictions.quantities, chart.restrictions.held
    correlations = (quantities.all[k] for k in held if quantities.all[k].role == "cor")
    effects = sorted({effect for each in correlations for effect in each.place})
    free = (effect for effect in effects if quantities.sd_index(effect) not in held)
    return [Apex(quantities, effect, typical_sds[effect]) for effect in free]
