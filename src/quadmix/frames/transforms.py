"""This module evaluates the functions of a formula that learn something from the training rows.

What a transform has learned is its state: a dict of floats and tuples of floats. Saved fits hold
these states, so a key must keep its meaning in every later release.

=============  ===============  ===================================================================
Transform      Key              Value
=============  ===============  ===================================================================
center, scale  "center"         The number that is subtracted, or 0 if there is none.
               "scale"          The number that then divides, or 1 if there is none.
poly           "shifts"         The numbers a[0], ..., a[degree - 1] of the recurrence below.
               "squared_norms"  The sums of squares n[0], ..., n[degree] of the polynomials p[k]
                                over the training rows.
bs, ns, cr     "lower_bound"    The lower boundary knot.
               "upper_bound"    The upper boundary knot.
               "knots"          The inner knots in ascending order, without the bounds.
cr             "means"          For each knot, bounds included, the mean over the training rows of
                                the natural spline that is 1 at that knot and 0 at the others.
=============  ===============  ===================================================================

The columns of poly are p[k] / sqrt(n[k]) for k from 1, where p[0] = 1 and
p[k + 1] = (x - a[k]) p[k] - (n[k] / n[k - 1]) p[k - 1]. With raw=True its state is empty.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._checks import Floats
from . import splines
from .expressions import Node, is_number, spell
from .splines import State as State

SCALINGS, SPLINES = ("center", "scale"), ("bs", "ns", "cr")
STATEFUL = (*SCALINGS, "poly", *SPLINES)
NEUTRAL = {"center": 0.0, "scale": 1.0}  # These stand for a step that is left out.


def learn_state(node: Node, values: Floats) -> State:
    """Return the state of a transform, given the training values of its argument."""
    options = dict(node.options)
    if node.operation in SCALINGS:
        return scaling_state(node, len(values), values.mean(), lambda c: np.sum((values - c) ** 2))
    if node.operation in SPLINES:
        return splines.learn_spline(node.operation, options, values, _stated(node))
    if options.get("raw"):
        return {}
    polynomials, shifts, norms = [np.ones_like(values)], [], [np.float64(len(values))]
    for _ in range(options.get("degree", 1)):
        shifts.append(np.sum(values * polynomials[-1] ** 2) / norms[-1])
        polynomials.append(_next_polynomial(values, polynomials, shifts, norms))
        norms.append(np.sum(polynomials[-1] ** 2))
    return {"shifts": tuple(map(float, shifts)), "squared_norms": tuple(map(float, norms))}


def scaling_state(node: Node, count: int, mean: float, squares: Callable[[float], Any]) -> State:
    """Return the state of center or scale. `squares` sums the squared distances from a centre."""
    state = {"center": float(mean), **_stated(node)}
    if "scale" not in state:
        state["scale"] = float(np.sqrt(squares(state["center"]) / max(count - 1, 1)))
    return state


def transformed(node: Node, values: Floats, state: State) -> Any:
    """Return a vector for center and scale, and an array (rows, columns) for the others."""
    options = dict(node.options)
    if node.operation in SCALINGS:
        return (values - state["center"]) / state["scale"]
    if node.operation in SPLINES:
        return splines.spline_columns(node.operation, options, values, state)
    if options.get("raw"):
        return np.array([np.power(values, k + 1) for k in range(options.get("degree", 1))]).T
    polynomials, norms = [np.ones_like(values)], np.array(state["squared_norms"])
    for _ in state["shifts"]:
        polynomials.append(_next_polynomial(values, polynomials, state["shifts"], norms))
    return np.array(polynomials[1:]).T / np.sqrt(norms[1:])


def _next_polynomial(values: Floats, polynomials: list[Floats], shifts: Any, norms: Any) -> Any:
    k = len(polynomials) - 1
    leading = (values - shifts[k]) * polynomials[k]
    return leading - norms[k] / norms[k - 1] * polynomials[k - 1] if k else leading


def _stated(node: Node) -> State:
    """Return the part of a state that the formula gives, which is not learned from the data."""
    options = dict(node.options)
    if node.operation in SCALINGS:
        given = ({"scale": node.operation == "scale"} | options).items()
        return {key: NEUTRAL[key] if x is False else float(x) for key, x in given if x is not True}
    stated: dict[str, Any] = {key: float(x) for key, x in options.items() if "bound" in key}
    if node.operation in SPLINES and "df" not in options:
        knots = map(float, options.get("knots", ()))
        stated["knots"] = tuple(sorted(set(knots)) if node.operation == "cr" else knots)
    return stated


def checked_state(node: Node, state: Any) -> tuple[State, int]:
    """Return a state from an untrusted file as floats and tuples, and its number of columns.

    Raises
    ------
    ValueError, TypeError, LookupError
        Unless the state is complete and finite, and agrees with the options of the node. Those fix
        the length of every tuple, so the parser's limits bound its size.
    """
    kind, options, stated = node.operation, dict(node.options), _stated(node)
    # For poly this count is its degree, and for center and scale it is 1.
    columns = splines.columns_without_knots(kind, options)
    lengths: dict[str, int | None] = {}  # None stands for a single number.
    if kind in SCALINGS:
        lengths = dict.fromkeys(NEUTRAL)
    elif kind in SPLINES:
        inner = options["df"] - columns if "df" in options else len(stated["knots"])
        lengths = {"lower_bound": None, "upper_bound": None, "knots": inner}
        lengths |= {"means": inner + 2} if kind == "cr" else {}
        columns += inner
    elif not options.get("raw"):
        lengths = {"shifts": columns, "squared_norms": columns + 1}

    refusal = ValueError(f"the saved state of {spell(node)} does not fit that term")
    checked: dict[str, Any] = {}
    for key, length in lengths.items():
        numbers = [state[key]] if length is None else state[key]
        if length not in (None, len(numbers)) or not all(map(is_number, numbers)):
            raise refusal
        checked[key] = float(state[key]) if length is None else tuple(map(float, numbers))
    divisors = abs(checked.get("scale", 1)), *checked.get("squared_norms", ())
    ascending = kind not in SPLINES or splines.knots_are_valid(kind, splines.all_knots(checked))
    as_stated = len(state) == len(checked) and stated.items() <= checked.items()
    if not (ascending and as_stated and min(divisors) > 0):
        raise refusal
    return checked, columns
