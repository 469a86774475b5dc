# What the gradient of a fixed-order rule gains because its grid moves with the parameters.
#
# The value F depends on the mode m and on the scale R, which an exact integral would not. With
# x the standardised node and g the log integrand, dF/dm is E[grad g], and F changes by
# -<S, R' dH R> / 2 with the curvature H, where S mirrors the upper triangle of I + E[grad_x g x'].
# The mode's own equation turns dm into the change of the gradient at the mode. All of it comes
# down to one "pull" for each row and coefficient, as in reverse-mode differentiation.


cdef inline void curvature_sensitivity(
    const double* ascent, const Search* peak, double* sensitivity, int q
) noexcept nogil:
    """R S R', which is -2 dF/dH."""
    cdef double[MAX_SQUARE] root, work
    cdef double[MAX_EFFECTS] vector, product
    cdef int k, j
    invert(peak.scale, root, q)
    for k in range(q):  # E[grad_u g x'], by rows
        for j in range(q):
            vector[j] = ascent[k * (q + 1) + 1 + j] - ascent[k * (q + 1)] * peak.mode[j]
        multiply(root, vector, work + k * q, q)
    for j in range(q):  # S, by columns
        for k in range(q):
            vector[k] = work[k * q + j]
        multiply_transposed(peak.scale, vector, product, q)
        product[j] += 1.0
        for k in range(j + 1):
            sensitivity[k * q + j] = sensitivity[j * q + k] = product[k]
    for k in range(q):
        multiply(peak.scale, sensitivity + k * q, product, q)
        for j in range(q):
            work[j * q + k] = product[j]
    for k in range(q):
        multiply(peak.scale, work + k * q, sensitivity + k * q, q)


cdef inline vec bend_row(
    const Rows* rows, Py_ssize_t i, const double* sensitivity, vec* bent, int q
) noexcept nogil:
    """With a the row's slopes: set `bent` to sensitivity a, and return half of a . bent."""
    cdef vec total = splat(0.0)
    cdef int k, j
    for k in range(q):
        bent[k] = splat(0.0)
        for j in range(q):
            bent[k] += sensitivity[k * q + j] * load(field(rows, SLOPES + j) + i)
        total += bent[k] * load(field(rows, SLOPES + k) + i)
    return 0.5 * total


cdef inline void set_pulls(Worker* worker, const Search* peak, int q) noexcept nogil:
    cdef int b, k
    cdef double[MAX_SQUARE] sensitivity
    cdef double[MAX_EFFECTS] by_mode, standardised, multiplier
    cdef vec[MAX_EFFECTS] bent, totals
    cdef vec bend, shift, pull, d1, d2
    cdef const Rows* rows
    cdef Py_ssize_t i
    curvature_sensitivity(worker.moments.ascent, peak, sensitivity, q)

    # dF/dm, directly and through the curvature; then the multiplier H^-1 dF/dm.
    for k in range(q):
        totals[k] = splat(0.0)
    for b in range(worker.problem.block_count):
        rows = &worker.rows[b]
        for i from rows.begin <= i < rows.end by LANES:
            pull = bend_row(rows, i, sensitivity, bent, q) * load(field(rows, D3) + i)
            for k in range(q):
                shift = pull * load(field(rows, SLOPES + k) + i)
                totals[k] += keep(first_lanes(rows.end - i), shift)
    for k in range(q):
        by_mode[k] = worker.moments.ascent[k * (q + 1)] + lane_sum(totals[k])
    multiply_transposed(peak.scale, by_mode, standardised, q)
    multiply(peak.scale, standardised, multiplier, q)

    for b in range(worker.problem.block_count):
        rows = &worker.rows[b]
        for i from rows.begin <= i < rows.end by LANES:
            bend, shift = bend_row(rows, i, sensitivity, bent, q), splat(0.0)
            for k in range(q):
                shift += multiplier[k] * load(field(rows, SLOPES + k) + i)
            d1, d2 = load(field(rows, D1) + i), load(field(rows, D2) + i)
            pull = bend * load(field(rows, D3) + i) + shift * d2
            store(field(rows, pull_field(0, 0, q)) + i, pull)
            for k in range(q):
                store(
                    field(rows, pull_field(0, 1 + k, q)) + i,
                    pull * peak.mode[k] + d2 * bent[k] + d1 * multiplier[k],
                )
            for k in range(extras_of(rows.block.traits)):
                store(
                    field(rows, pull_field(1 + k, 0, q)) + i,
                    bend * load(field(rows, D2_EXTRA + k) + i)
                    + shift * load(field(rows, D1_EXTRA + k) + i),
                )


cdef inline void add_motion(Worker* worker, const Search* peak, int q) noexcept nogil:
    """Add to the cluster's score."""
    cdef const Term* term
    cdef const Rows* rows
    cdef int t
    set_pulls(worker, peak, q)
    for t in range(worker.problem.term_count):
        term = &worker.problem.terms[t]
        rows = &worker.rows[term.block]
        worker.moments.score[t] += dot(
            design_column(rows, term.column) + rows.begin,
            field(rows, pull_field(term.predictor, term.axis, q)) + rows.begin,
            rows.end - rows.begin,
        )
