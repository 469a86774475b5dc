"""This module runs a search on an objective whose information is only an average one."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._checks import Floats
from ..likelihood.backends.accuracy import Accuracy
from ..likelihood.objective import Evaluation
from .refinement import REFINEMENTS, information_of, with_resolved_curvatures
from .search import Search
from .secants import Secants, for_differences, observed_information, score_noise, with_less_noise
from .trust_region import OptimizeResult, Termination

# These decrements end the steps by expectation propagation, and those on few samples.
_ROUGH_DECREMENT, _SAMPLED_DECREMENT = 0.1, 0.04
_MOST_LAST_STEPS = 40
# Where the average information changes by less than this share, the observed one changes alike. A
# gradient follows from an earlier one if that share times the standard errors moved is below this.
_SLIGHT_CHANGE, _SLIGHT_BEND = 0.12, 0.012


class _Known(NamedTuple):
    """This is a point with its average information, and without its warm start, which is large."""

    point: Evaluation
    average: Floats

    @classmethod
    def of(cls, point: Evaluation, average: Floats | None) -> "_Known":
        assert average is not None
        return cls(replace(point, warm_start=None), average)


class SecantSearch(Search):
    """A SecantSearch steps by secant updates, and finds the observed information only at the end.

    With samples, it keeps the points that have a `sampled` gradient, and those at which it has
    `observed` the information, at the accuracy `for_information`.
    """

    sampled: list[_Known]
    observed: list[_Known]
    for_information: Accuracy

    def _by_stages(self, vector: Floats, *, near: bool) -> OptimizeResult:
        settings, secants = self.settings, Secants(self.basis)
        if settings.plan.samples:
            found = self._sampled_steps(vector, secants)
        else:
            target = secants.over(self._with_information(settings.plan.target))
            found = self._optimise(target, vector, 60, 30 * settings.decrement_tol)
        is_enough = found.termination is Termination.CONVERGED and not settings.needs_information
        if found.was_interrupted or is_enough or self.counters.steps_left <= 0:
            return found
        if self._is_futile(found.point, found.quadratic):
            return replace(found, termination=Termination.ABANDONED)
        if settings.plan.samples:
            return self._last_sampled_steps(found)
        is_there = found.quadratic.decrement < 0.3 * settings.decrement_tol
        vector = found.point.vector if is_there else self._next_vector(found)
        return self._optimise(partial(self._observe, settings.plan.target), vector)

    def _sampled_steps(self, vector: Floats, secants: Secants) -> OptimizeResult:
        """Come within a short step of the maximum, on few samples."""
        plan, scale = self.settings.plan, self.settings.scale
        rough = secants.over(self._with_information(plan.rough))
        found = self._optimise(rough, vector, 40, _ROUGH_DECREMENT * scale)
        if found.was_interrupted:
            return found
        accuracy, close, self.sampled = plan.target, _SAMPLED_DECREMENT * scale, []
        for attempt in range(2 * REFINEMENTS):
            moved = self._after(found, found.quadratic.step_within(0.2, np.inf))
            evaluate = secants.over(partial(self._sample, accuracy))
            vector = found.point.vector if moved is None else moved
            # The first evaluation may only show how many samples are needed.
            found = self._optimise(evaluate, vector, 12 if attempt else 0, close)
            finer = with_less_noise(accuracy, score_noise(found, scale), 4 * plan.step_error)
            is_done = attempt or found.termination is Termination.CONVERGED
            if found.was_interrupted or (finer is None and is_done):
                break
            accuracy = finer or accuracy
        return found

    def _last_sampled_steps(self, found: OptimizeResult) -> OptimizeResult:
        """End on scores whose noise keeps the promise, as the observed information measures it."""
        allowed, scale = self.settings.plan.step_error, self.settings.scale
        if (accuracy := found.point.accuracy).is_rough:  # No sampled evaluation was finite.
            return found
        foreseen = with_less_noise(accuracy, score_noise(found, scale), allowed) or accuracy
        self.for_information, self.observed = for_differences(foreseen), []
        vector, steps = self._next_vector(found), _MOST_LAST_STEPS * (foreseen is accuracy)
        for attempt in range(2 + REFINEMENTS):
            found = self._optimise(partial(self._extrapolate, accuracy), vector, steps)
            # The noise of the gradient can stall a search that is as close as it needs to be.
            if not found.was_interrupted and found.quadratic.decrement < 4 * allowed**2 * scale:
                found = replace(found, termination=Termination.CONVERGED)
            noise = score_noise(found, scale)
            finer = with_less_noise(accuracy, noise, allowed * (1.2 if attempt else 1))
            if found.was_interrupted or (steps and finer is None):
                break
            accuracy, vector, steps = finer or accuracy, found.point.vector, _MOST_LAST_STEPS
            if (accuracy.samples or 0) > 32 * (self.for_information.samples or 0):
                self.for_information, self.observed = for_differences(accuracy), []
        return with_resolved_curvatures(found, self.coordinates, scale)

    def _observe(
        self, accuracy: Accuracy, vector: Floats, previous: Evaluation | None
    ) -> Evaluation | None:
        point = self._evaluate(vector, previous, accuracy, information=True)
        if point is None or _is_refused(point, previous):
            return point
        return self._with_differences_of(point)

    def _with_differences_of(self, point: Evaluation) -> Evaluation | None:
        information, passes = observed_information(self.objective, point, self.basis)
        self.counters.passes += passes
        return replace(point, information=information) if np.isfinite(information).all() else None

    def _sample(
        self, accuracy: Accuracy, vector: Floats, previous: Evaluation | None
    ) -> Evaluation | None:
        if point := self._evaluate(vector, previous, accuracy, information=True):
            self.sampled.append(_Known.of(point, point.information))
        return point

    def _extrapolate(
        self, accuracy: Accuracy, vector: Floats, previous: Evaluation | None
    ) -> Evaluation | None:
        """Over a short step, the gradient and the information follow from earlier ones.

        The average information is cheap, and shows how far the objective is from a quadratic.
        """
        assert previous is not None
        assert previous.information is not None
        earlier = next((k for k in self.sampled[::-1] if k.point.accuracy == accuracy), None)
        change = vector - (earlier or self.sampled[-1]).point.vector
        step = np.linalg.lstsq(self.basis, change, rcond=0)[0]
        errors = math.sqrt(abs(step @ previous.information @ step) / self.settings.scale)
        is_far = earlier is None or errors > 0.3
        if is_far:
            point = self._sample(accuracy, vector, previous)
        elif self.observed:
            point = self._evaluate(vector, previous, self.settings.plan.rough, information=True)
        else:
            point = self._evaluate(vector, previous, self.for_information, information=True)
        if point is None or _is_refused(point, previous):
            return point and replace(point, information=previous.information)
        if (information := self._observed_at(point)) is None:
            return None
        if is_far or earlier is None:
            return replace(point, information=information)
        change = information_of(point) - earlier.average
        if errors * _share(change, information) > _SLIGHT_BEND:
            point = self._sample(accuracy, vector, point)
            return point and replace(point, information=information)
        start = earlier.point
        return replace(
            start,
            vector=vector,
            value=start.value
            + float(step @ (start.gradient - (information / 2 - change / 3) @ step)),
            error=start.error + self.settings.scale * errors**2 / 10,
            gradient=start.gradient - (information - change / 2) @ step,
            information=information,
            warm_start=point.warm_start,
        )

    def _observed_at(self, point: Evaluation) -> Floats | None:
        """Return the observed information at a point that has the average one."""
        for known in self.observed[::-1]:
            change, information = information_of(point) - known.average, information_of(known.point)
            if _share(change, information) < _SLIGHT_CHANGE:
                return information + change
        if point.accuracy != self.for_information:
            own = self._evaluate(point.vector, point, self.for_information, information=True)
            if own is None:
                return None
            point = own
        if not (observed := self._with_differences_of(point)):
            return None
        self.observed.append(_Known.of(observed, point.information))
        return observed.information


def _share(change: Floats, information: Floats) -> float:
    """Return the largest change of a curvature, relative to its own size."""
    curvatures, axes = np.linalg.eigh(information)
    root = axes / np.sqrt(abs(curvatures) + 1e-100)
    return float(abs(np.linalg.eigvalsh(root.T @ change @ root)).max(initial=0))


def _is_refused(trial: Evaluation, best: Evaluation | None) -> bool:
    """Tell whether a trial is so low that no step will go there, and it needs no information."""
    if best is None or best.accuracy != trial.accuracy:
        return False
    return bool(
        trial.value < best.value - np.nan_to_num(best.error) - 1e-6 * (1 + abs(best.value) * 1e-7)
    )
