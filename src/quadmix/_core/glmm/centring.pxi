# A rule is more accurate about the posterior's mean and covariance than about its mode.
#
# The normal law nearest to the posterior solves the equations of the mode and its curvature, with
# each row's derivatives averaged over that law. Two Newton steps from the mode come close to it,
# and cost a few evaluations of the rows, where moments from a grid would cost the whole grid.

cdef enum:
    CENTRING_STEPS = 2


cdef inline bint centres_on_moments(const Settings* settings) noexcept nogil:
    return settings.sobol.table != NULL or settings.extrapolates


cdef inline void set_spread(
    Rows* rows, Py_ssize_t cluster, const double* scale, int q
) noexcept nogil:
    """Place the outer nodes of a three-point rule for each row's eta. Clusters must come in order.

    The SD is capped, since over a longer distance three points misjudge an exponential.
    """
    cdef vec variance, slope
    for i from first_row(rows, cluster) <= i < first_row(rows, cluster + 1) by LANES:
        variance = splat(0.0)
        for k in range(q):
            slope = axis_slope(rows, i, scale, k, q)
            variance += slope * slope
        store(rows.spread + i, square_root(3.0 * at_most(variance, splat(1.5 * 1.5))))


cdef void average_rows(Rows* rows) noexcept nogil:
    """Evaluate the rows at their eta, with d1 and d2 averaged over their spread."""
    cdef double[3] moves = [1.0, -2.0, 1.0]
    cdef vec d1, d2
    for node in range(3):
        for i from 0 <= i < rows.count by LANES:
            store(rows.eta + i, load(rows.eta + i) + moves[node] * load(rows.spread + i))
        evaluate_rows(rows, ROW_DERIVATIVES if node == 2 else ROW_VALUES, 0, rows.count)
        for i from 0 <= i < rows.count by LANES:
            d1, d2 = load(rows.d1 + i), load(rows.d2 + i)
            if node == 2:
                store(rows.d1 + i, (load(rows.outer_d1 + i) + 4.0 * d1) * (1.0 / 6.0))
                store(rows.d2 + i, (load(rows.outer_d2 + i) + 4.0 * d2) * (1.0 / 6.0))
            else:
                store(rows.outer_d1 + i, load(rows.outer_d1 + i) + d1 if node else d1)
                store(rows.outer_d2 + i, load(rows.outer_d2 + i) + d2 if node else d2)


cdef void average_batch(Batch* batch, const ModeSearch* searches) noexcept nogil:
    """Evaluate the batch's rows with their derivatives averaged over each search's normal law."""
    for b in range(batch.model.block_count):
        for n in range(batch.count):
            set_eta(&batch.rows[b], batch.first + n, searches[n].mode, batch.q)
            set_spread(&batch.rows[b], batch.first + n, searches[n].scale, batch.q)
        average_rows(&batch.rows[b])


cdef void move_to_moments(
    Batch* batch, ModeSearch* searches, const ShapeCheck* checks
) noexcept nogil:
    """Move each regular cluster's centre and scale. `checks` is NULL if all are log-concave."""
    cdef Quadratic quadratic
    cdef int q = batch.q
    cdef bint regular
    for _ in range(CENTRING_STEPS):
        average_batch(batch, searches)
        for n in range(batch.count):
            search = &searches[n]
            select_cluster(batch, batch.first + n)
            approximate_any(batch, search.mode, &quadratic)
            decrement = solve(quadratic.scale, quadratic.gradient, search.step, q)
            regular = checks == NULL or checks[n].shape == NEARLY_CONCAVE
            for k in range(q if regular and search.state == FOUND and decrement < q else 0):
                search.mode[k] += search.step[k]
                copy(search.scale + k * (q + 1), quadratic.scale + k * (q + 1), q - k)
