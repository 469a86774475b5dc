# The log density is log(F(upper - eta) - F(lower - eta)), where F is the inverse link. The extras
# are the row's upper and lower thresholds. An end category has a huge one for its infinite one.

from ..kernels.kernel cimport (
    HAS_DIVISOR, STEEP_EDGE, TWO_EXTRAS, USES_EXP, Eta, LogDensity, Row, prepare_nothing,
    set_any_divisor,
)
from ..kernels.loops cimport Task, run_task
from ..math.elementary cimport exponential, log_near, vexp
from ..math.simd cimport (
    at_least, at_most, bits, choose, every_lane, first_lane, less, reciprocal, splat, vec,
)
from .links cimport Logistic, logistic_of, mirrored, normal_cdf, normal_cdf_on, set_in_eta

cdef extern from *:
    const double INFINITE_THRESHOLD "1e49"  # This is just below FAR in families/base.py.


# With the logit link the probability is F(upper - eta) F(eta - lower) (1 - exp(lower - upper)).
# Each threshold's exponential is kept as a ratio of two numbers of at most 1, so none can overflow.
cdef struct OrdinalRow:
    vec upper_top, upper_bottom, lower_top, lower_bottom
    vec log_scale  # This is the log of upper_top times lower_bottom.


cdef inline void prepare_ordinal_logit(Row* row, LogDensity* constant) noexcept nogil:
    cdef vec upper = row.extras[0], lower = row.extras[1], zero = splat(0.0)
    cdef vec log_top = at_most(upper, zero), log_bottom = at_most(-lower, zero)
    (<OrdinalRow*>row.own)[0] = OrdinalRow(
        vexp(log_top), vexp(log_top - upper), vexp(log_bottom + lower), vexp(log_bottom),
        log_top + log_bottom,
    )
    ratio = exponential(at_most(lower - upper, splat(-1e-50)))
    cdef vec slope = -ratio.value / ratio.minus_one, curvature = slope * (slope + 1.0)
    constant.value = log_near(-ratio.minus_one, -ratio.value)
    constant.extra[0], constant.extra[1] = slope, -slope
    constant.extra_extra[0][0] = constant.extra_extra[1][1] = -curvature
    constant.extra_extra[0][1] = curvature


cdef inline Logistic logistic_of_odds(vec top, vec bottom) noexcept nogil:
    """Only p and q are set."""
    cdef vec share = reciprocal(top + bottom)
    return Logistic(splat(0.0), splat(0.0), top * share, bottom * share)


cdef inline void ordinal_logit(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    own = <const OrdinalRow*>row.own
    cdef Logistic above, below  # Their p are the probabilities of a higher and a lower category.
    cdef vec rising = eta.exp * own.upper_bottom, falling = own.lower_top / eta.exp
    if eta.has_exp:
        above = logistic_of_odds(rising, own.upper_top)
        below = logistic_of_odds(own.lower_top, eta.exp * own.lower_bottom)
        out.value = own.log_scale
        out.divisor = (own.upper_top + rising) * (own.lower_bottom + falling)
    else:
        above = logistic_of(eta.value - row.extras[0])
        below = logistic_of(row.extras[1] - eta.value)
        out.value = -above.linear - below.linear
        out.divisor = (above.rest + 1.0) * (below.rest + 1.0)
    out.extra[0], out.extra[1] = above.p, -below.p
    out.d1_extra[0], out.d1_extra[1] = above.p * above.q, below.p * below.q
    out.d2_extra[0] = out.d1_extra[0] * (above.q - above.p)
    out.d2_extra[1] = out.d1_extra[1] * (below.p - below.q)
    out.extra_extra[0][0], out.extra_extra[1][1] = -out.d1_extra[0], -out.d1_extra[1]
    out.d1 = below.p - above.p
    out.d2 = -out.d1_extra[0] - out.d1_extra[1]
    out.d3 = -out.d2_extra[0] - out.d2_extra[1]


cdef inline void end_category(const Row* row, vec eta, int k, LogDensity* out) noexcept nogil:
    """This is the probit kernel for a row whose only finite threshold is the k-th extra."""
    cdef vec sign = splat(1.0 if k else -1.0)
    cdf = normal_cdf(sign * (eta - row.extras[k]))
    set_in_eta(out, mirrored(cdf.log, sign))
    out.divisor = cdf.per_rest
    out.extra[k], out.d1_extra[k], out.d2_extra[k] = -out.d1, -out.d2, -out.d3
    out.extra_extra[k][k] = out.d2


cdef inline void any_category(const Row* row, vec eta, LogDensity* out) noexcept nogil:
    # F is symmetric, so the difference can be taken in its left tail, where it keeps its digits.
    cdef vec upper = row.extras[0], lower = row.extras[1]
    cdef bits flipped = less(2.0 * eta, upper + lower)
    cdef vec sign = choose(flipped, splat(-1.0), splat(1.0))
    high_cdf = normal_cdf(at_most(upper - eta, eta - lower))
    low_cdf = normal_cdf_on(every_lane(), at_most(lower - eta, eta - upper))
    high, low = high_cdf.log, low_cdf.log
    cdef vec removed = low_cdf.rest * vexp(at_most(low.value - high.value, splat(0.0)))
    cdef vec per_rest = reciprocal(at_least(high_cdf.rest - removed, 1e-50 * high_cdf.rest))

    # The value is log F(high) + m(gap), where m = log(1 - exp) and gap = log F(low) - log F(high).
    # A digit after m or gap is the order of a derivative.
    cdef vec m1 = -removed * per_rest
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

    out.value = high.value
    set_any_divisor(out, per_rest)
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


cdef inline void ordinal_probit(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    if row.single and first_lane(row.extras[1]) < -INFINITE_THRESHOLD:
        end_category(row, eta.value, 0, out)
    elif row.single and first_lane(row.extras[0]) > INFINITE_THRESHOLD:
        end_category(row, eta.value, 1, out)
    else:
        any_category(row, eta.value, out)


cdef inline void run_ordinal_logit(Task* task) noexcept nogil:
    cdef int traits = USES_EXP | HAS_DIVISOR | TWO_EXTRAS
    run_task(task, prepare_ordinal_logit, ordinal_logit, traits, sizeof(OrdinalRow))


cdef inline void run_ordinal_probit(Task* task) noexcept nogil:
    run_task(task, prepare_nothing, ordinal_probit, HAS_DIVISOR | TWO_EXTRAS | STEEP_EDGE, 0)
