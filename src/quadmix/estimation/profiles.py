"""Profile-likelihood intervals."""

import numpy as np

from .._checks import Floats
from .estimator import Estimator
from .findings import Findings
from .optimiser import Ending
from .progress import Progress
from .restrictions import Restrictions

_NEARLY_ONE = 1 - 1e-8
_FARTHEST = 200  # on a quantity's own scale, in steps of the first size


class Profile:
    """The root of twice the fall in the log-likelihood when one quantity is held at some value."""

    def __init__(
        self, estimator: Estimator, held: Restrictions, findings: Findings, index: int
    ) -> None:
        self.estimator, self.held, self.findings, self.index = estimator, held, findings, index
        self.quantities = estimator.quantities
        self.quantity = self.quantities.all[index]
        self.estimate = float(self.quantities.values(findings.vector)[index])
        inside = self.quantity.role == "cor" and abs(self.estimate) < _NEARLY_ONE
        self.at_limit = self.quantity.name in findings.boundary and not inside

    def _drop(self, index: int, value: float, start: Floats) -> tuple[float, Floats]:
        held = {**self.held.held, index: value}
        if self.quantities.all[index].role == "sd" and value == 0:
            effect = self.quantities.all[index].place[0]
            correlations = [k for k in held if self.quantities.all[k].role == "cor"]
            for k in (k for k in correlations if effect in self.quantities.all[k].place):
                del held[k]
        restrictions = Restrictions(self.quantities, held)
        summit = self.estimator.maximise(start, restrictions, Progress(False), near=True).summit
        if summit.ending is not Ending.CONVERGED:
            raise RuntimeError(
                f"the profile of {self.quantity.name} failed at {value:.6g}: {summit.ending.value}"
            )
        height = summit.point.value + summit.shape.decrement / 2
        if height > self.findings.loglik + 10 * self.estimator.settings.tol:
            raise RuntimeError(
                f"the likelihood is higher at {self.quantities.names[index]} = {value:.6g} than at "
                "the fit, which is only a local maximum; fit again with that in start="
            )
        return float(np.sqrt(2 * max(self.findings.loglik - height, 0))), summit.point.vector

    def _may_vanish(self, effect: int, threshold: float) -> bool:
        index = len(self.quantities.places) + effect
        if index in self.held.held:
            return False
        return self._drop(index, 0.0, self.findings.vector)[0] < threshold

    def interval(self, threshold: float) -> tuple[float, float]:
        """Where the root reaches `threshold` on each side, or else the end of the range."""
        role = self.quantity.role
        if role == "cor" and any(self._may_vanish(k, threshold) for k in self.quantity.place):
            return -1.0, 1.0  # any correlation is as good as none
        vanishes = role == "sd" and self._may_vanish(self.quantity.place[0], threshold)
        return 0.0 if vanishes else self._limit(-1, threshold), self._limit(1, threshold)

    def _limit(self, side: int, threshold: float) -> float:
        """The secant method within a bracket, in the distance on the quantity's own scale."""
        scale = self.quantity.scale
        end = scale.low if side < 0 else scale.high
        origin, distance, direction = self._first_step(threshold)
        if self.at_limit and side * origin > 0 and self.quantity.role != "sd":
            return end
        farthest = _FARTHEST * distance
        if self.quantity.role == "cor":
            farthest = float(scale.apply(_NEARLY_ONE)) - side * origin
        elif self.quantity.role == "dispersion":
            farthest = 40.0
        inner, outer, last = 0.0, np.inf, (0.0, 0.0)
        start = self.findings.vector + side * direction
        for _ in range(60):
            distance = min(distance, farthest)
            value = float(scale.invert(origin + side * distance))
            drop, start = self._drop(self.index, value, start)
            if drop < threshold and distance == farthest:
                return end
            inner, outer = (distance, outer) if drop < threshold else (inner, distance)
            slope = (drop - last[1]) / (distance - last[0])
            last, guess = (distance, drop), distance + (threshold - drop) / max(slope, 1e-300)
            if (
                abs(drop - threshold) < 2e-3
                and inner <= guess <= outer
                or outer - inner < 1e-6 * inner
            ):
                return float(scale.invert(origin + side * min(max(guess, inner), outer)))
            distance = (
                guess
                if inner < guess < min(outer, 3 * distance)
                else min((inner + outer) / 2, 3 * distance)
            )
        raise RuntimeError(f"the profile of {self.quantity.name} did not settle")

    def _first_step(self, threshold: float) -> tuple[float, float, Floats]:
        """The origin on the quantity's scale, the Wald distance, and the vector's move with it."""
        scale, vector, root = self.quantity.scale, self.findings.vector, self.findings.root
        if self.at_limit:
            inside = self.estimate
            if self.quantity.role == "cor":
                inside = np.copysign(_NEARLY_ONE, inside)
            elif self.quantity.role == "sd":
                inside = 1e-4 * self.estimator.typical_sds[self.quantity.place[0]]
            return float(scale.apply(inside)), 6.0, 0 * vector
        row = self.quantities.jacobian(vector)[self.index] @ root
        error = float(np.linalg.norm(row))
        distance = threshold * error * float(scale.slope(self.estimate))
        if scale.low > -np.inf and distance > 1:  # too far for the quadratic to be a guide
            return float(scale.apply(self.estimate)), 1.0, 0 * vector
        return float(scale.apply(self.estimate)), distance, threshold * root @ row / error
