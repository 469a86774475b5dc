# The score and the observed information, as posterior moments over a cluster's grid.
#
# With s the score and H the second derivative at a node, the cluster's score is E[s] (Fisher)
# and its information is -E[H] - E[s s'] + E[s] E[s]' (Louis). Each term's s is a sum over rows
# times 1 or an effect, so a row needs only its moments against the monomials 1, u and u u'.

cdef enum:
    CELL_NODES = TILE_NODES + MAX_LANES
    SHEET_NODES = STRIP_ROWS * TILE_NODES
    GRAM_NODES = 2 * TILE_NODES + MAX_LANES


cdef inline int monomial_count(int q) noexcept nogil:
    return (q + 1) * (q + 2) // 2


cdef inline int moment_field(int predictor, int other, int q) noexcept nogil:
    """The first field with the rows' moments of a second derivative, for predictor <= other."""
    cdef int extras = SLOPES + q + monomial_count(q)
    if other == 0:
        return SLOPES + q
    if predictor == 0:
        return extras + (other - 1) * (q + 1)
    return extras + 2 * (q + 1) + predictor + other - 2


cdef inline int pull_field(int predictor, int axis, int q) noexcept nogil:
    return moment_field(2, 2, q) + 1 + (q + predictor if predictor else axis)


cdef inline int derivative_fields(int q) noexcept nogil:
    return pull_field(2, 0, q) + 1 - (SLOPES + q)


cdef void lay_out_moments(Moments* moments, Arena* arena, const Problem* problem) noexcept nogil:
    cdef size_t q = problem.settings.q, terms = problem.term_count
    moments.cells = <Cell*>carve(arena, TILE_NODES * sizeof(Cell))
    moments.roots = <vec*>carve_doubles(arena, TILE_NODES)
    moments.effects = <vec*>carve_doubles(arena, (q + 1) * CELL_NODES)
    moments.monomials = <vec*>carve_doubles(arena, monomial_count(q) * CELL_NODES)
    moments.sheets = <vec*>carve_doubles(arena, SHEETS * SHEET_NODES)
    moments.column_sums = <vec*>carve_doubles(arena, <size_t>problem.column_count * CELL_NODES)
    moments.gram = <vec*>carve_doubles(arena, terms * GRAM_NODES)
    moments.gram_cells = 0
    moments.score = carve_doubles(arena, terms)
    moments.batch_scores = carve_doubles(arena, terms * BATCH_CLUSTERS)
    moments.ascent = carve_doubles(arena, q * (q + 1))
    moments.recentring.by_column = carve_doubles(arena, problem.column_count * q)
    moments.recentring.by_term = carve_doubles(arena, terms * q)
    moments.recentring.cross = carve_doubles(arena, terms * q)
    moments.recentring.column_means = carve_doubles(arena, problem.column_count)


cdef inline void weigh_cells(
    Moments* moments, const Grid* grid, const Tile* tile, double log_integral, double cut, int q
) noexcept nogil:
    cdef int cells = 0, line, j, k, other, cell, monomial
    cdef vec[MAX_EFFECTS + 1] effects
    cdef vec weight, weighted, mass = splat(0.0)
    for line in range(tile.lines):
        for j in range(tile.registers):
            moments.cells[cells] = Cell(line, j)
            cells += lane_max(tile.values[line * tile.registers + j]) > log_integral + cut
    moments.cell_count, moments.stride = cells, cells | 1
    effects[0] = splat(1.0)
    for cell in range(cells):
        line, j = moments.cells[cell].line, moments.cells[cell].register
        weight = tile_term(tile, line * tile.registers + j, log_integral)
        weight = keep(less(splat(1e-250), weight), weight)  # no subnormal products
        mass += weight
        moments.roots[cell] = square_root(weight)
        for k in range(q):
            effects[1 + k] = node_offset(tile, line, j, k, q) + grid.centre[k]
        monomial = 0
        for k in range(q + 1):
            moments.effects[k * moments.stride + cell] = effects[k] * moments.roots[cell]
            weighted = weight * effects[k]
            for other in range(k, q + 1):
                moments.monomials[monomial * moments.stride + cell] = weighted * effects[other]
                monomial += 1
    moments.mass += lane_sum(mass)


cdef inline void add_row_moments(const Moments* moments, const Task* task, int q) noexcept nogil:
    cdef int rows = task.end - task.begin, predictor, other, count
    cdef const vec* sheet
    cdef double* out
    for other in range(1 + extras_of(task.rows.block.traits)):
        for predictor in range(other + 1):
            sheet = moments.sheets + curvature_sheet(predictor, other) * task.sheet_stride
            out = field(task.rows, moment_field(predictor, other, q)) + task.begin
            count = monomial_count(q) if other == 0 else q + 1 if predictor == 0 else 1
            add_dots(
                Product(
                    sheet, 1, rows, <const double*>moments.monomials, moments.stride * LANES,
                    moments.cell_count, out, 1, task.rows.stride, 1.0,
                ),
                rows, count,
            )


cdef void weigh_sheets(const Task* task) noexcept nogil:
    """Multiply the derivatives of a strip of rows by the rows' weights."""
    cdef const double* weights = row_weights(task.rows) + task.begin
    cdef int rows = task.end - task.begin, extras = extras_of(task.rows.block.traits)
    cdef int sheet, cell, i
    cdef vec* entries
    for sheet in range(curvature_sheet(extras, extras) + 1):
        if sheet <= extras or sheet >= CURVATURE_SHEETS:
            for cell in range(task.cell_count):
                entries = task.sheets + sheet * task.sheet_stride + cell * rows
                for i in range(rows):
                    entries[i] = weighed(entries[i], splat(weights[i]))


cdef inline void sum_rows(Worker* worker, const Grid* grid, int q) noexcept nogil:
    """Fill the column sums over the tile's cells, and add to the rows' moments."""
    cdef const Problem* problem = worker.problem
    cdef Moments* moments = &worker.moments
    cdef const Block* block
    cdef int cells = moments.cell_count, b, predictor, column, rows
    cdef vec* sums
    cdef Task task
    memset(moments.column_sums, 0, <size_t>problem.column_count * moments.stride * sizeof(vec))
    task.kind, task.strip, task.sheets = STRIP_DERIVATIVES, &worker.strip, moments.sheets
    task.cells, task.cell_count = moments.cells, cells
    for b in range(problem.block_count):
        task.rows, block = &worker.rows[b], &problem.blocks[b]
        task.end = task.rows.begin
        while task.end < task.rows.end:
            task.begin, task.end = task.end, min(task.end + STRIP_ROWS, task.rows.end)
            rows = task.end - task.begin
            if must_stop(worker, rows * cells * LANES * problem.column_count):
                return
            task.sheet_stride = rows * cells
            # The values of the tile have just been taken, perhaps from this very strip.
            if problem.block_count > 1 or task.rows.end - task.rows.begin > task.rows.strip_rows:
                fill_strip(&worker.strip, task.rows, task.begin, task.end, grid, &worker.tile)
            block.run(&task)
            if block.weights != NULL:
                weigh_sheets(&task)
            for predictor in range(1 + extras_of(block.traits)):
                column = block.spans[predictor]
                sums = moments.column_sums + (block.first_column + column) * moments.stride
                add_combinations(
                    Product(
                        moments.sheets + predictor * task.sheet_stride, rows, 1,
                        design_column(task.rows, column) + task.begin, block.stride, rows,
                        <double*>sums, LANES, moments.stride * LANES, 1.0,
                    ),
                    cells, block.spans[predictor + 1] - column,
                )
            if problem.curvature:
                add_row_moments(moments, &task, q)


cdef void flush_gram(Moments* moments, int terms) noexcept nogil:
    add_gram(
        moments.gram, GRAM_NODES // LANES, terms, moments.gram_cells, -1.0, moments.information
    )
    moments.gram_cells = 0


cdef void add_node_scores(Moments* moments, const Problem* problem, double weight) noexcept nogil:
    cdef int cells = moments.cell_count, t, column, cell, k
    cdef double root_weight = sqrt(weight), move
    cdef const Term* term
    cdef const vec* sums
    cdef const vec* effects
    cdef const vec* roots = moments.roots
    cdef vec* gram
    cdef vec score, mean
    if moments.gram_cells + cells > GRAM_NODES // LANES:
        flush_gram(moments, problem.term_count)
    for t in range(problem.term_count):
        term = &problem.terms[t]
        column = problem.blocks[term.block].first_column + term.column
        sums = moments.column_sums + column * moments.stride
        gram = moments.gram + <Py_ssize_t>t * (GRAM_NODES // LANES) + moments.gram_cells
        effects, mean = moments.effects + term.axis * moments.stride, splat(0.0)
        for cell in range(cells):
            score = sums[cell] * effects[cell]
            mean += score * roots[cell]
            gram[cell] = score * root_weight
        for k in range(problem.settings.q if moments.recentring.active else 0):
            move = moments.recentring.by_term[k * problem.term_count + t]
            for cell in range(cells):
                score = move * moments.sheets[k * moments.stride + cell]  # from add_ascent
                mean += score * roots[cell]
                gram[cell] += score * root_weight
        moments.score[t] += lane_sum(mean)
    if problem.curvature:
        moments.gram_cells += cells


cdef inline void add_ascent(Worker* worker, int q) noexcept nogil:
    cdef const Problem* problem = worker.problem
    cdef Moments* moments = &worker.moments
    cdef int cells = moments.cell_count, k, column, cell
    cdef vec* ascent  # times the root of the weight
    cdef const vec* sums
    cdef double coefficient
    for k in range(q):
        ascent = moments.sheets + k * moments.stride
        for cell in range(cells):
            ascent[cell] = -moments.effects[(1 + k) * moments.stride + cell]
        for column in range(problem.column_count):
            coefficient = worker.coefficients[column * (q + 1) + 1 + k]
            if coefficient != 0.0:
                sums = moments.column_sums + column * moments.stride
                for cell in range(cells):
                    ascent[cell] += coefficient * sums[cell] * moments.roots[cell]
    add_row_dots(
        moments.sheets, q, moments.effects, q + 1, moments.stride, cells, 1.0, moments.ascent, q + 1
    )


cdef inline void take_moments(
    Worker* worker, const Grid* grid, double log_integral, double weight, bint tile_is_current,
    int q,
) noexcept nogil:
    cdef const Problem* problem = worker.problem
    cdef Moments* moments = &worker.moments
    cdef Py_ssize_t index
    # Nodes this light change no moment by as much as the rule's own error.
    cdef double cut = -36.0
    if problem.settings.method == AUTOMATIC:
        cut = log(0.1 * problem.settings.tolerance / (grid.lines * grid.axes[0].count))
    plan_grid(worker, grid)
    moments.mass = 0.0
    fill(moments.score, 0.0, problem.term_count)
    fill(moments.ascent, 0.0, q * (q + 1))
    for index in range(grid.tiles):
        if not tile_is_current:
            evaluate_tile(worker, grid, index)
        weigh_cells(moments, grid, &worker.tile, log_integral, cut, q)
        if problem.stop:
            return
        if moments.cell_count:
            sum_rows(worker, grid, q)
            if problem.moving or moments.recentring.active:
                add_ascent(worker, q)
            add_node_scores(moments, problem, weight)
            if problem.curvature and moments.recentring.active:
                add_column_means(moments, problem.column_count)


cdef void begin_batch_moments(Worker* worker) noexcept nogil:
    cdef const Problem* problem = worker.problem
    cdef int q = problem.settings.q, b, name, extras
    cdef Rows* rows
    fill(worker.moments.batch_scores, 0.0, problem.term_count * BATCH_CLUSTERS)
    for b in range(problem.block_count):
        rows = &worker.rows[b]
        extras = extras_of(rows.block.traits)
        for name in range(SLOPES + q, pull_field(0, 0, q) if extras else moment_field(0, 1, q)):
            fill(field(rows, name), 0.0, rows.count + LANES)


cdef void end_batch_moments(Worker* worker, Py_ssize_t first, int count) noexcept nogil:
    """Add -E[H] and E[s] E[s]' to the information, for all the batch's clusters at once."""
    cdef const Problem* problem = worker.problem
    cdef int q = problem.settings.q, terms = problem.term_count, t, other, low, high, name
    cdef const Term* left
    cdef const Term* right
    cdef Rows* rows
    cdef double* weighted
    add_gram(
        <vec*>worker.moments.batch_scores, BATCH_CLUSTERS // LANES, terms, registers_for(count),
        1.0, worker.moments.information,
    )
    for t in range(terms):
        left = &problem.terms[t]
        rows = &worker.rows[left.block]
        weighted = field(rows, VALUE)  # free once the batch is integrated
        copy(weighted, design_column(rows, left.column), rows.count)
        fill(weighted + rows.count, 0.0, LANES)
        weigh_by_cluster(problem, rows, weighted, first, count)
        for other in range(t, terms):
            right = &problem.terms[other]
            if right.block != left.block:
                break
            low, high = min(left.axis, right.axis), max(left.axis, right.axis)
            name = moment_field(left.predictor, right.predictor, q)
            name += low * (2 * q + 1 - low) // 2 + high
            worker.moments.information[<Py_ssize_t>t * terms + other] -= triple_dot(
                weighted, design_column(rows, right.column), field(rows, name), rows.count
            )
        if must_stop(worker, rows.count * terms):
            return
