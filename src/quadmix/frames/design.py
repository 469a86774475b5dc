"""From a formula and a data frame to the arrays of a mixed model."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .columns import Floats, Integers, Table, read_table
from .encoder import Encoder, Layout, column_names, evaluate_variables, lay_out
from .expressions import Expression
from .formula import RandomTerm, parse_formula, parse_zero_formula
from .groups import find_groups
from .variables import Categories, Evaluator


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
    """

    name: str
    values: Floats
    trials: Floats | None = None
    levels: tuple[Any, ...] | None = None
    ordered: bool = False


@dataclass(frozen=True, eq=False)
class Design:
    """The arrays of a mixed model, over the n rows that have no missing value.

    No array shares memory with the user's data. Matrices are column-major float64.

    Attributes
    ----------
    response : Response
    x, x_names : ndarray of shape (n, p), tuple of str
        The fixed effects; p may be 0.
    offset : ndarray of shape (n,), or None
        The sum of the ``offset()`` terms.
    z, z_names : ndarray of shape (n, q), tuple of str
        The random effects.
    z_blocks : tuple of tuples of int
        The sets of columns of `z` whose effects may be correlated.
    group_codes, group_labels, group_name : ndarray of int64, ndarray, str
        Row i is in the cluster ``group_labels[group_codes[i]]``. The labels are sorted, and are
        tuples for a factor such as ``a:b``.
    zero_x, zero_names : ndarray and tuple of str, or None
        The predictors of the zero probability.
    weights : ndarray of shape (n,), or None
    rows, dropped : ndarray of int64, int
        The positions of the n rows in the data, and the number of other rows.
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
    group_codes: Integers
    group_labels: NDArray[Any]
    group_name: str
    zero_x: Floats | None
    zero_names: tuple[str, ...] | None
    weights: Floats | None
    rows: Integers
    dropped: int
    encoder: Encoder


def build_design(
    formula: str,
    data: Any,
    *,
    zero_formula: str | None = None,
    weights: str | None = None,
    intercept: bool = True,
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

    Returns
    -------
    Design

    Raises
    ------
    ValueError, TypeError
        If the formula or the data cannot be used; the message gives the cause and the remedy.
    """
    _require_text(formula, "formula", "y ~ x + (1 | id)")
    parsed = parse_formula(formula)
    fixed = parsed.fixed if intercept or () in parsed.fixed else ((), *parsed.fixed)
    zero_terms = None
    if zero_formula is not None:
        _require_text(zero_formula, "zero_formula", "~ x")
        zero_terms = parse_zero_formula(zero_formula)

    effects = [effect for term in parsed.random for effect in term.effects]
    predictors = list(itertools.chain(*fixed, *effects, *(zero_terms or ())))
    inputs = [name for item in (*predictors, *parsed.offsets) for name in item.root.columns()]
    used = [*parsed.response.root.columns(), *inputs]
    used += (name for term in parsed.random for name in term.grouping)
    if weights is not None:
        _require_text(weights, "weights", "name_of_a_column")
        used.append(weights)
    table = read_table(data, used, drop_missing=True)

    groups = find_groups(parsed.random, table)
    response = _read_response(parsed.response, table)
    evaluator = Evaluator(table, training=True)
    variables = evaluate_variables(evaluator, predictors)
    z_layouts = [lay_out(term.effects, variables) for term in parsed.random]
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
        z_names=column_names(encoder.z),
        z_blocks=_correlated_blocks(parsed.random, z_layouts),
        group_codes=groups.codes,
        group_labels=groups.labels,
        group_name=groups.name,
        zero_x=matrices.zero_x,
        zero_names=None if encoder.zero_x is None else column_names(encoder.zero_x),
        weights=None if weights is None else table.numbers(weights).copy(),
        rows=table.rows,
        dropped=table.dropped,
        encoder=encoder,
    )


def _require_text(value: object, argument: str, example: str) -> None:
    if not isinstance(value, str):
        raise TypeError(
            f"{argument} must be a string such as {example!r}, not {type(value).__name__}."
        )


def _read_response(expression: Expression, table: Table) -> Response:
    name, root = expression.name, expression.root
    if not list(root.columns()):
        raise ValueError(f"The response {name} uses no column. To quote a name, use backquotes.")
    # Its own evaluator keeps the response's levels and scaling out of the encoder.
    evaluator = Evaluator(table, training=True)
    if root.operation == "cbind":
        successes, failures = (evaluator.numbers(operand, name) for operand in root.operands)
        return Response(name, successes.copy(), trials=successes + failures)
    variable = evaluator.variable(expression)
    if isinstance(variable, Categories):
        codes = variable.codes.astype(np.float64)
        return Response(name, codes, levels=variable.levels, ordered=variable.ordered)
    (values,) = variable
    if values.dtype.kind == "b":
        return Response(name, values.astype(np.float64), levels=(False, True), ordered=True)
    return Response(name, values.copy())


def _correlated_blocks(
    random: tuple[RandomTerm, ...], layouts: list[Layout]
) -> tuple[tuple[int, ...], ...]:
    blocks: list[tuple[int, ...]] = []
    start = 0
    for term, layout in zip(random, layouts, strict=True):
        columns = range(start, start + len(layout))
        blocks += [tuple(columns)] if term.correlated else [(column,) for column in columns]
        start = columns.stop
    return tuple(blocks)
