# The log density is -((y - eta) / sigma)^2 / 2 - log sigma - log(2 pi) / 2.
# The extra is log sigma.

from ..kernels.kernel cimport ONE_EXTRA, QUADRATIC, Eta, LogDensity, Row
from ..kernels.loops cimport Task, run_task
from ..math.elementary cimport HALF_LOG_TWO_PI, exp_in_range
from ..math.simd cimport reciprocal, splat, vec


cdef struct GaussianRow:
    vec per_sigma


cdef inline void prepare_gaussian(Row* row, LogDensity* constant) noexcept nogil:
    (<GaussianRow*>row.own).per_sigma = reciprocal(exp_in_range(row.extras[0]).value)
    constant.value = -row.extras[0] - HALF_LOG_TWO_PI
    constant.extra[0] = splat(-1.0)


cdef inline void gaussian(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    cdef vec per_sigma = (<const GaussianRow*>row.own).per_sigma
    cdef vec residual = (row.y - eta.value) * per_sigma
    out.value = -0.5 * residual * residual
    out.d1 = residual * per_sigma
    out.d2 = -per_sigma * per_sigma
    out.extra[0] = residual * residual
    out.d1_extra[0] = -2.0 * out.d1
    out.d2_extra[0] = -2.0 * out.d2
    out.extra_extra[0][0] = -2.0 * out.extra[0]


cdef inline void run_gaussian(Task* task) noexcept nogil:
    run_task(task, prepare_gaussian, gaussian, ONE_EXTRA | QUADRATIC, sizeof(GaussianRow))
