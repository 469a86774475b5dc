# Rows with unit noise and slopes B on a standard normal u have the covariance V = I + B B'.
# These functions whiten such rows, and differentiate their log density twice.
#
# Every cluster has the same number of rows here, so each lane of a register is one cluster.

cdef enum:
    PAIR_REGISTERS = 4  # The information is summed over this many registers of clusters at a time.


# A pair of columns x and y stands for a parameter in which V has the derivative x y' + y x'.
cdef struct ColumnPair:
    int64_t left, right


cdef inline vec whiten(vec* slopes, vec* table, int rows, int q, int columns) noexcept nogil:
    """Multiply the table by the inverse of the lower root of V, and return the root's log det.

    The root comes from reflections of [I, B], since forming V would lose half of the digits.
    """
    cdef vec log_root = splat(0.0), square, length, per_length, per_reflector, product
    for k in range(rows):
        square = splat(1.0)
        for e in range(q):
            square += slopes[k * q + e] * slopes[k * q + e]
        length = square_root(square)
        log_root += 0.5 * vlog(square)
        per_length, per_reflector = reciprocal(length), reciprocal(square + length)
        for column in range(columns):
            table[k * columns + column] *= per_length
        for j in range(k + 1, rows):
            product = splat(0.0)
            for e in range(q):
                product += slopes[k * q + e] * slopes[j * q + e]
            for e in range(q):
                slopes[j * q + e] -= product * per_reflector * slopes[k * q + e]
            for column in range(columns):
                table[j * columns + column] -= product * per_length * table[k * columns + column]
    return log_root


cdef inline vec column_product(
    const vec* table, int rows, int columns, int a, int b
) noexcept nogil:
    cdef vec total = splat(0.0)
    for k in range(rows):
        total += table[k * columns + a] * table[k * columns + b]
    return total


cdef void add_pair_information(
    const vec* products, const vec* moments, int columns, int registers, const ColumnPair* pairs,
    Py_ssize_t count, double* information,
) noexcept nogil:
    """Add to the upper triangle of the information, from arrays [column][column][register].

    With G the `products` x' V^-1 y and g = x' V^-1 (residual), the `moments` are g g' - G / 2.
    """
    cdef vec total
    for t in range(count):
        x, y = pairs[t].left * columns, pairs[t].right * columns
        for other in range(t, count):
            left, right = pairs[other].left, pairs[other].right
            xx, xy = (x + left) * PAIR_REGISTERS, (x + right) * PAIR_REGISTERS
            yx, yy = (y + left) * PAIR_REGISTERS, (y + right) * PAIR_REGISTERS
            total = splat(0.0)
            for n in range(registers):
                total += (
                    products[xx + n] * moments[yy + n] + moments[xx + n] * products[yy + n]
                    + products[xy + n] * moments[yx + n] + moments[xy + n] * products[yx + n]
                )
            information[t * count + other] += lane_sum(total)
