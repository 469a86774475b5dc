# The search for a peak of the log integrand, as a step function: the driver evaluates the
# integrand at `trial`, and advance_search() either finishes or chooses the next trial.

cdef enum Progress:
    CLIMBING
    FOUND
    STALLED

cdef enum:
    MAX_EVALUATIONS = 1000


cdef struct Evaluation:
    double value
    double[MAX_EFFECTS] gradient
    double[MAX_SQUARE] scale  # upper triangle R, with R R' the inverse of the curvature


cdef struct Search:
    Progress progress
    int evaluations
    int crawls  # successive steps that fell far short
    double value  # at `mode`, the best point so far
    double decrement  # squared length of the Newton step, in standard deviations
    double length  # the multiple of the Newton step on trial
    double* mode
    double* trial
    double* step
    double* scale


cdef Search* carve_searches(Arena* arena, Py_ssize_t count, int q) noexcept nogil:
    cdef Search* searches = <Search*>carve(arena, count * sizeof(Search))
    cdef double* storage = carve_doubles(arena, count * q * (q + 3))
    cdef Py_ssize_t n
    for n in range(count if arena.memory != NULL else 0):
        searches[n].mode = storage + n * q * (q + 3)
        searches[n].trial, searches[n].step = searches[n].mode + q, searches[n].mode + 2 * q
        searches[n].scale = searches[n].mode + 3 * q
    return searches


cdef inline void begin_search(Search* search, const double* start, int q) noexcept nogil:
    """Start at the origin if `start` is NULL. Until it advances, the frame is the prior's."""
    cdef int k
    search.progress = CLIMBING
    search.evaluations = search.crawls = 0
    search.value = -INFINITY
    search.decrement = search.length = 0.0
    for k in range(q):
        search.mode[k] = search.trial[k] = start[k] if start != NULL else 0.0
        search.step[k] = 0.0
    set_diagonal(search.scale, 1.0, q)


cdef inline void advance_search(
    Search* search, const Evaluation* trial, double tolerance, int q
) noexcept nogil:
    """One step of Newton's method with backtracking; `tolerance` is in standard deviations."""
    cdef double[MAX_EFFECTS] standardised
    cdef double slope = inner_product(trial.gradient, search.step, q)
    cdef double rounding
    cdef int k, j
    search.evaluations += 1

    # Near the peak rounding hides the gain in value, but not the fall in slope.
    if trial.value > search.value or (
        search.decrement < 1e-4 and fabs(slope) < 0.5 * search.decrement
        and trial.value > search.value - 1e-4
    ):
        # Down an exponential wall Newton moves eta by 1 a step, so let such steps double.
        if search.length >= 1.0 and slope > (0.3 * search.decrement if search.crawls < 2 else 0.0):
            search.crawls += 1
        else:
            search.crawls = 0
        search.length = 2.0 * search.length if search.crawls >= 2 else 1.0
        search.value = trial.value
        for k in range(q):
            search.mode[k] = search.trial[k]
            for j in range(k, q):
                search.scale[k * q + j] = trial.scale[k * q + j]
        multiply_transposed(trial.scale, trial.gradient, standardised, q)
        multiply(trial.scale, standardised, search.step, q)
        search.decrement = inner_product(standardised, standardised, q)
        if search.decrement < tolerance * tolerance:
            for k in range(q):
                search.mode[k] += search.step[k]
            search.progress = FOUND
            return
    else:
        search.crawls = 0
        search.length *= 0.25
        rounding = EPSILON * (1.0 + fabs(search.value))
        if not search.length * search.decrement > rounding:
            search.progress = STALLED
            if search.value > -INFINITY and search.decrement < 1e-3 + 1e3 * rounding:
                search.progress = FOUND
            return

    if search.evaluations == MAX_EVALUATIONS:
        search.progress = STALLED
    for k in range(q):
        search.trial[k] = search.mode[k] + search.length * search.step[k]
