# The choice of rule for one integral, as a step function: from the sums over the last grid to
# the next grid, or a result. docs/accuracy.md gives the method and the evidence for its constants.

cpdef enum Status:
    CONVERGED
    FIXED_ORDER
    NODE_LIMIT
    ROUNDING
    NO_PEAK
    SEVERAL_PEAKS

cpdef enum Method:
    AUTOMATIC
    ADAPTIVE  # one Gauss-Hermite rule, at the mode
    PLAIN  # one Gauss-Hermite rule, on the prior
    DISCRETE

cdef enum Stage:
    SINGLE
    LADDER  # Gauss-Hermite rules of rising order
    SINH  # trapezoid rules in t, with x = 3 sinh(t / 3)
    SWEEP  # trapezoid rules in x, over all of the prior's mass

cdef enum:
    RUNGS = 4


cdef struct Settings:
    Method method
    bint exact  # the single rule has no error but rounding
    double tolerance
    double mode_tolerance
    double tail  # the share of the mass that a trapezoid's edge may hold, for each unit of t
    int q
    Axis[RUNGS] rungs  # the ladder; or the single rule first
    Py_ssize_t list_stride


cdef struct Rule:
    Stage stage
    Shape shape
    int level  # the rung, or how often the step has been halved
    bint midpoints  # with one effect, the grid is only the nodes that the last one lacked
    double step
    int[MAX_EFFECTS] low, high  # the trapezoid's ends, in steps
    double spread  # the largest standard deviation of any linear predictor
    double demand  # the like for the queries, whose error no comparison of grids will show
    double rounding
    double tolerance
    double last_value, last_move
    double[MAX_EFFECTS] last_mean
    double value, error  # the best so far
    Status status


cdef inline double power(double base, int exponent) noexcept nogil:
    cdef double result = 1.0
    cdef int _
    for _ in range(exponent):
        result *= base
    return result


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
        if not half < MAX_AXIS_NODES:
            return False
        rule.low[k] = <int>floor((-middle[k] - half) / rule.step)
        rule.high[k] = <int>ceil((-middle[k] + half) / rule.step)
    if rule.shape == RISING:
        return trapezoid_fits(rule, 3, MAX_GRID_NODES, q)
    return trapezoid_fits(rule, 1, 16384, q)


cdef bint rung_may_accept(
    const Rule* rule, const Settings* settings, const Probe* probe, int rung
) noexcept nogil:
    """A wall beyond the outer nodes is invisible to two orders alike, unless they reach it."""
    cdef double spread = rule.spread
    if spread == INFINITY and probe != NULL and probe.gentle:
        spread = 0.5
    spread = larger(spread, 1.6 * rule.demand)
    if rung == 1:
        return spread <= 0.25
    return settings.rungs[rung].count >= 16.0 * spread * spread


cdef bint rung_fits(const Settings* settings, int rung) noexcept nogil:
    return rung < RUNGS and power(settings.rungs[rung].count, settings.q) <= MAX_GRID_NODES


cdef void begin_rule(
    Rule* rule, const Settings* settings, const Search* peak, const Probe* probe,
    double spread, double demand, double rounding,
) noexcept nogil:
    """`probe` is NULL for a log-concave integrand; `spread` is infinite when it is unknown."""
    cdef int rung
    rule.stage, rule.level, rule.midpoints = SINGLE, 0, False
    rule.shape = probe.shape if probe != NULL and settings.method == AUTOMATIC else CONCAVE
    rule.spread, rule.demand, rule.rounding = spread, demand, rounding
    rule.tolerance = larger(settings.tolerance, 10.0 * rounding)
    rule.last_value = rule.last_move = rule.value = NAN
    rule.error = INFINITY
    rule.status = CONVERGED
    if settings.method != AUTOMATIC:
        if settings.method == ADAPTIVE and peak.progress != FOUND:
            rule.status = NO_PEAK
        return

    fill(rule.last_mean, 0.0, settings.q)
    if rule.shape != CONCAVE and begin_sweep(rule, peak, probe.radius, settings.q):
        return
    if rule.shape == RISING:
        rule.status = SEVERAL_PEAKS
    if rule.shape == CONCAVE and peak.progress == FOUND:
        for rung in range(1, RUNGS):
            if rung_may_accept(rule, settings, probe, rung) and rung_fits(settings, rung):
                rule.stage, rule.level = LADDER, rung - 1
                return
    begin_trapezoid(rule, SINH, settings.q)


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


cdef Detail rule_grid(
    const Rule* rule, const Settings* settings, const Search* peak, double* axes, Grid* grid
) noexcept nogil:
    """Build the rule's current grid, and say which sums over it advance_rule() needs."""
    cdef int q = settings.q, k
    if settings.method == DISCRETE:
        set_listed_grid(grid, peak.mode, settings.rungs[0], settings.list_stride, q)
        return TOTAL
    for k in range(q):
        if rule.stage <= LADDER:
            grid.axes[k] = settings.rungs[rule.level]
        else:
            grid.axes[k] = trapezoid_axis(rule, k, axes + 2 * k * MAX_AXIS_NODES)
    frame_tensor_grid(grid, peak, q)
    if rule.stage == SINGLE:
        return TOTAL
    return MEAN if rule.stage == LADDER else SLABS


cdef double record(Rule* rule, double value) noexcept nogil:
    """Note a grid's value, and return how far it moved from the one before."""
    cdef double move = fabs(value - rule.last_value)
    if move < rule.error or rule.error == INFINITY:
        rule.value = value
        rule.error = smaller(move, INFINITY)
    rule.last_value = value
    return move


cdef bint finish(Rule* rule, const Settings* settings, double value, double move) noexcept nogil:
    rule.value, rule.error = value, larger(move, rule.rounding)
    return conclude(rule, ROUNDING if rule.error > settings.tolerance else CONVERGED)


cdef bint conclude(Rule* rule, Status reason) noexcept nogil:
    rule.midpoints = False
    if rule.status == CONVERGED:
        rule.status = reason
    elif rule.status == SEVERAL_PEAKS:  # the grid saw only one of them
        rule.error = INFINITY
    return True


cdef double record_mean(Rule* rule, const Grid* grid, const Sums* sums, double share) noexcept nogil:
    """Note the posterior mean of x, to which this grid gives `share`, and return how far it moved.

    Errors oscillate as a rule is refined. Two values can agree by chance, but hardly the means too.
    """
    cdef double[MAX_EFFECTS] mean
    cdef double drift = 0.0, entry
    cdef int q = grid.q, k, j
    for k in range(q - 1, -1, -1):
        entry = sums.first[k] / sums.total if sums.total > 0.0 else 0.0
        for j in range(k + 1, q):
            entry -= grid.scale[k * q + j] * mean[j]
        mean[k] = entry / grid.scale[k * q + k]
        entry = share * (mean[k] - rule.last_mean[k])
        drift = larger(drift, fabs(entry))
        rule.last_mean[k] += entry
    return drift


cdef bint climb_ladder(
    Rule* rule, const Settings* settings, const Grid* grid, const Sums* sums
) noexcept nogil:
    cdef double value = log_total(sums), move = record(rule, value)
    cdef double drift = record_mean(rule, grid, sums, 1.0)
    cdef int q = settings.q
    if move < 0.25 * rule.tolerance and drift < rule.tolerance:
        return finish(rule, settings, value, move)

    cdef double hopeless = 0.25 * rule.tolerance * power(1000.0, RUNGS - 1 - rule.level)
    if rung_fits(settings, rule.level + 1) and not (move > hopeless and q < 5):
        rule.level += 1
    elif q >= 6:  # no trapezoid rule that fits would do better
        return conclude(rule, NODE_LIMIT)
    else:
        begin_trapezoid(rule, SINH, q)
    return False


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
    """Move in each end of each axis to its innermost negligible slab."""
    cdef int stride = 2 if rule.midpoints else 1, k, count, first, last, origin
    cdef const double* slabs
    for k in range(grid.q):
        slabs, count = sums.slabs + k * MAX_AXIS_NODES, grid.axes[k].count
        origin = rule.low[k] | 1 if rule.midpoints else rule.low[k]
        first, last = 0, count - 1
        while first < count and slabs[first] <= negligible:
            first += 1
        while last > first and slabs[last] <= negligible:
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
    if rule.shape != RISING or rule.level >= 2:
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
        rule.level = max(1, rule.level - 1)  # the first rung is too low for second derivatives
    elif rule.stage != SINGLE:
        rule.step *= 2.0
        for k in range(q):
            rule.low[k], rule.high[k] = rule.low[k] >> 1, (rule.high[k] + 1) >> 1
