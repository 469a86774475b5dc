# These are the inverse links and their logs, which several families share.

from ..kernels.kernel cimport Eta, LogDensity
from ..math.elementary cimport (
    ROOT_HALF, Exponential, Taylor, erfcx, exponential, log_near, vexp, vlog1p,
)
from ..math.simd cimport (
    at_least, at_most, bits, choose, keep, less, magnitude, reciprocal, splat, vec,
)

cdef extern from *:
    const double HIGHEST_EXPONENT "600.0"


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


cdef inline Taylor log_logistic_cdf(vec x) noexcept nogil:
    return log_logistic(x, logistic_of(x), splat(1.0), splat(0.0))


# This splits Phi(x) into exp(log.value) * rest, so that it cannot underflow. The derivatives in
# `log` are those of the whole of log Phi.
cdef struct NormalCdf:
    Taylor log
    vec rest, rest_minus_one


cdef inline NormalCdf normal_cdf(vec x) noexcept nogil:
    cdef bits negative = less(x, splat(0.0))
    cdef vec exponent = -0.5 * x * x
    cdef vec scaled_tail = 0.5 * erfcx(ROOT_HALF * magnitude(x))
    cdef vec bell = choose(negative, splat(1.0), vexp(exponent))
    cdef vec rest = choose(negative, scaled_tail, 1.0 - scaled_tail * bell)
    cdef vec d1 = 0.3989422804014327 * bell * reciprocal(rest)
    # Far to the left d1 + x cancels, and the first term of its series is closer.
    cdef vec gap = choose(less(x, splat(-1e4)), 2.5066282746310002 * rest, d1 + x)
    cdef vec d2 = -d1 * gap
    cdef vec d3 = keep(less(splat(-1e3), x), -d2 * (d1 + gap) - d1)
    cdef vec rest_minus_one = choose(negative, rest - 1.0, -scaled_tail * bell)
    return NormalCdf(Taylor(keep(negative, exponent), d1, d2, d3), rest, rest_minus_one)


cdef inline Taylor log_normal_cdf(vec x) noexcept nogil:
    cdef NormalCdf cdf = normal_cdf(x)
    cdf.log.value += log_near(cdf.rest, cdf.rest_minus_one)
    return cdf.log
