"""This module builds design matrices, in the same way for the training rows and for new ones."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd

from .._checks import Floats, RowTypeError
from .columns import Kind, Table
from .contrasts import contrast_columns, contrast_names
from .expressions import Expression
from .formula import Term
from .variables import Categories, Evaluator, TransformStates, Variable

MAX_COLUMNS = 500
MAX_CELLS = 2**31  # As float64 these take 16 GiB.

# For each kind of training column, these are the kinds that new rows may have. A category is
# matched by its levels, whichever type they arrive in.
ACCEPTED_KINDS: dict[Kind, tuple[Kind, ...]] = {
    "numeric": ("numeric",),
    "boolean": ("boolean",),
    "text": ("text", "categorical"),
    "categorical": ("categorical", "text", "numeric", "boolean"),
}


class VariableColumn(NamedTuple):
    """A VariableColumn is the indicator of one level of a category, or one column of numbers.

    `position` says which level, or which column of a basis. With a `coding` it is instead the
    "opposite" of a boolean, or a column of one of the `CONTRASTS`.
    """

    expression: Expression
    position: int
    name: str
    coding: str | None = None


MatrixLayout = tuple[tuple[VariableColumn, ...], ...]
"""A layout lists, for each column of a matrix, the columns of variables whose product it is."""

Variables = Mapping[Expression, Variable]
Encoded = tuple[dict[str, Floats], Floats | None]
"""Encoded rows are a column-major float64 matrix for each layout, and any offset."""

# A product says for each of its variables whether it is reduced, that is, loses its first level.
_Product = dict[Expression, bool]


@dataclass(frozen=True, eq=False)
class DesignEncoder:
    """A DesignEncoder holds what a formula learned from its training data, but none of their rows.

    Attributes
    ----------
    layouts : mapping
        How the columns of each matrix are made, by the name of the matrix.
    offsets : tuple of Expression
        The terms that add up to the offset.
    kinds : mapping
        The kind of each data column that the matrices need.
    levels, states : mapping
        The levels of each category, and the knots, means and scales of each transform.
    """

    layouts: Mapping[str, MatrixLayout]
    offsets: tuple[Expression, ...]
    kinds: Mapping[str, Kind]
    levels: Mapping[Expression, tuple[Any, ...]]
    states: TransformStates

    def encode(self, table: Table) -> Encoded:
        """Build the matrices of new rows, with the levels, knots and scales of the training."""
        for name, kind in self.kinds.items():
            column = table.columns[name]
            if column.kind not in ACCEPTED_KINDS[kind]:
                change = f"was {kind} when the model was fitted, but is now {column.kind}"
                remedy = f" has {column.value_at(0)!r}. Convert it back."
                raise RowTypeError(f"Column {name!r} {change}: row ", table.rows[0], remedy)
        levels, states = dict(self.levels), dict(self.states)
        evaluator = Evaluator(table, training=False, levels=levels, states=states)
        products = itertools.chain(*self.layouts.values())
        expressions = (part.expression for product in products for part in product)
        return self.assemble(evaluator, evaluate_variables(evaluator, expressions))

    def assemble(self, evaluator: Evaluator, variables: Variables) -> Encoded:
        """Multiply evaluated variables into the matrices, and add up the offset."""
        table, offset = evaluator.table, None
        if self.offsets:
            offset = np.zeros(len(table.rows))
            for expression in self.offsets:
                with np.errstate(over="ignore"):
                    offset += evaluator.numbers(expression.root, expression.name)
            table.require_finite(offset, "The sum of the offsets")
        return {key: _matrix(own, variables, table) for key, own in self.layouts.items()}, offset


def evaluate_variables(evaluator: Evaluator, expressions: Iterable[Expression]) -> Variables:
    """Evaluate each distinct expression once."""
    variables, numeric_columns = {}, 0
    for expression in dict.fromkeys(expressions):
        variable = variables[expression] = evaluator.variable(expression)
        if not isinstance(variable, Categories):
            # Bases take memory as they are evaluated, so these cannot wait for the full count.
            numeric_columns += len(variable)
            _require_columns_within_limit(numeric_columns, expression.name)
        elif len(variable.levels) < 2:
            raise evaluator.table.too_few_values(
                f"{expression.name} has only one level, {variable.levels[0]!r}, in the rows "
                "that are used, so it has no effect to estimate. Remove it from the formula."
            )
    return variables


def lay_out(terms: tuple[Term, ...], variables: Variables) -> MatrixLayout:
    """List the columns of some terms, leaving out the levels that earlier columns imply."""
    layout: list[tuple[VariableColumn, ...]] = []
    for product in _full_rank_products(terms, variables):
        choices = [_columns_of(each, variables[each], product[each]) for each in product]
        name = ":".join(expression.name for expression in product)
        _require_columns_within_limit(len(layout) + math.prod(map(len, choices)), name)
        # The first variable changes fastest, as in R.
        layout += (column[::-1] for column in itertools.product(*choices[::-1]))
    return tuple(layout)


def _full_rank_products(terms: tuple[Term, ...], variables: Variables) -> list[_Product]:
    """Return products of variables that span the terms, and have no redundant column."""
    expressions = list(dict.fromkeys(itertools.chain(*terms)))
    categorical = tuple(_has_levels(variables[expression]) for expression in expressions)
    if not any(categorical):
        return [dict.fromkeys(term, False) for term in terms]
    # Positions make a cache key that is free of names, and are all that formulaic is told.
    positions = {expression: position for position, expression in enumerate(expressions)}
    numbered = tuple(tuple(positions[expression] for expression in term) for term in terms)
    products = []
    for k, coded in _full_rank_coding(numbered, categorical):
        product = {expressions[position]: reduced for position, reduced in coded.items()}
        booleans = _reduced_booleans(terms[k], terms[:k], variables)
        if booleans <= product.keys():
            products.append(product | dict.fromkeys(booleans, True))
    return products


def _reduced_booleans(term: Term, earlier: Sequence[Term], variables: Variables) -> set[Expression]:
    """Return the booleans that get one column in a term, and not one for each of their levels.

    By R's rule, they are those for which the rest of the term lies within an earlier term. It gives
    ``x:w + x:flag`` one column for flag, although nothing there spans x alone.
    """
    rests = {each: set(term) - {each} for each in term if _is_boolean(variables[each])}
    # Without an intercept, the first term that has levels keeps them all in its place.
    has_levels = (_has_levels(variables[each]) for other in earlier for each in other)
    if not rests or not (() in earlier or any(has_levels)):
        return set()
    return {each for each, rest in rests.items() if rest and any(map(rest.issubset, earlier))}


def column_names(layout: MatrixLayout) -> tuple[str, ...]:
    names = tuple(":".join(part.name for part in column) or "Intercept" for column in layout)
    if len(set(names)) < len(names):
        raise ValueError(
            f"Two columns of the design would be named {max(names, key=names.count)!r}. "
            "Rename the data column, or remove one of the terms."
        )
    return names


@functools.lru_cache(maxsize=256)
def _full_rank_coding(
    terms: tuple[tuple[int, ...], ...], is_categorical: tuple[bool, ...]
) -> list[tuple[int, dict[int, bool]]]:
    """Return the products that span the terms, each after the index of its term.

    The answer depends only on which variables are categorical, so formulaic is asked about two
    made-up rows. On the real ones it would copy every column several times.
    """
    rows = {
        f"v{position}": pd.Categorical(["a", "b"]) if categorical else [0.0, 1.0]
        for position, categorical in enumerate(is_categorical)
    }
    skeleton = " + ".join(["0", *(":".join(f"v{at}" for at in term) or "1" for term in terms)])
    spec = formulaic.model_matrix(skeleton, pd.DataFrame(rows), context={}).model_spec
    return [
        (k, {int(part.factor.expr[1:]): part.reduced for part in product.factors})
        for k, term in enumerate(spec.structure)
        for product in term.scoped_terms
    ]


def _is_boolean(variable: Variable) -> bool:
    return not isinstance(variable, Categories) and variable[0].dtype == bool


def _has_levels(variable: Variable) -> bool:
    return isinstance(variable, Categories) or _is_boolean(variable)


def _columns_of(expression: Expression, variable: Variable, reduced: bool) -> list[VariableColumn]:
    """Return the columns that a variable brings to a product."""

    def column(position: int, label: Any, coding: str | None = None) -> VariableColumn:
        return VariableColumn(expression, position, f"{expression.name}[{label}]", coding)

    if isinstance(variable, Categories):
        levels, contrast = variable.levels, dict(expression.root.options).get("contrast")
        if not reduced:
            return [column(k, level) for k, level in enumerate(levels)]
        if contrast:
            return [column(k, x, contrast) for k, x in enumerate(contrast_names(contrast, levels))]
        return [column(k, f"T.{levels[k]}") for k in range(1, len(levels))]
    if _is_boolean(variable) and not reduced:
        return [column(0, "False", "opposite"), column(0, "True")]
    if len(variable) == 1:
        return [VariableColumn(expression, 0, expression.name)]
    return [column(k, k + 1) for k in range(len(variable))]


def _require_columns_within_limit(count: int, name: str) -> None:
    if count > MAX_COLUMNS:
        raise ValueError(
            f"The term {name} takes the design to {count:,} columns, and the limit is "
            f"{MAX_COLUMNS}. If it holds ids, it belongs after the bar of a random term; "
            "otherwise merge levels or use fewer terms."
        )


def _matrix(layout: MatrixLayout, variables: Variables, table: Table) -> Floats:
    if len(table.rows) * len(layout) > MAX_CELLS:
        raise ValueError(
            f"A design of {len(table.rows):,} rows and {len(layout)} columns is over the limit "
            f"of {MAX_CELLS:,} values. Use fewer rows or terms."
        )

    def values(part: VariableColumn) -> Any:
        variable = variables[part.expression]
        if not isinstance(variable, Categories):
            column = variable[part.position]
            return column == 0 if part.coding == "opposite" else column
        if part.coding is None:
            return variable.codes == part.position
        by_level = contrast_columns(part.coding, len(variable.levels))[part.position]
        return by_level[variable.codes]

    matrix = np.empty((len(table.rows), len(layout)), order="F")
    for column, parts in zip(matrix.T, layout, strict=True):
        column[:] = values(parts[0]) if parts else 1.0
        for part in parts[1:]:
            with np.errstate(all="ignore"):
                column *= values(part)
            table.require_finite(column, column_names((parts,))[0])
    return matrix
