"""Newton's method in a trust region.

Steps are measured in coordinates where 1 moves the linear predictors by 1. Convergence is judged
by the Newton decrement, the squared distance to the maximum in standard errors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from .._checks import Floats
from ..likelihood.calculus import Point
from .restrictions import Restrictions

Evaluate = Callable[[Floats, Point | None], Point | None]
"""From a vector, and the best point so far, to the point there; None if there is none."""


class Ending(Enum):
    CONVERGED = "converged"
    OUT_OF_STEPS = "it was still climbing at the last iteration allowed"
    STUCK = "no step raised the likelihood, although the gradient is not 0"
    RUNAWAY = "the random effects grow without bound"
    ABANDONED = "it cannot lead to a new maximum"
    # After these two the search goes on, in another chart.
    NEAR_LIMIT = "a parameter is on its way to a limit"
    IN_VALLEY = "the triangular factor makes a narrow valley"


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The log-likelihood about a point, on the principal axes of its information.

    The axes are columns, in the coordinates of the basis.
    """

    axes: Floats
    curvatures: Floats
    slopes: Floats

    @property
    def firm_curvatures(self) -> Floats:
        """Their sizes, kept clear of rounding."""
        sizes = abs(self.curvatures)
        return sizes.clip(min=1e-15 * sizes.max(initial=0) + 1e-200)

    @property
    def newton_step(self) -> Floats:
        return self.slopes / self.firm_curvatures

    @property
    def decrement(self) -> float:
        return float(self.slopes @ self.newton_step)

    @property
    def settled(self) -> bool:
        """Whether the remaining step is too short to change even the least curvature by 1%."""
        return bool(np.linalg.norm(self.slopes) < 0.01 * self.curvatures.min(initial=np.inf))

    def step_within(self, radius: float, noise: float) -> Floats:
        curvatures, shift = self.firm_curvatures, 0.0
        step = self.newton_step
        while (length := np.linalg.norm(step)) > 1.05 * radius:
            # Newton's method on 1 / length, which is nearly linear in the shift.
            shift += (length / radius - 1) / (np.square(step / length) / (curvatures + shift)).sum()
            step = self.slopes / (curvatures + shift)
        # A saddle, such as a variance of 0 that should grow, may have no gradient to follow.
        if self.decrement < 1 and self.rises_from_saddle(radius, noise):
            step[0] = np.copysign(max(abs(step[0]), min(radius, 0.3)), self.slopes[0])
        return step

    def rises_from_saddle(self, radius: float, noise: float) -> bool:
        return bool(-0.5 * self.curvatures[:1].sum() * min(radius, 0.3) ** 2 > noise)

    def is_summit(self, goal: float, idle: int) -> bool:
        # Along a ridge, or on the way to infinity, the shape never settles.
        return self.decrement < goal and (self.settled or self.decrement < 1e-4 * goal or idle >= 3)

    def gain(self, step: Floats) -> float:
        return float(step @ (self.slopes - 0.5 * self.curvatures * step))


@dataclass(frozen=True, eq=False)
class Summit:
    """The last point evaluated, the shape of the likelihood there, and how the climb ended."""

    point: Point
    shape: Quadratic
    ending: Ending
    evaluations: int


def quadratic_at(point: Point, restrictions: Restrictions, basis: Floats) -> Quadratic:
    assert point.information is not None
    tangents, gradient, information = restrictions.along_surface(
        point.vector, basis, point.gradient, point.information
    )
    curvatures, axes = np.linalg.eigh(information)
    return Quadratic(tangents @ axes, curvatures, gradient @ axes)


def climb(
    evaluate: Evaluate,
    point: Point,
    restrictions: Restrictions,
    basis: Floats,
    goal: float,
    most_steps: int,
    roughly: bool,
    interrupt: Callable[[Point, Quadratic, int], Ending | None],
    radius: float,
) -> Summit:
    """Climb until the decrement is below `goal`, and unless `roughly`, the shape has settled.

    `interrupt` sees every point, its shape and the number of steps, and may end the climb.
    """
    evaluations, idle = 0, 0
    shape = quadratic_at(point, restrictions, basis)
    while True:
        error = np.nan_to_num(point.error, posinf=0)
        noise = 1e-14 * abs(point.value) + 1e-3 * min(goal, 1e-4) + error
        arrived = shape.decrement < goal if roughly else shape.is_summit(goal, idle)
        if arrived and not shape.rises_from_saddle(radius, noise):
            return Summit(point, shape, Ending.CONVERGED, evaluations)
        if ending := interrupt(point, shape, evaluations):
            return Summit(point, shape, ending, evaluations)
        if evaluations >= most_steps:
            return Summit(point, shape, Ending.OUT_OF_STEPS, evaluations)
        if radius < (0.1 if roughly else 1e-9) or idle >= 12:
            return Summit(point, shape, Ending.STUCK, evaluations)

        step = shape.step_within(radius, noise)
        length, expected = float(np.linalg.norm(step)), shape.gain(step)
        vector = restrictions.return_to_surface(point.vector + basis @ (shape.axes @ step), basis)
        trial = None if vector is None else evaluate(vector, point)
        evaluations += 1
        if trial is None or not trial.value > point.value - (noise if expected < 10 * noise else 0):
            radius, idle = length / 4, idle + (expected < noise)
            continue
        gain, before = trial.value - point.value, shape.decrement
        if expected > 10 * noise and gain < 0.25 * expected:
            radius = length / 2
        elif length > 0.9 * radius:
            radius *= 2
        point, shape = trial, quadratic_at(trial, restrictions, basis)
        idle = idle + 1 if gain < noise and shape.decrement > 0.6 * before else 0
