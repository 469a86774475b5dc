import numpy as np
from numpy.typing import NDArray

def golub_welsch(order: int) -> NDArray[np.float64]: ...
