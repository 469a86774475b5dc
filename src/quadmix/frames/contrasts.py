"""This module codes a category by contrasts, which have one column fewer than it has levels."""

import functools
from typing import Any

import numpy as np
from scipy.linalg import eigh_tridiagonal

from .._checks import Floats, read_only

CONTRASTS = ("sum", "polynomial")  # Treatment contrasts need no code: they are indicators.


def contrast_names(contrast: str, levels: tuple[Any, ...]) -> list[str]:
    if contrast == "sum":
        return [f"S.{level}" for level in levels[:-1]]
    return ["LQC"[degree - 1] if degree <= 3 else f"^{degree}" for degree in range(1, len(levels))]


@functools.lru_cache(maxsize=16)
def contrast_columns(contrast: str, levels: int) -> Floats:
    """Return an array (levels - 1, levels) with the value of each column at each level."""
    if contrast == "sum":
        return read_only(np.hstack([np.eye(levels - 1), np.full((levels - 1, 1), -1.0)]))
    # The eigenvectors of their recurrence hold the orthonormal polynomials on equally spaced
    # points. Orthogonalising the powers instead loses all accuracy from about 25 levels.
    degrees = np.arange(1, levels)
    steps = degrees * np.sqrt((levels**2 - degrees**2) / (4 * degrees**2 - 1))
    vectors = eigh_tridiagonal(np.zeros(levels), steps)[1]
    return read_only(np.asarray(vectors[1:] * np.sign(vectors[0]), dtype=np.float64))
