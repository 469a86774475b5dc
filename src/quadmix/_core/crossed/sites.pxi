# These functions replace each row's log density by a quadratic in its predictors, called its site.
#
# Laplace's method takes the Taylor series at a point. Expectation propagation (Minka) takes the
# quadratic with which eta has the same mean and variance as with the row's own density.

cdef enum:
    MAX_SITE_NODES = 127


# The arrays have a padded row for each predictor, or for each pair of them.
cdef struct Sites:
    Py_ssize_t stride
    const double* eta
    # Expectation propagation needs the variances of eta, the present sites, and normal rules.
    const double* variances
    const double* slopes  # These are taken at `eta`.
    const double* precisions
    const double* rules  # [order // 2][nodes or log weights][MAX_SITE_NODES], the centre first
    double* values
    double* scores
    double* information
    double* changes  # Laplace: the slopes of d2. Otherwise: the shift of eta, and the misfit.


cdef inline void store_part(double* target, vec value, Py_ssize_t count) noexcept nogil:
    """Store no more than `count` lanes, since the next rows may be another thread's."""
    cdef double[MAX_LANES] lanes
    if count >= LANES:
        store(target, value)
    else:
        store(lanes, value)
        copy(target, lanes, count)


cdef inline vec score_at(const Rows* rows, int predictor, Py_ssize_t i) noexcept nogil:
    return load((rows.d1 if predictor == 0 else rows.extra[predictor - 1]) + i)


cdef inline vec curvature_at(const Rows* rows, int j, int k, Py_ssize_t i) noexcept nogil:
    if j:
        return load(rows.extra_extra[j - 1][k - 1] + i)
    return load((rows.d1_extra[k - 1] if k else rows.d2) + i)


cdef void expand_at_points(const Sites* sites, Rows* rows) noexcept nogil:
    cdef int predictors = 1 + extras_of(rows.block.traits)
    copy(rows.eta, sites.eta + rows.origin, rows.count + LANES)
    evaluate_rows(rows, ROW_SCORES, 0, rows.count)
    for i from 0 <= i < rows.count by LANES:
        at, count = rows.origin + i, rows.count - i
        store_part(sites.values + at, load(rows.value + i) + load(rows.constant + i), count)
        for k in range(predictors):
            third = rows.d2_extra[k - 1] if k else rows.d3
            store_part(sites.scores + k * sites.stride + at, score_at(rows, k, i), count)
            store_part(sites.changes + k * sites.stride + at, load(third + i), count)
            for j in range(k + 1):
                out = sites.information + pair_index(j, k) * sites.stride + at
                store_part(out, -curvature_at(rows, j, k, i), count)


cdef inline int order_for(double sd) noexcept nogil:
    """Give an odd order whose nodes are under one and a half units of eta apart."""
    cdef double order = 3.0 + sd * (3.0 + 6.0 * sd)
    return (<int>order + 1) | 1 if order < MAX_SITE_NODES - 1 else <int>MAX_SITE_NODES


# These are sums over the nodes x for one register of rows. All are relative to the centre.
cdef struct TiltedSums:
    vec sd, value
    vec[PREDICTORS] centre, first, with_x
    vec total, x, squares
    vec[PREDICTOR_PAIRS] second


cdef inline void add_node(
    TiltedSums* sums, const Sites* sites, const Rows* rows, Py_ssize_t i, double x,
    double log_weight, int predictors,
) noexcept nogil:
    cdef Py_ssize_t at = rows.origin + i
    cdef vec step = x * sums.sd
    cdef vec site = step * (load(sites.slopes + at) - 0.5 * step * load(sites.precisions + at))
    cdef vec exponent = load(rows.value + i) - sums.value - site + log_weight
    cdef bits counts = less(splat(-50.0), exponent)  # Elsewhere a derivative may have overflowed.
    cdef vec weight = exp_in_range(keep(counts, at_most(exponent, splat(100.0)))).value
    cdef vec[PREDICTORS] change
    weight = keep(counts, weight)
    sums.total += weight
    sums.x += x * weight
    sums.squares += x * x * weight
    for k in range(predictors):
        change[k] = keep(counts, score_at(rows, k, i) - sums.centre[k])
        sums.first[k] += weight * change[k]
        sums.with_x[k] += x * weight * change[k]
        for j in range(k + 1):
            curvature = keep(counts, curvature_at(rows, j, k, i))
            sums.second[pair_index(j, k)] += weight * (change[j] * change[k] + curvature)


cdef inline void write_site(
    const TiltedSums* sums, const Sites* sites, const Rows* rows, Py_ssize_t i, int predictors
) noexcept nogil:
    """The information is minus the mean curvature, less the variance of what is not linear in x.

    By Stein's identity that matches the variance of eta, yet it needs no division by that variance.
    """
    cdef Py_ssize_t at = rows.origin + i, count = rows.count - i
    cdef vec share = reciprocal(sums.total), mean = sums.x * share
    cdef vec variance = at_least(sums.squares * share - mean * mean, splat(1e-3))
    cdef vec[PREDICTORS] first, with_x
    cdef vec entry, misfit = mean * mean + 0.5 * (variance - 1.0) * (variance - 1.0)
    store_part(sites.values + at, sums.value + load(rows.constant + i) + vlog(sums.total), count)
    store_part(sites.changes + at, mean * sums.sd, count)
    store_part(sites.changes + sites.stride + at, misfit, count)
    for k in range(predictors):
        first[k] = sums.first[k] * share
        with_x[k] = sums.with_x[k] * share - first[k] * mean
        store_part(sites.scores + k * sites.stride + at, sums.centre[k] + first[k], count)
        for j in range(k + 1):
            entry = first[j] * first[k] + with_x[j] * with_x[k] / variance
            entry -= sums.second[pair_index(j, k)] * share
            store_part(sites.information + pair_index(j, k) * sites.stride + at, entry, count)


cdef inline void match_slice(
    const Sites* sites, Rows* rows, Py_ssize_t begin, int predictors
) noexcept nogil:
    cdef TiltedSums[SLICE_ROWS] sums
    cdef Py_ssize_t end = min(begin + SLICE_ROWS, rows.count)
    cdef int registers = registers_for(end - begin), order
    cdef vec widest = splat(0.0), sd
    memset(sums, 0, registers * sizeof(TiltedSums))
    for j in range(registers):
        i = begin + j * LANES
        sd = sums[j].sd = square_root(load(sites.variances + rows.origin + i))
        if rows.block.traits & OWN_SCALE:
            sd *= load(rows.per_scale + i)
        widest = at_least(widest, keep(first_lanes(end - i), sd))
    order = order_for(lane_max(widest) * (1.5 if rows.block.traits & STEEP_EDGE else 1.0))
    nodes = sites.rules + order // 2 * 2 * MAX_SITE_NODES
    for n in range(order):
        for j in range(registers):
            i = begin + j * LANES
            store(rows.eta + i, load(sites.eta + rows.origin + i) + nodes[n] * sums[j].sd)
        evaluate_rows(rows, ROW_SCORES if predictors > 1 else ROW_VALUES, begin, end)
        for j in range(registers):
            i = begin + j * LANES
            if n == 0:
                sums[j].value = load(rows.value + i)
                for k in range(predictors):
                    sums[j].centre[k] = score_at(rows, k, i)
            add_node(&sums[j], sites, rows, i, nodes[n], nodes[MAX_SITE_NODES + n], predictors)
    for j in range(registers):
        write_site(&sums[j], sites, rows, begin + j * LANES, predictors)


cdef void find_sites(
    const Sites* sites, Batch* batch, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    cdef int predictors = 1 + extras_of(batch.model.traits)
    cdef Py_ssize_t begin
    while first < end:
        choose_batch(batch, first, end, BATCH_ROWS)
        load_batch(batch)
        first += batch.count
        if sites.variances == NULL:
            expand_at_points(sites, batch.rows)
            continue
        for begin from 0 <= begin < batch.rows.count by SLICE_ROWS:
            if predictors == 1:
                match_slice(sites, batch.rows, begin, 1)
            else:
                match_slice(sites, batch.rows, begin, predictors)
