# These functions sum the grids that nested_centres.pxi places for an outer cluster's members.
#
# At each node of v, a member's grid sums to its likelihood given v. The product of those is the
# integrand over v.

cdef enum:
    MAX_OUTER_NODES = 16384
    MAX_MEMBER_NODES = 134217728


# This is what one thread needs for outer clusters, besides its worker.
cdef struct Nesting:
    const int64_t* offsets  # The members of each outer cluster start here. It is NULL if none do.
    Py_ssize_t most_members
    Members members
    # These describe the nodes of v in the current rule.
    int nodes
    Py_ssize_t lines_per_node
    double* log_priors  # These are what each member's tile holds of the weights and the prior of v.
    double* log_terms  # These are the logs of weight times the integrand over v.
    double* member_sums  # These belong to the current member.
    double* roots  # These are the square roots of the posterior weights.
    double* member_scores  # [coefficient][node]: this is m, times the root.
    double* total_scores  # [coefficient][node]: this is S, times the root.


cdef void reserve_nesting(Nesting* own, const Worker* worker, Arena* arena) noexcept nogil:
    own.members.searches = reserve_searches(arena, own.most_members, worker.batch.q)
    own.log_priors = reserve_doubles(arena, MAX_OUTER_NODES)
    own.log_terms = reserve_doubles(arena, MAX_OUTER_NODES)
    own.member_sums = reserve_doubles(arena, MAX_OUTER_NODES)
    own.roots = reserve_doubles(arena, MAX_OUTER_NODES)
    own.member_scores = reserve_doubles(arena, <size_t>worker.derivatives.count * MAX_OUTER_NODES)
    own.total_scores = reserve_doubles(arena, <size_t>worker.derivatives.count * MAX_OUTER_NODES)


cdef inline double outer_node(
    const Nesting* own, const Grid* grid, int node, double* x
) noexcept nogil:
    """Write a node's coordinates on the axes of v, and return the log of its weight."""
    cdef double log_weight = 0.0
    cdef const Axis* axis
    for k in range(own.members.outer):
        axis = &grid.axes[own.members.inner + k]
        x[k] = axis.nodes[node % axis.count]
        log_weight += axis.log_weights[node % axis.count]
        node //= axis.count
    return log_weight


cdef bint list_outer_nodes(Nesting* own, const Grid* grid) noexcept nogil:
    """Get ready for a new rule, and return whether it is small enough."""
    cdef double[MAX_EFFECTS] x, v
    cdef int inner = own.members.inner, outer = own.members.outer
    if grid.lines * grid.axes[0].count > MAX_MEMBER_NODES:
        return False
    own.nodes = 1
    for k in range(outer):
        own.nodes *= grid.axes[inner + k].count
    if own.nodes > MAX_OUTER_NODES:
        return False
    own.lines_per_node = grid.lines // own.nodes
    cdef double log_volume = log_determinant(own.members.precision, outer)
    for node in range(own.nodes):
        log_weight = outer_node(own, grid, node, x)
        multiply(own.members.precision, x, v, outer)
        for k in range(outer):
            v[k] += grid.centre[inner + k]
        own.log_terms[node] = log_weight + log_volume - 0.5 * squared_norm(v, outer)
    fill(own.log_terms + own.nodes, 0.0, MAX_LANES)
    copy(own.log_priors, own.log_terms, own.nodes + MAX_LANES)
    return True


cdef inline int node_of(
    const Nesting* own, const Grid* grid, Py_ssize_t index, int line
) noexcept nogil:
    """Give the node of v that a line of a tile has. The axes of v are the slowest to change."""
    return <int>(index * grid.lines_per_tile + line) // <int>own.lines_per_node


cdef void sum_member(Nesting* own, Worker* worker, int n, Grid* grid) noexcept nogil:
    """Select a member of the batch, and sum its grid at each node of v, relative to its centre."""
    batch, integrand, tile = &worker.batch, &worker.integrand, &worker.integrand.tile
    search = batch_searches(&own.members, batch) + n
    cdef AxisSlopes slopes
    cdef vec total
    measure_cluster(batch, batch.first + n, search, &slopes)
    set_tensor_grid(grid, search, batch.q)
    plan_grid(integrand, grid)
    fill(own.member_sums, 1e-300, own.nodes + MAX_LANES)
    for index in range(grid.tiles):
        evaluate_tile(integrand, grid, index)
        if stopped(batch):
            return
        for line in range(tile.lines):
            total = splat(0.0)
            for cell in range(line * tile.registers, (line + 1) * tile.registers):
                tile.values[cell] = at_most(tile.values[cell], splat(search.value + 600.0))
                total += tile_term(tile, cell, search.value)
            own.member_sums[node_of(own, grid, index, line)] += lane_sum(total)


cdef void sum_members(Nesting* own, Worker* worker, Grid* grid) noexcept nogil:
    """Form the integrand over v, and put its sums where advance_rule() reads those of one grid."""
    batch, members, sums = &worker.batch, &own.members, &worker.integrand.sums
    cdef double[MAX_EFFECTS] x, mean
    cdef Py_ssize_t first = members.first
    while load_members(members, batch, first):
        searches, first = batch_searches(members, batch), first + batch.count
        set_batch_eta(batch, searches)
        for n in range(batch.count):
            sum_member(own, worker, n, grid)
            for i from 0 <= i < own.nodes by LANES:
                gain = vlog(load(own.member_sums + i)) - load(own.log_priors + i)
                store(own.log_terms + i, load(own.log_terms + i) + (gain + searches[n].value))
    sums.log_scale, sums.total = -INFINITY, 0.0
    for node in range(own.nodes):
        sums.log_scale = larger(sums.log_scale, own.log_terms[node])
    fill(mean, 0.0, batch.q)
    for node in range(own.nodes):
        term = exp(own.log_terms[node] - sums.log_scale)
        sums.total += term
        outer_node(own, grid, node, x)
        for k in range(members.outer):
            mean[members.inner + k] += term * x[k]
    multiply(grid.scale, mean, sums.first_moments, batch.q)
