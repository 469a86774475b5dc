"""This module finds the times at which the terms of a formula jump or have a kink.

An integral over time is accurate only if it is split at those times, which are called its breaks.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._checks import Floats, Integers
from ..prediction.breaks import as_matrix, require_few_breaks
from .expressions import Node
from .splines import all_knots
from .variables import TransformStates

# This evaluates a node at some times, each of which belongs to one of some subjects.
Evaluate = Callable[[Node, Floats, Integers], Floats]

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal")
_LINEAR = ("add", "subtract", "negative", "positive", "I", "offset", "center", "scale")
_STEEP_AT_ZERO = ("sqrt", "power", "log", "log2", "log10", "log1p")
# A curve is searched at these fractions of a follow-up. A logarithm needs those near 0.
_GRID = np.r_[np.geomspace(1e-9, 2**-8, 16), np.linspace(2**-7, 1, 128)]
_BISECTIONS = 46
_SUBJECTS_AT_ONCE = 2**11


@dataclass(frozen=True)
class Breakpoint:
    """A Breakpoint says that a term is not smooth where `argument` passes one of the `cutoffs`.

    For a rounded argument these are instead halfway between the multiples of `step`.
    """

    argument: Node
    cutoffs: tuple[float, ...] = (0.0,)
    step: float | None = None

    def passed(self, values: Floats) -> Any:
        """Return the index of the first cutoff above each value."""
        if self.step is None:
            return np.searchsorted(self.cutoffs, values, side="right")
        return np.floor(values / self.step + 0.5)

    def cutoff(self, index: Any) -> Any:
        return np.take(self.cutoffs, index) if self.step is None else (index + 0.5) * self.step


def breakpoints_in(root: Node, time: str, states: TransformStates) -> Iterator[Breakpoint]:
    """Yield the breakpoints of an expression that depend on time, with the inner ones first."""
    for node in reversed(list(root.walk())):
        if time not in node.columns():
            continue
        if node.operation in _COMPARISONS:
            yield Breakpoint(Node("subtract", node.operands))
        elif node.operation == "abs":
            yield Breakpoint(node.operands[0])
        elif node.operation == "round":
            yield Breakpoint(node.operands[0], step=10.0 ** -dict(node.options).get("digits", 0))
        elif "knots" in states.get(node, {}):
            yield Breakpoint(node.operands[0], tuple(sorted(set(all_knots(states[node])))))


def is_linear(node: Node, time: str) -> bool:
    """Return whether an expression is a straight line in time for each subject."""
    moving = [operand for operand in node.operands if time in operand.columns()]
    is_multiple = node.operation == "multiply" and len(moving) == 1
    is_fraction = node.operation == "divide" and moving == [node.operands[0]]
    stays_linear = not moving or is_multiple or is_fraction or node.operation in _LINEAR
    return stays_linear and all(is_linear(operand, time) for operand in moving)


def is_irregular(root: Node, time: str, states: TransformStates) -> bool:
    """Return whether a term may need other breaks than those that all subjects share.

    That is so for a curve that depends on the subject, and for one such as ``sqrt(abs(t - 2))``,
    whose slope is infinite at a breakpoint.
    """
    if is_linear(root, time):
        return False
    steep = (node for node in root.walk() if node.operation in _STEEP_AT_ZERO)
    has_breakpoints = (any(breakpoints_in(node, time, states)) for node in steep)
    return set(root.columns()) != {time} or any(has_breakpoints)


def crossing_times(
    breakpoints: Sequence[Breakpoint], time: str, evaluate: Evaluate, ends: Floats
) -> Floats:
    """Return a row for each subject, with the times before its end at which it has a break."""
    owners, times = [np.empty(0, dtype=np.int64)], [np.empty(0)]
    for first in range(0, len(ends), _SUBJECTS_AT_ONCE):
        subjects = first + np.flatnonzero(ends[first : first + _SUBJECTS_AT_ONCE])
        found = np.empty((len(subjects), 0))
        for point in breakpoints if len(subjects) else ():
            own = _crossings(point, time, evaluate, subjects, ends[subjects], found)
            found = np.hstack([found, own])
        owners.append(subjects[found.nonzero()[0]])
        times.append(found[found.nonzero()])
    return as_matrix(np.concatenate(owners), np.concatenate(times), len(ends))


def _crossings(
    point: Breakpoint, time: str, evaluate: Evaluate, subjects: Any, ends: Floats, known: Floats
) -> Floats:
    """Return the breaks of one breakpoint, given those `known` from the breakpoints inside it."""
    argument = point.argument
    if linear := is_linear(argument, time):
        grid = ends[:, None] * [0.0, 1.0]
    else:
        # A curve can pass a cutoff and return between two points of a grid. It does so around a
        # kink or a zero of one of its parts, as in (t - switch)^2 < 0.001, so those join the grid.
        parts = (node for node in argument.walk() if time in node.columns())
        lines = (Breakpoint(node) for node in parts if is_linear(node, time))
        zeros = (_crossings(line, time, evaluate, subjects, ends, known) for line in lines)
        grid = np.hstack([ends[:, None] * _GRID, known, *zeros])
        grid = np.sort(np.maximum(grid, grid[:, :1]))
        grid = np.sort(np.hstack([grid, (grid[:, 1:] + grid[:, :-1]) / 2]))
    values = evaluate(argument, grid.ravel(), subjects.repeat(grid.shape[1])).reshape(grid.shape)

    # Each cutoff that is passed between two neighbouring points is one crossing.
    passed = point.passed(values)
    counts = abs(np.diff(passed))
    require_few_breaks(counts.sum(axis=1).max())
    rows, left = counts.nonzero()
    counts = counts[rows, left].astype(np.int64)
    rows, left = rows.repeat(counts), left.repeat(counts)
    ranks = np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)
    cutoffs = point.cutoff(np.minimum(passed[rows, left], passed[rows, left + 1]) + ranks)
    low, high = grid[rows, left], grid[rows, left + 1]
    before, after = values[rows, left], values[rows, left + 1]
    if linear:
        high = high * ((cutoffs - before) / (after - before))
    elif len(rows):
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_past = (evaluate(argument, middle, subjects[rows]) >= cutoffs) == (after > before)
            low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
    inside = (high > 0) & (high < ends[rows])
    return as_matrix(rows[inside], high[inside], len(subjects))
