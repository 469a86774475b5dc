# A fit needs only the total error of its many clusters, so it can afford a sharper estimate.
#
# The change between two Gauss-Hermite rules is the error of the coarser. That of the finer is taken
# to be smaller by the ratio of the last two changes, and the finer rule serves for the derivatives.
# One estimate may be too small by chance, but hardly their sum. benchmarks/fit_errors.py checks it.

cdef enum:
    FIRST_AXIS_MULTIPLE = 4  # The first axis fills whole registers, so those nodes come free.


cdef inline int higher_order(int order, int multiple) noexcept nogil:
    order += max(2, (order + 1) // 3)
    return (order + multiple - 1) // multiple * multiple


cdef inline int lower_order(int order) noexcept nogil:
    return order - max(1 + (order > 5), (order + 1) // 4)


cdef void step_back(Rule* rule, int steps, int q) noexcept nogil:
    """Set the orders this many steps below the guess, which is kept in `last_orders`."""
    rule.steps_back = steps
    for k in range(q):
        rule.orders[k] = rule.last_orders[k]
        for _ in range(steps):
            rule.orders[k] = lower_order(rule.orders[k])


cdef bint begin_extrapolation(
    Rule* rule, const Settings* settings, const AxisSlopes* slopes
) noexcept nogil:
    """Guess the orders that will be accepted and start below them, if their grid fits."""
    for k in range(settings.q):
        rule.slopes[k] = slopes.rows[k] * (1.3 if slopes.steep_edge else 1.0)
        # This guess was fitted to ordinary clusters. Below order 5 the changes show too little.
        order = larger(settings.digits * (0.7 + smaller(rule.slopes[k], 2.0)), 5.0 if k else 6.0)
        multiple = 1 if k else <int>FIRST_AXIS_MULTIPLE
        rule.last_orders[k] = <int>ceil((order - (k == 0)) / multiple) * multiple
    if not orders_fit(rule.last_orders, settings.q):
        return False
    rule.stage, rule.margin = GAUSS_HERMITE, 1.5
    step_back(rule, 2, settings.q)
    return True


cdef double extrapolated_error(
    const Rule* rule, double change, double before, int q
) noexcept nogil:
    """Give the error of the last rule, from the last two changes.

    A logistic row of slope s has a pole at pi / s, so at order n the log of the error is about
    -2 pi root(n) / s. That bounds how fast the error can be trusted to fall.
    """
    cdef double fall = 2.5, margin = rule.margin
    for k in range(q):
        fall = smaller(fall, 0.84 * sqrt(rule.orders[k]) / rule.slopes[k])
        if rule.orders[k] < 7:  # Such orders are too close together for their error to fall far.
            margin = 2.5 * rule.margin
    cdef double least = exp(-fall), ratio = smaller(larger(change / before, least), 1.0)
    return margin * larger(change * ratio, before * least * least)


cdef bint refine_extrapolation(
    Rule* rule, const Settings* settings, const Grid* grid, const GridSums* sums
) noexcept nogil:
    """Accept the last grid and return True, or raise the orders, or turn to the trapezoid rule."""
    cdef double value = log_total(sums), before = rule.last_change
    cdef int[MAX_EFFECTS] following
    cdef int q = settings.q
    # Two values can agree by chance, but hardly the posterior means too.
    rule.last_change = record_value(rule, value) + 0.25 * record_mean(rule, grid, sums, 1.0)
    if rule.steps_back:
        step_back(rule, rule.steps_back - 1, q)
        return False
    cdef double error = extrapolated_error(rule, rule.last_change, before, q)
    if error < rule.tolerance:
        return accept(rule, settings, value, error)
    for k in range(q):
        following[k] = higher_order(rule.orders[k], 1 if k else <int>FIRST_AXIS_MULTIPLE)
    if orders_fit(following, q):
        for k in range(q):
            rule.orders[k] = following[k]
    elif q >= MANY_EFFECTS:
        return finish(rule, NODE_LIMIT)
    else:
        begin_trapezoid(rule, SINH_TRAPEZOID, q)
    return False
