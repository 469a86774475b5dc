# The working linear mixed model expands the rows' log densities to second order in eta, about each
# cluster's mode. A row's working weight is minus its second derivative.

cdef enum:
    MANY_COLUMNS = 24  # With more, most are likely to mark the levels of a factor.


# This asks for the working model in place of the integrals, and says where its sums go.
cdef struct WorkingModel:
    const double* effect_columns  # [effect][design column]: these combine the design columns.
    int effect_count
    Py_ssize_t clusters
    double* scores  # [design column]: this is summed over the current chunk.
    double* products  # [design column][design column]: so is this.
    double* effect_scores  # [effect][cluster]
    double* effect_products  # [effect][design column][cluster]


cdef inline Py_ssize_t count_nonzero(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t total = 0
    for i in range(count):
        total += values[i] != 0.0
    return total


cdef void add_working_model(const WorkingModel* out, Batch* batch, Rows* rows) noexcept nogil:
    """Add one block, whose eta is at the modes. Its d1 and d2 are overwritten."""
    cdef Py_ssize_t columns = batch.model.column_count, first_column = rows.block.first_column
    cdef int own_columns = rows.block.column_offsets[1]
    evaluate_rows(rows, ROW_VALUES, 0, rows.count)
    scores, weights, effect = rows.d1, rows.d2, rows.scratch
    # A row with a slope and no curvature would seem to gain without end from a larger variance.
    # So unless the expansion is exact, each gets enough weight for a working residual within 10.
    cdef vec share = splat(0.0 if rows.block.traits & QUADRATIC else 0.1), least
    for i from 0 <= i < rows.count by LANES:
        least = share * magnitude(load(scores + i))
        store(weights + i, keep(first_lanes(rows.count - i), at_least(-load(weights + i), least)))

    for k in range(out.effect_count):
        combine_columns(rows, effect, 0, out.effect_columns + k * columns + first_column, 1)
        sums = out.effect_scores + k * out.clusters + batch.result_shift
        for c in range(batch.first, batch.first + batch.count):
            begin, end = first_row(rows, c), first_row(rows, c + 1)
            sums[c] += dot(effect + begin, scores + begin, end - begin)
        for i from 0 <= i < rows.count by LANES:
            store(effect + i, load(effect + i) * load(weights + i))
        for column in range(own_columns):
            sums = out.effect_products + (k * columns + first_column + column) * out.clusters
            for c in range(batch.first, batch.first + batch.count):
                begin, end = first_row(rows, c), first_row(rows, c + 1)
                source = design_column(rows, column) + begin
                sums[c + batch.result_shift] = dot(effect + begin, source, end - begin)

    weigh_by_cluster(batch, rows, weights)
    weigh_by_cluster(batch, rows, scores)
    for column in range(own_columns):
        source = design_column(rows, column)
        out.scores[first_column + column] += dot(scores, source, rows.count)
        sums = out.products + (first_column + column) * columns + first_column
        if own_columns > MANY_COLUMNS and count_nonzero(source, rows.count) * 8 < rows.count:
            for i in range(rows.count):
                for other in range(column, own_columns if source[i] != 0.0 else 0):
                    sums[other] += weights[i] * source[i] * design_column(rows, other)[i]
        else:
            for other in range(column, own_columns):
                sums[other] += triple_dot(weights, source, design_column(rows, other), rows.count)
        if must_stop(&batch.interrupts, rows.count * own_columns):
            return
