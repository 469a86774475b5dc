# These functions find the posterior modes of a batch of clusters. The searches advance together,
# so that the family's loop runs over the rows of many clusters at once.


cdef void root_by_rotations(const Batch* batch, double* root) noexcept nogil:
    """Find the root of the curvature by a QR factorisation, leaving out rows that are convex.

    With W the rows' curvatures and A their slopes, the matrix factorised is [sqrt(W) A; I].
    """
    cdef double[MAX_EFFECTS] row
    set_diagonal(root, 1.0, batch.q)
    for b in range(batch.model.block_count):
        rows = &batch.rows[b]
        for i in range(rows.begin, rows.end):
            weight = sqrt(larger(-rows.d2[i], 0.0))
            for k in range(batch.q):
                row[k] = weight * rows.slopes[k][i]
            givens_update(root, row, batch.q)


cdef inline void approximate(
    const Batch* batch, const double* u, Quadratic* out, int q
) noexcept nogil:
    """Sum the selected cluster's rows, which have been evaluated at u, and add the prior."""
    cdef vec[MAX_EFFECTS] gradient
    cdef vec[MAX_SQUARE] curvature
    cdef double[MAX_SQUARE] root
    cdef vec value = splat(0.0), d1, d2, slope
    cdef bits real
    for k in range(q):
        gradient[k] = value
        for j in range(k, q):
            curvature[k * q + j] = value
    for b in range(batch.model.block_count):
        rows = &batch.rows[b]
        for i from rows.begin <= i < rows.end by LANES:
            real = first_lanes(rows.end - i)
            value += keep(real, load(rows.value + i))
            d1, d2 = keep(real, load(rows.d1 + i)), keep(real, load(rows.d2 + i))
            for k in range(q):
                slope = keep(real, load(rows.slopes[k] + i))
                gradient[k] += d1 * slope
                for j in range(k, q):
                    curvature[k * q + j] -= d2 * slope * keep(real, load(rows.slopes[j] + i))

    out.value = lane_sum(value) - 0.5 * squared_norm(u, q)
    for k in range(q):
        out.gradient[k] = lane_sum(gradient[k]) - u[k]
        for j in range(k, q):
            root[k * q + j] = lane_sum(curvature[k * q + j]) + (1.0 if j == k else 0.0)
    if not cholesky(root, q):
        root_by_rotations(batch, root)
    invert(root, out.scale, q)


cdef void approximate_any(const Batch* batch, const double* u, Quadratic* out) noexcept nogil:
    if batch.q == 2:
        approximate(batch, u, out, 2)
    elif batch.q == 3:
        approximate(batch, u, out, 3)
    elif batch.q == 4:
        approximate(batch, u, out, 4)
    else:
        approximate(batch, u, out, batch.q)


cdef inline void run_searches_of(
    Batch* batch, ModeSearch* searches, Py_ssize_t first, int count, double tolerance, int q
) noexcept nogil:
    cdef int[BATCH_CLUSTERS] active
    cdef int remaining
    cdef Quadratic quadratic
    for n in range(count):
        active[n] = n
    while count and not stopped(batch):
        for b in range(batch.model.block_count):
            rows = &batch.rows[b]
            for n in range(count):
                set_eta(rows, first + active[n], searches[active[n]].trial, q)
            # The kernel runs over ranges of rows, across short gaps left by finished clusters.
            begin = end = first_row(rows, first + active[0])
            for n in range(count):
                if first_row(rows, first + active[n]) > end + LANES:
                    evaluate_rows(rows, ROW_VALUES, begin, end)
                    begin = first_row(rows, first + active[n])
                end = first_row(rows, first + active[n] + 1)
            evaluate_rows(rows, ROW_VALUES, begin, end)
            must_stop(&batch.interrupts, rows.count)

        remaining = 0
        for n in range(count):
            search = &searches[active[n]]
            select_cluster(batch, first + active[n])
            approximate(batch, search.trial, &quadratic, q)
            advance_search(search, &quadratic, tolerance, q)
            active[remaining] = active[n]
            remaining += search.state == SEARCHING
        count = remaining


cdef void run_searches(
    Batch* batch, ModeSearch* searches, Py_ssize_t first, int count, double tolerance
) noexcept nogil:
    """Take to their ends the searches of `count` clusters from `first` on."""
    if batch.q == 1:
        run_searches_of(batch, searches, first, count, tolerance, 1)
    elif batch.q == 2:
        run_searches_of(batch, searches, first, count, tolerance, 2)
    elif batch.q == 3:
        run_searches_of(batch, searches, first, count, tolerance, 3)
    else:
        run_searches_of(batch, searches, first, count, tolerance, batch.q)
