"""These are the records that Python hands to the compiled core.

Each structured dtype matches a C struct that has the same fields in the same order.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

PADDING = 16
"""The core reads whole SIMD registers, so it needs this many finite entries past a padded array's
last real one."""

CHUNK = np.dtype(
    [(name, np.int64) for name in ("first_cluster", "end_cluster", "result_shift", "query_shift")]
)
"""A chunk is a range of clusters that one thread integrates. The results of cluster c go to index
c + result_shift, and that of query k to k + query_shift, so a cluster may be in several chunks."""

COEFFICIENT = np.dtype(
    [(name, np.intc) for name in ("block", "column", "predictor", "effect")], align=True
)
"""This locates a coefficient: that of a block's design column, which belongs to `predictor`, times
1 if `effect` is 0 and otherwise times u[effect - 1]. Only predictor 0 can have effects."""

PRODUCT = np.dtype([(name, np.int64) for name in ("row", "column", "left", "right")], align=True)
"""This says that values[left] * values[right] is added to an entry of a matrix."""


class RowBlock(NamedTuple):
    """A block holds the rows of one outcome, sorted by cluster.

    Every array is C-contiguous and aligned, and those with an entry for each row are padded.
    Predictor 0 is eta, and 1 and 2 are the kernel's extra predictors, such as a log dispersion.
    """

    kernel: str
    response: NDArray[np.float64]
    design: NDArray[np.float64]  # This has the shape (design columns, padded rows).
    column_offsets: tuple[int, ...]  # Each of the three predictors starts here; then the end.
    row_offsets: NDArray[np.int64]  # Each cluster starts here; then the end.
    effect_columns: int  # Only this many design columns, the first, may have slopes on the effects.
    denominators: NDArray[np.float64] | None = None  # These are trials, or a hazard's exposures.
    weights: NDArray[np.float64] | None = None  # These multiply the rows' log densities.


class AxisRule(NamedTuple):
    """This is a rule of `size` nodes for one axis, or all the points of a discrete law.

    Both arrays are padded. `nodes` has one row, or for a discrete law one for each effect.
    """

    size: int
    nodes: NDArray[np.float64]
    log_weights: NDArray[np.float64]
