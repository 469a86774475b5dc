# A fit needs only the total error of its many clusters, so it can afford a sharper estimate of each.
#
# The change between two Gauss-Hermite rules is the error of the coarser. That of the finer is taken
# to be smaller by the ratio of the last two changes, and the finer rule serves for the derivatives.
# One estimate may be too small by chance, but hardly their sum. benchmarks/fit_errors.py checks it.


cdef inline int higher_order(int order, int multiple) noexcept nogil:
    order += max(2, (order + 1) // 3)
    return order if order < 7 else (order + multiple - 1) // multiple * multiple


cdef inline int lower_order(int order) noexcept nogil:
    return order - max(1 + (order > 5), (order + 1) // 4)


cdef void set_extrapolated_orders(Rule* rule, int steps_back, int q) noexcept nogil:
    for k in range(q):
        rule.orders[k] = rule.last_orders[k]
        for _ in range(steps_back):
            rule.orders[k] = lower_order(rule.orders[k])


cdef void begin_extrapolation(
    Rule* rule, const Settings* settings, const AxisSlopes* slopes
) noexcept nogil:
    """Guess the orders that will be accepted, and start two steps below them."""
    rule.stage, rule.steps_back, rule.order_multiple, rule.margin = GAUSS_HERMITE, 2, 4, 1.5
    for k in range(settings.q):
        multiple = rule.order_multiple if k == 0 else 1
        slope = slopes.rows[k] * (1.3 if slopes.steep_edge else 1.0)
        # This guess was fitted to ordinary clusters. Below order 5 the changes show too little.
        order = settings.digits * (0.7 + smaller(slope, 2.0))
        rule.slopes[k] = slope
        rule.last_orders[k] = <int>ceil(larger(order, 5.0 if k else 6.0) / multiple - 0.25 * (k == 0)) * multiple
    set_extrapolated_orders(rule, rule.steps_back, settings.q)


cdef inline int lowest_order(const Rule* rule, int q) noexcept nogil:
    cdef int lowest = rule.orders[0]
    for k in range(1, q):
        lowest = min(lowest, rule.orders[k])
    return lowest


cdef double least_ratio(const Rule* rule, int q) noexcept nogil:
    """Give the least that the error can be trusted to keep of itself, from one rule to the next.

    A logistic row of slope s has a pole at pi / s, so the error of order n is exp(-2 pi root(n) / s).
    """
    cdef double exponent = 2.5
    for k in range(q):
        exponent = smaller(exponent, 0.84 * sqrt(rule.orders[k]) / rule.slopes[k])
    return exp(-exponent)


cdef bint refine_extrapolation(
    Rule* rule, const Settings* settings, const Grid* grid, const GridSums* sums
) noexcept nogil:
    """Accept the last grid and return True, or raise the orders, or turn to the trapezoid rule."""
    cdef double value = log_total(sums), before = rule.last_change, nodes = 1.0
    cdef int q = settings.q
    # Two values can agree by chance, but hardly the posterior means too.
    cdef double change = record_value(rule, value)
    change += 0.25 * record_mean(rule, grid, sums, 1.0)
    rule.last_change = change
    if rule.steps_back:
        rule.steps_back -= 1
        set_extrapolated_orders(rule, rule.steps_back, q)
        return False
    cdef double least = least_ratio(rule, q)
    cdef double ratio = smaller(larger(change / before, least), 1.0)
    cdef double error = rule.margin * larger(change * ratio, before * least * least)
    if lowest_order(rule, q) < 7:  # Such orders are too close together for their error to fall far.
        error *= 2.5
    if error < rule.tolerance:
        return accept(rule, settings, value, error)
    for k in range(q):
        rule.orders[k] = higher_order(rule.orders[k], rule.order_multiple if k == 0 else 1)
        nodes *= rule.orders[k] if rule.orders[k] <= MAX_AUTOMATIC_ORDER else INFINITY
    if nodes > power(45.0, q):
        begin_trapezoid(rule, SINH_TRAPEZOID, q)
    return False
