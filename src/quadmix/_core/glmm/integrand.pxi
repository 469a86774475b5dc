# The integrand of a cluster is the product of its rows' densities and the prior's.


# This evaluates the integrand of the batch's selected cluster, a tile at a time.
cdef struct Integrand:
    Batch* batch
    Tile tile
    LinearTerm linear_term  # This is the sum of those that the blocks' kernels leave out.
    SliceEta slice_eta
    GridSums sums


cdef void reserve_integrand(Integrand* integrand, Batch* batch, Arena* arena) noexcept nogil:
    integrand.batch = batch
    reserve_tile(&integrand.tile, arena, batch.q)
    reserve_slice(&integrand.slice_eta, arena)
    reserve_sums(&integrand.sums, arena, batch.q)


cdef void plan_grid(Integrand* integrand, const Grid* grid) noexcept nogil:
    """Get ready to evaluate the tiles of this grid."""
    cdef LinearTerm* linear = &integrand.linear_term
    linear.intercept = 0.0
    fill(linear.slopes, 0.0, MAX_EFFECTS)
    for b in range(integrand.batch.model.block_count):
        rows = &integrand.batch.rows[b]
        plan_slices(rows, grid)
        if rows.has_exp and rows.block.traits & LINEAR_TERM:
            linear.intercept += rows.linear_term.intercept
            for k in range(grid.q):
                linear.slopes[k] += rows.linear_term.slopes[k]


cdef inline void add_rows(Integrand* integrand, Rows* rows, const Grid* grid) noexcept nogil:
    """Add the log densities of a block's selected rows to the tile."""
    cdef Tile* tile = &integrand.tile
    cdef Task task
    task.kind, task.slice_eta, task.tile, task.rows = TILE_VALUES, &integrand.slice_eta, tile, rows
    task.end = rows.begin
    while task.end < rows.end:
        task.begin, task.end = task.end, min(task.end + rows.slice_rows, rows.end)
        work = (task.end - task.begin) * tile.lines * tile.nodes
        if must_stop(&integrand.batch.interrupts, work):
            return
        fill_slice(&integrand.slice_eta, &task, grid)
        rows.block.run(&task)


cdef void evaluate_tile(Integrand* integrand, const Grid* grid, Py_ssize_t index) noexcept nogil:
    fill_tile(grid, index, &integrand.linear_term, &integrand.tile)
    must_stop(&integrand.batch.interrupts, TILE_NODES)
    for b in range(integrand.batch.model.block_count):
        add_rows(integrand, &integrand.batch.rows[b], grid)


cdef void sum_grid(Integrand* integrand, const Grid* grid, Detail detail) noexcept nogil:
    plan_grid(integrand, grid)
    begin_sums(&integrand.sums, grid, detail)
    for index in range(grid.tiles):
        evaluate_tile(integrand, grid, index)
        if stopped(integrand.batch):
            return
        add_tile(&integrand.sums, grid, &integrand.tile)
