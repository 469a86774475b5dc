"""This module takes the Sobol sequence from SciPy, in the form in which the engine scrambles it."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from .._checks import read_only
from .._core import engine

BLOCK_NODES = 2 * engine.BLOCK_POINTS  # Each point of a block comes with its mirror image.
MOST_BLOCKS = 2**engine.BLOCK_BITS


@cache
def sobol_table(dimensions: int) -> NDArray[np.uint32]:
    """Give each dimension's first points and its later direction numbers, with reversed bits."""
    from scipy.stats import qmc  # It takes long to import, and few models need it.

    sequence = qmc.Sobol(dimensions, scramble=False)
    points = [sequence.random(engine.BLOCK_POINTS)]
    # The first point of a run differs from a direction number only by earlier ones, which makes no
    # difference to the set of points at any power of 2.
    for bit in range(engine.BLOCK_BITS):
        points.append(sequence.reset().fast_forward(engine.BLOCK_POINTS << bit).random(1))
    digits = np.floor(np.concatenate(points).T[:, :, None] * 2.0 ** np.arange(1, 31)) % 2
    return read_only(np.ascontiguousarray(digits @ 2.0 ** np.arange(30), dtype=np.uint32))
