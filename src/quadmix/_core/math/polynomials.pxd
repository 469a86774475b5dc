# tools/fit_polynomials.py wrote this file. Coefficients are listed from the constant upwards.
# S is the error of Stirling's formula, and h is the hazard of the standard normal law.

from .simd cimport splat, vec


cdef inline vec polynomial(vec x, const double* coefficients, int count) noexcept nogil:
    """The even and the odd powers are summed apart, since two short chains are faster than one."""
    cdef int top_even = (count - 1) // 2 * 2, top_odd = count // 2 * 2 - 1
    cdef vec even = splat(coefficients[top_even]), odd = splat(coefficients[top_odd])
    for k in range(top_even - 2, -1, -2):
        even = even * (x * x) + coefficients[k]
    for k in range(top_odd - 2, -1, -2):
        odd = odd * (x * x) + coefficients[k]
    return even + x * odd


cdef inline vec exp_remainder(vec x) noexcept nogil:
    """Give (exp(x) - 1 - x) / x^2, for x in [-0.3466, 0.3466]."""
    cdef double[11] coefficients = [
        0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326138, 0.001388888888888346,
        0.00019841269874810804, 2.480158732631495e-05, 2.755725541266707e-06,
        2.7557272823349445e-07, 2.510521181810655e-08, 2.091498985433584e-09,
    ]
    return polynomial(x, coefficients, 11)


cdef inline vec log_remainder(vec x) noexcept nogil:
    """Give (2 atanh(s) - 2 s) / s^3 at x = s^2, for x in [0, 0.02944]."""
    cdef double[7] coefficients = [
        0.666666666666667, 0.39999999999899505, 0.28571428625975487, 0.2222221113479508,
        0.18182889125261723, 0.15331721600556042, 0.14616449685043406,
    ]
    return polynomial(x, coefficients, 7)


cdef inline vec stirling_0(vec x) noexcept nogil:
    """Give z^1 S(z) at x = 1 / z^2, for x in [0, 0.0625]."""
    cdef double[9] coefficients = [
        0.08333333333333331, -0.0027777777777176055, 0.0007936507676291937, -0.0005952337085914222,
        0.0008413741438815142, -0.0018988790775843355, 0.005842830219816524, -0.018529842349409912,
        0.03686739114470535,
    ]
    return polynomial(x, coefficients, 9)


cdef inline vec stirling_1(vec x) noexcept nogil:
    """Give z^2 S'(z) at x = 1 / z^2, for x in [0, 0.0625]."""
    cdef double[9] coefficients = [
        -0.08333333333333295, 0.008333333332362195, -0.003968253547733588, 0.004166595597256864,
        -0.007569628806402783, 0.020787300608348224, -0.07392821575261915, 0.25668496075487657,
        -0.5365319953712206,
    ]
    return polynomial(x, coefficients, 9)


cdef inline vec stirling_2(vec x) noexcept nogil:
    """Give z^3 S''(z) at x = 1 / z^2, for x in [0, 0.0625]."""
    cdef double[9] coefficients = [
        0.16666666666666036, -0.033333333316892956, 0.023809516680798816, -0.03333212536807354,
        0.07565294437511014, -0.2478601563078176, 1.0029303737636364, -3.771046038392086,
        8.232995388124817,
    ]
    return polynomial(x, coefficients, 9)


cdef inline vec stirling_3(vec x) noexcept nogil:
    """Give z^4 S'''(z) at x = 1 / z^2, for x in [0, 0.0625]."""
    cdef double[10] coefficients = [
        -0.49999999999998784, 0.16666666662757126, -0.16666664568893325, 0.29999557005474453,
        -0.8328492575665997, 3.2592509009523645, -16.21835591794299, 85.32888622199114,
        -359.8814736558945, 802.5326167465936,
    ]
    return polynomial(x, coefficients, 10)


cdef inline vec hazard_numerator(vec x) noexcept nogil:
    """Give the numerator of h(x) - x, for x >= 0."""
    cdef double[10] coefficients = [
        0.7978845608028654, 1.0299044047662314, 0.6744067959160355, 0.28612864580373887,
        0.08557593855303124, 0.01859384944083802, 0.0029299372239300343, 0.0003235980471052945,
        2.288888339592117e-05, 8.01584052640198e-07,
    ]
    return polynomial(x, coefficients, 10)


cdef inline vec hazard_denominator(vec x) noexcept nogil:
    """Give the denominator of h(x) - x, for x >= 0."""
    cdef double[11] coefficients = [
        1.0, 1.7462233270896563, 1.503905549608621, 0.8289374640604912, 0.321408556453877,
        0.09129847533811708, 0.019236236126072937, 0.0029757149894570744, 0.00032520121521928457,
        2.2888883395898094e-05, 8.015840526402077e-07,
    ]
    return polynomial(x, coefficients, 11)
