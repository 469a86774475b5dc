# These are the types of hermite.pyx.

import numpy as np
from numpy.typing import NDArray

def golub_welsch(nodes: NDArray[np.float64], log_weights: NDArray[np.float64]) -> None: ...
