# These functions take the score and the information of an outer cluster.
#
# Given v the members are independent. So with m a member's mean score given v, and S the sum of
# those, Louis's identity is the members' -E[H] - E[s s'] + E[m m'], less the variance of S.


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
    cdef double weight = cluster_weight(batch, n)
    cdef double cut = negligible_node(&worker.settings, rule, grid)
    cdef double centre = batch_searches(&own.members, batch)[n].value + rule.value
    cdef vec shifts
    sum_member(own, worker, n, grid)
    for i from 0 <= i < own.nodes by LANES:  # Adding these gives the logs of the joint posterior.
        shifts = load(own.log_terms + i) - vlog(load(own.member_sums + i)) - centre
        store(own.member_sums + i, shifts)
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
        position = worker.active.indices[t] if worker.active.in_use else t
        total = own.total_scores + position * stride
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
