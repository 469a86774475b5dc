"""This module gives a submodel's design at any time, for an association by current value."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._checks import Floats, Integers
from ..data.rows import MEAN, Predictor
from ..prediction.breaks import find_breaks
from ..spec.time_rules import TimeRule
from .breakpoints import Breakpoint, breakpoints_in, crossing_times, is_irregular
from .columns import Column, Table
from .design import predictors_of
from .expressions import Node
from .submodel_encoder import SubmodelEncoder
from .variables import Evaluator


@dataclass(frozen=True, eq=False)
class Trend:
    """A Trend is the formula of the `source` of a current value, as a function of `time`."""

    source: SubmodelEncoder
    time: str

    @property
    def covariates(self) -> list[str]:
        return [name for name in self.source.design.kinds if name != self.time]

    @cached_property
    def _terms(self) -> list[Node]:
        expressions = *predictors_of(self.source.formula, {}), *self.source.design.offsets
        return [expression.root for expression in expressions]

    @cached_property
    def breakpoints(self) -> list[Breakpoint]:
        states = self.source.design.states
        found = (each for term in self._terms for each in breakpoints_in(term, self.time, states))
        return list(dict.fromkeys(found))

    @cached_property
    def is_irregular(self) -> bool:
        """Whether each subject needs breaks of its own in the integral over time."""
        states = self.source.design.states
        return any(is_irregular(term, self.time, states) for term in self._terms)

    def shared_breaks(self, last: float) -> Floats:
        """Return the times before `last` at which every subject's design jumps or has a kink."""
        shared = [each for each in self.breakpoints if set(each.argument.columns()) == {self.time}]
        anyone = Trajectory(self, Table({}, np.zeros(1, dtype=np.int64), 0))
        (times,) = crossing_times(shared, self.time, anyone.evaluate, np.array([last]))
        # Rounding makes them the same whatever the last time is.
        return np.unique([float(f"{time:.12g}") for time in times])


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A Trajectory is a trend for some `subjects`, whose covariates are constant over time."""

    trend: Trend
    subjects: Table

    def __call__(self, times: Floats, rows: Integers) -> Predictor:
        source = self.trend.source
        return source.predictors(*source.design.encode(self._table(times, rows)))[MEAN]

    def evaluate(self, node: Node, times: Floats, rows: Integers) -> Floats:
        states = dict(self.trend.source.design.states)
        evaluator = Evaluator(self._table(times, rows), training=False, states=states)
        return evaluator.numbers(node, f"a term in {self.trend.time}")

    def breaks(self, ends: Floats, rule: TimeRule) -> Floats:
        """Return where to split each subject's time up to its end, besides where the rule does."""
        trend = self.trend
        if trend.is_irregular:
            own = crossing_times(trend.breakpoints, trend.time, self.evaluate, ends)
            # The rule has the shared ones already, though rounded.
            for shared in rule.breaks:
                own[abs(own - shared) <= 1e-11 * shared] = 0
            return np.hstack([own, find_breaks(self._columns, ends, rule.breaks, own)])
        later = np.empty(0)
        if trend.breakpoints and ends.max() > rule.searched:
            later = np.setdiff1d(trend.shared_breaks(ends.max()), rule.breaks)
        return np.broadcast_to(later, (len(ends), len(later)))

    def _table(self, times: Floats, rows: Integers) -> Table:
        columns = {name: column.take(rows) for name, column in self.subjects.columns.items()}
        columns[self.trend.time] = Column(self.trend.time, "numeric", times)
        return Table(columns, self.subjects.rows[rows], 0)

    def _columns(self, times: Floats, rows: Integers) -> Floats:
        return self(times, rows).all_columns()


def trajectory(trend: Trend, table: Table, visits: Table | None) -> Trajectory:
    """Return the trajectory of a table's subjects, with covariates from it or from the visits."""
    source, time = trend.source, trend.time
    names, everyone = trend.covariates, np.arange(len(table.rows))
    columns = {name: table.columns[name].take(everyone) for name in names if name in table.columns}
    if names and visits is not None:
        own, theirs, count = source.match_rows(table, visits, ("a table", "that of the visits"))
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
    return Trajectory(trend, Table(columns, table.rows, 0))
