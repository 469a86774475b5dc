# These are exp, log and the normal hazard of a vec. They are inline so that loops make no calls.
# NaN goes through all of them. Results that would be subnormal are zero, since those are slow.

from .polynomials cimport exp_remainder, hazard_denominator, hazard_numerator, log_remainder
from .simd cimport at_most, bits, bits_of, choose, from_bits, keep, less, magnitude, splat, vec

cdef extern from *:
    const double LOG2_E "1.4426950408889634"
    const double LOG_TWO_HIGH "0.6931471803691238"  # With 32 bits, its multiples here are exact.
    const double LOG_TWO_LOW "1.9082149292705877e-10"
    const double ROOT_HALF "0.7071067811865476"
    const double HALF_LOG_TWO_PI "0.9189385332046728"
    const double TWO_TO_52 "4503599627370496.0"
    const double EPSILON "2.220446049250313e-16"
    const double LEAST_EXPONENT "-708.0"
    const double HIGHEST_DEVIATE "3e8"  # Beyond this, log x is lost in the rounding of x^2 / 2.


# This holds exp(x) and expm1(x), which share nearly all of their work.
cdef struct Exponential:
    vec value, minus_one


# This holds the value and the first three derivatives of a function of one variable.
cdef struct Taylor:
    vec value, d1, d2, d3


# This holds the hazard of the standard normal law at x, as numerator / denominator. Its excess over
# x is excess / denominator. The division is left to the caller, who can often share it.
cdef struct NormalHazard:
    vec numerator, excess, denominator


cdef inline Exponential exp_in_range(vec x) noexcept nogil:
    """Give exp(x) and expm1(x) for x in [-708, 709]."""
    # Adding this leaves round(x / log 2), with the exponent's bias, in the low bits.
    cdef double rounder = 1.5 * TWO_TO_52 + 1023.0
    cdef vec rounded = x * LOG2_E + rounder
    cdef vec exponent = rounded - rounder
    cdef vec r = (x - exponent * LOG_TWO_HIGH) - exponent * LOG_TWO_LOW
    cdef vec power = from_bits(bits_of(rounded) << 52)
    cdef vec growth = r + r * r * exp_remainder(r)
    return Exponential(power * growth + power, power * growth + (power - 1.0))


cdef inline Exponential exponential(vec x) noexcept nogil:
    """Give exp(x) and expm1(x) for x up to 709, minus infinity included."""
    cdef Exponential exact = exp_in_range(x)
    cdef bits tiny = less(x, splat(LEAST_EXPONENT))
    return Exponential(keep(~tiny, exact.value), choose(tiny, splat(-1.0), exact.minus_one))


cdef inline vec vexp(vec x) noexcept nogil:
    return exponential(x).value


cdef inline vec exponent_of(bits biased) noexcept nogil:
    return from_bits(biased | bits_of(splat(TWO_TO_52))) - (TWO_TO_52 + 1023.0)


cdef inline vec split_off_log(vec* x) noexcept nogil:
    """Scale positive x into [1, 2) by a power of 2, and return the log of that power."""
    cdef bits biased = bits_of(x[0]) >> 52
    x[0] = from_bits(bits_of(x[0]) - (biased << 52) + bits_of(splat(1.0)))
    return exponent_of(biased) * (LOG_TWO_HIGH + LOG_TWO_LOW)


cdef inline vec log_near(vec x, vec x_minus_one) noexcept nogil:
    """Give log(x) for positive, finite, normal x. Near 1 it is taken from `x_minus_one`."""
    # Write x = 2^exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
    cdef bits biased = (bits_of(x) + (bits_of(splat(1.0)) - bits_of(splat(ROOT_HALF)))) >> 52
    cdef vec exponent = exponent_of(biased)
    cdef vec mantissa = from_bits(bits_of(x) - (biased << 52) + bits_of(splat(1.0)))
    cdef vec f = choose(less(splat(0.5), magnitude(exponent)), mantissa - 1.0, x_minus_one)
    cdef vec s = f / <vec>(f + 2.0)
    cdef vec square = s * s
    cdef vec low = exponent * LOG_TWO_LOW + (x - x)  # The term x - x carries a NaN through.
    return exponent * LOG_TWO_HIGH + (f - (s * (f - square * log_remainder(square)) - low))


cdef inline vec vlog(vec x) noexcept nogil:
    return log_near(x, x - 1.0)


cdef inline vec vlog1p(vec x) noexcept nogil:
    return log_near(x + 1.0, x)


cdef inline NormalHazard normal_hazard(vec x) noexcept nogil:
    """Give phi(x) / Phi(-x) for x >= 0. A larger x than HIGHEST_DEVIATE is taken for that."""
    x = at_most(x, splat(HIGHEST_DEVIATE))
    cdef vec excess = hazard_numerator(x), denominator = hazard_denominator(x)
    return NormalHazard(x * denominator + excess, excess, denominator)


cdef inline vec log1pmx(vec x, vec one_plus_x) noexcept nogil:
    """Give log(1 + x) - x to a small relative error. Near x = -1 it is taken from `one_plus_x`."""
    cdef vec s = x / <vec>(x + 2.0)
    cdef vec series = s * (s * s * log_remainder(s * s) - x)
    return choose(less(s * s, splat(0.0294)), series, vlog(one_plus_x) - x)
