# These functions do the sparse algebra of a normal law whose precision is I + W' diag(w) W.
#
# The levels of the largest grouping are the clusters, and each has q effects u. The effects v of
# all other levels are the coordinates. Given v the clusters are independent, and are eliminated:
# u = R (t - G'v + x), where x is standard normal. That leaves v with a dense precision.

# This says which coordinates each row has. A link joins a cluster to one of those of its rows.
cdef struct Crossing:
    int q, others  # A row has this many effects of its cluster, and this many coordinates.
    Py_ssize_t rows
    const int64_t* row_offsets  # [cluster]
    const int64_t* link_offsets  # [cluster]
    const int32_t* coordinates  # [other effect][row]
    const int32_t* links  # [other effect][row]
    const int32_t* link_coordinates  # [link]; these ascend within a cluster.
    const int64_t* matrix_rows  # Entry (i, j) of a dense matrix is at matrix_rows[i] + j.


# This holds the slopes of eta on the effects, and the law of each cluster given the coordinates.
cdef struct Elimination:
    const double* slopes  # [effect][padded row], with the coordinates' effects first
    Py_ssize_t stride
    const double* precisions  # These are the rows' weights w.
    double* scales  # [cluster][q][q] holds the upper triangular R.
    double* couplings  # [link][q] holds G.


cdef inline double slope_of(const Elimination* law, int effect, Py_ssize_t row) noexcept nogil:
    return law.slopes[effect * law.stride + row]


cdef inline void read_own_slopes(
    const Crossing* c, const Elimination* law, Py_ssize_t row, double* out, int q
) noexcept nogil:
    for k in range(q):
        out[k] = slope_of(law, c.others + k, row)


cdef inline double eliminate_cluster(
    const Crossing* c, const Elimination* law, Py_ssize_t cluster, int q
) noexcept nogil:
    """Set R and G, and give log |R|. That is NaN if the cluster's precision is indefinite."""
    cdef double[MAX_SQUARE] root
    cdef double[MAX_EFFECTS] own, whitened
    cdef double* scale = law.scales + cluster * q * q
    cdef bint has_negative = False
    set_diagonal(root, 1.0, q)
    for i in range(c.row_offsets[cluster], c.row_offsets[cluster + 1]):
        read_own_slopes(c, law, i, own, q)
        has_negative |= law.precisions[i] < 0.0
        for j in range(q):
            for k in range(j, q):
                root[j * q + k] += law.precisions[i] * own[j] * own[k]
    if not cholesky(root, q) and has_negative:
        return NAN
    invert(root, scale, q)
    for i in range(c.row_offsets[cluster], c.row_offsets[cluster + 1]):
        read_own_slopes(c, law, i, own, q)
        multiply_transposed(scale, own, whitened, q)
        for a in range(c.others):
            coupling = law.couplings + <Py_ssize_t>c.links[a * c.rows + i] * q
            for k in range(q):
                coupling[k] += law.precisions[i] * slope_of(law, a, i) * whitened[k]
    return log_determinant(scale, q)


cdef inline void add_cluster_precision(
    const Crossing* c, const Elimination* law, Py_ssize_t cluster, int first, int end,
    double* matrix, int q,
) noexcept nogil:
    """Add a cluster's part of the lower triangle, in the rows of the coordinates first to end."""
    cdef Py_ssize_t begin = c.link_offsets[cluster]
    cdef double[MAX_EFFECTS] own
    for i in range(c.row_offsets[cluster], c.row_offsets[cluster + 1]):
        for a in range(c.others):
            coordinate = c.coordinates[a * c.rows + i]
            if first <= coordinate < end:
                out = matrix + c.matrix_rows[coordinate]
                weighted_slope = law.precisions[i] * slope_of(law, a, i)
                for b in range(c.others):
                    if c.coordinates[b * c.rows + i] <= coordinate:
                        out[c.coordinates[b * c.rows + i]] += weighted_slope * slope_of(law, b, i)
    for link in range(begin, c.link_offsets[cluster + 1]):
        if first <= c.link_coordinates[link] < end:
            out = matrix + c.matrix_rows[c.link_coordinates[link]]
            copy(own, law.couplings + link * q, q)
            for other in range(begin, link + 1):
                out[c.link_coordinates[other]] -= inner_product(own, law.couplings + other * q, q)


cdef inline void project_cluster(
    const Crossing* c, const Elimination* law, Py_ssize_t cluster, const double* by_row,
    double* whitened, double* by_coordinate, int q,
) noexcept nogil:
    """Take W' times a column, and eliminate the cluster: set its t, and add to the right side."""
    cdef double[MAX_EFFECTS] sums, t
    fill(sums, 0.0, q)
    for i in range(c.row_offsets[cluster], c.row_offsets[cluster + 1]):
        for k in range(q):
            sums[k] += by_row[i] * slope_of(law, c.others + k, i)
        for a in range(c.others):
            by_coordinate[c.coordinates[a * c.rows + i]] += by_row[i] * slope_of(law, a, i)
    multiply_transposed(law.scales + cluster * q * q, sums, t, q)
    copy(whitened + cluster * q, t, q)
    for link in range(c.link_offsets[cluster], c.link_offsets[cluster + 1]):
        by_coordinate[c.link_coordinates[link]] -= inner_product(law.couplings + link * q, t, q)


cdef inline void substitute_cluster(
    const Crossing* c, const Elimination* law, Py_ssize_t cluster, const double* whitened,
    const double* v, double* u, double* eta, int q,
) noexcept nogil:
    """Set the cluster's mean given v, and the random part of eta in its rows."""
    cdef double[MAX_EFFECTS] t, own
    copy(t, whitened + cluster * q, q)
    for link in range(c.link_offsets[cluster], c.link_offsets[cluster + 1]):
        for k in range(q):
            t[k] -= law.couplings[link * q + k] * v[c.link_coordinates[link]]
    multiply(law.scales + cluster * q * q, t, own, q)
    copy(u + cluster * q, own, q)
    for i in range(c.row_offsets[cluster], c.row_offsets[cluster + 1]):
        total = 0.0
        for k in range(q):
            total += slope_of(law, c.others + k, i) * own[k]
        for a in range(c.others):
            total += slope_of(law, a, i) * v[c.coordinates[a * c.rows + i]]
        eta[i] = total


# This is where the covariances go.
cdef struct Covariances:
    const double* dense  # This is the lower triangle of the covariance of v.
    double* scratch  # [link of one cluster][q]
    double* by_cluster  # [cluster][q][q]
    double* with_eta  # [effect][row] is that of each of a row's effects with its eta.
    double* variances  # [row] is the variance of eta.


cdef inline void spread_couplings(
    const Crossing* c, const Elimination* law, Py_ssize_t cluster, const Covariances* out, int q
) noexcept nogil:
    """Set the scratch to Cov(v, G'v), for the cluster's links."""
    cdef const int32_t* coordinates = c.link_coordinates + c.link_offsets[cluster]
    cdef const double* couplings = law.couplings + c.link_offsets[cluster] * q
    cdef double[MAX_EFFECTS] own, sums
    for link in range(c.link_offsets[cluster + 1] - c.link_offsets[cluster]):
        dense = out.dense + c.matrix_rows[coordinates[link]]
        for k in range(q):
            own[k] = couplings[link * q + k]
            sums[k] = dense[coordinates[link]] * own[k]
        for other in range(link):
            entry = dense[coordinates[other]]
            for k in range(q):
                sums[k] += entry * couplings[other * q + k]
                out.scratch[other * q + k] += entry * own[k]
        copy(out.scratch + link * q, sums, q)


cdef inline void write_covariances(
    const Crossing* c, const Elimination* law, Py_ssize_t cluster, const Covariances* out, int q
) noexcept nogil:
    cdef Py_ssize_t begin = c.link_offsets[cluster]
    cdef const double* scale = law.scales + cluster * q * q
    cdef double* covariance = out.by_cluster + cluster * q * q
    cdef double[MAX_SQUARE] whitened, half
    cdef double[MAX_EFFECTS] own, with_own
    spread_couplings(c, law, cluster, out, q)
    set_diagonal(whitened, 1.0, q)
    for link in range(c.link_offsets[cluster + 1] - begin):
        copy(own, out.scratch + link * q, q)
        for j in range(q):
            for k in range(q):
                whitened[j * q + k] += law.couplings[(begin + link) * q + j] * own[k]
        multiply(scale, own, out.scratch + link * q, q)  # This is now minus Cov(v, u).
    for j in range(q):
        multiply(scale, whitened + j * q, own, q)
        for k in range(q):
            half[k * q + j] = own[k]
    for j in range(q):
        multiply(scale, half + j * q, covariance + j * q, q)

    for i in range(c.row_offsets[cluster], c.row_offsets[cluster + 1]):
        read_own_slopes(c, law, i, own, q)
        variance = 0.0
        for k in range(q):
            with_own[k] = inner_product(covariance + k * q, own, q)
        for a in range(c.others):
            cross = out.scratch + (c.links[a * c.rows + i] - begin) * q
            one = c.coordinates[a * c.rows + i]
            total = -inner_product(cross, own, q)
            for b in range(c.others):
                other = c.coordinates[b * c.rows + i]
                entry = out.dense[c.matrix_rows[max(one, other)] + min(one, other)]
                total += entry * slope_of(law, b, i)
            for k in range(q):
                with_own[k] -= slope_of(law, a, i) * cross[k]
            out.with_eta[a * c.rows + i] = total
            variance += total * slope_of(law, a, i)
        for k in range(q):
            out.with_eta[(c.others + k) * c.rows + i] = with_own[k]
        out.variances[i] = larger(variance + inner_product(with_own, own, q), 0.0)
