# This integrates outer clusters, on the grids that nested_centres.pxi places for their members.
#
# At each node of v, a member's grid sums to its likelihood given v. The product of those is the
# integrand over v. One rule sets the orders of all the axes, and is refined like any other.
#
# Given v the members are independent. So with m a member's mean score given v, and S the sum of
# those, Louis's identity is the members' -E[H] - E[s s'] + E[m m'], less the variance of S.
#
# Only Gauss-Hermite rules are tried. A cluster that they do not suit gets the status NODE_LIMIT and
# adds nothing to the derivatives, and the caller integrates it with an inner rule at each node.

cdef enum:
    MAX_OUTER_NODES = 8192
    MAX_MEMBER_NODES = 1048576

cdef extern from *:
    const double MOST_NESTED_PRECISION "1e6"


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
    own.lines_per_node, log_volume = grid.lines // own.nodes, log_determinant(own.members.precision, outer)
    for node in range(own.nodes):
        log_weight = outer_node(own, grid, node, x)
        multiply(own.members.precision, x, v, outer)
        for k in range(outer):
            v[k] += grid.centre[inner + k]
        own.log_terms[node] = log_weight + log_volume - 0.5 * squared_norm(v, outer)
    fill(own.log_terms + own.nodes, 0.0, MAX_LANES)
    copy(own.log_priors, own.log_terms, own.nodes + MAX_LANES)
    return True


cdef inline int node_of(const Nesting* own, const Grid* grid, Py_ssize_t index, int line) noexcept nogil:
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
                gain = vlog(load(own.member_sums + i)) + searches[n].value - load(own.log_priors + i)
                store(own.log_terms + i, load(own.log_terms + i) + gain)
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


cdef void add_member_scores(
    Nesting* own, const Worker* worker, const Grid* grid, Py_ssize_t index, Py_ssize_t stride
) noexcept nogil:
    """Add the posterior sums of the scores over a tile's listed cells, by node of v."""
    moments, out = &worker.moments, &worker.derivatives
    cdef int first = 0, end
    cdef vec total
    while first < moments.cell_count:
        node, end = node_of(own, grid, index, moments.cells[first].line), first + 1
        last_line = (node + 1) * own.lines_per_node - index * grid.lines_per_tile
        while end < moments.cell_count and moments.cells[end].line < last_line:
            end += 1
        per_root = 1.0 / own.roots[node]
        for t in range(out.count):
            sums = moments.column_sums + column_of(&worker.batch, &out.wanted[t]) * moments.stride
            effects, total = moments.monomials + out.wanted[t].effect * moments.stride, splat(0.0)
            for cell in range(first, end):
                total += sums[cell] * effects[cell]
            own.member_scores[t * stride + node] += per_root * lane_sum(total)
        first = end


cdef void add_member_moments(
    Nesting* own, Worker* worker, int n, Grid* grid, const Rule* rule, Py_ssize_t stride
) noexcept nogil:
    batch, out, tile = &worker.batch, &worker.derivatives, &worker.integrand.tile
    cdef double weight = cluster_weight(batch, n), cut = negligible_node(&worker.settings, rule, grid)
    cdef double centre = batch_searches(&own.members, batch)[n].value + rule.value
    sum_member(own, worker, n, grid)
    for i from 0 <= i < own.nodes by LANES:  # Adding these gives the logs of the joint posterior.
        store(own.member_sums + i, load(own.log_terms + i) - vlog(load(own.member_sums + i)) - centre)
    fill(own.member_scores, 0.0, out.count * stride)
    for index in range(grid.tiles):
        if grid.tiles > 1:
            evaluate_tile(&worker.integrand, grid, index)
        for line in range(tile.lines):
            shift = own.member_sums[node_of(own, grid, index, line)]
            for cell in range(line * tile.registers, (line + 1) * tile.registers):
                tile.values[cell] += shift
        add_any_tile_moments(worker, grid, cut - log(own.members.count), weight)
        if stopped(batch):
            return
        add_member_scores(own, worker, grid, index, stride)
    if out.information != NULL:
        length = stride // LANES
        add_gram(<vec*>own.member_scores, length, out.count, length, weight, out.information)
    for t in range(out.count):
        total = own.total_scores + (worker.active.indices[t] if worker.active.in_use else t) * stride
        for i from 0 <= i < stride by LANES:
            store(total + i, load(total + i) + load(own.member_scores + t * stride + i))


cdef void write_outer_derivatives(
    Nesting* own, Worker* worker, const Rule* rule, Grid* grid, Py_ssize_t slot
) noexcept nogil:
    """The integrand over v must be that of this rule's grid."""
    batch, out, members = &worker.batch, &worker.derivatives, &own.members
    cdef Py_ssize_t stride = LANES * registers_for(own.nodes), first = members.first
    cdef Py_ssize_t end = first + members.count
    for node in range(stride):
        own.roots[node] = exp(0.5 * (own.log_terms[node] - rule.value)) if node < own.nodes else 0.0
    fill(own.total_scores, 0.0, out.count * stride)
    while first < end and not stopped(batch):
        begin_batch(worker, first, end)
        set_batch_eta(batch, batch_searches(members, batch))
        for n in range(batch.count):
            add_member_moments(own, worker, n, grid, rule, stride)
        end_batch(worker)
        first += batch.count
    cdef double weight = cluster_weight(batch, 0)
    for t in range(out.count):
        total = own.total_scores + t * stride
        score = dot(total, own.roots, stride)
        out.gradient[t] += weight * score
        if out.scores != NULL:
            out.scores[slot * out.count + t] = score
        for node in range(stride):
            total[node] -= score * own.roots[node]
    if out.information != NULL:
        length = stride // LANES
        add_gram(<vec*>own.total_scores, length, out.count, length, -weight, out.information)


cdef bint have_one_peak(Nesting* own, Worker* worker) noexcept nogil:
    """Check the shape of each member's integrand over its own effects, at the mode of v."""
    batch, members, modes = &worker.batch, &own.members, &worker.modes
    cdef Settings settings = worker.settings
    cdef Py_ssize_t first = members.first
    cdef const double* v = members.searches.mode + members.inner
    cdef bint regular = True
    cdef int q = batch.q
    settings.q = members.inner
    while regular and load_members(members, batch, first):
        for b in range(batch.model.block_count):
            rows = &batch.rows[b]
            for k in range(members.outer):
                for i in range(rows.count):
                    rows.fixed_eta[i] += v[k] * rows.slopes[members.inner + k][i]
        batch.q = members.inner
        for n in range(batch.count):
            begin_search(&modes.searches[n], batch_searches(members, batch)[n].mode, batch.q)
        find_modes(worker, &settings)
        for n in range(batch.count):
            regular &= modes.checks[n].shape == NEARLY_CONCAVE
        first += batch.count
        batch.q, batch.count = q, 0  # The rows have been changed, and so must be loaded again.
    return regular


cdef bint begin_outer_rule(Nesting* own, Worker* worker, Rule* rule, double* constant) noexcept nogil:
    """Choose the first rule from all the members' slopes, and sum their rows' constants."""
    batch, members = &worker.batch, &own.members
    cdef AxisSlopes slopes, steepest
    cdef Py_ssize_t first = members.first
    cdef double precision = 0.0
    memset(&steepest, 0, sizeof(AxisSlopes))
    while load_members(members, batch, first):
        searches, first = batch_searches(members, batch), first + batch.count
        set_batch_eta(batch, searches)
        for n in range(batch.count):
            measure_cluster(batch, batch.first + n, &searches[n], &slopes)
            for k in range(batch.q):
                slopes.rows[k] = larger(slopes.rows[k], steepest.rows[k])
            steepest, constant[0] = slopes, constant[0] + constant_of(batch)
            precision = larger(precision, precision_trace(&searches[n], batch.q))
    members.searches.state = FOUND
    begin_rule(rule, &worker.settings, members.searches, NULL, &steepest, members.rounding, 0)
    rule.margin = 4.0  # The changes of the members can cancel, and their means are not compared.
    if worker.derivatives.information == NULL:
        return True
    # Without recentring, Louis's identity multiplies the rule's error by the precision.
    rule.tolerance = larger(rule.tolerance / larger(0.01 * precision, 1.0), 10.0 * rule.rounding)
    return precision < MOST_NESTED_PRECISION


cdef bint sum_outer_rule(Nesting* own, Worker* worker, const Rule* rule, Grid* grid) noexcept nogil:
    """Sum the rule's grid, and return whether that could be done."""
    if rule.stage > GAUSS_HERMITE:
        return False
    rule_grid(rule, &worker.settings, own.members.searches, worker.axes, grid)
    if not list_outer_nodes(own, grid):
        return False
    sum_members(own, worker, grid)
    return not stopped(&worker.batch) and 0.0 < worker.integrand.sums.total < INFINITY


cdef bint integrate_outer_cluster(Nesting* own, Worker* worker, Py_ssize_t slot) noexcept nogil:
    """Write all that was asked for and return True, or return False."""
    batch, members, results = &worker.batch, &own.members, &worker.results
    cdef double* modes = results.modes + members.first * batch.q
    cdef double constant = 0.0
    cdef bint finished = False
    cdef Rule rule
    cdef Grid grid
    for n in range(members.count):
        begin_search(&members.searches[n], modes + n * batch.q, batch.q)
    if not find_joint_mode(members, batch):
        return False
    for n in range(members.count):
        copy(modes + n * batch.q, members.searches[n].mode, batch.q)
    if batch.model.traits & NOT_LOG_CONCAVE and worker.settings.method == AUTOMATIC:
        if batch.model.traits & HEAVY_TAILS or not have_one_peak(own, worker):
            return False
    if not (move_to_joint_moments(members, batch) and begin_outer_rule(own, worker, &rule, &constant)):
        return False
    while not finished:
        if not sum_outer_rule(own, worker, &rule, &grid):
            return False
        finished = advance_rule(&rule, &worker.settings, &grid, &worker.integrand.sums)
    if not rule.value > LEAST_LOG_LIKELIHOOD:
        return False
    results.values[slot], results.errors[slot] = constant + rule.value, rule.error
    results.statuses[slot] = rule.status
    if worker.derivatives.count and coarsen(&rule, &worker.settings):
        if not sum_outer_rule(own, worker, &rule, &grid):
            return False
        rule.value = log_total(&worker.integrand.sums)
    if worker.derivatives.count:
        write_outer_derivatives(own, worker, &rule, &grid, slot)
    return True


cdef void integrate_outer_chunk(
    Nesting* own, Worker* worker, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    for cluster in range(first, end):
        own.members.first = own.offsets[cluster]
        own.members.count = own.offsets[cluster + 1] - own.offsets[cluster]
        worker.batch.count = 0
        if not integrate_outer_cluster(own, worker, cluster):
            worker.results.statuses[cluster] = NODE_LIMIT
        if stopped(&worker.batch):
            return
    if worker.derivatives.information != NULL:
        flush_node_scores(&worker.moments, &worker.derivatives)
