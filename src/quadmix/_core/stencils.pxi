# The gradient and curvature of an integrand that gives only values, by central differences.
# The steps are taken along the axes of the search's current scale, so they suit any peak.


cdef double stencil_width(const Search* search, double least) noexcept nogil:
    """In standard deviations; wider where the integrand's size would hide the differences."""
    return larger(least, 1e-4 * sqrt(fabs(search.value))) if search.value > -INFINITY else least


cdef void stencil_grid(
    const Search* search, double width, PointList* points, Grid* grid, int q
) noexcept nogil:
    """The trial point; then, for each pair of axes k <= j, a step along both and its opposite."""
    cdef double[MAX_EFFECTS] x, offset
    cdef int count = 1, k, j, i
    for i in range(q):
        points.offsets[i * PROBE_POINTS] = 0.0
    for k in range(q):
        for j in range(k, q):
            fill(x, 0.0, q)
            x[k] = x[j] = width
            multiply(search.scale, x, offset, q)
            for i in range(q):
                points.offsets[i * PROBE_POINTS + count] = offset[i]
                points.offsets[i * PROBE_POINTS + count + 1] = -offset[i]
            count += 2
    set_listed_grid(grid, search.trial, Axis(count, points.offsets, NULL), PROBE_POINTS, q)


cdef double read_stencil(
    const Search* search, double width, const double* values, Evaluation* result, int q
) noexcept nogil:
    """Fill `result`, and return by what factor its scale differs from the stencil's at most."""
    cdef double[MAX_SQUARE] root, change
    cdef double[MAX_EFFECTS] slopes
    cdef double bend, ratio = 1.0
    cdef int place = 1, k, j, i
    result.value = values[0]
    for k in range(q):
        slopes[k] = (values[place] - values[place + 1]) / (2.0 * width)
        for j in range(k, q):
            bend = (2.0 * values[0] - values[place] - values[place + 1]) / (width * width)
            root[k * q + j] = bend
            if not fabs(bend) < INFINITY:  # outside the support, or at its edge
                result.value = -INFINITY
            place += 2
    for k in range(q):
        for j in range(k + 1, q):
            root[k * q + j] = 0.5 * (root[k * q + j] - root[k * q + k] - root[j * q + j])
    cholesky(root, q)
    invert(root, change, q)
    for k in range(q):
        ratio = larger(ratio, larger(root[k * q + k], change[k * q + k]))
        for j in range(k, q):
            result.scale[k * q + j] = 0.0
            for i in range(k, j + 1):
                result.scale[k * q + j] += search.scale[k * q + i] * change[i * q + j]
    invert(search.scale, root, q)
    multiply_transposed(root, slopes, result.gradient, q)
    return ratio
