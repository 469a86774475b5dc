# The log density is that of Beta(phi p, phi (1 - p)) at y, where p = expit(eta):
#     lgamma(phi) - lgamma(phi p) - lgamma(phi (1 - p))
#         + (phi p - 1) log y + (phi (1 - p) - 1) log(1 - y).
# The extra is log phi. By Stirling's formula the part with eta is -phi KL + log(p (1 - p)) / 2,
# less two Stirling errors, where KL is the divergence of Bernoulli(p) from Bernoulli(y).

from ..kernels.kernel cimport NOT_LOG_CONCAVE, ONE_EXTRA, Eta, LogDensity, Row
from ..kernels.loops cimport Task, run_task
from ..math.elementary cimport HALF_LOG_TWO_PI, Taylor, exp_in_range, vlog, vlog1p
from ..math.simd cimport at_least, at_most, magnitude, splat, vec
from ..math.stirling cimport stirling_error
from .links cimport logistic_of


cdef struct BetaRow:
    vec phi, log_y, log_complement


cdef inline void prepare_beta(Row* row, LogDensity* constant) noexcept nogil:
    own = <BetaRow*>row.own
    own[0] = BetaRow(exp_in_range(row.extras[0]).value, vlog(row.y), vlog1p(-row.y))
    error = stirling_error(own.phi)
    constant.value = (
        0.5 * row.extras[0] - HALF_LOG_TWO_PI + error.value - own.log_y - own.log_complement
    )
    constant.extra[0] = 0.5 + error.d1
    constant.extra_extra[0][0] = error.d2


cdef inline void beta(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    own = <const BetaRow*>row.own
    # Beyond 500 the log density falls in a straight line.
    cdef vec logit = at_least(at_most(eta.value, splat(500.0)), splat(-500.0))
    odds = logistic_of(logit)
    cdef vec phi = own.phi, p = odds.p, q = odds.q
    cdef vec variance = p * q, skew = q - p, shared = vlog1p(odds.rest)
    cdef vec log_p = logit - odds.linear - shared, log_q = -odds.linear - shared
    cdef vec gap = logit - (own.log_y - own.log_complement)
    cdef Taylor fit = Taylor(  # This is -phi KL.
        -phi * (p * (log_p - own.log_y) + q * (log_q - own.log_complement)),
        -phi * variance * gap,
        -phi * variance * (1.0 + skew * gap),
        -phi * variance * (2.0 * skew + (1.0 - 6.0 * variance) * gap),
    )
    cdef Taylor a = stirling_error(phi * p), b = stirling_error(phi * q)
    cdef vec both = a.d1 + b.d1, contrast = a.d2 * q - b.d2 * p
    out.value = fit.value + 0.5 * (log_p + log_q) - a.value - b.value - magnitude(eta.value - logit)
    out.d1 = fit.d1 + 0.5 * skew - (a.d1 * q - b.d1 * p)
    out.d2 = fit.d2 + variance * (both - 1.0) - (a.d2 * q * q + b.d2 * p * p)
    out.d3 = (
        fit.d3 + variance * (skew * (both - 1.0) + 3.0 * contrast)
        - (a.d3 * q * q * q - b.d3 * p * p * p)
    )
    out.extra[0] = fit.value - both
    out.d1_extra[0] = fit.d1 - contrast
    out.d2_extra[0] = fit.d2 + variance * (a.d2 + b.d2) - (a.d3 * q * q + b.d3 * p * p)
    out.extra_extra[0][0] = fit.value - (a.d2 + b.d2)


cdef inline void run_beta(Task* task) noexcept nogil:
    run_task(task, prepare_beta, beta, ONE_EXTRA | NOT_LOG_CONCAVE, sizeof(BetaRow))
