# Posterior expectations. A query is a few rows that are not part of the likelihood, and its answer
# is the mean of their conditional likelihood: a probability, a survival, or exp(eta) itself.


cdef inline Rows* query_rows(Worker* worker) noexcept nogil:
    return &worker.rows[worker.problem.block_count]


cdef double answer_on_tile(
    Worker* worker, const Grid* grid, const vec* log_weights, double log_scale
) noexcept nogil:
    cdef Rows* rows = query_rows(worker)
    cdef Tile* tile = &worker.tile
    cdef bint tilted = rows.factorised and rows.block.traits & TILTED
    cdef vec total = splat(0.0), value
    cdef int line, j, k, cell
    log_scale -= sum_of(field(rows, CONSTANT) + rows.begin, rows.end - rows.begin)
    if tilted:
        measure_tilt(rows, grid.q)
        log_scale -= rows.tilt.level
    for line in range(tile.lines):
        for j in range(tile.registers):
            value = log_weights[line * tile.registers + j]
            for k in range(grid.q if tilted else 0):
                value += rows.tilt.slopes[k] * node_offset(tile, line, j, k, grid.q)
            tile.values[line * tile.registers + j] = value
    tile.divided = False
    add_rows_to_tile(worker, rows, grid)
    for cell in range(tile.lines * tile.registers):
        tile.values[cell] = at_most(tile.values[cell], splat(log_scale + 700.0))
        total += tile_term(tile, cell, log_scale)
    return lane_sum(total)


cdef void answer_queries(
    Worker* worker, Py_ssize_t cluster, const Grid* grid, double log_integral
) noexcept nogil:
    cdef const Problem* problem = worker.problem
    cdef Rows* rows = query_rows(worker)
    cdef Tile* tile = &worker.tile
    cdef double* answers = problem.answers + worker.query_shift
    cdef Py_ssize_t first = problem.query_starts[cluster], end = problem.query_starts[cluster + 1]
    cdef Py_ssize_t index, query
    fill(answers + first, 0.0, end - first)
    plan_grid(worker, grid)
    plan_strips(rows, grid)
    for index in range(grid.tiles if end > first else 0):
        evaluate_tile(worker, grid, index)
        merge_divisors(tile)
        copy(<double*>worker.sums.terms, <double*>tile.values, tile.lines * tile.registers * LANES)
        for query in range(first, end):
            if problem.stop:
                return
            rows.begin = problem.query_rows[query] - rows.origin
            rows.end = problem.query_rows[query + 1] - rows.origin
            answers[query] += answer_on_tile(worker, grid, worker.sums.terms, log_integral)
