"""From a formula and a data frame to the arrays of a mixed model."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._checks import Floats
from .columns import Table, read_table
from .encoder import Encoder, Layout, column_names, evaluate_variables, lay_out
from .expressions import PAIRS, Expression, Node
from .formula import RandomTerm, parse_formula, parse_zero_formula
from .groups import find_levels
from .variables import Categories, Evaluator, States


@dataclass(frozen=True, eq=False)
class Response:
    """The left side of a formula.

    Attributes
    ----------
    name : str
        The response as written, without the backquotes of a plain column.
    values : ndarray of float64, shape (n,)
        Numbers, successes, or codes from 0 into `levels`.
    trials : ndarray of float64, shape (n,), or None
        Successes plus failures, for ``cbind(successes, failures)``.
    levels : tuple or None
        The labels that occur in a text or categorical response. A boolean response always has
        ``(False, True)``, so that True is 1 even if no row is False.
    ordered : bool
        Whether the order of `levels` is the user's choice and not merely sorted.
    times : ndarray of float64, shape (n,), or None
        For ``Surv(time, event)``, whose events are the values.
    states : mapping
        Of any transform such as ``scale(y)``.
    labelled : bool
        Whether it is text or categorical, and so cannot be taken as numbers.
    """

    name: str
    values: Floats
    trials: Floats | None = None
    levels: tuple[Any, ...] | None = None
    ordered: bool = False
    times: Floats | None = None
    states: Mapping[Node, Mapping[str, Any]] = field(default_factory=dict)
    labelled: bool = False


@dataclass(frozen=True, eq=False)
class Design:
    """The arrays of a mixed model, over the n rows that have no missing value.

    Only `table` may share memory with the user's data. Matrices are column-major float64.

    Attributes
    ----------
    response : Response
    x, x_names : ndarray of shape (n, p), tuple of str
        The fixed effects; p may be 0.
    offset : ndarray of shape (n,), or None
        The sum of the ``offset()`` terms.
    z, z_names : ndarray of shape (n, q), tuple of str
        The random effects; those of an inner level come last, and are `inner_effects` in number.
    z_blocks : tuple of tuples of int
        The sets of columns of `z` whose effects may be correlated.
    levels : list of tuples of str
        The columns that name the clusters, for one level or for an outer and an inner one.
    zero_x, zero_names : ndarray and tuple of str, or None
        The predictors of the zero probability.
    weights : ndarray of shape (n,), or None
    table : Table
        The columns used, with the positions of the n rows in the data, and the number of others.
    encoder : Encoder
        Builds the same matrices for new rows.
    """

    response: Response
    x: Floats
    x_names: tuple[str, ...]
    offset: Floats | None
    z: Floats
    z_names: tuple[str, ...]
    z_blocks: tuple[tuple[int, ...], ...]
    inner_effects: int
    levels: list[tuple[str, ...]]
    zero_x: Floats | None
    zero_names: tuple[str, ...] | None
    weights: Floats | None
    table: Table
    encoder: Encoder


def build_design(
    formula: str,
    data: Any,
    *,
    zero_formula: str | None = None,
    weights: str | None = None,
    intercept: bool = True,
    extra: Sequence[str] = (),
    states: States | None = None,
) -> Design:
    """Build the arrays of a mixed model, dropping rows with a missing value in a used column.

    Parameters
    ----------
    formula : str
        For example ``"y ~ time * treated + (1 + time | id)"``.
    data : pandas.DataFrame, polars.DataFrame or dict of columns
        Rows are taken by position; a pandas index plays no part.
    zero_formula : str, optional
        A one-sided formula for the zero probability, such as ``"~ mined"``.
    weights : str, optional
        The name of a numeric column.
    intercept : bool
        If False, categories are coded as if `x` had an intercept, which is then left out. This
        suits ordinal models, whose thresholds take its place.
    extra : sequence of str
        More columns for the table.
    states : mapping, optional
        Means and scales of transforms, to use in place of those of these rows.

    Returns
    -------
    Design

    Raises
    ------
    ValueError, TypeError
        If the formula or the data cannot be used; the message gives the cause and the remedy.
    """
    table = read_table(data, used_columns(formula, zero_formula, weights, extra), drop_missing=True)
    parsed, predictors = parse_formula(formula), predictors_of(formula, zero_formula)
    fixed = parsed.fixed if intercept or () in parsed.fixed else ((), *parsed.fixed)
    zero_terms = None if zero_formula is None else parse_zero_formula(zero_formula)
    inputs = [name for item in (*predictors, *parsed.offsets) for name in item.root.columns()]

    levels = find_levels(parsed.random, table)
    random = sorted(parsed.random, key=lambda term: set(term.grouping) != set(levels[0]))
    # Its own evaluator keeps the response's levels and scaling out of the encoder.
    response = read_response(parsed.response, Evaluator(table, training=True, given=states or {}))
    evaluator = Evaluator(table, training=True, given=states or {})
    variables = evaluate_variables(evaluator, predictors)
    z_layouts = [lay_out(term.effects, variables) for term in random]
    z_names = [column_names(layout) for layout in z_layouts]
    if len(levels) > 1:
        z_names = [
            tuple(f"{name} | {':'.join(term.grouping)}" for name in names)
            for term, names in zip(random, z_names, strict=True)
        ]
    inner = (set(term.grouping) != set(levels[0]) for term in random)
    encoder = Encoder(
        x=lay_out(fixed, variables)[0 if intercept else 1 :],
        offsets=parsed.offsets,
        z=tuple(itertools.chain(*z_layouts)),
        zero_x=None if zero_terms is None else lay_out(zero_terms, variables),
        kinds={name: table.columns[name].kind for name in inputs},
        levels=evaluator.levels,
        states=evaluator.states,
    )
    matrices = encoder.assemble(evaluator, variables)
    return Design(
        response=response,
        x=matrices.x,
        x_names=column_names(encoder.x),
        offset=matrices.offset,
        z=matrices.z,
        z_names=tuple(itertools.chain(*z_names)),
        z_blocks=_correlated_blocks(random, z_layouts),
        inner_effects=sum(map(len, itertools.compress(z_layouts, inner))),
        levels=levels,
        zero_x=matrices.zero_x,
        zero_names=None if encoder.zero_x is None else column_names(encoder.zero_x),
        weights=None if weights is None else table.numbers(weights).copy(),
        table=table,
        encoder=encoder,
    )


def used_columns(
    formula: str, zero_formula: str | None, weights: str | None, extra: Sequence[str] = ()
) -> list[str]:
    _require_text(formula, "formula", "y ~ x + (1 | id)")
    parsed = parse_formula(formula)
    if zero_formula is not None:
        _require_text(zero_formula, "zero_formula", "~ x")
    used = [name for each in expressions_of(formula, zero_formula) for name in each.root.columns()]
    used += [*extra, *(name for term in parsed.random for name in term.grouping)]
    if weights is not None:
        _require_text(weights, "weights", "name_of_a_column")
        used.append(weights)
    return list(dict.fromkeys(used))


def expressions_of(formula: str, zero_formula: str | None) -> list[Expression]:
    """The response, the predictors, then the offsets."""
    parsed = parse_formula(formula)
    return [parsed.response, *predictors_of(formula, zero_formula), *parsed.offsets]


def predictors_of(formula: str, zero_formula: str | None) -> list[Expression]:
    """Every distinct expression in the fixed, random and zero terms."""
    parsed = parse_formula(formula)
    effects = [effect for term in parsed.random for effect in term.effects]
    zero_terms = () if zero_formula is None else parse_zero_formula(zero_formula)
    return list(dict.fromkeys(itertools.chain(*parsed.fixed, *effects, *zero_terms)))


def _require_text(value: object, argument: str, example: str) -> None:
    if not isinstance(value, str):
        raise TypeError(
            f"{argument} must be a string such as {example!r}, not {type(value).__name__}."
        )


def read_response(expression: Expression, evaluator: Evaluator) -> Response:
    name, root, states = expression.name, expression.root, evaluator.states
    if not list(root.columns()):
        raise ValueError(f"The response {name} uses no column. To quote a name, use backquotes.")
    if root.operation in PAIRS:
        first, second = (evaluator.numbers(operand, name).copy() for operand in root.operands)
        if root.operation == "cbind":
            return Response(name, first, trials=first + second, states=states)
        return Response(name, second, times=first, states=states)
    if not evaluator.training and expression not in evaluator.levels:
        return Response(name, evaluator.numbers(root, name))
    variable = evaluator.variable(expression)
    if isinstance(variable, Categories):
        codes, levels = variable.codes.astype(np.float64), variable.levels
        return Response(name, codes, None, levels, variable.ordered, states=states, labelled=True)
    (values,) = variable
    if values.dtype.kind == "b":
        return Response(name, values.astype(np.float64), None, (False, True), True, states=states)
    return Response(name, values.copy(), states=states)


def _correlated_blocks(
    random: Sequence[RandomTerm], layouts: list[Layout]
) -> tuple[tuple[int, ...], ...]:
    blocks: list[tuple[int, ...]] = []
    start = 0
    for term, layout in zip(random, layouts, strict=True):
        columns = range(start, start + len(layout))
        blocks += [tuple(columns)] if term.correlated else [(column,) for column in columns]
        start = columns.stop
    return tuple(blocks)
