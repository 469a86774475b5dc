"""This module evaluates the variables of a formula on a table, as numbers or as categories."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Floats, Integers, RowError
from .columns import Column, Table
from .expressions import BASES, Expression, Node
from .labels import refuse_numbers_in_text
from .splines import all_knots, knots_are_valid
from .transforms import STATEFUL, State, learn_state, transformed


@dataclass(frozen=True, eq=False)
class Categories:
    """Categories give each row a code, which is a position in `levels`.

    `ordered` says that the user chose the order of the levels.
    """

    codes: Integers
    levels: tuple[Any, ...]
    ordered: bool = False


Variable = Categories | list[NDArray[Any]]
"""An evaluated variable is a category, or a list of numeric columns. Only a basis has several."""

TransformStates = Mapping[Node, State]


@dataclass(frozen=True, eq=False)
class Evaluator:
    """An Evaluator computes the values of expressions on one table.

    While `training` it records the `levels` of categories and the `states` of transforms (knots,
    means, scales). Otherwise it only reads them. `given` holds states that were learned from more
    rows than the table has, such as all the partitions of a Dask DataFrame.
    """

    table: Table
    training: bool
    levels: dict[Expression, tuple[Any, ...]] = field(default_factory=dict)
    states: dict[Node, State] = field(default_factory=dict)
    given: TransformStates = field(default_factory=dict)

    def variable(self, expression: Expression) -> Variable:
        """Return the categories, or else the numeric columns, that an expression stands for."""
        root = expression.root
        if root.operation == "C" or expression in self.levels or self.has_labels(root):
            return self._categories(expression)
        values = self.values(root, expression.name)
        return list(values.T) if root.operation in BASES else [values]

    def values(self, node: Node, name: str) -> NDArray[Any]:
        """Return finite float64 values, or booleans. `name` is the term to blame in an error."""
        if node.operation == "column":
            numbers = self.table.numbers(node.value)
            column = self.table.columns[node.value]
            return column.values if column.kind == "boolean" else numbers
        if node.operation == "constant":
            if isinstance(node.value, str):
                raise ValueError(
                    f"{name} uses the text {node.value!r} as a number. Text can only be compared "
                    "with a column of text, by == or !=; to quote a column name, use backquotes."
                )
            return np.broadcast_to(float(node.value), len(self.table.rows))
        if node.operation in ("I", "offset"):
            return self.values(node.operands[0], name)
        if node.operation in ("equal", "not_equal"):
            for column_node, label in (node.operands, node.operands[::-1]):
                if label.operation == "constant" and self.has_labels(column_node):
                    matches = self._matches(column_node.value, label.value, name)
                    return matches if node.operation == "equal" else ~matches

        operands = [self.numbers(operand, name) for operand in node.operands]
        with np.errstate(all="ignore"):  # The check below names the row, which a warning cannot.
            if node.operation in STATEFUL:
                result: NDArray[Any] = self._transform(node, operands[0], name)
            elif node.operation == "round":
                result = _rounded(operands[0], dict(node.options).get("digits", 0))
            else:
                result = getattr(np, node.operation)(*operands)
        self.table.require_finite(result, name)
        return result

    def numbers(self, node: Node, name: str) -> Floats:
        """Return `values` with booleans as 0 and 1."""
        return self.values(node, name).astype(np.float64, copy=False)

    def has_labels(self, node: Node) -> bool:
        return node.operation == "column" and self.table.columns[node.value].labels is not None

    def _matches(self, column_name: str, label: Any, name: str) -> NDArray[np.bool_]:
        codes, labels = self.table.categories(self.table.columns[column_name])
        is_label = np.array([other == label for other in labels.tolist()], dtype=bool)
        if self.training and not is_label.any():
            raise self.table.too_few_values(
                f"{name} looks for {label!r}, but the values of column {column_name!r} are "
                f"{_listed(labels.tolist())}. Use one of those."
            )
        return is_label[codes]

    def _transform(self, node: Node, values: Floats, name: str) -> Any:
        options = dict(node.options)
        if self.training and node.operation != "center":
            degree = options.get("degree", 1) if node.operation == "poly" else 1
            _require_variation(values, degree, name, self.table)
        state = self.states.get(node, self.given.get(node))
        if options.get("extrapolation", "raise" if node.operation == "bs" else None) == "raise":
            self._require_within_bounds(values, state or options, name)
        state = _learned(node, values, name) if state is None else state
        if self.training:
            self.states[node] = state
        return transformed(node, values, state)

    def _require_within_bounds(self, values: Floats, bounds: Mapping[str, Any], name: str) -> None:
        low, high = bounds.get("lower_bound", -np.inf), bounds.get("upper_bound", np.inf)
        for index in np.flatnonzero((values < low) | (values > high)):
            raise RowError(
                f"{name} is needed at {values[index]:g} for row ",
                self.table.rows[index],
                f" (counting from 0), beyond its bounds of {low:g} and {high:g}. Fit it with a "
                "wider lower_bound and upper_bound, or with extrapolation='clip' or 'extend'.",
            )

    def category_column(self, expression: Expression) -> Column:
        """Return the column, read or computed, whose distinct values are a category's levels."""
        root = expression.root
        source = root.operands[0] if root.operation == "C" else root
        if source.operation == "column":
            return self.table.columns[source.value]
        return Column(expression.name, "numeric", self.values(source, expression.name))

    def _categories(self, expression: Expression) -> Categories:
        root, column = expression.root, self.category_column(expression)
        read = self.table.exact_categories if column.kind == "numeric" else self.table.categories
        codes, distinct = read(column)
        labels = list(map(_as_level, distinct.tolist()))
        if column.exact and len(set(labels)) < len(labels):
            raise ValueError(
                f"Column {column.name!r} has decimals that differ only after 15 digits, so they "
                f"cannot name the levels of {expression.name}. Round them, or convert them to text."
            )
        options = dict(root.options)
        if self.training:
            if column.kind == "text" and root.operation != "C":
                refuse_numbers_in_text(column, labels)
            self.levels[expression] = _choose_levels(labels, options, expression.name, self.table)

        levels = self.levels[expression]
        positions = {level: position for position, level in enumerate(levels)}
        codes = np.array([positions.get(label, -1) for label in labels], dtype=np.int64)[codes]
        if codes.min() < 0:
            index = int(codes.argmin())
            raise RowError(
                f"Column {column.name!r} has the value {column.value_at(index)!r} at row ",
                self.table.rows[index],
                f" (counting from 0), which is not among the levels of {expression.name}: "
                f"{_listed(list(levels))}. Recode or remove that row.",
            )
        ordered = column.ordered or "levels" in options or options.get("contrast") == "polynomial"
        return Categories(codes, levels, ordered)


def _learned(node: Node, values: Floats, name: str) -> State:
    """Learn the state of a transform, with the term's `name` in any error."""
    try:
        state = learn_state(node, values)
    except ValueError as error:
        raise ValueError(f"Cannot compute {name}: {error}") from None
    if node.operation == "bs" and not knots_are_valid("bs", all_knots(state)):
        written = {**state, **dict(node.options)}
        raise ValueError(
            f"The knots of {name} must lie between its bounds, {written['lower_bound']} "
            f"and {written['upper_bound']}. Move them, or set lower_bound and upper_bound."
        )
    return state


def _rounded(values: Floats, digits: int) -> Floats:
    """Round to the nearer of the two candidates, or to the even one if they are equally near.

    NumPy rounds the scaled value instead, and so takes 0.15, which is stored as less, up to 0.2.
    """
    scale = 10.0**digits
    scaled = values * scale
    below, above = np.floor(scaled), np.ceil(scaled)
    down, up = values - below / scale, above / scale - values
    nearer = np.where((down < up) | ((down == up) & (below % 2 == 0)), below, above) / scale
    return np.where(np.abs(scaled) < 2**53, nearer, values)


def _as_level(label: Any) -> Any:
    """Return a label in a type that a saved fit can hold."""
    if not isinstance(label, float | Decimal):
        return label
    # One missing value makes pandas hold integers as floats; the names must not change.
    return int(number) if (number := float(label)).is_integer() else number


def _choose_levels(
    labels: list[Any], options: dict[str, Any], name: str, table: Table
) -> tuple[Any, ...]:
    """Return the labels in the order that ``C()`` asks for, the reference first."""
    present = set(labels)
    levels = [level for level in options.get("levels", labels) if level in present]
    if "ref" in options:
        if options["ref"] not in levels:
            raise table.too_few_values(
                f"The ref of {name} must be one of its levels: {_listed(levels)}."
            )
        levels = sorted(levels, key=lambda level: bool(level != options["ref"]))
    return tuple(levels)


def _require_variation(values: Floats, degree: int, name: str, table: Table) -> None:
    # With too few distinct values, the result is rounding error scaled up to look like data.
    if values.min() == values.max() or (degree > 1 and len(np.unique(values)) <= degree):
        raise table.too_few_values(
            f"{name} needs at least {degree + 1} distinct values, and the data have "
            f"{len(np.unique(values))}. Simplify or remove the term."
        )


def _listed(labels: list[Any]) -> str:
    return ", ".join(map(repr, labels[:10])) + (", ..." if labels[10:] else "")
