# Central differences give the gradient and curvature of an integrand that provides only values.
# The steps follow the axes of the search's current scale, so they suit a mode of any width.


cdef double difference_step_for(const ModeSearch* search, double least) noexcept nogil:
    """Give the step in SDs. It is wider where the log integrand's size would hide differences."""
    return larger(least, 1e-4 * sqrt(fabs(search.value))) if search.value > -INFINITY else least


cdef void difference_grid(
    const ModeSearch* search, double step, PointList* points, Grid* grid, int q
) noexcept nogil:
    """List the trial point, and for each pair of axes k <= j a step along both and its opposite."""
    cdef double[MAX_EFFECTS] x, offset
    cdef int count = 1
    for i in range(q):
        points.offsets[i * MAX_POINTS] = 0.0
    for k in range(q):
        for j in range(k, q):
            fill(x, 0.0, q)
            x[k] = x[j] = step
            multiply(search.scale, x, offset, q)
            for i in range(q):
                points.offsets[i * MAX_POINTS + count] = offset[i]
                points.offsets[i * MAX_POINTS + count + 1] = -offset[i]
            count += 2
    set_listed_grid(grid, search.trial, Axis(count, points.offsets, NULL), MAX_POINTS, q)


cdef double read_differences(
    const ModeSearch* search, double step, const double* values, Quadratic* result, int q
) noexcept nogil:
    """Fill `result`, and return the largest ratio between its scale and the search's."""
    cdef double[MAX_SQUARE] root, change
    cdef double[MAX_EFFECTS] slopes
    cdef double ratio = 1.0
    cdef int index = 1
    result.value = values[0]
    for k in range(q):
        slopes[k] = (values[index] - values[index + 1]) / (2.0 * step)
        for j in range(k, q):
            root[k * q + j] = (2.0 * values[0] - values[index] - values[index + 1]) / (step * step)
            if not fabs(root[k * q + j]) < INFINITY:  # Some point is outside the support.
                result.value = -INFINITY
            index += 2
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
