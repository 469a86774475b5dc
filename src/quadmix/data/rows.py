"""This module defines the one record of rows that serves training, histories and new data."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from .._checks import Floats, Integers, by_row, require

MEAN = "mean"  # Every outcome has a predictor of this name.


class Predictor(NamedTuple):
    """A Predictor holds the columns of ``offset + x . coef + z . effects``. Two may be None."""

    x: Floats
    z: Any = None
    offset: Any = None

    def take(self, rows: Integers) -> "Predictor":
        x, z, offset = self
        return Predictor(_take(x, rows), _take(z, rows), _take(offset, rows))

    def all_columns(self) -> Floats:
        parts = [self.x, None if self.z is self.x else self.z, self.offset]
        present = [part for part in parts if part is not None]
        return np.column_stack(present) if present[1:] else self.x


PredictorAtTimes = Callable[[Floats, Integers], Predictor]
"""Such a function gives a predictor's columns for the rows at some positions, one time for each."""


@dataclass(eq=False, slots=True)
class OutcomeData:
    """An OutcomeData holds checked rows of one outcome. What the rows lack is None.

    Attributes
    ----------
    predictors
        The columns of each linear predictor, by its name.
    y, trials, exposure, weights
        The responses, their binomial trials, their time at risk, and the row weights.
    time, start
        A survival outcome's row is at risk from `start`, or else from 0, until `time`. For another
        outcome `time` is when the row was observed.
    breaks
        For each row, the times at which its hazard's integral is split, padded with zeros.
    positions
        Each row's position among the rows that were first read.
    clusters
        The number of each row's cluster in the finest grouping, once `groups` have been numbered.
    levels
        With crossed groupings, the number of each row's level in each, as a row of an array.
    current
        The function that gives another outcome's predictor, for an association by current value.
    groups
        The ids of the rows in each grouping, the coarsest first. `take` leaves them behind.
    """

    predictors: dict[str, Predictor]
    y: Any = None
    trials: Any = None
    exposure: Any = None
    weights: Any = None
    time: Any = None
    start: Any = None
    breaks: Any = None
    positions: Any = None
    clusters: Any = None
    levels: Any = None
    current: PredictorAtTimes | None = None
    groups: tuple[Any, ...] = ()

    def __len__(self) -> int:
        return len(self.predictors[MEAN].x if self.y is None else self.y)

    def take(self, rows: Integers) -> "OutcomeData":
        predictors = {name: each.take(rows) for name, each in self.predictors.items()}
        arrays = [_take(array, rows) for array in _arrays_of(self)]
        taken = OutcomeData(predictors, *arrays)
        taken.current = self.current
        return taken


_arrays_of = attrgetter(*(field.name for field in fields(OutcomeData)[1:-2]))


def given_ids(groups: Any, inner_groups: Any) -> tuple[Any, ...]:
    """Return the field `groups`, from the two arguments in which users give ids."""
    return (groups,) if inner_groups is None else (groups, inner_groups)


def not_negative(name: str, given: Any, rows: int, rule: str = "none may be negative") -> Floats:
    checked = by_row(name, given, rows)
    require(checked >= 0, name, checked, rule)
    return checked


def _take(array: Any, rows: Integers) -> Any:
    if array is None:
        return None
    # take is several times faster, but it would first copy the whole of a column-major matrix.
    return array.take(rows, axis=0) if array.flags.c_contiguous else array[rows]
