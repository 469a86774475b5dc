# The choice of rule as a step function: from the sums over the last grid to the next grid, or a
# result.


cdef void begin_rule(
    Rule* rule, const Settings* settings, const Search* peak, const Probe* probe,
    const Spreads* spreads, double rounding,
) noexcept nogil:
    """`probe` is NULL for a log-concave integrand."""
    cdef int k
    rule.stage, rule.level, rule.midpoints = SINGLE, 0, False
    rule.shape = probe.shape if probe != NULL and settings.method == AUTOMATIC else CONCAVE
    rule.rounding = rounding
    rule.tolerance = larger(settings.tolerance, 10.0 * rounding)
    rule.last_value = rule.last_move = rule.value = NAN
    rule.error = INFINITY
    rule.status = CONVERGED
    if settings.method != AUTOMATIC:
        if settings.method == ADAPTIVE and peak.progress != FOUND:
            rule.status = NO_PEAK
        return

    rule.unit, rule.spread, rule.demand = MAX_LANES if spreads.known else 1, 0.0, 0.0
    for k in range(settings.q):
        rule.spread = larger(rule.spread, spreads.own[k] if spreads.known else INFINITY)
        rule.demand = larger(rule.demand, spreads.demands[k])
        rule.last_mean[k] = 0.0
    if spreads.steep:
        rule.spread *= 2.0
    if rule.shape != CONCAVE and begin_sweep(rule, peak, probe.radius, settings.q):
        return
    if rule.shape == RISING:
        rule.status = SEVERAL_PEAKS
    if rule.shape == CONCAVE and peak.progress == FOUND and begin_ladder(rule, settings, spreads):
        return
    begin_trapezoid(rule, SINH, settings.q)


cdef Detail rule_grid(
    const Rule* rule, const Settings* settings, const Search* peak, double* axes, Grid* grid
) noexcept nogil:
    """Build the rule's current grid, and say which sums over it advance_rule() needs."""
    cdef int q = settings.q, k
    if settings.method == DISCRETE:
        set_listed_grid(grid, peak.mode, settings.rules[0], settings.list_stride, q)
        return TOTAL
    for k in range(q):
        if rule.stage <= LADDER:
            grid.axes[k] = settings.rules[rule.orders[k] - 1 if rule.stage == LADDER else 0]
        else:
            grid.axes[k] = trapezoid_axis(rule, k, axes + 2 * k * MAX_AXIS_NODES)
    frame_tensor_grid(grid, peak, q)
    if rule.stage == SINGLE:
        return TOTAL
    return MEAN if rule.stage == LADDER else SLABS


cdef bint advance_rule(
    Rule* rule, const Settings* settings, const Grid* grid, const Sums* sums
) noexcept nogil:
    """True when the rule holds its result, and describes the finest grid that it used."""
    cdef double rounding
    if rule.stage == SINGLE:
        if settings.exact:
            rounding = 4.0 * EPSILON * (1.0 + fabs(sums.peak)) if sums.total > 0.0 else 0.0
            return finish(rule, settings, log_total(sums), rounding)
        rule.value, rule.error = log_total(sums), NAN
        return conclude(rule, FIXED_ORDER)
    if not (sums.total > 0.0 or rule.midpoints):
        rule.value, rule.error = log_total(sums), INFINITY
        return conclude(rule, NO_PEAK)
    if rule.stage == LADDER:
        return climb_ladder(rule, settings, grid, sums)
    return refine_trapezoid(rule, settings, grid, sums)


cdef void coarsen(Rule* rule, int q) noexcept nogil:
    """Step back to the grid that the accepted one agreed with, which is within tolerance too."""
    cdef int k
    if rule.status != CONVERGED:
        return
    if rule.stage == LADDER:
        for k in range(q):  # Louis's identity loses digits, so it needs a few more nodes
            rule.orders[k] = max(rule.last_orders[k], 7)
    elif rule.stage != SINGLE:
        rule.step *= 2.0
        for k in range(q):
            rule.low[k], rule.high[k] = rule.low[k] >> 1, (rule.high[k] + 1) >> 1
