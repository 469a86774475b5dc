# The state of the choice of rule for one integral, and the bookkeeping that its stages share.
# docs/accuracy.md gives the method and the evidence for its constants.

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
    NONADAPTIVE  # one Gauss-Hermite rule, on the prior
    DISCRETE

cdef enum Stage:
    SINGLE
    LADDER  # Gauss-Hermite rules of rising order
    SINH  # trapezoid rules in t, with x = 3 sinh(t / 3)
    SWEEP  # trapezoid rules in x, over all of the prior's mass

cdef enum:
    HIGHEST_RUNG = 64


cdef struct Settings:
    Method method
    bint exact  # the single rule has no error but rounding
    double tolerance
    double digits  # of the tolerance
    double mode_tolerance
    double tail  # the share of the mass that a trapezoid's edge may hold, for each unit of t
    int q
    const Axis* rules  # the single rule; or those of every order from 1 to HIGHEST_RUNG
    Py_ssize_t list_stride


cdef struct Spreads:  # for each axis, the largest slope on it of any linear predictor
    bint steep
    bint known  # if not, `own` is only a guess, for the ladder, and may be infinite
    double[MAX_EFFECTS] own  # of the rows whose density is not Gaussian
    double[MAX_EFFECTS] demands  # of the queries, whose error no comparison of grids will show


cdef struct Rule:
    Stage stage
    Shape shape
    int level  # how often the rule has been refined
    int unit  # of the orders on the first axis
    int[MAX_EFFECTS] orders, last_orders
    bint midpoints  # with one effect, the grid is only the nodes that the last one lacked
    double step
    int[MAX_EFFECTS] low, high  # the trapezoid's ends, in steps
    double spread, demand  # the largest of each over the axes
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


cdef double record_mean(
    Rule* rule, const Grid* grid, const Sums* sums, double share
) noexcept nogil:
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
