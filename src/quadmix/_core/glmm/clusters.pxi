# This is the driver of the layer. It integrates a range of clusters, a batch at a time.

cdef extern from *:
    const double LEAST_LOG_LIKELIHOOD "-1e250"  # Only a capped exponential gives less than this.


# These arrays get a result for each cluster. The last three are NULL if they are not wanted.
cdef struct Results:
    double* values
    double* errors
    int8_t* statuses
    double* modes  # These are also where the searches start.
    double* means
    double* covariances


# A worker is all that one thread needs. Only the drivers see the whole of it.
cdef struct Worker:
    Settings settings
    Batch batch
    Results results
    Derivatives derivatives
    Queries queries
    WorkingModel working_model
    Integrand integrand
    Modes modes
    Moments moments
    Recentring recentring
    ActiveColumns active
    double* axes


cdef void reserve_worker(Worker* worker, Arena* arena) noexcept nogil:
    cdef Batch* batch = &worker.batch
    cdef Rows measured
    batch.rows = <Rows*>reserve(arena, batch.model.loaded_count * sizeof(Rows))
    for b in range(batch.model.loaded_count):
        rows = &batch.rows[b] if arena.memory != NULL else &measured
        reserve_rows(rows, &batch.model.blocks[b], arena, batch.q)
        if worker.derivatives.count:
            reserve_row_moments(rows, arena, batch.q)
    reserve_modes(&worker.modes, arena, batch.q)
    if worker.derivatives.count:
        reserve_moments(&worker.moments, batch, worker.derivatives.count, arena)
        reserve_recentring(&worker.recentring, batch, worker.derivatives.count, arena)
    if worker.active.in_use:
        reserve_active_columns(&worker.active, batch, worker.derivatives.count, arena)
    worker.queries.log_terms = <vec*>reserve_doubles(arena, TILE_NODES)
    reserve_integrand(&worker.integrand, batch, arena)
    worker.axes = reserve_axes(arena, batch.q)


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


cdef inline double negligible_node(
    const Settings* settings, const Rule* rule, const Grid* grid
) noexcept nogil:
    """Give the log weight below which nodes change no moment by as much as the rule's error."""
    if rule.stage == FIXED_RULE or rule.stage == SOBOL:
        return -36.0
    cdef double share = 1.0 if rule.steps_back == 0 else 0.1  # Recentring makes up for more of them.
    return log(share * smaller(rule.tolerance, settings.tolerance) / (grid.lines * grid.axes[0].count))


cdef inline void add_tile_moments(
    Worker* worker, const Grid* grid, double log_integral, double cut, double weight, bint recentred,
    int q,
) noexcept nogil:
    batch, integrand = &worker.batch, &worker.integrand
    moments, out = &worker.moments, &worker.derivatives
    cdef bint second = out.information != NULL
    weigh_cells(moments, grid, &integrand.tile, log_integral, cut, q)
    if stopped(batch) or not moments.cell_count:
        return
    sum_rows(moments, integrand, grid, second, q)
    if out.adaptive or recentred:
        add_u_moments(moments, batch, q)
    if recentred:
        recentre_column_sums(&worker.recentring, moments, batch.model.column_count, second, q)
    add_node_scores(moments, batch, out, weight)


cdef void add_any_tile_moments(
    Worker* worker, const Grid* grid, double cut, double weight
) noexcept nogil:
    """The tile must hold the logs of the posterior weights."""
    if grid.q == 2:
        add_tile_moments(worker, grid, 0.0, cut, weight, False, 2)
    else:
        add_tile_moments(worker, grid, 0.0, cut, weight, False, grid.q)


cdef inline void take_moments(
    Worker* worker, const Rule* rule, const Grid* grid, double weight, bint recentred, int q
) noexcept nogil:
    moments, cut = &worker.moments, negligible_node(&worker.settings, rule, grid)
    plan_grid(&worker.integrand, grid)
    moments.mass = 0.0
    fill(moments.score, 0.0, worker.derivatives.count)
    fill(moments.u_moments, 0.0, q * (q + 1))
    for index in range(grid.tiles):
        if rule.stage != FIXED_RULE or grid.tiles > 1:  # Otherwise the tile still has its values.
            evaluate_tile(&worker.integrand, grid, index)
        add_tile_moments(worker, grid, rule.value, cut, weight, recentred, q)
        if stopped(&worker.batch):
            return


cdef inline void write_derivatives(
    Worker* worker, int n, Rule* rule, Grid* grid, int q
) noexcept nogil:
    batch, moments, out = &worker.batch, &worker.moments, &worker.derivatives
    search, cluster = &worker.modes.searches[n], batch.first + n
    cdef double weight = cluster_weight(batch, n)
    if rule.stage != FIXED_RULE:
        coarsen(rule, &worker.settings)
        rule_grid(rule, &worker.settings, search, worker.axes, grid)
    cdef bint recentred = needs_recentring(search, &worker.settings, q)
    if recentred:
        begin_recentring(&worker.recentring, batch, search, q)
    take_moments(worker, rule, grid, weight, recentred, q)
    # Large scores magnify any error in the mass, unless all the terms of Louis's identity share it.
    cdef double per_mass = 1.0 / moments.mass if moments.mass > 0.0 else 1.0
    cdef double root_weight = sqrt(weight * per_mass)
    for t in range(out.count):
        moments.batch_scores[t * BATCH_CLUSTERS + n] = root_weight * moments.score[t]
        moments.score[t] *= per_mass
    for k in range(q * (q + 1)):
        moments.u_moments[k] *= per_mass
    if recentred:
        end_recentring(&worker.recentring, moments, batch, out, weight, q)
    if out.adaptive:
        add_adaptive_gradient(moments, batch, out, search, q)
    for t in range(out.count):
        out.gradient[t] += weight * moments.score[t]
    if out.scores != NULL:
        copy(out.scores + (cluster + batch.result_shift) * out.count, moments.score, out.count)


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
        begin_search(&searches[n], modes + n * batch.q if adaptive and modes != NULL else NULL, batch.q)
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
