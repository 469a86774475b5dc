# A query is a few rows that are not part of the likelihood. The engine finds the posterior
# expectation of their conditional likelihood: a probability, a survival, or exp(eta) itself.


# This lists the queries, and says where their expectations go.
cdef struct Queries:
    const int64_t* query_offsets  # Each cluster's queries start here.
    const int64_t* row_offsets  # Each query's rows start here.
    double* expectations
    Py_ssize_t shift  # This is added to a query's number to find where its expectation goes.
    vec* log_terms  # This keeps the tile's values while the queries overwrite them.


cdef double expect_on_tile(
    Integrand* integrand, Rows* rows, const Grid* grid, const vec* log_terms, double log_scale
) noexcept nogil:
    """Sum over the tile the terms times the selected rows' likelihood, over exp(log_scale)."""
    cdef Tile* tile = &integrand.tile
    cdef bint linear = rows.has_exp and rows.block.traits & LINEAR_TERM
    cdef vec total = splat(0.0), value
    log_scale -= sum_of(rows.constant + rows.begin, rows.end - rows.begin)
    if linear:
        sum_linear_term(rows, grid.q)
        log_scale -= rows.linear_term.intercept
    for line in range(tile.lines):
        for j in range(tile.registers):
            value = log_terms[line * tile.registers + j]
            for k in range(grid.q if linear else 0):
                value += rows.linear_term.slopes[k] * node_offset(tile, line, j, k, grid.q)
            tile.values[line * tile.registers + j] = value
    tile.has_divisors = False
    add_rows(integrand, rows, grid)
    for cell in range(tile.lines * tile.registers):
        tile.values[cell] = at_most(tile.values[cell], splat(log_scale + 700.0))
        total += tile_term(tile, cell, log_scale)
    return lane_sum(total)


cdef void write_expectations(
    Queries* queries, Integrand* integrand, const Grid* grid, Py_ssize_t cluster,
    double log_integral,
) noexcept nogil:
    cdef Rows* rows = &integrand.batch.rows[integrand.batch.model.block_count]
    cdef Tile* tile = &integrand.tile
    cdef double* out = queries.expectations + queries.shift
    cdef Py_ssize_t first = queries.query_offsets[cluster], end = queries.query_offsets[cluster + 1]
    fill(out + first, 0.0, end - first)
    plan_grid(integrand, grid)
    plan_slices(rows, grid)
    for index in range(grid.tiles if end > first else 0):
        evaluate_tile(integrand, grid, index)
        merge_divisors(tile)
        copy(<double*>queries.log_terms, <double*>tile.values, tile.lines * tile.registers * LANES)
        for query in range(first, end):
            if stopped(integrand.batch):
                return
            rows.begin = queries.row_offsets[query] - rows.origin
            rows.end = queries.row_offsets[query + 1] - rows.origin
            out[query] += expect_on_tile(integrand, rows, grid, queries.log_terms, log_integral)
