"""This module bends each standard normal axis of a proposal to the shape of the posterior.

A normal proposal misses the skewness of every level, and the variances of the log weights that this
causes add up over the levels. Most of that is a sum of functions of one axis each, whose slopes a
small pilot sample shows.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ...._checks import Floats

PILOT_DRAWS = 64
_SPACING, _REACH = 0.25, 5.0  # A map is linear between its knots, and beyond the outer ones.
_KNOTS = np.arange(-_REACH, _REACH + _SPACING / 2, _SPACING)
_EDGES = np.arange(-12, 12.1, 0.25)  # A density is tabulated on cells between these.
_CENTRES = (_EDGES[1:] + _EDGES[:-1]) / 2
_PILOT = 1.25 * ndtri((np.arange(PILOT_DRAWS) + 0.5) / PILOT_DRAWS)
_LEAST_DECAY = 1.0  # Each tail of a log density falls at least this fast.


class AxisMaps(NamedTuple):
    """AxisMaps take standard normal draws to those of the proposal. Each axis has a row of knots."""

    knots: Floats

    def apply(self, normal: Floats) -> tuple[Floats, Floats]:
        """Return the images of an array (axes, draws), and the logs of the maps' slopes there."""
        position = normal * (1 / _SPACING) + _REACH / _SPACING
        cells = position.astype(np.intp).clip(0, len(_KNOTS) - 2)
        position -= cells
        cells += np.arange(0, self.knots.size, len(_KNOTS))[:, None]
        left = self.knots.take(cells)
        rises = self.knots.take(cells + 1) - left
        return left + position * rises, np.log(rises * (1 / _SPACING))


def pilot_design(axes: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return antithetic pairs in which every axis takes the same values, and the order of those."""
    half = PILOT_DRAWS // 2
    ranks = rng.permuted(np.tile(np.arange(half), (axes, 1)), axis=1)
    ranks = np.where(rng.random(ranks.shape) < 0.5, ranks, PILOT_DRAWS - 1 - ranks)
    ranks = np.stack([ranks, PILOT_DRAWS - 1 - ranks], axis=2).reshape(axes, -1)
    return _PILOT[ranks], np.argsort(ranks, axis=1)


@cache
def _smoother() -> Floats:
    """Return the matrix that takes the pilot's slopes to a broken line through them, on the cells."""

    def basis(z: Floats) -> Floats:
        return np.array([z**0, z, abs(z), np.maximum(z - 1.2, 0), np.maximum(-z - 1.2, 0)])

    return np.linalg.pinv(basis(_PILOT)) @ basis(_CENTRES)


def learn_maps(residuals: Floats, linked: Floats) -> AxisMaps:
    """`residuals` are the slopes of the log weights on each axis, in the order of its values.

    `linked` is the number of axes in each one's component. Beyond where one draw of so many would
    reach, the tails are exponential, so that a log-concave posterior has bounded weights.
    """
    slopes = residuals @ _smoother() - _CENTRES
    reach = np.searchsorted(_CENTRES, np.sqrt(2 * np.log(4 * linked + 8)))[:, None]
    cells, last = np.arange(len(_CENTRES)), len(_CENTRES) - 1
    slopes = np.take_along_axis(slopes, cells.clip(last - reach, reach), axis=1)
    np.minimum(slopes, -_LEAST_DECAY, out=slopes, where=cells >= reach)
    np.maximum(slopes, _LEAST_DECAY, out=slopes, where=cells <= last - reach)
    # The masses are relative to the normal law's, so that no residual gives no bend.
    tilts = (slopes + _CENTRES) * np.diff(_EDGES)
    logs = tilts.cumsum(axis=1) - tilts / 2 + np.log(abs(np.diff(ndtr(-abs(_EDGES)))))
    masses = np.exp((logs - logs.max(axis=1, keepdims=True)).clip(min=-200))
    below, above = masses.cumsum(axis=1)[:, :-1], masses[:, ::-1].cumsum(axis=1)[:, -2::-1]
    scores = np.copysign(ndtri(np.minimum(below, above) / (below + above)), below - above)
    # One interpolation serves all the axes, if each is shifted clear of the others.
    shifts = 64.0 * np.arange(len(scores))[:, None]
    scores[:, 0], scores[:, -1] = scores[:, 0].clip(max=-6), scores[:, -1].clip(min=6)
    edges = np.tile(_EDGES[1:-1], len(scores))
    return AxisMaps(np.interp(_KNOTS + shifts, (scores + shifts).ravel(), edges))
