"""The times at which the terms of a formula jump or bend, found from the expressions in them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._checks import Floats, Integers
from ..prediction.breaks import as_matrix, require_few_breaks
from .expressions import Node
from .variables import States

Evaluate = Callable[[Node, Floats, Integers], Floats]  # for some subjects, each at one time

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal")
_LINEAR = ("add", "subtract", "negative", "positive", "I", "offset", "center", "scale")
_STEEP_AT_ZERO = ("sqrt", "power", "log", "log2", "log10", "log1p")
# The fractions of a follow-up at which a curve is searched; those near 0 are for a logarithm.
_GRID = np.r_[np.geomspace(1e-9, 2**-8, 16), np.linspace(2**-7, 1, 128)]
_BISECTIONS = 46
_SUBJECTS_AT_ONCE = 2**11


@dataclass(frozen=True)
class Threshold:
    """A term is not smooth where `argument` passes one of the `levels`.

    For a rounded argument these are instead halfway between the multiples of `step`.
    """

    argument: Node
    levels: tuple[float, ...] = (0.0,)
    step: float | None = None

    def passed(self, values: Floats) -> Any:
        """The number of the first level above each value."""
        if self.step is None:
            return np.searchsorted(self.levels, values, side="right")
        return np.floor(values / self.step + 0.5)

    def level(self, numbers: Any) -> Any:
        return np.take(self.levels, numbers) if self.step is None else (numbers + 0.5) * self.step


def thresholds_in(root: Node, time: str, states: States) -> Iterator[Threshold]:
    """Those of an expression that depend on time, with the inner ones first."""
    for node in reversed(list(root.walk())):
        if time not in node.columns():
            continue
        if node.operation in _COMPARISONS:
            yield Threshold(Node("subtract", node.operands))
        elif node.operation == "abs":
            yield Threshold(node.operands[0])
        elif node.operation == "round":
            yield Threshold(node.operands[0], step=10.0 ** -dict(node.options).get("digits", 0))
        elif "knots" in (state := states.get(node, {})):
            bounds = (state[key] for key in ("lower_bound", "upper_bound") if key in state)
            yield Threshold(node.operands[0], tuple(sorted({*state["knots"], *bounds})))


def is_linear(node: Node, time: str) -> bool:
    """Whether an expression is a straight line in time for each subject."""
    moving = [operand for operand in node.operands if time in operand.columns()]
    scaled = len(moving) == 1 and (
        node.operation == "multiply"
        or (node.operation == "divide" and moving[0] is node.operands[0])
    )
    if moving and not (scaled or node.operation in _LINEAR):
        return False
    return all(is_linear(operand, time) for operand in moving)


def is_irregular(root: Node, time: str, states: States) -> bool:
    """Whether splitting time at the same points for all subjects may not be enough for a term.

    That is so for a curve that depends on the subject, and for one such as ``sqrt(abs(t - 2))``,
    whose slope is infinite at a threshold.
    """
    if is_linear(root, time):
        return False
    steep = (node for node in root.walk() if node.operation in _STEEP_AT_ZERO)
    return set(root.columns()) != {time} or any(
        any(thresholds_in(node, time, states)) for node in steep
    )


def crossing_times(
    thresholds: Sequence[Threshold], time: str, evaluate: Evaluate, ends: Floats
) -> Floats:
    """The breaks of each subject: when it passes any threshold, between 0 and its end."""
    owners, times = [np.empty(0, dtype=np.int64)], [np.empty(0)]
    for first in range(0, len(ends), _SUBJECTS_AT_ONCE):
        subjects = first + np.flatnonzero(ends[first : first + _SUBJECTS_AT_ONCE])
        found = np.empty((len(subjects), 0))
        for threshold in thresholds if len(subjects) else ():
            own = _crossings(threshold, time, evaluate, subjects, ends[subjects], found)
            found = np.hstack([found, own])
        owners.append(subjects[found.nonzero()[0]])
        times.append(found[found.nonzero()])
    return as_matrix(np.concatenate(owners), np.concatenate(times), len(ends))


def _crossings(
    threshold: Threshold,
    time: str,
    evaluate: Evaluate,
    subjects: Integers,
    ends: Floats,
    known: Floats,
) -> Floats:
    """The breaks that one threshold makes, given those `known` from the thresholds inside it."""
    argument = threshold.argument
    if linear := is_linear(argument, time):
        grid = ends[:, None] * [0.0, 1.0]
    else:
        # A curve can pass a level and return between two points of a grid. It does so around a
        # bend or a zero of one of its parts, as in (t - switch)^2 < 0.001, so those join the grid.
        lines = [
            node for node in argument.walk() if time in node.columns() and is_linear(node, time)
        ]
        zeros = (
            _crossings(Threshold(line), time, evaluate, subjects, ends, known) for line in lines
        )
        grid = np.hstack([ends[:, None] * _GRID, known, *zeros])
        grid = np.sort(np.maximum(grid, grid[:, :1]))
        grid = np.sort(np.hstack([grid, (grid[:, 1:] + grid[:, :-1]) / 2]))
    values = evaluate(argument, grid.ravel(), subjects.repeat(grid.shape[1])).reshape(grid.shape)

    # Each level that is passed between two neighbouring points is one crossing.
    passed = threshold.passed(values)
    counts = abs(np.diff(passed))
    require_few_breaks(counts.sum(axis=1).max())
    rows, left = counts.nonzero()
    counts = counts[rows, left].astype(np.int64)
    rows, left = rows.repeat(counts), left.repeat(counts)
    ranks = np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)
    levels = threshold.level(np.minimum(passed[rows, left], passed[rows, left + 1]) + ranks)
    low, high = grid[rows, left], grid[rows, left + 1]
    before, after = values[rows, left], values[rows, left + 1]
    if linear:
        high = high * ((levels - before) / (after - before))
    elif len(rows):
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_past = (evaluate(argument, middle, subjects[rows]) >= levels) == (after > before)
            low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
    inside = (high > 0) & (high < ends[rows])
    return as_matrix(rows[inside], high[inside], len(subjects))
