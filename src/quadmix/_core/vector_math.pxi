# Elementary and special functions of a vec, inline so that a family's loop makes no calls.
# NaN goes through all of them. Results that would be subnormal are zero: those are slow to form.

cdef extern from *:
    const double LOG2_E "1.4426950408889634"
    const double LOG_TWO_HIGH "0.6931471803691238"  # 32 bits: exact times any exponent
    const double LOG_TWO_LOW "1.9082149292705877e-10"
    const double ROOT_HALF "0.7071067811865476"
    const double HALF_LOG_TWO_PI "0.9189385332046728"
    const double TWO_TO_52 "4503599627370496.0"
    const double EPSILON "2.220446049250313e-16"
    const double LEAST_EXPONENT "-708.0"


cdef struct Exponential:
    vec value
    vec minus_one


cdef inline Exponential exp_in_range(vec x) noexcept nogil:
    """exp(x) and expm1(x) for x in [-708, 709]."""
    # Adding this leaves round(x / log 2), with the exponent's bias, in the low bits.
    cdef double rounder = 1.5 * TWO_TO_52 + 1023.0
    cdef vec rounded = x * LOG2_E + rounder
    cdef vec exponent = rounded - rounder
    cdef vec r = (x - exponent * LOG_TWO_HIGH) - exponent * LOG_TWO_LOW
    cdef vec power = from_bits(bits_of(rounded) << 52)
    cdef vec growth = r + r * r * exp_remainder(r)
    return Exponential(power * growth + power, power * growth + (power - 1.0))


cdef inline Exponential exponential(vec x) noexcept nogil:
    """exp(x) and expm1(x) for x up to 709, minus infinity included."""
    cdef Exponential result = exp_in_range(x)
    cdef bits vanishes = less(x, splat(LEAST_EXPONENT))
    return Exponential(
        keep(~vanishes, result.value), choose(vanishes, splat(-1.0), result.minus_one)
    )


cdef inline vec vexp(vec x) noexcept nogil:
    return exponential(x).value


cdef inline vec split_off_log(vec* x) noexcept nogil:
    """Scale positive x into [1, 2) by a power of 2, and return the log of that power."""
    cdef bits biased = bits_of(x[0]) >> 52
    x[0] = from_bits(bits_of(x[0]) - (biased << 52) + bits_of(splat(1.0)))
    return exponent_of(biased) * (LOG_TWO_HIGH + LOG_TWO_LOW)


cdef inline vec exponent_of(bits biased) noexcept nogil:
    return from_bits(biased | bits_of(splat(TWO_TO_52))) - (TWO_TO_52 + 1023.0)


cdef inline vec log_near(vec x, vec x_minus_one) noexcept nogil:
    """log(x) for positive, finite, normal x; near 1 it is taken from `x_minus_one`."""
    # x = 2^exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
    cdef bits biased = (bits_of(x) + (bits_of(splat(1.0)) - bits_of(splat(ROOT_HALF)))) >> 52
    cdef vec exponent = exponent_of(biased)
    cdef vec mantissa = from_bits(bits_of(x) - (biased << 52) + bits_of(splat(1.0)))
    cdef vec f = choose(less(splat(0.5), magnitude(exponent)), mantissa - 1.0, x_minus_one)
    cdef vec s = f / <vec>(f + 2.0)
    cdef vec square = s * s
    cdef vec low = exponent * LOG_TWO_LOW + (x - x)  # x - x carries NaN
    return exponent * LOG_TWO_HIGH + (f - (s * (f - square * log_remainder(square)) - low))


cdef inline vec vlog(vec x) noexcept nogil:
    return log_near(x, x - 1.0)


cdef inline vec vlog1p(vec x) noexcept nogil:
    return log_near(x + 1.0, x)


cdef inline vec erfcx(vec x) noexcept nogil:
    """exp(x^2) erfc(x) for x >= 0."""
    cdef vec t = reciprocal(0.25 * x + 1.0)
    return t * erfcx_ratio(2.0 * t - 1.0)


cdef struct Jet:  # a function of one variable, with three derivatives
    vec value
    vec d1
    vec d2
    vec d3


cdef inline vec stirling_series(vec inverse, int derivative) noexcept nogil:
    """A derivative in log x of the sum of B_2k / (2k (2k - 1) x^(2k - 1)), for x >= 10."""
    cdef double[8] coefficients = [
        1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680,
        1.0 / 1188, -691.0 / 360360, 1.0 / 156, -3617.0 / 122400,
    ]
    cdef vec total = splat(0.0)
    cdef double coefficient
    cdef int k, _
    for k in range(7, -1, -1):
        coefficient = coefficients[k]
        for _ in range(derivative):
            coefficient *= -(2 * k + 1)
        total = total * (inverse * inverse) + coefficient
    return total * inverse


cdef inline Jet stirling_error(vec x) noexcept nogil:
    """lgamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, with its derivatives in log x.

    Densities written in terms of this are free of the cancellation between large lgammas.
    """
    cdef bits shifted = less(x, splat(10.0))
    cdef vec small = at_least(at_most(x, splat(10.0)), splat(1e-300))
    cdef vec z = choose(shifted, small + 10.0, x)
    cdef vec inverse = reciprocal(z)
    cdef Jet far = Jet(
        stirling_series(inverse, 0), stirling_series(inverse, 1),
        stirling_series(inverse, 2), stirling_series(inverse, 3),
    )
    if lane_max(keep(shifted, splat(1.0))) == 0.0:
        return far

    # Below 10, gamma(x) = gamma(z) / (x product), where product = (x + 1) ... (x + 9).
    cdef Jet product = Jet(splat(1.0), splat(0.0), splat(0.0), splat(0.0))
    cdef vec factor
    cdef int k
    for k in range(1, 10):
        factor = small + <double>k
        product = Jet(
            product.value * factor, product.d1 * factor + product.value,
            product.d2 * factor + 2.0 * product.d1, product.d3 * factor + 3.0 * product.d2,
        )
    cdef vec per_product = reciprocal(product.value)
    cdef vec p1 = small * product.d1 * per_product
    cdef vec p2 = small * small * product.d2 * per_product
    cdef vec p3 = small * small * small * product.d3 * per_product
    cdef vec ratio = small * inverse
    cdef vec log_ratio = vlog(ratio)
    cdef vec cube = z * z * z
    cdef vec value = (
        far.value - (small + 0.5) * log_ratio + (vlog(cube * cube * cube * per_product) - 10.0)
    )
    # x^k times the k-th derivative in x.
    cdef vec first = ratio * (far.d1 - 0.5) - small * log_ratio - 0.5 - p1
    cdef vec second = (
        ratio * ratio * (far.d2 - far.d1 + 0.5) + small * (ratio - 1.0) + 0.5 - (p2 - p1 * p1)
    )
    cdef vec third = (
        ratio * ratio * ratio * (far.d3 - 3.0 * far.d2 + 2.0 * far.d1 - 1.0)
        + small * (1.0 - ratio * ratio) - 1.0 - (p3 - 3.0 * p1 * p2 + 2.0 * p1 * p1 * p1)
    )
    return Jet(
        choose(shifted, value, far.value),
        choose(shifted, first, far.d1),
        choose(shifted, first + second, far.d2),
        choose(shifted, first + 3.0 * second + third, far.d3),
    )


def special_functions(double x):
    """Give the functions above at x, for the tests. Outside its domain each gives nonsense."""
    cdef Jet error = stirling_error(splat(x))
    return {
        "exp": lane_max(vexp(splat(x))), "expm1": lane_max(exponential(splat(x)).minus_one),
        "log": lane_max(vlog(splat(x))), "log1p": lane_max(vlog1p(splat(x))),
        "erfcx": lane_max(erfcx(splat(x))),
        "stirling_0": lane_max(error.value), "stirling_1": lane_max(error.d1),
        "stirling_2": lane_max(error.d2), "stirling_3": lane_max(error.d3),
    }
