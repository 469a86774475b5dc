import numpy as np
from numpy.typing import NDArray

def call_factor(
    capsule: object,
    effects: NDArray[np.float64],
    args: NDArray[np.float64],
    out: NDArray[np.float64],
) -> int: ...
