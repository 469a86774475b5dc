"""A submodel's design at any time, for an association by current value."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq

from .._checks import Floats, Integers
from ..prediction.rows import Rows
from .columns import Column, Table
from .design import predictors_of
from .expressions import Node
from .readers import Reader
from .variables import Evaluator

_SEARCH_POINTS = 1000


@dataclass(frozen=True, eq=False)
class Trajectory:
    """`subjects` has the source's covariates other than time, which are constant for a subject."""

    source: Reader
    time: str
    subjects: Table

    def __call__(self, times: Floats, rows: Integers) -> Rows:
        columns = {name: column.take(rows) for name, column in self.subjects.columns.items()}
        columns[self.time] = Column(self.time, "numeric", times)
        matrices = self.source.encoder.encode(Table(columns, self.subjects.rows[rows], 0))
        return Rows(matrices.x, offset=matrices.offset, **self.source.effect_columns(matrices.z))


def covariates_of(source: Reader, time: str) -> list[str]:
    return [name for name in source.encoder.kinds if name != time]


def kinks(source: Reader, time: str, last: float) -> set[float]:
    """The times up to `last` at which the design jumps or bends, if that is the same for all."""

    def excess(times: Any, node: Node, level: float) -> Floats:
        column = Column(time, "numeric", np.atleast_1d(times))
        table = Table({time: column}, np.zeros(len(column.values), dtype=np.int64), 0)
        evaluator = Evaluator(table, False, {}, dict(source.encoder.states))
        return evaluator.numbers(node, f"a term in {time}") - level

    found, grid = set(), last * np.linspace(1e-3, 1, _SEARCH_POINTS) ** 3
    for node, level in _thresholds(source, time):
        above = excess(grid, node, level) >= 0
        for k in np.flatnonzero(above[1:] != above[:-1]):
            root = brentq(lambda t, *at: excess(t, *at).item(), grid[k], grid[k + 1], (node, level))
            found.add(float(f"{root:.12g}"))
    return found


def _thresholds(source: Reader, time: str) -> Iterator[tuple[Node, float]]:
    """Functions of time alone, each with a level at which some term that uses it is not smooth."""
    for expression in (*predictors_of(source.formula, None), *source.encoder.offsets):
        for node in expression.root.walk():
            if set(node.columns()) != {time}:
                continue
            if node.operation in ("less", "less_equal", "greater", "greater_equal"):
                yield Node("subtract", node.operands), 0.0
            elif node.operation == "abs":
                yield node.operands[0], 0.0
            for knot in set(source.encoder.states.get(node, {}).get("knots", ())):
                yield node.operands[0], knot


def trajectory(source: Reader, time: str, table: Table, visits: Table | None) -> Trajectory:
    """For the subjects of the table's rows, with covariates from there or else from the visits."""
    names, everyone = covariates_of(source, time), np.arange(len(table.rows))
    columns = {name: table.columns[name].take(everyone) for name in names if name in table.columns}
    if names and visits is not None:
        own, theirs, count = source.match_rows(table, visits)
        a_visit = np.full(count, -1)
        a_visit[theirs] = np.arange(len(theirs))
        seen = a_visit[own] >= 0
        for name in names:
            column = visits.columns[name]
            for row in visits.rows[column.values != column.values[a_visit[theirs]]]:
                raise ValueError(
                    f"{name!r} changes within a subject (row {row} of the visits), so the current "
                    f"value is unknown between visits; write it in terms of {time!r} in the "
                    "formula, or use association='loadings'"
                )
            visited = column.take(a_visit[own])
            if name in columns:
                for row in table.rows[seen & (columns[name].plain() != visited.plain())]:
                    raise ValueError(f"{name!r} in row {row} differs from that subject's visits")
            elif seen.all():
                columns[name] = visited
    for name in names:
        if name not in columns:
            raise ValueError(
                f"the current value needs {name!r}, which no visit gives for some subjects; add "
                "that column to their table"
            )
    return Trajectory(source, time, Table(columns, table.rows, 0))
