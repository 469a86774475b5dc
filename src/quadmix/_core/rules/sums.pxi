# These functions sum weight times integrand over the tiles of one grid.

cdef enum:
    MAX_POINTS = 640  # At most this many values of a listed grid can be kept.

# This says which sums are wanted besides the total.
cdef enum Detail:
    TOTAL
    MEAN  # The first moments of the offset are summed.
    MARGINALS  # The first moments are summed, and so is the mass at each node of each axis.
    COVARIANCE  # The first and second moments are summed.
    POINT_VALUES  # Nothing is summed, and each value of a listed grid is kept.


# These are the running sums. All are divided by the largest term so far, so none can overflow.
cdef struct GridSums:
    Detail detail
    double log_scale, total
    double squares  # COVARIANCE also sums the squares of the terms.
    double[MAX_EFFECTS] first_moments
    double[MAX_SQUARE] second_moments
    double[MAX_EFFECTS] heaviest  # COVARIANCE on a listed grid notes its largest term's offset.
    double[MAX_SCRAMBLINGS] by_scrambling  # These are the parts of the total, on a sampled grid.
    vec* terms  # These belong to the last tile.
    double* marginals  # [axis][node]
    double* point_values


cdef void reserve_sums(GridSums* sums, Arena* arena, int q) noexcept nogil:
    sums.terms = <vec*>reserve_doubles(arena, TILE_NODES)
    sums.point_values = reserve_doubles(arena, MAX_POINTS)
    sums.marginals = reserve_doubles(arena, q * MAX_AXIS_NODES)


cdef void begin_sums(GridSums* sums, const Grid* grid, Detail detail) noexcept nogil:
    sums.detail, sums.log_scale, sums.total = detail, -INFINITY, 0.0
    if grid.sobol.table != NULL:
        fill(sums.by_scrambling, 0.0, MAX_SCRAMBLINGS)
    if detail != TOTAL:
        fill(sums.first_moments, 0.0, grid.q)
    if detail == COVARIANCE:
        fill(sums.second_moments, 0.0, grid.q * grid.q)
        sums.squares = 0.0
    for k in range(grid.q if detail == MARGINALS else 0):
        fill(sums.marginals + k * MAX_AXIS_NODES, 0.0, LANES * registers_for(grid.axes[k].count))


cdef inline double log_total(const GridSums* sums) noexcept nogil:
    return sums.log_scale + log(sums.total)


cdef void rescale_sums(GridSums* sums, const Grid* grid, double ratio) noexcept nogil:
    sums.total *= ratio
    sums.squares *= ratio * ratio
    for k in range(MAX_SCRAMBLINGS if grid.sobol.table != NULL else 0):
        sums.by_scrambling[k] *= ratio
    for k in range(grid.q if sums.detail != TOTAL else 0):
        sums.first_moments[k] *= ratio
        for j in range(grid.q if sums.detail == COVARIANCE else 0):
            sums.second_moments[k * grid.q + j] *= ratio
        for j in range(grid.axes[k].count if sums.detail == MARGINALS else 0):
            sums.marginals[k * MAX_AXIS_NODES + j] *= ratio


cdef void add_first_moments(GridSums* sums, const Tile* tile, int q) noexcept nogil:
    """Add these and any marginals, which need only the sums along the lines and across them."""
    cdef const vec* terms = sums.terms
    cdef double[LINE_NODES] by_node
    cdef vec total
    for j in range(tile.registers):
        total = terms[j]
        for line in range(1, tile.lines):
            total += terms[line * tile.registers + j]
        store(by_node + j * LANES, total)
        if sums.detail == MARGINALS:
            marginal = sums.marginals + tile.first_node + j * LANES
            store(marginal, load(marginal) + total)
    for k in range(tile.varying):
        sums.first_moments[k] += dot(by_node, tile.along + k * LINE_NODES, tile.nodes)
    if tile.varying == q:
        return
    for line in range(tile.lines):
        total = terms[line * tile.registers]
        for j in range(1, tile.registers):
            total += terms[line * tile.registers + j]
        by_line = lane_sum(total)
        for k in range(q):
            sums.first_moments[k] += by_line * tile.across[line * q + k]
        if sums.detail == MARGINALS:
            for k in range(1, q):
                sums.marginals[k * MAX_AXIS_NODES + tile.indices[line * q + k]] += by_line


cdef void add_second_moments(GridSums* sums, const Tile* tile, int q) noexcept nogil:
    cdef vec total
    cdef const double* terms = <const double*>sums.terms
    sums.squares += dot(terms, terms, tile.lines * tile.registers * LANES)
    for k in range(q):
        for other in range(k, q):
            total = splat(0.0)
            for line in range(tile.lines):
                for j in range(tile.registers):
                    total += (
                        sums.terms[line * tile.registers + j]
                        * node_offset(tile, line, j, k, q) * node_offset(tile, line, j, other, q)
                    )
            sums.second_moments[k * q + other] += lane_sum(total)


cdef void note_heaviest(GridSums* sums, const Tile* tile, int q) noexcept nogil:
    for node in range(tile.nodes - 1, -1, -1):
        if (<const double*>tile.values)[node] == sums.log_scale:
            for k in range(q):
                sums.heaviest[k] = tile.along[k * LINE_NODES + node]


cdef void add_tile(GridSums* sums, const Grid* grid, Tile* tile) noexcept nogil:
    cdef vec* terms = sums.terms
    cdef int cells = tile.lines * tile.registers
    if grid.scale == NULL:  # The values of a listed grid are read one by one.
        merge_divisors(tile)
    if sums.detail == POINT_VALUES:
        copy(sums.point_values + tile.first_node, <double*>tile.values, tile.nodes)
        return
    cdef vec highest = tile.values[0], total = splat(0.0)
    for cell in range(1, cells):
        highest = at_least(highest, tile.values[cell])
    cdef double largest = lane_max(highest)
    # A tile 50 below the largest term is lost in the total's rounding, but not in a marginal's.
    cdef double negligible = sums.log_scale - (700.0 if sums.detail == MARGINALS else 50.0)
    if largest == -INFINITY or largest < negligible:
        return
    if largest > sums.log_scale:
        if sums.total != 0.0:
            rescale_sums(sums, grid, exp(sums.log_scale - largest))
        sums.log_scale = largest
        if sums.detail == COVARIANCE and grid.scale == NULL:
            note_heaviest(sums, tile, grid.q)
    for cell in range(cells):
        terms[cell] = tile_term(tile, cell, sums.log_scale)
        total += terms[cell]
    sums.total += lane_sum(total)
    if tile.scrambling >= 0:
        sums.by_scrambling[tile.scrambling] += lane_sum(total)
    if sums.detail != TOTAL:
        add_first_moments(sums, tile, grid.q)
    if sums.detail == COVARIANCE:
        add_second_moments(sums, tile, grid.q)
