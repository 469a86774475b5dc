"""Refuse rows whose prediction needs a coefficient that was dropped as aliased."""

from functools import partial

import numpy as np

from .._checks import Floats, Integers, finite
from ..estimation.aliasing import Aliased, breaks_relation, coefficient_names
from ..likelihood.schema import Schema
from .cohort import Cohort, table_name
from .rows import Current, Rows

Relations = list[tuple[str, tuple[float, ...]]]


def require_estimable(cohort: Cohort, aliased: Aliased) -> None:
    """Check the rows now, and any current value of a hazard when its times are known."""
    for history, tables in enumerate((cohort.new, cohort.history)):
        for each in tables:
            inputs, table = each.inputs, table_name(each.name, bool(history))
            for role, rows in (("x", inputs.x), ("zero", inputs.zero_x)):
                relations = _relations(cohort.schema, aliased, each.name, role)
                _check(relations, table, rows, each.sources)
            if (source := cohort.schema.outcomes[each.name].source) is not None:
                relations = _relations(cohort.schema, aliased, source, "x")
                _check(relations, table, inputs.current_x, each.sources)
                assert each.current is not None
                each.current = partial(_checked_current, each.current, relations, table)


def _relations(schema: Schema, aliased: Aliased, outcome: str, role: str) -> Relations:
    names = coefficient_names(outcome, schema.outcomes[outcome], role)
    return [(name, aliased[name]) for name in names if name in aliased]


def _checked_current(
    current: Current, relations: Relations, table: str, times: Floats, sources: Integers
) -> Rows:
    rows = current(times, sources)
    if relations and isinstance(rows, Rows):
        x = finite("x", rows.x)
        if x.shape == (len(sources), len(relations[0][1]) - 1):  # else the caller refuses it
            _check(relations, table, x, sources)
    return rows


def _check(relations: Relations, table: str, rows: Floats | None, sources: Integers) -> None:
    for name, relation in relations:
        for row in sources[np.flatnonzero(rows is not None and breaks_relation(relation, rows))]:
            raise ValueError(
                f"row {row} of {table} needs the coefficient {name!r}, which was dropped because "
                "the training data cannot tell it from the others: they have no row with this "
                "combination of values. Remove the row, or fit a model without that term"
            )
