# This is the driver for outer clusters. One rule sets the orders of both levels' axes.
#
# Only Gauss-Hermite rules are tried. A cluster that they do not suit gets the status NODE_LIMIT and
# adds nothing to the derivatives, and the caller integrates it with an inner rule at each node.

cdef extern from *:
    const double MOST_NESTED_PRECISION "1e6"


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


cdef bint begin_outer_rule(
    Nesting* own, Worker* worker, Rule* rule, double* constant
) noexcept nogil:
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
    if not move_to_joint_moments(members, batch):
        return False
    if not begin_outer_rule(own, worker, &rule, &constant):
        return False
    while not finished:
        if not sum_outer_rule(own, worker, &rule, &grid):
            return False
        finished = advance_rule(&rule, &worker.settings, &grid, &worker.integrand.sums)
    if rule.status == NODE_LIMIT or not rule.value > LEAST_LOG_LIKELIHOOD:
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
