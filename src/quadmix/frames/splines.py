"""Spline bases. Each learns its bounds and knots into `_state`, unless they are there already."""

from typing import Any

import numpy as np
from formulaic.transforms import basis_spline, natural_cubic_spline
from scipy.interpolate import BSpline

from .._checks import Floats

_CUBIC = 3


def b_spline(values: Floats, *, _state: dict[str, Any], **options: Any) -> Any:
    degree = options.get("degree", _CUBIC)
    if options.get("df", degree) < degree:
        raise ValueError(f"df must be at least the degree, {degree}. Raise df, or lower degree.")
    learns_knots = "df" in options and "knots" not in _state
    basis = basis_spline(values, **options, _state=_state)
    if not learns_knots:
        return basis
    knots, ends = _state["knots"], degree + 1
    inner = _off_the_bounds(knots[ends:-ends], knots[0], knots[-1])
    if inner == knots[ends:-ends]:
        return basis
    knots[ends:-ends] = inner
    return basis_spline(values, **options, _state=_state)


def centred_cubic_spline(values: Floats, *, _state: dict[str, Any], **options: Any) -> Any:
    if options.get("df", 1) == 1 and not options.get("knots"):
        raise ValueError(
            "it needs a df of 2 or more, or some knots. With df=1 it would be a straight line, "
            "for which the column itself will do."
        )
    # Unconstrained, these columns sum to one and so are collinear with the intercept.
    return natural_cubic_spline(values, **options, constraints="center", _state=_state)


def natural_spline(values: Floats, *, _state: dict[str, Any], **options: Any) -> Floats:
    """Cubic B-splines, combined so as to vanish at the lower bound and be straight beyond both."""
    if "knots" not in _state:
        _state.update(_natural_knots(values, options))
    knots = np.pad(np.array(_state["knots"], dtype=np.float64), _CUBIC, mode="edge")
    bounds, count = knots[[0, -1]], len(knots) - _CUBIC - 1
    # The first B-spline is left out, since with it the basis would span the intercept.
    splines = np.eye(count)[:, 1:]
    curvatures = BSpline(knots, splines, _CUBIC)(bounds, nu=2)
    without_curvature = np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]
    spline = BSpline(knots, splines @ without_curvature, _CUBIC)
    inside = np.clip(values, *bounds)
    basis: Floats = spline(inside)
    if options.get("extrapolation") != "clip":
        beyond = np.flatnonzero(values != inside)
        basis[beyond] += (values - inside)[beyond, None] * spline(inside[beyond], nu=1)
    return basis


def _natural_knots(values: Floats, options: dict[str, Any]) -> dict[str, Any]:
    low = float(options.get("lower_bound", values.min()))
    high = float(options.get("upper_bound", values.max()))
    inner = list(options.get("knots", ()))
    if "df" in options:
        inside = values[(values >= low) & (values <= high)]
        if not inside.size:
            raise ValueError(f"no value lies between its bounds, {low:g} and {high:g}. Widen them.")
        quantiles = np.quantile(inside, np.arange(1, options["df"]) / options["df"])
        inner = _off_the_bounds(quantiles.tolist(), low, high)
    if not all(low < knot < high for knot in inner or [(low + high) / 2]):
        raise ValueError(
            f"its knots must lie strictly between its bounds, {low:g} and {high:g}. Move them, "
            "or set lower_bound and upper_bound."
        )
    return {"lower_bound": low, "upper_bound": high, "knots": [low, *inner, high]}


def _off_the_bounds(inner: list[float], low: float, high: float) -> list[float]:
    """Move quantiles that ties have put on a bound an eighth of the way to the next knot.

    R does the same. A knot on the bound would give a column that repeats the others, or a jump.
    """
    rounding = 1e-12 * (high - low)
    for bound, opposite in ((low, high), (high, low)):
        others = [knot for knot in inner if abs(knot - bound) > rounding]
        nearest = min([*others, opposite], key=lambda knot: abs(knot - bound))
        inner = [knot if knot in others else bound + (nearest - bound) / 8 for knot in inner]
    return inner
