# The log density is log choose(n, y) + y log p + (n - y) log(1 - p), where n is the number of
# trials and p is the inverse link of eta.

from ..kernels.kernel cimport STEEP_EDGE, USES_EXP, Eta, LogDensity, Row
from ..kernels.loops cimport Task, run_task
from ..math.elementary cimport Taylor
from ..math.simd cimport bits, choose, every_lane, keep, less, magnitude, splat, vec
from ..math.stirling cimport log_choose
from .links cimport (
    cloglog_cdf, log_cloglog_tail, log_logistic, log_of, logistic, mirrored, normal_cdf_on,
    set_in_eta,
)


cdef inline void prepare_binomial(Row* row, LogDensity* constant) noexcept nogil:
    cdef vec failures = row.denominator - row.y
    row.error_gain = row.denominator
    constant.value = keep(less(splat(0.0), row.y * failures), log_choose(row.y, failures))


cdef inline Taylor binomial(Taylor log_p, Taylor log_q, vec successes, vec failures) noexcept nogil:
    return Taylor(
        successes * log_p.value + failures * log_q.value,
        successes * log_p.d1 + failures * log_q.d1,
        successes * log_p.d2 + failures * log_q.d2,
        successes * log_p.d3 + failures * log_q.d3,
    )


cdef inline void binomial_logit(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    set_in_eta(out, log_logistic(eta.value, logistic(eta), row.y, row.denominator - row.y))


cdef inline void binomial_probit(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    # The outcomes are swapped where eta is negative, so that a success is the likelier one.
    cdef bits swapped = less(eta.value, splat(0.0))
    cdef vec size = magnitude(eta.value), y = row.y, failures = row.denominator - y
    log_p = log_of(normal_cdf_on(~every_lane(), size))
    log_q = mirrored(log_of(normal_cdf_on(every_lane(), -size)), splat(-1.0))
    total = binomial(log_p, log_q, choose(swapped, failures, y), choose(swapped, y, failures))
    set_in_eta(out, mirrored(total, choose(swapped, splat(-1.0), splat(1.0))))


cdef inline void binomial_cloglog(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    log_p, log_q = log_of(cloglog_cdf(eta)), log_cloglog_tail(eta)
    set_in_eta(out, binomial(log_p, log_q, row.y, row.denominator - row.y))


cdef inline void run_binomial_logit(Task* task) noexcept nogil:
    run_task(task, prepare_binomial, binomial_logit, USES_EXP, 0)


cdef inline void run_binomial_probit(Task* task) noexcept nogil:
    run_task(task, prepare_binomial, binomial_probit, STEEP_EDGE, 0)


cdef inline void run_binomial_cloglog(Task* task) noexcept nogil:
    run_task(task, prepare_binomial, binomial_cloglog, USES_EXP | STEEP_EDGE, 0)
