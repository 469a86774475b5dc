# Gauss-Hermite rules of rising order, with an order for each axis, until two agree.

cdef enum:
    ONLY_LADDER = 6  # with this many effects no trapezoid rule that fits would do better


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


cdef inline double least_order(const Spreads* spreads, int k) noexcept nogil:
    """Whose successor may be accepted: a wall beyond the outer nodes is invisible to both."""
    cdef double widest = larger(spreads.own[k], 1.6 * spreads.demands[k])
    return larger(16.0 / 1.5 * widest * widest, 3.0 + 14.0 * spreads.demands[k])


cdef bint follow(const Rule* rule, int* following, int q) noexcept nogil:
    """Set the orders of the next rung, and say whether it fits."""
    cdef int k
    for k in range(q):
        following[k] = next_order(rule.orders[k], rule.unit if k == 0 else 1)
    return ladder_fits(following, q)


cdef void shrink_to_fit(Rule* rule, const Spreads* spreads, int q) noexcept nogil:
    """Lower the highest orders until two rungs fit. Below the guard they prove nothing."""
    cdef int[MAX_EFFECTS] following
    cdef int k, highest
    rule.unit = 1
    while not follow(rule, following, q):
        highest = 0
        for k in range(q):
            if rule.orders[k] > rule.orders[highest]:
                highest = k
        rule.orders[highest] -= 1
        if rule.orders[highest] < least_order(spreads, highest):
            rule.status = NODE_LIMIT


cdef bint begin_ladder(Rule* rule, const Settings* settings, const Spreads* spreads) noexcept nogil:
    cdef int[MAX_EFFECTS] following
    cdef double order
    cdef int q = settings.q, k, unit
    for k in range(q):
        # On the first axis nodes cost the same up to a multiple of 8.
        unit = rule.unit if k == 0 else 1
        # The order likely to suffice, fitted to ordinary clusters. It decides only the cost.
        order = settings.digits * (0.35 + 1.2 * sqrt(spreads.own[k])) + 0.4 * (unit - 1)
        order = smaller(larger(order, least_order(spreads, k)), 2 * HIGHEST_RUNG)
        rule.orders[k] = <int>ceil(order / unit) * unit
    rule.stage = LADDER
    if q >= ONLY_LADDER and not follow(rule, following, q):
        shrink_to_fit(rule, spreads, q)
    return follow(rule, following, q)


cdef bint climb_ladder(
    Rule* rule, const Settings* settings, const Grid* grid, const Sums* sums
) noexcept nogil:
    cdef double value = log_total(sums), move = record(rule, value)
    cdef double drift = record_mean(rule, grid, sums, 1.0)
    cdef int[MAX_EFFECTS] following
    cdef int q = settings.q, k
    if move < 0.25 * rule.tolerance and drift < rule.tolerance:
        return finish(rule, settings, value, move)

    if follow(rule, following, q) and not (move > 1e4 * rule.tolerance and q < 4):
        for k in range(q):
            rule.last_orders[k], rule.orders[k] = rule.orders[k], following[k]
    elif q >= ONLY_LADDER:
        return conclude(rule, NODE_LIMIT)
    else:
        begin_trapezoid(rule, SINH, q)
    return False
