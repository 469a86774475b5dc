"""The sizes past which a request is refused. docs/limits.md lists them for users."""

from ._core import engine

MAX_ORDER = 10_000
MAX_EFFECTS = engine.LIMITS["effects"]
MAX_AUTOMATIC_EFFECTS = 8  # beyond this only orders too low to prove anything fit in a grid
MAX_GRID_NODES = engine.LIMITS["grid nodes"]  # for one integral; such grids are never stored
MAX_STORED_ENTRIES = 2**27  # nodes times dimensions of a tensor_grid
MAX_CATEGORIES = 200
MAX_PARAMETERS = 2_000
MAX_FILE_BYTES = 2**27  # of a saved fit, which has room for the covariance of that many
