# Gauss-Hermite rules of rising order, with an order for each axis, until two agree.


cdef inline int next_order(int order, int unit) noexcept nogil:
    """Half as high again: closer orders agree by chance too often."""
    return (order + (order + 1) // 2 + unit - 1) // unit * unit


cdef bint ladder_fits(const int* orders, int q) noexcept nogil:
    """Past about 45 nodes an axis the trapezoid rule is the cheaper, where it fits at all."""
    cdef double nodes = 1.0
    cdef int k
    for k in range(q):
        if orders[k] > HIGHEST_RUNG:
            return False
        nodes *= orders[k]
    return nodes <= smaller(MAX_GRID_NODES, power(45.0, q))


cdef inline int first_order(double spread, double demand, double digits, int unit) noexcept nogil:
    """The order that is likely to be good enough, and whose successor may be accepted.

    `likely` is fitted to ordinary clusters, and decides only the cost. `least` is a guard: a wall
    beyond the outer nodes is invisible to two orders alike.
    """
    cdef double widest = larger(spread, 1.6 * demand)
    cdef double least = larger(16.0 / 1.5 * widest * widest, 3.0 + 14.0 * demand)
    cdef double likely = digits * (0.35 + 1.2 * sqrt(spread)) + 0.4 * (unit - 1)
    return <int>ceil(smaller(larger(least, likely), 2 * HIGHEST_RUNG) / unit) * unit


cdef bint begin_ladder(Rule* rule, const Settings* settings, const Spreads* spreads) noexcept nogil:
    cdef int[MAX_EFFECTS] following
    cdef int k, unit
    for k in range(settings.q):
        # On the first axis nodes cost the same up to a multiple of 8.
        unit = rule.unit if k == 0 else 1
        rule.orders[k] = first_order(
            spreads.own[k], spreads.demands[k], settings.digits, unit
        )
        following[k] = next_order(rule.orders[k], unit)
    rule.stage = LADDER
    return ladder_fits(following, settings.q)


cdef bint climb_ladder(
    Rule* rule, const Settings* settings, const Grid* grid, const Sums* sums
) noexcept nogil:
    cdef double value = log_total(sums), move = record(rule, value)
    cdef double drift = record_mean(rule, grid, sums, 1.0)
    cdef int[MAX_EFFECTS] following
    cdef int q = settings.q, k
    if move < 0.25 * rule.tolerance and drift < rule.tolerance:
        return finish(rule, settings, value, move)

    for k in range(q):
        following[k] = next_order(rule.orders[k], rule.unit if k == 0 else 1)
    if ladder_fits(following, q) and not (move > 1e4 * rule.tolerance and q < 4):
        for k in range(q):
            rule.last_orders[k], rule.orders[k] = rule.orders[k], following[k]
    elif q >= 6:  # no trapezoid rule that fits would do better
        return conclude(rule, NODE_LIMIT)
    else:
        begin_trapezoid(rule, SINH, q)
    return False
