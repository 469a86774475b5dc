# These functions centre and scale the rules of a batch's clusters, and measure the rows there.


cdef inline void select_and_measure(
    Batch* batch, Py_ssize_t cluster, const ModeSearch* search, AxisSlopes* slopes, int q
) noexcept nogil:
    """Select a cluster in every block, and find how finely its grid must resolve each axis."""
    slopes.known, slopes.steep_edge = True, batch.model.traits & STEEP_EDGE
    for k in range(q):
        slopes.rows[k] = slopes.queries[k] = 0.0
    for b in range(batch.model.loaded_count):
        rows = &batch.rows[b]
        select_rows(rows, cluster)
        if rows.block.traits & LINEAR_TERM:
            sum_linear_term(rows, q)
        if not rows.block.traits & QUADRATIC:
            measure_eta(rows, search.scale, q)
            largest = &slopes.rows[0] if b < batch.model.block_count else &slopes.queries[0]
            for k in range(q):
                slope = rows.axis_slopes[k]
                if rows.block.traits & OWN_SCALE:
                    slope = scaled_slope(rows, search.scale, k, q)
                largest[k] = larger(largest[k], slope)


cdef void measure_cluster(
    Batch* batch, Py_ssize_t cluster, const ModeSearch* search, AxisSlopes* slopes
) noexcept nogil:
    if batch.q == 2:
        select_and_measure(batch, cluster, search, slopes, 2)
    else:
        select_and_measure(batch, cluster, search, slopes, batch.q)


cdef void find_modes(Worker* worker, const Settings* settings) noexcept nogil:
    """Take the batch's searches from their starts to the modes, and check the shapes there."""
    batch = &worker.batch
    run_searches(batch, worker.modes.searches, batch.first, batch.count, settings.mode_tolerance)
    if batch.model.traits & NOT_LOG_CONCAVE:
        for n in range(batch.count):
            check_shape(&worker.modes, &worker.integrand, settings, n)


cdef void run_pilots(Worker* worker) noexcept nogil:
    batch, searches = &worker.batch, worker.modes.searches
    cdef bint[BATCH_CLUSTERS] moving
    cdef AxisSlopes slopes
    cdef Grid grid
    for round in range(PILOT_ROUNDS):
        for n in range(batch.count):
            if round and not moving[n]:
                continue
            measure_cluster(batch, batch.first + n, &searches[n], &slopes)
            set_pilot_grid(&grid, &worker.settings, &searches[n], cluster_seed(batch, n), round)
            sum_grid(&worker.integrand, &grid, COVARIANCE)
            if stopped(batch):
                return
            moving[n] = follow_pilot(&searches[n], &grid, &worker.integrand.sums)
        set_batch_eta(batch, searches)


cdef void place_grids(Worker* worker) noexcept nogil:
    """Centre the batch's rules and set eta there. A nonadaptive rule stays at the origin."""
    batch, settings, searches = &worker.batch, &worker.settings, worker.modes.searches
    cdef bint adaptive = settings.method <= ADAPTIVE
    cdef double* modes = worker.results.modes
    if modes != NULL:
        modes += (batch.first + batch.result_shift) * batch.q
    for n in range(batch.count):
        start = modes + n * batch.q if adaptive and modes != NULL else <double*>NULL
        begin_search(&searches[n], start, batch.q)
    if adaptive:
        find_modes(worker, settings)
    for n in range(batch.count if modes != NULL else 0):
        copy(modes + n * batch.q, searches[n].mode, batch.q)
    if centres_on_moments(settings) and not stopped(batch):
        checks = worker.modes.checks if batch.model.traits & NOT_LOG_CONCAVE else <ShapeCheck*>NULL
        move_to_moments(batch, searches, checks)
    set_batch_eta(batch, searches)
    if pilot_blocks(settings):
        run_pilots(worker)
