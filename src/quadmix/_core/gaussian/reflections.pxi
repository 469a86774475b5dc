# Householder reflections shorten a cluster's rows, and find the directions that the rows see.

cdef extern from *:
    const double NEGLIGIBLE_SLOPE "1e-11"  # A smaller share of the slopes is taken for rounding.


cdef inline double make_reflector(double* vector, Py_ssize_t count) noexcept nogil:
    """Overwrite a vector with the v for which I - v v' takes it onto the first axis.

    Return the entry that it then has on that axis.
    """
    cdef double length = sqrt(dot(vector, vector, count))
    cdef double image = -length if vector[0] > 0.0 else length
    vector[0] -= image
    cdef double scale = 1.0 / sqrt(length * fabs(vector[0])) if length > 0.0 else 0.0
    for i in range(count):
        vector[i] *= scale
    return image


cdef inline void reflect(const double* reflector, double* vector, Py_ssize_t count) noexcept nogil:
    cdef double product = dot(reflector, vector, count)
    cdef vec step
    for i from 0 <= i < count by LANES:
        step = keep(first_lanes(count - i), product * load(reflector + i))
        store(vector + i, load(vector + i) - step)


cdef inline void triangularise(
    double* table, Py_ssize_t stride, int columns, Py_ssize_t rows, Py_ssize_t steps
) noexcept nogil:
    """Rotate the rows so that the first `steps` columns are zero below the diagonal."""
    for k in range(min(steps, rows - 1)):
        reflector = table + k * stride + k
        diagonal = make_reflector(reflector, rows - k)
        for column in range(k + 1, columns):
            reflect(reflector, table + column * stride + k, rows - k)
        fill(reflector, 0.0, rows - k)
        reflector[0] = diagonal


cdef int turn_to_slopes(double* table, int rows, int q, Py_ssize_t stride) noexcept nogil:
    """Rotate u so that `rows` slopes on it fill as few axes as they can, and count those axes.

    The slopes have sizes of about 1 at most. They are followed by q more rows, which turn too.
    """
    cdef int longest = 0
    for k in range(q):
        greatest = 0.0
        for i in range(k, rows):
            length = squared_norm(table + i * stride + k, q - k)
            if length > greatest:
                longest, greatest = i, length
        if not greatest > NEGLIGIBLE_SLOPE * NEGLIGIBLE_SLOPE:
            return k
        pivot, other = table + k * stride, table + longest * stride
        for j in range(k, q):
            pivot[j], other[j] = other[j], pivot[j]
        make_reflector(pivot + k, q - k)
        for i in range(k + 1, rows + q):
            reflect(pivot + k, table + i * stride + k, q - k)
    return q
