"""This module sets the sizes past which a request is refused. docs/limits.md lists them."""

from ._core import engine

MAX_ORDER = 10_000
MAX_EFFECTS = 64
MAX_DIRECTIONS = engine.MAX_EFFECTS  # A rule has at most this many dimensions.
MAX_GRID_NODES = engine.MAX_GRID_NODES  # This is for one integral, whose grid is not stored.
MAX_LINKED_EFFECTS = 20_000  # The effects outside the largest grouping share a dense matrix.
MAX_PASS_WORK = 2e12  # This bounds the rows times the nodes, in one step of a fit.
MAX_STORED_ENTRIES = 2**27  # This bounds the nodes times the dimensions of a tensor_grid.
MAX_CATEGORIES = 200
MAX_PARAMETERS = 2_000
MAX_FILE_BYTES = 2**27  # A saved fit of this size has room for the covariance of MAX_PARAMETERS.
