# These are the types of hermite.pyx.

import numpy as np
from numpy.typing import NDArray

def golub_welsch(rule: NDArray[np.float64]) -> None: ...
