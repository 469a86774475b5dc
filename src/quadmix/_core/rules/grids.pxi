# These functions build grids of nodes, and fill the tiles in which they are visited (tile.pxd).
#
# A tensor grid has a one-dimensional rule on each axis. A listed grid has arbitrary points, and is
# visited as a single line. So is a sampled grid, whose Sobol points are made as they are needed.


# This is a one-dimensional rule. For a listed grid `nodes` has a row for each component.
cdef struct Axis:
    int count
    const double* nodes
    const double* log_weights


# This is a grid in q dimensions, and its division into tiles.
cdef struct Grid:
    int q
    const double* centre
    const double* scale  # This is NULL for a listed grid.
    bint normal_prior  # This says whether exp(-|u|^2 / 2) is part of the integrand.
    double log_volume
    Axis[MAX_EFFECTS] axes
    SobolPoints sobol
    Py_ssize_t list_stride  # The rows of a listed grid's nodes are this far apart.
    int tiles_per_line, lines_per_tile
    Py_ssize_t lines, tiles


cdef void reserve_tile(Tile* tile, Arena* arena, int q) noexcept nogil:
    tile.along = reserve_doubles(arena, q * LINE_NODES)
    tile.across = reserve_doubles(arena, q * TILE_LINES)
    tile.indices = <int*>reserve(arena, q * TILE_LINES * sizeof(int))
    tile.values = <vec*>reserve_doubles(arena, TILE_NODES)
    tile.divisors = <vec*>reserve_doubles(arena, TILE_NODES)


cdef void divide_into_tiles(Grid* grid) noexcept nogil:
    cdef int count = grid.axes[0].count
    cdef int padded = LANES * registers_for(min(count, LINE_NODES))
    grid.tiles = grid.tiles_per_line = (count + LINE_NODES - 1) // LINE_NODES
    grid.lines_per_tile = min(TILE_LINES, TILE_NODES // padded)
    if grid.lines > grid.lines_per_tile:
        grid.tiles *= (grid.lines + grid.lines_per_tile - 1) // grid.lines_per_tile


cdef void set_tensor_grid(Grid* grid, const ModeSearch* search, int q) noexcept nogil:
    """Centre and scale a grid whose axes are already set."""
    grid.q, grid.normal_prior, grid.list_stride, grid.lines = q, True, 0, 1
    grid.centre, grid.scale, grid.sobol.table = search.mode, search.scale, NULL
    grid.log_volume = log_determinant(search.scale, q)
    for k in range(1, q):
        grid.lines *= grid.axes[k].count
    divide_into_tiles(grid)


cdef void set_listed_grid(
    Grid* grid, const double* centre, Axis offsets, Py_ssize_t stride, int q
) noexcept nogil:
    """Offsets with weights are a discrete law. Others are points at which to read the integrand."""
    grid.q, grid.centre, grid.scale, grid.log_volume = q, centre, NULL, 0.0
    grid.normal_prior, grid.sobol.table = offsets.log_weights == NULL, NULL
    grid.axes[0], grid.list_stride, grid.lines = offsets, stride, 1
    divide_into_tiles(grid)


cdef void set_sampled_grid(
    Grid* grid, const ModeSearch* search, SobolPoints sobol, int blocks, int q
) noexcept nogil:
    """Centre and scale this many blocks of each scrambling."""
    grid.axes[0] = Axis(blocks * sobol.scramblings * LINE_NODES, NULL, NULL)
    for k in range(1, q):
        grid.axes[k] = Axis(1, NULL, NULL)
    set_tensor_grid(grid, search, q)
    grid.sobol = sobol
    grid.log_volume -= log(grid.axes[0].count)


cdef inline double axis_reach(const Grid* grid, int k) noexcept nogil:
    """Give the largest size of a node on an axis of a grid that has a scale."""
    if grid.sobol.table != NULL:
        return 9.0
    return larger(fabs(grid.axes[k].nodes[0]), fabs(grid.axes[k].nodes[grid.axes[k].count - 1]))


cdef void fill_sampled_tile(
    const Grid* grid, Py_ssize_t index, const LinearTerm* linear, Tile* tile
) noexcept nogil:
    """The second half of the tile mirrors the first, so that odd terms cancel."""
    cdef double[BLOCK_POINTS] log_weights
    cdef int q = grid.q
    cdef double level = grid.log_volume + linear.intercept - 0.5 * squared_norm(grid.centre, q)
    cdef vec even, odd, offset
    tile.lines, tile.nodes, tile.registers = 1, LINE_NODES, LINE_NODES // LANES
    tile.first_node, tile.varying, tile.has_divisors = 0, q, False
    tile.scrambling = index % grid.sobol.scramblings
    fill(tile.across, 0.0, q)
    draw_block(&grid.sobol, index, tile.along, log_weights, q)
    for j from 0 <= j < BLOCK_POINTS by LANES:
        even, odd = load(log_weights + j) + level, splat(0.0)
        for k in range(q):
            offset = splat(0.0)
            for axis in range(k, q):
                offset += grid.scale[k * q + axis] * load(tile.along + axis * LINE_NODES + j)
            store(tile.along + k * LINE_NODES + j, offset)
            store(tile.along + k * LINE_NODES + j + BLOCK_POINTS, -offset)
            even -= 0.5 * offset * offset
            odd += (linear.slopes[k] - grid.centre[k]) * offset
        tile.values[j // LANES], tile.values[(j + BLOCK_POINTS) // LANES] = even + odd, even - odd


cdef inline void locate_lines(
    const Grid* grid, Py_ssize_t first_line, Tile* tile, double* log_weights, int q
) noexcept nogil:
    """Set the offset and the log weight of each of a tile's lines, on a tensor grid."""
    cdef int[MAX_EFFECTS] index
    cdef double[MAX_EFFECTS] x
    x[0] = 0.0
    for k in range(1, q):
        index[k] = 0
        if first_line:
            index[k] = first_line % grid.axes[k].count
            first_line //= grid.axes[k].count
    for line in range(tile.lines):
        log_weights[line] = grid.log_volume
        for k in range(1, q):
            x[k] = grid.axes[k].nodes[index[k]]
            log_weights[line] += grid.axes[k].log_weights[index[k]]
            tile.indices[line * q + k] = index[k]
        multiply(grid.scale, x, tile.across + line * q, q)
        for k in range(1, q):
            index[k] += 1
            if index[k] < grid.axes[k].count:
                break
            index[k] = 0


cdef inline void fill_tile_of(
    const Grid* grid, Py_ssize_t index, const LinearTerm* linear, Tile* tile, int varying, int q
) noexcept nogil:
    cdef const Axis* axis = &grid.axes[0]
    cdef double[TILE_LINES] line_weights
    cdef double[LINE_NODES] node_weights
    cdef double prior = -0.5 if grid.normal_prior else 0.0
    cdef double stretch = grid.scale[0] if grid.scale != NULL else 1.0
    cdef Py_ssize_t first_line = 0
    cdef vec value, u
    cdef bits real
    tile.first_node = 0
    if index:
        first_line = (index // grid.tiles_per_line) * grid.lines_per_tile
        tile.first_node = (index % grid.tiles_per_line) * LINE_NODES
    tile.nodes = min(LINE_NODES, axis.count - tile.first_node)
    tile.registers = registers_for(tile.nodes)
    tile.lines = min(grid.lines_per_tile, grid.lines - first_line)
    tile.varying, tile.has_divisors, tile.scrambling = varying, False, -1

    for j from 0 <= j < tile.nodes by LANES:
        real, node = first_lanes(tile.nodes - j), tile.first_node + j
        value = load(axis.log_weights + node) if axis.log_weights != NULL else splat(0.0)
        for k in range(varying):
            u = keep(real, stretch * load(axis.nodes + k * grid.list_stride + node))
            store(tile.along + k * LINE_NODES + j, u)
            value += linear.slopes[k] * u
        store(node_weights + j, choose(real, value, splat(-INFINITY)))
    if grid.scale != NULL:
        locate_lines(grid, first_line, tile, line_weights, q)
    else:
        line_weights[0] = 0.0
        fill(tile.across, 0.0, q)

    for line in range(tile.lines):
        line_value = line_weights[line] + linear.intercept
        line_value += inner_product(linear.slopes, tile.across + line * q, q)
        for k in range(varying, q):
            fixed = grid.centre[k] + tile.across[line * q + k]
            line_value += prior * fixed * fixed
        for j in range(tile.registers):
            value = load(node_weights + j * LANES) + line_value
            for k in range(varying):
                u = load(tile.along + k * LINE_NODES + j * LANES)
                u += grid.centre[k] + tile.across[line * q + k]
                value += prior * u * u
            tile.values[line * tile.registers + j] = value


cdef void fill_tile(
    const Grid* grid, Py_ssize_t index, const LinearTerm* linear, Tile* tile
) noexcept nogil:
    """Locate a tile's nodes, and start its values with the weights, prior and linear term.

    Here and elsewhere, passing q as a constant lets the compiler unroll the loops over effects.
    """
    if grid.scale == NULL:
        fill_tile_of(grid, index, linear, tile, grid.q, grid.q)
    elif grid.sobol.table != NULL:
        fill_sampled_tile(grid, index, linear, tile)
    elif grid.q == 1:
        fill_tile_of(grid, index, linear, tile, 1, 1)
    elif grid.q == 2:
        fill_tile_of(grid, index, linear, tile, 1, 2)
    elif grid.q == 3:
        fill_tile_of(grid, index, linear, tile, 1, 3)
    elif grid.q == 4:
        fill_tile_of(grid, index, linear, tile, 1, 4)
    else:
        fill_tile_of(grid, index, linear, tile, 1, grid.q)


cdef inline vec node_offset(const Tile* tile, int line, int j, int k, int q) noexcept nogil:
    """Give component k of the offsets in register j of a line."""
    cdef vec offset = splat(tile.across[line * q + k])
    if k < tile.varying:
        offset += load(tile.along + k * LINE_NODES + j * LANES)
    return offset


cdef void merge_divisors(Tile* tile) noexcept nogil:
    """Take any divisors into the values, which are then the whole logs."""
    for cell in range(tile.lines * tile.registers if tile.has_divisors else 0):
        tile.values[cell] -= vlog(tile.divisors[cell])
    tile.has_divisors = False


cdef inline vec tile_term(const Tile* tile, int cell, double log_scale) noexcept nogil:
    """Give weight times integrand, divided by exp(log_scale)."""
    cdef vec term = vexp(tile.values[cell] - log_scale)
    return term / tile.divisors[cell] if tile.has_divisors else term
