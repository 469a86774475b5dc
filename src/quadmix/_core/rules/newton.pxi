# This is Newton's method for a mode of the log integrand, written as a step function: the caller
# evaluates the integrand at `trial`, and advance_search() finishes or chooses the next trial.
#
# Here and elsewhere a "scale" is the upper triangle R for which R R' is the inverse of the
# curvature. Distances in standard deviations (SDs) are measured by it.

cdef enum SearchState:
    SEARCHING
    FOUND
    STALLED

cdef enum:
    MAX_EVALUATIONS = 1000


# This is the quadratic approximation to the log integrand at a trial point.
cdef struct Quadratic:
    double value
    double[MAX_EFFECTS] gradient
    double[MAX_SQUARE] scale


# This is the state of one search. Once it has ended, `mode` and `scale` place the grids.
cdef struct ModeSearch:
    SearchState state
    int evaluations
    int short_steps  # This counts the successive steps that fell far short of the mode.
    double value  # This is the log integrand at `mode`, the best point so far.
    double decrement  # This is the squared length of the Newton step, in SDs.
    double step_size  # The trial point is mode + step_size * step.
    double* mode
    double* trial
    double* step
    double* scale


cdef ModeSearch* reserve_searches(Arena* arena, Py_ssize_t count, int q) noexcept nogil:
    cdef ModeSearch* searches = <ModeSearch*>reserve(arena, count * sizeof(ModeSearch))
    cdef double* storage = reserve_doubles(arena, count * q * (q + 3))
    for n in range(count if arena.memory != NULL else 0):
        searches[n].mode = storage + n * q * (q + 3)
        searches[n].trial, searches[n].step = searches[n].mode + q, searches[n].mode + 2 * q
        searches[n].scale = searches[n].mode + 3 * q
    return searches


cdef inline void begin_search(ModeSearch* search, const double* start, int q) noexcept nogil:
    """Start at the origin if `start` is NULL. Until it advances, the scale is the prior's."""
    search.state, search.value = SEARCHING, -INFINITY
    search.evaluations = search.short_steps = 0
    search.decrement = search.step_size = 0.0
    for k in range(q):
        search.mode[k] = search.trial[k] = start[k] if start != NULL else 0.0
        search.step[k] = 0.0
    set_diagonal(search.scale, 1.0, q)


cdef inline void advance_search(
    ModeSearch* search, const Quadratic* trial, double tolerance, int q
) noexcept nogil:
    """Accept the trial point or backtrack from it. The tolerance is in SDs."""
    cdef double slope = inner_product(trial.gradient, search.step, q)
    cdef bint fell_short, close
    search.evaluations += 1

    # Near the mode rounding hides the gain in value, but not the fall in slope.
    if trial.value > search.value or (
        search.decrement < 1e-4 and fabs(slope) < 0.5 * search.decrement
        and trial.value > search.value - 1e-4
    ):
        # Where -exp(eta) dominates, a Newton step moves eta by only 1, so such steps may double.
        least_slope = 0.3 * search.decrement if search.short_steps < 2 else 0.0
        fell_short = search.step_size >= 1.0 and slope > least_slope
        search.short_steps = search.short_steps + 1 if fell_short else 0
        search.step_size = 2.0 * search.step_size if search.short_steps >= 2 else 1.0
        search.value = trial.value
        for k in range(q):
            search.mode[k] = search.trial[k]
            for j in range(k, q):
                search.scale[k * q + j] = trial.scale[k * q + j]
        search.decrement = solve(trial.scale, trial.gradient, search.step, q)
        if search.decrement < tolerance * tolerance:
            for k in range(q):
                search.mode[k] += search.step[k]
            search.state = FOUND
            return
    else:
        search.short_steps = 0
        search.step_size *= 0.25
        rounding = EPSILON * (1.0 + fabs(search.value))
        if not search.step_size * search.decrement > rounding:
            close = search.value > -INFINITY and search.decrement < 1e-3 + 1e3 * rounding
            search.state = FOUND if close else STALLED
            return

    if search.evaluations == MAX_EVALUATIONS:
        search.state = STALLED
    for k in range(q):
        search.trial[k] = search.mode[k] + search.step_size * search.step[k]
