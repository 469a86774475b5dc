"""Fit the polynomials behind the engine's exp, log and erfcx, and write them as Cython.

python tools/fit_polynomials.py > src/quadmix/_core/polynomials.pxi
"""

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
    """Monomial coefficients, constant first."""
    angles = [mp.pi * (k + mp.mpf(1) / 2) / terms for k in range(terms)]
    points = [(low + high + (high - low) * mp.cos(angle)) / 2 for angle in angles]
    powers = mp.matrix([[point**k for k in range(terms)] for point in points])
    return [float(c) for c in mp.lu_solve(powers, mp.matrix([function(p) for p in points]))]


def main():
    print("# Written by tools/fit_polynomials.py. Even and odd powers are two shorter chains.")
    for function, (low, high), terms, meaning in FITS:
        coefficients = chebyshev_interpolant(function, low, high, terms)
        print(f"\n\ncdef inline vec {function.__name__}(vec x) noexcept nogil:")
        print(f'    """{meaning}, for x in [{float(low):.4g}, {float(high):.4g}]."""')
        print("    cdef vec square = x * x")
        for name, chain in ("even", coefficients[::2]), ("odd", coefficients[1::2]):
            print(f"    cdef vec {name} = splat({chain[-1]!r})")
            for coefficient in reversed(chain[:-1]):
                sign = "-" if coefficient < 0 else "+"
                print(f"    {name} = {name} * square {sign} {abs(coefficient)!r}")
        print("    return even + x * odd")


if __name__ == "__main__":
    main()
