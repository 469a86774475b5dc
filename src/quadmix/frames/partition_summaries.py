"""This module gathers what a formula must learn from all the partitions of a Dask DataFrame.

Means and scales come from sums over the partitions. The rest comes from representative rows: a few
rows that have every level and every extreme value, and so teach a formula what all the rows would.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..likelihood.dask import Partitions
from .columns import read_table
from .encoder import MAX_COLUMNS
from .expressions import BASES, PAIRS, Expression, Node
from .origins import naming_origins
from .transforms import SCALINGS, STATEFUL, State, scaling_state
from .variables import Evaluator, TransformStates

_REMEDIES = {
    "poly": "pass raw=True, with a centred column if its values are far from 0",
    **dict.fromkeys(("bs", "ns"), "give knots= in place of df="),
    "cr": "use bs() or ns() with knots=",
}


def require_global_bases(expressions: Sequence[Expression]) -> None:
    """Refuse a basis that would differ from one partition to the next."""
    for each in expressions:
        operation, options = each.root.operation, dict(each.root.options)
        is_stated = options.get("raw") or (operation in ("bs", "ns") and "df" not in options)
        if operation in BASES and not is_stated:
            raise ValueError(
                f"{each.name} learns its basis from all the rows at once, which the partitions "
                f"of a Dask DataFrame cannot do; {_REMEDIES[operation]}"
            )


def learn_scaling(parts: Partitions, expressions: Sequence[Expression]) -> TransformStates:
    """Return the state of every center() and scale(), as learned from all the partitions."""
    states: dict[Node, State] = {}
    for expression in expressions:
        # An outer transform needs the states of those inside it, so they come first.
        for node in reversed(list(expression.root.walk())):
            if node.operation in SCALINGS and node not in states:
                found = parts.each(_moments, node=node, name=expression.name, states=states)
                states[node] = _pooled(node, *np.transpose(found))
    return states


def _evaluator(rows: pd.DataFrame, states: TransformStates) -> Evaluator:
    table = read_table(rows, rows.columns, drop_missing=False)
    return Evaluator(table, training=False, given=states)


def _moments(rows: pd.DataFrame, node: Node, name: str, states: TransformStates) -> list[float]:
    """Return the count, the mean and the variance of a transform's argument in one partition."""
    with naming_origins(rows):
        values = _evaluator(rows, states).numbers(node.operands[0], name)
    return [len(values), values.mean(), values.var()]


def _pooled(node: Node, counts: Any, means: Any, variances: Any) -> State:
    count, mean = counts.sum(), counts @ means / counts.sum()
    return scaling_state(node, count, mean, lambda c: counts @ (variances + (means - c) ** 2))


def representative_rows(
    rows: pd.DataFrame,
    expressions: Sequence[Expression],
    states: TransformStates,
    *,
    ordered_response: bool,
    may_be_proportion: bool,
) -> pd.DataFrame:
    """Return the rows of one partition that have every level and every extreme value.

    The first expression is the response. With `ordered_response` its values are levels even if they
    are numbers. With `may_be_proportion` a row is added that shows whether it is a proportion.
    """
    chosen, response = {0}, expressions[0].root
    with naming_origins(rows):
        evaluator = _evaluator(rows, states)
        for k, each in enumerate(expressions):
            is_category = each.root.operation == "C" or evaluator.has_labels(each.root)
            if (is_category or (ordered_response and k == 0)) and each.root.operation not in PAIRS:
                chosen.update(_row_of_each_level(evaluator, each))
            for node in each.root.walk():
                chosen.update(_rows_needed_by(node, evaluator, each.name))
        is_numeric = response.operation not in ("C", *PAIRS) and not evaluator.has_labels(response)
        if may_be_proportion and is_numeric:
            chosen.add(int(abs(evaluator.numbers(response, expressions[0].name) - 0.5).argmin()))
    return rows.iloc[sorted(chosen)]


def _first_of_each(values: Any) -> list[int]:
    """Return the row in which each distinct value first occurs."""
    return list(np.flatnonzero(~pd.Series(values).duplicated()).tolist())


def _row_of_each_level(evaluator: Evaluator, expression: Expression) -> list[int]:
    first_rows = _first_of_each(evaluator.category_column(expression).values)
    # Too many levels would be refused later, but only after all their rows had been sent.
    if len(first_rows) > MAX_COLUMNS + 1:
        raise ValueError(
            f"{expression.name} has at least {len(first_rows):,} distinct values, too many for the "
            "levels of a category. If it holds ids, it belongs after the bar of a random term; "
            "otherwise merge levels, or use it as a number."
        )
    return first_rows


def _rows_needed_by(node: Node, evaluator: Evaluator, name: str) -> Iterator[int]:
    """Yield rows that show the labels of a comparison, the range of a transform, or an event."""
    if node.operation in ("equal", "not_equal"):
        for operand in filter(evaluator.has_labels, node.operands):
            yield from _first_of_each(evaluator.table.columns[operand.value].values)
    elif node.operation in STATEFUL or node.operation == "Surv":
        values = evaluator.numbers(node.operands[-1], name)
        yield from (int(values.argmin()), int(values.argmax()))
        if node.operation == "poly":
            yield from _first_of_each(values)[: dict(node.options).get("degree", 1) + 1]
