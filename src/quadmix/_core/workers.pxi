# One evaluation of a model, and the scratch space of a thread that works on it.

cdef enum:
    BATCH_CLUSTERS = 32
    BATCH_ROWS = 256  # a batch is one cluster, or has at most this many rows in each block
    POLL_WORK = 2000000  # row-nodes between looks at the clock


cdef struct Term:  # a coefficient: design column times 1 (axis 0) or times u[axis - 1]
    int block
    int column
    int predictor
    int axis


cdef struct Expansion:  # a request for the working linear model in place of the integrals
    const double* effects  # [effect][design column]: the column of each effect, as a combination
    int effect_count
    double* scores  # [effect][cluster]
    double* products  # [effect][design column][cluster]
    Py_ssize_t clusters


cdef struct Problem:
    const Block* blocks
    int block_count  # in the likelihood
    int loaded_count  # and with the block of queries, which comes last
    int traits  # of all the blocks together
    Settings settings
    const double* weights  # NULL when all are 1
    # Derivatives are taken in these terms, if any.
    const Term* terms
    int term_count
    int column_count
    bint curvature  # second derivatives too
    bint moving  # the gradient follows the grid as the mode and the scale move
    # Results, by cluster. All but the first three may be NULL.
    double* values
    double* errors
    int8_t* statuses
    double* modes  # also the starting points
    double* means
    double* covariances
    double* scores
    const int64_t* query_starts  # the first query of each cluster
    const int64_t* query_rows  # the first row of each query
    double* answers
    Expansion expansion
    volatile int stop


cdef struct Recentring:  # scratch for recentring.pxi
    bint active
    double* by_column  # [design column][q]: how the mode moves with its coefficient on 1
    double* by_term  # [q][term]: how it moves with each term
    double* cross  # [q][term]
    double* column_means  # the posterior mean of each column sum


cdef struct Moments:  # scratch for derivatives
    Cell* cells  # those of the tile that hold any mass
    int cell_count
    int stride  # of the arrays by cell; odd, so that their rows fall in different cache sets
    vec* roots  # [cell]: the square root of the posterior weight
    vec* effects  # [1 + q][cell]: 1 and u, times that root
    vec* monomials  # [monomial][cell], times the posterior weight
    vec* sheets
    vec* column_sums  # [design column][cell]: the sum over rows of score times column
    vec* gram  # [term][cell]: node scores, kept until there are enough for an efficient product
    int gram_cells
    double mass  # the sum of the posterior weights, which is 1 but for the rule's error
    double* score  # of the cluster
    double* batch_scores  # [term][cluster]
    double* ascent  # [q][1 + q]: the gradient in u of the log integrand, against 1 and u
    Recentring recentring
    double* gradient  # the sums of the chunk
    double* information


cdef struct Worker:
    Problem* problem
    const double* coefficients  # [design column][1 + q]
    Py_ssize_t shift, query_shift  # from a cluster, or a query, to the place of its results
    Rows* rows
    Search* peaks  # one for each cluster of the batch, and a spare for a rival peak
    Probe* probes
    Tile tile
    Tilt tilt
    Strip strip
    Sums sums
    PointList points
    double* axes
    Moments moments
    Py_ssize_t work
    bint interruptible
    bint interrupted  # with the exception set
    clock_t last_poll


cdef void lay_out_worker(Worker* worker, Arena* arena) noexcept nogil:
    cdef const Problem* problem = worker.problem
    cdef int q = problem.settings.q, b
    cdef int fields = SLOPES + q + (derivative_fields(q) if problem.term_count else 0)
    cdef Rows rows
    worker.rows = <Rows*>carve(arena, problem.loaded_count * sizeof(Rows))
    for b in range(problem.loaded_count):
        rows.block = &problem.blocks[b]
        rows.stride = field_stride(max(<Py_ssize_t>BATCH_ROWS, rows.block.largest))
        rows.fields = carve_doubles(arena, fields * rows.stride)
        if arena.memory != NULL:
            worker.rows[b] = rows
    worker.peaks = carve_searches(arena, BATCH_CLUSTERS + 1, q)
    worker.probes = <Probe*>carve(arena, BATCH_CLUSTERS * sizeof(Probe))
    lay_out_tile(&worker.tile, arena, q)
    lay_out_strip(&worker.strip, arena)
    lay_out_points(&worker.points, arena, q)
    if problem.term_count:
        lay_out_moments(&worker.moments, arena, problem)
    lay_out_sums(&worker.sums, arena, q)
    worker.axes = carve_axes(arena, q)


cdef void poll_signals(Worker* worker) noexcept nogil:
    cdef clock_t now = clock()
    if worker.last_poll == 0:
        worker.last_poll = now
    # Taking the GIL can mean a wait of 5 ms, so it is not done often.
    if now - worker.last_poll < CLOCKS_PER_SEC // 20:
        return
    worker.last_poll = now
    with gil:
        if check_signals() < 0:
            worker.interrupted = worker.problem.stop = True


cdef inline bint must_stop(Worker* worker, Py_ssize_t work) noexcept nogil:
    worker.work += work
    if worker.work > POLL_WORK:
        worker.work = 0
        if worker.interruptible and not worker.interrupted:
            poll_signals(worker)
    return worker.problem.stop


cdef inline void select_rows(Rows* rows, Py_ssize_t cluster) noexcept nogil:
    rows.begin = rows.block.starts[cluster] - rows.origin
    rows.end = rows.block.starts[cluster + 1] - rows.origin


cdef inline void select_cluster(Worker* worker, Py_ssize_t cluster) noexcept nogil:
    cdef int b
    for b in range(worker.problem.block_count):
        select_rows(&worker.rows[b], cluster)


cdef inline void weigh_by_cluster(
    const Problem* problem, const Rows* rows, double* values, Py_ssize_t first, int count
) noexcept nogil:
    """Multiply a value for each row of a batch by the weight of its cluster."""
    cdef Py_ssize_t i
    cdef int n
    for n in range(count if problem.weights != NULL else 0):
        for i in range(rows.block.starts[first + n], rows.block.starts[first + n + 1]):
            values[i - rows.origin] *= problem.weights[first + n]


cdef void plan_grid(Worker* worker, const Grid* grid) noexcept nogil:
    """Get ready to evaluate this grid's tiles for the selected cluster."""
    cdef Rows* rows
    cdef int b, k
    worker.tilt.level = 0.0
    fill(worker.tilt.slopes, 0.0, MAX_EFFECTS)
    for b in range(worker.problem.block_count):
        rows = &worker.rows[b]
        plan_strips(rows, grid)
        if rows.factorised and rows.block.traits & TILTED:
            worker.tilt.level += rows.tilt.level
            for k in range(grid.q):
                worker.tilt.slopes[k] += rows.tilt.slopes[k]


cdef inline void add_rows_to_tile(Worker* worker, Rows* rows, const Grid* grid) noexcept nogil:
    cdef Tile* tile = &worker.tile
    cdef Task task
    task.kind, task.strip, task.tile, task.rows = STRIP_VALUES, &worker.strip, tile, rows
    task.end = rows.begin
    while task.end < rows.end:
        task.begin, task.end = task.end, min(task.end + rows.strip_rows, rows.end)
        if must_stop(worker, (task.end - task.begin) * tile.lines * tile.nodes):
            return
        fill_strip(&worker.strip, rows, task.begin, task.end, grid, tile)
        rows.block.run(&task)


cdef void evaluate_tile(Worker* worker, const Grid* grid, Py_ssize_t index) noexcept nogil:
    cdef int b
    fill_tile(grid, index, &worker.tilt, &worker.tile)
    must_stop(worker, TILE_NODES)
    for b in range(worker.problem.block_count):
        add_rows_to_tile(worker, &worker.rows[b], grid)


cdef void sum_grid(Worker* worker, const Grid* grid, Detail detail) noexcept nogil:
    cdef Py_ssize_t index
    plan_grid(worker, grid)
    begin_sums(&worker.sums, grid, detail)
    for index in range(grid.tiles):
        evaluate_tile(worker, grid, index)
        if worker.problem.stop:
            return
        add_tile(&worker.sums, grid, &worker.tile)
