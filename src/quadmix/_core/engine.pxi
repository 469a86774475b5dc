# This lists the layers of the engine. Each engine_*.pyx compiles it for one instruction set.
#
# A layer uses only those before it, which .ci/check_layers.py enforces. A .pxd file cimports what
# it needs. A .pxi file holds code that must not be inlined, and sees what comes before it here.

cimport cython
from libc.math cimport (
    INFINITY, M_PI, NAN, ceil, cos, exp, fabs, floor, log, log1p, log10, sin, sqrt,
)
from libc.stdint cimport int8_t, int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset
from libc.time cimport CLOCKS_PER_SEC, clock, clock_t

# Layer: math
from .math.cholesky cimport (
    cholesky, givens_update, inner_product, invert, log_determinant, multiply, multiply_transposed,
    set_diagonal, solve, squared_norm,
)
from .math.elementary cimport (
    EPSILON, HALF_LOG_TWO_PI, ROOT_HALF, Taylor, exp_in_range, exponential, log_near, normal_hazard,
    vexp, vlog, vlog1p,
)
from .math.limits cimport (
    MAX_AUTOMATIC_ORDER, MAX_AXIS_NODES, MAX_EFFECTS, MAX_GRID_NODES, MAX_SQUARE,
)
from .math.memory cimport Arena, allocate, copy, fill, reserve, reserve_doubles
from .math.simd cimport (
    LANE_NUMBERS, LANES, MAX_LANES, at_least, at_most, bits, choose, dot, first_lanes, keep,
    lane_max, lane_sum, larger, less, load, magnitude, reciprocal, registers_for, smaller, splat,
    square_root, store, sum_of, vec,
)
from .math.stirling cimport stirling_error
include "math/gemm.pxi"

# Layer: gaussian
include "gaussian/reflections.pxi"
include "gaussian/whitening.pxi"

# Layer: rules
from .rules.tile cimport LINE_NODES, TILE_LINES, TILE_NODES, Cell, LinearTerm, Tile
include "rules/newton.pxi"
include "rules/sobol.pxi"
include "rules/grids.pxi"
include "rules/sums.pxi"
include "rules/multimodality.pxi"
include "rules/state.pxi"
include "rules/scan.pxi"
include "rules/trapezoid.pxi"
include "rules/gauss_hermite.pxi"
include "rules/extrapolation.pxi"
include "rules/sampling.pxi"
include "rules/selection.pxi"
include "rules/finite_differences.pxi"

# Layer: kernels
from .kernels.kernel cimport (
    HAS_DIVISOR, HEAVY_TAILS, LINEAR_TERM, MAX_OWN_VALUES, NOT_LOG_CONCAVE, OWN_SCALE, QUADRATIC,
    STEEP_EDGE, USES_EXP, extras_of,
)
from .kernels.rows cimport (
    DESCRIBE, PREDICTOR_PAIRS, PREDICTORS, PREPARE, ROW_DERIVATIVES, ROW_SCORES, ROW_VALUES,
    SLICE_ROWS, TILE_DERIVATIVES, TILE_VALUES, Block, ByRow, Rows, SliceEta, Task, TaskKind,
    TaskRunner, pair_index, row_weights, weighted,
)
include "kernels/registry.pxi"

# Layer: glmm
include "glmm/interrupts.pxi"
include "glmm/batch.pxi"
include "glmm/slices.pxi"
include "glmm/integrand.pxi"
include "glmm/modes.pxi"
include "glmm/further_modes.pxi"
include "glmm/centring.pxi"
include "glmm/moments.pxi"
include "glmm/active_columns.pxi"
include "glmm/recentring.pxi"
include "glmm/adaptive_gradient.pxi"
include "glmm/working_model.pxi"
include "glmm/queries.pxi"
include "glmm/worker.pxi"
include "glmm/placement.pxi"
include "glmm/cluster_moments.pxi"
include "glmm/clusters.pxi"
include "glmm/nested_centres.pxi"
include "glmm/nested_sums.pxi"
include "glmm/nested_moments.pxi"
include "glmm/nested.pxi"

# Layer: crossed
include "crossed/elimination.pxi"
include "crossed/sites.pxi"
include "crossed/draws.pxi"
include "crossed/scores.pxi"
include "crossed/conditional.pxi"

# Layer: bindings
from .bindings.buffers cimport Array, array_of, doubles_of, row_of
include "bindings/scheme.pxi"
include "bindings/integral_batch.pxi"
include "bindings/cluster_integration.pxi"
include "bindings/gaussian_rows.pxi"
include "bindings/crossed_rows.pxi"
include "bindings/conditional_integration.pxi"
include "bindings/special_functions.pxi"
globals().update(
    MAX_EFFECTS=MAX_EFFECTS, MAX_GRID_NODES=MAX_GRID_NODES, MAX_AUTOMATIC_ORDER=MAX_AUTOMATIC_ORDER,
    BLOCK_POINTS=BLOCK_POINTS, BLOCK_BITS=BLOCK_BITS, MAX_SCRAMBLINGS=MAX_SCRAMBLINGS,
    MAX_SITE_NODES=MAX_SITE_NODES, SOBOL_DRAWS=SOBOL_DRAWS,
)

# Layer: families
include "families/dispatch.pxi"
