# These functions form and apply the Cholesky roots of tiny matrices.
#
# A matrix is q by q in row order and upper triangular: entries below its diagonal are never read.
# They are inline because a LAPACK call costs ten times the arithmetic.

from libc.math cimport INFINITY, fabs, hypot, log, sqrt

from .limits cimport MAX_EFFECTS
from .simd cimport larger


cdef inline bint cholesky(double* matrix, int q) noexcept nogil:
    """Overwrite H with U, where H = U'U.

    Return False if H is indefinite or U has lost digits. U is then for a definite matrix near H.
    """
    cdef bint accurate = True
    for i in range(q):
        pivot = matrix[i * q + i]
        for k in range(i):
            pivot -= matrix[k * q + i] * matrix[k * q + i]
        if not (1e-4 * fabs(matrix[i * q + i]) + 1e-3 < pivot < INFINITY):
            accurate = False
            pivot = larger(fabs(pivot), 1e-10 * fabs(matrix[i * q + i]) + 1e-2)
        pivot = sqrt(pivot)
        matrix[i * q + i] = pivot
        for j in range(i + 1, q):
            entry = matrix[i * q + j]
            for k in range(i):
                entry -= matrix[k * q + i] * matrix[k * q + j]
            matrix[i * q + j] = entry * (1.0 / pivot)
    return accurate


cdef inline void givens_update(double* root, double* row, int q) noexcept nogil:
    """Rotate a row into U, so that U'U gains its outer product. The row is overwritten."""
    for i in range(q):
        length = hypot(root[i * q + i], row[i])
        cosine, sine = root[i * q + i] / length, row[i] / length
        for j in range(i, q):
            entry = root[i * q + j]
            root[i * q + j] = cosine * entry + sine * row[j]
            row[j] = cosine * row[j] - sine * entry


cdef inline void set_diagonal(double* matrix, double value, int q) noexcept nogil:
    for i in range(q):
        for j in range(q):
            matrix[i * q + j] = value if i == j else 0.0


cdef inline void invert(const double* matrix, double* inverse, int q) noexcept nogil:
    for j in range(q):
        inverse[j * q + j] = 1.0 / matrix[j * q + j]
        for i in range(j):
            entry = 0.0
            for k in range(i, j):
                entry -= inverse[i * q + k] * matrix[k * q + j]
            inverse[i * q + j] = entry * inverse[j * q + j]


cdef inline double inner_product(const double* left, const double* right, int q) noexcept nogil:
    cdef double total = 0.0
    for i in range(q):
        total += left[i] * right[i]
    return total


cdef inline double squared_norm(const double* vector, int q) noexcept nogil:
    return inner_product(vector, vector, q)


cdef inline void multiply(const double* matrix, const double* x, double* out, int q) noexcept nogil:
    for i in range(q):
        entry = 0.0
        for j in range(i, q):
            entry += matrix[i * q + j] * x[j]
        out[i] = entry


cdef inline void multiply_transposed(
    const double* matrix, const double* x, double* out, int q
) noexcept nogil:
    for j in range(q):
        entry = 0.0
        for i in range(j + 1):
            entry += matrix[i * q + j] * x[i]
        out[j] = entry


cdef inline double solve(const double* scale, const double* x, double* out, int q) noexcept nogil:
    """Set out = H^-1 x and return x . out, given the `scale` R with R R' = H^-1."""
    cdef double[MAX_EFFECTS] standardised
    multiply_transposed(scale, x, standardised, q)
    multiply(scale, standardised, out, q)
    return squared_norm(standardised, q)


cdef inline double log_determinant(const double* matrix, int q) noexcept nogil:
    cdef double total = 0.0, product = 1.0
    for i in range(q):
        product *= matrix[i * q + i]
        if product < 1e-100:
            total += log(product)
            product = 1.0
    return total + log(product)
