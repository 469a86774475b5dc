# The error of Stirling's formula stands in for lgamma and the polygamma functions. A density
# written in terms of it is free of the cancellation between large values of those.

from .elementary cimport HALF_LOG_TWO_PI, Taylor, vlog, vlog1p
from .simd cimport any_lane, at_least, at_most, bits, choose, less, reciprocal, splat, vec


cdef inline vec stirling_series(vec inverse, int derivative) noexcept nogil:
    """Give a derivative in log x of the sum of B_2k / (2k (2k - 1) x^(2k - 1)), for x >= 10."""
    cdef double[8] coefficients = [
        1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680,
        1.0 / 1188, -691.0 / 360360, 1.0 / 156, -3617.0 / 122400,
    ]
    cdef vec total = splat(0.0)
    for k in range(7, -1, -1):
        coefficient = coefficients[k]
        for _ in range(derivative):
            coefficient *= -(2 * k + 1)
        total = total * (inverse * inverse) + coefficient
    return total * inverse


cdef inline Taylor stirling_error(vec x) noexcept nogil:
    """Give lgamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, with its derivatives in log x."""
    cdef bits shifted = less(x, splat(10.0))
    cdef vec small = at_least(at_most(x, splat(10.0)), splat(1e-300))
    cdef vec z = choose(shifted, small + 10.0, x)
    cdef vec inverse = reciprocal(z), multiplier
    cdef Taylor far = Taylor(
        stirling_series(inverse, 0), stirling_series(inverse, 1),
        stirling_series(inverse, 2), stirling_series(inverse, 3),
    )
    if not any_lane(shifted):
        return far

    # Below 10, gamma(x) = gamma(z) / (x product), where product = (x + 1) ... (x + 9).
    cdef Taylor product = Taylor(splat(1.0), splat(0.0), splat(0.0), splat(0.0))
    for k in range(1, 10):
        multiplier = small + <double>k
        product = Taylor(
            product.value * multiplier, product.d1 * multiplier + product.value,
            product.d2 * multiplier + 2.0 * product.d1, product.d3 * multiplier + 3.0 * product.d2,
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
    # These are x^k times the k-th derivative in x.
    cdef vec first = ratio * (far.d1 - 0.5) - small * log_ratio - 0.5 - p1
    cdef vec second = (
        ratio * ratio * (far.d2 - far.d1 + 0.5) + small * (ratio - 1.0) + 0.5 - (p2 - p1 * p1)
    )
    cdef vec third = (
        ratio * ratio * ratio * (far.d3 - 3.0 * far.d2 + 2.0 * far.d1 - 1.0)
        + small * (1.0 - ratio * ratio) - 1.0 - (p3 - 3.0 * p1 * p2 + 2.0 * p1 * p1 * p1)
    )
    return Taylor(
        choose(shifted, value, far.value),
        choose(shifted, first, far.d1),
        choose(shifted, first + second, far.d2),
        choose(shifted, first + 3.0 * second + third, far.d3),
    )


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
