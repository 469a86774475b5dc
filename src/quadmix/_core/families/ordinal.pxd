# The log density is log(F(upper - eta) - F(lower - eta)), where F is the inverse link. The extras
# are the row's upper and lower thresholds. An end category has a huge one for its infinite one.

from ..kernels.kernel cimport STEEP_EDGE, TWO_EXTRAS, Eta, LogDensity, Row, prepare_nothing
from ..kernels.loops cimport Task, run_task
from ..math.elementary cimport Taylor, exponential, log_near
from ..math.simd cimport at_most, bits, choose, less, splat, vec
from .links cimport log_logistic_cdf, log_normal_cdf

ctypedef Taylor (*LogCdf)(vec x) noexcept nogil


cdef inline void ordinal(const Row* row, vec eta, LogCdf log_cdf, LogDensity* out) noexcept nogil:
    # F is symmetric, so the difference can be taken in its left tail, where it keeps its digits.
    cdef vec upper = row.extras[0], lower = row.extras[1]
    cdef bits flipped = less(2.0 * eta, upper + lower)
    cdef vec sign = choose(flipped, splat(-1.0), splat(1.0))
    high = log_cdf(choose(flipped, eta - lower, upper - eta))
    low = log_cdf(choose(flipped, eta - upper, lower - eta))

    # The value is log F(high) + m(gap), where m = log(1 - exp) and gap = log F(low) - log F(high).
    # A digit after m or gap is the order of a derivative.
    ratio = exponential(at_most(low.value - high.value, splat(-1e-50)))
    cdef vec m1 = ratio.value / ratio.minus_one
    cdef vec m2 = m1 * (1.0 - m1)
    cdef vec m3 = m2 * (1.0 - 2.0 * m1)
    cdef vec gap1 = low.d1 - high.d1, gap2 = low.d2 - high.d2
    cdef vec common = m3 * gap1 * gap1 + m2 * gap2

    # These are derivatives in the two arguments of F: of the value, and then of d2.
    cdef vec by_high = (1.0 - m1) * high.d1, by_low = m1 * low.d1
    cdef vec high_high = (1.0 - m1) * high.d2 + m2 * high.d1 * high.d1
    cdef vec low_low = m1 * low.d2 + m2 * low.d1 * low.d1
    cdef vec high_low = -m2 * high.d1 * low.d1
    cdef vec d2_high = (1.0 - m1) * high.d3 - common * high.d1 - 2.0 * m2 * gap1 * high.d2
    cdef vec d2_low = m1 * low.d3 + common * low.d1 + 2.0 * m2 * gap1 * low.d2

    out.value = high.value + log_near(-ratio.minus_one, -ratio.value)
    out.d1 = -sign * (high.d1 + m1 * gap1)
    out.d2 = high.d2 + m1 * gap2 + m2 * gap1 * gap1
    out.d3 = -sign * (d2_high + d2_low)
    out.extra[0] = sign * choose(flipped, by_low, by_high)
    out.extra[1] = sign * choose(flipped, by_high, by_low)
    out.extra_extra[0][0] = choose(flipped, low_low, high_high)
    out.extra_extra[0][1] = high_low
    out.extra_extra[1][1] = choose(flipped, high_high, low_low)
    out.d1_extra[0] = -out.extra_extra[0][0] - high_low
    out.d1_extra[1] = -out.extra_extra[1][1] - high_low
    out.d2_extra[0] = sign * choose(flipped, d2_low, d2_high)
    out.d2_extra[1] = sign * choose(flipped, d2_high, d2_low)


cdef inline void ordinal_logit(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    ordinal(row, eta.value, log_logistic_cdf, out)


cdef inline void ordinal_probit(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    ordinal(row, eta.value, log_normal_cdf, out)


cdef inline void run_ordinal_logit(Task* task) noexcept nogil:
    run_task(task, prepare_nothing, ordinal_logit, TWO_EXTRAS, 0)


cdef inline void run_ordinal_probit(Task* task) noexcept nogil:
    run_task(task, prepare_nothing, ordinal_probit, TWO_EXTRAS | STEEP_EDGE, 0)
