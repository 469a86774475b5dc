# These functions sum the scores of the wanted coefficients, for each draw of the coordinates.
#
# A score is a design column times a row's adjoint: the slope of its log density in a predictor,
# times the effect that the coefficient multiplies, if any.

cdef enum:
    SCORE_LINES = 8  # The kernel's derivatives for this many nodes fit in the cache.


cdef struct DrawScores:
    const Coefficient* wanted
    int count
    double* scores  # [wanted][draw], for the present cluster's owner and from the tile's first draw
    vec* adjoints  # [eta, each effect, each extra][SLICE_ROWS]
    vec* first_derivatives
    vec* second_derivatives


cdef void reserve_draw_scores(DrawScores* out, int effects, Arena* arena) noexcept nogil:
    cdef size_t size = SLICE_ROWS * sizeof(vec)
    out.adjoints = <vec*>reserve(arena, (effects + PREDICTORS) * size)
    out.first_derivatives = <vec*>reserve(arena, PREDICTORS * SCORE_LINES * size)
    out.second_derivatives = <vec*>reserve(arena, PREDICTOR_PAIRS * SCORE_LINES * size)


cdef void add_adjoints(
    const DrawScores* out, const DrawTile* tile, const Block* block, Py_ssize_t first_row,
    int count, int register,
) noexcept nogil:
    cdef int effects = tile.crossing.q + tile.crossing.others
    cdef vec even, odd
    for w in range(out.count):
        wanted = &out.wanted[w]
        slot = effects + wanted.predictor if wanted.predictor else wanted.effect
        adjoints = out.adjoints + slot * SLICE_ROWS
        column = block.design + wanted.column * block.stride + first_row
        target = out.scores + w * tile.draws + register * LANES
        even, odd = load(target), splat(0.0)
        for i in range(0, count - 1, 2):
            even += column[i] * adjoints[i]
            odd += column[i + 1] * adjoints[i + 1]
        if count % 2:
            even += column[count - 1] * adjoints[count - 1]
        store(target, even + odd)


cdef inline void average_derivatives(
    const DrawScores* out, const DrawTile* tile, Task* task, const vec* shares, int first,
    int lines, int register, int q,
) noexcept nogil:
    """Set the adjoints of eta, the extras and the offsets of u to their sums over some nodes."""
    cdef int count = task.end - task.begin, others = tile.crossing.others, done
    cdef int extras = extras_of(task.rows.block.traits)
    cdef Cell[SCORE_LINES] cells
    cdef vec[SCORE_LINES] weights
    cdef vec[MAX_EFFECTS] by_effect
    cdef vec total, term
    cdef vec* own = out.adjoints + (1 + others) * SLICE_ROWS
    task.cells = cells
    for i in range(count):
        out.adjoints[i] = splat(0.0)
        for k in range(q + extras):
            own[k * SLICE_ROWS + i] = splat(0.0)
    for done from 0 <= done < lines by SCORE_LINES:
        task.cell_count = size = min(lines - done, <int>SCORE_LINES)
        offsets = tile.offsets + (first + done) * q
        for n in range(size):
            cells[n] = Cell(done + n, register)
            weights[n] = shares[(first + done + n) * tile.registers + register]
        task.rows.block.run(task)
        for i in range(count):
            total = out.adjoints[i]
            for k in range(q):
                by_effect[k] = own[k * SLICE_ROWS + i]
            for n in range(size):
                term = weighted(out.first_derivatives[n * count + i], weights[n])
                total += term
                for k in range(q):
                    by_effect[k] += offsets[n * q + k] * term
            out.adjoints[i] = total
            for k in range(q):
                own[k * SLICE_ROWS + i] = by_effect[k]
            for k in range(extras):
                for n in range(size):
                    term = out.first_derivatives[((1 + k) * size + n) * count + i]
                    own[(q + k) * SLICE_ROWS + i] += weighted(term, weights[n])


cdef inline void complete_adjoints(
    const DrawScores* out, const DrawTile* tile, const Task* task, double* gradient, int register,
    int q,
) noexcept nogil:
    """Apply any row weights, multiply by the effects, and add to the gradient in v."""
    cdef const Crossing* c = tile.crossing
    cdef const Block* block = task.rows.block
    cdef vec* own = out.adjoints + (1 + c.others) * SLICE_ROWS
    cdef vec slope, weight
    for i in range(task.end - task.begin):
        row = task.rows.origin + task.begin + i
        if block.weights != NULL:
            weight = splat(block.weights[row])
            out.adjoints[i] = weighted(out.adjoints[i], weight)
            for k in range(q + extras_of(block.traits)):
                own[k * SLICE_ROWS + i] = weighted(own[k * SLICE_ROWS + i], weight)
        slope = out.adjoints[i]
        for k in range(q):
            own[k * SLICE_ROWS + i] += slope * tile.centres[k * DRAW_REGISTERS + register]
        for a in range(c.others):
            at = c.coordinates[a * c.rows + row] * tile.draws + register * LANES
            out.adjoints[(1 + a) * SLICE_ROWS + i] = slope * load(tile.v + at)
            store(gradient + at, load(gradient + at) + slope_of(tile.law, a, row) * slope)


cdef inline void add_slice_scores(
    const DrawScores* out, const DrawTile* tile, Task* task, const vec* shares, double* gradient,
    int first, int lines, int q,
) noexcept nogil:
    cdef Py_ssize_t row = task.rows.origin + task.begin
    for j in range(tile.registers):
        average_derivatives(out, tile, task, shares, first, lines, j, q)
        complete_adjoints(out, tile, task, gradient, j, q)
        add_adjoints(out, tile, task.rows.block, row, task.end - task.begin, j)


cdef void add_cluster_scores(
    const DrawScores* out, DrawTile* tile, const RowEffects* effects, Rows* rows, const vec* shares,
    double* gradient,
) noexcept nogil:
    """Add the posterior means of the scores, given each node's share of the integral.

    If the cluster is one slice and one tile, its eta must still be there from the integral.
    """
    cdef bint is_filled = rows.end - rows.begin <= SLICE_ROWS and tile.nodes <= TILE_LINES
    cdef Py_ssize_t begin
    cdef int first
    cdef Task task
    task.kind, task.rows, task.slice_eta = TILE_DERIVATIVES, rows, &tile.eta
    task.first_derivatives, task.second_derivatives = out.first_derivatives, out.second_derivatives
    for begin from rows.begin <= begin < rows.end by SLICE_ROWS:
        task.begin, task.end = begin, min(begin + SLICE_ROWS, rows.end)
        bound = 0.0 if is_filled else fill_draws(tile, effects, &task, NULL, 0.0)
        for first from 0 <= first < tile.nodes by TILE_LINES:
            lines = min(tile.nodes - first, <int>TILE_LINES)
            if not is_filled:
                fill_nodes(tile, effects, &task, first, lines, bound)
            if tile.crossing.q == 1:
                add_slice_scores(out, tile, &task, shares, gradient, first, lines, 1)
            elif tile.crossing.q == 2:
                add_slice_scores(out, tile, &task, shares, gradient, first, lines, 2)
            else:
                add_slice_scores(out, tile, &task, shares, gradient, first, lines, tile.crossing.q)


# This holds what the control variates need: Newton's steps in v, and the sites.
cdef struct Controls:
    const double* steps  # [coordinate][draw], from the first draw of the tile
    const double* slopes  # [row]
    const double* with_extras  # [extra][row] is the information between eta and an extra.


cdef void add_control_variates(
    const DrawScores* out, const DrawTile* tile, const Controls* controls, const Block* block,
    Py_ssize_t cluster,
) noexcept nogil:
    """Add the change in the log integrand as the draws move along with each coefficient.

    It has a known mean (Stein), and if the rows were their sites it would cancel all the noise.
    """
    cdef const Crossing* c = tile.crossing
    cdef const Elimination* law = tile.law
    cdef int effects = c.others + c.q, count
    cdef Py_ssize_t begin, end = c.row_offsets[cluster + 1]
    cdef vec[MAX_EFFECTS] own
    cdef vec step, value, move
    for j in range(tile.registers):
        steps, v = controls.steps + j * LANES, tile.v + j * LANES
        conditional_mean(c, law, cluster, NULL, steps, tile.draws, own, 1)
        for begin from c.row_offsets[cluster] <= begin < end by SLICE_ROWS:
            count = min(end - begin, <Py_ssize_t>SLICE_ROWS)
            for i in range(count):
                row, move, adjoints = begin + i, splat(0.0), out.adjoints + i
                for k in range(c.q):
                    move += slope_of(law, c.others + k, row) * own[k]
                for a in range(c.others):
                    at = c.coordinates[a * c.rows + row] * tile.draws
                    move += slope_of(law, a, row) * load(steps + at)
                for k in range(extras_of(block.traits)):
                    information = controls.with_extras[k * c.rows + row]
                    adjoints[(1 + effects + k) * SLICE_ROWS] = -information * move
                adjoints[0] = move = -law.precisions[row] * move
                for a in range(effects):
                    if a < c.others:
                        at = c.coordinates[a * c.rows + row] * tile.draws
                        step, value = load(steps + at), load(v + at)
                    else:
                        step = own[a - c.others]
                        value = tile.centres[(a - c.others) * DRAW_REGISTERS + j]
                    adjoints[(1 + a) * SLICE_ROWS] = controls.slopes[row] * step + move * value
            add_adjoints(out, tile, block, begin, count, j)
