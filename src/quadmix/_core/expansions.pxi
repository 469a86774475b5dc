# The quadratic expansion of the rows' log densities in eta, about each cluster's mode. It is the
# working linear mixed model of the data, whose row weights are minus the second derivatives.


cdef void expand_block(Worker* worker, Rows* rows, Py_ssize_t first, int count) noexcept nogil:
    cdef const Problem* problem = worker.problem
    cdef const Expansion* asked = &problem.expansion
    cdef const Block* block = rows.block
    cdef const int64_t* starts = block.starts + first
    cdef int columns = problem.column_count, own = block.spans[1], k, column, other, n
    cdef double* weights = field(rows, D2)
    cdef double* scores = field(rows, D1)
    cdef double* effect = field(rows, VALUE)  # the values are not needed
    cdef double* sums = worker.moments.gradient + block.first_column
    cdef double* out
    cdef Py_ssize_t i, begin, size
    # A row with a slope and no curvature would seem to gain without end from a larger variance.
    # So unless the expansion is exact, each gets enough weight for a working residual within 10.
    cdef vec share = splat(0.0 if block.traits & QUADRATIC else 0.1), least
    for i from 0 <= i < rows.count by LANES:
        least = share * magnitude(load(scores + i))
        store(weights + i, keep(first_lanes(rows.count - i), at_least(-load(weights + i), least)))

    for k in range(asked.effect_count):
        combine_columns(rows, effect, 0, asked.effects + k * columns + block.first_column, 1)
        out = asked.scores + k * asked.clusters + first + worker.shift
        for n in range(count):
            begin, size = starts[n] - rows.origin, starts[n + 1] - starts[n]
            out[n] += dot(effect + begin, scores + begin, size)
        out = asked.products + k * columns * asked.clusters + first + worker.shift
        for i from 0 <= i < rows.count by LANES:
            store(effect + i, load(effect + i) * load(weights + i))
        for column in range(own):
            for n in range(count):
                begin, size = starts[n] - rows.origin, starts[n + 1] - starts[n]
                out[(block.first_column + column) * asked.clusters + n] = dot(
                    effect + begin, design_column(rows, column) + begin, size
                )

    weigh_by_cluster(problem, rows, weights, first, count)
    weigh_by_cluster(problem, rows, scores, first, count)
    for column in range(own):
        sums[column] += dot(scores, design_column(rows, column), rows.count)
        out = worker.moments.information + block.first_column
        out += <Py_ssize_t>(block.first_column + column) * columns
        for other in range(column, own):
            out[other] += triple_dot(
                weights, design_column(rows, column), design_column(rows, other), rows.count
            )
        if must_stop(worker, rows.count * own):
            return


cdef void expand_batch(Worker* worker, Py_ssize_t first, int count) noexcept nogil:
    """Expand about the modes that the batch has found; the rows' eta must be set to them."""
    cdef const Problem* problem = worker.problem
    cdef int q = problem.settings.q, b, n
    for n in range(count):
        copy(problem.modes + (first + n + worker.shift) * q, worker.peaks[n].mode, q)
    for b in range(problem.block_count):
        evaluate_rows(&worker.rows[b], NEWTON_TERMS, 0, worker.rows[b].count)
        expand_block(worker, &worker.rows[b], first, count)
