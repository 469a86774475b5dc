# The log density is y log p + (1 - y) log(1 - p), where p is the inverse link of eta.

from ..kernels.kernel cimport (
    HAS_DIVISOR, LINEAR_TERM, STEEP_EDGE, USES_EXP, Eta, LogDensity, Row, prepare_nothing,
    set_any_divisor,
)
from ..kernels.loops cimport Task, run_task
from ..math.simd cimport first_lane, vec
from .binomial cimport binomial_cloglog
from .links cimport cloglog_cdf, log_cloglog_tail, logistic, mirrored, normal_cdf, set_in_eta


cdef inline void bernoulli_logit(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    odds = logistic(eta)
    if not eta.has_exp:
        out.value = row.y * eta.value - odds.linear
    out.divisor = odds.rest + 1.0
    out.d1 = row.y - odds.p
    out.d2 = -odds.p * odds.q
    out.d3 = out.d2 * (odds.q - odds.p)


cdef inline void bernoulli_probit(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    cdef vec sign = 2.0 * row.y - 1.0
    cdf = normal_cdf(sign * eta.value)
    set_in_eta(out, mirrored(cdf.log, sign))
    out.divisor = cdf.per_rest


cdef inline void bernoulli_cloglog(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    if not row.single:
        binomial_cloglog(row, eta, out)
    elif first_lane(row.y) == 0.0:
        set_in_eta(out, log_cloglog_tail(eta))
    else:
        cdf = cloglog_cdf(eta)
        set_in_eta(out, cdf.log)
        set_any_divisor(out, cdf.per_rest)


cdef inline void run_bernoulli_logit(Task* task) noexcept nogil:
    run_task(task, prepare_nothing, bernoulli_logit, USES_EXP | HAS_DIVISOR | LINEAR_TERM, 0)


cdef inline void run_bernoulli_probit(Task* task) noexcept nogil:
    run_task(task, prepare_nothing, bernoulli_probit, HAS_DIVISOR | STEEP_EDGE, 0)


cdef inline void run_bernoulli_cloglog(Task* task) noexcept nogil:
    run_task(task, prepare_nothing, bernoulli_cloglog, USES_EXP | HAS_DIVISOR | STEEP_EDGE, 0)
