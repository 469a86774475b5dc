"""This module bends each standard normal axis of a proposal to the shape of the posterior.

A normal proposal misses the skewness of every level, and the variances of the log weights that this
causes add up over the levels. Most of that is a sum of functions of one axis each. The slope of an
axis's log marginal density is the mean of that of the log posterior, so a regression shows it.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ...._checks import Floats

_SPACING, _REACH = 0.25, 5.0  # A map is linear between its knots, and beyond the outer ones.
_KNOTS = np.arange(-_REACH, _REACH + _SPACING / 2, _SPACING)
_KNOT_WEIGHTS = np.exp(-(_KNOTS**2) / 2) / np.exp(-(_KNOTS**2) / 2).sum()
_EDGES = np.arange(-12, 12.1, 0.25)  # A density is tabulated on cells between these.
_CENTRES = (_EDGES[1:] + _EDGES[:-1]) / 2
_NORMAL_LOG_MASSES = np.log(abs(np.diff(ndtr(-abs(_EDGES)))))
_LEAST_DECAY = 1.0  # Each tail of a log density falls at least this fast.
_WIDENING, _MOST_WIDENING = 0.5, 0.3
_AXES_AT_ONCE = 512


class AxisMaps(NamedTuple):
    """AxisMaps take standard normal draws to those of the proposal. An axis has a row of knots."""

    knots: Floats

    @property
    def bend(self) -> float:
        """The farthest that any point within two SDs is moved."""
        return float(abs(self.knots - _KNOTS)[:, abs(_KNOTS) <= 2].max())

    def apply(self, normal: Floats) -> tuple[Floats, Floats]:
        """Return the images of an array (axes, draws), and the logs of the maps' slopes there."""
        position = normal * (1 / _SPACING) + _REACH / _SPACING
        cells = position.astype(np.intp).clip(0, len(_KNOTS) - 2)
        position -= cells
        cells += np.arange(0, self.knots.size, len(_KNOTS))[:, None]
        left = self.knots.take(cells)
        rises = self.knots.take(cells + 1) - left
        return left + position * rises, np.log(rises * (1 / _SPACING))


def learn_maps(z: Floats, slopes: Floats, weights: Floats) -> AxisMaps:
    """The arrays (axes, draws) have some points, the log weights' slopes there, and their weights.

    Beyond where one of so many axes would reach, the tails are exponential. A log-concave posterior
    then has bounded weights, and the others pay little for it.
    """
    reach = int(np.searchsorted(_CENTRES, np.sqrt(2 * np.log(30 * len(z) + 200))))
    parts = (slice(first, first + _AXES_AT_ONCE) for first in range(0, len(z), _AXES_AT_ONCE))
    return AxisMaps(np.concatenate([_knots(z[k], slopes[k], weights[k], reach) for k in parts]))


def _broken_line(z: Floats) -> Floats:
    """Return a basis of lines that bend at 0 and at 1.2 to either side, on a second last axis."""
    bends = np.maximum(z, 0), np.maximum(z - 1.2, 0), np.maximum(-z - 1.2, 0)
    return np.stack([np.ones_like(z), z, *bends], axis=-2)


def _knots(z: Floats, slopes: Floats, weights: Floats, reach: int) -> Floats:
    basis = _broken_line(z)
    weighted = basis * weights[:, None]
    products = weighted @ slopes[:, :, None]
    coefficients = np.linalg.solve(weighted @ basis.mT + 1e-3 * np.eye(basis.shape[1]), products)
    inner = _CENTRES.clip(-_CENTRES[reach], _CENTRES[reach])
    fitted = coefficients[:, :, 0] @ _broken_line(inner) - inner
    fitted[:, reach:] = fitted[:, reach:].clip(max=-_LEAST_DECAY)
    fitted[:, :-reach] = fitted[:, :-reach].clip(min=_LEAST_DECAY)
    knots = _quantiles(fitted)
    # What the regression leaves is the axis's dependence on others, which calls for a wider law.
    rest = (weights * slopes**2).sum(axis=1) - (coefficients * products).sum(axis=(1, 2))
    growth = np.clip(_WIDENING * rest, 0, _MOST_WIDENING)[:, None]
    return np.asarray(knots + growth * (knots - (knots @ _KNOT_WEIGHTS)[:, None]))


def _quantiles(slopes: Floats) -> Floats:
    """Return the images of the knots, for log densities with these slopes on the cells."""
    # The masses are relative to the normal law's, so that its own slopes give no bend at all.
    tilts = (slopes + _CENTRES) * np.diff(_EDGES)
    logs = tilts.cumsum(axis=1) - tilts / 2 + _NORMAL_LOG_MASSES
    masses = np.exp((logs - logs.max(axis=1, keepdims=True)).clip(min=-200))
    below, above = masses.cumsum(axis=1)[:, :-1], masses[:, ::-1].cumsum(axis=1)[:, -2::-1]
    scores = np.copysign(ndtri(np.minimum(below, above) / (below + above)), below - above)
    scores[:, 0], scores[:, -1] = scores[:, 0].clip(max=-6), scores[:, -1].clip(min=6)
    # One interpolation serves all the axes, if each is shifted clear of the others.
    shifts, edges = 64.0 * np.arange(len(scores))[:, None], np.tile(_EDGES[1:-1], len(scores))
    return np.interp(_KNOTS + shifts, (scores + shifts).ravel(), edges)
