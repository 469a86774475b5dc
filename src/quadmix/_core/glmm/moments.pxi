# The score and the observed information are posterior moments over a cluster's grid.
#
# With s the score and H the second derivative at a node, the cluster's score is E[s] (Fisher)
# and its information is -E[H] - E[s s'] + E[s] E[s]' (Louis). A coefficient's s is a sum over rows
# times 1 or an effect, so a row needs only its moments against the monomials 1, u and u u'.

cdef enum:
    CELL_NODES = TILE_NODES + MAX_LANES
    GRAM_NODES = 2 * TILE_NODES + MAX_LANES


# This locates one of the engine's coefficients. It matches COEFFICIENT in records.py.
cdef struct Coefficient:
    int block, column, predictor, effect


# This says which derivatives are wanted, and where they go.
cdef struct Derivatives:
    const Coefficient* wanted
    int count
    bint adaptive  # The gradient must follow the grid as the mode and the scale move.
    double* gradient  # This is summed over the current chunk.
    double* information  # So is this, which is NULL if it is not wanted.
    double* scores  # These are kept for each cluster, unless this is NULL.


# This is the scratch space for the moments.
cdef struct Moments:
    # These describe the cells of the current tile that hold any mass.
    Cell* cells
    int cell_count
    int stride  # The arrays by cell have an odd stride, to fall in different cache sets.
    vec* roots  # These are the square roots of the posterior weights.
    vec* effects  # [1 + q][cell]: these are 1 and u, times that root.
    vec* monomials  # [monomial][cell]: these are times the posterior weight.
    vec* first_derivatives  # These belong to one slice of rows, as in Task.
    vec* second_derivatives
    vec* column_sums  # [design column][cell]: this sums score times column over the rows.
    vec* u_gradient  # [q][cell]: this is the gradient in u of the log integrand.
    # Scores at the nodes are kept until there are enough for an efficient matrix product.
    vec* node_scores  # [coefficient][cell]
    int kept_cells
    # These are sums over the current cluster's grid.
    double mass  # The posterior weights sum to 1 but for the rule's error.
    double* score
    double* u_moments  # [q][1 + q]: these are the moments of u_gradient against 1 and u.
    double* batch_scores  # [coefficient][cluster]


cdef inline int monomial_count(int predictor, int other, int q) noexcept nogil:
    """Count the monomials for a pair of predictors, of which only the first, eta, has effects."""
    return (q + 1) * (q + 2) // 2 if other == 0 else q + 1 if predictor == 0 else 1


cdef inline int monomial_of(int effect, int other, int q) noexcept nogil:
    """Number the product of two of 1 and the effects."""
    cdef int low = min(effect, other)
    return low * (2 * q + 1 - low) // 2 + max(effect, other)


cdef inline int column_of(const Batch* batch, const Coefficient* coefficient) noexcept nogil:
    return batch.model.blocks[coefficient.block].first_column + coefficient.column


cdef void reserve_row_moments(Rows* rows, Arena* arena, int q) noexcept nogil:
    for other in range(1 + extras_of(rows.block.traits)):
        rows.adjoints[other] = reserve_doubles(arena, (1 if other else q + 1) * rows.stride)
        for predictor in range(other + 1):
            size = monomial_count(predictor, other, q) * rows.stride
            rows.moments[pair_index(predictor, other)] = reserve_doubles(arena, size)


cdef void reserve_moments(
    Moments* out, const Batch* batch, size_t count, Arena* arena
) noexcept nogil:
    cdef size_t q = batch.q, columns = batch.model.column_count
    out.cells = <Cell*>reserve(arena, TILE_NODES * sizeof(Cell))
    out.roots = <vec*>reserve_doubles(arena, TILE_NODES)
    out.effects = <vec*>reserve_doubles(arena, (q + 1) * CELL_NODES)
    out.monomials = <vec*>reserve_doubles(arena, monomial_count(0, 0, q) * CELL_NODES)
    out.first_derivatives = <vec*>reserve_doubles(arena, PREDICTORS * SLICE_ROWS * TILE_NODES)
    out.second_derivatives = <vec*>reserve_doubles(arena, PREDICTOR_PAIRS * SLICE_ROWS * TILE_NODES)
    out.column_sums = <vec*>reserve_doubles(arena, columns * CELL_NODES)
    out.u_gradient = <vec*>reserve_doubles(arena, q * CELL_NODES)
    out.node_scores, out.kept_cells = <vec*>reserve_doubles(arena, count * GRAM_NODES), 0
    out.score = reserve_doubles(arena, count)
    out.u_moments = reserve_doubles(arena, q * (q + 1))
    out.batch_scores = reserve_doubles(arena, count * BATCH_CLUSTERS)


cdef inline void weigh_cells(
    Moments* moments, const Grid* grid, const Tile* tile, double log_integral, double cut, int q
) noexcept nogil:
    """List the cells with a log posterior weight above `cut`, and form their monomials."""
    cdef int cells = 0
    cdef vec[MAX_EFFECTS + 1] effects
    cdef vec weight, product, mass = splat(0.0)
    for line in range(tile.lines):
        for j in range(tile.registers):
            moments.cells[cells] = Cell(line, j)
            cells += lane_max(tile.values[line * tile.registers + j]) > log_integral + cut
    moments.cell_count, moments.stride = cells, cells | 1
    effects[0] = splat(1.0)
    for cell in range(cells):
        line, j = moments.cells[cell].line, moments.cells[cell].register
        weight = tile_term(tile, line * tile.registers + j, log_integral)
        weight = keep(less(splat(1e-250), weight), weight)  # Subnormal products would be slow.
        mass += weight
        moments.roots[cell] = square_root(weight)
        for k in range(q):
            effects[1 + k] = node_offset(tile, line, j, k, q) + grid.centre[k]
            moments.u_gradient[k * moments.stride + cell] = -effects[1 + k]
        monomial = 0
        for k in range(q + 1):
            moments.effects[k * moments.stride + cell] = effects[k] * moments.roots[cell]
            product = weight * effects[k]
            for other in range(k, q + 1):
                moments.monomials[monomial * moments.stride + cell] = product * effects[other]
                monomial += 1
    moments.mass += lane_sum(mass)


cdef void weigh_derivatives(const Task* task, vec* derivatives, int kinds) noexcept nogil:
    """Multiply some kinds of derivative of a slice of rows by the rows' weights."""
    cdef const double* weights = row_weights(task.rows) + task.begin
    cdef Py_ssize_t count = task.end - task.begin
    for cell in range(kinds * task.cell_count):
        for i in range(count):
            entry = derivatives + cell * count + i
            entry[0] = weighted(entry[0], splat(weights[i]))


cdef inline void add_slice(Moments* moments, const Task* task, bint second, int q) noexcept nogil:
    """Add a slice's first derivatives to the column sums, and its `second` to its rows' moments."""
    rows, block = task.rows, task.rows.block
    cdef int count = task.end - task.begin, cells = task.cell_count
    cdef int extras = extras_of(block.traits)
    cdef Py_ssize_t stride = moments.stride * LANES
    if block.weights != NULL:
        weigh_derivatives(task, task.first_derivatives, 1 + extras)
        weigh_derivatives(task, task.second_derivatives, 1 + pair_index(extras, extras))
    for other in range(1 + extras):
        column = block.column_offsets[other]
        product = Gemm(
            left=task.first_derivatives + other * count * cells, left_h=count, left_i=1,
            right=design_column(rows, column) + task.begin, right_c=rows.design_stride,
            length=count,
            out=<double*>moments.column_sums + (block.first_column + column) * stride,
            out_h=LANES, out_c=stride, alpha=1.0,
        )
        add_combinations(product, cells, block.column_offsets[other + 1] - column)
        for predictor in range(other + 1 if second else 0):
            pair = pair_index(predictor, other)
            product = Gemm(
                left=task.second_derivatives + pair * count * cells, left_h=1, left_i=count,
                right=<const double*>moments.monomials, right_c=stride, length=cells,
                out=rows.moments[pair] + task.begin, out_h=1, out_c=rows.stride, alpha=1.0,
            )
            add_dots(product, count, monomial_count(predictor, other, q))


cdef inline void sum_rows(
    Moments* moments, Integrand* integrand, const Grid* grid, bint second, int q
) noexcept nogil:
    """Take the derivatives of the cluster's rows at the listed cells, a slice at a time."""
    cdef Batch* batch = integrand.batch
    cdef Py_ssize_t columns = batch.model.column_count
    cdef Task task
    memset(moments.column_sums, 0, columns * moments.stride * sizeof(vec))
    task.kind, task.slice_eta, task.tile = TILE_DERIVATIVES, &integrand.slice_eta, &integrand.tile
    task.cells, task.cell_count = moments.cells, moments.cell_count
    task.first_derivatives = moments.first_derivatives
    task.second_derivatives = moments.second_derivatives
    for b in range(batch.model.block_count):
        rows = &batch.rows[b]
        task.rows, task.end = rows, rows.begin
        while task.end < rows.end:
            task.begin, task.end = task.end, min(task.end + SLICE_ROWS, rows.end)
            work = (task.end - task.begin) * task.cell_count * LANES * columns
            if must_stop(&batch.interrupts, work):
                return
            # If the cluster is a single slice, its eta is still there from the tile's values.
            if batch.model.block_count > 1 or rows.end - rows.begin > rows.slice_rows:
                fill_slice(&integrand.slice_eta, &task, grid)
            rows.block.run(&task)
            add_slice(moments, &task, second, q)


cdef inline void add_u_moments(Moments* moments, const Batch* batch, int q) noexcept nogil:
    """Add the rows to the prior's gradient in u at the listed cells, and add to its moments."""
    cdef int cells = moments.cell_count, stride = moments.stride
    for k in range(q):
        gradient = moments.u_gradient + k * stride
        for column in range(batch.model.column_count):
            coefficient = batch.coefficients[column * (q + 1) + 1 + k]
            if coefficient != 0.0:
                sums = moments.column_sums + column * stride
                for cell in range(cells):
                    gradient[cell] += coefficient * sums[cell]
    add_row_dots(
        moments.u_gradient, q, moments.monomials, q + 1, stride, cells, 1.0, moments.u_moments,
        q + 1,
    )


cdef void flush_node_scores(Moments* moments, const Derivatives* out) noexcept nogil:
    """Add -E[s s'] to the information, for the node scores that have been kept."""
    cdef Py_ssize_t stride = GRAM_NODES // LANES
    add_gram(moments.node_scores, stride, out.count, moments.kept_cells, -1.0, out.information)
    moments.kept_cells = 0


cdef void add_node_scores(
    Moments* moments, const Batch* batch, const Derivatives* out, double weight
) noexcept nogil:
    """Add to the score, and keep the node scores."""
    cdef int cells = moments.cell_count
    cdef double root_weight = sqrt(weight)
    cdef const vec* roots = moments.roots
    cdef vec score, mean
    if moments.kept_cells + cells > GRAM_NODES // LANES:
        flush_node_scores(moments, out)
    for t in range(out.count):
        sums = moments.column_sums + column_of(batch, &out.wanted[t]) * moments.stride
        kept = moments.node_scores + <Py_ssize_t>t * (GRAM_NODES // LANES) + moments.kept_cells
        effects, mean = moments.effects + out.wanted[t].effect * moments.stride, splat(0.0)
        for cell in range(cells):
            score = sums[cell] * effects[cell]
            mean += score * roots[cell]
            kept[cell] = score * root_weight
        moments.score[t] += lane_sum(mean)
    if out.information != NULL:
        moments.kept_cells += cells


cdef void begin_information(Moments* moments, const Batch* batch, int count) noexcept nogil:
    fill(moments.batch_scores, 0.0, count * BATCH_CLUSTERS)
    for b in range(batch.model.block_count):
        rows = &batch.rows[b]
        for other in range(1 + extras_of(rows.block.traits)):
            for predictor in range(other + 1):
                first = rows.moments[pair_index(predictor, other)]
                for monomial in range(monomial_count(predictor, other, batch.q)):
                    fill(first + monomial * rows.stride, 0.0, rows.count + LANES)


cdef void end_information(Moments* moments, Batch* batch, const Derivatives* out) noexcept nogil:
    """Add -E[H] and E[s] E[s]' to the information, for all the batch's clusters at once."""
    add_gram(
        <vec*>moments.batch_scores, BATCH_CLUSTERS // LANES, out.count, registers_for(batch.count),
        1.0, out.information,
    )
    for t in range(out.count):
        left = &out.wanted[t]
        rows = &batch.rows[left.block]
        copy(rows.scratch, design_column(rows, left.column), rows.count)
        fill(rows.scratch + rows.count, 0.0, LANES)
        weigh_by_cluster(batch, rows, rows.scratch)
        for other in range(t, out.count):
            right = &out.wanted[other]
            if right.block != left.block:
                break
            monomial = monomial_of(left.effect, right.effect, batch.q)
            means = rows.moments[pair_index(left.predictor, right.predictor)]
            out.information[<Py_ssize_t>t * out.count + other] -= triple_dot(
                rows.scratch, design_column(rows, right.column), means + monomial * rows.stride,
                rows.count,
            )
        if must_stop(&batch.interrupts, rows.count * out.count):
            return
