"""Call a compiled factor without the GIL."""

from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_GetPointer

cdef enum:
    TILE_POINTS = 512

ctypedef int (*Factor)(int, int, const double*, int, const double*, double*, void*) noexcept nogil


def call_factor(capsule, const double[:, ::1] effects, const double[:, ::1] args, double[::1] out):
    """Fill `out` a tile at a time. Return the first status that is not 0, or else 0."""
    cdef Factor factor = <Factor>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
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
