"""Steps of every evaluation for which NumPy's overhead would exceed a small integral's cost."""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int8_t, int64_t

from numpy import zeros

include "buffers.pxi"


def definite_cholesky(matrix, bint upper):
    """The lower or upper triangle F with F F' = matrix, which is contiguous and square.

    None unless the matrix is exactly symmetric, finite, and positive definite beyond rounding.
    """
    cdef Array given = array_of(matrix)
    cdef Py_ssize_t size = given.rows, step = -1 if upper else 1, i, j, k
    result = zeros((size, size))
    # The upper factor is the lower one with rows and columns reversed.
    cdef const double* source = <double*>given.data + upper * (size * size - 1)
    cdef double* factor = doubles_of(result) + upper * (size * size - 1)
    cdef double entry
    for i in range(size):
        for j in range(i + 1):
            entry = source[step * (i * size + j)]
            if entry != source[step * (j * size + i)]:
                return None
            for k in range(j):
                entry -= factor[step * (i * size + k)] * factor[step * (j * size + k)]
            if j < i:
                factor[step * (i * size + j)] = entry / factor[step * (j * size + j)]
            elif 0.0 < 1e-13 * source[step * (i * size + i)] < entry < INFINITY:
                factor[step * (i * size + i)] = sqrt(entry)
            else:
                return None
    return result


def sums_of_products(products, values, Py_ssize_t rows, Py_ssize_t columns):
    """A matrix to which each row (row, column, left, right) adds values[left] * values[right].

    Products for columns past the last are left out.
    """
    result = zeros((rows, columns))
    cdef Array table = array_of(products)
    cdef const int64_t* product = <int64_t*>table.data
    cdef const double* factors = doubles_of(values)
    cdef double* sums = doubles_of(result)
    cdef Py_ssize_t _
    for _ in range(table.rows):
        if product[1] < columns:
            sums[product[0] * columns + product[1]] += factors[product[2]] * factors[product[3]]
        product += 4
    return result


cdef double pairwise_sum(const double* terms, const double* weights, Py_ssize_t count) noexcept:
    cdef Py_ssize_t half = count // 2, i
    cdef double total = 0.0
    if count > 32:
        total = pairwise_sum(terms, weights, half)
        if weights != NULL:
            weights += half
        return total + pairwise_sum(terms + half, weights, count - half)
    for i in range(count):
        if weights == NULL:
            total += terms[i]
        elif weights[i] != 0.0:
            total += weights[i] * terms[i]
    return total


def weighted_sum(terms, weights):
    """Of contiguous doubles. A term of weight 0 counts for nothing, even if it is infinite."""
    cdef Array array = array_of(terms)
    return pairwise_sum(<double*>array.data, doubles_of(weights), array.rows)


def all_acceptable(values, statuses, int8_t worst):
    """Whether no status is above `worst`, and no value is NaN or plus infinity."""
    cdef Array array = array_of(values)
    cdef const int8_t* codes = <int8_t*>array_of(statuses).data
    cdef bint sound = True
    cdef Py_ssize_t i
    for i in range(array.rows):
        sound &= (codes[i] <= worst) & ((<double*>array.data)[i] < INFINITY)
    return sound
