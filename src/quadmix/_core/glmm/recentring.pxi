# Recentring keeps Louis's identity accurate where its two sides nearly cancel.
#
# If the posterior precision of u is W, each side is of size W and they differ by about 1, so an
# error of 1 / W in the quadrature ruins the information. The cure is to let u move with the
# coefficients, which changes neither the integral nor its derivatives but leaves nothing large to
# cancel. Let m be how the mode moves with a column's coefficient on 1. Then with that column's
# coefficient on an effect e, u moves by the field f = m u[e].
#
# With g the log integrand, the node score becomes s + f . g_u + div f. The second derivative gains
# f' . (s_u + g_uu f / 2) - (m' . grad u[e]) (m . grad u[e']) / 2 and its transpose, where a prime
# marks the other coefficient.


# This is the scratch space for recentring one cluster.
cdef struct Recentring:
    double* shifts  # [design column][q]: this is m.
    double* column_moments  # [design column][1 + q]: these are of the column sums, against 1 and u.
    double* monomial_means
    double* cross  # [coefficient][1 + q][q]: the gain is m' . cross[e'], and its transpose.


cdef void reserve_recentring(
    Recentring* own, const Batch* batch, size_t count, Arena* arena
) noexcept nogil:
    cdef int q = batch.q
    own.shifts = reserve_doubles(arena, batch.model.column_count * q)
    own.column_moments = reserve_doubles(arena, batch.model.column_count * (q + 1))
    own.monomial_means = reserve_doubles(arena, monomial_count(0, 0, q))
    own.cross = reserve_doubles(arena, count * (q + 1) * q)


cdef inline double precision_trace(const ModeSearch* search, int q) noexcept nogil:
    cdef double[MAX_SQUARE] root
    cdef double trace = 0.0
    invert(search.scale, root, q)
    for k in range(q):
        trace += squared_norm(root + k * q + k, q - k)
    return trace


cdef inline bint needs_recentring(
    const ModeSearch* search, const Settings* settings, int q
) noexcept nogil:
    """It always pays for the loose rules that are centred on moments."""
    return centres_on_moments(settings) or precision_trace(search, q) > 100.0


cdef inline void clear_registers(vec* registers, int count) noexcept nogil:
    for k in range(count):
        registers[k] = splat(0.0)


cdef inline void add_times_slopes(
    vec* totals, const Rows* rows, Py_ssize_t i, vec values, int q
) noexcept nogil:
    for k in range(q):
        totals[k] += keep(first_lanes(rows.end - i), values * load(rows.slopes[k] + i))


cdef inline void begin_recentring(
    Recentring* own, const Batch* batch, const ModeSearch* search, int q
) noexcept nogil:
    """Find how the mode moves with each column's coefficient on 1."""
    cdef double[MAX_EFFECTS] cross
    cdef vec[MAX_EFFECTS] totals
    cdef vec product
    for b in range(batch.model.block_count):
        rows, block = &batch.rows[b], &batch.model.blocks[b]
        for predictor in range(1 + extras_of(block.traits)):
            second = rows.d1_extra[predictor - 1] if predictor else rows.d2
            for c in range(block.column_offsets[predictor], block.column_offsets[predictor + 1]):
                clear_registers(totals, q)
                for i from rows.begin <= i < rows.end by LANES:
                    product = load(design_column(rows, c) + i) * load(second + i)
                    add_times_slopes(totals, rows, i, product, q)
                for k in range(q):
                    cross[k] = lane_sum(totals[k])
                solve(search.scale, cross, own.shifts + (block.first_column + c) * q, q)
    fill(own.column_moments, 0.0, batch.model.column_count * (q + 1))
    fill(own.monomial_means, 0.0, monomial_count(0, 0, q))


cdef inline void recentre_column_sums(
    Recentring* own, Moments* moments, int columns, bint second, int q
) noexcept nogil:
    """Add m . g_u to each column's sum at the listed cells, and take any moments of the result."""
    cdef int cells = moments.cell_count, stride = moments.stride
    cdef vec total
    for column in range(columns):
        sums, shifts = moments.column_sums + column * stride, own.shifts + column * q
        for cell in range(cells):
            total = sums[cell]
            for k in range(q):
                total += shifts[k] * moments.u_gradient[k * stride + cell]
            sums[cell] = total
    if not second:
        return
    add_row_dots(
        moments.column_sums, columns, moments.monomials, q + 1, stride, cells, 1.0,
        own.column_moments, q + 1,
    )
    for monomial in range(monomial_count(0, 0, q)):
        total = splat(0.0)
        for cell in range(cells):
            total += moments.monomials[monomial * stride + cell]
        own.monomial_means[monomial] += lane_sum(total)


cdef inline void set_cross_derivatives(
    Recentring* own, const Batch* batch, const Coefficient* wanted, double* cross, int q
) noexcept nogil:
    """Set one coefficient's part of `cross`, from the rows' moments."""
    cdef int column = column_of(batch, wanted)
    cdef const double* shifts = own.shifts + column * q
    cdef vec[MAX_EFFECTS] totals
    cdef vec move, product
    for effect in range(q + 1):
        monomial = monomial_of(wanted.effect, effect, q)
        clear_registers(totals, q)
        for b in range(batch.model.block_count):
            rows = &batch.rows[b]
            for i from rows.begin <= i < rows.end by LANES:
                move, at = splat(0.0), monomial * rows.stride + i
                for k in range(q):
                    move += shifts[k] * load(rows.slopes[k] + i)
                product = 0.5 * move * load(rows.moments[0] + at)
                if b == wanted.block:
                    means = rows.moments[pair_index(0, wanted.predictor)]
                    product += load(design_column(rows, wanted.column) + i) * load(means + at)
                add_times_slopes(totals, rows, i, product, q)
        of_prior = -0.5 * own.monomial_means[monomial]
        for k in range(q):
            cross[effect * q + k] = lane_sum(totals[k]) + shifts[k] * of_prior
        if wanted.effect:  # The mean of g_u u' is -I, which gives that of the original column sum.
            gained = 0.5 * shifts[effect - 1] if effect else 0.0
            gained += own.column_moments[column * (q + 1) + effect]
            cross[effect * q + wanted.effect - 1] += gained


cdef inline void end_recentring(
    Recentring* own, Moments* moments, const Batch* batch, const Derivatives* out, double weight,
    int q,
) noexcept nogil:
    """Finish the score, and add to the information what the second derivative gains."""
    cdef Py_ssize_t count = out.count, size = (q + 1) * q
    for t in range(count):
        shifts, effect = own.shifts + column_of(batch, &out.wanted[t]) * q, out.wanted[t].effect
        if out.adaptive:  # That gradient has its own exact terms for the moving grid, so these go.
            for k in range(q):
                moments.score[t] -= shifts[k] * moments.u_moments[k * (q + 1) + effect]
        elif effect:
            moments.score[t] += shifts[effect - 1]
    for t in range(count if out.information != NULL else 0):
        wanted = out.wanted + t
        set_cross_derivatives(own, batch, wanted, own.cross + t * size, q)
        shifts = own.shifts + column_of(batch, wanted) * q
        for other in range(t + 1):
            earlier = &out.wanted[other]
            gain = inner_product(shifts, own.cross + other * size + wanted.effect * q, q)
            its_shifts = own.shifts + column_of(batch, earlier) * q
            gain += inner_product(its_shifts, own.cross + t * size + earlier.effect * q, q)
            out.information[other * count + t] -= weight * gain
