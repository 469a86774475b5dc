# Recentring keeps Louis's identity accurate for a cluster whose rows nearly reveal its effects.
#
# If the posterior precision of u is W, the two sides of that identity are each of size W and differ
# by about 1, so an error of 1 / W in the quadrature ruins the information. The cure is to integrate
# over v = u - M (theta - theta_0), where M is how the mode moves with the coefficients theta. That
# changes neither the integral nor its derivatives, whatever M is, but leaves nothing large to
# cancel. With g the log integrand, the node score becomes s + M' g_u, and the second derivative
# H + G M + M' G' + M' g_uu M, where G is the derivative of g in a coefficient and in u.


# This is the scratch space for recentring one cluster.
cdef struct Recentring:
    double* column_shifts  # [design column][q]: the mode moves so with its coefficient on 1.
    double* mode_shifts  # [q][coefficient]: this is M.
    double* cross  # [q][coefficient]
    double* column_means  # These are the posterior means of the column sums.


cdef void reserve_recentring(
    Recentring* own, const Batch* batch, size_t count, Arena* arena
) noexcept nogil:
    own.column_shifts = reserve_doubles(arena, batch.model.column_count * batch.q)
    own.mode_shifts = reserve_doubles(arena, count * batch.q)
    own.cross = reserve_doubles(arena, count * batch.q)
    own.column_means = reserve_doubles(arena, batch.model.column_count)


cdef inline double precision_trace(const ModeSearch* search, int q) noexcept nogil:
    cdef double[MAX_SQUARE] root
    cdef double trace = 0.0
    invert(search.scale, root, q)
    for k in range(q):
        trace += squared_norm(root + k * q + k, q - k)
    return trace


cdef inline bint needs_recentring(const ModeSearch* search, Stage stage, int q) noexcept nogil:
    """For Sobol points it always pays, since it also takes noise out of the scores."""
    return stage == SOBOL or precision_trace(search, q) > 100.0


cdef inline double sum_with_slope(
    const Rows* rows, const double* left, const double* right, int k
) noexcept nogil:
    """Sum over the cluster's rows the product of two arrays and the slope of eta on u[k]."""
    cdef vec total = splat(0.0), product
    for i from rows.begin <= i < rows.end by LANES:
        product = load(left + i) * load(right + i) * load(rows.slopes[k] + i)
        total += keep(first_lanes(rows.end - i), product)
    return lane_sum(total)


cdef void begin_recentring(
    Recentring* own, const Batch* batch, const Derivatives* out, const ModeSearch* search
) noexcept nogil:
    """Find how the mode moves with each column's coefficient on 1, and from that find M."""
    cdef int q = batch.q
    cdef double[MAX_EFFECTS] cross
    for b in range(batch.model.block_count):
        rows, block = &batch.rows[b], &batch.model.blocks[b]
        for predictor in range(1 + extras_of(block.traits)):
            second = rows.d1_extra[predictor - 1] if predictor else rows.d2
            for c in range(block.column_offsets[predictor], block.column_offsets[predictor + 1]):
                for k in range(q):
                    cross[k] = sum_with_slope(rows, design_column(rows, c), second, k)
                solve(search.scale, cross, own.column_shifts + (block.first_column + c) * q, q)
    for t in range(out.count):
        column, effect = column_of(batch, &out.wanted[t]), out.wanted[t].effect
        multiplier = search.mode[effect - 1] if effect else 1.0
        for k in range(q):
            own.mode_shifts[k * out.count + t] = own.column_shifts[column * q + k] * multiplier
    fill(own.column_means, 0.0, batch.model.column_count)


cdef void add_column_means(Recentring* own, const Moments* moments, int columns) noexcept nogil:
    for column in range(columns):
        own.column_means[column] += dot(
            <const double*>(moments.column_sums + column * moments.stride),
            <const double*>moments.monomials, moments.cell_count * LANES,
        )


cdef void set_cross_derivatives(
    Recentring* own, const Batch* batch, const Derivatives* out, const double* u_moments
) noexcept nogil:
    """Set `cross` to E[G] + M' E[g_uu] / 2, from the rows' moments."""
    cdef int q = batch.q, count = out.count
    # The mean of g_u is 0, so adding a multiple of it only takes the noise out of these means.
    for column in range(batch.model.column_count):
        for k in range(q):
            own.column_means[column] += own.column_shifts[column * q + k] * u_moments[k * (q + 1)]
    for t in range(count):
        wanted = &out.wanted[t]
        rows = &batch.rows[wanted.block]
        mean = rows.moments[pair_index(0, wanted.predictor)] + wanted.effect * rows.stride
        design = design_column(rows, wanted.column)
        for k in range(q):
            own.cross[k * count + t] = sum_with_slope(rows, design, mean, k)
        if wanted.effect:
            own.cross[(wanted.effect - 1) * count + t] += own.column_means[column_of(batch, wanted)]
    for k in range(q):
        for j in range(q):
            curvature = -1.0 if j == k else 0.0
            for b in range(batch.model.block_count):
                rows = &batch.rows[b]
                curvature += sum_with_slope(rows, rows.slopes[j], rows.moments[0], k)
            for t in range(count):
                own.cross[k * count + t] += 0.5 * curvature * own.mode_shifts[j * count + t]


cdef void end_recentring(
    Recentring* own, Moments* moments, const Batch* batch, const Derivatives* out, double weight
) noexcept nogil:
    """Add to the information what the second derivative gains."""
    cdef Py_ssize_t count = out.count
    if out.information != NULL:
        set_cross_derivatives(own, batch, out, moments.u_moments)
    for k in range(batch.q):
        shifts, cross = own.mode_shifts + k * count, own.cross + k * count
        for t in range(count if out.information != NULL else 0):
            row, shift, entry = out.information + t * count, weight * shifts[t], weight * cross[t]
            for other in range(t, count):
                row[other] -= entry * shifts[other] + shift * cross[other]
        # A fixed rule's gradient gets its own exact term for the moving mode, so this one goes.
        for t in range(count if out.adaptive else 0):
            moments.score[t] -= shifts[t] * moments.u_moments[k * (batch.q + 1)]
