# Find the modes of a batch of clusters. They climb in step, so that the family's loop runs over
# the rows of many clusters at once.


cdef void scale_by_rotations(Worker* worker, double* root, int q) noexcept nogil:
    """The root of the curvature from a QR of [sqrt(W) A; I], leaving out convex rows."""
    cdef double[MAX_EFFECTS] row
    cdef const Rows* rows
    cdef double weight
    cdef Py_ssize_t i
    cdef int b, k
    set_diagonal(root, 1.0, q)
    for b in range(worker.problem.block_count):
        rows = &worker.rows[b]
        for i in range(rows.begin, rows.end):
            weight = sqrt(larger(-field(rows, D2)[i], 0.0))
            for k in range(q):
                row[k] = weight * field(rows, SLOPES + k)[i]
            rotate_in(root, row, q)


cdef inline void gather_terms(
    Worker* worker, const double* u, Evaluation* result, int q
) noexcept nogil:
    """Sum the selected cluster's row terms, and the prior's, into an evaluation at u."""
    cdef vec[MAX_EFFECTS] gradient
    cdef vec[MAX_SQUARE] curvature
    cdef double[MAX_SQUARE] root
    cdef vec value = splat(0.0), d1, d2, slope, other
    cdef const Rows* rows
    cdef bits real
    cdef Py_ssize_t i
    cdef int b, k, j
    for k in range(q):
        gradient[k] = value
        for j in range(k, q):
            curvature[k * q + j] = value
    for b in range(worker.problem.block_count):
        rows = &worker.rows[b]
        for i from rows.begin <= i < rows.end by LANES:
            real = first_lanes(rows.end - i)
            value += keep(real, load(field(rows, VALUE) + i))
            d1, d2 = keep(real, load(field(rows, D1) + i)), keep(real, load(field(rows, D2) + i))
            for k in range(q):
                slope = keep(real, load(field(rows, SLOPES + k) + i))
                gradient[k] += d1 * slope
                for j in range(k, q):
                    other = keep(real, load(field(rows, SLOPES + j) + i))
                    curvature[k * q + j] -= d2 * slope * other

    result.value = lane_sum(value) - 0.5 * inner_product(u, u, q)
    for k in range(q):
        result.gradient[k] = lane_sum(gradient[k]) - u[k]
        for j in range(k, q):
            root[k * q + j] = lane_sum(curvature[k * q + j]) + (1.0 if j == k else 0.0)
    if not cholesky(root, q):
        scale_by_rotations(worker, root, q)
    invert(root, result.scale, q)


cdef inline void climb_of(
    Worker* worker, Search* searches, Py_ssize_t first, int count, int q
) noexcept nogil:
    cdef int[BATCH_CLUSTERS] climbing
    cdef Evaluation evaluation
    cdef Rows* rows
    cdef const int64_t* starts
    cdef Py_ssize_t begin, end, run_begin, run_end
    cdef int b, n, c, remaining
    for n in range(count):
        climbing[n] = n
    while count and not worker.problem.stop:
        for b in range(worker.problem.block_count):
            rows = &worker.rows[b]
            starts = rows.block.starts + first
            for n in range(count):
                c = climbing[n]
                begin, end = starts[c] - rows.origin, starts[c + 1] - rows.origin
                set_eta(rows, begin, end, searches[c].trial, q)
            # Runs of rows, across the short gaps that finished clusters leave.
            run_begin = run_end = starts[climbing[0]] - rows.origin
            for n in range(count):
                begin = starts[climbing[n]] - rows.origin
                if begin > run_end + LANES:
                    evaluate_rows(rows, NEWTON_TERMS, run_begin, run_end)
                    run_begin = begin
                run_end = starts[climbing[n] + 1] - rows.origin
            evaluate_rows(rows, NEWTON_TERMS, run_begin, run_end)
            must_stop(worker, rows.count)

        remaining = 0
        for n in range(count):
            c = climbing[n]
            select_cluster(worker, first + c)
            gather_terms(worker, searches[c].trial, &evaluation, q)
            advance_search(&searches[c], &evaluation, worker.problem.settings.mode_tolerance, q)
            climbing[remaining] = c
            remaining += searches[c].progress == CLIMBING
        count = remaining


cdef void climb(Worker* worker, Search* searches, Py_ssize_t first, int count) noexcept nogil:
    cdef int q = worker.problem.settings.q
    if q == 1:
        climb_of(worker, searches, first, count, 1)
    elif q == 2:
        climb_of(worker, searches, first, count, 2)
    elif q == 3:
        climb_of(worker, searches, first, count, 3)
    else:
        climb_of(worker, searches, first, count, q)


cdef bint adds_no_mass(const Search* peak, const Search* rival, int q) noexcept nogil:
    """Whether a second search came back to the first one's mode, or ended far below it."""
    cdef double[MAX_SQUARE] root
    cdef double[MAX_EFFECTS] gap, standardised
    cdef int k
    invert(peak.scale, root, q)
    for k in range(q):
        gap[k] = rival.mode[k] - peak.mode[k]
    multiply(root, gap, standardised, q)
    return rival.progress == FOUND and (
        rival.value < peak.value - 100.0 or inner_product(standardised, standardised, q) < 0.01
    )


cdef void look_for_rival(
    Worker* worker, Py_ssize_t cluster, Search* peak, Probe* probe
) noexcept nogil:
    cdef const Settings* settings = &worker.problem.settings
    cdef Search* rival = &worker.peaks[BATCH_CLUSTERS]
    cdef Grid grid
    cdef bint finished = False
    select_cluster(worker, cluster)
    begin_probe(probe, peak, False, settings.q)
    while not finished:
        probe_grid(probe, peak, &worker.points, &grid, settings.q)
        sum_grid(worker, &grid, VALUES)
        if worker.problem.stop:
            return
        finished = advance_probe(probe, &grid, &worker.points, worker.sums.slabs)
    if probe.shape == RISING:
        begin_search(rival, probe.rival, settings.q)
        climb(worker, rival, cluster, 1)
        # Very informative rows leave ripples far down the slopes, and a grid over all is huge.
        if probe.rival_value < peak.value - 200.0 and adds_no_mass(peak, rival, settings.q):
            probe.shape = DECLINING
        else:
            choose_peak(peak, rival, settings.method == AUTOMATIC, settings.q)


cdef void find_peaks(Worker* worker, Py_ssize_t first, int count) noexcept nogil:
    cdef const Problem* problem = worker.problem
    cdef int q = problem.settings.q, n
    cdef bint adaptive = problem.settings.method <= ADAPTIVE
    cdef const double* start = NULL
    for n in range(count):
        if adaptive and problem.modes != NULL:
            start = problem.modes + (first + n + worker.shift) * q
        begin_search(&worker.peaks[n], start, q)
    if adaptive:
        climb(worker, worker.peaks, first, count)
    if adaptive and problem.traits & NOT_CONCAVE and not problem.expansion.effect_count:
        for n in range(count):
            look_for_rival(worker, first + n, &worker.peaks[n], &worker.probes[n])
