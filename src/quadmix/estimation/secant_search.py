"""This module runs a search on an objective whose information is only an average one."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._checks import Floats
from ..likelihood.backends.accuracy import Accuracy
from ..likelihood.objective import Evaluation
from .refinement import REFINEMENTS, with_resolved_curvatures
from .search import Search
from .secants import Secants, for_differences, observed_information, score_noise, with_less_noise
from .trust_region import OptimizeResult, Termination

# These decrements end the steps by expectation propagation, on samples, and at the very end.
_ROUGH_DECREMENT, _SAMPLED_DECREMENT, _LAST_DECREMENT = 0.1, 0.04, 1e-5
_LINEAR = 1e-3  # The gradient is linear over a step whose length times its standard errors is less.
_UNMOVED, _UNMOVED_ERRORS = 0.003, 0.04  # The information holds over either of these lengths.


@dataclass(eq=False)
class _LastPoints:
    """These are the last points with a sampled gradient, and with the observed information."""

    sampled: Evaluation
    observed: Evaluation | None = None


class SecantSearch(Search):
    """A SecantSearch steps by secant updates, and finds the observed information only at the end."""

    def _by_stages(self, vector: Floats, *, near: bool) -> OptimizeResult:
        settings, secants = self.settings, Secants(self.basis)
        if settings.plan.samples:
            found = self._sampled_steps(vector, secants)
        else:
            target = secants.over(self._with_information(settings.plan.target))
            found = self._optimise(target, vector, 60, 10 * settings.decrement_tol)
        is_enough = found.termination is Termination.CONVERGED and not settings.needs_information
        if found.was_interrupted or is_enough or self.counters.steps_left <= 0:
            return found
        if self._is_futile(found.point, found.quadratic):
            return replace(found, termination=Termination.ABANDONED)
        if settings.plan.samples:
            return self._last_sampled_steps(found)
        return self._optimise(
            partial(self._observe, settings.plan.target), self._next_vector(found)
        )

    def _sampled_steps(self, vector: Floats, secants: Secants) -> OptimizeResult:
        """Come within a short step of the maximum, on scores whose noise keeps the promise."""
        plan, scale = self.settings.plan, self.settings.scale
        rough = secants.over(self._with_information(plan.rough))
        found = self._optimise(rough, vector, 40, _ROUGH_DECREMENT * scale)
        if found.was_interrupted:
            return found
        accuracy, close = plan.target, _SAMPLED_DECREMENT * scale
        allowed = plan.step_error * (1 if self.settings.needs_information else 4)
        for attempt in range(2 * REFINEMENTS):
            moved = self._after(found, found.quadratic.step_within(0.2, np.inf))
            evaluate = secants.over(self._with_information(accuracy))
            vector = found.point.vector if moved is None else moved
            # The first evaluation may only show how many samples are needed.
            found = self._optimise(evaluate, vector, 12 if attempt else 0, close)
            finer = with_less_noise(accuracy, score_noise(found, scale), allowed)
            is_done = attempt or found.termination is Termination.CONVERGED
            if found.was_interrupted or (finer is None and is_done):
                break
            accuracy = finer or accuracy
        return found

    def _last_sampled_steps(self, found: OptimizeResult) -> OptimizeResult:
        """The observed information may show that the scores need still more samples."""
        plan, scale = self.settings.plan, self.settings.scale
        last, accuracy = _LastPoints(found.point), found.point.accuracy
        if accuracy.is_rough:  # No sampled evaluation was finite.
            return found
        for _ in range(REFINEMENTS):
            evaluate = partial(self._extrapolate, last, accuracy)
            found = self._optimise(evaluate, self._next_vector(found), 20, _LAST_DECREMENT * scale)
            # The noise of the gradient can stall a search that is as close as it needs to be.
            if not found.was_interrupted and found.quadratic.decrement < plan.step_error**2 * scale:
                found = replace(found, termination=Termination.CONVERGED)
            finer = with_less_noise(accuracy, score_noise(found, scale), 1.25 * plan.step_error)
            if finer is None or found.termination is not Termination.CONVERGED:
                break
            accuracy = finer
        return with_resolved_curvatures(found, self.coordinates, scale)

    def _observe(
        self, accuracy: Accuracy, vector: Floats, previous: Evaluation | None
    ) -> Evaluation | None:
        if (point := self._evaluate(vector, previous, accuracy, information=True)) is None:
            return None
        information, passes = observed_information(self.objective, point, self.basis)
        self.counters.passes += passes
        return replace(point, information=information) if np.isfinite(information).all() else None

    def _step(
        self, start: Evaluation, vector: Floats, information: Floats
    ) -> tuple[Floats, float, float]:
        """Return the step to a vector, with its length and its number of standard errors."""
        step = np.linalg.lstsq(self.basis, vector - start.vector, rcond=0)[0]
        errors = np.sqrt(abs(step @ information @ step) / self.settings.scale)
        return step, float(np.linalg.norm(step)), float(errors)

    def _extrapolate(
        self, last: _LastPoints, accuracy: Accuracy, vector: Floats, previous: Evaluation | None
    ) -> Evaluation | None:
        """Over a short step the information holds, and the gradient follows from the last one."""
        observed, cheap = last.observed, for_differences(accuracy)
        if observed is not None and observed.information is not None:
            _, length, errors = self._step(observed, vector, observed.information)
            is_near = length < _UNMOVED or (errors < _UNMOVED_ERRORS and length < 10 * _UNMOVED)
            if not is_near or 4 * (observed.accuracy.samples or 0) < (cheap.samples or 0):
                observed = None
        last.observed = observed = observed or self._observe(cheap, vector, previous)
        if observed is None or (information := observed.information) is None:
            return None
        start = last.sampled
        step, length, errors = self._step(start, vector, information)
        if start.accuracy != accuracy or length * errors > _LINEAR or length > 20 * _UNMOVED:
            if (point := self._evaluate(vector, observed, accuracy, information=False)) is None:
                return None
            last.sampled = point
            return replace(point, information=information)
        change = information @ step
        return replace(
            start,
            vector=vector,
            value=start.value + float(step @ (start.gradient - change / 2)),
            gradient=start.gradient - change,
            information=information,
            warm_start=observed.warm_start,
        )
