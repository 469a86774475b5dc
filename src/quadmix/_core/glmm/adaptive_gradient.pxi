# The gradient of a fixed-order adaptive rule gains a term as its grid moves with the parameters.
#
# The value F depends on the mode m and on the scale R, which an exact integral would not. With
# x the standardised node and g the log integrand, dF/dm is E[grad g], and F changes by
# -<S, R' dH R> / 2 with the curvature H, where S mirrors the upper triangle of I + E[grad_x g x'].
# The mode's own equation turns dm into the change of the gradient at the mode. As in reverse-mode
# differentiation, it all comes down to adjoints: the derivatives of F, through m and H, in each
# row's predictors and slopes.


cdef inline void curvature_sensitivity(
    const double* u_moments, const ModeSearch* search, double* sensitivity, int q
) noexcept nogil:
    """Set `sensitivity` to R S R', which is -2 dF/dH."""
    cdef double[MAX_SQUARE] root, work
    cdef double[MAX_EFFECTS] vector, product
    invert(search.scale, root, q)
    for k in range(q):  # This forms E[grad_u g x'] by rows.
        for j in range(q):
            vector[j] = u_moments[k * (q + 1) + 1 + j] - u_moments[k * (q + 1)] * search.mode[j]
        multiply(root, vector, work + k * q, q)
    for j in range(q):  # This forms S by columns.
        for k in range(q):
            vector[k] = work[k * q + j]
        multiply_transposed(search.scale, vector, product, q)
        product[j] += 1.0
        for k in range(j + 1):
            sensitivity[k * q + j] = sensitivity[j * q + k] = product[k]
    for k in range(q):
        multiply(search.scale, sensitivity + k * q, product, q)
        for j in range(q):
            work[j * q + k] = product[j]
    for k in range(q):
        multiply(search.scale, work + k * q, sensitivity + k * q, q)


cdef inline vec d2_adjoint(
    const Rows* rows, Py_ssize_t i, const double* sensitivity, vec* product, int q
) noexcept nogil:
    """Give dF/d(d2), which is a . product / 2. Here a is the slopes and product = sensitivity a."""
    cdef vec total = splat(0.0)
    for k in range(q):
        product[k] = splat(0.0)
        for j in range(q):
            product[k] += sensitivity[k * q + j] * load(rows.slopes[j] + i)
        total += product[k] * load(rows.slopes[k] + i)
    return 0.5 * total


cdef inline void set_adjoints(
    const Batch* batch, const double* u_moments, const ModeSearch* search, int q
) noexcept nogil:
    """Set each row's adjoints: those of its predictors, and those of its slopes on the effects."""
    cdef double[MAX_SQUARE] sensitivity
    cdef double[MAX_EFFECTS] by_mode, multiplier
    cdef vec[MAX_EFFECTS] product, totals
    cdef vec by_d1, by_d2, by_eta, d1, d2
    curvature_sensitivity(u_moments, search, sensitivity, q)

    # F depends on m directly and through the curvature. The multiplier is H^-1 dF/dm.
    for k in range(q):
        totals[k] = splat(0.0)
    for b in range(batch.model.block_count):
        rows = &batch.rows[b]
        for i from rows.begin <= i < rows.end by LANES:
            by_eta = d2_adjoint(rows, i, sensitivity, product, q) * load(rows.d3 + i)
            for k in range(q):
                totals[k] += keep(first_lanes(rows.end - i), by_eta * load(rows.slopes[k] + i))
    for k in range(q):
        by_mode[k] = u_moments[k * (q + 1)] + lane_sum(totals[k])
    solve(search.scale, by_mode, multiplier, q)

    for b in range(batch.model.block_count):
        rows = &batch.rows[b]
        for i from rows.begin <= i < rows.end by LANES:
            by_d2, by_d1 = d2_adjoint(rows, i, sensitivity, product, q), splat(0.0)
            for k in range(q):
                by_d1 += multiplier[k] * load(rows.slopes[k] + i)
            d1, d2 = load(rows.d1 + i), load(rows.d2 + i)
            by_eta = by_d2 * load(rows.d3 + i) + by_d1 * d2
            store(rows.adjoints[0] + i, by_eta)
            for k in range(q):
                store(
                    rows.adjoints[0] + (1 + k) * rows.stride + i,
                    by_eta * search.mode[k] + d2 * product[k] + d1 * multiplier[k],
                )
            for k in range(extras_of(rows.block.traits)):
                store(
                    rows.adjoints[1 + k] + i,
                    by_d2 * load(rows.d2_extra[k] + i) + by_d1 * load(rows.d1_extra[k] + i),
                )


cdef inline void add_adaptive_gradient(
    Moments* moments, const Batch* batch, const Derivatives* out, const ModeSearch* search, int q
) noexcept nogil:
    set_adjoints(batch, moments.u_moments, search, q)
    for t in range(out.count):
        wanted = &out.wanted[t]
        rows = &batch.rows[wanted.block]
        adjoints = rows.adjoints[wanted.predictor] + wanted.effect * rows.stride
        column = design_column(rows, wanted.column)
        moments.score[t] += dot(column + rows.begin, adjoints + rows.begin, rows.end - rows.begin)
