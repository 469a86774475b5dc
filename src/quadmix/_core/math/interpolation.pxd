# A polynomial through the Chebyshev points of [-1, 1] stands in for a function that costs more.
#
# It is kept in powers of x, which are quick to sum. They keep their digits if the function's
# Chebyshev coefficients fall faster than (1 + sqrt(2))^-k.

from libc.math cimport M_PI, cos

from .simd cimport LANES, load, splat, store, sum_of, vec

cdef enum:
    MAX_TERMS = 40  # This is a multiple of MAX_LANES.
    CHAINS = 4  # The powers are summed in this many chains, so the terms are a multiple of it.


cdef struct Interpolant:
    int terms
    double[MAX_TERMS] coefficients  # These are listed from the constant upwards.


cdef inline void list_chebyshev_points(double* points, int terms) noexcept nogil:
    """The rest of the MAX_TERMS entries are set to 0."""
    for j in range(MAX_TERMS):
        points[j] = cos(M_PI * (j + 0.5) / terms) if j < terms else 0.0


cdef inline vec interpolate(const Interpolant* f, vec x) noexcept nogil:
    cdef vec[CHAINS] sums
    cdef vec square = x * x
    cdef int k = f.terms - CHAINS
    for n in range(CHAINS):
        sums[n] = splat(f.coefficients[k + n])
    while k > 0:
        k -= CHAINS
        for n in range(CHAINS):
            sums[n] = sums[n] * (square * square) + f.coefficients[k + n]
    return (sums[0] + x * sums[1]) + square * (sums[2] + x * sums[3])


cdef inline void correct(Interpolant* f, const double* points, const double* values) noexcept nogil:
    """Add to f the polynomial through its residuals."""
    # These hold two successive Chebyshev polynomials: at the points, where they are multiplied by
    # the residuals, and as coefficients. T[-1] equals T[1], which starts the recurrence.
    cdef double[2][MAX_TERMS] products
    cdef double[2][MAX_TERMS + 1] powers
    cdef vec x, residual
    for j from 0 <= j < f.terms by LANES:
        x = load(points + j)
        residual = load(values + j) - interpolate(f, x)
        store(&products[0][j], residual)
        store(&products[1][j], residual * x)
    for j in range(f.terms + 1):
        powers[0][j], powers[1][j] = j == 0, j == 1
    for k in range(f.terms):
        this, other = k % 2, 1 - k % 2
        weight = (2.0 if k else 1.0) * sum_of(products[this], f.terms) / f.terms
        powers[other][0] = -powers[other][0]
        for j in range(k + 1):
            f.coefficients[j] += weight * powers[this][j]
            powers[other][j + 1] = 2.0 * powers[this][j] - powers[other][j + 1]
        for j from 0 <= j < f.terms by LANES:
            x = 2.0 * load(points + j) * load(&products[this][j])
            store(&products[other][j], x - load(&products[other][j]))


cdef inline void fit_interpolant(
    Interpolant* f, const double* points, const double* values, int terms
) noexcept nogil:
    f.terms = terms
    for j in range(terms):
        f.coefficients[j] = 0.0
    for _ in range(2):  # The second round takes out the rounding of the first.
        correct(f, points, values)
