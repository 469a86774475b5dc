# Trapezoid rules, halved until two agree. They see any wall, since their ends must hold no mass.


cdef bint trapezoid_fits(const Rule* rule, int halvings, double nodes, int q) noexcept nogil:
    cdef double count
    cdef int k
    for k in range(q):
        count = (<double>rule.high[k] - rule.low[k]) * (1 << halvings) + 1.0
        nodes /= count
        if count > MAX_AXIS_NODES:
            return False
    return nodes >= 1.0


cdef void begin_trapezoid(Rule* rule, Stage stage, int q) noexcept nogil:
    cdef int k
    rule.stage, rule.level, rule.step, rule.midpoints = stage, 0, 1.6, False
    rule.last_value = rule.last_move = NAN
    for k in range(q):
        rule.low[k], rule.high[k] = -3, 3


cdef bint begin_sweep(Rule* rule, const Search* peak, double radius, int q) noexcept nogil:
    """Cover the ball that holds the mass. False if that is too dear for the shape at hand."""
    cdef double[MAX_SQUARE] root
    cdef double[MAX_EFFECTS] middle
    cdef double half
    cdef int k
    begin_trapezoid(rule, SWEEP, q)
    invert(peak.scale, root, q)
    multiply(root, peak.mode, middle, q)
    for k in range(q):
        half = radius * sqrt(inner_product(root + k * q + k, root + k * q + k, q - k))
        if not half + fabs(middle[k]) < MAX_AXIS_NODES:  # NaN too
            return False
        rule.low[k] = <int>floor((-middle[k] - half) / rule.step)
        rule.high[k] = <int>ceil((-middle[k] + half) / rule.step)
    if rule.shape == RISING:
        return trapezoid_fits(rule, 3, MAX_GRID_NODES, q)
    return trapezoid_fits(rule, 1, 16384, q)


cdef Axis trapezoid_axis(const Rule* rule, int k, double* storage) noexcept nogil:
    cdef int stride = 2 if rule.midpoints else 1, first = rule.low[k], i
    cdef double log_step = log(rule.step) - HALF_LOG_TWO_PI
    cdef double* log_weights = storage + MAX_AXIS_NODES
    cdef vec t, rising, falling
    if rule.midpoints:
        first |= 1
    cdef int count = (rule.high[k] - first) // stride + 1
    for i from 0 <= i < count by LANES:
        t = rule.step * ((load(LANE_NUMBERS) + <double>i) * <double>stride + <double>first)
        if rule.stage == SINH:
            rising = exp_in_range(t * (1.0 / 3.0)).value
            falling = reciprocal(rising)
            store(storage + i, 1.5 * (rising - falling))
            store(log_weights + i, vlog(0.5 * (rising + falling)) + log_step)
        else:
            store(storage + i, t)
            store(log_weights + i, splat(log_step))
    return Axis(count, storage, log_weights)


cdef double* carve_axes(Arena* arena, int q) noexcept nogil:
    return carve_doubles(arena, 2 * q * MAX_AXIS_NODES)


cdef bint widen(Rule* rule, const Grid* grid, const Sums* sums, double negligible) noexcept nogil:
    """Move out each end of each axis whose last slab still holds mass."""
    cdef const double* slabs
    cdef bint widened = False
    cdef int k, stride
    for k in range(grid.q):
        slabs = sums.slabs + k * MAX_AXIS_NODES
        stride = 1 + grid.axes[k].count // (10 if rule.stage == SINH else 4)
        if slabs[0] > negligible:
            rule.low[k] -= stride
            widened = True
        if slabs[grid.axes[k].count - 1] > negligible:
            rule.high[k] += stride
            widened = True
    return widened


cdef void trim(Rule* rule, const Grid* grid, const Sums* sums, double negligible) noexcept nogil:
    """Move in each end of each axis to its innermost negligible slab.

    A sweep may be scaled to a spike, beside which a broad base is thin but long. So its slabs
    must be negligible together.
    """
    cdef double carry = 1.0 if rule.stage == SWEEP else 0.0, passed
    cdef int stride = 2 if rule.midpoints else 1, k, count, first, last, origin
    cdef const double* slabs
    for k in range(grid.q):
        slabs, count = sums.slabs + k * MAX_AXIS_NODES, grid.axes[k].count
        origin = rule.low[k] | 1 if rule.midpoints else rule.low[k]
        first, last = 0, count - 1
        passed = 0.0
        while first < count and passed + slabs[first] <= negligible:
            passed += carry * slabs[first]
            first += 1
        passed = 0.0
        while last > first and passed + slabs[last] <= negligible:
            passed += carry * slabs[last]
            last -= 1
        if first == count:
            continue
        if first > 0:
            rule.low[k] = origin + stride * (first - 1)
        if last < count - 1:
            rule.high[k] = origin + stride * (last + 1)


cdef bint refine_trapezoid(
    Rule* rule, const Settings* settings, const Grid* grid, const Sums* sums
) noexcept nogil:
    cdef double value = log_total(sums), tenth = 0.1 * rule.tolerance, kept, move, drift
    cdef double negligible = smaller(rule.tolerance / 55.0, settings.tail) * rule.step * sums.total
    cdef int q = settings.q, k
    cdef Rule before
    if rule.midpoints:
        kept = rule.last_value - log(2.0)
        value = larger(value, kept) + log1p(exp(-fabs(value - kept)))
    else:
        before = rule[0]
        if widen(rule, grid, sums, negligible):
            if trapezoid_fits(rule, 0, MAX_GRID_NODES, q) and (
                rule.stage == SWEEP or grid.axes[0].count * rule.step < 300.0
            ):
                return False
            rule[0] = before
            if rule.error == INFINITY:
                rule.value = value
            return conclude(rule, NODE_LIMIT)

    move = record(rule, value)
    drift = record_mean(rule, grid, sums, exp(log_total(sums) - value))
    cdef double finest = 1.0 if rule.stage == SINH else 0.5
    cdef bint resolved = rule.shape != RISING and rule.spread * rule.step < finest
    resolved &= drift < rule.tolerance
    cdef bint fine_enough = rule.level >= 2 and rule.demand * rule.step < 0.5
    if fine_enough and move < tenth and (resolved or rule.last_move < tenth):
        return finish(rule, settings, value, move)
    # A narrow second peak may lie between the nodes of the coarse grids.
    if rule.shape != RISING or fine_enough:
        trim(rule, grid, sums, negligible)
    if not trapezoid_fits(rule, 1, MAX_GRID_NODES, q):
        # Convergence may be as slow as it has been, so the move before last counts too.
        if rule.value == value and rule.last_move > 0.0:
            rule.error = larger(move, 0.5 * rule.last_move) if q == 1 else move
        return conclude(rule, NODE_LIMIT)
    rule.level, rule.step, rule.last_move = rule.level + 1, 0.5 * rule.step, move
    rule.midpoints = q == 1
    for k in range(q):
        rule.low[k] *= 2
        rule.high[k] *= 2
    return False
