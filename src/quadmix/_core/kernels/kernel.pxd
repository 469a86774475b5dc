# A family gives the engine the log density of a row, as two inline functions and some traits.
#
# `prepare` runs once for each row. It gives the part of the log density that is free of eta, and
# saves whatever the kernel should not compute again. The kernel runs at every node. It gives the
# rest, with all its derivatives. Each loop in loops.pxd is compiled for each family, and drops
# whatever it does not read, so a derivative costs nothing where it is not wanted.
#
# Unless the family is log-concave, the kernel's value must never be positive, because the search
# for further modes takes the prior as a bound on the integrand.

from ..math.elementary cimport split_off_log
from ..math.interpolation cimport Interpolant
from ..math.simd cimport vec

cdef enum:
    MAX_EXTRAS = 2  # Besides eta a family may have this many predictors, such as a log dispersion.
    MAX_OWN_VALUES = 16

# A family's traits are all that the rest of the engine knows of it.
cdef enum Trait:
    ONE_EXTRA = 1
    TWO_EXTRAS = 2
    USES_EXP = 4  # The kernel can use an exp(eta) that the engine forms cheaply on a grid.
    LINEAR_TERM = 8  # Given exp(eta), the kernel leaves y eta + linear_intercept out of its value.
    HAS_DIVISOR = 16  # The kernel sets a divisor, so that many rows share one logarithm.
    QUADRATIC = 32  # The log density is quadratic in eta, so one node integrates it exactly.
    NOT_LOG_CONCAVE = 64  # The posterior may have several modes.
    STEEP_EDGE = 128  # Many rows together make an edge in the integrand sharper than one row's.
    OWN_SCALE = 256  # The log density changes over some distance other than one unit of eta.
    HEAVY_TAILS = 512  # An outlying row can make a mode of its own. This needs NOT_LOG_CONCAVE too.


# A family may fill this once for each batch, to serve all the rows that have the same extra.
cdef struct Table:
    double extra  # This is NaN if the table serves no row.
    double constant  # This is for the family's own use.
    Interpolant function


# This is a row as its family sees it. The lanes are several rows, or copies of one.
cdef struct Row:
    bint single  # The lanes are copies of one row, so a kernel may branch on its values.
    const Table* table
    vec y
    vec denominator  # This is the number of trials or the exposure, and 1 if none was given.
    vec[MAX_EXTRAS] extras
    # A family that saves values declares a struct of vecs, and casts this storage to it.
    # `prepare` fills the struct, and the kernel reads it. families/gamma.pxd is a short example.
    vec[MAX_OWN_VALUES] own
    # `prepare` may set the following for the engine.
    vec error_gain  # The log density multiplies a relative error in exp(eta) by about this.
    vec linear_intercept  # LINEAR_TERM needs this.
    vec per_scale  # OWN_SCALE needs this, the reciprocal of that distance.
    vec best_eta  # HEAVY_TAILS needs this, at which the row's density is highest.


# This is the linear predictor. Its exponential may be read only if `has_exp`.
cdef struct Eta:
    vec value, exp
    bint has_exp


# This is a part of a row's log density, with its derivatives. All start at zero, and the divisor
# at 1. From `prepare` only the value and the derivatives in the extras alone are read.
cdef struct LogDensity:
    vec value, divisor  # The log density is value - log(divisor).
    vec d1, d2, d3  # These are its derivatives in eta.
    vec[MAX_EXTRAS] extra  # This is its derivative in each extra.
    vec[MAX_EXTRAS] d1_extra, d2_extra  # These are the derivatives of d1 and d2 in each extra.
    vec[MAX_EXTRAS][MAX_EXTRAS] extra_extra  # This is the upper triangle of second derivatives.


ctypedef void (*Prepare)(Row* row, LogDensity* constant) noexcept nogil
ctypedef void (*Kernel)(const Row* row, Eta eta, LogDensity* out) noexcept nogil


cdef inline int extras_of(int traits) noexcept nogil:
    return traits & (ONE_EXTRA | TWO_EXTRAS)


cdef inline void set_any_divisor(LogDensity* out, vec divisor) noexcept nogil:
    """Set a divisor of any size, once the value is set.

    One that is set directly must be within a factor of 1e9 of 1, or given exp(eta), within a factor
    of 2 + 2 cosh(eta), so that the product over a slice of rows stays finite.
    """
    out.value -= split_off_log(&divisor)
    out.divisor = divisor


cdef inline void prepare_nothing(Row* row, LogDensity* constant) noexcept nogil:
    pass
