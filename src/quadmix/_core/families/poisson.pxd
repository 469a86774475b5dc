# The log density is y eta - exp(eta) - log y!. With d = eta - log y this is y (d - expm1(d)) plus
# a small constant, a form in which nothing large cancels.

from ..kernels.kernel cimport LINEAR_TERM, USES_EXP, Eta, LogDensity, Row
from ..kernels.loops cimport Task, run_task
from ..math.elementary cimport HALF_LOG_TWO_PI, vlog
from ..math.simd cimport at_least, choose, keep, less, splat, vec
from ..math.stirling cimport stirling_error
from .links cimport beyond_cap, capped_exponential


cdef struct PoissonRow:
    vec count, log_count  # This is y, or 1 in place of 0.


cdef inline void prepare_poisson(Row* row, LogDensity* constant) noexcept nogil:
    own = <PoissonRow*>row.own
    own.count = row.error_gain = at_least(row.y, splat(1.0))
    own.log_count = vlog(own.count)
    row.linear_intercept = row.y - row.y * own.log_count
    constant.value = keep(
        less(splat(0.0), row.y),
        -0.5 * own.log_count - HALF_LOG_TWO_PI - stirling_error(own.count).value,
    )


cdef inline void poisson(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    own = <const PoissonRow*>row.own
    cdef vec d = eta.value - own.log_count
    if eta.has_exp:
        out.value = out.d2 = -eta.exp
        out.d1 = row.y - eta.exp
    else:
        ratio = capped_exponential(d)
        out.d2 = -own.count * ratio.value
        out.d1 = choose(less(splat(0.0), row.y), -row.y * ratio.minus_one, out.d2)
        out.value = row.y * d + out.d1 * beyond_cap(d)
    out.d3 = out.d2


cdef inline void run_poisson(Task* task) noexcept nogil:
    run_task(task, prepare_poisson, poisson, USES_EXP | LINEAR_TERM, sizeof(PoissonRow))
