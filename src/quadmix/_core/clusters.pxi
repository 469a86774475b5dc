# Integrate a range of clusters, a batch at a time.

cdef extern from *:
    const double LEAST_LOG_LIKELIHOOD "-1e250"  # beyond this the capped exponential has bitten


cdef inline void measure_rows(
    Worker* worker, Py_ssize_t cluster, const Search* peak, Spreads* spreads, int q
) noexcept nogil:
    cdef Rows* rows
    cdef double* widest
    cdef int b, k
    spreads.known, spreads.steep = True, worker.problem.traits & STEEP
    for k in range(q):
        spreads.own[k] = spreads.demands[k] = 0.0
    for b in range(worker.problem.loaded_count):
        rows = &worker.rows[b]
        select_rows(rows, cluster)
        if not rows.block.traits & QUADRATIC:
            measure_block(rows, peak, q)
            widest = &spreads.own[0] if b < worker.problem.block_count else &spreads.demands[0]
            for k in range(q):
                widest[k] = larger(widest[k], rows.spreads[k])


cdef inline double rounding_error(Worker* worker, const Search* peak, int q) noexcept nogil:
    """The size of the terms that are summed, and of eta times the slope of the density in it."""
    cdef vec total = splat(0.0), eta, steepness
    cdef const Rows* rows
    cdef Py_ssize_t i
    cdef int b, k
    for b in range(worker.problem.block_count):
        rows = &worker.rows[b]
        for i from rows.begin <= i < rows.end by LANES:
            eta = magnitude(load(field(rows, FIXED) + i))
            for k in range(q):
                eta += magnitude(peak.mode[k] * load(field(rows, SLOPES + k) + i))
            steepness = square_root(magnitude(load(field(rows, D2) + i)))
            steepness += magnitude(load(field(rows, D1) + i))
            total += keep(
                first_lanes(rows.end - i),
                eta * steepness + magnitude(load(field(rows, VALUE) + i))
                + magnitude(load(field(rows, CONSTANT) + i)) + 4.0,
            )
    return 2.0 * EPSILON * (lane_sum(total) + inner_product(peak.mode, peak.mode, q) + 4.0)


cdef void write_posterior(
    Worker* worker, Py_ssize_t slot, const Grid* grid, const Search* peak
) noexcept nogil:
    cdef const Problem* problem = worker.problem
    cdef const Sums* sums = &worker.sums
    cdef int q = grid.q, k, j
    cdef double* covariance = problem.covariances + slot * q * q
    cdef bint laplace = grid.scale != NULL and grid.lines * grid.axes[0].count == 1
    cdef double entry
    sum_grid(worker, grid, COVARIANCE)
    for k in range(q):
        problem.means[slot * q + k] = peak.mode[k] + sums.first[k] / sums.total
        if grid.scale == NULL:
            problem.modes[slot * q + k] = sums.heaviest[k]
        for j in range(k, q):
            entry = sums.second[k * q + j] - sums.first[k] * sums.first[j] / sums.total
            entry /= sums.total
            if laplace:
                entry = inner_product(peak.scale + k * q + j, peak.scale + j * q + j, q - j)
            covariance[k * q + j] = covariance[j * q + k] = entry


cdef inline void write_derivatives(
    Worker* worker, Py_ssize_t cluster, int place, Rule* rule, Grid* grid, int q
) noexcept nogil:
    cdef const Problem* problem = worker.problem
    cdef Moments* moments = &worker.moments
    cdef const Search* peak = &worker.peaks[place]
    cdef double weight = problem.weights[cluster] if problem.weights != NULL else 1.0
    cdef double per_mass, root_weight
    cdef int count = problem.term_count, t
    if rule.stage != SINGLE:
        coarsen(rule, q)
        rule_grid(rule, &problem.settings, peak, worker.axes, grid)
    moments.recentring.active = needs_recentring(&problem.settings, peak, q)
    if moments.recentring.active:
        begin_recentring(worker, peak)
    take_moments(worker, grid, rule.value, weight, rule.stage == SINGLE and grid.tiles == 1, q)
    # Large scores magnify any error in the mass, unless all of Louis's terms share it.
    per_mass = 1.0 / moments.mass if moments.mass > 0.0 else 1.0
    root_weight = sqrt(weight * per_mass)
    for t in range(count):  # the covariance of the node scores needs only their mean
        moments.batch_scores[t * BATCH_CLUSTERS + place] = root_weight * moments.score[t]
        moments.score[t] *= per_mass
    if moments.recentring.active:
        end_recentring(worker, weight)
    if problem.moving:
        add_motion(worker, peak, q)
    for t in range(count):
        moments.gradient[t] += weight * moments.score[t]
    if problem.scores != NULL:
        copy(problem.scores + (cluster + worker.shift) * count, moments.score, count)


cdef inline void integrate_cluster_of(
    Worker* worker, Py_ssize_t cluster, int place, int q
) noexcept nogil:
    cdef const Problem* problem = worker.problem
    cdef const Settings* settings = &problem.settings
    cdef const Search* peak = &worker.peaks[place]
    cdef const Rows* rows
    cdef double value = 0.0, rounding = 0.0
    cdef Spreads spreads
    cdef Py_ssize_t slot = cluster + worker.shift
    cdef bint finished = False
    cdef Rule rule
    cdef Grid grid
    cdef int b
    measure_rows(worker, cluster, peak, &spreads, q)
    if estimates_rounding(settings):
        rounding = rounding_error(worker, peak, q)
    begin_rule(
        &rule, settings, peak, &worker.probes[place] if problem.traits & NOT_CONCAVE else NULL,
        &spreads, rounding,
    )
    while not finished:
        sum_grid(worker, &grid, rule_grid(&rule, settings, peak, worker.axes, &grid))
        if problem.stop:
            return
        finished = advance_rule(&rule, settings, &grid, &worker.sums)

    for b in range(problem.block_count):
        rows = &worker.rows[b]
        value += sum_of(field(rows, CONSTANT) + rows.begin, rows.end - rows.begin)
    problem.values[slot] = -INFINITY if rule.value < LEAST_LOG_LIKELIHOOD else value + rule.value
    problem.errors[slot], problem.statuses[slot] = rule.error, rule.status
    if problem.modes != NULL:
        copy(problem.modes + slot * q, peak.mode, q)
    if problem.means != NULL or problem.answers != NULL:
        rule_grid(&rule, settings, peak, worker.axes, &grid)
    if problem.means != NULL:
        write_posterior(worker, slot, &grid, peak)
    if problem.answers != NULL:
        answer_queries(worker, cluster, &grid, rule.value)
    if problem.term_count:
        write_derivatives(worker, cluster, place, &rule, &grid, q)


cdef void integrate_cluster(Worker* worker, Py_ssize_t cluster, int place) noexcept nogil:
    cdef int q = worker.problem.settings.q
    if q == 1:
        integrate_cluster_of(worker, cluster, place, 1)
    elif q == 2:
        integrate_cluster_of(worker, cluster, place, 2)
    elif q == 3:
        integrate_cluster_of(worker, cluster, place, 3)
    else:
        integrate_cluster_of(worker, cluster, place, q)


cdef inline bint estimates_rounding(const Settings* settings) noexcept nogil:
    return settings.method == AUTOMATIC or (settings.exact and settings.method == ADAPTIVE)


cdef void integrate_batch(Worker* worker, Py_ssize_t first, int count) noexcept nogil:
    cdef const Problem* problem = worker.problem
    cdef int q = problem.settings.q, b, n
    cdef const int64_t* starts
    cdef Rows* rows
    for b in range(problem.loaded_count):
        starts = problem.blocks[b].starts + first
        load_rows(&worker.rows[b], starts[0], starts[count], worker.coefficients, q)
    find_peaks(worker, first, count)
    for b in range(problem.loaded_count):
        rows, starts = &worker.rows[b], problem.blocks[b].starts + first
        for n in range(count):
            set_eta(
                rows, starts[n] - rows.origin, starts[n + 1] - rows.origin, worker.peaks[n].mode, q
            )
    if problem.expansion.effect_count:
        expand_batch(worker, first, count)
        return
    if problem.moving or estimates_rounding(&problem.settings):
        for b in range(problem.block_count):
            evaluate_rows(&worker.rows[b], ALL_TERMS, 0, worker.rows[b].count)

    if problem.curvature:
        begin_batch_moments(worker)
    for n in range(count):
        if problem.stop:
            return
        integrate_cluster(worker, first + n, n)
    if problem.curvature:
        end_batch_moments(worker, first, count)


cdef bint batch_has_room(const Problem* problem, Py_ssize_t first, int count) noexcept nogil:
    cdef int b
    for b in range(problem.loaded_count):
        if problem.blocks[b].starts[first + count] - problem.blocks[b].starts[first] > BATCH_ROWS:
            return False
    return count <= BATCH_CLUSTERS


cdef void integrate_chunk(Worker* worker, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef int count
    while first < end and not worker.problem.stop:
        count = 1
        while first + count < end and batch_has_room(worker.problem, first, count + 1):
            count += 1
        integrate_batch(worker, first, count)
        first += count
    if worker.problem.curvature:
        flush_gram(&worker.moments, worker.problem.term_count)
