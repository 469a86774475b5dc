# The step of a trapezoid rule is halved until two rules agree. Its ends move out until they hold no
# mass, so unlike a Gauss-Hermite rule it cannot overlook a steep edge in the integrand.


cdef bint trapezoid_fits(const Rule* rule, int halvings, double max_nodes, int q) noexcept nogil:
    """Say whether the grid is within the limits after this many more halvings."""
    for k in range(q):
        count = (<double>rule.high[k] - rule.low[k]) * (1 << halvings) + 1.0
        max_nodes /= count
        if count > MAX_AXIS_NODES:
            return False
    return max_nodes >= 1.0


cdef void begin_trapezoid(Rule* rule, Stage stage, int q) noexcept nogil:
    rule.stage, rule.halvings, rule.step, rule.midpoints = stage, 0, 1.6, False
    rule.last_value = rule.last_change = NAN
    for k in range(q):
        rule.low[k], rule.high[k] = -3, 3


cdef bint begin_uniform(Rule* rule, const ModeSearch* search, double radius, int q) noexcept nogil:
    """Cover the ball that holds the mass. Return False if that costs too much for this shape."""
    cdef double[MAX_SQUARE] root
    cdef double[MAX_EFFECTS] middle
    begin_trapezoid(rule, UNIFORM_TRAPEZOID, q)
    invert(search.scale, root, q)
    multiply(root, search.mode, middle, q)
    for k in range(q):
        half = radius * sqrt(squared_norm(root + k * q + k, q - k))
        if not half + fabs(middle[k]) < MAX_AXIS_NODES:  # This also catches NaN.
            return False
        rule.low[k] = <int>floor((-middle[k] - half) / rule.step)
        rule.high[k] = <int>ceil((-middle[k] + half) / rule.step)
    if rule.shape >= MULTIMODAL:  # The grid cannot be trimmed until it would show every mode.
        return trapezoid_fits(rule, 3 if rule.shape == MULTIMODAL else 1, MAX_GRID_NODES, q)
    return trapezoid_fits(rule, 1, 16384, q)


cdef double* reserve_axes(Arena* arena, int q) noexcept nogil:
    return reserve_doubles(arena, 2 * q * MAX_AXIS_NODES)


cdef Axis trapezoid_axis(const Rule* rule, int k, double* axes) noexcept nogil:
    """Write the nodes and log weights of axis k into the storage from reserve_axes()."""
    cdef int stride = 2 if rule.midpoints else 1, first = rule.low[k] | rule.midpoints
    cdef int count = (rule.high[k] - first) // stride + 1
    cdef double log_step = log(rule.step) - HALF_LOG_TWO_PI
    cdef double* nodes = axes + 2 * k * MAX_AXIS_NODES
    cdef double* log_weights = nodes + MAX_AXIS_NODES
    cdef vec t, rising, falling
    for i from 0 <= i < count by LANES:
        t = rule.step * ((load(LANE_NUMBERS) + <double>i) * <double>stride + <double>first)
        if rule.stage == SINH_TRAPEZOID:
            rising = exp_in_range(t * (1.0 / 3.0)).value
            falling = reciprocal(rising)
            store(nodes + i, 1.5 * (rising - falling))
            store(log_weights + i, vlog(0.5 * (rising + falling)) + log_step)
        else:
            store(nodes + i, t)
            store(log_weights + i, splat(log_step))
    return Axis(count, nodes, log_weights)


cdef bint widen(Rule* rule, const Grid* grid, const GridSums* sums, double small) noexcept nogil:
    """Move out each end whose marginal mass is not yet `small`, and return whether any moved."""
    cdef bint widened = False
    for k in range(grid.q):
        marginals = sums.marginals + k * MAX_AXIS_NODES
        steps = 1 + grid.axes[k].count // (10 if rule.stage == SINH_TRAPEZOID else 4)
        if marginals[0] > small:
            rule.low[k] -= steps
            widened = True
        if marginals[grid.axes[k].count - 1] > small:
            rule.high[k] += steps
            widened = True
    return widened


cdef void trim(Rule* rule, const Grid* grid, const GridSums* sums, double small) noexcept nogil:
    """Move in each end of each axis to the innermost node whose marginal mass is `small`.

    A uniform rule may be scaled to a spike, beside which a broad base is thin but long. So the
    nodes that it drops must have a small mass together.
    """
    cdef double cumulative = 1.0 if rule.stage == UNIFORM_TRAPEZOID else 0.0
    cdef int stride = 2 if rule.midpoints else 1, count, first, last
    for k in range(grid.q):
        marginals, count = sums.marginals + k * MAX_AXIS_NODES, grid.axes[k].count
        origin = rule.low[k] | rule.midpoints
        first, dropped = 0, 0.0
        while first < count and dropped + marginals[first] <= small:
            dropped += cumulative * marginals[first]
            first += 1
        last, dropped = count - 1, 0.0
        while last > first and dropped + marginals[last] <= small:
            dropped += cumulative * marginals[last]
            last -= 1
        if 0 < first < count:
            rule.low[k] = origin + stride * (first - 1)
        if last < count - 1:
            rule.high[k] = origin + stride * (last + 1)


cdef bint refine_trapezoid(
    Rule* rule, const Settings* settings, const Grid* grid, const GridSums* sums
) noexcept nogil:
    """Accept the last grid and return True, or widen it, or halve its step."""
    cdef double value = log_total(sums), tenth = 0.1 * rule.tolerance
    cdef double small = smaller(rule.tolerance / 55.0, settings.tail_mass) * rule.step * sums.total
    cdef int q = settings.q
    cdef Rule before
    if rule.midpoints:
        kept = rule.last_value - log(2.0)
        value = larger(value, kept) + log1p(exp(-fabs(value - kept)))
    else:
        before = rule[0]
        if widen(rule, grid, sums, small):
            if trapezoid_fits(rule, 0, MAX_GRID_NODES, q) and (
                rule.stage == UNIFORM_TRAPEZOID or grid.axes[0].count * rule.step < 300.0
            ):
                return False
            rule[0] = before
            if rule.error == INFINITY:
                rule.value = value
            return finish(rule, NODE_LIMIT)

    cdef double change = record_value(rule, value)
    cdef double mean_change = record_mean(rule, grid, sums, exp(log_total(sums) - value))
    # One agreement is enough if the step resolves every row. Otherwise it takes two in a row.
    cdef double widest_step = 1.0 if rule.stage == SINH_TRAPEZOID else 0.5
    cdef bint resolved = rule.shape < MULTIMODAL and rule.row_slope * rule.step < widest_step
    resolved &= mean_change < rule.tolerance
    cdef bint fine_enough = rule.halvings >= 2 and rule.query_slope * rule.step < 0.5
    if fine_enough and change < tenth and (resolved or rule.last_change < tenth):
        return accept(rule, settings, value, change)
    # A narrow second mode may lie between the nodes of the coarse grids, so those are not trimmed.
    if rule.shape != MULTIMODAL or fine_enough:
        trim(rule, grid, sums, small)
    if not trapezoid_fits(rule, 1, MAX_GRID_NODES, q):
        # Convergence may be as slow as it has been, so the change before last counts too.
        if rule.value == value and rule.last_change > 0.0:
            rule.error = larger(change, 0.5 * rule.last_change) if q == 1 else change
        return finish(rule, NODE_LIMIT)
    rule.halvings, rule.step, rule.last_change = rule.halvings + 1, 0.5 * rule.step, change
    rule.midpoints = q == 1
    for k in range(q):
        rule.low[k] *= 2
        rule.high[k] *= 2
    return False
