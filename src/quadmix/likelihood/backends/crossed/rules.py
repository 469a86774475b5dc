"""This module chooses each cluster's rule, for its integral given the coordinates."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._checks import Floats
from ....quadrature.hermite import hermite_rule

Rule = tuple[Floats, Floats] | int
"""A rule is its nodes and their log weights, or a number of scrambled Sobol points."""

_ORDERS = {
    1: (4, 5, 6, 8, 12, 16, 24, 32, 48, 64, 96, 144, 216, 324),
    2: (3, 4, 5, 6, 8, 10, 13, 17, 22, 29, 38, 50, 66, 88),
    3: (3, 4, 5, 6, 7, 9, 11, 14, 18, 23, 30),
    4: (3, 4, 5, 6, 7, 8, 10, 12, 15),
}
_SOBOL_POINTS = 256
_LEAST_LOG_WEIGHT = -45.0  # Beyond this a node is so far out that not even a heavy tail needs it.


@cache
def ladder(effects: int) -> tuple[Rule, ...]:
    """Return rules of rising accuracy, or with many effects one rule that has no bias."""
    rules: list[Rule] = []
    for order in _ORDERS.get(effects, ()):
        axis, indices = hermite_rule(order), np.indices((order,) * effects).reshape(effects, -1).T
        nodes, logs = axis.nodes[indices], axis.log_weights[indices].sum(axis=1)
        kept = logs > _LEAST_LOG_WEIGHT * (4 if effects == 1 else 1)
        rules.append((nodes[kept], (logs + np.square(nodes).sum(axis=1) / 2)[kept]))
    return tuple(rules) or (_SOBOL_POINTS,)


def node_counts(effects: int) -> Floats:
    return np.array([own if isinstance(own, int) else len(own[1]) for own in ladder(effects)])


def is_random(effects: int) -> bool:
    return effects not in _ORDERS


def least_choices(effects: int, orders: Floats) -> NDArray[np.int8]:
    """Return the first rules that have these orders, as far as the ladder has rules to check."""
    known = _ORDERS.get(effects, (0,) * 3)
    return np.searchsorted(known[:-3], orders).astype(np.int8)


class RuleChoice(NamedTuple):
    """A RuleChoice numbers each cluster's rule on the ladder.

    At some draws, `gains` are what the log integral gains with a rule two steps higher, and
    `doubts` are the last step's part of that. A `miss` is the error of one that ran out of rules.
    """

    choices: NDArray[np.int8]
    gains: Floats
    doubts: Floats
    misses: Floats


def choose_rules(
    integrate: Callable[[NDArray[np.int8]], Floats],
    least: NDArray[np.int8],
    effects: int,
    tolerance: Floats,
) -> RuleChoice:
    """Give each cluster the first rule that agrees with both of the next two.

    `integrate` takes the choices, with -1 for none, and gives an array (clusters, draws).
    """
    if is_random(effects):
        nothing = np.zeros((len(least), 2))
        return RuleChoice(least, nothing, nothing, np.zeros(len(least)))
    choices, last = least.copy(), len(_ORDERS[effects]) - 3
    own, following, best = (integrate(choices + np.int8(k)) for k in range(3))
    while True:
        errors = np.sqrt(np.maximum(*(np.square(k - own).mean(axis=1) for k in (following, best))))
        rising = (errors > tolerance) & (choices < last)
        if not rising.any():
            misses = np.where(errors > tolerance, abs(best - following).mean(axis=1), 0)
            return RuleChoice(choices, best - own, best - following, misses)
        choices += rising
        own[rising], following[rising] = following[rising], best[rising]
        best[rising] = integrate(np.where(rising, choices + 2, -1).astype(np.int8))[rising]
