# This is the driver of the layer. It integrates a range of clusters, a batch at a time.

cdef extern from *:
    const double LEAST_LOG_LIKELIHOOD "-1e250"  # Only a capped exponential gives less than this.


cdef inline double constant_of(const Batch* batch) noexcept nogil:
    """Sum the parts of the selected rows' log densities that are free of the effects."""
    cdef double constant = 0.0
    for b in range(batch.model.block_count):
        rows = &batch.rows[b]
        constant += sum_of(rows.constant + rows.begin, rows.end - rows.begin)
    return constant


cdef inline bint estimates_rounding(const Settings* settings) noexcept nogil:
    return settings.method == AUTOMATIC or (settings.exact and settings.method == ADAPTIVE)


cdef inline double rounding_error(const Batch* batch, const double* mode, int q) noexcept nogil:
    """Estimate the error from the sizes of the terms, and of eta times their slopes in it."""
    cdef vec total = splat(0.0), eta, steepness
    for b in range(batch.model.block_count):
        rows = &batch.rows[b]
        for i from rows.begin <= i < rows.end by LANES:
            eta = magnitude(load(rows.fixed_eta + i))
            for k in range(q):
                eta += magnitude(mode[k] * load(rows.slopes[k] + i))
            steepness = square_root(magnitude(load(rows.d2 + i))) + magnitude(load(rows.d1 + i))
            total += keep(
                first_lanes(rows.end - i),
                eta * steepness + magnitude(load(rows.value + i))
                + magnitude(load(rows.constant + i)) + 4.0,
            )
    return 2.0 * EPSILON * (lane_sum(total) + squared_norm(mode, q) + 4.0)


cdef void write_posterior(
    const Results* results, Integrand* integrand, const Grid* grid, Py_ssize_t slot
) noexcept nogil:
    cdef const GridSums* sums = &integrand.sums
    cdef int q = grid.q
    cdef double* covariance = results.covariances + slot * q * q
    # A single node has no variance, so the Laplace approximation gives the inverse curvature.
    cdef bint laplace = grid.scale != NULL and grid.lines * grid.axes[0].count == 1
    sum_grid(integrand, grid, COVARIANCE)
    for k in range(q):
        results.means[slot * q + k] = grid.centre[k] + sums.first_moments[k] / sums.total
        if grid.scale == NULL:
            results.modes[slot * q + k] = sums.heaviest[k]
        for j in range(k, q):
            product = sums.first_moments[k] * sums.first_moments[j]
            entry = (sums.second_moments[k * q + j] - product / sums.total) / sums.total
            if laplace:
                entry = inner_product(grid.scale + k * q + j, grid.scale + j * q + j, q - j)
            covariance[k * q + j] = covariance[j * q + k] = entry


cdef inline void integrate_cluster_of(Worker* worker, int n, int q) noexcept nogil:
    batch, settings, results = &worker.batch, &worker.settings, &worker.results
    integrand, search = &worker.integrand, &worker.modes.searches[n]
    cdef const ShapeCheck* check = NULL
    cdef Py_ssize_t cluster = batch.first + n, slot = cluster + batch.result_shift
    cdef AxisSlopes slopes
    cdef Rule rule
    cdef Grid grid
    cdef bint finished = False
    select_and_measure(batch, cluster, search, &slopes, q)
    if batch.model.traits & NOT_LOG_CONCAVE:
        check = &worker.modes.checks[n]
    rounding = rounding_error(batch, search.mode, q) if estimates_rounding(settings) else 0.0
    begin_rule(&rule, settings, search, check, &slopes, rounding, cluster_seed(batch, n))
    while not finished:
        sum_grid(integrand, &grid, rule_grid(&rule, settings, search, worker.axes, &grid))
        if stopped(batch):
            return
        finished = advance_rule(&rule, settings, &grid, &integrand.sums)

    cdef double constant = constant_of(batch)
    results.values[slot] = -INFINITY if rule.value < LEAST_LOG_LIKELIHOOD else constant + rule.value
    results.errors[slot], results.statuses[slot] = rule.error, rule.status
    if results.means != NULL or worker.queries.expectations != NULL:
        rule_grid(&rule, settings, search, worker.axes, &grid)
    if results.means != NULL:
        write_posterior(results, integrand, &grid, slot)
    if worker.queries.expectations != NULL:
        write_expectations(&worker.queries, integrand, &grid, cluster, rule.value)
    if worker.derivatives.count:
        write_derivatives(worker, n, &rule, &grid, q)


cdef void integrate_cluster(Worker* worker, int n) noexcept nogil:
    """Integrate the batch's n-th cluster, and write all that was asked for."""
    if worker.batch.q == 1:
        integrate_cluster_of(worker, n, 1)
    elif worker.batch.q == 2:
        integrate_cluster_of(worker, n, 2)
    elif worker.batch.q == 3:
        integrate_cluster_of(worker, n, 3)
    elif worker.batch.q == 4:
        integrate_cluster_of(worker, n, 4)
    else:
        integrate_cluster_of(worker, n, worker.batch.q)


cdef void begin_batch(Worker* worker, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Load the next clusters of a range, and get ready for any information."""
    batch, derivatives = &worker.batch, &worker.derivatives
    choose_batch(batch, first, end, SPARSE_BATCH_ROWS if worker.active.in_use else <int>BATCH_ROWS)
    if worker.active.in_use:
        load_active_columns(&worker.active, batch, derivatives)
    else:
        load_batch(batch)
    if derivatives.information != NULL:
        begin_information(&worker.moments, batch, derivatives.count)


cdef void end_batch(Worker* worker) noexcept nogil:
    if worker.derivatives.information != NULL and not stopped(&worker.batch):
        end_information(&worker.moments, &worker.batch, &worker.derivatives)
    if worker.active.in_use:
        restore_columns(&worker.active, &worker.moments, &worker.batch, &worker.derivatives)


cdef void integrate_batch(Worker* worker) noexcept nogil:
    batch = &worker.batch
    if worker.working_model.effect_count:
        modes = worker.results.modes + (batch.first + batch.result_shift) * batch.q
        for b in range(batch.model.block_count):
            for n in range(batch.count):
                set_eta(&batch.rows[b], batch.first + n, modes + n * batch.q, batch.q)
            add_working_model(&worker.working_model, batch, &batch.rows[b])
        return
    place_grids(worker)
    cdef bint needs_rows = worker.derivatives.adaptive or estimates_rounding(&worker.settings)
    if needs_rows and not centres_on_moments(&worker.settings):  # That leaves averaged derivatives.
        for b in range(batch.model.block_count):
            evaluate_rows(&batch.rows[b], ROW_DERIVATIVES, 0, batch.rows[b].count)
    for n in range(batch.count):
        if stopped(batch):
            return
        integrate_cluster(worker, n)


cdef void integrate_chunk(Worker* worker, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    while first < end and not stopped(&worker.batch):
        begin_batch(worker, first, end)
        integrate_batch(worker)
        end_batch(worker)
        first += worker.batch.count
    if worker.derivatives.information != NULL:
        flush_node_scores(&worker.moments, &worker.derivatives)
