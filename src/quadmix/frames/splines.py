"""This module places the knots of the splines bs, ns and cr, and evaluates their columns.

`kind` is one of those three names, and `state` is as transforms.py describes it. A sequence called
`knots` holds the bounds too, at its two ends.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.interpolate import BSpline, CubicSpline

from .._checks import Floats

Options = Mapping[str, Any]
State = Mapping[str, Any]

_CUBIC = 3


def all_knots(state: State) -> tuple[float, ...]:
    """Return the lower bound, the inner knots and the upper bound."""
    return state["lower_bound"], *state["knots"], state["upper_bound"]


def columns_without_knots(kind: str, options: Options) -> int:
    """Return the number of columns with no inner knot. Each inner knot adds one to it."""
    return int(options.get("degree", _CUBIC if kind == "bs" else 1))


def knots_are_valid(kind: str, knots: Sequence[float]) -> bool:
    """Return whether the knots ascend. Only bs allows one on a bound, and only cr no repeats."""
    gaps = np.diff(knots)
    must_be_positive = {"bs": gaps.sum(), "ns": gaps[[0, -1]], "cr": gaps}[kind]
    return bool((gaps >= 0).all() and (must_be_positive > 0).all())


def learn_spline(kind: str, options: Options, values: Floats, stated: State) -> State:
    """Complete from the training values what the formula has `stated`."""
    if kind == "cr" and options.get("df", 1) == 1 and not options.get("knots"):
        raise ValueError(
            "it needs a df of 2 or more, or some knots. With df=1 it would be a straight line, "
            "for which the column itself will do."
        )
    state = {"lower_bound": float(values.min()), "upper_bound": float(values.max()), **stated}
    low, high = state["lower_bound"], state["upper_bound"]
    if "df" in options:
        state["knots"] = _quantile_knots(kind, options, values, low, high)
    knots = all_knots(state)
    if kind != "bs" and not knots_are_valid(kind, knots):
        raise ValueError(
            f"its knots must lie strictly between its bounds, {low:g} and {high:g}. Move them, "
            "or set lower_bound and upper_bound."
        )
    if kind == "cr":
        cardinal = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
        state["means"] = tuple(_continued(cardinal, values, knots, options).mean(axis=0).tolist())
    return state


def _quantile_knots(kind: str, options: Options, values: Floats, low: float, high: float) -> Any:
    """Return as many inner knots as df asks for, at evenly spaced quantiles."""
    degree = columns_without_knots(kind, options)
    if options["df"] < degree:
        raise ValueError(f"df must be at least the degree, {degree}. Raise df, or lower degree.")
    if kind != "bs" or options.get("extrapolation") == "clip":
        values = values[(values >= low) & (values <= high)]
    if not values.size:
        raise ValueError(f"no value lies between its bounds, {low:g} and {high:g}. Widen them.")
    probabilities = np.linspace(0, 1, options["df"] - degree + 2)[1:-1]
    if kind == "cr":
        return tuple(np.quantile(np.unique(values), probabilities).tolist())
    # Ties can put a quantile on a bound, where a knot would repeat a column or make a jump. As in
    # R, it then moves an eighth of the way to the next knot.
    inner = np.quantile(values, probabilities).tolist()
    for bound, opposite in ((low, high), (high, low)):
        others = [knot for knot in inner if abs(knot - bound) > 1e-12 * (high - low)]
        nearest = min([*others, opposite], key=lambda knot: abs(knot - bound))
        inner = [knot if knot in others else bound + (nearest - bound) / 8 for knot in inner]
    return tuple(inner)


def spline_columns(kind: str, options: Options, values: Floats, state: State) -> Floats:
    """Return an array (rows, columns)."""
    knots = all_knots(state)
    if kind != "bs":
        return _continued(_natural_splines(knots, state.get("means")), values, knots, options)
    if options.get("extrapolation") == "clip":
        values = np.clip(values, knots[0], knots[-1])
    return _b_splines(knots, columns_without_knots(kind, options))(values)


@functools.lru_cache(maxsize=64)
def _b_splines(knots: tuple[float, ...], degree: int) -> BSpline[np.float64]:
    """Return every B-spline but the first, with which they would span the intercept."""
    # SciPy gives zeros at the upper bound if an inner knot lies on it. Such a knot is left out,
    # and its column stays zero.
    used = np.pad(knots[: knots.index(knots[-1]) + 1], degree, mode="edge")
    return BSpline(used, np.eye(len(used) - degree - 1, len(knots) + degree - 2, k=-1), degree)


@functools.lru_cache(maxsize=64)
def _natural_splines(knots: tuple[float, ...], means: tuple[float, ...] | None) -> Any:
    """Return cubic splines with no curvature at the bounds: cr's if `means` is given, or ns's."""
    if means is not None:
        # The cardinal splines sum to one, like the intercept. Combinations with mean zero do not.
        return CubicSpline(knots, _orthogonal_to(np.array([means])), bc_type="natural")
    cubic = _b_splines(knots, _CUBIC)
    return BSpline(cubic.t, cubic.c @ _orthogonal_to(cubic([knots[0], knots[-1]], nu=2)), _CUBIC)


def _orthogonal_to(rows: Floats) -> Any:
    """Return orthonormal columns that are orthogonal to `rows`. QR picks the same ones as R."""
    return np.linalg.qr(rows.T, mode="complete")[0][:, len(rows) :]


def _continued(spline: Any, values: Floats, knots: Sequence[float], options: Options) -> Floats:
    """Evaluate a natural spline, which beyond its bounds is straight, or constant if clipped."""
    inside = np.clip(values, knots[0], knots[-1])
    columns: Floats = spline(inside)
    if options.get("extrapolation") != "clip":
        beyond = np.flatnonzero(values != inside)
        columns[beyond] += (values - inside)[beyond, None] * spline(inside[beyond], nu=1)
    return columns
