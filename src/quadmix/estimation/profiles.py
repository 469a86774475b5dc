"""This module finds profile-likelihood intervals."""

from functools import cache, cached_property

import numpy as np
from scipy.optimize import brentq

from .._checks import Floats
from ..spec.blocks import POSITIVE, REAL
from .problem import FitProblem
from .progress import Progress
from .result import FitResult
from .trust_region import Termination

_NEARLY_ONE = 1 - 1e-8
_FAR_LOGIT = 10.0
_LONGEST_LOG_STEP = 2.0
_CLOSE = 1e-3  # This is in the root of the deviance, and so in standard errors.


class HigherPoint(Exception):
    """A profile has found a vector that is more likely than the fit's."""

    def __init__(self, vector: Floats) -> None:
        self.vector = vector


class Profile:
    """A Profile is the fall in the log-likelihood as one parameter is held at other values.

    A position is a value on the parameter's own scale, except that an SD stays as it is: its
    profile is smooth at 0, which is often the estimate or within the interval.
    """

    def __init__(self, problem: FitProblem, result: FitResult, index: int) -> None:
        self.problem, self.result, self.index = problem, result, index
        self.space, self.held = result.space, result.fixed.held
        own = self.parameter = self.space.all[index]
        self.scale = REAL if own.is_sd else own.scale
        self.is_inflation = own.block.predictor is not None and own.block.predictor.can_vanish
        estimate, self.at_limit = float(result.estimates[index]), own.name in result.boundary
        if own.is_correlation:  # That of a singular covariance may still be inside its range.
            self.at_limit = not abs(estimate) < _NEARLY_ONE
            estimate = np.clip(estimate, -_NEARLY_ONE, _NEARLY_ONE)
        self.origin = float(self.scale.apply(estimate))

    def interval(self, threshold: float) -> tuple[float, float]:
        """Return where the root of the deviance reaches `threshold`, or else the range's end."""
        own, whole = self.parameter, (self.parameter.scale.low, self.parameter.scale.high)
        if own.is_correlation and any(self._may_vanish(k, threshold) for k in own.effects):
            return whole  # Any correlation is as good as none.
        is_free = self.is_inflation and self.at_limit and abs(self.origin) < _FAR_LOGIT
        if is_free and len(own.block.labels) > 1:
            return whole  # The other coefficients take the logits to the limit, whatever this is.
        return self._end(-1, threshold), self._end(1, threshold)

    def _drop(self, index: int, value: float, start: Floats) -> tuple[float, Floats]:
        """Return the root of the deviance with a parameter at a value, and the best vector."""
        held, own = {**self.held, index: value}, self.space.all[index]
        tol = self.problem.plan.tol
        if own.is_sd and value == 0:
            held = self.space.without_effect(held, own.effects[0])
        found = self.problem.maximise(start, held, Progress(wanted=False), near=True).found
        # Where the likelihood is flat the search may not settle, although its value has.
        level = found.quadratic.decrement < tol
        if not level and found.termination is not Termination.DIVERGED:
            raise RuntimeError(
                f"the profile of {self.parameter.name} failed at {value:.6g}: "
                f"{found.termination.value}; use method='wald'"
            )
        if found.point.value > self.result.loglik + 10 * tol:
            raise HigherPoint(found.point.vector)
        # Half the decrement is left to gain near a maximum, and all of it as an SD diverges.
        height = found.point.value + found.quadratic.decrement * (0.5 if level else 1.0)
        return float(np.sqrt(2 * max(self.result.loglik - height, 0))), found.point.vector

    def _may_vanish(self, effect: int, threshold: float) -> bool:
        index = self.space.sd_index(effect)
        return index not in self.held and self._drop(index, 0, self.result.vector)[0] < threshold

    def _end(self, side: int, threshold: float) -> float:
        """Step outwards until the profile has fallen far enough, then close in."""
        end = self.parameter.scale.low if side < 0 else self.parameter.scale.high
        if self.at_limit and side * self.origin > 0:
            return end
        distance, move = self._first_step(threshold)
        farthest, start = self._farthest(side, distance), self.result.vector + side * move

        @cache
        def excess(distance: float) -> float:
            nonlocal start
            if distance == 0:
                return -threshold
            drop, best = self._drop(self.index, self._value(side * distance), start)
            if drop < 1.1 * threshold:  # Farther out, the best vector may be in another basin.
                start = best
            return 0.0 if abs(drop - threshold) < _CLOSE else drop - threshold

        inner, outer = 0.0, min(distance, farthest)
        while excess(outer) < 0:
            if outer == farthest:
                return end
            growth = 1.02 * threshold / max(excess(outer) + threshold, threshold / 2) - 1
            step = max(growth * outer, (outer - inner) * (inner > 0))
            inner, outer = outer, min(outer + min(step, self._longest_step), farthest)
        return self._value(side * brentq(excess, inner, outer, xtol=1e-6 * outer))

    def _value(self, shift: float) -> float:
        return float(self.scale.invert(self.origin + shift))

    @property
    def _longest_step(self) -> float:
        if self.is_inflation:  # A long step could take some rows' probability to 1.
            return _LONGEST_LOG_STEP * self._logit_unit
        return _LONGEST_LOG_STEP if self.scale != REAL or self._is_infinite else np.inf

    @cached_property
    def _logit_unit(self) -> float:
        """The change that moves the logits by about 1, after the others make up for it."""
        own = [k for k in self.parameter.block.entries if k not in self.held]
        moves = self.problem.objective.scaled_jacobian(self.problem.start)[:, own]
        return 0.4 * float(np.linalg.norm(np.linalg.pinv(moves, rtol=0)[own.index(self.index)]))

    @property
    def _is_infinite(self) -> bool:
        """Whether the estimate stands for an infinite position."""
        return self.at_limit and not self.parameter.is_sd

    @property
    def _typical_sd(self) -> float:
        return max(self.origin, float(self.problem.typical_sds[self.parameter.effects[0]]))

    def _farthest(self, side: int, first_step: float) -> float:
        """Return the distance beyond which the interval is taken to have no end."""
        if self.parameter.is_sd:
            return self.origin if side < 0 else 30 * self._typical_sd
        if self.parameter.is_correlation:
            return float(self.scale.apply(_NEARLY_ONE)) - side * self.origin
        if self.is_inflation:
            return first_step + 24 * self._logit_unit
        return first_step + 30 if self.scale == POSITIVE else 200 * first_step

    def _first_step(self, threshold: float) -> tuple[float, Floats]:
        """Return the Wald distance where that is a guide, and the vector's move with it."""
        vector, root = self.result.vector, self.result.root
        if self._is_infinite:  # Look first at a moderate position, where the profile has a slope.
            moderate = 1.5 if self.parameter.is_correlation else 3.0
            return max(abs(self.origin) - moderate, 1.0), 0 * vector
        longest = self._typical_sd / 2 if self.parameter.is_sd else self._longest_step / 2
        row = self.space.estimates_jacobian(vector)[self.index] @ root
        error = float(np.linalg.norm(row))
        distance = threshold * error * float(self.scale.slope(self._value(0)))
        if not 0 < distance < longest:
            return longest, 0 * vector
        return distance, threshold * root @ row / error * (not self.result.boundary)
