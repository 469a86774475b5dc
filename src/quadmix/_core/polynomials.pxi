# Written by tools/fit_polynomials.py. Even and odd powers are two shorter chains.


cdef inline vec exp_remainder(vec x) noexcept nogil:
    """(exp(x) - 1 - x) / x^2, for x in [-0.3466, 0.3466]."""
    cdef vec square = x * x
    cdef vec even = splat(2.091498985433584e-09)
    even = even * square + 2.7557272823349445e-07
    even = even * square + 2.480158732631495e-05
    even = even * square + 0.001388888888888346
    even = even * square + 0.04166666666666667
    even = even * square + 0.5
    cdef vec odd = splat(2.510521181810655e-08)
    odd = odd * square + 2.755725541266707e-06
    odd = odd * square + 0.00019841269874810804
    odd = odd * square + 0.008333333333326138
    odd = odd * square + 0.1666666666666667
    return even + x * odd


cdef inline vec log_remainder(vec x) noexcept nogil:
    """(2 atanh(s) - 2 s) / s^3 at x = s^2, for x in [0, 0.02944]."""
    cdef vec square = x * x
    cdef vec even = splat(0.14616449685043406)
    even = even * square + 0.18182889125261723
    even = even * square + 0.28571428625975487
    even = even * square + 0.666666666666667
    cdef vec odd = splat(0.15331721600556042)
    odd = odd * square + 0.2222221113479508
    odd = odd * square + 0.39999999999899505
    return even + x * odd


cdef inline vec erfcx_ratio(vec x) noexcept nogil:
    """erfcx(4 / t - 4) / t at x = 2 t - 1, for x in [-1, 1]."""
    cdef vec square = x * x
    cdef vec even = splat(3.0140315157436664e-10)
    even = even * square - 3.8163851917190945e-09
    even = even * square + 3.062640513773187e-08
    even = even * square - 2.1090510064839227e-07
    even = even * square + 1.1730894595205767e-06
    even = even * square - 9.085474539335742e-07
    even = even * square - 0.00011376324412131493
    even = even * square + 0.001528013927356252
    even = even * square + 0.0190953787258951
    even = even * square + 0.08271289696958106
    even = even * square + 0.19330217556630763
    even = even * square + 0.27399891525012277
    cdef vec odd = splat(1.9860046213777094e-11)
    odd = odd * square - 1.8056061492473584e-10
    odd = odd * square + 7.955304769237317e-11
    odd = odd * square + 1.858538071376256e-08
    odd = odd * square - 3.5587254786027525e-07
    odd = odd * square + 4.715155967402764e-06
    odd = odd * square - 4.420318895616758e-05
    odd = odd * square + 7.023971404404158e-05
    odd = odd * square + 0.00659251333528659
    odd = odd * square + 0.04350273430997378
    odd = odd * square + 0.13521345782830899
    odd = odd * square + 0.2441371822702205
    return even + x * odd
