# The log density is log choose(n, y) + y log p + (n - y) log(1 - p), where n is the number of
# trials and p is the inverse link of eta.

from ..kernels.kernel cimport STEEP_EDGE, USES_EXP, Eta, LogDensity, Row
from ..kernels.loops cimport Task, run_task
from ..math.elementary cimport Taylor, exponential, log_near
from ..math.simd cimport at_least, at_most, keep, less, splat, vec
from ..math.stirling cimport log_choose
from .links cimport beyond_cap, exp_of, log_logistic, log_normal_cdf, logistic, mirrored, set_in_eta


cdef inline void prepare_binomial(Row* row, LogDensity* constant) noexcept nogil:
    cdef vec failures = row.denominator - row.y
    row.error_gain = row.denominator
    constant.value = keep(less(splat(0.0), row.y * failures), log_choose(row.y, failures))


cdef inline void binomial(
    const Row* row, Taylor log_p, Taylor log_q, LogDensity* out
) noexcept nogil:
    cdef vec failures = row.denominator - row.y
    out.value = row.y * log_p.value + failures * log_q.value
    out.d1 = row.y * log_p.d1 + failures * log_q.d1
    out.d2 = row.y * log_p.d2 + failures * log_q.d2
    out.d3 = row.y * log_p.d3 + failures * log_q.d3


cdef inline void binomial_logit(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    set_in_eta(out, log_logistic(eta.value, logistic(eta), row.y, row.denominator - row.y))


cdef inline void binomial_probit(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    log_q = mirrored(log_normal_cdf(-eta.value), splat(-1.0))
    binomial(row, log_normal_cdf(eta.value), log_q, out)


cdef inline void binomial_cloglog(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    cdef vec rate = exp_of(eta)
    cdef Taylor log_p, log_q = Taylor(-rate * beyond_cap(eta.value), -rate, -rate, -rate)
    # Below eta = -40, log p equals eta to within rounding.
    cdef vec floored = at_least(rate, splat(4.248354255291589e-18))
    survival = exponential(-floored)
    cdef vec p = -survival.minus_one
    log_p.value = log_near(p, -survival.value) + at_most(eta.value + 40.0, splat(0.0))
    log_p.d1 = floored * survival.value / p
    log_p.d2 = log_p.d1 * (1.0 - floored - log_p.d1)
    log_p.d3 = log_p.d2 * (1.0 - floored - log_p.d1) - log_p.d1 * (floored + log_p.d2)
    binomial(row, log_p, log_q, out)


cdef inline void run_binomial_logit(Task* task) noexcept nogil:
    run_task(task, prepare_binomial, binomial_logit, USES_EXP, 0)


cdef inline void run_binomial_probit(Task* task) noexcept nogil:
    run_task(task, prepare_binomial, binomial_probit, STEEP_EDGE, 0)


cdef inline void run_binomial_cloglog(Task* task) noexcept nogil:
    run_task(task, prepare_binomial, binomial_cloglog, USES_EXP | STEEP_EDGE, 0)
