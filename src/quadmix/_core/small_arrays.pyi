# These are the types of small_arrays.pyx.

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

def definite_cholesky(matrix: _Floats, upper: bool) -> _Floats | None: ...
def sums_of_products(
    products: NDArray[np.void], values: _Floats, rows: int, columns: int
) -> _Floats: ...
def weighted_sum(terms: _Floats, weights: _Floats | None) -> float: ...
def all_acceptable(values: _Floats, statuses: NDArray[np.int8], worst: int) -> bool: ...
