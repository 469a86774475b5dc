# These functions visit a cluster's grid once more, for its score and its information.


cdef inline double negligible_node(
    const Settings* settings, const Rule* rule, const Grid* grid
) noexcept nogil:
    """Give the log weight below which nodes change no moment by as much as the rule's error."""
    if rule.stage == FIXED_RULE or rule.stage == SOBOL:
        return -36.0
    # The moments from an extrapolated rule are no more accurate than its tolerance anyway.
    cdef double share = 0.1 if rule.steps_back else 1.0
    cdef double mass = share * smaller(rule.tolerance, settings.tolerance)
    return log(mass / (grid.lines * grid.axes[0].count))


cdef inline void add_tile_moments(
    Worker* worker, const Grid* grid, double log_integral, double cut, double weight,
    bint recentred, int q,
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
