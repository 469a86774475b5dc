"""One submodel's formula with what it learned in training: it turns tables into rows of arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._checks import Floats, Integers
from ..likelihood.families import Family
from ..likelihood.groups import Coded
from ..prediction.cohort import clusters_of, join_codes
from ..prediction.spelling import require_one_spelling
from .columns import Table, column_names_of, read_table
from .design import read_response
from .encoder import Encoder
from .expressions import Node
from .formula import parse_formula
from .groups import read_groups
from .responses import Coding
from .variables import Evaluator
from .weights import as_successes, row_weights

Ids = tuple[Coded, Coded | None]


@dataclass(frozen=True, eq=False)
class Reader:
    """`formula` has a random term, which is ours if the submodel is tied by an association.

    `effects` are the places of its z columns among the model's, of which `split` are outer, and
    `effect_count` in all. `time` is the column of the time of a row, if it has been named.
    `terminal` is as in `Submodel`. `competitors` are the submodels whose events rule out this
    one's; None if that is unknown. `weights` is any column of row weights, and `trials` that of
    the trials if the response is a proportion.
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
    terminal: bool = True
    competitors: tuple[str, ...] | None = None
    weights: str | None = None
    trials: str | None = None

    @property
    def id_columns(self) -> list[str]:
        return list(dict.fromkeys(name for level in self.levels for name in level))

    def columns(self, history: bool) -> set[str]:
        """The columns that new rows, or those of a history, cannot do without, ids aside."""
        root = parse_formula(self.formula).response.root
        if history:
            return {*self.encoder.kinds, *root.columns()}
        horizon = root.operands[0].columns() if root.operation == "Surv" else ()
        return {*self.encoder.kinds, *horizon}

    def ids(self, table: Table) -> Ids:
        """Inner ids need only differ within an outer cluster."""
        outer = read_groups(self.levels[0], table)
        if len(self.levels) == 1:
            return Coded(outer.codes, outer.labels), None
        own = tuple(name for name in self.levels[1] if name not in self.levels[0]) or self.levels[1]
        inner = read_groups(own, table)
        return Coded(outer.codes, outer.labels), Coded(inner.codes, inner.labels)

    def effect_columns(self, z: Floats) -> dict[str, Any]:
        """The arguments z and inner_z of Rows or Outcome, with zeros for others' effects."""
        if not self.effects:
            return {"z": None}
        if self.effects != tuple(range(self.effect_count)):
            own, z = z, np.zeros((len(z), self.effect_count), order="F")
            z[:, self.effects] = own
        inner = z[:, self.split :] if self.split < self.effect_count else None
        return {"z": z[:, : self.split], "inner_z": inner}

    def read(
        self, data: Any, history: bool, ids: bool, trials: bool, extra: Sequence[str]
    ) -> tuple[Table, dict[str, Any]]:
        """The arguments of Rows. Only a history may have missing values, whose rows it loses."""
        response = parse_formula(self.formula).response
        root, names = response.root, [*self.encoder.kinds, *extra]
        counted = root.operation == "cbind"
        sized = counted and trials and set(root.columns()) <= set(column_names_of(data))
        if history or sized:
            names += root.columns()
        elif root.operation == "Surv":
            names += root.operands[0].columns()
        # Only a history must have this column. Draws use it too, and say so if it is lacking.
        weights = self.weights or self.trials
        if weights and not (history or (trials and weights in column_names_of(data))):
            weights = None
        names += [weights] if weights else []
        table = read_table(data, names + self.id_columns * ids, drop_missing=history)
        matrices = self.encoder.encode(table)
        arrays = self.effect_columns(matrices.z)
        arrays |= {"x": matrices.x, "offset": matrices.offset, "zero_x": matrices.zero_x}
        levels = {} if self.coding.levels is None else {response: self.coding.levels}
        evaluator = Evaluator(table, False, levels, dict(self.response_states))
        if history or sized:
            found = read_response(response, evaluator)
            if self.trials:
                found = as_successes(found, table, self.trials)
            y = self.coding.encode(found, self.family, table)
            arrays |= {"y": y if history else None, "trials": found.trials, "time": found.times}
        elif root.operation == "Surv":
            arrays["time"] = evaluator.numbers(root.operands[0], response.name)
        if weights:
            arrays["trials" if self.trials else "weights"] = row_weights(table, weights)
        if "trials" in self.family.options and not (counted or self.trials):
            arrays["trials"] = np.ones(len(table.rows))
        if ids:
            arrays["groups"], arrays["inner_groups"] = self.ids(table)
        return table, arrays

    def match_rows(
        self, table: Table, other: Table, names: tuple[str, str]
    ) -> tuple[Integers, Integers, int]:
        """The subject of each row of two tables, by id, and the number of subjects.

        `names` are what an error calls the tables.
        """
        each = [clusters_of(*self.ids(own), len(own.rows)) for own in (table, other)]
        require_one_spelling([(name, own.labels) for name, own in zip(names, each, strict=True)])
        labels, (own_codes, other_codes) = join_codes(each)
        return own_codes, other_codes, len(labels)
