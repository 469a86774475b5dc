"""This module lets a search take its steps on loose rules, and still end at an exact maximum."""

from dataclasses import dataclass, replace

import numpy as np

from .._checks import Floats
from ..likelihood.backends.accuracy import AccuracyPlan
from ..likelihood.objective import Evaluation, Objective
from .parameterization import Parameterization
from .trust_region import Evaluate, OptimizeResult, Termination

REFINEMENTS = 3
_SHORT_STEP, _LONGEST_STEP = 0.05, 0.4  # These are squared lengths, in standard errors.


@dataclass(eq=False)
class ShortSteps:
    """ShortSteps evaluate exactly, but follow one short step from such a point by rough passes.

    Over that step the objective is a cubic, whose third derivative shows in how the information
    changes. If it changes by a `slight` share, a rough rule measures the change well enough.
    """

    exact: Evaluate
    rough: Evaluate
    basis: Floats
    scale: float
    slight: float
    last_exact: Evaluation | None = None

    def __call__(self, vector: Floats, previous: Evaluation | None) -> Evaluation | None:
        if previous and previous is self.last_exact and (point := self._follow(previous, vector)):
            return point
        self.last_exact = self.exact(vector, previous)
        return self.last_exact

    def _follow(self, start: Evaluation, vector: Floats) -> Evaluation | None:
        information = information_of(start)
        step = np.linalg.lstsq(self.basis, vector - start.vector, rcond=0)[0]
        curvatures, axes = np.linalg.eigh(information)
        length = step @ information @ step / self.scale
        if not (curvatures > 0).all() or length > _LONGEST_STEP:
            return None
        before = self.rough(start.vector, start)
        if before is None or (after := self.rough(vector, before)) is None:
            return None
        change, root = information_of(after) - information_of(before), axes / np.sqrt(curvatures)
        # The error of the value grows as the change times the squared length.
        if np.linalg.norm(root.T @ change @ root, 2) * max(length / _SHORT_STEP, 1) > self.slight:
            return None
        gain = step @ (start.gradient - (information / 2 + change / 6) @ step)
        return replace(
            start,
            vector=vector,
            value=start.value + float(gain),
            gradient=start.gradient - (information + change / 2) @ step,
            information=information + change,
            warm_start=after.warm_start,
        )


def information_of(point: Evaluation) -> Floats:
    assert point.information is not None
    return point.information


def with_resolved_curvatures(
    found: OptimizeResult, coordinates: Parameterization, scale: float
) -> OptimizeResult:
    """Raise the slight curvatures of those axes that only move a variance near 0.

    The likelihood falls as the fourth power of such an SD, so a loose rule's error can decide the
    sign of its curvature. That says nothing against the maximum.
    """
    quadratic = found.quadratic
    least = quadratic.least_known_curvature(scale)
    slight = np.flatnonzero(quadratic.curvatures < least)
    if found.termination is not Termination.CONVERGED or not len(slight):
        return found
    marked = coordinates.moves_slight_variance(found.point.vector, quadratic.axes[:, slight])
    curvatures, raised = quadratic.curvatures.copy(), slight[marked]
    curvatures[raised] = np.maximum(abs(curvatures[raised]), 2 * least)
    return replace(found, quadratic=replace(quadratic, curvatures=curvatures))


def with_value_within(
    objective: Objective, plan: AccuracyPlan, point: Evaluation, allowed: float, scale: float
) -> tuple[Evaluation, int]:
    """Return the point with no more error in its value if that can be had, and the passes taken.

    The value needs a far finer rule than the derivatives do, but costs much less at each node.
    """
    for passes in range(REFINEMENTS + 2 * plan.samples):
        finer = plan.tightened(point.accuracy, point.error / scale, allowed, for_steps=False)
        if finer is None:
            return point, passes
        point, error = objective.value_at(point, finer), point.error
        if not (point.error < 0.9 * error or plan.samples):  # A sample's error is itself noisy.
            break
    return point, passes + 1
