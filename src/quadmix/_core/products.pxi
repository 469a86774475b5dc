# Small matrix products over rows of registers, in blocks whose sums stay in registers.

cdef enum:
    WIDEST = 5
    TALLEST = 4


cdef struct Product:
    # out[h][c] += the sum over i of left[h][i] * right[c][i]. Each has a step for each index.
    const vec* left
    Py_ssize_t left_h, left_i
    const double* right
    Py_ssize_t right_c
    int length
    double* out
    Py_ssize_t out_h, out_c
    double factor


cdef inline void multiply_block(
    const Product* p, Py_ssize_t top, Py_ssize_t first, int height, int width, bint dots
) noexcept nogil:
    """For `dots` the right entries are registers, and the lanes are summed too. Otherwise they
    are numbers, and the results are registers.
    """
    cdef vec[TALLEST * WIDEST] totals
    cdef const vec* left = p.left + top * p.left_h
    cdef const double* right = p.right + first * p.right_c
    cdef double* out = p.out + top * p.out_h + first * p.out_c
    cdef vec entry
    cdef Py_ssize_t i
    cdef int h, c
    for h in range(height):
        for c in range(width):
            totals[h * WIDEST + c] = splat(0.0) if dots else load(out + h * p.out_h + c * p.out_c)
    for i in range(p.length):
        for c in range(width):
            if dots:
                entry = load(right + c * p.right_c + i * LANES)
            else:
                entry = splat(right[c * p.right_c + i])
            for h in range(height):
                totals[h * WIDEST + c] += left[h * p.left_h + i * p.left_i] * entry
    for h in range(height):
        for c in range(width):
            if dots:
                out[h * p.out_h + c * p.out_c] += p.factor * lane_sum(totals[h * WIDEST + c])
            else:
                store(out + h * p.out_h + c * p.out_c, totals[h * WIDEST + c])


cdef inline void multiply_columns(
    const Product* p, int rows, Py_ssize_t first, int width, bint dots
) noexcept nogil:
    cdef int top = 0
    while LANES == 8 and top + 4 <= rows:  # narrower instruction sets have 16 registers
        multiply_block(p, top, first, 4, width, dots)
        top += 4
    while top + 2 <= rows:
        multiply_block(p, top, first, 2, width, dots)
        top += 2
    if top < rows:
        multiply_block(p, top, first, 1, width, dots)


cdef inline void multiply_all(Product p, int rows, int columns, bint dots) noexcept nogil:
    cdef int first = 0, width
    while first < columns:
        width = 3 if columns - first == 6 else min(columns - first, <int>WIDEST)
        if width == 5:
            multiply_columns(&p, rows, first, 5, dots)
        elif width == 4:
            multiply_columns(&p, rows, first, 4, dots)
        elif width == 3:
            multiply_columns(&p, rows, first, 3, dots)
        elif width == 2:
            multiply_columns(&p, rows, first, 2, dots)
        else:
            multiply_columns(&p, rows, first, 1, dots)
        first += width


cdef void add_dots(Product product, int rows, int columns) noexcept nogil:
    multiply_all(product, rows, columns, True)


cdef inline void add_row_dots(
    const vec* left, int rows, const vec* right, int columns, Py_ssize_t stride, int length,
    double factor, double* out, Py_ssize_t out_stride,
) noexcept nogil:
    """out[row][column] += factor * left[row] . right[column]."""
    add_dots(
        Product(
            left, stride, 1, <const double*>right, stride * LANES, length, out, out_stride, 1,
            factor,
        ),
        rows, columns,
    )


cdef void add_combinations(Product product, int rows, int columns) noexcept nogil:
    multiply_all(product, rows, columns, False)


cdef void add_gram(
    const vec* rows, Py_ssize_t stride, int count, int length, double factor, double* out
) noexcept nogil:
    """The upper triangle of out += factor * rows rows'; the lower one gets some of it too."""
    cdef Py_ssize_t j
    for j in range(0, count if length else 0, 4):
        add_row_dots(
            rows + j * stride, min(4, count - j), rows + j * stride, count - j, stride, length,
            factor, out + j * count + j, count,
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
