"""This module runs a search on an objective whose information is only an average one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._checks import Floats
from ..likelihood.backends.accuracy import Accuracy
from ..likelihood.objective import Evaluation
from .refinement import REFINEMENTS, with_resolved_curvatures
from .search import Search
from .secants import Secants, for_differences, observed_information, score_noise, with_less_noise
from .trust_region import OptimizeResult, Termination

# These decrements end the steps by expectation propagation, and those on few samples.
_ROUGH_DECREMENT, _SAMPLED_DECREMENT = 0.1, 0.04
_MOST_LAST_STEPS, _LONGEST_SHIFT = 40, 0.05


class _Move(NamedTuple):
    """A _Move has a step from a start, with its relative length and its standard errors."""

    start: Evaluation
    step: Floats
    length: float
    errors: float

    @property
    def is_linear(self) -> bool:
        """Whether a gradient that is taken as linear moves the maximum by under 0.005 errors."""
        return self.length * self.errors < 3e-3

    @property
    def keeps_information(self) -> bool:
        return self.length < 0.005 or self.errors < 0.02


@dataclass(eq=False)
class _KnownPoints:
    """These are the points so far with a sampled gradient, and those with the observed information.

    They lack their warm starts, which may be large.
    """

    for_information: Accuracy
    sampled: list[Evaluation]
    observed: list[Evaluation]


class SecantSearch(Search):
    """A SecantSearch steps by secant updates, and finds the observed information only at the end."""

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
        accuracy, close = plan.target, _SAMPLED_DECREMENT * scale
        for attempt in range(2 * REFINEMENTS):
            moved = self._after(found, found.quadratic.step_within(0.2, np.inf))
            evaluate = secants.over(self._with_information(accuracy))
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
        known = _KnownPoints(for_differences(foreseen), [replace(found.point, warm_start=None)], [])
        vector, steps = self._next_vector(found), _MOST_LAST_STEPS * (foreseen is accuracy)
        for attempt in range(2 + REFINEMENTS):
            found = self._optimise(partial(self._extrapolate, known, accuracy), vector, steps)
            # The noise of the gradient can stall a search that is as close as it needs to be.
            if not found.was_interrupted and found.quadratic.decrement < 4 * allowed**2 * scale:
                found = replace(found, termination=Termination.CONVERGED)
            finer = with_less_noise(
                accuracy, score_noise(found, scale), allowed * (1.2 if attempt else 1)
            )
            if found.was_interrupted or (steps and finer is None):
                break
            accuracy, vector, steps = finer or accuracy, found.point.vector, _MOST_LAST_STEPS
            if (accuracy.samples or 0) > 24 * (known.for_information.samples or 0):
                known.for_information, known.observed = for_differences(accuracy), []
        return with_resolved_curvatures(found, self.coordinates, scale)

    def _observe(
        self, accuracy: Accuracy, vector: Floats, previous: Evaluation | None
    ) -> Evaluation | None:
        point = self._evaluate(vector, previous, accuracy, information=True)
        if point is None or _is_refused(point, previous):
            return point
        information, passes = observed_information(self.objective, point, self.basis)
        self.counters.passes += passes
        return replace(point, information=information) if np.isfinite(information).all() else None

    def _moves(
        self, starts: list[Evaluation], vector: Floats, information: Floats | None
    ) -> Iterator[_Move]:
        """Yield the last points first, each with its step, its length and its standard errors.

        Curvatures change over distances like the effects' own sizes, so the length is relative.
        """
        assert information is not None
        end = self.objective.scaled_coefficients(vector)
        sizes = np.linalg.norm(end, axis=0) + 1e-100
        sizes[0] = max(np.linalg.norm(end[:, 1:]), 1)
        for start in reversed(starts):
            step = np.linalg.lstsq(self.basis, vector - start.vector, rcond=0)[0]
            errors = np.sqrt(abs(step @ information @ step) / self.settings.scale)
            changes = np.linalg.norm(end - self.objective.scaled_coefficients(start.vector), axis=0)
            # On the way to a separation, a tiny share of a standard error is still a long way.
            if changes[0] < _LONGEST_SHIFT * sizes[0]:
                yield _Move(start, step, min((changes / sizes).max(), 1), float(errors))

    def _extrapolate(
        self, known: _KnownPoints, accuracy: Accuracy, vector: Floats, previous: Evaluation | None
    ) -> Evaluation | None:
        """Over a short step the information holds, and the gradient follows from an earlier one."""
        assert previous is not None
        alike = [each for each in known.sampled if each.accuracy == accuracy]
        moves = self._moves(alike, vector, previous.information)
        near = next((own for own in moves if own.is_linear), None)
        point, start = None, previous
        if near is None:
            if (point := self._evaluate(vector, previous, accuracy, information=False)) is None:
                return None
            if _is_refused(point, previous):
                return replace(point, information=previous.information)
            known.sampled.append(replace(start := point, warm_start=None))
        moves = self._moves(known.observed, vector, previous.information)
        if unmoved := next((own for own in moves if own.keeps_information), None):
            information = unmoved.start.information
        else:
            if (fresh := self._observe(known.for_information, vector, start)) is None:
                return None
            known.observed.append(replace(start := fresh, warm_start=None))
            information = fresh.information
        if near is None:
            return point and replace(point, information=information)
        origin, step, change = near.start, near.step, information @ near.step
        return replace(
            origin,
            vector=vector,
            value=origin.value + float(step @ (origin.gradient - change / 2)),
            gradient=origin.gradient - change,
            information=information,
            warm_start=start.warm_start,
        )


def _is_refused(trial: Evaluation, best: Evaluation | None) -> bool:
    """Tell whether a trial is so low that no step will go there, and it needs no information."""
    if best is None or best.accuracy != trial.accuracy:
        return False
    return bool(
        trial.value < best.value - np.nan_to_num(best.error) - 1e-6 * (1 + abs(best.value) * 1e-7)
    )
