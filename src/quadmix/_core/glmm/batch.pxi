# Clusters are loaded in batches, so that a family's loops run over many small clusters at once.

cdef enum:
    BATCH_CLUSTERS = 32
    BATCH_ROWS = 256  # A batch is one cluster, or has at most this many rows in each block.


# These are the blocks of a model. A block of queries, which is not in the likelihood, comes last.
cdef struct ModelBlocks:
    Block* blocks
    int block_count  # This leaves out the queries.
    int loaded_count  # This includes them.
    int column_count  # This counts the design columns of all the blocks.
    int traits  # This is the union of the traits in the likelihood.


# A batch is a thread's working copy of some consecutive clusters.
cdef struct Batch:
    ModelBlocks model
    int q
    const double* coefficients  # [design column][1 + q]
    const double* cluster_weights  # This is NULL when all are 1.
    const uint64_t* seeds  # These scramble any Sobol points. This is NULL when all are 0.
    Py_ssize_t first  # This is the first cluster of the batch.
    int count
    Py_ssize_t result_shift  # This is added to a cluster's number to find where its results go.
    Rows* rows  # [block]
    Interrupts interrupts


cdef inline bint stopped(const Batch* batch) noexcept nogil:
    return batch.interrupts.stop[0]


cdef void reserve_by_row(ByRow* arrays, int count, const Rows* rows, Arena* arena) noexcept nogil:
    for k in range(count):
        arrays[k] = <ByRow>reserve(arena, rows.stride * sizeof(double))


cdef inline Py_ssize_t row_capacity(const Block* block) noexcept nogil:
    """An odd number of cache lines keeps the arrays out of each other's cache sets."""
    return ((max(<Py_ssize_t>BATCH_ROWS, block.largest_cluster) // MAX_LANES + 3) | 1) * MAX_LANES


cdef void reserve_rows(Rows* rows, const Block* block, Arena* arena, int q) noexcept nogil:
    cdef int extras = extras_of(block.traits)
    cdef (ByRow*)[17] singles = [
        &rows.y, &rows.denominator, &rows.fixed_eta, &rows.error_gain, &rows.linear_intercept,
        &rows.per_scale, &rows.best_eta, &rows.constant, &rows.eta, &rows.value, &rows.d1, &rows.d2,
        &rows.d3, &rows.scratch, &rows.spread, &rows.outer_d1, &rows.outer_d2,
    ]
    rows.block, rows.stride = block, row_capacity(block)
    for single in singles:
        reserve_by_row(single, 1, rows, arena)
    reserve_by_row(rows.slopes, q, rows, arena)
    reserve_by_row(rows.own, block.own_values, rows, arena)
    reserve_by_row(rows.extras, extras, rows, arena)
    reserve_by_row(rows.d1_extra, extras, rows, arena)
    reserve_by_row(rows.d2_extra, extras, rows, arena)
    reserve_by_row(rows.extra, extras, rows, arena)
    reserve_by_row(rows.constant_extra, extras, rows, arena)
    for k in range(extras):
        reserve_by_row(&rows.extra_extra[k][k], extras - k, rows, arena)
        reserve_by_row(&rows.constant_extra_extra[k][k], extras - k, rows, arena)


cdef inline const double* design_column(const Rows* rows, int column) noexcept nogil:
    return rows.design + column * rows.design_stride


cdef inline Py_ssize_t first_row(const Rows* rows, Py_ssize_t cluster) noexcept nogil:
    """Say where a cluster begins among the loaded rows."""
    return rows.block.row_offsets[cluster] - rows.origin


cdef inline void select_rows(Rows* rows, Py_ssize_t cluster) noexcept nogil:
    rows.begin, rows.end = first_row(rows, cluster), first_row(rows, cluster + 1)


cdef inline void select_cluster(Batch* batch, Py_ssize_t cluster) noexcept nogil:
    for b in range(batch.model.block_count):
        select_rows(&batch.rows[b], cluster)


cdef void weigh_by_row(
    const Rows* rows, ByRow values, Py_ssize_t begin, Py_ssize_t end
) noexcept nogil:
    for i from begin <= i < end by LANES:
        store(values + i, weighted(load(values + i), load(row_weights(rows) + i)))


cdef inline double cluster_weight(const Batch* batch, int n) noexcept nogil:
    return batch.cluster_weights[batch.first + n] if batch.cluster_weights != NULL else 1.0


cdef inline uint64_t cluster_seed(const Batch* batch, int n) noexcept nogil:
    return batch.seeds[batch.first + n] if batch.seeds != NULL else 0


cdef void weigh_by_cluster(const Batch* batch, const Rows* rows, ByRow values) noexcept nogil:
    for n in range(batch.count if batch.cluster_weights != NULL else 0):
        for i in range(first_row(rows, batch.first + n), first_row(rows, batch.first + n + 1)):
            values[i] *= batch.cluster_weights[batch.first + n]


cdef void combine_columns(
    const Rows* rows, ByRow target, int predictor, const double* coefficients, int step
) noexcept nogil:
    """Combine a predictor's design columns, whose coefficients are `step` apart."""
    cdef const int* offsets = &rows.block.column_offsets[0]
    cdef Py_ssize_t padded = rows.count + LANES
    for i from 0 <= i < padded by LANES:
        store(target + i, splat(0.0))
    for column in range(offsets[predictor], offsets[predictor + 1]):
        coefficient, source = coefficients[column * step], design_column(rows, column)
        if coefficient != 0.0:
            for i from 0 <= i < rows.count by LANES:
                store(target + i, load(target + i) + coefficient * load(source + i))


cdef void prepare_batch_rows(const Batch* batch, Rows* rows) noexcept nogil:
    """Copy the batch's rows of a block, form their predictors, and let the family prepare them."""
    cdef const Block* block = rows.block
    cdef const double* coefficients = batch.coefficients + block.first_column * (batch.q + 1)
    cdef vec variation = splat(0.0)
    cdef Task task
    rows.origin = block.row_offsets[batch.first]
    rows.count = first_row(rows, batch.first + batch.count)
    for i from 0 <= i < rows.count + LANES by LANES:
        store(rows.y + i, load(block.response + rows.origin + i))
        given = block.denominators
        store(rows.denominator + i, load(given + rows.origin + i) if given != NULL else splat(1.0))
    combine_columns(rows, rows.fixed_eta, 0, coefficients, batch.q + 1)
    for k in range(extras_of(block.traits)):
        combine_columns(rows, rows.extras[k], 1 + k, coefficients, batch.q + 1)
    for k in range(batch.q):
        combine_columns(rows, rows.slopes[k], 0, coefficients + 1 + k, batch.q + 1)
    slopes = rows.slopes[0]
    for i from 0 <= i < rows.count by LANES:
        variation += keep(first_lanes(rows.count - i), magnitude(load(slopes + i) - slopes[0]))
    rows.equal_slopes = lane_sum(variation) == 0.0
    task.kind, task.rows = PREPARE, rows
    block.run(&task)
    if block.weights != NULL:  # The constant's derivatives are weighted later, with the kernel's.
        weigh_by_row(rows, rows.constant, 0, rows.count)


cdef void load_batch(Batch* batch) noexcept nogil:
    for b in range(batch.model.loaded_count):
        rows, block = &batch.rows[b], &batch.model.blocks[b]
        rows.design = block.design + block.row_offsets[batch.first]
        rows.design_stride = block.stride
        prepare_batch_rows(batch, rows)


cdef void choose_batch(
    Batch* batch, Py_ssize_t first, Py_ssize_t end, int most_rows
) noexcept nogil:
    """Take the cluster `first`, and as many of those before `end` as there is room for."""
    batch.first, batch.count = first, min(end - first, <Py_ssize_t>BATCH_CLUSTERS)
    for b in range(batch.model.loaded_count):
        offsets = batch.model.blocks[b].row_offsets + first
        while batch.count > 1 and offsets[batch.count] - offsets[0] > most_rows:
            batch.count -= 1


cdef inline void set_eta(Rows* rows, Py_ssize_t cluster, const double* u, int q) noexcept nogil:
    """Whole registers are written, so the clusters of a batch must be set in order."""
    cdef Py_ssize_t end = first_row(rows, cluster + 1)
    cdef vec eta
    for i from first_row(rows, cluster) <= i < end by LANES:
        eta = load(rows.fixed_eta + i)
        for k in range(q):
            eta += u[k] * load(rows.slopes[k] + i)
        store(rows.eta + i, eta)


cdef void set_batch_eta(Batch* batch, const ModeSearch* searches) noexcept nogil:
    for b in range(batch.model.loaded_count):
        for n in range(batch.count):
            set_eta(&batch.rows[b], batch.first + n, searches[n].mode, batch.q)


cdef inline void evaluate_rows(
    Rows* rows, TaskKind kind, Py_ssize_t begin, Py_ssize_t end
) noexcept nogil:
    """Run the kernel at the rows' eta, and apply any row weights, of which no family knows."""
    cdef Task task
    task.kind, task.rows, task.begin, task.end = kind, rows, begin, end
    rows.block.run(&task)
    if rows.block.weights == NULL:
        return
    weigh_by_row(rows, rows.value, begin, end)
    weigh_by_row(rows, rows.d1, begin, end)
    weigh_by_row(rows, rows.d2, begin, end)
    if kind != ROW_VALUES:
        weigh_by_row(rows, rows.d3, begin, end)
        for k in range(extras_of(rows.block.traits)):
            weigh_by_row(rows, rows.d1_extra[k], begin, end)
            weigh_by_row(rows, rows.d2_extra[k], begin, end)
    for k in range(extras_of(rows.block.traits) if kind == ROW_SCORES else 0):
        weigh_by_row(rows, rows.extra[k], begin, end)
        for j in range(k + 1):
            weigh_by_row(rows, rows.extra_extra[j][k], begin, end)
