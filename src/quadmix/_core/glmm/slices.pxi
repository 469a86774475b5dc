# These functions form the linear predictor of a slice of rows over a tile.
#
# eta is a part that depends on the line plus a part that depends on the position along it, so
# exp(eta) is a product. A row then costs one exponential for each line, not one for each node.

cdef enum:
    MAX_PRODUCT_ETA = 300  # Beyond this size of eta, the parts of exp(eta) could overflow.
    MAX_ERROR_GAIN = 256  # Beyond this, the product's rounding would show in the log density.


cdef void reserve_slice(SliceEta* eta, Arena* arena) noexcept nogil:
    eta.across = reserve_doubles(arena, TILE_LINES * SLICE_ROWS)
    eta.across_exp = reserve_doubles(arena, TILE_LINES * SLICE_ROWS)
    eta.along = <vec*>reserve_doubles(arena, LINE_NODES * SLICE_ROWS)
    eta.along_exp = <vec*>reserve_doubles(arena, LINE_NODES * SLICE_ROWS)


cdef inline void sum_linear_term(Rows* rows, int q) noexcept nogil:
    """Sum over the selected rows what a LINEAR_TERM kernel leaves out. eta must be at the mode."""
    cdef const double* y = rows.y + rows.begin
    cdef Py_ssize_t count = rows.end - rows.begin
    rows.linear_term.intercept = sum_of(rows.linear_intercept + rows.begin, count)
    rows.linear_term.intercept += dot(y, rows.eta + rows.begin, count)
    for k in range(q):
        rows.linear_term.slopes[k] = dot(y, rows.slopes[k] + rows.begin, count)


cdef inline vec axis_slope(
    const Rows* rows, Py_ssize_t i, const double* scale, int axis, int q
) noexcept nogil:
    """Give the size of the slope of eta on one axis of a grid with this scale."""
    cdef vec slope = splat(0.0)
    for k in range(axis + 1):
        slope += scale[k * q + axis] * load(rows.slopes[k] + i)
    return magnitude(slope)


cdef inline void measure_eta(Rows* rows, const double* scale, int q) noexcept nogil:
    """Note how large eta is at the mode, and how fast it changes on each axis of the grid."""
    cdef vec[MAX_EFFECTS] slopes
    cdef vec largest = splat(0.0)
    cdef bits real, inexact
    for k in range(q):
        slopes[k] = largest
    for i from rows.begin <= i < rows.end by LANES:
        real = first_lanes(rows.end - i)
        inexact = less(splat(MAX_ERROR_GAIN), load(rows.error_gain + i))
        largest = at_least(
            largest, keep(real, choose(inexact, splat(INFINITY), magnitude(load(rows.eta + i))))
        )
        for k in range(q):
            slopes[k] = at_least(slopes[k], keep(real, axis_slope(rows, i, scale, k, q)))
    rows.largest_eta = lane_max(largest)
    for k in range(q):
        rows.axis_slopes[k] = lane_max(slopes[k])


cdef double scaled_slope(const Rows* rows, const double* scale, int axis, int q) noexcept nogil:
    """Give the largest slope of eta on an axis, in units of each row's own scale."""
    cdef vec largest = splat(0.0), slope
    for i from rows.begin <= i < rows.end by LANES:
        slope = axis_slope(rows, i, scale, axis, q) * load(rows.per_scale + i)
        largest = at_least(largest, keep(first_lanes(rows.end - i), slope))
    return lane_max(largest)


cdef void plan_slices(Rows* rows, const Grid* grid) noexcept nogil:
    """Decide whether exp(eta) is formed as a product on this grid, and how long a slice may be."""
    cdef double bound = rows.largest_eta  # This becomes a bound on the size of eta over the grid.
    rows.has_exp, rows.slice_rows = False, SLICE_ROWS
    if grid.scale == NULL or not rows.block.traits & USES_EXP or rows.block.weights != NULL:
        return
    for k in range(grid.q):
        bound += rows.axis_slopes[k] * axis_reach(grid, k)
    rows.has_exp = bound < MAX_PRODUCT_ETA
    if rows.has_exp and rows.block.traits & HAS_DIVISOR and bound > 21.0:
        rows.slice_rows = <int>(700.0 / (bound + 0.7))  # The product of divisors must stay finite.


cdef inline vec across_change(
    const Task* task, Py_ssize_t i, const double* to, const double* start, int q
) noexcept nogil:
    """Give the change in eta between two values of u, or from u = 0 if `start` is NULL."""
    cdef vec change = splat(0.0)
    for k in range(q):
        move = to[k] - start[k] if start != NULL else to[k]
        change += move * load(task.rows.slopes[k] + task.begin + i)
    return change


cdef inline void fill_across(
    SliceEta* out, const Task* task, const Grid* grid, int q
) noexcept nogil:
    """With three axes or more, lines a `period` apart differ alike, and share an exponential."""
    cdef const Tile* tile = task.tile
    cdef bint has_exp = task.rows.has_exp
    cdef int period = tile.lines
    cdef vec central, eta, change, ratio
    if q > 2 and tile.lines > 1:
        period = min(grid.axes[1].count, tile.lines)
    for i from 0 <= i < task.end - task.begin by LANES:
        central = load(task.rows.fixed_eta + task.begin + i)
        central += across_change(task, i, grid.centre, NULL, q)
        for line in range(period):
            eta = central + across_change(task, i, tile.across + line * q, NULL, q)
            store(out.across + line * SLICE_ROWS + i, eta)
            if has_exp:
                store(out.across_exp + line * SLICE_ROWS + i, exp_in_range(eta).value)
        change = ratio = central
        for line in range(period, tile.lines):
            if line == period or tile.indices[line * q + 1] == 0:
                offsets = tile.across + line * q
                change = across_change(task, i, offsets, offsets - period * q, q)
                ratio = exp_in_range(change).value if has_exp else change
            at, before = line * SLICE_ROWS + i, (line - period) * SLICE_ROWS + i
            store(out.across + at, load(out.across + before) + change)
            if has_exp:
                store(out.across_exp + at, load(out.across_exp + before) * ratio)


cdef inline void fill_along(SliceEta* out, const Task* task) noexcept nogil:
    cdef const Rows* rows = task.rows
    cdef const Tile* tile = task.tile
    cdef Py_ssize_t begin = task.begin
    cdef vec eta
    out.row_step = 0 if rows.equal_slopes and tile.varying == 1 else 1
    for j in range(tile.registers):
        for i in range(task.end - begin if out.row_step else 1):
            eta = rows.slopes[0][begin + i] * load(tile.along + j * LANES)
            for k in range(1, tile.varying):
                eta += rows.slopes[k][begin + i] * load(tile.along + k * LINE_NODES + j * LANES)
            out.along[j * SLICE_ROWS + i] = eta
            if rows.has_exp:
                out.along_exp[j * SLICE_ROWS + i] = exp_in_range(eta).value


cdef void fill_mirrored(SliceEta* out, const Task* task) noexcept nogil:
    """This does the same for Sobol points, whose mirror images need only a division."""
    cdef const Rows* rows = task.rows
    cdef const double* along = task.tile.along
    cdef int half = BLOCK_POINTS // LANES
    cdef vec[BLOCK_POINTS] eta
    cdef vec growth
    out.row_step = 1
    for i in range(task.end - task.begin):
        for j in range(half):
            eta[j] = splat(0.0)
        for k in range(task.tile.varying):
            slope = rows.slopes[k][task.begin + i]
            for j in range(half):
                eta[j] += slope * load(along + k * LINE_NODES + j * LANES)
        for j in range(half):
            out.along[j * SLICE_ROWS + i], out.along[(half + j) * SLICE_ROWS + i] = eta[j], -eta[j]
        for j in range(half if rows.has_exp else 0):
            growth = exp_in_range(eta[j]).value
            out.along_exp[j * SLICE_ROWS + i] = growth
            out.along_exp[(half + j) * SLICE_ROWS + i] = reciprocal(growth)


cdef void fill_slice(SliceEta* out, const Task* task, const Grid* grid) noexcept nogil:
    """Form eta for the task's rows over its tile."""
    if grid.q == 1:
        fill_across(out, task, grid, 1)
    elif grid.q == 2:
        fill_across(out, task, grid, 2)
    elif grid.q == 3:
        fill_across(out, task, grid, 3)
    elif grid.q == 4:
        fill_across(out, task, grid, 4)
    else:
        fill_across(out, task, grid, grid.q)
    if task.tile.scrambling >= 0:
        fill_mirrored(out, task)
    else:
        fill_along(out, task)
