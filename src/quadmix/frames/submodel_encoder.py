"""This module turns data frames into one submodel's rows, in the same way in training and later."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._checks import Floats, Integers
from ..data.clusters import CodedIds, find_finest_clusters, join_codes
from ..data.rows import MEAN, OutcomeData, Predictor
from ..data.spelling import require_one_spelling
from ..families import Family, checked_counts
from ..prediction.inputs import RequiredColumns
from ..prediction.rows import checked_times
from .columns import Table, column_names_of, read_table
from .encoder import DesignEncoder
from .formula import parse_formula
from .groups import read_groups
from .responses import Levels, Response, encode_response, read_response
from .variables import Evaluator, TransformStates
from .weights import as_successes, row_weights

EFFECTS = "effects"  # This names the matrix of the random terms, beside those of the predictors.


@dataclass(frozen=True, eq=False, kw_only=True)
class SubmodelEncoder:
    """A SubmodelEncoder holds a submodel's formulas, with what they learned from the training data.

    Attributes
    ----------
    formula, predictor_formulas
        The formula of the mean, and those of other predictors by name. A submodel with an
        association is given a random intercept, which only names its id columns.
    design, response_levels, response_states
        What the right sides learned, and what the left side learned.
    groupings, is_crossed
        The id columns of each of the model's groupings, and how those relate; see `ModelSpec`.
    effects, effect_count
        The indices of its own effects among the model's, and the number of all of those.
    time, terminal
        As in `Submodel`.
    competitors
        The submodels whose events rule out this one's.
    weights, trials
        Any column of row weights, and any column of the trials of which the response is a share.
    notes, dropped, kept
        Lines for the summary, the number of training rows dropped, and which rows were not.
    """

    family: Family
    formula: str
    predictor_formulas: Mapping[str, str]
    design: DesignEncoder
    response_levels: Levels
    response_states: TransformStates
    groupings: tuple[tuple[str, ...], ...]
    is_crossed: bool
    effects: tuple[int, ...] = ()
    effect_count: int = 0
    time: str | None
    terminal: bool
    competitors: tuple[str, ...] = ()
    weights: str | None
    trials: str | None
    notes: tuple[str, ...] = ()
    dropped: int
    kept: Integers | None = None

    @property
    def id_columns(self) -> list[str]:
        return list(dict.fromkeys(name for grouping in self.groupings for name in grouping))

    def columns(self, *, history: bool) -> list[str]:
        """Return the columns that new rows, or those of a history, need besides their ids."""
        root = parse_formula(self.formula).response.root
        horizon = root.operands[0].columns() if root.operation == "Surv" else ()
        return [*self.design.kinds, *(root.columns() if history else horizon)]

    def ids(self, table: Table) -> tuple[CodedIds, ...]:
        """Return the ids in each grouping. Nested ones need only differ within a coarser one."""
        if self.is_crossed:
            return tuple([read_groups(names, table) for names in self.groupings])
        pairs = zip(self.groupings, ((), *self.groupings), strict=False)
        own = (tuple(k for k in finer if k not in coarser) or finer for finer, coarser in pairs)
        return tuple([read_groups(names, table) for names in own])

    def with_all_effects(self, z: Floats) -> Floats:
        """Return the columns of its own effects among zeros for those of other submodels."""
        if len(self.effects) in (0, self.effect_count):
            return z
        wider = np.zeros((len(z), self.effect_count), order="F")
        wider[:, self.effects] = z
        return wider

    def predictors(
        self, matrices: dict[str, Floats], offset: Floats | None
    ) -> dict[str, Predictor]:
        found = {MEAN: Predictor(matrices[MEAN], self.with_all_effects(matrices[EFFECTS]), offset)}
        return found | {name: Predictor(matrices[name]) for name in self.predictor_formulas}

    def rows(
        self,
        table: Table,
        matrices: dict[str, Floats],
        offset: Floats | None,
        response: Response | None,
    ) -> OutcomeData:
        """Return the table's rows, with its weights or trials if it has their column."""
        data = OutcomeData(self.predictors(matrices, offset))
        if response is not None:
            if self.trials:
                response = as_successes(response, table, self.trials)
            levels = self.response_levels
            data.y, data.trials = encode_response(response, levels, self.family, table)
            data.time = response.times
        elif self.trials and self.trials in table.columns:
            data.trials = checked_counts("trials", row_weights(table, self.trials))
        if self.weights and self.weights in table.columns:
            data.weights = row_weights(table, self.weights)
        has_trials = self.trials or parse_formula(self.formula).response.root.operation == "cbind"
        if self.family.takes("trials") and not has_trials:
            data.trials = np.ones(len(data))
        return data

    def read(
        self, data: Any, required: RequiredColumns, extra: Sequence[str], *, history: bool
    ) -> tuple[Table, OutcomeData]:
        """Read a data frame. Only a history may have missing values, whose rows it loses."""
        expression = parse_formula(self.formula).response
        root, available = expression.root, column_names_of(data) if required.trials else ()
        # New rows need their trials and weights only for draws, which say so if they are lacking.
        sized = root.operation == "cbind" and set(root.columns()) <= set(available)
        names = [*self.columns(history=history or sized), *extra]
        names += [k for k in (self.weights, self.trials) if k and (history or k in available)]
        table = read_table(data, names + self.id_columns * required.ids, drop_missing=history)
        matrices, offset = self.design.encode(table)
        levels = {} if self.response_levels is None else {expression: self.response_levels}
        states = dict(self.response_states)
        evaluator = Evaluator(table, training=False, levels=levels, states=states)
        response = read_response(expression, evaluator) if history or sized else None
        rows = self.rows(table, matrices, offset, response)
        if root.operation == "Surv" and not history:
            horizons = evaluator.numbers(root.operands[0], expression.name)
            rows.time = checked_times("time", horizons, len(rows))
        rows.groups = self.ids(table) if required.ids else ()
        return table, rows

    def match_rows(
        self, table: Table, other: Table, names: tuple[str, str]
    ) -> tuple[Integers, Integers, int]:
        """Return the subject of each row of two tables, by id, and the number of subjects.

        `names` are what an error calls the tables.
        """
        each = [find_finest_clusters(self.ids(own), len(own.rows)) for own in (table, other)]
        require_one_spelling([(name, own.labels) for name, own in zip(names, each, strict=True)])
        labels, (own_codes, other_codes) = join_codes(each)
        return own_codes, other_codes, len(labels)
