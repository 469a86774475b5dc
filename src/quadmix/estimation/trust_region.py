"""This module implements Newton's method in a trust region.

Steps are measured in coordinates where 1 moves the linear predictors by 1. Convergence is judged
by the Newton decrement, the squared distance to the maximum in standard errors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from .._checks import Floats
from ..likelihood.objective import Evaluation
from .constraints import FixedParameters

SHORT_MOVE = 0.02  # Over such a move of the linear predictors, the likelihood is a quadratic.
_FLAT = 1e-4  # This curvature gives a standard error of 100 in the linear predictor.
_STEADY = 0.005  # A standard error changes by half the share that a curvature does.

Evaluate = Callable[[Floats, Evaluation | None], Evaluation | None]
"""Such a function takes a vector and the best point so far. It gives None if it fails there."""


class Termination(Enum):
    """This says why the optimiser stopped. Its value may become part of a message."""

    CONVERGED = "converged"
    OUT_OF_STEPS = "it was still climbing at the last iteration allowed"
    STUCK = "no step raised the likelihood, although the gradient is not 0"
    DIVERGED = "the random effects grow without bound"
    ABANDONED = "it cannot lead to a new maximum"
    # After these two the search goes on, in another parameterization.
    NEAR_BOUNDARY = "a parameter is on its way to a limit"
    ILL_CONDITIONED = "the triangular root of the covariance makes a narrow valley"


@dataclass(frozen=True, eq=False)
class QuadraticModel:
    """A QuadraticModel is the objective near a point, on the principal axes of its information.

    The axes are columns, in the coordinates of the basis.
    """

    axes: Floats
    curvatures: Floats
    slopes: Floats

    @property
    def safe_curvatures(self) -> Floats:
        """The absolute curvatures, raised to where rounding cannot make them 0."""
        sizes = abs(self.curvatures)
        return sizes.clip(min=1e-15 * sizes.max(initial=0) + 1e-200)

    @property
    def covariance_root(self) -> Floats:
        return self.axes / np.sqrt(self.safe_curvatures)

    @property
    def newton_step(self) -> Floats:
        return self.slopes / self.safe_curvatures

    @property
    def decrement(self) -> float:
        return float(self.slopes @ self.newton_step)

    @property
    def is_settled(self) -> bool:
        """Whether the remaining step is too short to change even the least curvature by 1%."""
        return bool(np.linalg.norm(self.slopes) < 0.01 * self.curvatures.min(initial=np.inf))

    def least_known_curvature(self, scale: float) -> float:
        """Short of the exact maximum, a curvature is known only to about the size of the slopes."""
        blur = 3 * float(np.linalg.norm(self.slopes)) * (not self.is_settled)
        return float(np.clip(blur, _FLAT * scale, 0.1 * scale))

    def step_within(self, radius: float, noise: float) -> Floats:
        curvatures, shift = self.safe_curvatures, 0.0
        step = self.newton_step
        while (length := np.linalg.norm(step)) > 1.05 * radius:
            # This is Newton's method on 1 / length, which is nearly linear in the shift.
            shift += (length / radius - 1) / (np.square(step / length) / (curvatures + shift)).sum()
            step = self.slopes / (curvatures + shift)
        # A saddle, such as a variance of 0 that should grow, may have no gradient to follow.
        if self.decrement < 1 and self.rises_from_saddle(radius, noise):
            step[0] = np.copysign(max(abs(step[0]), min(radius, 0.3)), self.slopes[0])
        return step

    def rises_from_saddle(self, radius: float, noise: float) -> bool:
        return bool(-0.5 * self.curvatures[:1].sum() * min(radius, 0.3) ** 2 > noise)

    def drift(self, before: "QuadraticModel") -> float:
        """Return by what share the curvatures may still change, to judge by the last step."""
        if not before.decrement > 0:
            return 0.0
        overlaps = self.covariance_root.T @ before.axes
        change = (overlaps * before.curvatures) @ overlaps.T - np.eye(len(overlaps))
        return float(abs(change).max(initial=0) * np.sqrt(self.decrement / before.decrement))

    def is_steady(self, tolerance: float, stalls: int, before: "QuadraticModel | None") -> bool:
        # Along a ridge, or on the way to infinity, the curvatures never settle.
        if self.decrement < 1e-4 * tolerance or stalls >= 3:
            return True
        return self.is_settled and (before is None or self.drift(before) < _STEADY)

    def gain(self, step: Floats) -> float:
        return float(step @ (self.slopes - 0.5 * self.curvatures * step))

    def gain_by_slopes(self, step: Floats, end: "QuadraticModel") -> float:
        return float(step @ (self.slopes + self.axes.T @ end.axes @ end.slopes) / 2)


@dataclass(frozen=True, eq=False)
class OptimizeResult:
    """An OptimizeResult holds the best point, the quadratic model there, and why it is the last."""

    point: Evaluation
    quadratic: QuadraticModel
    termination: Termination
    evaluations: int
    was_interrupted: bool = False


def quadratic_at(point: Evaluation, fixed: FixedParameters, basis: Floats) -> QuadraticModel:
    tangents, gradient, information = fixed.along_surface(point, basis)
    curvatures, axes = np.linalg.eigh(information)
    return QuadraticModel(tangents @ axes, curvatures, gradient @ axes)


def trust_region_newton(
    evaluate: Evaluate,
    point: Evaluation,
    fixed: FixedParameters,
    basis: Floats,
    tolerance: float,
    *,
    most_steps: int,
    roughly: bool,
    interrupt: Callable[[Evaluation, QuadraticModel, int], Termination | None],
    radius: float,
) -> OptimizeResult:
    """Step until the decrement is below `tolerance` and, unless `roughly`, curvatures settle.

    `interrupt` sees every point, its quadratic model and the number of steps, and may stop it.
    """
    evaluations, stalls, least = 0, 0, np.inf
    quadratic, before = quadratic_at(point, fixed, basis), None
    while True:
        error = np.nan_to_num(point.error, posinf=0)
        noise = 1e-14 * abs(point.value) + 1e-3 * min(tolerance, 1e-4) + error
        arrived = quadratic.decrement < tolerance
        arrived = arrived and (roughly or quadratic.is_steady(tolerance, stalls, before))
        if arrived and not quadratic.rises_from_saddle(radius, noise):
            return OptimizeResult(point, quadratic, Termination.CONVERGED, evaluations)
        if termination := interrupt(point, quadratic, evaluations):
            return OptimizeResult(point, quadratic, termination, evaluations, was_interrupted=True)
        if evaluations >= most_steps:
            return OptimizeResult(point, quadratic, Termination.OUT_OF_STEPS, evaluations)
        if radius < (0.01 if roughly else 1e-9) or stalls >= 12:
            return OptimizeResult(point, quadratic, Termination.STUCK, evaluations)

        step = quadratic.step_within(radius, noise)
        length, expected = float(np.linalg.norm(step)), quadratic.gain(step)
        vector = fixed.return_to_surface(point.vector + basis @ (quadratic.axes @ step), basis)
        trial = None if vector is None else evaluate(vector, point)
        evaluations += 1
        if trial is None or not trial.value > point.value - (noise if expected < 10 * noise else 0):
            radius, stalls = length / 4, stalls + (expected < noise)
            continue
        gain, ahead = trial.value - point.value, quadratic_at(trial, fixed, basis)
        is_measured = expected > 10 * noise
        # Where the error of the values hides the gain, the slopes at both ends still show it.
        judged = gain if is_measured else quadratic.gain_by_slopes(step, ahead)
        if (is_measured or expected < 10 * error) and judged < 0.25 * expected:
            radius = length / (2 if judged > -expected else 4)
        elif length > 0.9 * radius:
            radius *= 2
        point, quadratic, before = trial, ahead, quadratic
        least = before.decrement if gain >= noise else min(least, before.decrement)
        stalls = stalls + 1 if gain < noise and quadratic.decrement > 0.6 * least else 0
