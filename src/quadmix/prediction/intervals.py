"""This module gives the uncertainty of predictions, from the parameters or from the effects."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtr, ndtri

from .._checks import Floats
from ..estimation.result import FitResult
from ..families import LINKS
from .linear import KnownParameters
from .targets import PredictionTarget

_DIFFERENCE_STEP = 1e-2  # This is in standard errors.


class Interval(NamedTuple):
    """An Interval has arrays shaped as the prediction. `sd` is the spread of what it covers."""

    estimate: Floats
    sd: Floats
    lower: Floats
    upper: Floats


class Contrast(NamedTuple):
    """A Contrast is a difference of average predictions, with its Wald interval and test."""

    estimate: Any
    se: Any
    lower: Any
    upper: Any
    p: Any


class DeltaMethod:
    """This takes central differences along the columns of a root of the estimates' covariance."""

    def __init__(self, result: FitResult, known: KnownParameters) -> None:
        if result.failure:
            raise ValueError(f"a fit that did not converge has no intervals: {result.failure}")
        space, vector = result.space, result.vector
        # A parameter on its way to infinity has a huge standard error, and no effect.
        limits = (space.index[name] for name in result.boundary)
        wild = space.log_entries + [k for k in limits if k < space.first_random]
        self.steps = []
        for direction in result.root.T:
            step = _DIFFERENCE_STEP / abs(direction[wild]).max(initial=1)
            ahead = KnownParameters(known.coefficients, vector + step * direction)
            behind = KnownParameters(known.coefficients, vector - step * direction)
            self.steps.append((ahead, behind, 2 * step))

    def slopes(self, function: Callable[[KnownParameters], Floats], like: Floats) -> Floats:
        """Return slopes with a last axis of directions, along which the norm is the SE."""
        slopes = np.empty((*like.shape, len(self.steps)))
        for k, (ahead, behind, width) in enumerate(self.steps):
            slopes[..., k] = (function(ahead) - function(behind)) / width
        return slopes


def wald_interval(
    target: PredictionTarget, known: KnownParameters, delta: DeltaMethod, tail: float
) -> Floats:
    """Return the fields of an Interval along a last axis. It is symmetric on the target's scale."""
    estimate, centre = target.integrated(known), target.linked(known)
    slopes = delta.slopes(target.linked, centre)
    se = np.linalg.norm(slopes, axis=-1)
    with np.errstate(over="ignore"):
        lower, upper = (
            np.where(se > 0, LINKS[target.scale].invert(centre + sign * ndtri(tail) * se), estimate)
            for sign in (1, -1)
        )
    rates = {"identity": 1.0, "log": estimate, "logit": expit(centre) * expit(-centre)}
    ends = np.minimum(lower, estimate), np.maximum(upper, estimate)
    return np.stack([estimate, se * rates[target.scale], *ends], axis=-1)


def simulated_interval(
    target: PredictionTarget,
    drawn: PredictionTarget,
    known: KnownParameters,
    draws: int,
    tail: float,
    rng: np.random.Generator,
) -> Floats:
    """Return the same fields, from the value of one target and from draws of another."""
    batch = target.batch
    if batch.history:
        u = batch.draw_effects(known, draws, rng)
    else:  # All rows get the same draws, so that the limits move smoothly from row to row.
        u = rng.standard_normal((draws, 1, len(batch.spec.effects)))
        u = np.broadcast_to(u, (draws, batch.count, u.shape[2]))
    values = drawn.given(known, u)
    ends = np.quantile(values, [tail, 1 - tail], axis=0, method="inverted_cdf")
    return np.stack([target.integrated(known), values.std(axis=0), *ends], axis=-1)


def wald_contrast(difference: Floats, tail: float) -> Contrast:
    """Return the contrast from an estimate and its slopes, which lie along the last axis."""
    estimate, se = difference.T[0], np.linalg.norm(difference[..., 1:], axis=-1)
    half = -ndtri(tail) * se
    with np.errstate(over="ignore"):
        p = 2 * ndtr(-abs(estimate) / np.maximum(se, 1e-300))
    return Contrast(estimate, se, estimate - half, estimate + half, p)
