"""This module defines the restricted likelihood, in which the fixed effects are integrated out too.

With Gaussian rows the likelihood is a quadratic in the fixed effects, whose information I depends
on the variances alone. So any backend's gradient shows exactly how I changes with those.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from .._checks import Floats
from .backends.accuracy import Accuracy
from .objective import Evaluation, MarginalLikelihood


class FixedEffectInformation:
    """This holds the information I on some fixed effects, beside an evaluation along a `basis`.

    The columns of `directions` span those effects. Those of `root` do too, and it is a root of the
    inverse of I; it is None if I is not positive definite.
    """

    def __init__(
        self,
        objective: MarginalLikelihood,
        vector: Floats,
        accuracy: Accuracy,
        directions: Floats,
        basis: Floats,
        **options: Any,
    ) -> None:
        self.objective, self.basis, count = objective, basis, directions.shape[1]
        self.both = np.hstack([directions, basis])
        self.point = MarginalLikelihood.evaluate(
            objective, vector, accuracy, information=True, basis=self.both, **options
        )
        assert self.point.information is not None
        self.root, self.information = None, self.point.information
        triangle, failed = dpotrf(self.information[:count, :count])
        if self.point.is_finite and not failed:
            self.inverse = dtrtri(triangle)[0] if count else triangle
            self.root = directions @ self.inverse

    def slopes(self, combination: Floats) -> Floats:
        """Return the gradient along the basis of -d' I d / 2, for d = root @ `combination`."""
        point, count = self.point, len(combination)
        step = self.inverse @ combination
        moved = MarginalLikelihood.evaluate(
            self.objective,
            point.vector + self.both[:, :count] @ step,
            point.accuracy,
            information=False,
            basis=self.basis,
            warm_start=point.warm_start,
        )
        change: Floats = moved.gradient - point.gradient[count:]
        change += self.information[count:, :count] @ step
        return change


@dataclass(frozen=True, eq=False)
class RestrictedLikelihood(MarginalLikelihood):
    """This objective is the log-likelihood, less half the log determinant of I / (2 pi).

    Its maximum over the fixed effects is the restricted log-likelihood. `fixed_effects` has a
    triangular basis for those that are not held, in the leading entries of the vector. Its
    information lacks the determinant's part, and so is only good for steps.
    """

    fixed_effects: Floats = field(kw_only=True)

    def value_at(self, point: Evaluation, accuracy: Accuracy) -> Evaluation:
        return point  # It has no rule to refine.

    def evaluate(
        self,
        vector: Floats,
        accuracy: Accuracy,
        *,
        information: bool,
        scores: bool = False,
        basis: Floats | None = None,
        warm_start: Any = None,
    ) -> Evaluation:
        size, count = self.fixed_effects.shape
        directions = np.zeros((len(vector), count))
        directions[:size] = self.fixed_effects
        basis = np.eye(len(vector)) if basis is None else basis
        own = FixedEffectInformation(
            self, vector, accuracy, directions, basis, warm_start=warm_start
        )
        point, matrix = own.point, own.information[count:, count:] if information else None
        point = replace(point, gradient=point.gradient[count:], information=matrix)
        if own.root is None:
            return replace(point, value=np.nan)
        log_root = np.log(own.root[own.root.any(axis=1)].diagonal()).sum()
        value = point.value + log_root + count * math.log(2 * math.pi) / 2
        return replace(
            point, value=value, gradient=sum(map(own.slopes, np.eye(count)), point.gradient)
        )
