# These are the types of callbacks.pyx.

import numpy as np
from numpy.typing import NDArray

def affine_effects(
    u: NDArray[np.float64],
    mean: NDArray[np.float64],
    cholesky: NDArray[np.float64],
    out: NDArray[np.float64],
) -> None: ...
def call_factor(
    capsule: object,
    effects: NDArray[np.float64],
    args: NDArray[np.float64],
    out: NDArray[np.float64],
) -> int: ...
