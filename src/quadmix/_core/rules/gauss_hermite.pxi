# Gauss-Hermite rules of rising order, with an order for each axis, are tried until two agree.

cdef enum:
    MANY_EFFECTS = 6  # From this many effects on, no trapezoid rule that fits would do better.


cdef inline double least_order(const AxisSlopes* slopes, int k) noexcept nogil:
    """Give the lowest order on axis k whose agreement with the next order can be trusted.

    A steep edge in the integrand could lie beyond the outer nodes of two lower orders.
    """
    cdef double steepest = larger(slopes.rows[k], 1.6 * slopes.queries[k])
    return larger(16.0 / 1.5 * steepest * steepest, 3.0 + 14.0 * slopes.queries[k])


cdef bint orders_fit(const int* orders, int q) noexcept nogil:
    """Past about 45 nodes an axis the trapezoid rule is the cheaper, where it fits at all."""
    cdef double nodes = 1.0
    for k in range(q):
        nodes *= orders[k] if orders[k] <= MAX_AUTOMATIC_ORDER else INFINITY
    return nodes <= smaller(MAX_GRID_NODES, power(45.0, q))


cdef bint next_orders(const Rule* rule, int* orders, int q) noexcept nogil:
    """Set the orders that follow the rule's, and return whether their grid is small enough.

    They are half as high again, since closer orders agree by chance too often.
    """
    for k in range(q):
        order, multiple = rule.orders[k], rule.order_multiple if k == 0 else 1
        orders[k] = (order + (order + 1) // 2 + multiple - 1) // multiple * multiple
    return orders_fit(orders, q)


cdef void lower_orders(Rule* rule, const AxisSlopes* slopes, int q) noexcept nogil:
    """Lower the highest orders until the next grid fits, and note if that proves too little."""
    cdef int[MAX_EFFECTS] following
    rule.order_multiple = 1
    while not next_orders(rule, following, q):
        highest = 0
        for k in range(q):
            if rule.orders[k] > rule.orders[highest]:
                highest = k
        rule.orders[highest] -= 1
        if rule.orders[highest] < least_order(slopes, highest):
            rule.status = NODE_LIMIT


cdef bint begin_gauss_hermite(
    Rule* rule, const Settings* settings, const AxisSlopes* slopes
) noexcept nogil:
    """Choose the first orders, and return whether the grid after theirs would fit."""
    cdef int[MAX_EFFECTS] following
    cdef int q = settings.q, multiple
    for k in range(q):
        multiple = rule.order_multiple if k == 0 else 1
        # This guess at a sufficient order was fitted to ordinary clusters. It affects only cost.
        order = settings.digits * (0.35 + 1.2 * sqrt(slopes.rows[k])) + 0.4 * (multiple - 1)
        order = smaller(larger(order, least_order(slopes, k)), 2 * MAX_AUTOMATIC_ORDER)
        rule.orders[k] = <int>ceil(order / multiple) * multiple
    rule.stage = GAUSS_HERMITE
    if q >= MANY_EFFECTS and not next_orders(rule, following, q):
        lower_orders(rule, slopes, q)
    return next_orders(rule, following, q)


cdef bint refine_gauss_hermite(
    Rule* rule, const Settings* settings, const Grid* grid, const GridSums* sums
) noexcept nogil:
    """Accept the last grid and return True, or raise the orders, or turn to the trapezoid rule."""
    cdef double value = log_total(sums), change = record_value(rule, value)
    cdef double mean_change = record_mean(rule, grid, sums, 1.0)
    cdef int[MAX_EFFECTS] following
    cdef int q = settings.q
    if change < 0.25 * rule.tolerance and mean_change < rule.tolerance:
        return accept(rule, settings, value, change)

    if next_orders(rule, following, q) and not (change > 1e4 * rule.tolerance and q < 4):
        for k in range(q):
            rule.last_orders[k], rule.orders[k] = rule.orders[k], following[k]
    elif q >= MANY_EFFECTS:
        return finish(rule, NODE_LIMIT)
    else:
        begin_trapezoid(rule, SINH_TRAPEZOID, q)
    return False
