# These limits fix the sizes of the engine's arrays.

cdef enum:
    MAX_EFFECTS = 24  # A rule has at most this many dimensions.
    MAX_SQUARE = 576  # This is MAX_EFFECTS squared.
    MAX_AXIS_NODES = 16384
    MAX_GRID_NODES = 268435456  # This is 2^28, which admits order 25 with six effects.
    MAX_AUTOMATIC_ORDER = 64  # The automatic rule tries no higher Gauss-Hermite order.
