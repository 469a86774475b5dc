"""Design matrices from terms, built the same way for the training rows and for new ones."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd

from .._checks import Floats
from .columns import Kind, Table
from .contrasts import contrast_columns, contrast_names
from .expressions import Expression, Node
from .formula import Term
from .variables import Categories, Evaluator, Variable

MAX_COLUMNS = 500
MAX_CELLS = 2**31  # 16 GiB of float64

# A category is matched by its levels, whichever type they arrive in.
ACCEPTED_KINDS: dict[Kind, tuple[Kind, ...]] = {
    "numeric": ("numeric",),
    "boolean": ("boolean",),
    "text": ("text", "categorical"),
    "categorical": ("categorical", "text", "numeric", "boolean"),
}


class Factor(NamedTuple):
    """One column of a variable: the indicator of a level, or a column of a basis.

    With a `coding` it is instead the "opposite" of a boolean, or a column of one of the contrasts.
    """

    expression: Expression
    position: int
    name: str
    coding: str | None = None


Layout = tuple[tuple[Factor, ...], ...]
"""For each column of a matrix, the factors whose product it is."""


@dataclass(frozen=True, eq=False)
class Matrices:
    """Column-major float64 matrices, and the offset, with one row for each row of the data."""

    x: Floats
    offset: Floats | None
    z: Floats
    zero_x: Floats | None


@dataclass(frozen=True, eq=False)
class Encoder:
    """What a formula learned from its training data, without any of their rows.

    Attributes
    ----------
    x, z, zero_x : Layout
        How each column of these matrices is made; `zero_x` may be None.
    offsets : tuple of Expression
        The terms that add up to the offset.
    kinds : mapping
        The kind of each data column that the matrices need.
    levels, states : mapping
        The levels of each category, and the knots, means and scales of each transform.
    """

    x: Layout
    offsets: tuple[Expression, ...]
    z: Layout
    zero_x: Layout | None
    kinds: Mapping[str, Kind]
    levels: Mapping[Expression, tuple[Any, ...]]
    states: Mapping[Node, Mapping[str, Any]]

    def encode(self, table: Table) -> Matrices:
        """The matrices of new rows, with the levels, knots and scaling of the training data."""
        for name, kind in self.kinds.items():
            column = table.columns[name]
            if column.kind not in ACCEPTED_KINDS[kind]:
                raise TypeError(
                    f"Column {name!r} was {kind} when the model was fitted, but is now "
                    f"{column.kind}: row {table.rows[0]} has {column.value_at(0)!r}. "
                    "Convert it back."
                )
        evaluator = Evaluator(table, False, dict(self.levels), dict(self.states))
        columns = (*self.x, *self.z, *(self.zero_x or ()))
        expressions = (factor.expression for column in columns for factor in column)
        return self.assemble(evaluator, evaluate_variables(evaluator, expressions))

    def assemble(self, evaluator: Evaluator, variables: Mapping[Expression, Variable]) -> Matrices:
        """Multiply evaluated variables into the matrices."""
        table = evaluator.table
        offset = None
        if self.offsets:
            offset = np.zeros(len(table.rows))
            for expression in self.offsets:
                with np.errstate(over="ignore"):
                    offset += evaluator.numbers(expression.root, expression.name)
            table.require_finite(offset, "The sum of the offsets")
        return Matrices(
            x=_fill(self.x, variables, table),
            offset=offset,
            z=_fill(self.z, variables, table),
            zero_x=None if self.zero_x is None else _fill(self.zero_x, variables, table),
        )


def evaluate_variables(
    evaluator: Evaluator, expressions: Iterable[Expression]
) -> dict[Expression, Variable]:
    """Evaluate each distinct expression once."""
    variables: dict[Expression, Variable] = {}
    numeric_columns = 0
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


def lay_out(terms: tuple[Term, ...], variables: Mapping[Expression, Variable]) -> Layout:
    """List the columns of some terms, leaving out the levels that earlier columns imply."""
    categorical = frozenset(
        factor for term in terms for factor in term if _has_levels(variables[factor])
    )
    if categorical:
        # Positions make a cache key that is free of names, and are all that formulaic is told.
        expressions = list(dict.fromkeys(itertools.chain(*terms)))
        positions = {expression: position for position, expression in enumerate(expressions)}
        coded = _full_rank_coding(
            tuple(tuple(positions[factor] for factor in term) for term in terms),
            tuple(expression in categorical for expression in expressions),
        )
        products = []
        for k, of_term in enumerate(coded):
            single = _booleans_of_one_column(terms[k], terms[:k], variables)
            for positioned in of_term:
                own = {expressions[at]: reduced for at, reduced in positioned}
                if single <= own.keys():
                    products.append(list((own | dict.fromkeys(single, True)).items()))
    else:
        products = [[(factor, False) for factor in term] for term in terms]

    columns: list[tuple[Factor, ...]] = []
    for product in products:
        count = math.prod(_width(variables[factor]) - reduced for factor, reduced in product)
        name = ":".join(factor.name for factor, _ in product)
        _require_columns_within_limit(len(columns) + count, name)
        choices = [_factors(factor, variables[factor], reduced) for factor, reduced in product]
        # The first variable changes fastest, as in R.
        columns += (column[::-1] for column in itertools.product(*choices[::-1]))
    return tuple(columns)


def _booleans_of_one_column(
    term: Term, earlier: tuple[Term, ...], variables: Mapping[Expression, Variable]
) -> set[Expression]:
    """Those for which the rest of the term lies within an earlier term, which is R's rule.

    It gives ``x:w + x:flag`` one column for flag, although nothing there spans x alone.
    """
    booleans = [factor for factor in term if _is_boolean(variables[factor])]
    # Without an intercept, the first term that has levels keeps them all in its place.
    if not booleans or not any(
        not other or any(_has_levels(variables[factor]) for factor in other) for other in earlier
    ):
        return set()
    rests = {factor: set(term) - {factor} for factor in booleans}
    return {factor for factor, rest in rests.items() if rest and any(map(rest.issubset, earlier))}


def column_names(layout: Layout) -> tuple[str, ...]:
    names = tuple(":".join(factor.name for factor in column) or "Intercept" for column in layout)
    if len(set(names)) < len(names):
        raise ValueError(
            f"Two columns of the design would be named {max(names, key=names.count)!r}. "
            "Rename the data column, or remove one of the terms."
        )
    return names


@functools.lru_cache(maxsize=256)
def _full_rank_coding(
    terms: tuple[tuple[int, ...], ...], is_categorical: tuple[bool, ...]
) -> tuple[tuple[tuple[tuple[int, bool], ...], ...], ...]:
    """Return, by term, products of (variable, whether it loses its first level) that span them.

    The answer depends only on which variables are categorical, so formulaic is asked about two
    made-up rows. On the real ones it would copy every column several times.
    """
    rows = {
        f"v{position}": pd.Categorical(["a", "b"]) if categorical else [0.0, 1.0]
        for position, categorical in enumerate(is_categorical)
    }
    skeleton = " + ".join(["0", *(":".join(f"v{at}" for at in term) or "1" for term in terms)])
    spec = formulaic.model_matrix(skeleton, pd.DataFrame(rows), context={}).model_spec
    return tuple(
        tuple(
            tuple((int(part.factor.expr[1:]), part.reduced) for part in product.factors)
            for product in term.scoped_terms
        )
        for term in spec.structure
    )


def _is_boolean(variable: Variable) -> bool:
    return not isinstance(variable, Categories) and variable[0].dtype == bool


def _has_levels(variable: Variable) -> bool:
    return isinstance(variable, Categories) or _is_boolean(variable)


def _width(variable: Variable) -> int:
    if isinstance(variable, Categories):
        return len(variable.levels)
    return 2 if _is_boolean(variable) else len(variable)


def _factors(expression: Expression, variable: Variable, reduced: bool) -> Iterator[Factor]:
    name, contrast = expression.name, dict(expression.root.options).get("contrast")
    if isinstance(variable, Categories) and reduced and contrast:
        for position, label in enumerate(contrast_names(contrast, variable.levels)):
            yield Factor(expression, position, f"{name}[{label}]", contrast)
    elif isinstance(variable, Categories):
        for position in range(reduced, len(variable.levels)):
            label = f"{'T.' if reduced else ''}{variable.levels[position]}"
            yield Factor(expression, position, f"{name}[{label}]")
    elif _is_boolean(variable) and not reduced:
        yield Factor(expression, 0, f"{name}[False]", "opposite")
        yield Factor(expression, 0, f"{name}[True]")
    else:
        for position in range(len(variable)):
            yield Factor(expression, position, f"{name}[{position + 1}]" if variable[1:] else name)


def _require_columns_within_limit(count: int, name: str) -> None:
    if count > MAX_COLUMNS:
        raise ValueError(
            f"The term {name} takes the design to {count:,} columns, and the limit is "
            f"{MAX_COLUMNS}. If it holds ids, it belongs after the bar of a random term; "
            "otherwise merge levels or use fewer terms."
        )


def _fill(layout: Layout, variables: Mapping[Expression, Variable], table: Table) -> Floats:
    if len(table.rows) * len(layout) > MAX_CELLS:
        raise ValueError(
            f"A design of {len(table.rows):,} rows and {len(layout)} columns is over the limit "
            f"of {MAX_CELLS:,} values. Use fewer rows or terms."
        )

    def values(factor: Factor) -> Any:
        variable = variables[factor.expression]
        if not isinstance(variable, Categories):
            column = variable[factor.position]
            return column == 0 if factor.coding == "opposite" else column
        if factor.coding is None:
            return variable.codes == factor.position
        by_level = contrast_columns(factor.coding, len(variable.levels))[factor.position]
        return by_level[variable.codes]

    matrix = np.empty((len(table.rows), len(layout)), order="F")
    for column, factors in zip(matrix.T, layout, strict=True):
        column[:] = values(factors[0]) if factors else 1.0
        for factor in factors[1:]:
            with np.errstate(all="ignore"):
                column *= values(factor)
            table.require_finite(column, column_names((factors,))[0])
    return matrix
