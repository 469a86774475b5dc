# A grid is visited in tiles, which are small enough to stay in the processor's cache.
#
# A node is u = centre + offset. On a tensor grid offset = scale x, and since the scale is upper
# triangular, the first axis moves only u[0]. A tile is a set of grid lines along that axis, so a
# node's offset is the offset of its line plus an offset along the line.

from ..math.limits cimport MAX_EFFECTS
from ..math.simd cimport vec

cdef enum:
    LINE_NODES = 64
    TILE_LINES = 64
    TILE_NODES = 512


# A tile holds some nodes of a grid, and at each the log of its weight times the integrand.
cdef struct Tile:
    int lines
    int nodes, registers  # These are counts for one line.
    int first_node  # This is the index on the first axis at which the lines start.
    int varying  # This many components of u vary along a line.
    int scrambling  # This numbers that of a tile of Sobol points, and is otherwise -1.
    double* along  # [component][node]
    double* across  # [line][component]
    int* indices  # [line][axis]
    vec* values  # [line][register]
    # If there are divisors, which lie in [1, 2), weight times integrand is exp(value) / divisor.
    bint has_divisors
    vec* divisors


# A cell is one register of nodes in a tile.
cdef struct Cell:
    int line, register


# This is a part of the log integrand that is linear in the offset, so is summed over rows once.
cdef struct LinearTerm:
    double intercept
    double[MAX_EFFECTS] slopes
