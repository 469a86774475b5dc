"""This module turns the options `order`, `adaptive` and `tol` into the engine's schemes."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Literal

import numpy as np

from .._checks import Floats, flag, real_number, whole_number
from .._core import engine
from .._core.records import PADDING, AxisRule
from .._limits import MAX_DIRECTIONS, MAX_GRID_NODES, MAX_ORDER
from .hermite import hermite_rule
from .mixing import MixingComponent
from .sobol import BLOCK_NODES, MOST_BLOCKS, sobol_table

Order = int | Literal["auto"]
DEFAULT_TOLERANCE, DEFAULT_SAMPLE_TOLERANCE = 1e-6, 1e-3
MOST_SAMPLES = BLOCK_NODES * MOST_BLOCKS * 6
_LEAST_SAMPLED = 5  # With fewer dimensions a grid is cheaper than Sobol points at any tolerance.
_MOST_GRIDDED = 8  # With more, a grid has room only for orders too low to check each other.
_FINEST_SAMPLED = 3e-5  # Between those, a grid is the cheaper way to a smaller error than this.


@dataclass(frozen=True)
class QuadratureOptions:
    """These are the checked options of an integration.

    Attributes
    ----------
    order, adaptive, tol
        `order` is None for "auto", and `tol` is None if no error is wanted.
    mode_tolerance
        In SDs, this replaces the one that suits the order.
    tail_mass
        The most that a trapezoid rule may leave at an end, whatever `tol` is.
    is_rough
        Whether any cheap rule of about this order will do.
    sample_tol, samples
        Where Sobol points integrate, `tol` gives way to this tolerance or to this many points.
    may_sample, common_points
        Whether they may integrate at all, and whether all clusters then get the same ones.
    pools
        Whether only the total error of many clusters matters.
    """

    order: int | None
    adaptive: bool
    tol: float | None
    mode_tolerance: float | None = None
    tail_mass: float = 1e-4
    is_rough: bool = False
    sample_tol: float | None = None
    samples: int | None = None
    may_sample: bool = True
    common_points: bool = False
    pools: bool = False

    def is_sampled(self, dimensions: int) -> bool:
        if self.order is not None or not self.may_sample:
            return False
        return prefers_samples(dimensions, np.inf if self.samples else self.tolerance(True))

    def tolerance(self, is_sampled: bool) -> float:
        if not is_sampled:
            return self.tol or np.inf
        return self.sample_tol or (np.inf if self.samples else self.tol or np.inf)

    def scaled(self, share: float) -> "QuadratureOptions":
        """Return the options with this share of each tolerance."""
        tol, sample_tol = (each and each * share for each in (self.tol, self.sample_tol))
        return replace(self, tol=tol, sample_tol=sample_tol)


_DEFAULTS = QuadratureOptions(None, True, DEFAULT_TOLERANCE, sample_tol=DEFAULT_SAMPLE_TOLERANCE)


def prefers_samples(dimensions: int, tol: float) -> bool:
    return dimensions > _MOST_GRIDDED or (dimensions >= _LEAST_SAMPLED and tol >= _FINEST_SAMPLED)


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
    return _DEFAULTS if tol is None else QuadratureOptions(None, True, tol)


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
    if effects > MAX_DIRECTIONS:
        raise ValueError(
            f"a rule is needed over {effects} directions of the effects, and the limit is "
            f"{MAX_DIRECTIONS}; use fewer effects. With order='auto', those that only Gaussian "
            "rows depend on do not count"
        )
    order, is_sampled = options.order, options.is_sampled(effects) and not is_quadratic
    scheme = partial(
        engine.QuadratureScheme,
        effects=effects,
        tolerance=options.tolerance(is_sampled),
        mode_tolerance=options.mode_tolerance or _mode_tolerance(options),
        tail_mass=options.tail_mass,
        extrapolates=options.pools,
        rough=options.is_rough,
    )
    if order is not None:
        check_grid(order, effects)
        method = engine.Method.ADAPTIVE if options.adaptive else engine.Method.NONADAPTIVE
        return scheme(method, rules=[_hermite_axis(order)])
    if is_quadratic:
        rules = [_hermite_axis(1)]
        return scheme(engine.Method.ADAPTIVE, rules=rules, mode_tolerance=1e-6, exact=True)
    if not is_sampled:
        return scheme(engine.Method.AUTOMATIC, rules=_automatic_rules())
    scramblings, blocks = _scramblings_and_blocks(options)
    return scheme(
        engine.Method.AUTOMATIC,
        rules=[],
        sobol=sobol_table(effects),
        scramblings=scramblings,
        blocks=blocks,
        common_points=options.common_points,
    )


def _mode_tolerance(options: QuadratureOptions) -> float:
    """An error in the mode enters the value multiplied by about the rule's own error."""
    if options.order is None:
        return 0.05 if options.pools else 1e-3
    return 1e-10 if options.order < 5 else 1e-8 if options.order < 11 else 1e-6


def _scramblings_and_blocks(options: QuadratureOptions) -> tuple[int, int]:
    """Few long scramblings are the more accurate, but only many clusters then show their error."""
    if options.samples is None:
        return engine.MAX_SCRAMBLINGS, 0
    fewest, blocks = 3 if options.pools else engine.MAX_SCRAMBLINGS // 2, 1
    while 2 * blocks * fewest * BLOCK_NODES <= options.samples:
        blocks *= 2
    return max(-(-options.samples // (blocks * BLOCK_NODES)), fewest), blocks


def check_grid(order: int, effects: int) -> None:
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
