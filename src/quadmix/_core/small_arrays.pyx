"""These steps of every evaluation would cost more in NumPy's overhead than a small integral."""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int8_t, int64_t

from .bindings.buffers cimport array_of, doubles_of

from numpy import zeros


# This matches PRODUCT in records.py.
cdef struct Product:
    int64_t row, column, left, right


def definite_cholesky(matrix, bint upper):
    """Give the lower or upper triangle F with F F' = matrix, which is contiguous and square.

    Give None unless the matrix is exactly symmetric, finite, and positive definite beyond rounding.
    """
    given = array_of(matrix)
    cdef Py_ssize_t size = given.rows, step = -1 if upper else 1
    result = zeros((size, size))
    # The upper triangle is the lower one with its rows and columns reversed.
    cdef const double* source = <double*>given.data + upper * (size * size - 1)
    cdef double* root = doubles_of(result) + upper * (size * size - 1)
    for i in range(size):
        for j in range(i + 1):
            entry = source[step * (i * size + j)]
            if entry != source[step * (j * size + i)]:
                return None
            for k in range(j):
                entry -= root[step * (i * size + k)] * root[step * (j * size + k)]
            if j < i:
                root[step * (i * size + j)] = entry / root[step * (j * size + j)]
            elif 0.0 < 1e-13 * source[step * (i * size + i)] < entry < INFINITY:
                root[step * (i * size + i)] = sqrt(entry)
            else:
                return None
    return result


def sums_of_products(products, values, Py_ssize_t rows, Py_ssize_t columns):
    """Sum PRODUCT records into a matrix. Those for columns past its last are left out."""
    result = zeros((rows, columns))
    table, numbers, sums = array_of(products), doubles_of(values), doubles_of(result)
    for n in range(table.rows):
        each = <const Product*>table.data + n
        if each.column < columns:
            sums[each.row * columns + each.column] += numbers[each.left] * numbers[each.right]
    return result


cdef double pairwise_sum(const double* terms, const double* weights, Py_ssize_t count) noexcept:
    cdef Py_ssize_t half = count // 2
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
    """Sum contiguous doubles. A term of weight 0 counts for nothing, even if it is infinite."""
    array = array_of(terms)
    return pairwise_sum(<double*>array.data, doubles_of(weights), array.rows)


def all_acceptable(values, statuses, int8_t worst):
    """Say whether no status is above `worst`, and no value is NaN or plus infinity."""
    array, codes = array_of(values), <const int8_t*>array_of(statuses).data
    cdef bint acceptable = True
    for i in range(array.rows):
        acceptable &= (codes[i] <= worst) & ((<double*>array.data)[i] < INFINITY)
    return acceptable
