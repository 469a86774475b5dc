"""This module carries the end of a search in a square root of the covariance back to the triangle.

The automatic rule's error changes as the root rotates, and would swamp the slight curvature along
the triangle's valley. So a maximum is not found again there: its quadratic model is carried back.
"""

from dataclasses import replace

import numpy as np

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
    return replace(
        found.point,
        vector=vector,
        value=found.point.value + quadratic.gain(step),
        gradient=np.zeros(moves.shape[1]),
        information=(root @ moves).T @ (root @ moves),
    )
