"""Fit the polynomials behind the engine's special functions, and write them as Cython.

python tools/fit_polynomials.py > src/quadmix/_core/math/polynomials.pxd
"""

import textwrap

import mpmath as mp

mp.mp.dps = 60
STIRLING_SHIFT = 4  # This must match the constant in stirling.pxd.
HAZARD_TERMS, HAZARD_PIVOT = 10, 3


def exp_remainder(r):
    return (mp.expm1(r) - r) / r**2


def log_remainder(square):
    s = mp.sqrt(square)
    return (2 * mp.atanh(s) - 2 * s) / s**3


def stirling_fit(derivative, terms):
    def error(z):
        return mp.loggamma(z) - (z - 0.5) * mp.log(z) + z - mp.log(2 * mp.pi) / 2

    def scaled(inverse_square):
        z = 1 / mp.sqrt(inverse_square)
        return z ** (derivative + 1) * mp.diff(error, z, derivative)

    primes = "'" * derivative
    meaning = f"z^{derivative + 1} S{primes}(z) at x = 1 / z^2"
    return f"stirling_{derivative}", scaled, (0, mp.mpf(1) / STIRLING_SHIFT**2), terms, meaning


def hazard_excess(x):
    return mp.npdf(x) / mp.ncdf(-x) - x


HALF_LOG_TWO = mp.log(2) / 2
LARGEST_SQUARE = (3 - 2 * mp.sqrt(2)) ** 2
EXP_RANGE = (-HALF_LOG_TWO, 1.0001 * HALF_LOG_TWO)
FITS = [
    ("exp_remainder", exp_remainder, EXP_RANGE, 11, "(exp(x) - 1 - x) / x^2"),
    ("log_remainder", log_remainder, (0, LARGEST_SQUARE), 7, "(2 atanh(s) - 2 s) / s^3 at x = s^2"),
    *(stirling_fit(derivative, terms) for derivative, terms in enumerate([9, 9, 9, 10])),
]


def chebyshev_interpolant(function, low, high, terms):
    """Give the interpolant's coefficients on the powers of x, the constant first."""
    angles = [mp.pi * (k + mp.mpf(1) / 2) / terms for k in range(terms)]
    points = [(low + high + (high - low) * mp.cos(angle)) / 2 for angle in angles]
    powers = mp.matrix([[point**k for k in range(terms)] for point in points])
    return [float(c) for c in mp.lu_solve(powers, mp.matrix([function(p) for p in points]))]


def rational_interpolant(function, pivot, terms):
    """Give the numerator and denominator for a function on x >= 0 that falls as 1 / x.

    The points are Chebyshev's in x / (x + pivot).
    """
    angles = [mp.pi * (k + mp.mpf(1) / 2) / (2 * terms) for k in range(2 * terms)]
    points = [pivot * mp.tan(angle / 2) ** 2 for angle in angles]
    values = [function(x) for x in points]
    equations = [
        [x**k for k in range(terms)] + [-value * x ** (k + 1) for k in range(terms)]
        for x, value in zip(points, values, strict=True)
    ]
    found = [float(c) for c in mp.lu_solve(mp.matrix(equations), mp.matrix(values))]
    assert min(found) > 0, "with a negative coefficient the sums could cancel"
    return found[:terms], [1.0, *found[terms:]]


HEADER = '''\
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
    return even + x * odd'''
FUNCTION = '''

cdef inline vec {name}(vec x) noexcept nogil:
    """Give {meaning}."""
    cdef double[{count}] coefficients = [
        {listed},
    ]
    return polynomial(x, coefficients, {count})'''


def write(name, meaning, coefficients):
    numbers = ", ".join(map(repr, coefficients))
    listed = "\n        ".join(textwrap.wrap(numbers, 91, break_on_hyphens=False))
    print(FUNCTION.format(name=name, meaning=meaning, count=len(coefficients), listed=listed))


def main():
    print(HEADER)
    for name, function, (low, high), terms, meaning in FITS:
        domain = f"for x in [{float(low):.4g}, {float(high):.4g}]"
        write(name, f"{meaning}, {domain}", chebyshev_interpolant(function, low, high, terms))
    fraction = rational_interpolant(hazard_excess, HAZARD_PIVOT, HAZARD_TERMS)
    for part, coefficients in zip(("numerator", "denominator"), fraction, strict=True):
        write(f"hazard_{part}", f"the {part} of h(x) - x, for x >= 0", coefficients)


if __name__ == "__main__":
    main()
