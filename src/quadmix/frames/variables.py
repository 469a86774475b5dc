"""The values of a formula's expressions on a table: numbers, bases and categories."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
from formulaic.transforms import center, poly, scale
from numpy.typing import NDArray

from .._checks import Floats, Integers
from .columns import Column, Table
from .expressions import BASES, Expression, Node
from .labels import refuse_numbers_in_text
from .splines import b_spline, centred_cubic_spline, natural_spline

STATEFUL: dict[str, Callable[..., Any]] = {
    "center": center,
    "scale": scale,
    "poly": poly,
    "bs": b_spline,
    "cr": centred_cubic_spline,
    "ns": natural_spline,
}


@dataclass(frozen=True, eq=False)
class Categories:
    """Codes into `levels`; `ordered` says that the user chose the order of those."""

    codes: Integers
    levels: tuple[Any, ...]
    ordered: bool = False


Variable = Categories | list[NDArray[Any]]
States = Mapping[Node, Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Evaluates expressions on one table.

    While `training` it records the `levels` of categories and the `states` of transforms (knots,
    means, scales). Otherwise it only reads them. `given` is what a transform need not learn, being
    known from more rows than the table has.
    """

    table: Table
    training: bool
    levels: dict[Expression, tuple[Any, ...]] = field(default_factory=dict)
    states: dict[Node, Mapping[str, Any]] = field(default_factory=dict)
    given: States = field(default_factory=dict)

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
        with np.errstate(all="ignore"):  # the check below names the row, which a warning cannot
            if node.operation in STATEFUL:
                result = self._transform(node, operands[0], name)
            elif node.operation == "round":
                result = _rounded(operands[0], dict(node.options).get("digits", 0))
            else:
                result = getattr(np, node.operation)(*operands)
        for values in np.atleast_2d(result.T):
            self.table.require_finite(values, name)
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

    def _transform(self, node: Node, values: Floats, name: str) -> Floats:
        options = dict(node.options)
        if self.training and node.operation != "center":
            degree = options.get("degree", 1) if node.operation == "poly" else 1
            _require_variation(values, degree, name, self.table)
        # formulaic writes to the state that it is given, so threads must not share one.
        state = dict(self.states.get(node, self.given.get(node, {})))
        if options.get("extrapolation", "raise" if node.operation == "bs" else None) == "raise":
            self._require_within_bounds(values, {**options, **state}, name)
        try:
            result = transformed(node, values, state)
        except ValueError as error:
            raise ValueError(f"Cannot compute {name}: {error}") from None
        if self.training:
            if np.any(np.diff(state.get("knots", ())) < 0):
                raise ValueError(
                    f"The knots of {name} must lie between its bounds, {state['lower_bound']} "
                    f"and {state['upper_bound']}. Move them, or set lower_bound and upper_bound."
                )
            self.states[node] = state
        return result

    def _require_within_bounds(self, values: Floats, bounds: Mapping[str, Any], name: str) -> None:
        low, high = bounds.get("lower_bound", -np.inf), bounds.get("upper_bound", np.inf)
        for index in np.flatnonzero((values < low) | (values > high)):
            raise ValueError(
                f"{name} is needed at {values[index]:g} for row {self.table.rows[index]} (counting "
                f"from 0), beyond its bounds of {low:g} and {high:g}. Fit it with a wider "
                "lower_bound and upper_bound, or with extrapolation='clip' or 'extend'."
            )

    def _categories(self, expression: Expression) -> Categories:
        root = expression.root
        source = root.operands[0] if root.operation == "C" else root
        if source.operation == "column":
            column = self.table.columns[source.value]
        else:
            column = Column(expression.name, "numeric", self.values(source, expression.name))
        if column.kind == "numeric":
            codes, distinct = self.table.exact_categories(column)
        else:
            codes, distinct = self.table.categories(column)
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
            raise ValueError(
                f"Column {column.name!r} has the value {column.value_at(index)!r} at row "
                f"{self.table.rows[index]} (counting from 0), which is not among the levels of "
                f"{expression.name}: {_listed(list(levels))}. Recode or remove that row."
            )
        ordered = column.ordered or "levels" in options or options.get("contrast") == "polynomial"
        return Categories(codes, levels, ordered)


def transformed(node: Node, values: Floats, state: dict[str, Any]) -> Floats:
    """A vector, or the columns of a basis. What the state lacks is learned, and added to it."""
    result = STATEFUL[node.operation](values, **dict(node.options), _state=state)
    return np.array(list(result.values())).T if isinstance(result, dict) else np.asarray(result)


def _rounded(values: Floats, digits: int) -> Floats:
    """The nearer of the two candidates, or the even one if they are equally near.

    NumPy rounds the scaled value instead, and so takes 0.15, which is stored as less, up to 0.2.
    """
    scale = 10.0**digits
    scaled = values * scale
    below, above = np.floor(scaled), np.ceil(scaled)
    down, up = values - below / scale, above / scale - values
    nearer = np.where((down < up) | ((down == up) & (below % 2 == 0)), below, above) / scale
    return np.where(np.abs(scaled) < 2**53, nearer, values)


def _as_level(label: Any) -> Any:
    """A label in a type that a saved fit can hold."""
    if not isinstance(label, float | Decimal):
        return label
    # One missing value makes pandas hold integers as floats; the names must not change.
    number = float(label)
    return int(number) if number.is_integer() else number


def _choose_levels(
    labels: list[Any], options: dict[str, Any], name: str, table: Table
) -> tuple[Any, ...]:
    """Return the labels in the order that ``C()`` asks for, the reference first."""
    levels = labels
    if "levels" in options:
        present = set(labels)
        levels = [level for level in options["levels"] if level in present]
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
