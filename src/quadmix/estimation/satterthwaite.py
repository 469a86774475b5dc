"""This module finds Satterthwaite's degrees of freedom for the fixed effects of Gaussian fits.

A fixed effect's variance v, from the inverse of X' V^-1 X, is itself an estimate. A chi-square with
its mean and variance has 2 / Var(log v) degrees of freedom, which the delta method gives.
"""

import numpy as np

from .._blas import one_blas_thread
from ..likelihood.restricted import FixedEffectInformation
from .problem import FitProblem
from .result import FitResult


@one_blas_thread()
def degrees_of_freedom(problem: FitProblem, result: FitResult) -> dict[str, float]:
    """Return those that are finite, by name. Other families and sandwich errors have none."""
    if not problem.objective.is_quadratic or result.standard_errors == "sandwich":
        return {}
    directions, found = problem.fixed_effect_basis(result.fixed.held), {}
    own = FixedEffectInformation(
        problem.objective, result.vector, problem.plan.target, directions, result.root
    )
    for name, row in zip(result.space.names, () if own.root is None else own.root, strict=False):
        if row.any():
            variance = 4 * float(np.square(own.slopes(row / np.linalg.norm(row))).sum())
            if 1e-12 < variance < np.inf:
                found[name] = 2 / variance
    return found
