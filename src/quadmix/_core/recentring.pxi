# Louis's identity for a cluster whose rows nearly reveal its effects.
#
# If the posterior precision of u is W, the two sides of that identity are each of size W and differ
# by about 1, so an error of 1 / W in the quadrature ruins the information. The cure is to integrate
# over v = u - M (theta - theta_0), where M is how the mode moves with the terms theta. That changes
# neither the integral nor its derivatives, whatever M is, but leaves nothing large to cancel.
# With g the log integrand, the node score becomes s + M' g_u, and the second derivative
# H + G M + M' G' + M' g_uu M, where G is that of g in a term and in u.


cdef inline bint needs_recentring(
    const Settings* settings, const Search* peak, int q
) noexcept nogil:
    """Judge by the trace of the posterior precision. An exact rule loses only to rounding."""
    cdef double[MAX_SQUARE] root
    cdef double trace = 0.0
    cdef int k
    invert(peak.scale, root, q)
    for k in range(q):
        trace += inner_product(root + k * q + k, root + k * q + k, q - k)
    return trace > (1e5 if settings.exact else 100.0)


cdef inline double sum_with_slope(
    const Rows* rows, const double* column, int name, int k
) noexcept nogil:
    """Sum over the cluster's rows a column, times a field, times the slope of eta on u[k]."""
    cdef const double* values = field(rows, name)
    cdef const double* slopes = field(rows, SLOPES + k)
    cdef vec total = splat(0.0)
    cdef Py_ssize_t i
    for i from rows.begin <= i < rows.end by LANES:
        total += keep(
            first_lanes(rows.end - i), load(column + i) * load(values + i) * load(slopes + i)
        )
    return lane_sum(total)


cdef void begin_recentring(Worker* worker, const Search* peak) noexcept nogil:
    """Find how the mode moves with each column's coefficient on 1, and so with each term."""
    cdef const Problem* problem = worker.problem
    cdef Recentring* own = &worker.moments.recentring
    cdef int q = problem.settings.q, terms = problem.term_count, b, predictor, column, name, k, t
    cdef double[MAX_EFFECTS] cross, standardised
    cdef const Rows* rows
    cdef const Term* term
    for b in range(problem.block_count):
        rows = &worker.rows[b]
        for predictor in range(1 + extras_of(rows.block.traits)):
            name = D1_EXTRA + predictor - 1 if predictor else D2
            for column in range(rows.block.spans[predictor], rows.block.spans[predictor + 1]):
                for k in range(q):
                    cross[k] = sum_with_slope(rows, design_column(rows, column), name, k)
                multiply_transposed(peak.scale, cross, standardised, q)
                multiply(
                    peak.scale, standardised,
                    own.by_column + (rows.block.first_column + column) * q, q,
                )
    for t in range(terms):
        term = &problem.terms[t]
        column = problem.blocks[term.block].first_column + term.column
        for k in range(q):
            own.by_term[k * terms + t] = own.by_column[column * q + k]
            if term.axis:
                own.by_term[k * terms + t] *= peak.mode[term.axis - 1]
    fill(own.column_means, 0.0, problem.column_count)


cdef void add_column_means(Moments* moments, int columns) noexcept nogil:
    cdef int column
    for column in range(columns):
        moments.recentring.column_means[column] += dot(
            <const double*>(moments.column_sums + column * moments.stride),
            <const double*>moments.monomials, moments.cell_count * LANES,
        )


cdef void set_cross_derivatives(Worker* worker) noexcept nogil:
    """Set `cross` to E[G] + M' E[g_uu] / 2, from the rows' moments."""
    cdef const Problem* problem = worker.problem
    cdef Recentring* own = &worker.moments.recentring
    cdef const double* ascent = worker.moments.ascent
    cdef int q = problem.settings.q, terms = problem.term_count, b, column, k, j, t
    cdef double curvature
    cdef const Rows* rows
    cdef const Term* term
    # The mean of g_u is 0, so adding a multiple of it only takes the noise out of these means.
    for column in range(problem.column_count):
        for k in range(q):
            own.column_means[column] += own.by_column[column * q + k] * ascent[k * (q + 1)]
    for t in range(terms):
        term = &problem.terms[t]
        rows = &worker.rows[term.block]
        for k in range(q):
            own.cross[k * terms + t] = sum_with_slope(
                rows, design_column(rows, term.column),
                moment_field(0, term.predictor, q) + term.axis, k,
            )
        if term.axis:
            column = rows.block.first_column + term.column
            own.cross[(term.axis - 1) * terms + t] += own.column_means[column]
    for k in range(q):
        for j in range(q):
            curvature = -1.0 if j == k else 0.0
            for b in range(problem.block_count):
                rows = &worker.rows[b]
                curvature += sum_with_slope(rows, field(rows, SLOPES + j), moment_field(0, 0, q), k)
            for t in range(terms):
                own.cross[k * terms + t] += 0.5 * curvature * own.by_term[j * terms + t]


cdef void end_recentring(Worker* worker, double weight) noexcept nogil:
    """Add to the information what the second derivative gains."""
    cdef const Problem* problem = worker.problem
    cdef Moments* moments = &worker.moments
    cdef int q = problem.settings.q, terms = problem.term_count, k, t, other
    cdef const double* moves
    cdef const double* cross
    cdef double* row
    cdef double move, entry
    if problem.curvature:
        set_cross_derivatives(worker)
    for k in range(q):
        moves, cross = moments.recentring.by_term + k * terms, moments.recentring.cross + k * terms
        for t in range(terms if problem.curvature else 0):
            row = moments.information + <Py_ssize_t>t * terms
            move, entry = weight * moves[t], weight * cross[t]
            for other in range(t, terms):
                row[other] -= entry * moves[other] + move * cross[other]
        # A fixed rule's gradient gets its own exact term for the moving mode.
        for t in range(terms if problem.moving else 0):
            moments.score[t] -= moves[t] * moments.ascent[k * (q + 1)]
