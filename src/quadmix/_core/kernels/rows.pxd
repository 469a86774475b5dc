# These are the rows of one outcome, and the tasks that the engine asks its family to do on them.

from libc.stdint cimport int64_t

from ..math.limits cimport MAX_EFFECTS
from ..math.simd cimport keep, less, splat, vec
from ..rules.tile cimport Cell, LinearTerm, Tile
from .kernel cimport MAX_EXTRAS, MAX_OWN_VALUES, Table

cdef enum:
    PREDICTORS = 3  # These are eta and the extras.
    PREDICTOR_PAIRS = 6
    SLICE_ROWS = 32  # A kernel runs over a tile for at most this many rows at a time.

ctypedef double* ByRow  # This is a padded array with an entry for each loaded row.
ctypedef void (*TaskRunner)(Task* task) noexcept nogil


# A block is an outcome's data, which all threads share. RowBlock in records.py explains its arrays.
cdef struct Block:
    TaskRunner run
    int traits, own_values
    const double* response
    const double* denominators
    const double* weights
    const double* design
    Py_ssize_t stride  # The design columns are this far apart.
    const int64_t* row_offsets
    int[PREDICTORS + 1] column_offsets
    int first_column  # This is the block's position among the design columns of all blocks.
    Py_ssize_t largest_cluster


# This is a thread's working copy of a block's rows, for one batch of clusters.
cdef struct Rows:
    const Block* block
    Py_ssize_t origin, count  # These rows of the block are loaded.
    Py_ssize_t stride  # The arrays have this capacity.
    const double* design  # This points to the first of them, in the first column.
    Py_ssize_t design_stride
    # These come from the data and the coefficients. A row has eta = fixed_eta + slopes . u.
    ByRow y, denominator, fixed_eta
    ByRow[MAX_EXTRAS] extras
    ByRow[MAX_EFFECTS] slopes
    bint equal_slopes  # All rows have the same slope on u[0], as with a random intercept.
    # These come from the family's `prepare`.
    Table table
    ByRow[MAX_OWN_VALUES] own
    ByRow error_gain, linear_intercept, per_scale, best_eta, constant
    ByRow[MAX_EXTRAS] constant_extra
    ByRow[MAX_EXTRAS][MAX_EXTRAS] constant_extra_extra
    # These come from the kernel at `eta`, which is taken at a trial point or at the mode.
    ByRow eta, value, d1, d2, d3
    ByRow[MAX_EXTRAS] d1_extra, d2_extra, extra
    ByRow[MAX_EXTRAS][MAX_EXTRAS] extra_extra
    # These serve the derivatives and the working model. The first two hold several arrays each.
    ByRow[PREDICTOR_PAIRS] moments
    ByRow[PREDICTORS] adjoints
    ByRow scratch
    ByRow spread, outer_d1, outer_d2  # These serve to average d1 and d2 over eta.
    # These describe the selected cluster, about its mode.
    Py_ssize_t begin, end
    double largest_eta  # This is infinite if exp(eta) must not be formed as a product.
    double[MAX_EFFECTS] axis_slopes  # This is the largest slope of eta on each axis of the grid.
    LinearTerm linear_term
    # These describe how the current grid is evaluated.
    bint has_exp
    int slice_rows


# This is eta for a slice of rows over a tile, as a part across the lines plus a part along them.
cdef struct SliceEta:
    double* across  # [line][row]
    double* across_exp
    vec* along  # [register][row * row_step]
    vec* along_exp
    int row_step  # This is 0 when the rows share the part along the lines, and otherwise 1.


cdef enum TaskKind:
    DESCRIBE  # Report the family's traits, and how many values it saves.
    PREPARE
    ROW_VALUES  # Store each row's value, d1 and d2 at its `eta`.
    ROW_DERIVATIVES  # Store those, and also d3 and the derivatives of d1 and d2 in the extras.
    ROW_SCORES  # Store those, and also the derivatives in the extras alone, with the constant's.
    TILE_VALUES  # Add the log densities of a slice of rows to a tile.
    TILE_DERIVATIVES  # Store the derivatives of a slice of rows at some cells of a tile.


# A task is one call to a family. Only the fields that its kind needs are set.
cdef struct Task:
    TaskKind kind
    int traits, own_values
    Rows* rows
    Py_ssize_t begin, end
    const SliceEta* slice_eta
    Tile* tile
    const Cell* cells
    int cell_count
    vec* first_derivatives  # [predictor][cell][row]
    vec* second_derivatives  # [pair of predictors][cell][row]


cdef inline int pair_index(int predictor, int other) noexcept nogil:
    """Number the pairs of predictors with predictor <= other."""
    return other * (other + 1) // 2 + predictor


cdef inline const double* row_weights(const Rows* rows) noexcept nogil:
    return rows.block.weights + rows.origin


cdef inline vec weighted(vec value, vec weight) noexcept nogil:
    """A row of weight 0 counts for nothing, even where its value has overflowed."""
    return keep(less(splat(0.0), weight), value * weight)
