# These functions run the linear algebra of Gaussian rows over clusters, without the GIL.
# engine_baseline.pyi gives the shapes.


cdef class Scratch:
    """This owns an aligned array of doubles, with room to read whole registers past its end."""

    cdef Arena arena
    cdef double* data

    def __init__(self, size_t count):
        reserve_doubles(&self.arena, count)
        allocate(&self.arena)
        self.data = reserve_doubles(&self.arena, count)
        fill(self.data, 0.0, count + MAX_LANES)

    def __dealloc__(self):
        free(self.arena.memory)


cdef inline vec load_clusters(const double* row, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Read a register from an array that is not padded. Lanes past its end are zero."""
    cdef double[MAX_LANES] lanes
    if first + LANES <= end:
        return load(row + first)
    for lane in range(LANES):
        lanes[lane] = row[first + lane] if first + lane < end else 0.0
    return load(lanes)


cdef inline void store_clusters(
    double* row, Py_ssize_t first, Py_ssize_t end, vec value
) noexcept nogil:
    cdef double[MAX_LANES] lanes
    if first + LANES <= end:
        store(row + first, value)
    else:
        store(lanes, value)
        copy(row + first, lanes, end - first)


cdef void load_table(vec* out, const double[:, :, ::1] table, Py_ssize_t first) noexcept nogil:
    cdef const double* source = &table[0, 0, 0]
    for entry in range(table.shape[0] * table.shape[1]):
        out[entry] = load_clusters(source + entry * table.shape[2], first, table.shape[2])


def shorten_rows(
    const double[:, ::1] design, const double[::1] response, const double[::1] multipliers,
    const int64_t[::1] offsets, double[:, :, ::1] leading, double[:, ::1] others,
    const int64_t[::1] other_offsets,
):
    """Rotate each cluster's rows, so that its first columns are zero but in the `leading` rows.

    A cluster with room for fewer `others` than it has left gets its whole triangular root.
    """
    cdef int kept = leading.shape[0], columns = leading.shape[1]
    cdef Py_ssize_t clusters = leading.shape[2], stride = 0
    for c in range(clusters):
        stride = max(stride, offsets[c + 1] - offsets[c] + MAX_LANES)
    scratch = Scratch(columns * stride)
    cdef double* table = scratch.data
    cdef const double* source
    with nogil:
        for c in range(clusters):
            first, rows = offsets[c], offsets[c + 1] - offsets[c]
            room = other_offsets[c + 1] - other_offsets[c] if others is not None else 0
            for column in range(columns if rows else 0):
                source = &design[column, first] if column < design.shape[0] else &response[first]
                copy(table + column * stride, source, rows)
                for i in range(rows if multipliers is not None else 0):
                    table[column * stride + i] *= multipliers[first + i]
            triangularise(table, stride, columns, rows, kept + room * (kept + room < rows))
            for column in range(columns):
                for i in range(kept):
                    leading[i, column, c] = table[column * stride + i] if i < rows else 0.0
                for i in range(room if column >= kept else 0):
                    others[column - kept, other_offsets[c] + i] = table[column * stride + kept + i]


def whiten_rows(const double[:, :, ::1] slopes, double[:, :, ::1] table, double[::1] log_roots):
    """Whiten each cluster's table in place, and write the log determinant of its root."""
    cdef int rows = table.shape[0], columns = table.shape[1], q = slopes.shape[1]
    cdef Py_ssize_t clusters = table.shape[2]
    scratch = Scratch(rows * (columns + q) * LANES)
    cdef vec* own_table = <vec*>scratch.data
    cdef vec* own_slopes = own_table + rows * columns
    cdef double* out = &table[0, 0, 0]
    with nogil:
        for c from 0 <= c < clusters by LANES:
            load_table(own_slopes, slopes, c)
            load_table(own_table, table, c)
            log_root = whiten(own_slopes, own_table, rows, q, columns)
            store_clusters(&log_roots[0], c, clusters, log_root)
            for entry in range(rows * columns):
                store_clusters(out + entry * clusters, c, clusters, own_table[entry])


def differentiate_pairs(
    const double[:, :, ::1] table, const double[:, :, ::1] scores, const double[::1] priors,
    const double[::1] weights, const int64_t[:, ::1] pairs, double[:, ::1] pair_scores,
    double[:, ::1] information,
):
    """Write the scores of some pairs of a whitened table's columns, and add up any information.

    `scores` has the columns' products with some residuals, whose squares are summed. `priors` is
    taken off the columns' products with themselves.
    """
    cdef int rows = table.shape[0], columns = table.shape[1], points = scores.shape[0]
    cdef Py_ssize_t clusters = table.shape[2], size = columns * columns * PAIR_REGISTERS
    scratch = Scratch((2 * size + (rows + points) * columns) * LANES)
    cdef vec* products = <vec*>scratch.data
    cdef vec* moments = products + size
    cdef vec* own_table = moments + size
    cdef vec* own_scores = own_table + rows * columns
    cdef vec score, product, moment, weight
    cdef int n = 0
    with nogil:
        for c from 0 <= c < clusters by LANES:
            load_table(own_table, table, c)
            load_table(own_scores, scores, c)
            for t in range(pairs.shape[0]):
                score = column_product(own_scores, points, columns, pairs[t, 0], pairs[t, 1])
                score -= column_product(own_table, rows, columns, pairs[t, 0], pairs[t, 1])
                store_clusters(&pair_scores[t, 0], c, clusters, score)
            if information is None:
                continue
            weight = load_clusters(&weights[0], c, clusters)
            for a in range(columns):
                for b in range(a + 1):
                    product = column_product(own_table, rows, columns, a, b) - priors[a] * (a == b)
                    moment = column_product(own_scores, points, columns, a, b) - 0.5 * product
                    ab, ba = a * columns + b, b * columns + a
                    products[ab * PAIR_REGISTERS + n] = products[ba * PAIR_REGISTERS + n] = product
                    moment = weighted(moment, weight)
                    moments[ab * PAIR_REGISTERS + n] = moments[ba * PAIR_REGISTERS + n] = moment
            n += 1
            if n == PAIR_REGISTERS or c + LANES >= clusters:
                add_pair_information(
                    products, moments, columns, n, <const ColumnPair*>&pairs[0, 0], pairs.shape[0],
                    &information[0, 0],
                )
                n = 0


def cross_pairs(
    const double[:, :, ::1] design, const double[:, :, ::1] table, const double[:, :, ::1] scores,
    const int64_t[:, ::1] pairs, double[:, ::1] information,
):
    """Write the information between each pair and the coefficient of each column of a design."""
    cdef int rows = table.shape[0], columns = table.shape[1], width = design.shape[1]
    scratch = Scratch(((pairs.shape[0] + rows) * width + (rows + 1) * columns) * LANES)
    cdef vec* sums = <vec*>scratch.data
    cdef vec* own_design = sums + pairs.shape[0] * width
    cdef vec* own_table = own_design + rows * width
    cdef vec* own_scores = own_table + rows * columns
    cdef vec change
    with nogil:
        for c from 0 <= c < table.shape[2] by LANES:
            load_table(own_design, design, c)
            load_table(own_table, table, c)
            load_table(own_scores, scores, c)
            for t in range(pairs.shape[0]):
                left, right = pairs[t, 0], pairs[t, 1]
                for k in range(rows):
                    change = own_table[k * columns + left] * own_scores[right]
                    change += own_table[k * columns + right] * own_scores[left]
                    for column in range(width):
                        sums[t * width + column] += change * own_design[k * width + column]
        for t in range(pairs.shape[0]):
            for column in range(width):
                information[t, column] = lane_sum(sums[t * width + column])


def turn_roots(const double[:, :, ::1] slopes, double[:, :, ::1] roots, int64_t[::1] ranks):
    """Rotate each root so that the slopes on its columns fill the first `ranks` of them."""
    cdef int rows = slopes.shape[1], q = slopes.shape[2], stride = q + MAX_LANES
    scratch = Scratch((rows + q) * stride)
    cdef double* table = scratch.data
    with nogil:
        for c in range(slopes.shape[0]):
            for i in range(rows):
                copy(table + i * stride, &slopes[c, i, 0], q)
            for i in range(q):
                copy(table + (rows + i) * stride, &roots[c, i, 0], q)
            ranks[c] = turn_to_slopes(table, rows, q, stride)
            for i in range(q):
                copy(&roots[c, i, 0], table + (rows + i) * stride, q)
