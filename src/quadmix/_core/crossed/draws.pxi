# These functions form eta for a cluster's rows at draws of the coordinates, one draw in each lane.
#
# The cluster's rule is centred on its mean given the draw, and has the same scale for all draws. So
# eta is a part for the draw plus a part for the node, and a kernel's tile has a line for each node.

cdef enum:
    DRAW_REGISTERS = 8  # A tile has at most this many registers of draws.
    SOBOL_DRAWS = 16  # This many draws share one scrambling of a cluster's Sobol points.


# This is a rule for a cluster's x. Its weights are for an integrand that lacks the normal density.
cdef struct ClusterRule:
    int count
    const double* nodes  # [node][q]; this is NULL for Sobol points.
    const double* log_weights


# This says how the rows of a block depend on the effects. A coordinate below 0 is absent.
cdef struct RowEffects:
    const double* slopes  # [effect][padded row]
    Py_ssize_t stride
    const int32_t* coordinates  # [other effect][row]
    Py_ssize_t rows


# This is a thread's scratch space for one cluster and a few registers of draws.
cdef struct DrawTile:
    const Crossing* crossing
    const Elimination* law
    const double* v  # [coordinate][draw], from the first draw of the tile
    Py_ssize_t draws
    int registers, nodes
    vec* centres  # [effect][DRAW_REGISTERS]
    double* offsets  # [node][q] is each node less the centre.
    double* log_weights  # [node]
    SliceEta eta
    bint has_exp
    int safe_rows  # The product of this many rows' divisors stays finite.


cdef inline void conditional_mean(
    const Crossing* c, const Elimination* law, Py_ssize_t cluster, const double* whitened,
    const double* v, Py_ssize_t draws, vec* out, int step,
) noexcept nogil:
    """Give R (t - G'v) for one register of draws, `step` apart. t is 0 if `whitened` is NULL."""
    cdef int q = c.q
    cdef vec[MAX_EFFECTS] t
    cdef vec total
    for k in range(q):
        total = splat(whitened[cluster * q + k] if whitened != NULL else 0.0)
        for link in range(c.link_offsets[cluster], c.link_offsets[cluster + 1]):
            total -= law.couplings[link * q + k] * load(v + c.link_coordinates[link] * draws)
        t[k] = total
    for j in range(q):
        total = splat(0.0)
        for k in range(j, q):
            total += law.scales[(cluster * q + j) * q + k] * t[k]
        out[j * step] = total


cdef void place_rule(
    DrawTile* tile, const ClusterRule* rule, const SobolPoints* points, Py_ssize_t cluster
) noexcept nogil:
    cdef int q = tile.crossing.q
    cdef const double* scale = tile.law.scales + cluster * q * q
    cdef double[MAX_EFFECTS * LINE_NODES] block
    cdef double[BLOCK_POINTS] block_weights
    cdef double[MAX_EFFECTS] x
    tile.nodes = rule.count
    for n in range(rule.count):
        if rule.nodes != NULL:
            multiply(scale, rule.nodes + n * q, tile.offsets + n * q, q)
            tile.log_weights[n] = rule.log_weights[n]
            continue
        if n % (2 * BLOCK_POINTS) == 0:
            draw_block(points, n // (2 * BLOCK_POINTS), block, block_weights, q)
        point, sign = n // 2 % BLOCK_POINTS, 1.0 - 2.0 * (n % 2)
        for k in range(q):
            x[k] = sign * block[k * LINE_NODES + point]
        multiply(scale, x, tile.offsets + n * q, q)
        tile.log_weights[n] = block_weights[point] - log(rule.count)


cdef inline double fill_draws_of(
    DrawTile* tile, const RowEffects* effects, const Task* task, const double* shifts,
    double shift, int q, int others,
) noexcept nogil:
    """Set the draws' part of eta, plus `shift` times any `shifts`, and give its largest size."""
    cdef const Rows* rows = task.rows
    cdef vec eta, largest = splat(0.0)
    for i in range(task.end - task.begin):
        row, fixed = rows.origin + task.begin + i, rows.fixed_eta[task.begin + i]
        if shifts != NULL:
            fixed += shift * shifts[row]
        # A sample's own error hides far more rounding than a grid's would.
        if rows.error_gain[task.begin + i] > MAX_ERROR_GAIN * MAX_ERROR_GAIN:
            largest = splat(INFINITY)
        for j in range(tile.registers):
            eta = splat(fixed)
            for k in range(q):
                slope = effects.slopes[(others + k) * effects.stride + row]
                eta += slope * tile.centres[k * DRAW_REGISTERS + j]
            for a in range(others):
                coordinate = effects.coordinates[a * effects.rows + row]
                if coordinate >= 0:
                    slope = effects.slopes[a * effects.stride + row]
                    eta += slope * load(tile.v + coordinate * tile.draws + j * LANES)
            tile.eta.along[j * SLICE_ROWS + i] = eta
            largest = at_least(largest, magnitude(eta))
    return lane_max(largest)


cdef double fill_draws(
    DrawTile* tile, const RowEffects* effects, const Task* task, const double* shifts, double shift
) noexcept nogil:
    cdef int q = tile.crossing.q, others = tile.crossing.others
    cdef double largest
    if q == 1 and others == 1:
        largest = fill_draws_of(tile, effects, task, shifts, shift, 1, 1)
    elif q == 1 and others == 2:
        largest = fill_draws_of(tile, effects, task, shifts, shift, 1, 2)
    else:
        largest = fill_draws_of(tile, effects, task, shifts, shift, q, others)
    if not (task.rows.block.traits & USES_EXP and task.rows.block.weights == NULL):
        return INFINITY
    for j in range(tile.registers if largest < MAX_PRODUCT_ETA else 0):
        for at in range(j * SLICE_ROWS, j * SLICE_ROWS + task.end - task.begin):
            tile.eta.along_exp[at] = exp_in_range(tile.eta.along[at]).value
    return largest


cdef void fill_nodes(
    DrawTile* tile, const RowEffects* effects, const Task* task, int first, int lines, double bound
) noexcept nogil:
    """Set the nodes' part of eta. `bound` is what `fill_draws` gave."""
    cdef int q = tile.crossing.q, count = task.end - task.begin
    cdef const double* slopes = effects.slopes + tile.crossing.others * effects.stride
    cdef vec eta, largest = splat(0.0)
    slopes += task.rows.origin + task.begin
    for line in range(lines):
        for i from 0 <= i < count by LANES:
            eta = splat(0.0)
            for k in range(q):
                eta += tile.offsets[(first + line) * q + k] * load(slopes + k * effects.stride + i)
            eta = keep(first_lanes(count - i), eta)
            store(tile.eta.across + line * SLICE_ROWS + i, eta)
            largest = at_least(largest, magnitude(eta))
    bound += lane_max(largest)
    tile.has_exp = task.rows.has_exp = bound < MAX_PRODUCT_ETA
    tile.safe_rows = SLICE_ROWS
    if tile.has_exp and task.rows.block.traits & HAS_DIVISOR:
        tile.safe_rows = min(<int>(700.0 / (bound + 0.7)), <int>SLICE_ROWS)
    for line in range(lines if tile.has_exp else 0):
        for i from line * SLICE_ROWS <= i < line * SLICE_ROWS + count by LANES:
            store(tile.eta.across_exp + i, exp_in_range(load(tile.eta.across + i)).value)


cdef void add_linear_term(const DrawTile* tile, const Task* task, Tile* lines) noexcept nogil:
    """Add what a LINEAR_TERM kernel leaves out."""
    cdef const double* y = task.rows.y + task.begin
    cdef int count = task.end - task.begin
    cdef double intercept = sum_of(task.rows.linear_intercept + task.begin, count)
    cdef vec[DRAW_REGISTERS] totals
    for j in range(tile.registers):
        totals[j] = splat(intercept)
    for i in range(count):
        for j in range(tile.registers):
            totals[j] += y[i] * tile.eta.along[j * SLICE_ROWS + i]
    for line in range(lines.lines):
        own = dot(y, tile.eta.across + line * SLICE_ROWS, count)
        for j in range(tile.registers):
            lines.values[line * tile.registers + j] += totals[j] + own


cdef void add_log_densities(
    DrawTile* tile, const RowEffects* effects, Rows* rows, const double* shifts, double shift,
    vec* values, vec* divisors,
) noexcept nogil:
    """Add the selected rows to arrays [node][register], whose integrand is exp(value) / divisor."""
    cdef Task task, part
    cdef Tile lines
    cdef SliceEta eta
    cdef Py_ssize_t begin
    cdef int first
    task.rows = rows
    part.kind, part.rows, part.tile, part.slice_eta = TILE_VALUES, rows, &lines, &eta
    lines.registers, lines.has_divisors = tile.registers, True
    for begin from rows.begin <= begin < rows.end by SLICE_ROWS:
        task.begin, task.end = begin, min(begin + SLICE_ROWS, rows.end)
        bound = fill_draws(tile, effects, &task, shifts, shift)
        for first from 0 <= first < tile.nodes by TILE_LINES:
            lines.lines = min(tile.nodes - first, <int>TILE_LINES)
            lines.values = values + first * tile.registers
            lines.divisors = divisors + first * tile.registers
            fill_nodes(tile, effects, &task, first, lines.lines, bound)
            if tile.has_exp and rows.block.traits & LINEAR_TERM:
                add_linear_term(tile, &task, &lines)
            eta, part.end = tile.eta, begin
            while part.end < task.end:
                part.begin, part.end = part.end, min(part.end + tile.safe_rows, task.end)
                rows.block.run(&part)
                eta.along += tile.safe_rows
                eta.along_exp += tile.safe_rows
                eta.across += tile.safe_rows
                eta.across_exp += tile.safe_rows
