"""Fit the polynomials behind the engine's exp, log and erfcx, and write them as Cython.

python tools/fit_polynomials.py > src/quadmix/_core/math/polynomials.pxd
"""

import textwrap

import mpmath as mp

mp.mp.dps = 60
ERFCX_PIVOT = 4


def exp_remainder(r):
    return (mp.expm1(r) - r) / r**2


def log_remainder(square):
    s = mp.sqrt(square)
    return (2 * mp.atanh(s) - 2 * s) / s**3


def erfcx_ratio(w):
    t = (w + 1) / 2
    x = ERFCX_PIVOT / t - ERFCX_PIVOT
    return mp.exp(x * x) * mp.erfc(x) / t


HALF_LOG_TWO = mp.log(2) / 2
FITS = [
    (exp_remainder, (-HALF_LOG_TWO, 1.0001 * HALF_LOG_TWO), 11, "(exp(x) - 1 - x) / x^2"),
    (log_remainder, (0, (3 - 2 * mp.sqrt(2)) ** 2), 7, "(2 atanh(s) - 2 s) / s^3 at x = s^2"),
    (erfcx_ratio, (-1, 1), 24, f"erfcx({ERFCX_PIVOT} / t - {ERFCX_PIVOT}) / t at x = 2 t - 1"),
]


def chebyshev_interpolant(function, low, high, terms):
    """Give the interpolant's coefficients on the powers of x, the constant first."""
    angles = [mp.pi * (k + mp.mpf(1) / 2) / terms for k in range(terms)]
    points = [(low + high + (high - low) * mp.cos(angle)) / 2 for angle in angles]
    powers = mp.matrix([[point**k for k in range(terms)] for point in points])
    return [float(c) for c in mp.lu_solve(powers, mp.matrix([function(p) for p in points]))]


HEADER = '''\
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
    return even + x * odd'''
FUNCTION = '''

cdef inline vec {name}(vec x) noexcept nogil:
    """Give {meaning}, for x in [{low:.4g}, {high:.4g}]."""
    cdef double[{count}] coefficients = [
        {listed},
    ]
    return polynomial(x, coefficients, {count})'''


def main():
    print(HEADER)
    for function, (low, high), count, meaning in FITS:
        numbers = ", ".join(map(repr, chebyshev_interpolant(function, low, high, count)))
        fields = {"name": function.__name__, "low": float(low), "high": float(high)}
        listed = "\n        ".join(textwrap.wrap(numbers, 91, break_on_hyphens=False))
        print(FUNCTION.format(meaning=meaning, count=count, listed=listed, **fields))


if __name__ == "__main__":
    main()
