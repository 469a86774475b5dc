"""This finds Gauss-Hermite rules for the standard normal law, as Golub and Welsch did.

The nodes are the eigenvalues of the Jacobi matrix. Squared eigenvectors would lose the small
weights, so one Newton step polishes each node, and its log weight comes from the recurrence.
"""

from libc.math cimport fabs, log, sqrt

import numpy as np
from scipy.linalg.lapack import dsterf


# This holds the orthonormal polynomials of degrees order and order - 1, over exp(log_scale).
cdef struct Polynomials:
    double last, previous, log_scale


cdef Polynomials recur(double x, int order, const double* roots) noexcept nogil:
    cdef double previous = 0.0, last = 1.0, log_scale = 0.0
    for degree in range(order):
        previous, last = last, (x * last - roots[degree] * previous) * (1.0 / roots[degree + 1])
        if fabs(last) > 1e100:
            previous, last, log_scale = previous * 1e-100, last * 1e-100, log_scale + log(1e100)
    return Polynomials(last, previous, log_scale)


cdef squared_nodes(int order):
    """Give the squares of the positive nodes, ascending.

    The square of the Jacobi matrix splits by parity. Its odd half has them as eigenvalues, at a
    quarter of the cost.
    """
    cdef int half = order // 2, i
    diagonal, beside = np.empty(half), np.empty(max(half - 1, 1))  # SciPy needs one entry.
    cdef double[::1] diagonal_view = diagonal, beside_view = beside
    for i in range(half):
        diagonal_view[i] = 2 * i + 1 + (2 * i + 2 if 2 * i + 2 < order else 0)
    for i in range(beside_view.shape[0]):
        beside_view[i] = sqrt((2.0 * i + 2.0) * (2.0 * i + 3.0))
    # SciPy's Cython interface would tie this binary to the width of its LAPACK's integers.
    squares, status = dsterf(diagonal, beside)
    if status:
        raise ArithmeticError(f"LAPACK found no eigenvalues for order {order}")
    return squares


cdef void polish(
    int order, const double[::1] squares, double* nodes, double* log_weights, double* roots
) noexcept nogil:
    cdef int half = order // 2, i
    for i in range(order + 1):
        roots[i] = sqrt(i)
    for i in range(half, order):
        x = sqrt(squares[i - (order - half)]) if 2 * i + 1 > order else 0.0
        at = recur(x, order, roots)
        step = -at.last / (roots[order] * at.previous)
        # The weight is 1 / (order previous^2). At a root the derivative of log previous is x.
        log_weights[i] = -log(order * at.previous * at.previous) - 2.0 * (at.log_scale + x * step)
        log_weights[order - 1 - i] = log_weights[i]
        nodes[order - 1 - i] = -(x + step)
        nodes[i] = x + step


def golub_welsch(double[:, ::1] rule):
    """Fill the first row with the ascending nodes, and the second with their log weights."""
    cdef int order = rule.shape[1]
    cdef double[::1] roots = np.empty(order + 1)
    cdef const double[::1] squares = squared_nodes(order)
    with nogil:
        polish(order, squares, &rule[0, 0], &rule[1, 0], &roots[0])
