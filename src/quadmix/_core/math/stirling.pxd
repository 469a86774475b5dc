# The error of Stirling's formula stands in for lgamma and the polygamma functions. A density
# written in terms of it is free of the cancellation between large values of those.

from .elementary cimport HALF_LOG_TWO_PI, Taylor, vlog, vlog1p
from .polynomials cimport stirling_0, stirling_1, stirling_2, stirling_3
from .simd cimport any_lane, at_least, at_most, bits, choose, less, reciprocal, splat, vec

cdef enum:
    STIRLING_SHIFT = 4  # The polynomials hold from here up. A smaller argument is raised by this.


# This is what lgamma(1 + x) needs besides log z, where z = x + STIRLING_SHIFT. It equals
# (x + 1/2) log z - z + log(2 pi) / 2 + error - log(product).
cdef struct ShiftedGamma:
    vec error, product  # The product lies between 0.09 and 1.
    vec digamma  # This is x (psi(x) - log z).
    vec trigamma  # This is x^2 psi'(x) - x.
    vec tetragamma  # This is x^3 psi''(x) + x.


cdef inline Taylor stirling_series(vec inverse) noexcept nogil:
    """Give the error at z = 1 / inverse, and z^k times its k-th derivative in z."""
    cdef vec square = inverse * inverse
    return Taylor(
        inverse * stirling_0(square), inverse * stirling_1(square),
        inverse * stirling_2(square), inverse * stirling_3(square),
    )


cdef inline ShiftedGamma shifted_gamma(vec x) noexcept nogil:
    """This holds for every positive x, and nothing in it grows with x."""
    cdef double shift = STIRLING_SHIFT
    cdef vec inverse = reciprocal(x + shift), ratio = x * inverse, product = splat(1.0), term
    cdef vec terms = splat(1.0), squares = terms, cubes = terms
    for k in range(1, STIRLING_SHIFT):
        product *= (x + <double>k) * inverse
        term = x / <vec>(x + <double>k)
        terms += term
        squares += term * term
        cubes += term * term * term
    far = stirling_series(inverse)
    return ShiftedGamma(
        far.value, product,
        ratio * (far.d1 - 0.5) - terms,
        ratio * (ratio * (far.d2 + 0.5) - shift) + squares,
        ratio * (ratio * (ratio * (far.d3 - 1.0) + shift) + shift) - 2.0 * cubes,
    )


cdef inline Taylor stirling_error(vec x) noexcept nogil:
    """Give lgamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, with its derivatives in log x."""
    cdef double shift = STIRLING_SHIFT
    cdef bits shifted = less(x, splat(shift))
    cdef vec small, log_ratio, value
    error = stirling_series(reciprocal(at_least(x, splat(shift))))
    if any_lane(shifted):
        small = at_least(at_most(x, splat(shift)), splat(1e-300))
        near = shifted_gamma(small)
        log_ratio = vlog(small * reciprocal(small + shift))
        value = near.error - vlog(near.product) - shift - (small + 0.5) * log_ratio
        error = Taylor(
            choose(shifted, value, error.value),
            choose(shifted, near.digamma + 0.5 - small * log_ratio, error.d1),
            choose(shifted, near.trigamma - 0.5, error.d2),
            choose(shifted, near.tetragamma + 1.0, error.d3),
        )
    return Taylor(error.value, error.d1, error.d1 + error.d2, error.d1 + 3.0 * error.d2 + error.d3)


cdef inline vec log_choose(vec a, vec b) noexcept nogil:
    """Give lgamma(a + b + 1) - lgamma(a + 1) - lgamma(b + 1), for positive a and b."""
    return (
        a * vlog1p(b / a) + b * vlog1p(a / b)
        + 0.5 * vlog(reciprocal(a) + reciprocal(b)) - HALF_LOG_TWO_PI
        + stirling_error(a + b).value - stirling_error(a).value - stirling_error(b).value
    )


cdef inline Taylor rising_factorial_error(vec a, vec y) noexcept nogil:
    """Give lgamma(a + y) - lgamma(a) - (a log1p(y / a) + y log(a + y) - y), for y >= 0.

    The derivatives are in log a. Each vanishes as a grows, and keeps its relative accuracy.
    """
    cdef Taylor top = stirling_error(a + y), bottom = stirling_error(a)
    cdef vec share = a / <vec>(a + y), rest = y / <vec>(a + y)
    cdef vec common = rest * share * (top.d1 - 0.5)
    return Taylor(
        top.value - bottom.value - 0.5 * vlog1p(y / a),
        0.5 * rest + (share * top.d1 - bottom.d1),
        common + (share * share * top.d2 - bottom.d2),
        common * (rest - share)
        + (share * share * (3.0 * rest * top.d2 + share * top.d3) - bottom.d3),
    )
