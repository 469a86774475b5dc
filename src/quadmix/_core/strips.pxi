# The linear predictor of a few rows over a tile.
#
# eta is a part that depends on the line plus a part that depends on the place along it, so
# exp(eta) is a product: a row costs one exponential a line, not one a node.

cdef enum:
    LARGEST_FACTORISED_ETA = 300
    LARGEST_FACTORISED_COUNT = 256  # a count multiplies the rounding error of exp(eta)


cdef void lay_out_strip(Strip* strip, Arena* arena) noexcept nogil:
    strip.across = carve_doubles(arena, TILE_LINES * STRIP_ROWS)
    strip.across_exp = carve_doubles(arena, TILE_LINES * STRIP_ROWS)
    strip.along = <vec*>carve_doubles(arena, LINE_NODES * STRIP_ROWS)
    strip.along_exp = <vec*>carve_doubles(arena, LINE_NODES * STRIP_ROWS)


cdef inline void measure_tilt(Rows* rows, int q) noexcept nogil:
    cdef const double* y = field(rows, Y) + rows.begin
    cdef Py_ssize_t count = rows.end - rows.begin
    cdef int k
    rows.tilt.level = sum_of(field(rows, LEVEL) + rows.begin, count)
    rows.tilt.level += dot(y, field(rows, ETA) + rows.begin, count)
    for k in range(q):
        rows.tilt.slopes[k] = dot(y, field(rows, SLOPES + k) + rows.begin, count)


cdef inline void measure_block(Rows* rows, const Search* peak, int q) noexcept nogil:
    """Note how far eta ranges about the mode."""
    cdef vec[MAX_EFFECTS] spreads
    cdef vec highest = splat(0.0), slope
    cdef bits real
    cdef Py_ssize_t i
    cdef int k
    if rows.block.traits & TILTED:
        measure_tilt(rows, q)
    for k in range(q):
        spreads[k] = highest
    for i from rows.begin <= i < rows.end by LANES:
        real = first_lanes(rows.end - i)
        highest = at_least(highest, keep(real, choose(
            less(splat(LARGEST_FACTORISED_COUNT), load(field(rows, SIZE) + i)),
            splat(INFINITY), magnitude(load(field(rows, ETA) + i)),
        )))
        for k in range(q):
            slope = keep(real, magnitude(axis_slope(rows, i, peak.scale, k, q)))
            spreads[k] = at_least(spreads[k], slope)
    rows.highest_eta = lane_max(highest)
    for k in range(q):
        rows.spreads[k] = lane_max(spreads[k])


cdef void plan_strips(Rows* rows, const Grid* grid) noexcept nogil:
    """Decide whether to factorise on this grid, and how many rows a strip may have."""
    cdef double reach = rows.highest_eta
    cdef const Axis* axis
    cdef int k
    rows.factorised, rows.strip_rows = False, STRIP_ROWS
    if grid.scale == NULL or not rows.block.traits & FACTORISES or rows.block.weights != NULL:
        return
    for k in range(grid.q):
        axis = &grid.axes[k]
        reach += rows.spreads[k] * larger(fabs(axis.nodes[0]), fabs(axis.nodes[axis.count - 1]))
    rows.factorised = reach < LARGEST_FACTORISED_ETA
    if rows.factorised and rows.block.traits & PRODUCT and reach > 21.0:
        rows.strip_rows = <int>(700.0 / (reach + 0.7))  # the product of divisors must stay finite


cdef inline void fill_strip_of(
    Strip* strip, const Rows* rows, Py_ssize_t begin, Py_ssize_t end, const double* centre,
    const Tile* tile, int q,
) noexcept nogil:
    cdef const double* slopes = field(rows, SLOPES) + begin
    cdef bint factorised = rows.factorised
    cdef Py_ssize_t i, count = end - begin, stride = rows.stride
    cdef vec central, eta
    cdef int line, j, k
    for i from 0 <= i < count by LANES:
        central = load(field(rows, FIXED) + begin + i)
        for k in range(q):
            central += centre[k] * load(slopes + k * stride + i)
        for line in range(tile.lines):
            eta = central
            for k in range(q):
                eta += tile.across[line * q + k] * load(slopes + k * stride + i)
            store(strip.across + line * STRIP_ROWS + i, eta)
            if factorised:
                store(strip.across_exp + line * STRIP_ROWS + i, exp_in_range(eta).value)

    strip.row_step = 0 if rows.one_slope and tile.moving == 1 else 1
    for j in range(tile.registers):
        for i in range(count if strip.row_step else 1):
            eta = slopes[i] * load(tile.along + j * LANES)
            for k in range(1, tile.moving):
                eta += slopes[k * stride + i] * load(tile.along + k * LINE_NODES + j * LANES)
            strip.along[j * STRIP_ROWS + i] = eta
            if factorised:
                strip.along_exp[j * STRIP_ROWS + i] = exp_in_range(eta).value


cdef void fill_strip(
    Strip* strip, const Rows* rows, Py_ssize_t begin, Py_ssize_t end, const Grid* grid,
    const Tile* tile,
) noexcept nogil:
    if grid.q == 1:
        fill_strip_of(strip, rows, begin, end, grid.centre, tile, 1)
    elif grid.q == 2:
        fill_strip_of(strip, rows, begin, end, grid.centre, tile, 2)
    elif grid.q == 3:
        fill_strip_of(strip, rows, begin, end, grid.centre, tile, 3)
    else:
        fill_strip_of(strip, rows, begin, end, grid.centre, tile, grid.q)
