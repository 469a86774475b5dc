# Tiny upper-triangular matrices, q by q in row order. Entries below the diagonal are never read.
# These are inline because a LAPACK call costs ten times the arithmetic.


cdef inline bint cholesky(double* matrix, int q) noexcept nogil:
    """Overwrite H with U, where H = U'U.

    False if H is indefinite or U has lost digits. U then belongs to a definite matrix near H.
    """
    cdef int i, j, k
    cdef double pivot, entry
    cdef bint sound = True
    for i in range(q):
        pivot = matrix[i * q + i]
        for k in range(i):
            pivot -= matrix[k * q + i] * matrix[k * q + i]
        if not (1e-4 * fabs(matrix[i * q + i]) + 1e-3 < pivot < INFINITY):
            sound = False
            pivot = larger(fabs(pivot), 1e-10 * fabs(matrix[i * q + i]) + 1e-2)
        pivot = sqrt(pivot)
        matrix[i * q + i] = pivot
        for j in range(i + 1, q):
            entry = matrix[i * q + j]
            for k in range(i):
                entry -= matrix[k * q + i] * matrix[k * q + j]
            matrix[i * q + j] = entry * (1.0 / pivot)
    return sound


cdef void rotate_in(double* root, double* row, int q) noexcept nogil:
    """Givens update of U so that U'U gains row row'. The row is overwritten."""
    cdef int i, j
    cdef double length, cosine, sine, entry
    for i in range(q):
        length = hypot(root[i * q + i], row[i])
        cosine, sine = root[i * q + i] / length, row[i] / length
        for j in range(i, q):
            entry = root[i * q + j]
            root[i * q + j] = cosine * entry + sine * row[j]
            row[j] = cosine * row[j] - sine * entry


cdef inline void set_diagonal(double* matrix, double value, int q) noexcept nogil:
    cdef int i, j
    for i in range(q):
        for j in range(q):
            matrix[i * q + j] = value if i == j else 0.0


cdef inline void invert(const double* matrix, double* inverse, int q) noexcept nogil:
    cdef int i, j, k
    cdef double entry
    for j in range(q):
        inverse[j * q + j] = 1.0 / matrix[j * q + j]
        for i in range(j):
            entry = 0.0
            for k in range(i, j):
                entry -= inverse[i * q + k] * matrix[k * q + j]
            inverse[i * q + j] = entry * inverse[j * q + j]


cdef inline void multiply(
    const double* matrix, const double* vector, double* product, int q
) noexcept nogil:
    cdef int i, j
    cdef double entry
    for i in range(q):
        entry = 0.0
        for j in range(i, q):
            entry += matrix[i * q + j] * vector[j]
        product[i] = entry


cdef inline void multiply_transposed(
    const double* matrix, const double* vector, double* product, int q
) noexcept nogil:
    cdef int i, j
    cdef double entry
    for j in range(q):
        entry = 0.0
        for i in range(j + 1):
            entry += matrix[i * q + j] * vector[i]
        product[j] = entry


cdef inline double inner_product(const double* left, const double* right, int q) noexcept nogil:
    cdef double total = 0.0
    cdef int i
    for i in range(q):
        total += left[i] * right[i]
    return total


cdef inline double log_determinant(const double* matrix, int q) noexcept nogil:
    cdef double total = 0.0, product = 1.0
    cdef int i
    for i in range(q):
        product *= matrix[i * q + i]
        if product < 1e-100:
            total += log(product)
            product = 1.0
    return total + log(product)
