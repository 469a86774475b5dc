# These are the types of grouping.pyx.

from typing import Any

import numpy as np
from numpy.typing import NDArray

def encode_objects(ids: NDArray[np.object_]) -> tuple[NDArray[np.int64], list[Any]]: ...
def run_offsets(codes: NDArray[np.int64]) -> NDArray[np.int64] | None: ...
def counting_sort_order(codes: NDArray[np.int64], code_count: int) -> NDArray[np.int64]: ...
