"""One submodel's formula with what it learned in training: it turns tables into rows of arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._checks import Floats, Integers
from ..likelihood.families import Family
from ..likelihood.groups import Coded, find_clusters, find_nested_clusters, join_ids
from ..prediction.rows import Rows
from .columns import Column, Table, column_names_of, read_table
from .design import read_response
from .encoder import Encoder, Matrices
from .expressions import Node
from .formula import parse_formula
from .groups import read_groups
from .responses import Coding
from .variables import Evaluator


@dataclass(frozen=True, eq=False)
class Reader:
    """`formula` has a random term, which is ours if the submodel is tied by an association.

    `effects` are the places of its z columns among the model's, of which `split` are outer, and
    `effect_count` in all. `time` is the column of the time of a row, if it has been named.
    """

    formula: str
    zero_formula: str | None
    family: Family
    encoder: Encoder
    coding: Coding
    response_states: Mapping[Node, Mapping[str, Any]]
    levels: tuple[tuple[str, ...], ...]
    effects: tuple[int, ...]
    split: int
    effect_count: int
    time: str | None

    @property
    def id_columns(self) -> list[str]:
        return list(dict.fromkeys(name for level in self.levels for name in level))

    def ids(self, table: Table) -> tuple[Coded, Coded | None]:
        """Inner ids need only differ within an outer cluster."""
        outer = read_groups(self.levels[0], table)
        if len(self.levels) == 1:
            return Coded(outer.codes, outer.labels), None
        own = tuple(name for name in self.levels[1] if name not in self.levels[0]) or self.levels[1]
        inner = read_groups(own, table)
        return Coded(outer.codes, outer.labels), Coded(inner.codes, inner.labels)

    def arrays(self, matrices: Matrices) -> dict[str, Any]:
        """The design as arguments of Rows or Outcome, with zeros for others' effects."""
        arrays = {"x": matrices.x, "z": None, "offset": matrices.offset}
        if self.effects:
            z = matrices.z
            if self.effects != tuple(range(self.effect_count)):
                z = np.zeros((len(z), self.effect_count), order="F")
                z[:, self.effects] = matrices.z
            arrays["z"] = z[:, : self.split]
            if self.split < self.effect_count:
                arrays["inner_z"] = z[:, self.split :]
        return arrays

    def read(
        self, data: Any, history: bool, ids: bool, trials: bool, extra: Sequence[str]
    ) -> tuple[Table, dict[str, Any]]:
        """The arguments of Rows. Only a history may have missing values, whose rows it loses."""
        response = parse_formula(self.formula).response
        root, available = response.root, column_names_of(data)
        timed = root.operation == "Surv"
        names = [*self.encoder.kinds, *extra, *(self.id_columns if ids else ())]
        sized = root.operation == "cbind" and trials and set(root.columns()) <= set(available)
        if history or sized:
            names += root.columns()
        elif timed:
            names += root.operands[0].columns()
        table = read_table(data, names, drop_missing=history)
        matrices = self.encoder.encode_table(table)
        arrays = {**self.arrays(matrices), "zero_x": matrices.zero_x}
        evaluator = Evaluator(table, not self.response_states, {}, dict(self.response_states))
        if history:
            found = read_response(response, evaluator)
            sizes = (
                1.0 if found.trials is None and "trials" in self.family.options else found.trials
            )
            arrays |= {
                "y": self.coding.encode(found, self.family, table),
                "trials": sizes,
                "time": found.times,
            }
        elif timed:
            arrays["time"] = evaluator.numbers(root.operands[0], response.name)
        elif "trials" in self.family.options and (root.operation != "cbind" or sized):
            arrays["trials"] = read_response(response, evaluator).trials if sized else 1.0
        if ids:
            arrays["groups"], arrays["inner_groups"] = self.ids(table)
        return table, arrays


def match_rows(reader: Reader, table: Table, other: Table) -> tuple[Integers, Integers, int]:
    """The subject of each row of two tables, by id, and the number of subjects."""
    each = []
    for own in (table, other):
        outer, inner = reader.ids(own)
        rows = len(own.rows)
        each.append(
            find_clusters(outer, rows)
            if inner is None
            else find_nested_clusters(outer, inner, rows)
        )
    labels, places = join_ids(each)
    return places[0][each[0].codes()], places[1][each[1].codes()], len(labels)


def covariates_of(source: Reader, time: str) -> list[str]:
    return [name for name in source.encoder.kinds if name != time]


def trajectory(
    source: Reader, time: str, table: Table, visits: Table | None
) -> Callable[[Floats, Integers], Rows]:
    """The source's rows at any times, for the subjects of the table's rows.

    Its other covariates are constant for a subject: they come from the table, or else the visits.
    """
    columns, names = {}, covariates_of(source, time)
    if names and visits is not None:
        own, theirs, count = match_rows(source, table, visits)
        first = np.full(count, -1)
        first[theirs[::-1]] = np.arange(len(theirs))[::-1]
        seen = first[own] >= 0
    for name in names:
        if visits is not None:
            column = visits.columns[name]
            for row in np.flatnonzero(column.values != column.values[first[theirs]]):
                raise ValueError(
                    f"{name!r} changes within a subject (row {visits.rows[row]} of the visits), so the "
                    f"current value is unknown between visits; write it in terms of {time!r} in the "
                    "formula, or use association='loadings'"
                )
            if name not in table.columns and seen.all():
                columns[name] = column.take(first[own])
                continue
        if name not in table.columns:
            raise ValueError(
                f"the current value needs {name!r}, which no visit gives for some subjects; add that "
                "column to their table"
            )
        columns[name] = table.columns[name]
        if visits is not None:
            differs = seen & (_plain(columns[name]) != _plain(column.take(first[own])))
            for row in np.flatnonzero(differs):
                raise ValueError(
                    f"{name!r} in row {table.rows[row]} differs from that subject's visits"
                )

    def at(times: Floats, rows: Integers) -> Rows:
        taken = {name: column.take(rows) for name, column in columns.items()}
        taken[time] = Column(time, "numeric", times)
        return Rows(**source.arrays(source.encoder.encode_table(Table(taken, table.rows[rows], 0))))

    return at


def _plain(column: Column) -> Any:
    return column.values if column.labels is None else column.labels[column.values]
