# This is the state of the choice of rule for one integral, and the steps that all rules share.
# docs/accuracy.md gives the method and the evidence for its constants.

# Users see these names in lower case. A later status is worse than an earlier one.
cpdef enum Status:
    CONVERGED
    FIXED_ORDER
    NODE_LIMIT
    ROUNDING
    NO_PEAK
    SEVERAL_PEAKS

cpdef enum Method:
    AUTOMATIC  # Rules centred at the mode are refined until two agree.
    ADAPTIVE  # One Gauss-Hermite rule is centred and scaled at the mode.
    NONADAPTIVE  # One Gauss-Hermite rule is applied to the prior.
    DISCRETE  # The integral is a sum over the points of a discrete law.

cdef enum Stage:
    FIXED_RULE
    GAUSS_HERMITE  # Gauss-Hermite rules are tried in rising order.
    SINH_TRAPEZOID  # Trapezoid rules in t are tried, with x = 3 sinh(t / 3).
    UNIFORM_TRAPEZOID  # Trapezoid rules in x are tried, over all of the prior's mass.
    SOBOL  # Scrambled Sobol points are drawn about the mode.


# These settings are shared by all the integrals of one evaluation.
cdef struct Settings:
    Method method
    int q
    bint exact  # This says that the fixed rule has no error but rounding.
    double tolerance, mode_tolerance
    double digits  # The tolerance asks for this many decimal digits.
    double tail_mass  # An end of a trapezoid rule may hold this share of the mass, per unit of t.
    const Axis* rules  # This is the fixed rule, or those of the orders 1 to MAX_AUTOMATIC_ORDER.
    Py_ssize_t list_stride
    bint rough  # The rule only steers a search, whose end is checked, so no shape need be.
    bint extrapolates  # The automatic rule estimates its error as extrapolation.pxi does.
    SobolPoints sobol  # If this has a table, the automatic rule samples.
    int blocks  # Each scrambling has this many, or if that is 0, as many as the tolerance needs.


# This holds the largest slope of any linear predictor on each axis of the grid. A row's density
# changes over about one unit of its predictor, so the slopes say how close the nodes must be.
cdef struct AxisSlopes:
    double[MAX_EFFECTS] rows  # Gaussian rows are left out, since every rule is exact for them.
    double[MAX_EFFECTS] queries  # No comparison of grids shows the error in a query.
    bint known  # Otherwise `rows` is a guess for the Gauss-Hermite orders, and may be infinite.
    bint steep_edge  # This says that the rows together can be sharper than any one of them.


# This describes the current rule for one integral, and the best result so far.
cdef struct Rule:
    Stage stage
    Shape shape
    int[MAX_EFFECTS] orders, last_orders
    int order_multiple  # The order on the first axis is a multiple of this.
    int steps_back  # An extrapolation is this many steps below the orders in `last_orders`.
    # It is -1 if the error is not extrapolated.
    double[MAX_EFFECTS] slopes  # An extrapolation keeps those of the rows.
    double margin  # It multiplies its estimate of the error by this.
    uint64_t seed
    int first_block, blocks  # A sample has this many blocks, of which the first are already summed.
    double[MAX_SCRAMBLINGS] deviations  # These are the scramblings' relative ones from the value.
    double step
    int halvings  # The trapezoid's step has been halved this often.
    int[MAX_EFFECTS] low, high  # These are the trapezoid's ends, in steps.
    bint midpoints  # With one effect, a halved grid has only the nodes that the last one lacked.
    double row_slope, query_slope  # These are the largest of the AxisSlopes.
    double rounding, tolerance
    double last_value, last_change
    double[MAX_EFFECTS] last_mean
    double value, error
    Status status


cdef inline double power(double base, int exponent) noexcept nogil:
    cdef double result = 1.0
    for _ in range(exponent):
        result *= base
    return result


cdef double record_value(Rule* rule, double value) noexcept nogil:
    """Note a grid's value, and return how much it differs from the one before."""
    cdef double change = fabs(value - rule.last_value)
    if change < rule.error or rule.error == INFINITY:
        rule.value, rule.error = value, smaller(change, INFINITY)
    rule.last_value = value
    return change


cdef double record_mean(
    Rule* rule, const Grid* grid, const GridSums* sums, double share
) noexcept nogil:
    """Update the posterior mean of x from a grid with this share of the mass. Return its change.

    Errors oscillate as a rule is refined. Two values can agree by chance, but hardly the means too.
    """
    cdef double[MAX_EFFECTS] mean
    cdef double change = 0.0
    cdef int q = grid.q
    for k in range(q - 1, -1, -1):
        entry = sums.first_moments[k] / sums.total if sums.total > 0.0 else 0.0
        for j in range(k + 1, q):
            entry -= grid.scale[k * q + j] * mean[j]
        mean[k] = entry / grid.scale[k * q + k]
        entry = share * (mean[k] - rule.last_mean[k])
        change = larger(change, fabs(entry))
        rule.last_mean[k] += entry
    return change


cdef bint finish(Rule* rule, Status reason) noexcept nogil:
    """End the refinement and return True. A failure that was noted earlier is kept."""
    rule.midpoints = False
    if rule.status == CONVERGED:
        rule.status = reason
    elif rule.status == SEVERAL_PEAKS:  # The grid saw only one of the modes.
        rule.error = INFINITY
    return True


cdef bint accept(Rule* rule, const Settings* settings, double value, double error) noexcept nogil:
    rule.value, rule.error = value, larger(error, rule.rounding)
    return finish(rule, ROUNDING if rule.error > settings.tolerance else CONVERGED)
