"""These functions form the effects at which factors are called, and call a compiled factor."""

from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_GetPointer

cdef enum:
    TILE_POINTS = 512  # A compiled factor gets at most this many points in a call.

ctypedef int (*CFactor)(int, int, const double*, int, const double*, double*, void*) noexcept nogil


def affine_effects(
    const double[:, ::1] u, const double[:] mean, const double[:, :] cholesky, double[:, ::1] out
):
    """Fill each row of `out` with mean + cholesky u.

    BLAS would round a row differently according to how many rows there are.
    """
    cdef Py_ssize_t count = u.shape[0], effects = out.shape[1], width = u.shape[1]
    cdef const double* source = &u[0, 0]
    cdef double* target = &out[0, 0]
    with nogil:
        for k in range(effects):
            centre = mean[k]
            for point in range(count):
                target[point * effects + k] = centre
            for j in range(width):
                slope = cholesky[k, j]
                for point in range(count):
                    target[point * effects + k] += slope * source[point * width + j]


def call_factor(capsule, const double[:, ::1] effects, const double[:, ::1] args, double[::1] out):
    """Fill `out` a tile at a time, without the GIL. Return the first failing status, or 0."""
    cdef CFactor factor = <CFactor>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
    cdef void* user_data = PyCapsule_GetContext(capsule)
    cdef Py_ssize_t first
    cdef int status = 0
    with nogil:
        for first from 0 <= first < out.shape[0] by TILE_POINTS:
            status = factor(
                min(<Py_ssize_t>TILE_POINTS, out.shape[0] - first), effects.shape[1],
                &effects[first, 0], args.shape[1], &args[first, 0] if args.shape[1] else NULL,
                &out[first], user_data,
            )
            if status:
                break
    return status
