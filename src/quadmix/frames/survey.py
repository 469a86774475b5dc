"""What a formula must learn from all the partitions before any of them can be encoded.

Means and scales come from sums. The rest comes from a specimen: a few rows that have every level
and every extreme, and so teach a formula what the whole data would.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..estimation.partitions import Partitions
from ..likelihood.families import Family
from .columns import Table, read_table
from .encoder import MAX_COLUMNS
from .expressions import BASES, PAIRS, Expression, Node
from .origins import naming_origins
from .variables import STATEFUL, Evaluator, States

_REMEDIES = {
    "poly": "pass raw=True, with a centred column if its values are far from 0",
    "bs": "give knots= in place of df=",
    "ns": "give knots= in place of df=",
    "cr": "use bs() or ns() with knots=",
}


def require_global_bases(expressions: Sequence[Expression]) -> None:
    for each in expressions:
        operation, options = each.root.operation, dict(each.root.options)
        if operation in BASES and not (
            options.get("raw") or (operation in ("bs", "ns") and "df" not in options)
        ):
            raise ValueError(
                f"{each.name} learns its basis from all the rows at once, which the partitions "
                f"of a Dask DataFrame cannot do; {_REMEDIES[operation]}"
            )


def learn_scaling(parts: Partitions, expressions: Sequence[Expression]) -> States:
    states: dict[Node, dict[str, Any]] = {}
    for expression in expressions:
        for node in reversed(list(expression.root.walk())):  # inner transforms first
            if node.operation in ("center", "scale") and node not in states:
                found = parts.each(
                    _moments, node=node.operands[0], name=expression.name, states=states
                )
                states[node] = _scaling(node, *np.transpose(found))
    return states


def _table(rows: pd.DataFrame) -> Table:
    return read_table(rows, rows.columns, drop_missing=False)


def _moments(rows: pd.DataFrame, node: Node, name: str, states: States) -> tuple[int, float, float]:
    with naming_origins(rows):
        values = Evaluator(_table(rows), False, given=states).numbers(node, name)
    return len(values), values.mean(), values.var()


def _scaling(node: Node, counts: Any, means: Any, variances: Any) -> dict[str, Any]:
    """Only what the options leave to the data."""
    options, state = dict(node.options), {}
    centre = options.get("center", True)
    if centre is True:
        centre = state["center"] = counts @ means / counts.sum()
    if node.operation == "scale" and options.get("scale", True) is True:
        squares = counts @ (variances + (means - centre) ** 2)
        state["scale"] = np.sqrt(squares / max(counts.sum() - 1, 1))
    return state


def specimen_rows(
    rows: pd.DataFrame, expressions: Sequence[Expression], states: States, family: Family
) -> pd.DataFrame:
    """Of one partition. The first expression is the response."""
    chosen = {0}
    with naming_origins(rows):
        evaluator = Evaluator(_table(rows), False, given=states)
        for k, expression in enumerate(expressions):
            chosen.update(
                _level_rows(evaluator, expression, family.support == "categories" and k == 0)
            )
            for node in expression.root.walk():
                chosen.update(_telling_rows(evaluator, node, expression.name))
        response = expressions[0].root
        numeric = not (response.operation in ("C", *PAIRS) or evaluator.has_labels(response))
        if "trials" in family.options and numeric:  # a row that shows whether it is a proportion
            chosen.add(int(abs(evaluator.numbers(response, expressions[0].name) - 0.5).argmin()))
    return rows.iloc[sorted(chosen)]


def _first_of_each(values: Any) -> list[int]:
    firsts: list[int] = np.flatnonzero(~pd.Series(values).duplicated()).tolist()
    return firsts


def _level_rows(evaluator: Evaluator, expression: Expression, ordinal: bool) -> list[int]:
    """A row for each level, if the expression is a category."""
    root = expression.root
    if not (root.operation == "C" or evaluator.has_labels(root) or ordinal):
        return []
    source = root.operands[0] if root.operation == "C" else root
    if source.operation == "column":
        firsts = _first_of_each(evaluator.table.columns[source.value].values)
    elif source.operation in ("cbind", "Surv"):  # which no ordinal family takes
        return []
    else:
        firsts = _first_of_each(evaluator.values(source, expression.name))
    if len(firsts) > MAX_COLUMNS + 1:  # before they all travel, only to be refused
        raise ValueError(
            f"{expression.name} has at least {len(firsts):,} distinct values, too many for the "
            "levels of a category. If it holds ids, it belongs after the bar of a random term; "
            "otherwise merge levels, or use it as a number."
        )
    return firsts


def _telling_rows(evaluator: Evaluator, node: Node, name: str) -> Iterator[int]:
    """Those that show a label that is compared, a transform's range, or an event."""
    if node.operation in ("equal", "not_equal"):
        for operand in filter(evaluator.has_labels, node.operands):
            yield from _first_of_each(evaluator.table.columns[operand.value].values)
    elif node.operation in STATEFUL or node.operation == "Surv":
        values = evaluator.numbers(node.operands[-1], name)
        yield from (int(values.argmin()), int(values.argmax()))
        if node.operation == "poly":
            yield from _first_of_each(values)[: dict(node.options).get("degree", 1) + 1]
