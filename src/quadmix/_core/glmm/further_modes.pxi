# Unless its families are log-concave, a cluster's posterior may have further modes.
#
# The shape check of rules/multimodality.pxi looks for them along lines. With heavy tails, a row
# can make a mode so narrow that the lines step over it, so searches also start from outlying rows.

cdef enum:
    MAX_RESTARTS = 32  # In a large cluster a mode needs many rows, so a sample of them finds it.


# These are the modes of a batch's clusters, and what is known of the shapes of their integrands.
cdef struct Modes:
    ModeSearch* searches  # [cluster]
    ShapeCheck* checks  # [cluster]
    ModeSearch* second  # This one search looks for further modes of each cluster in turn.
    PointList points


cdef void reserve_modes(Modes* modes, Arena* arena, int q) noexcept nogil:
    modes.searches = reserve_searches(arena, BATCH_CLUSTERS, q)
    modes.checks = <ShapeCheck*>reserve(arena, BATCH_CLUSTERS * sizeof(ShapeCheck))
    modes.second = reserve_searches(arena, 1, q)
    reserve_points(&modes.points, arena, q)


cdef bint adds_no_mass(
    const ModeSearch* search, const ModeSearch* second, double depth, int q
) noexcept nogil:
    """Say whether a second search came back to the first one's mode, or ended `depth` below it."""
    cdef double[MAX_SQUARE] root
    cdef double[MAX_EFFECTS] gap, standardised
    invert(search.scale, root, q)
    for k in range(q):
        gap[k] = second.mode[k] - search.mode[k]
    multiply(root, gap, standardised, q)
    return second.state == FOUND and (
        second.value < search.value - depth or squared_norm(standardised, q) < 0.01
    )


cdef int list_restarts(
    Rows* rows, Py_ssize_t cluster, const ModeSearch* search, double* starts, int q
) noexcept nogil:
    """For each outlying row, list the point nearest the mode that fits it best. Count them.

    A row is outlying if its log density is convex at the mode.
    """
    cdef double[MAX_EFFECTS] slopes, step
    cdef Py_ssize_t outliers = 0, seen = 0
    cdef int count = 0
    set_eta(rows, cluster, search.mode, q)
    evaluate_rows(rows, ROW_VALUES, rows.begin, rows.end)
    for i in range(rows.begin, rows.end):
        outliers += rows.d2[i] > 0.0
    for i in range(rows.begin, rows.end):
        seen += rows.d2[i] > 0.0
        if rows.d2[i] > 0.0 and seen * MAX_RESTARTS > count * outliers:
            for k in range(q):
                slopes[k] = rows.slopes[k][i]
            variance = solve(search.scale, slopes, step, q)
            multiple = (rows.best_eta[i] - rows.eta[i]) / variance if variance > 0.0 else 0.0
            for k in range(q):
                starts[count * q + k] = search.mode[k] + multiple * step[k]
            count += 1
    return count


cdef bint search_from_outliers(
    Modes* modes, Batch* batch, const Settings* settings, int n
) noexcept nogil:
    """Move the n-th cluster's search to any better mode, and say whether several hold mass."""
    cdef double[MAX_RESTARTS * MAX_EFFECTS] starts
    cdef bint several = False
    search, second, q = &modes.searches[n], modes.second, batch.q
    for b in range(batch.model.block_count):
        if not batch.model.blocks[b].traits & HEAVY_TAILS:
            continue
        for restart in range(list_restarts(&batch.rows[b], batch.first + n, search, starts, q)):
            begin_search(second, starts + restart * q, q)
            run_searches(batch, second, batch.first + n, 1, settings.mode_tolerance)
            if not adds_no_mass(search, second, 50.0, q):
                several = second.value < search.value + 100.0
                choose_mode(search, second, settings.method == AUTOMATIC, q)
    return several


cdef void check_shape(
    Modes* modes, Integrand* integrand, const Settings* settings, int n
) noexcept nogil:
    """Check the batch's n-th integrand, and move to another mode if that is the better centre."""
    cdef Grid grid
    batch, search, check, q = integrand.batch, &modes.searches[n], &modes.checks[n], settings.q
    select_cluster(batch, batch.first + n)
    cdef bint several = search_from_outliers(modes, batch, settings, n)
    cdef bint finished = False
    begin_check(check, search, False, q)
    if settings.rough:
        return
    while not finished:
        check_grid(check, search, &modes.points, &grid, q)
        sum_grid(integrand, &grid, POINT_VALUES)
        if stopped(batch):
            return
        finished = advance_check(check, &grid, &modes.points, integrand.sums.point_values)
    if check.shape == MULTIMODAL:
        begin_search(modes.second, check.restart, q)
        run_searches(batch, modes.second, batch.first + n, 1, settings.mode_tolerance)
        # Very informative rows leave small rises far below the mode, and a grid over all is huge.
        # A rise need not be as low if the searches from outlying rows have covered it too.
        depth = 50.0 if batch.model.traits & HEAVY_TAILS else 200.0
        low = search.value - depth
        if check.restart_value < low and adds_no_mass(search, modes.second, smaller(depth, 100), q):
            check.shape = UNIMODAL
        else:
            choose_mode(search, modes.second, settings.method == AUTOMATIC, q)
    trust_one_peak(check)
    if several or (check.shape == MULTIMODAL and batch.model.traits & HEAVY_TAILS):
        check.shape = MODES_LOCATED
