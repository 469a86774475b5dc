# The engine. Each engine_*.pyx compiles this one source for a different instruction set.

cimport cython
from libc.math cimport (
    INFINITY, M_PI, NAN, ceil, cos, exp, fabs, floor, hypot, log, log1p, log10, sin, sqrt,
)
from libc.stdint cimport int8_t, int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset
from libc.time cimport CLOCKS_PER_SEC, clock, clock_t

cdef extern from "Python.h":
    int check_signals "PyErr_CheckSignals"() noexcept

cdef enum:
    MAX_EFFECTS = 16
    MAX_SQUARE = 256  # MAX_EFFECTS squared
    MAX_AXIS_NODES = 16384
    MAX_GRID_NODES = 268435456  # 2^28, which admits order 25 with six effects

# Arithmetic
include "simd.pxi"
include "polynomials.pxi"
include "vector_math.pxi"
include "triangles.pxi"
include "products.pxi"
include "memory.pxi"
include "buffers.pxi"

# Integration of any integrand, as step functions
include "modes.pxi"
include "grids.pxi"
include "sums.pxi"
include "probes.pxi"
include "scans.pxi"
include "rules.pxi"
include "trapezoids.pxi"
include "ladder.pxi"
include "choice.pxi"
include "schemes.pxi"
include "stencils.pxi"
include "factors.pxi"

# The likelihood of clustered rows
include "rows.pxi"
include "kernels.pxi"
include "families/dispatch.pxi"
include "strips.pxi"
include "workers.pxi"
include "peaks.pxi"
include "moments.pxi"
include "recentring.pxi"
include "motion.pxi"
include "expansions.pxi"
include "queries.pxi"
include "clusters.pxi"
include "jobs.pxi"

globals().update(
    MAX_EFFECTS=MAX_EFFECTS, MAX_GRID_NODES=MAX_GRID_NODES, MAX_AUTOMATIC_ORDER=HIGHEST_RUNG
)
