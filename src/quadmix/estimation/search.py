"""This module runs one search for a maximum: at a rough accuracy and then at the one wanted."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._checks import Floats
from ..likelihood.backends.accuracy import Accuracy, AccuracyPlan, InformationQuality
from ..likelihood.objective import Evaluation, Objective
from .boundaries import Boundary, InfiniteLimit, NewtonStep, Pinned, zero_variances
from .parameterization import MERE_ROTATION, Parameterization
from .progress import Progress
from .refinement import REFINEMENTS, ShortSteps, with_resolved_curvatures, with_value_within
from .square_root import carried_back
from .trust_region import (
    Evaluate,
    OptimizeResult,
    QuadraticModel,
    Termination,
    quadratic_at,
    trust_region_newton,
)

_INFORMATION_TOLERANCE = 2e-3  # A standard error then has half this relative error.
# A rough rule measures a change of the information by these shares well enough for the promise.
_SLIGHT_CHANGE, _SLIGHT_SAMPLED_CHANGE = 0.03, 0.1
_MOST_SQUARE_ROOTS = 3  # Far from where it was chosen, a square root has valleys too.
_NARROW = 0.1  # A move that changes the model by a smaller share lies along a narrow valley.


class ImpossibleStart(ValueError):
    """The likelihood cannot be computed at the start of a search."""


@dataclass(frozen=True)
class SearchSettings:
    """SearchSettings hold the tolerances of a search. It is abandoned once `is_futile` says so."""

    plan: AccuracyPlan
    decrement_tol: float  # It has converged once the Newton decrement is below this.
    error_tol: float  # The value may have this much error.
    scale: float  # A typical cluster has this weight.
    largest_spread: float  # It stops following the random effects beyond this.
    typical_sds: Floats
    limits: list[InfiniteLimit]
    needs_information: bool  # The information is for standard errors, and not only for steps.
    watches_boundaries: bool = True
    radius: float = 2.0  # This is the radius of the first trust region.
    is_futile: Callable[[Objective, Evaluation, QuadraticModel], bool] | None = None


@dataclass
class Counters:
    """Counters are shared by the searches that lead to one maximum."""

    progress: Progress
    steps_left: int
    passes: int = 0


class Search:
    """A Search maximises an objective in one parameterization, in stages of rising accuracy."""

    def __init__(
        self, coordinates: Parameterization, settings: SearchSettings, counters: Counters
    ) -> None:
        self.coordinates, self.settings, self.counters = coordinates, settings, counters
        self.objective, self.fixed = coordinates.objective, coordinates.fixed
        self.basis = coordinates.basis
        self.boundaries: list[Boundary] = []
        if settings.watches_boundaries:
            self.boundaries = [*settings.limits, *zero_variances(self.fixed, settings.typical_sds)]
        self.last: OptimizeResult | None = None
        self.watches_valleys = self.has_left_rough = False

    def like(self, coordinates: Parameterization, settings: SearchSettings) -> "Search":
        """Return another search of this kind, which shares its counters."""
        return type(self)(coordinates, settings, self.counters)

    def run(self, vector: Floats, *, near: bool) -> OptimizeResult:
        """`near` says that the start is too close to the maximum to gain from a rough stage."""
        self.watches_valleys = True
        found = self._by_stages(vector, near=near)
        if found.termination is Termination.ILL_CONDITIONED:
            found = self._through_square_root(found.point.vector, near=self.has_left_rough)
        if found.termination is not Termination.CONVERGED:
            return found
        settings = self.settings
        point, passes = with_value_within(
            self.objective, settings.plan, found.point, settings.error_tol, settings.scale
        )
        self.counters.passes += passes
        return replace(found, point=point)

    def _through_square_root(self, vector: Floats, *, near: bool) -> OptimizeResult:
        """Search in a square root of the covariance, which has no narrow valley.

        An integer order defines another function of each root, so its search ends in the triangle.
        """
        self.watches_valleys, self.last = False, None
        is_automatic = self.settings.plan.target.order is None
        settings = (
            self.settings if is_automatic else replace(self.settings, needs_information=False)
        )
        for remaining in range(_MOST_SQUARE_ROOTS - 1, -1, -1):
            square, start = self.coordinates.to_square(vector)
            detour = self.like(square, settings)
            detour.watches_valleys = is_automatic and remaining > 0
            found = detour._by_stages(start, near=near)
            point = carried_back(found, square, self.coordinates, settings.decrement_tol)
            vector, near = point.vector, detour.has_left_rough
            if found.termination is not Termination.ILL_CONDITIONED:
                break
        if found.termination is Termination.ABANDONED:
            return self._moved_to(found, point)
        is_proper = found.termination is Termination.CONVERGED and all(
            found.quadratic.curvatures > 0
        )
        if is_automatic and is_proper:
            if point.warm_start is None:
                return self._moved_to(found, point)
            # Only the modes are still needed, since they have rotated.
            cheap = self._evaluate(vector, None, settings.plan.cheapest, information=False)
            if cheap is not None:
                return self._moved_to(found, replace(point, warm_start=cheap.warm_start))
        return self._by_stages(vector, near=True)

    def approach(self, vector: Floats) -> Floats | None:
        """Return a vector within about a standard error of the maximum; None if that is futile."""
        rough = self._with_information(self.settings.plan.rough)
        found = self._optimise(rough, vector, 12, self.settings.scale)
        return None if self._is_futile(found.point, found.quadratic) else self._next_vector(found)

    def _by_stages(self, vector: Floats, *, near: bool) -> OptimizeResult:
        plan = self.settings.plan
        target = self._with_information(plan.target)
        is_poor = plan.information is InformationQuality.POOR
        if plan.information is InformationQuality.EXACT:
            return self._optimise(target, vector)
        if is_poor or not near:
            # From near by, this stage only gives the secant updates an information to start from.
            rough = self._with_information(plan.rough)
            rough_tol = (1 if plan.rough_is_far_cheaper else 30) * self.settings.scale
            found = self._optimise(rough, vector, 0 if near else 20, rough_tol)
            if found.termination is Termination.ABANDONED:
                return found
            if found.termination is Termination.ILL_CONDITIONED and plan.is_loose:
                return found
            vector = vector if near else self._next_vector(found)
            is_rough_maximum = found.termination is Termination.CONVERGED and plan.is_loose
            if is_rough_maximum and self._is_in_valley(vector):  # This spares one costly pass.
                self.has_left_rough, point = True, replace(found.point, vector=vector)
                return replace(found, point=point, termination=Termination.ILL_CONDITIONED)
        self.has_left_rough = True
        if plan.information is InformationQuality.CONTROLLED:
            found = self._refine_accuracy(self._optimise(self._with_shortcut(plan.target), vector))
            if not plan.is_loose:
                return found
            return with_resolved_curvatures(found, self.coordinates, self.settings.scale)
        # Where the information is too poor for the steps or for the standard errors, secants and
        # then differences of the exact gradient take over.
        if not is_poor:
            found = self._optimise(target, vector, 8)
            if found.was_interrupted:
                return found
            if verified := self._verify_information(found):
                return verified
            vector = found.point.vector
        if self.last is not None:
            found = self._optimise(self._with_secants(), vector, 40, self.settings.decrement_tol)
            if found.was_interrupted:
                return found
            if self._is_futile(found.point, found.quadratic):
                return replace(found, termination=Termination.ABANDONED)
            vector = self._next_vector(found)
        return self._optimise(self._with_differences, vector)

    def _optimise(
        self,
        evaluate: Evaluate,
        vector: Floats,
        most_steps: int | None = None,
        rough_tol: float | None = None,
    ) -> OptimizeResult:
        point = evaluate(vector, None if self.last is None else self.last.point)
        if point is None and self.last is not None:
            return replace(self.last, termination=Termination.STUCK, was_interrupted=False)
        if point is None:
            raise ImpossibleStart(
                "the likelihood is 0, or overflows, at the starting values; check the offset, and "
                "any values in start= or fixed="
            )
        left = self.counters.steps_left
        found = self.last = trust_region_newton(
            evaluate,
            point,
            self.fixed,
            self.basis,
            rough_tol or self.settings.decrement_tol,
            most_steps=left if most_steps is None else min(left, most_steps),
            roughly=rough_tol is not None,
            interrupt=self._interrupt,
            radius=self.settings.radius,
        )
        self.counters.steps_left -= found.evaluations
        final = rough_tol is None and self.settings.needs_information
        if final and found.termination is Termination.CONVERGED and not found.quadratic.is_settled:
            self.last = self._final_newton_step(found, evaluate)
        return self.last

    def _final_newton_step(self, found: OptimizeResult, evaluate: Evaluate) -> OptimizeResult:
        """Take one more step, along only those axes whose curvature is clearly positive.

        Slightly off a flat ridge that is curved, the objective seems to curve along the ridge too.
        This step goes onto the ridge, where its flatness shows.
        """
        quadratic = found.quadratic
        clear = quadratic.curvatures > 100 * np.linalg.norm(quadratic.slopes)
        vector = self._after(found, np.where(clear, quadratic.newton_step, 0.0))
        point = None if vector is None else evaluate(vector, found.point)
        return found if point is None else self._moved_to(found, point)

    def _after(self, found: OptimizeResult, step: Floats) -> Floats | None:
        moved = found.point.vector + self.basis @ (found.quadratic.axes @ step)
        return self.fixed.return_to_surface(moved, self.basis)

    def _moved_to(self, found: OptimizeResult, point: Evaluation) -> OptimizeResult:
        return replace(found, point=point, quadratic=quadratic_at(point, self.fixed, self.basis))

    def _next_vector(self, found: OptimizeResult) -> Floats:
        """Return the start of the next stage, which is a short Newton step further."""
        converged = found.termination is Termination.CONVERGED
        moved = self._after(found, found.quadratic.step_within(0.5, np.inf)) if converged else None
        return found.point.vector if moved is None else moved

    def _interrupt(
        self, point: Evaluation, quadratic: QuadraticModel, steps: int
    ) -> Termination | None:
        if steps and self.objective.effect_spread(point.vector) > self.settings.largest_spread:
            return Termination.DIVERGED
        if self._is_futile(point, quadratic):
            return Termination.ABANDONED
        if self._pin(point.vector, quadratic):
            return Termination.NEAR_BOUNDARY
        # A few steps may be all that is needed, unless their rule is too loose to follow a valley.
        is_slow = steps >= 3 or (self.has_left_rough and self.settings.plan.is_loose)
        return Termination.ILL_CONDITIONED if is_slow and self._is_in_valley(point.vector) else None

    def _is_in_valley(self, vector: Floats) -> bool:
        return self.watches_valleys and self.coordinates.least_effective_share(vector) < _NARROW

    def _is_futile(self, point: Evaluation, quadratic: QuadraticModel) -> bool:
        is_futile = self.settings.is_futile
        return is_futile is not None and is_futile(self.objective, point, quadratic)

    def _pin(self, vector: Floats, quadratic: QuadraticModel | None) -> Pinned | None:
        """Go to each boundary that the Newton step heads for; without one, to each that is near."""
        pinned, newton = None, None
        if self.boundaries and quadratic is not None:
            step = self.basis @ (quadratic.axes @ quadratic.newton_step)
            newton = NewtonStep(step, quadratic.decrement / self.settings.scale)
        for boundary in self.boundaries:
            pinned = boundary.pin(*(pinned or (vector, self.fixed.held)), newton) or pinned
        return pinned

    def boundary_reached(self, found: OptimizeResult) -> Pinned | None:
        """Close to a boundary the derivatives are all rounding, so a search may be stuck there."""
        stuck = found.termination is Termination.STUCK
        return self._pin(found.point.vector, None if stuck else found.quadratic)

    def _refine_accuracy(self, found: OptimizeResult) -> OptimizeResult:
        """Go on at a higher accuracy if the error is too large for the value or the information.

        The least curvature matters most, since it sets the largest standard errors.
        """
        plan, scale = self.settings.plan, self.settings.scale
        for _ in range(REFINEMENTS if plan.is_loose else 1):
            error = found.point.error / scale
            # Close to the maximum, the jumps of a loose rule's gradient can stall a search.
            is_close = plan.is_loose and found.quadratic.decrement < scale
            stalled = is_close and found.termination is Termination.STUCK
            if found.termination is not Termination.CONVERGED and not stalled:
                break
            if plan.is_loose and self._is_in_valley(found.point.vector):
                return replace(found, termination=Termination.ILL_CONDITIONED)
            allowed = plan.allowed_at_step(self._least_curvature(found) / scale)
            allowed = min(allowed, error / 3) if stalled else allowed
            finer = plan.tightened(found.point.accuracy, error, allowed, for_steps=True)
            if finer is None:
                break
            found = self._optimise(self._with_shortcut(finer), found.point.vector)
            if not found.point.error / scale < 0.7 * error:
                break
        return found

    def _least_curvature(self, found: OptimizeResult) -> float:
        """Axes that only rotate the covariance's root are left out, as they change no result."""
        if not self.settings.needs_information:
            return np.inf
        curvatures = abs(found.quadratic.curvatures)
        if (slight := curvatures < self.settings.scale).any():
            shares = self.coordinates.effective_shares(found.point.vector, found.quadratic.axes)
            curvatures = curvatures[~slight | (shares > MERE_ROTATION)]
        return float(curvatures.min(initial=np.inf))

    def _evaluate(
        self, vector: Floats, previous: Evaluation | None, accuracy: Accuracy, *, information: bool
    ) -> Evaluation | None:
        if self.fixed.space.out_of_range(vector):
            return None
        warm_start = None if previous is None else previous.warm_start
        point = self.objective.evaluate(
            vector, accuracy, information=information, basis=self.basis, warm_start=warm_start
        )
        self.counters.passes += 1
        self.counters.progress.update(point.value)
        return point if point.is_finite else None

    def _with_information(self, accuracy: Accuracy) -> Evaluate:
        return lambda vector, previous: self._evaluate(vector, previous, accuracy, information=True)

    def _with_shortcut(self, accuracy: Accuracy) -> Evaluate:
        exact, plan = self._with_information(accuracy), self.settings.plan
        if not plan.rough_is_far_cheaper:
            return exact
        slight = _SLIGHT_SAMPLED_CHANGE if plan.samples else _SLIGHT_CHANGE
        rough = self._with_information(plan.rough)
        return ShortSteps(exact, rough, self.basis, self.settings.scale, slight)

    def _with_secants(self) -> Evaluate:
        """Return an evaluation that updates the last stage's information by the BFGS formula."""
        inverse_basis, fresh = np.linalg.pinv(self.basis, rtol=0), True

        def evaluate(vector: Floats, previous: Evaluation | None) -> Evaluation | None:
            nonlocal fresh
            point = self._evaluate(vector, previous, self.settings.plan.target, information=False)
            if point is None or previous is None or previous.information is None:
                return None
            information = previous.information
            step = inverse_basis @ (vector - previous.vector)
            change = previous.gradient - point.gradient
            if fresh:  # That gradient had another accuracy, and that matrix may be indefinite.
                values, axes = np.linalg.eigh(information)
                information, fresh = (axes * abs(values)) @ axes.T, False
            elif step @ change > 0.05 * (step @ (image := information @ step)) > 0:
                information = information + np.outer(change, change) / (step @ change)
                information -= np.outer(image, image) / (step @ image)
            return replace(point, information=information)

        return evaluate

    def _with_differences(self, vector: Floats, previous: Evaluation | None) -> Evaluation | None:
        target = self.settings.plan.target
        if (point := self._evaluate(vector, previous, target, information=False)) is None:
            return None
        steps = np.full(self.basis.shape[1], self.objective.difference_step)
        self.counters.passes += 2 * len(steps)
        information = self.objective.difference_information(point, steps, target, self.basis)
        return replace(point, information=information) if np.isfinite(information).all() else None

    def _verify_information(self, found: OptimizeResult) -> OptimizeResult | None:
        """Return the result with an information that predicts the gradient, or else None.

        It is tested on one step, of the same share of a standard error on every axis. The
        information needs more accuracy than the value does, so a finer one gets a turn too.
        """
        quadratic, point, plan = found.quadratic, found.point, self.settings.plan
        if found.termination is not Termination.CONVERGED:
            return None
        if not self.settings.needs_information or not len(quadratic.curvatures):
            return found
        if not quadratic.curvatures.min() > 0:
            return None
        size, roots = 100 * self.objective.difference_step, np.sqrt(quadratic.curvatures)
        step = quadratic.axes @ (size / roots)
        change = self.objective.gradient_change(point, step, plan.target, self.basis)
        self.counters.passes += 1

        def holds(at: Evaluation) -> bool:
            assert at.information is not None
            misses = (change + at.information @ step) @ quadratic.axes / roots
            return bool(abs(misses).max() < _INFORMATION_TOLERANCE * size)

        if holds(point):
            return found
        if plan.finer is None:
            return None
        finer = self._evaluate(point.vector, point, plan.finer, information=True)
        if finer is None or not holds(finer):
            return None
        return self._moved_to(found, replace(point, information=finer.information))
