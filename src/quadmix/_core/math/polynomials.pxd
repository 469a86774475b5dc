# tools/fit_polynomials.py wrote this file. Coefficients are listed from the constant upwards.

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


cdef inline vec erfcx_ratio(vec x) noexcept nogil:
    """Give erfcx(4 / t - 4) / t at x = 2 t - 1, for x in [-1, 1]."""
    cdef double[24] coefficients = [
        0.27399891525012277, 0.2441371822702205, 0.19330217556630763, 0.13521345782830899,
        0.08271289696958106, 0.04350273430997378, 0.0190953787258951, 0.00659251333528659,
        0.001528013927356252, 7.023971404404158e-05, -0.00011376324412131493,
        -4.420318895616758e-05, -9.085474539335742e-07, 4.715155967402764e-06,
        1.1730894595205767e-06, -3.5587254786027525e-07, -2.1090510064839227e-07,
        1.858538071376256e-08, 3.062640513773187e-08, 7.955304769237317e-11,
        -3.8163851917190945e-09, -1.8056061492473584e-10, 3.0140315157436664e-10,
        1.9860046213777094e-11,
    ]
    return polynomial(x, coefficients, 24)
