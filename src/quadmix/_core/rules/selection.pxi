# The choice of rule is a step function. After begin_rule(), the caller sums the integrand over the
# grid from rule_grid() and passes the sums to advance_rule(), until that returns True.


cdef void begin_rule(
    Rule* rule, const Settings* settings, const ModeSearch* search, const ShapeCheck* check,
    const AxisSlopes* slopes, double rounding, uint64_t seed,
) noexcept nogil:
    """Choose the first rule. `check` is NULL for an integrand that is known to be log-concave."""
    rule.stage, rule.halvings, rule.midpoints = FIXED_RULE, 0, False
    rule.shape = check.shape if check != NULL and settings.method == AUTOMATIC else NEARLY_CONCAVE
    rule.rounding, rule.tolerance = rounding, larger(settings.tolerance, 10.0 * rounding)
    rule.last_value = rule.last_change = rule.value = NAN
    rule.error, rule.status, rule.first_block, rule.steps_back = INFINITY, CONVERGED, 0, -1
    if settings.method != AUTOMATIC:
        if settings.method == ADAPTIVE and search.state != FOUND:
            rule.status = NO_PEAK
        return

    if settings.sobol.table != NULL:
        begin_sampling(rule, settings)
        rule.seed, rule.status = seed, SEVERAL_PEAKS if rule.shape >= MULTIMODAL else CONVERGED
        return

    # The built-in families fill whole registers on the first axis, so those nodes come free.
    rule.order_multiple = MAX_LANES if slopes.known else 1
    rule.row_slope = rule.query_slope = 0.0
    for k in range(settings.q):
        rule.row_slope = larger(rule.row_slope, slopes.rows[k] if slopes.known else INFINITY)
        rule.query_slope = larger(rule.query_slope, slopes.queries[k])
        rule.last_mean[k] = 0.0
    if slopes.steep_edge:
        rule.row_slope *= 2.0
    if rule.shape != NEARLY_CONCAVE and begin_uniform(rule, search, check.radius, settings.q):
        return
    if rule.shape >= MULTIMODAL:
        rule.status = SEVERAL_PEAKS
    cdef bint regular = rule.shape == NEARLY_CONCAVE and search.state == FOUND
    cdef bint extrapolates = regular and settings.extrapolates and slopes.known
    if extrapolates and begin_extrapolation(rule, settings, slopes):
        return
    if not (regular and begin_gauss_hermite(rule, settings, slopes)):
        begin_trapezoid(rule, SINH_TRAPEZOID, settings.q)


cdef Detail rule_grid(
    const Rule* rule, const Settings* settings, const ModeSearch* search, double* axes, Grid* grid
) noexcept nogil:
    """Build the rule's current grid, and say which sums over it advance_rule() needs."""
    if settings.method == DISCRETE:
        set_listed_grid(grid, search.mode, settings.rules[0], settings.list_stride, settings.q)
        return TOTAL
    if rule.stage == SOBOL:
        sobol = settings.sobol
        sobol.seed, sobol.first_block = rule.seed, rule.first_block
        set_sampled_grid(grid, search, sobol, rule.blocks - rule.first_block, settings.q)
        return TOTAL
    for k in range(settings.q):
        if rule.stage <= GAUSS_HERMITE:
            grid.axes[k] = settings.rules[rule.orders[k] - 1 if rule.stage == GAUSS_HERMITE else 0]
        else:
            grid.axes[k] = trapezoid_axis(rule, k, axes)
    set_tensor_grid(grid, search, settings.q)
    if rule.stage == FIXED_RULE:
        return TOTAL
    return MEAN if rule.stage == GAUSS_HERMITE else MARGINALS


cdef bint advance_rule(
    Rule* rule, const Settings* settings, const Grid* grid, const GridSums* sums
) noexcept nogil:
    """Return True once the rule holds its result. It then describes the finest grid it used."""
    if rule.stage == FIXED_RULE:
        if settings.exact:
            rounding = 4.0 * EPSILON * (1.0 + fabs(sums.log_scale)) if sums.total > 0.0 else 0.0
            return accept(rule, settings, log_total(sums), rounding)
        rule.value, rule.error = log_total(sums), NAN
        return finish(rule, FIXED_ORDER)
    if not (sums.total > 0.0 or rule.midpoints or rule.first_block):
        rule.value, rule.error = log_total(sums), INFINITY
        return finish(rule, NO_PEAK)
    if rule.stage == SOBOL:
        return refine_sampling(rule, settings, sums)
    if rule.stage == GAUSS_HERMITE and rule.steps_back >= 0:
        return refine_extrapolation(rule, settings, grid, sums)
    if rule.stage == GAUSS_HERMITE:
        return refine_gauss_hermite(rule, settings, grid, sums)
    return refine_trapezoid(rule, settings, grid, sums)


cdef bint coarsen(Rule* rule, const Settings* settings) noexcept nogil:
    """Step back to any grid that the accepted one agreed with, which is within tolerance too.

    Return whether the grid has changed.
    """
    if rule.status != CONVERGED or rule.stage == FIXED_RULE or rule.stage == SOBOL:
        return False
    if rule.stage != GAUSS_HERMITE:
        rule.step *= 2.0
        for k in range(settings.q):
            rule.low[k], rule.high[k] = rule.low[k] >> 1, (rule.high[k] + 1) >> 1
    elif rule.steps_back < 0:
        for k in range(settings.q):  # Louis's identity loses digits, so it needs a few more nodes.
            rule.orders[k] = max(rule.last_orders[k], 7)
    return rule.stage != GAUSS_HERMITE or rule.steps_back < 0
