# These are small matrix products over rows of registers, in panels whose sums stay in registers.
# They are included rather than cimported, since a .pxd would inline them into every caller.

cdef enum:
    PANEL_WIDTH = 5
    PANEL_HEIGHT = 4


# This describes out[h][c] += alpha * the sum over i < length of left[h][i] * right[c][i].
# A field such as left_h is the stride of that array in that index.
cdef struct Gemm:
    const vec* left
    Py_ssize_t left_h, left_i
    const double* right
    Py_ssize_t right_c
    int length
    double* out
    Py_ssize_t out_h, out_c
    double alpha


cdef inline void gemm_panel(
    const Gemm* p, Py_ssize_t top, Py_ssize_t first, int height, int width, bint dots
) noexcept nogil:
    cdef vec[PANEL_HEIGHT][PANEL_WIDTH] totals
    cdef const vec* left = p.left + top * p.left_h
    cdef const double* right = p.right + first * p.right_c
    cdef double* out = p.out + top * p.out_h + first * p.out_c
    cdef vec entry
    for h in range(height):
        for c in range(width):
            totals[h][c] = splat(0.0) if dots else load(out + h * p.out_h + c * p.out_c)
    for i in range(p.length):
        for c in range(width):
            if dots:
                entry = load(right + c * p.right_c + i * LANES)
            else:
                entry = splat(right[c * p.right_c + i])
            for h in range(height):
                totals[h][c] += left[h * p.left_h + i * p.left_i] * entry
    for h in range(height):
        for c in range(width):
            if dots:
                out[h * p.out_h + c * p.out_c] += p.alpha * lane_sum(totals[h][c])
            else:
                store(out + h * p.out_h + c * p.out_c, totals[h][c])


cdef inline void gemm_columns(
    const Gemm* p, int rows, Py_ssize_t first, int width, bint dots
) noexcept nogil:
    cdef int top = 0
    while LANES == 8 and top + 4 <= rows:  # Narrower instruction sets have only 16 registers.
        gemm_panel(p, top, first, 4, width, dots)
        top += 4
    while top + 2 <= rows:
        gemm_panel(p, top, first, 2, width, dots)
        top += 2
    if top < rows:
        gemm_panel(p, top, first, 1, width, dots)


cdef inline void gemm(Gemm p, int rows, int columns, bint dots) noexcept nogil:
    cdef int first = 0, width
    while first < columns:
        width = 3 if columns - first == 6 else min(columns - first, <int>PANEL_WIDTH)
        if width == 5:
            gemm_columns(&p, rows, first, 5, dots)
        elif width == 4:
            gemm_columns(&p, rows, first, 4, dots)
        elif width == 3:
            gemm_columns(&p, rows, first, 3, dots)
        elif width == 2:
            gemm_columns(&p, rows, first, 2, dots)
        else:
            gemm_columns(&p, rows, first, 1, dots)
        first += width


cdef void add_dots(Gemm product, int rows, int columns) noexcept nogil:
    """The entries of `right` are registers, and the sums run over their lanes too."""
    gemm(product, rows, columns, True)


cdef void add_combinations(Gemm product, int rows, int columns) noexcept nogil:
    """The entries of `right` are numbers, those of `out` are registers, and alpha is ignored."""
    gemm(product, rows, columns, False)


cdef inline void add_row_dots(
    const vec* left, int rows, const vec* right, int columns, Py_ssize_t stride, int length,
    double alpha, double* out, Py_ssize_t out_stride,
) noexcept nogil:
    """Add alpha * left[row] . right[column] to out[row][column]."""
    cdef Gemm product = Gemm(
        left, stride, 1, <const double*>right, stride * LANES, length, out, out_stride, 1, alpha
    )
    add_dots(product, rows, columns)


cdef void add_gram(
    const vec* rows, Py_ssize_t stride, int count, int length, double alpha, double* out
) noexcept nogil:
    """Add alpha * rows rows' to the upper triangle of `out`. Some entries below it change too."""
    cdef Py_ssize_t j
    for j in range(0, count if length else 0, 4):
        add_row_dots(
            rows + j * stride, min(4, count - j), rows + j * stride, count - j, stride, length,
            alpha, out + j * count + j, count,
        )


cdef inline double triple_dot(
    const double* first, const double* second, const double* third, Py_ssize_t count
) noexcept nogil:
    """Whole registers are read, so past `count`, `first` must be zero and the others finite."""
    cdef vec total = splat(0.0)
    for i from 0 <= i < count by LANES:
        total += load(first + i) * load(second + i) * load(third + i)
    return lane_sum(total)
