"""This module turns the options `order`, `adaptive` and `tol` into the engine's schemes."""

from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Literal

import numpy as np

from .._checks import Floats, flag, real_number, whole_number
from .._core import engine
from .._core.records import PADDING, AxisRule
from .._limits import MAX_AUTOMATIC_EFFECTS, MAX_DIRECTIONS, MAX_GRID_NODES, MAX_ORDER
from .hermite import hermite_rule
from .mixing import MixingComponent

Order = int | Literal["auto"]
DEFAULT_TOLERANCE = 1e-6


@dataclass(frozen=True)
class QuadratureOptions:
    """These are the checked options of an integration.

    `order` is None for "auto", and `tol` is None if no error is wanted. `mode_tolerance`, in SDs,
    replaces the one that suits the order. `tail_mass` is the most that a trapezoid rule may leave
    at an end, whatever `tol` is.
    """

    order: int | None
    adaptive: bool
    tol: float | None
    mode_tolerance: float | None = None
    tail_mass: float = 1e-4
    is_rough: bool = False


_DEFAULTS = QuadratureOptions(None, True, DEFAULT_TOLERANCE)


def check_options(order: Order, adaptive: bool, tol: float | None) -> QuadratureOptions:
    if tol is None and adaptive is True and isinstance(order, str) and order == "auto":
        return _DEFAULTS
    adaptive = flag("adaptive", adaptive)
    if tol is not None:
        tol = real_number("tol", tol, 1e-15, 1.0)
    if not isinstance(order, str):
        return QuadratureOptions(whole_number("order", order, MAX_ORDER), adaptive, tol)
    if order != "auto":
        raise ValueError(f"order must be 'auto' or an integer, not {order!r:.60}")
    if not adaptive:
        raise ValueError("adaptive=False needs an integer order, such as order=25")
    return QuadratureOptions(None, True, tol or DEFAULT_TOLERANCE)


def _padded(nodes: Floats, log_weights: Floats) -> AxisRule:
    count = len(log_weights)
    table = np.zeros((len(nodes) + 1, count + PADDING))
    table[:-1, :count], table[-1, :count] = nodes, log_weights
    return AxisRule(count, table[:-1], table[-1])


def _hermite_axis(order: int) -> AxisRule:
    # The engine counts the normal density as part of the integrand, so take it out of the weights.
    rule = hermite_rule(order)
    return _padded(rule.nodes[None], rule.log_weights + rule.nodes**2 / 2)


@cache
def _automatic_rules() -> list[AxisRule]:
    return [_hermite_axis(order) for order in range(1, engine.MAX_AUTOMATIC_ORDER + 1)]


@lru_cache(maxsize=64)
def normal_scheme(
    options: QuadratureOptions, effects: int, is_quadratic: bool = False
) -> engine.QuadratureScheme:
    """Give the scheme for a standard normal u.

    If the log integrand `is_quadratic`, one node at its mode is exact.
    """
    order, tol = options.order, options.tol or np.inf
    scheme = partial(engine.QuadratureScheme, tolerance=tol, tail_mass=options.tail_mass)
    method = engine.Method.ADAPTIVE if options.adaptive else engine.Method.NONADAPTIVE
    if effects > MAX_DIRECTIONS:
        raise ValueError(
            f"a rule is needed over {effects} directions of the effects, and the limit is "
            f"{MAX_DIRECTIONS}; use fewer effects. With order='auto', those that only Gaussian rows "
            "depend on do not count"
        )
    if is_quadratic and order is None:
        return scheme(method, effects, [_hermite_axis(1)], mode_tolerance=1e-6, exact=True)
    if order is None:
        if effects > MAX_AUTOMATIC_EFFECTS:
            raise ValueError(
                f"order='auto' has a limit of {MAX_AUTOMATIC_EFFECTS} effects, and there are "
                f"{effects}; give a low integer order, such as 1 or 3"
            )
        return scheme(engine.Method.AUTOMATIC, effects, _automatic_rules(), mode_tolerance=1e-3)
    _check_grid(order, effects)
    # An error in the mode enters the value multiplied by about the rule's own error.
    mode_tolerance = 1e-10 if order < 5 else 1e-8 if order < 11 else 1e-6
    mode_tolerance = options.mode_tolerance or mode_tolerance
    return scheme(method, effects, [_hermite_axis(order)], mode_tolerance=mode_tolerance)


def _check_grid(order: int, effects: int) -> None:
    if order**effects > MAX_GRID_NODES:
        raise ValueError(
            f"order {order} with {effects} effects gives {float(order) ** effects:.3g} nodes, past "
            f"the limit of {MAX_GRID_NODES:,}; the highest order is "
            f"{int(MAX_GRID_NODES ** (1 / effects) + 1e-9)}"
        )


def scheme_for(
    component: MixingComponent, options: QuadratureOptions, is_quadratic: bool = False
) -> engine.QuadratureScheme:
    """Give the scheme for one component of a mixing law, which may be discrete."""
    effects = component.cholesky.shape[1]
    if component.points is None or component.log_masses is None:
        return normal_scheme(options, effects, is_quadratic)
    if options.order is not None:
        raise ValueError(
            "a Discrete mixing law is summed exactly and has no order; leave order out"
        )
    points, tol = [_padded(component.points, component.log_masses)], options.tol or np.inf
    return engine.QuadratureScheme(
        engine.Method.DISCRETE, effects, points, tolerance=tol, mode_tolerance=0.0, exact=True
    )
