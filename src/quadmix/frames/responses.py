"""This module turns the left side of a formula into the responses of a family."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._checks import Floats, RowError, require
from .._limits import MAX_CATEGORIES
from ..families import Family, checked_counts
from .columns import Table
from .expressions import PAIRS, Expression
from .variables import Categories, Evaluator

Levels = tuple[Any, ...] | None
"""These are the labels of a binary or ordinal response in order, or None for plain numbers."""


@dataclass(frozen=True, eq=False)
class Response:
    """A Response holds the values of the left side of a formula, whatever the family.

    Attributes
    ----------
    name
        The response as written, without the backquotes of a plain column.
    values
        Numbers, successes, events, or codes from 0 into `levels`.
    trials, times
        Successes plus failures for ``cbind(successes, failures)``, and the times of ``Surv``.
    levels
        The labels that occur. A boolean always has ``(False, True)``, so that True is 1.
    ordered
        Whether the order of `levels` is the user's choice, and not merely sorted.
    labelled
        Whether it is text or categorical, and so cannot be taken as numbers.
    """

    name: str
    values: Floats
    trials: Floats | None = None
    times: Floats | None = None
    levels: Levels = None
    ordered: bool = False
    labelled: bool = False


def read_response(expression: Expression, evaluator: Evaluator) -> Response:
    name, root = expression.name, expression.root
    if not list(root.columns()):
        raise ValueError(f"The response {name} uses no column. To quote a name, use backquotes.")
    if root.operation in PAIRS:
        first, second = (evaluator.numbers(operand, name) for operand in root.operands)
        if root.operation == "cbind":
            return Response(name, first, trials=first + second)
        return Response(name, second, times=first)
    if not evaluator.training and expression not in evaluator.levels:
        return Response(name, evaluator.numbers(root, name))
    variable = evaluator.variable(expression)
    if isinstance(variable, Categories):
        codes, levels = variable.codes.astype(np.float64), variable.levels
        return Response(name, codes, levels=levels, ordered=variable.ordered, labelled=True)
    (values,) = variable
    if values.dtype.kind == "b":
        return Response(name, values.astype(np.float64), levels=(False, True), ordered=True)
    return Response(name, values)


def encode_response(
    response: Response, levels: Levels, family: Family, table: Table
) -> tuple[Floats, Floats | None]:
    """Return the checked responses and any trials. An error names the user's own row."""
    y, trials = response.values, response.trials
    if family.has_categories and levels is not None:
        codes = np.searchsorted(levels, y) if response.levels is None else y
        y = np.add(codes, 1, dtype=np.float64)
    elif levels is None and response.labelled and response.levels:
        raise TypeError(
            f"the {family.name} response {response.name} must be numeric, but holds values "
            f"such as {response.levels[0]!r}; convert it"
        )
    y = table.in_place(y, family.example)
    try:
        if trials is not None:
            trials = table.in_place(trials, 1.0)
            y = checked_counts("the number of successes", y, trials)
            trials = y + checked_counts("the number of failures", trials - y, trials)
        y = family.checked(y, trials)
        if response.times is not None:
            times = table.in_place(response.times, 1.0)
            require(np.where(y == 1, times > 0, times >= 0), "time", times, "it must be positive")
    except RowError as error:
        raise RowError(
            f"in the response {response.name}, {error.before}", error.row, error.after
        ) from None
    if not table.dropped:
        return y, trials
    return y[table.rows], None if trials is None else trials[table.rows]


def choose_levels(response: Response, family: Family, table: Table) -> Levels:
    name, levels = response.name, response.levels
    if (response.times is None) == family.has_event_times:
        raise ValueError(
            "a response Surv(time, event) and the families 'weibull' and 'spline_hazard' go "
            f"together, but this is {name} with family={family.name!r}"
        )
    if response.trials is not None and not family.takes("trials"):
        raise ValueError(f"the response {name} needs family='binomial', not {family.name!r}")
    if family.has_categories:
        return _ordered_levels(response, table)
    if not family.has_successes or levels is None:
        return None
    if len(levels) < 2:
        raise table.too_few_values(
            f"a binary response needs two levels, but {name} has only {levels[0]!r}"
        )
    if len(levels) > 2:
        raise ValueError(
            f"a binary response needs two levels, but {name} has {len(levels):,}: "
            f"{list(levels[:6])}; recode it, or write I({name} == {levels[-1]!r})"
        )
    return levels


def _ordered_levels(response: Response, table: Table) -> Levels:
    name, levels = response.name, response.levels
    if levels is None:
        distinct = np.unique(response.values).tolist()
        levels = tuple(int(value) if value.is_integer() else value for value in distinct)
    elif not response.ordered:
        raise ValueError(
            f"the order of the categories of {name} is unknown; make it an ordered "
            f"categorical, or write C({name}, levels={list(levels[:10])}) in the order meant"
        )
    if len(levels) < 2:
        raise table.too_few_values(
            f"{name} is always {levels[0]!r}, but an ordinal response needs at least 2 categories"
        )
    if len(levels) > MAX_CATEGORIES:
        raise ValueError(
            f"{name} has {len(levels):,} categories, but the limit is {MAX_CATEGORIES}"
        )
    return levels
