# Running sums over the tiles of one grid, scaled by the largest term so far.

cdef enum Detail:
    TOTAL
    MEAN  # and the posterior mean of the offset
    SLABS  # and the mass at each node of each axis
    COVARIANCE  # the total, the mean and the second moments
    VALUES  # no sums: each value of a listed grid is kept


cdef struct Sums:
    Detail detail
    double peak
    double total
    double[MAX_EFFECTS] first
    double[MAX_SQUARE] second
    double[MAX_EFFECTS] heaviest  # the offset of the largest term, for COVARIANCE on a listed grid
    vec* terms  # of the last tile
    double* slabs  # [axis][node]; the values themselves for VALUES


cdef void lay_out_sums(Sums* sums, Arena* arena, int q) noexcept nogil:
    sums.terms = <vec*>carve_doubles(arena, TILE_NODES)
    sums.slabs = carve_doubles(arena, q * MAX_AXIS_NODES)


cdef void begin_sums(Sums* sums, const Grid* grid, Detail detail) noexcept nogil:
    cdef int k
    sums.detail, sums.peak, sums.total = detail, -INFINITY, 0.0
    if detail != TOTAL:
        fill(sums.first, 0.0, grid.q)
    if detail == COVARIANCE:
        fill(sums.second, 0.0, grid.q * grid.q)
    if detail == SLABS:
        for k in range(grid.q):
            fill(sums.slabs + k * MAX_AXIS_NODES, 0.0, LANES * registers_for(grid.axes[k].count))


cdef inline double log_total(const Sums* sums) noexcept nogil:
    return sums.peak + log(sums.total)


cdef void rescale_sums(Sums* sums, const Grid* grid, double factor) noexcept nogil:
    cdef int k, j
    sums.total *= factor
    if sums.detail == TOTAL:
        return
    for k in range(grid.q):
        sums.first[k] *= factor
        if sums.detail == COVARIANCE:
            for j in range(grid.q):
                sums.second[k * grid.q + j] *= factor
        if sums.detail == SLABS:
            for j in range(grid.axes[k].count):
                sums.slabs[k * MAX_AXIS_NODES + j] *= factor


cdef void add_margins(Sums* sums, const Tile* tile, const vec* terms, int q) noexcept nogil:
    """The mean and the slabs need only the sums along lines and across them."""
    cdef double[LINE_NODES] by_node
    cdef double* slab
    cdef double by_line
    cdef vec total
    cdef int line, j, k
    for j in range(tile.registers):
        total = terms[j]
        for line in range(1, tile.lines):
            total += terms[line * tile.registers + j]
        store(by_node + j * LANES, total)
        if sums.detail == SLABS:
            slab = sums.slabs + tile.first_node + j * LANES
            store(slab, load(slab) + total)
    for k in range(tile.moving):
        sums.first[k] += dot(by_node, tile.along + k * LINE_NODES, tile.nodes)
    if tile.moving == q:
        return
    for line in range(tile.lines):
        total = terms[line * tile.registers]
        for j in range(1, tile.registers):
            total += terms[line * tile.registers + j]
        by_line = lane_sum(total)
        for k in range(q):
            sums.first[k] += by_line * tile.across[line * q + k]
        if sums.detail == SLABS:
            for k in range(1, q):
                sums.slabs[k * MAX_AXIS_NODES + tile.places[line * q + k]] += by_line


cdef void add_second_moments(Sums* sums, const Tile* tile, const vec* terms, int q) noexcept nogil:
    cdef vec total
    cdef int line, j, k, other
    for k in range(q):
        for other in range(k, q):
            total = splat(0.0)
            for line in range(tile.lines):
                for j in range(tile.registers):
                    total += (
                        terms[line * tile.registers + j]
                        * node_offset(tile, line, j, k, q) * node_offset(tile, line, j, other, q)
                    )
            sums.second[k * q + other] += lane_sum(total)


cdef void note_heaviest(Sums* sums, const Tile* tile, int q) noexcept nogil:
    cdef int node, k
    for node in range(tile.nodes - 1, -1, -1):
        if (<const double*>tile.values)[node] == sums.peak:
            for k in range(q):
                sums.heaviest[k] = tile.along[k * LINE_NODES + node]


cdef void add_tile(Sums* sums, const Grid* grid, Tile* tile) noexcept nogil:
    cdef vec* terms = sums.terms
    cdef int cells = tile.lines * tile.registers, cell
    cdef vec highest, total = splat(0.0)
    cdef double peak
    if grid.scale == NULL:  # single nodes are read
        merge_divisors(tile)
    if sums.detail == VALUES:
        copy(sums.slabs + tile.first_node, <double*>tile.values, tile.nodes)
        return
    highest = tile.values[0]
    for cell in range(1, cells):
        highest = at_least(highest, tile.values[cell])
    peak = lane_max(highest)
    # So far down a tile is lost in rounding, even on the largest grid; but a slab may be asked for.
    if peak == -INFINITY or peak < sums.peak - (700.0 if sums.detail == SLABS else 50.0):
        return
    if peak > sums.peak:
        if sums.total != 0.0:
            rescale_sums(sums, grid, exp(sums.peak - peak))
        sums.peak = peak
        if sums.detail == COVARIANCE and grid.scale == NULL:
            note_heaviest(sums, tile, grid.q)
    for cell in range(cells):
        terms[cell] = tile_term(tile, cell, sums.peak)
        total += terms[cell]
    sums.total += lane_sum(total)
    if sums.detail != TOTAL:
        add_margins(sums, tile, terms, grid.q)
    if sums.detail == COVARIANCE:
        add_second_moments(sums, tile, terms, grid.q)
