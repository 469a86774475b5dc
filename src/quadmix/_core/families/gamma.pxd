# The log density is shape (d - exp(d)) + shape log shape - lgamma(shape) - log y, where
# d = log y - eta. The mean is exp(eta) and the variance mean^2 / shape. The extra is log shape.

from ..kernels.kernel cimport ONE_EXTRA, USES_EXP, Eta, LogDensity, Row
from ..kernels.loops cimport Task, run_task
from ..math.elementary cimport HALF_LOG_TWO_PI, Exponential, exp_in_range, vlog
from ..math.simd cimport vec
from ..math.stirling cimport stirling_error
from .links cimport beyond_cap, capped_exponential


cdef struct GammaRow:
    vec shape, log_y


cdef inline void prepare_gamma(Row* row, LogDensity* constant) noexcept nogil:
    own = <GammaRow*>row.own
    own.shape, own.log_y = exp_in_range(row.extras[0]).value, vlog(row.y)
    row.error_gain = own.shape
    error = stirling_error(own.shape)
    constant.value = 0.5 * row.extras[0] - HALF_LOG_TWO_PI - error.value - own.log_y
    constant.extra[0] = 0.5 - error.d1
    constant.extra_extra[0][0] = -error.d2


cdef inline void gamma(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    own = <const GammaRow*>row.own
    cdef vec d = own.log_y - eta.value
    cdef Exponential ratio  # This is y over the mean.
    if eta.has_exp:
        ratio.value = row.y / eta.exp
        ratio.minus_one = ratio.value - 1.0
        out.value = own.shape * (d - ratio.minus_one)
    else:
        ratio = capped_exponential(d)
        out.value = own.shape * (d - ratio.minus_one * beyond_cap(d))
    out.d1 = own.shape * ratio.minus_one
    out.d3 = own.shape * ratio.value
    out.d2 = -out.d3
    out.extra[0] = out.extra_extra[0][0] = out.value
    out.d1_extra[0], out.d2_extra[0] = out.d1, out.d2


cdef inline void run_gamma(Task* task) noexcept nogil:
    run_task(task, prepare_gamma, gamma, USES_EXP | ONE_EXTRA, sizeof(GammaRow))
