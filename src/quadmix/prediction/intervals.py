"""The uncertainty of predictions: from that of the parameters, or from draws of the effects."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtr, ndtri

from .._checks import Floats, real_number
from ..estimation.findings import Findings
from ..estimation.quantities import Quantities
from ..likelihood.families import LINKS
from .draws import draw_effects
from .predictor import Predictor
from .questions import Question

_DIFFERENCE_STEP = 1e-2  # in standard errors


class Interval(NamedTuple):
    """Arrays shaped as the prediction is. `sd` is the spread of what the interval is for."""

    estimate: Floats
    sd: Floats
    lower: Floats
    upper: Floats


class Contrast(NamedTuple):
    """A difference of average predictions, with its Wald interval and test."""

    estimate: Any
    se: Any
    lower: Any
    upper: Any
    p: Any


def tail_of(level: float) -> float:
    return (1 - real_number("level", level, 0.01, 1 - 1e-9)) / 2


class DeltaMethod:
    """Central differences along the columns of a root of the estimates' covariance."""

    def __init__(self, quantities: Quantities, findings: Findings) -> None:
        if findings.problem:
            raise ValueError(f"a fit that did not converge has no intervals: {findings.problem}")
        flat = quantities.vector
        # A parameter on its way to infinity has a huge standard error, and no effect.
        limits = [quantities.index[name] for name in findings.boundary]
        wild = flat.dispersions + flat.gaps + [k for k in limits if k < flat.first_factor]
        self.steps = []
        for direction in findings.root.T:
            step = _DIFFERENCE_STEP / abs(direction[wild]).max(initial=1)
            ahead, behind = (
                Predictor(flat, findings.vector + s * direction) for s in (step, -step)
            )
            self.steps.append((ahead, behind, 2 * step))

    def slopes(self, function: Callable[[Predictor], Floats], like: Floats) -> Floats:
        """With a last axis of directions, along which the norm is the standard error."""
        slopes = np.empty((*like.shape, len(self.steps)))
        for k, (ahead, behind, width) in enumerate(self.steps):
            slopes[..., k] = (function(ahead) - function(behind)) / width
        return slopes


def wald_interval(
    question: Question, predictor: Predictor, delta: DeltaMethod, tail: float, workers: int
) -> Floats:
    """The fields of an Interval along the last axis. It is symmetric on the question's scale."""
    estimate, centre = question.integrated(predictor, workers), question.linked(predictor, workers)
    slopes = delta.slopes(lambda moved: question.linked(moved, workers), centre)
    se = np.linalg.norm(slopes, axis=-1)
    with np.errstate(over="ignore"):
        lower, upper = (
            np.where(
                se > 0, LINKS[question.scale].invert(centre + sign * ndtri(tail) * se), estimate
            )
            for sign in (1, -1)
        )
    rates = {"identity": 1.0, "log": estimate, "logit": expit(centre) * expit(-centre)}
    ends = np.minimum(lower, estimate), np.maximum(upper, estimate)
    return np.stack([estimate, se * rates[question.scale], *ends], axis=-1)


def simulated_interval(
    question: Question,
    drawn: Question,
    predictor: Predictor,
    draws: int,
    tail: float,
    rng: np.random.Generator,
    workers: int,
) -> Floats:
    """The same fields: the answer to one question, and the spread of draws of another's."""
    cohort = question.cohort
    if cohort.observed:
        u = draw_effects(cohort, predictor, draws, rng, workers)
    else:  # the same draws for all, so that the limits move smoothly from row to row
        u = rng.standard_normal((draws, 1, len(cohort.schema.effects)))
        u = np.broadcast_to(u, (draws, cohort.count, u.shape[2]))
    values = drawn.given(predictor, u)
    ends = np.quantile(values, [tail, 1 - tail], axis=0, method="inverted_cdf")
    return np.stack([question.integrated(predictor, workers), values.std(axis=0), *ends], axis=-1)


def wald_contrast(difference: Floats, tail: float) -> Contrast:
    """From an estimate and its slopes, along the last axis."""
    estimate, se = difference.T[0], np.linalg.norm(difference[..., 1:], axis=-1)
    half = -ndtri(tail) * se
    with np.errstate(over="ignore"):
        p = 2 * ndtr(-abs(estimate) / np.maximum(se, 1e-300))
    return Contrast(estimate, se, estimate - half, estimate + half, p)
