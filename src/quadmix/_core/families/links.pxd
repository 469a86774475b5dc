# These are the inverse links and their logs, which several families share.

from ..kernels.kernel cimport Eta, LogDensity
from ..math.elementary cimport (
    HIGHEST_DEVIATE, Exponential, Taylor, exp_in_range, exponential, log_near, normal_hazard, vexp,
    vlog1p,
)
from ..math.simd cimport (
    at_least, at_most, bits, choose, keep, less, magnitude, reciprocal, splat, vec,
)

cdef extern from *:
    const double HIGHEST_EXPONENT "600.0"
    const double NORMAL_PEAK "0.3989422804014327"  # This is the standard normal density at 0.


cdef inline Exponential capped_exponential(vec exponent) noexcept nogil:
    return exponential(at_most(exponent, splat(HIGHEST_EXPONENT)))


cdef inline vec beyond_cap(vec exponent) noexcept nogil:
    """Times this, a capped exponential goes on as a straight line, which leads a search back."""
    return at_least(exponent - (HIGHEST_EXPONENT - 1.0), splat(1.0))


cdef inline vec exp_of(Eta eta) noexcept nogil:
    return eta.exp if eta.has_exp else capped_exponential(eta.value).value


cdef inline void set_in_eta(LogDensity* out, Taylor taylor) noexcept nogil:
    out.value, out.d1, out.d2, out.d3 = taylor.value, taylor.d1, taylor.d2, taylor.d3


cdef inline Taylor mirrored(Taylor f, vec sign) noexcept nogil:
    """Given f and its derivatives at sign * x, give the derivatives in x."""
    return Taylor(f.value, sign * f.d1, f.d2, sign * f.d3)


# This holds p = expit(x) and q = 1 - p. It splits log(1 + exp(x)) into linear + log1p(rest), in
# such a way that `rest` cannot overflow.
cdef struct Logistic:
    vec linear, rest, p, q


cdef inline Logistic logistic(Eta eta) noexcept nogil:
    cdef vec rest = eta.exp if eta.has_exp else vexp(-magnitude(eta.value))
    cdef vec share = reciprocal(rest + 1.0), other = rest * share
    cdef bits above = less(splat(0.0), eta.value)
    if eta.has_exp:
        return Logistic(splat(0.0), rest, other, share)
    return Logistic(
        keep(above, eta.value), rest, choose(above, share, other), choose(above, other, share)
    )


cdef inline Logistic logistic_of(vec x) noexcept nogil:
    return logistic(Eta(x, x, False))


cdef inline vec log_q(Logistic odds) noexcept nogil:
    return -odds.linear - vlog1p(odds.rest)


cdef inline Taylor log_logistic(vec x, Logistic odds, vec successes, vec failures) noexcept nogil:
    """Give successes log p + failures log(1 - p), where p = expit(x)."""
    cdef vec shared = vlog1p(odds.rest)
    cdef vec d2 = -(successes + failures) * odds.p * odds.q
    return Taylor(
        successes * (x - odds.linear - shared) - failures * (odds.linear + shared),
        successes * odds.q - failures * odds.p, d2, d2 * (odds.q - odds.p),
    )


# This splits a probability into exp(log.value) * rest, so that it cannot underflow. The derivatives
# in `log` are those of the whole of its log. For the normal law `per_rest` is below 1e9.
cdef struct Probability:
    Taylor log
    vec rest, rest_minus_one, per_rest


cdef inline Probability normal_cdf_on(bits negative, vec x) noexcept nogil:
    """`negative` must mark the lanes below 0. If it is a constant, some of the work drops out."""
    cdef vec exponent = -0.5 * x * x, size = magnitude(x), cap = splat(HIGHEST_DEVIATE)
    hazard = normal_hazard(size)
    # The floor leaves an upper tail near 1e-200, which keeps subnormal numbers out of products.
    cdef vec bell = exp_in_range(keep(~negative, at_least(exponent, splat(-450.0)))).value
    # The smaller tail and the rest are these two over the hazard's numerator.
    cdef vec scaled = NORMAL_PEAK * hazard.denominator, tail = bell * scaled
    cdef vec share = keep(~negative, hazard.numerator) + bell * choose(negative, scaled, -scaled)
    cdef vec ratio = NORMAL_PEAK * choose(negative, hazard.excess, hazard.numerator) * bell / share
    cdef vec d1 = ratio + keep(negative, size)
    cdef vec gap = ratio + keep(~negative, at_most(size, cap))  # This is d1 + x.
    cdef vec d2 = -at_most(d1, cap) * gap
    cdef vec d3 = keep(less(splat(-1e3), x), -d2 * (d1 + gap) - d1)  # Further out it all cancels.
    tail /= hazard.numerator
    return Probability(
        Taylor(keep(negative, exponent), d1, d2, d3), choose(negative, tail, 1.0 - tail),
        choose(negative, tail - 1.0, -tail), hazard.numerator / share,
    )


cdef inline Probability normal_cdf(vec x) noexcept nogil:
    return normal_cdf_on(less(x, splat(0.0)), x)


cdef inline Probability cloglog_cdf(Eta eta) noexcept nogil:
    # Below eta = -40, log p equals eta to within rounding.
    cdef vec rate = at_least(exp_of(eta), splat(4.248354255291589e-18))
    survival = exponential(-rate)
    cdef vec p = -survival.minus_one, per_p = reciprocal(p)
    cdef vec d1 = rate * survival.value * per_p, d2 = d1 * (1.0 - rate - d1)
    cdef vec d3 = d2 * (1.0 - rate - d1) - d1 * (rate + d2)
    cdef vec beyond = at_most(eta.value + 40.0, splat(0.0))
    return Probability(Taylor(beyond, d1, d2, d3), p, -survival.value, per_p)


cdef inline Taylor log_cloglog_tail(Eta eta) noexcept nogil:
    cdef vec rate = exp_of(eta)
    return Taylor(-rate * beyond_cap(eta.value), -rate, -rate, -rate)


cdef inline Taylor log_of(Probability p) noexcept nogil:
    p.log.value += log_near(p.rest, p.rest_minus_one)
    return p.log
