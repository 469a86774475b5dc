# With a factor of many levels, most design columns are zero in all of a cluster's rows.
#
# The information costs the square of the number of columns at every node. So a small batch is then
# given a model of its own, with only the columns that are active in it, and its derivatives are
# added to those of the whole model afterwards.

cdef enum:
    SPARSE_BATCH_ROWS = 12  # A batch has at most this many rows then, unless it is one cluster.


# This keeps the whole model while the batch has a shorter one.
cdef struct ActiveColumns:
    bint in_use
    ModelBlocks model
    const double* coefficients
    Derivatives derivatives
    int* indices  # These locate the batch's wanted coefficients among the whole model's.
    # The rest is storage for the batch's model.
    Block* blocks
    double** designs  # [block]
    double* own_coefficients
    Coefficient* wanted
    double* gradient
    double* information


cdef void reserve_active_columns(
    ActiveColumns* own, const Batch* batch, size_t count, Arena* arena
) noexcept nogil:
    own.indices = <int*>reserve(arena, count * sizeof(int))
    own.blocks = <Block*>reserve(arena, batch.model.block_count * sizeof(Block))
    own.designs = <double**>reserve(arena, batch.model.block_count * sizeof(double*))
    for b in range(batch.model.block_count):
        block = &batch.model.blocks[b]
        design = reserve_doubles(arena, block.column_offsets[PREDICTORS] * row_capacity(block))
        if arena.memory != NULL:
            own.designs[b] = design
    own.own_coefficients = reserve_doubles(arena, batch.model.column_count * (batch.q + 1))
    own.wanted = <Coefficient*>reserve(arena, count * sizeof(Coefficient))
    own.gradient = reserve_doubles(arena, count)
    own.information = reserve_doubles(arena, count * count)


cdef inline bint is_zero(const double* values, Py_ssize_t count) noexcept nogil:
    cdef vec largest = splat(0.0)
    for i from 0 <= i < count by LANES:
        largest = at_least(largest, keep(first_lanes(count - i), magnitude(load(values + i))))
    return lane_max(largest) == 0.0


cdef void load_active_columns(ActiveColumns* own, Batch* batch, Derivatives* out) noexcept nogil:
    """Load the batch's rows, in a model without the columns that are zero in all of them."""
    cdef const Coefficient* wanted = out.wanted
    cdef int t = 0, all_wanted = out.count, columns = 0, axes = batch.q + 1, kept
    cdef Py_ssize_t origin, count
    own.model, own.coefficients, own.derivatives = batch.model, batch.coefficients, out[0]
    out.wanted, out.count = own.wanted, 0
    out.gradient, out.information = own.gradient, own.information
    for b in range(own.model.block_count):
        whole, block, rows, kept = &own.model.blocks[b], &own.blocks[b], &batch.rows[b], 0
        block[0], origin = whole[0], whole.row_offsets[batch.first]
        block.first_column, count = columns, whole.row_offsets[batch.first + batch.count] - origin
        for predictor in range(PREDICTORS):
            edges = &whole.column_offsets[predictor]
            for column in range(edges[0], edges[1]):
                source = whole.design + column * whole.stride + origin
                active = not is_zero(source, count)
                while t < all_wanted and wanted[t].block == b and wanted[t].column == column:
                    own.wanted[out.count] = Coefficient(b, kept, predictor, wanted[t].effect)
                    own.indices[out.count] = t
                    out.count, t = out.count + active, t + 1
                if active:
                    copy(own.designs[b] + kept * rows.stride, source, count + LANES)
                    given = own.coefficients + (whole.first_column + column) * axes
                    copy(own.own_coefficients + columns * axes, given, axes)
                    kept, columns = kept + 1, columns + 1
            block.column_offsets[predictor + 1] = kept
        rows.block, rows.design, rows.design_stride = block, own.designs[b], rows.stride
    batch.model.blocks, batch.model.column_count = own.blocks, columns
    batch.coefficients = own.own_coefficients
    for b in range(batch.model.block_count):
        prepare_batch_rows(batch, &batch.rows[b])
    fill(own.gradient, 0.0, out.count)
    fill(own.information, 0.0, <Py_ssize_t>out.count * out.count)


cdef void restore_columns(
    const ActiveColumns* own, Moments* moments, Batch* batch, Derivatives* out
) noexcept nogil:
    """Add the batch's derivatives to the whole model's, and return to that model."""
    cdef Py_ssize_t count = out.count
    flush_node_scores(moments, out)
    batch.model, batch.coefficients, out[0] = own.model, own.coefficients, own.derivatives
    for b in range(batch.model.block_count):
        batch.rows[b].block = &batch.model.blocks[b]
    for t in range(count):
        out.gradient[own.indices[t]] += own.gradient[t]
        row = out.information + <Py_ssize_t>own.indices[t] * out.count
        for other in range(t, count):
            row[own.indices[other]] += own.information[t * count + other]
