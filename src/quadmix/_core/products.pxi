# Two small matrix products over rows of registers, with their accumulators in registers.

cdef enum:
    WIDEST = 6


cdef inline void add_dots_of(
    const vec* left, const vec* right, Py_ssize_t stride, int length, double factor,
    double* out, Py_ssize_t out_stride, int width,
) noexcept nogil:
    cdef vec[WIDEST] totals
    cdef int i, c
    for c in range(width):
        totals[c] = left[0] * right[c * stride]
    for i in range(1, length):
        for c in range(width):
            totals[c] += left[i] * right[c * stride + i]
    for c in range(width):
        out[c * out_stride] += factor * lane_sum(totals[c])


cdef inline void add_dots(
    const vec* left, const vec* right, Py_ssize_t stride, int length, double factor,
    double* out, Py_ssize_t out_stride, int count,
) noexcept nogil:
    """out[c] += factor * left . right[c], for `count` rows of `right`; length is at least 1."""
    while count >= WIDEST:
        add_dots_of(left, right, stride, length, factor, out, out_stride, WIDEST)
        right += WIDEST * stride
        out += WIDEST * out_stride
        count -= WIDEST
    if count == 5:
        add_dots_of(left, right, stride, length, factor, out, out_stride, 5)
    elif count == 4:
        add_dots_of(left, right, stride, length, factor, out, out_stride, 4)
    elif count == 3:
        add_dots_of(left, right, stride, length, factor, out, out_stride, 3)
    elif count == 2:
        add_dots_of(left, right, stride, length, factor, out, out_stride, 2)
    elif count == 1:
        add_dots_of(left, right, stride, length, factor, out, out_stride, 1)


cdef inline void add_combinations_of(
    const vec* sheet, int rows, int cells, const double* design, Py_ssize_t stride, vec* out,
    int width,
) noexcept nogil:
    cdef vec[WIDEST] totals
    cdef Py_ssize_t cell, i
    cdef int c
    for cell in range(cells):
        for c in range(width):
            totals[c] = out[c * cells + cell]
        for i in range(rows):
            for c in range(width):
                totals[c] += design[c * stride + i] * sheet[i * cells + cell]
        for c in range(width):
            out[c * cells + cell] = totals[c]


cdef void add_combinations(
    const vec* sheet, int rows, int cells, const double* design, Py_ssize_t stride, vec* out,
    int count,
) noexcept nogil:
    """out[c][cell] += the sum over rows of design[c][row] * sheet[row][cell]."""
    while count >= WIDEST:
        add_combinations_of(sheet, rows, cells, design, stride, out, WIDEST)
        design += WIDEST * stride
        out += WIDEST * cells
        count -= WIDEST
    if count == 5:
        add_combinations_of(sheet, rows, cells, design, stride, out, 5)
    elif count == 4:
        add_combinations_of(sheet, rows, cells, design, stride, out, 4)
    elif count == 3:
        add_combinations_of(sheet, rows, cells, design, stride, out, 3)
    elif count == 2:
        add_combinations_of(sheet, rows, cells, design, stride, out, 2)
    elif count == 1:
        add_combinations_of(sheet, rows, cells, design, stride, out, 1)


cdef void add_gram(
    const vec* rows, Py_ssize_t stride, int count, int length, double factor, double* out
) noexcept nogil:
    """The upper triangle of out += factor * rows rows'."""
    cdef Py_ssize_t j
    for j in range(count if length else 0):
        add_dots(
            rows + j * stride, rows + j * stride, stride, length, factor, out + j * count + j, 1,
            count - j,
        )


cdef inline double triple_dot(
    const double* first, const double* second, const double* third, Py_ssize_t count
) noexcept nogil:
    """Whole registers are read: past `count`, `first` must be zero and the others finite."""
    cdef vec total = splat(0.0)
    cdef Py_ssize_t i
    for i from 0 <= i < count by LANES:
        total += load(first + i) * load(second + i) * load(third + i)
    return lane_sum(total)
