# The log density is lgamma(y + theta) - lgamma(theta) - log y! + y log p + theta log(1 - p), where
# p = expit(eta - log theta). The variance is mean + mean^2 / theta. The extra is log theta.

from ..kernels.kernel cimport ONE_EXTRA, USES_EXP, Eta, LogDensity, Row
from ..kernels.loops cimport Task, run_task
from ..math.elementary cimport exp_in_range, vlog1p
from ..math.simd cimport keep, less, reciprocal, splat, vec
from ..math.stirling cimport log_choose, stirling_error
from .links cimport log_logistic, log_q, logistic, set_in_eta


cdef struct NegativeBinomialRow:
    vec theta, per_theta


cdef inline void prepare_negative_binomial(Row* row, LogDensity* constant) noexcept nogil:
    cdef vec theta = exp_in_range(row.extras[0]).value, total = row.y + theta
    (<NegativeBinomialRow*>row.own)[0] = NegativeBinomialRow(theta, reciprocal(theta))
    row.error_gain = row.y
    cdef vec share = theta / total, rest = row.y / total, growth = vlog1p(row.y * reciprocal(theta))
    of_total, of_theta = stirling_error(total), stirling_error(theta)
    constant.value = keep(less(splat(0.0), row.y), log_choose(row.y, theta) - growth)
    constant.extra[0] = theta * growth + 0.5 * rest + share * of_total.d1 - of_theta.d1
    constant.extra_extra[0][0] = (
        theta * (growth - rest) - 0.5 * rest * share
        + share * (rest * of_total.d1 + share * of_total.d2) - of_theta.d2
    )


cdef inline void negative_binomial(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    own = <const NegativeBinomialRow*>row.own
    cdef vec theta = own.theta, logit = eta.value - row.extras[0]
    odds = logistic(Eta(logit, eta.exp * own.per_theta, eta.has_exp))
    set_in_eta(out, log_logistic(logit, odds, row.y, theta))
    out.extra[0] = theta * log_q(odds) - out.d1
    out.d1_extra[0] = -out.d2 - theta * odds.p
    out.d2_extra[0] = -out.d3 - theta * odds.p * odds.q
    out.extra_extra[0][0] = theta * (log_q(odds) + odds.p) - out.d1_extra[0]


cdef inline void run_negative_binomial(Task* task) noexcept nogil:
    cdef size_t own_size = sizeof(NegativeBinomialRow)
    run_task(task, prepare_negative_binomial, negative_binomial, USES_EXP | ONE_EXTRA, own_size)
