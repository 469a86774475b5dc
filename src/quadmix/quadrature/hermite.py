"""This module provides the one-dimensional Gauss-Hermite rules."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .._checks import Floats, one_of, read_only, whole_number
from .._core.hermite import golub_welsch
from .._limits import MAX_ORDER


@dataclass(frozen=True, eq=False)
class HermiteRule:
    """This is a Gauss-Hermite rule. Its arrays are read-only.

    Attributes
    ----------
    nodes : ndarray of shape (order,)
        Ascending, and exactly symmetric about 0.
    weights : ndarray of shape (order,)
        The outer ones underflow to 0 from about order 380.
    log_weights : ndarray of shape (order,)
        Accurate at every order.
    convention : str
    """

    nodes: Floats
    weights: Floats
    log_weights: Floats
    convention: str

    @property
    def order(self) -> int:
        """The number of nodes."""
        return len(self.nodes)


def hermite_rule(order: int, *, convention: str = "probabilists") -> HermiteRule:
    """The Gauss-Hermite rule with `order` nodes, exact for polynomials below degree 2 * order.

    Parameters
    ----------
    order : int
        From 1 to 10,000.
    convention : {"probabilists", "physicists"}
        The weight function: the standard normal density, so that the weights sum to 1, or
        exp(-x^2), so that they sum to sqrt(pi).

    Examples
    --------
    >>> import quadmix as qm
    >>> rule = qm.hermite_rule(3)
    >>> print(rule.nodes.round(4), rule.weights.round(4))
    [-1.7321  0.      1.7321] [0.1667 0.6667 0.1667]
    """
    return _cached_rule(
        whole_number("order", order, MAX_ORDER),
        one_of("convention", convention, ("probabilists", "physicists")),
    )


@lru_cache(maxsize=256)
def _cached_rule(order: int, convention: str) -> HermiteRule:
    golub_welsch(rule := np.empty((3, order)))
    nodes, log_weights, weights = rule[0], rule[1], rule[2]
    if convention == "physicists":
        nodes *= math.sqrt(0.5)
        log_weights += 0.5 * math.log(math.pi)
    with np.errstate(under="ignore"):
        np.exp(log_weights, out=weights)
    # Views of a read-only array cannot be made writeable again.
    nodes, log_weights, weights = read_only(rule)
    return HermiteRule(nodes, weights, log_weights, convention)
