# These functions get the memory of an array for a tenth of the cost of a memoryview. Nothing checks
# its type, so they are for arrays that the package has made, and that the caller keeps alive.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer


# This is a C-contiguous array, seen as `rows` rows of `width` entries.
cdef struct Array:
    void* data
    Py_ssize_t rows, width


cdef inline Array array_of(source) except *:
    """None has no data and no rows."""
    cdef Py_buffer view
    cdef Array array = Array(NULL, 0, 1)
    if source is not None:
        PyObject_GetBuffer(source, &view, PyBUF_C_CONTIGUOUS)
        array.data, array.rows = view.buf, view.shape[0]
        for axis in range(1, view.ndim):
            array.width *= view.shape[axis]
        PyBuffer_Release(&view)
    return array


cdef inline double* doubles_of(source) except? NULL:
    return <double*>array_of(source).data


cdef inline double* row_of(Array array, Py_ssize_t row) noexcept nogil:
    return NULL if array.data == NULL else <double*>array.data + row * array.width
