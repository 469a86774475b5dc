"""This module carries the end of a search in a square root of the covariance back to the triangle.

The automatic rule's error changes as the root rotates, and would swamp the slight curvature along
the triangle's valley. So a maximum is not found again there: its quadratic model is carried back.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import orth

from .._checks import Floats
from ..likelihood.objective import Evaluation
from .parameterization import Parameterization
from .trust_region import SHORT_MOVE, OptimizeResult, Termination


def carried_back(
    found: OptimizeResult, square: Parameterization, triangle: Parameterization, negligible: float
) -> Evaluation:
    """Return the point in the triangle, with the information there if the search converged.

    A last Newton step is then taken, and variances are dropped if they gain less than `negligible`.
    """
    quadratic, is_converged = found.quadratic, found.termination is Termination.CONVERGED
    step = quadratic.newton_step * (abs(quadratic.newton_step) < SHORT_MOVE) * is_converged
    moved = found.point.vector + square.basis @ (quadratic.axes @ step)
    if (end := square.fixed.return_to_surface(moved, square.basis)) is None:
        end, step = found.point.vector, 0 * step
    root = np.sqrt(abs(quadratic.curvatures))[:, None] * quadratic.axes.T

    def is_negligible(move: Floats) -> bool:
        return is_converged and bool(np.square(root @ move).sum() / 2 < negligible)

    vector, moves = triangle.from_square(square, end, is_negligible)
    information = (root @ moves).T @ (root @ moves)
    # Two columns of zeros have a direction that the square root took for a rotation, and did not
    # measure. No estimate depends on those columns, so they get the least curvature that it found.
    covariance = triangle.fixed.space.covariance
    zeros = np.flatnonzero(np.count_nonzero(covariance.root(vector), axis=0) == 0).tolist()
    if len(zeros) > 1:
        span = orth(triangle.basis[[k for j in zeros for k in covariance.column_entries(j)]].T)
        information += abs(quadratic.curvatures).min() * span @ span.T
    return replace(
        found.point,
        vector=vector,
        value=found.point.value + quadratic.gain(step),
        gradient=np.zeros(moves.shape[1]),
        information=information,
        noise=None if found.point.noise is None else moves.T @ found.point.noise @ moves,
    )
