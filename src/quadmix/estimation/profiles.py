"""Profile-likelihood intervals."""

from collections.abc import Mapping
from functools import cache, cached_property

import numpy as np
from scipy.optimize import brentq

from .._checks import Floats
from .estimator import Estimator
from .findings import Findings
from .optimiser import Ending
from .progress import Progress
from .quantities import LINE

_NEARLY_ONE = 1 - 1e-8
_FAR_LOGIT = 10.0
_LONGEST_LOG_STEP = 2.0
_CLOSE = 1e-3  # in the root of the deviance, so in standard errors
# By role, the distance from 0 on its scale at which to look first for an estimate at its limit.
_FIRST_LOOKS = {"cor": 1.5, "dispersion": 3.0, "zero_coef": 3.0}


class HigherPoint(Exception):
    """A profile has found a vector that is more likely than the fit's."""

    def __init__(self, vector: Floats) -> None:
        self.vector = vector


class Profile:
    """The fall in the log-likelihood as one quantity is held at other values.

    A position is a value on the quantity's own scale, except that an SD stays as it is: its
    profile is smooth at 0, which is often the estimate or within the interval.
    """

    def __init__(
        self, estimator: Estimator, held: Mapping[int, float], findings: Findings, index: int
    ) -> None:
        self.estimator, self.held, self.findings, self.index = estimator, held, findings, index
        self.quantities = estimator.quantities
        self.quantity = self.quantities.all[index]
        self.role = self.quantity.role
        self.scale = LINE if self.role == "sd" else self.quantity.scale
        estimate = float(self.quantities.values(findings.vector)[index])
        self.at_limit = self.quantity.name in findings.boundary
        if self.role == "cor":  # that of a singular covariance may still be inside its range
            self.at_limit = not abs(estimate) < _NEARLY_ONE
            estimate = np.clip(estimate, -_NEARLY_ONE, _NEARLY_ONE)
        self.origin = float(self.scale.apply(estimate))

    def interval(self, threshold: float) -> tuple[float, float]:
        """Where the root of the deviance reaches `threshold`, or else the end of the range."""
        own, whole = self.quantity, (self.quantity.scale.low, self.quantity.scale.high)
        if self.role == "cor" and any(self._may_vanish(k, threshold) for k in own.place):
            return whole  # any correlation is as good as none
        if self.role == "zero_coef" and self.at_limit and abs(self.origin) < _FAR_LOGIT:
            others = len(self.quantities.vector.schema.outcomes[own.outcome].zero_names) - 1
            if others:  # they take the logits to the limit, whatever the value of this one
                return whole
        return self._end(-1, threshold), self._end(1, threshold)

    def _drop(self, index: int, value: float, start: Floats) -> tuple[float, Floats]:
        """The root of the deviance with a quantity at a value, and the best vector there."""
        held, quantities = {**self.held, index: value}, self.quantities
        if quantities.all[index].role == "sd" and value == 0:
            held = quantities.without_effect(held, quantities.all[index].place[0])
        summit = self.estimator.maximise(start, held, Progress(False), near=True).summit
        # Where the likelihood is flat the search may not settle, although its height has.
        level = summit.shape.decrement < self.estimator.settings.tol
        if not level and summit.ending is not Ending.RUNAWAY:
            raise RuntimeError(
                f"the profile of {self.quantity.name} failed at {value:.6g}: "
                f"{summit.ending.value}; use method='wald'"
            )
        if summit.point.value > self.findings.loglik + 10 * self.estimator.settings.tol:
            raise HigherPoint(summit.point.vector)
        # What is left to gain is half the decrement near a peak, and all of it as an SD runs away.
        height = summit.point.value + summit.shape.decrement * (0.5 if level else 1.0)
        return float(np.sqrt(2 * max(self.findings.loglik - height, 0))), summit.point.vector

    def _may_vanish(self, effect: int, threshold: float) -> bool:
        index = self.quantities.sd_index(effect)
        return index not in self.held and self._drop(index, 0, self.findings.vector)[0] < threshold

    def _end(self, side: int, threshold: float) -> float:
        """Step outwards until the profile has fallen far enough, then close in."""
        end = self.quantity.scale.low if side < 0 else self.quantity.scale.high
        if self.at_limit and side * self.origin > 0:
            return end
        distance, move = self._first_step(threshold)
        farthest, start = self._farthest(side, distance), self.findings.vector + side * move

        @cache
        def excess(distance: float) -> float:
            nonlocal start
            if distance == 0:
                return -threshold
            drop, best = self._drop(self.index, self._value(side * distance), start)
            if drop < 1.1 * threshold:  # farther out the best vector may be on another hill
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
        if self.role == "zero_coef":  # a leap could take some rows' zero probability to 1
            return _LONGEST_LOG_STEP * self._logit_unit
        return _LONGEST_LOG_STEP if self.role in ("cor", "dispersion") or self._far else np.inf

    @cached_property
    def _logit_unit(self) -> float:
        """The change that moves the logits by about 1, after the others make up for it."""
        estimator, quantities = self.estimator, self.quantities.all
        own = [
            k
            for k, each in enumerate(quantities)
            if each.role == "zero_coef" and k not in self.held
        ]
        moves = estimator.calculus.full_jacobian(estimator.start, estimator.metric)[:, own]
        return 0.4 * float(np.linalg.norm(np.linalg.pinv(moves, rtol=0)[own.index(self.index)]))

    @property
    def _far(self) -> bool:
        """Whether the estimate stands for an infinite position."""
        return self.at_limit and self.role != "sd"

    @property
    def _typical_sd(self) -> float:
        return max(self.origin, float(self.estimator.typical_sds[self.quantity.place[0]]))

    def _farthest(self, side: int, first_step: float) -> float:
        """The distance beyond which the interval is taken to have no end."""
        if self.role == "sd":
            return self.origin if side < 0 else 30 * self._typical_sd
        if self.role == "cor":
            return float(self.scale.apply(_NEARLY_ONE)) - side * self.origin
        if self.role == "zero_coef":
            return first_step + 24 * self._logit_unit
        return first_step + 30 if self.role == "dispersion" else 200 * first_step

    def _first_step(self, threshold: float) -> tuple[float, Floats]:
        """The Wald distance where that is a guide, and the vector's move with it."""
        vector, root = self.findings.vector, self.findings.root
        if self._far:
            return max(abs(self.origin) - _FIRST_LOOKS[self.role], 1.0), 0 * vector
        longest = self._typical_sd / 2 if self.role == "sd" else self._longest_step / 2
        row = self.quantities.jacobian(vector)[self.index] @ root
        error = float(np.linalg.norm(row))
        distance = threshold * error * float(self.scale.slope(self._value(0)))
        if not 0 < distance < longest:
            return longest, 0 * vector
        return distance, threshold * root @ row / error * (not self.findings.boundary)
