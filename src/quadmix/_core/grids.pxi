# Grids of nodes, and the tiles in which they are visited.
#
# A node is u = centre + offset. On a tensor grid offset = scale x, with an upper-triangular
# scale, so the first axis moves only u[0]. A tile is then a set of lines along that axis, and
# every node is an offset along the line plus the offset of the line. A listed grid is one line.

cdef enum:
    LINE_NODES = 64
    TILE_LINES = 64
    TILE_NODES = 512


cdef struct Axis:
    int count
    const double* nodes
    const double* log_weights


cdef struct Grid:
    int q
    const double* centre
    const double* scale  # NULL for a listed grid
    bint normal_prior  # whether exp(-|u|^2 / 2) is part of the integrand
    double log_volume
    Axis[MAX_EFFECTS] axes  # a listed grid has one, whose nodes are q rows of offsets
    Py_ssize_t list_stride
    int segments  # tiles along a line
    int tile_lines
    Py_ssize_t lines
    Py_ssize_t tiles


cdef struct Tile:
    int lines
    int nodes  # on each line
    int registers  # on each line
    int first_node
    int moving  # how many components of u vary along a line
    double* along  # [component][node]
    double* across  # [line][component]
    int* places  # [line][axis]: the index of the line on each axis
    vec* values  # [line][register]: weight times integrand is exp(value)
    bint divided  # ... or, if so, exp(value) / divisor, with the divisor in [1, 2)
    vec* divisors


cdef struct Tilt:  # a linear function of the offset, which is part of the log integrand
    double level
    double[MAX_EFFECTS] slopes


cdef void lay_out_tile(Tile* tile, Arena* arena, int q) noexcept nogil:
    tile.along = carve_doubles(arena, q * LINE_NODES)
    tile.across = carve_doubles(arena, q * TILE_LINES)
    tile.places = <int*>carve(arena, q * TILE_LINES * sizeof(int))
    tile.values = <vec*>carve_doubles(arena, TILE_NODES)
    tile.divisors = <vec*>carve_doubles(arena, TILE_NODES)


cdef void divide_into_tiles(Grid* grid) noexcept nogil:
    cdef int count = grid.axes[0].count
    grid.segments = (count + LINE_NODES - 1) // LINE_NODES
    grid.tile_lines = min(TILE_LINES, TILE_NODES // (LANES * registers_for(min(count, LINE_NODES))))
    grid.tiles = grid.segments
    if grid.lines > grid.tile_lines:
        grid.tiles *= (grid.lines + grid.tile_lines - 1) // grid.tile_lines


cdef void frame_tensor_grid(Grid* grid, const Search* frame, int q) noexcept nogil:
    """Complete a grid whose axes are set."""
    cdef int k
    grid.q, grid.normal_prior, grid.list_stride = q, True, 0
    grid.centre, grid.scale = frame.mode, frame.scale
    grid.log_volume = log_determinant(frame.scale, q)
    grid.lines = 1
    for k in range(1, q):
        grid.lines *= grid.axes[k].count
    divide_into_tiles(grid)


cdef void set_listed_grid(
    Grid* grid, const double* centre, Axis offsets, Py_ssize_t stride, int q
) noexcept nogil:
    """With weights the nodes are a discrete law; without, points at which to see the integrand."""
    grid.q, grid.centre, grid.scale = q, centre, NULL
    grid.normal_prior = offsets.log_weights == NULL
    grid.log_volume = 0.0
    grid.axes[0] = offsets
    grid.list_stride = stride
    grid.lines = 1
    divide_into_tiles(grid)


cdef inline void place_lines(
    const Grid* grid, Py_ssize_t first_line, Tile* tile, double* log_weights, int q
) noexcept nogil:
    cdef int[MAX_EFFECTS] place
    cdef double[MAX_EFFECTS] x
    cdef int line, k
    x[0] = 0.0
    for k in range(1, q):
        place[k] = 0
        if first_line:
            place[k] = first_line % grid.axes[k].count
            first_line //= grid.axes[k].count
    for line in range(tile.lines):
        log_weights[line] = grid.log_volume
        for k in range(1, q):
            x[k] = grid.axes[k].nodes[place[k]]
            log_weights[line] += grid.axes[k].log_weights[place[k]]
            tile.places[line * q + k] = place[k]
        multiply(grid.scale, x, tile.across + line * q, q)
        for k in range(1, q):
            place[k] += 1
            if place[k] < grid.axes[k].count:
                break
            place[k] = 0


cdef inline void fill_tile_of(
    const Grid* grid, Py_ssize_t index, const Tilt* tilt, Tile* tile, int moving, int q
) noexcept nogil:
    cdef const Axis* axis = &grid.axes[0]
    cdef double[TILE_LINES] line_weights
    cdef double[LINE_NODES] node_weights
    cdef double prior = -0.5 if grid.normal_prior else 0.0
    cdef double stretch = grid.scale[0] if grid.scale != NULL else 1.0
    cdef Py_ssize_t first_line = 0
    cdef double line_value, fixed
    cdef vec value, u
    cdef bits real
    cdef int line, j, k, node
    tile.first_node = 0
    if index:
        first_line = (index // grid.segments) * grid.tile_lines
        tile.first_node = (index % grid.segments) * LINE_NODES
    tile.nodes = min(LINE_NODES, axis.count - tile.first_node)
    tile.registers = registers_for(tile.nodes)
    tile.lines = min(grid.tile_lines, grid.lines - first_line)
    tile.moving, tile.divided = moving, False

    for j from 0 <= j < tile.nodes by LANES:
        real, node = first_lanes(tile.nodes - j), tile.first_node + j
        value = load(axis.log_weights + node) if axis.log_weights != NULL else splat(0.0)
        for k in range(moving):
            u = keep(real, stretch * load(axis.nodes + k * grid.list_stride + node))
            store(tile.along + k * LINE_NODES + j, u)
            value += tilt.slopes[k] * u
        store(node_weights + j, choose(real, value, splat(-INFINITY)))
    if grid.scale != NULL:
        place_lines(grid, first_line, tile, line_weights, q)
    else:
        line_weights[0] = 0.0
        fill(tile.across, 0.0, q)

    for line in range(tile.lines):
        line_value = line_weights[line] + tilt.level
        line_value += inner_product(tilt.slopes, tile.across + line * q, q)
        for k in range(moving, q):
            fixed = grid.centre[k] + tile.across[line * q + k]
            line_value += prior * fixed * fixed
        for j in range(tile.registers):
            value = load(node_weights + j * LANES) + line_value
            for k in range(moving):
                u = load(tile.along + k * LINE_NODES + j * LANES)
                u += grid.centre[k] + tile.across[line * q + k]
                value += prior * u * u
            tile.values[line * tile.registers + j] = value


cdef void fill_tile(
    const Grid* grid, Py_ssize_t index, const Tilt* tilt, Tile* tile
) noexcept nogil:
    """Place a tile's nodes, and start its values with the weights, the prior and the tilt."""
    if grid.scale == NULL:
        fill_tile_of(grid, index, tilt, tile, grid.q, grid.q)
    elif grid.q == 1:
        fill_tile_of(grid, index, tilt, tile, 1, 1)
    elif grid.q == 2:
        fill_tile_of(grid, index, tilt, tile, 1, 2)
    elif grid.q == 3:
        fill_tile_of(grid, index, tilt, tile, 1, 3)
    else:
        fill_tile_of(grid, index, tilt, tile, 1, grid.q)


cdef inline vec node_offset(const Tile* tile, int line, int j, int k, int q) noexcept nogil:
    """Component k of the offsets in register j of a line."""
    cdef vec offset = splat(tile.across[line * q + k])
    if k < tile.moving:
        offset += load(tile.along + k * LINE_NODES + j * LANES)
    return offset


cdef void merge_divisors(Tile* tile) noexcept nogil:
    """Make the values whole logs."""
    cdef int cell
    for cell in range(tile.lines * tile.registers if tile.divided else 0):
        tile.values[cell] -= vlog(tile.divisors[cell])
    tile.divided = False


cdef inline vec tile_term(const Tile* tile, int cell, double log_scale) noexcept nogil:
    """Weight times integrand, over exp(log_scale)."""
    cdef vec term = vexp(tile.values[cell] - log_scale)
    return term / tile.divisors[cell] if tile.divided else term
