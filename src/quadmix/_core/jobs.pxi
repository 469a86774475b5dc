# The engine's Python classes for models. They trust their arguments: the Python layer checks.


cdef class ClusteredRows:
    """The rows of each outcome, as (kernel, table, starts, has trials, spans, has weights).

    With `queries`, the last block is not part of the likelihood.
    """

    cdef Block* blocks
    cdef int count, columns, traits
    cdef Py_ssize_t clusters
    cdef object arrays
    cdef bint queries
    cdef readonly bint quadratic, log_concave

    def __init__(self, blocks, queries=None):
        cdef const int64_t[::1] starts
        cdef Array design
        cdef Block* block
        cdef Py_ssize_t cluster
        arrays = [*blocks] if queries is None else [*blocks, queries]
        self.arrays, self.queries, self.quadratic = arrays, queries is not None, queries is None
        self.blocks = <Block*>malloc(len(arrays) * sizeof(Block))
        if self.blocks == NULL:
            raise MemoryError
        for given in arrays:
            block = &self.blocks[self.count]
            set_kernel(block, given.kernel)
            design, starts = array_of(given.design), given.row_offsets
            block.design, block.stride = <double*>design.data, design.width
            block.response, block.weights = doubles_of(given.response), doubles_of(given.weights)
            block.denominators = doubles_of(given.denominators)
            block.starts, block.spans = &starts[0], given.column_offsets
            block.first_column, block.largest = self.columns, 0
            self.clusters = starts.shape[0] - 1
            for cluster in range(self.clusters):
                block.largest = max(block.largest, starts[cluster + 1] - starts[cluster])
            self.columns += block.spans[PREDICTORS]
            self.count += 1
            if self.count + self.queries <= len(arrays):
                self.traits |= block.traits
                self.quadratic &= block.traits & QUADRATIC != 0
        self.log_concave = not self.traits & NOT_CONCAVE

    def __dealloc__(self):
        free(self.blocks)


cdef class ClusterIntegration:
    """One evaluation, in chunks of clusters that any number of threads take in turn.

    A chunk is a row of: its first cluster, its end, and the shifts from its clusters and queries
    to the places of their results. The coefficients are one matrix for all chunks, or one for each.
    A chunk's sums have their own place, so the result does not depend on which thread took it.
    """

    cdef Problem problem
    cdef tuple owned  # whatever the problem points into
    cdef Array chunks, coefficients, gradients, information
    cdef Py_ssize_t next_chunk
    cdef cython.pymutex lock

    def __init__(
        self, ClusteredRows rows, QuadratureScheme scheme, coefficients, chunks, values, errors,
        statuses, modes,
    ):
        cdef ClusteredRows blocks = rows
        cdef Problem* problem = &self.problem
        self.owned = blocks, scheme, coefficients, chunks, values, errors, statuses, modes
        self.chunks, self.coefficients = array_of(chunks), array_of(coefficients)
        problem.blocks, problem.loaded_count = blocks.blocks, blocks.count
        problem.block_count = blocks.count - blocks.queries
        problem.traits, problem.column_count = blocks.traits, blocks.columns
        problem.settings = scheme.settings
        problem.values, problem.errors = doubles_of(values), doubles_of(errors)
        problem.statuses, problem.modes = <int8_t*>array_of(statuses).data, doubles_of(modes)

    def request_posterior(self, means, covariances):
        self.owned += means, covariances
        self.problem.means, self.problem.covariances = doubles_of(means), doubles_of(covariances)

    def request_expectations(
        self, const int64_t[::1] query_offsets, const int64_t[::1] row_offsets, expectations
    ):
        self.owned += query_offsets, row_offsets, expectations
        self.problem.query_starts = &query_offsets[0]
        self.problem.query_rows = &row_offsets[0]
        self.problem.answers = doubles_of(expectations)

    def request_derivatives(self, wanted, cluster_weights, gradients, information, scores):
        cdef Problem* problem = &self.problem
        cdef Array table = array_of(wanted)
        self.owned += wanted, cluster_weights, gradients, information, scores
        self.gradients, self.information = array_of(gradients), array_of(information)
        problem.terms, problem.term_count = <Term*>table.data, table.rows
        problem.weights, problem.scores = doubles_of(cluster_weights), doubles_of(scores)
        problem.curvature = information is not None and table.rows > 0
        problem.moving = problem.settings.method == ADAPTIVE and not problem.settings.exact

    def request_working_model(
        self, effect_columns, cluster_weights, scores, products, effect_scores, effect_products
    ):
        cdef Expansion* expansion = &self.problem.expansion
        self.owned += effect_columns, cluster_weights, scores, products
        self.owned += effect_scores, effect_products
        self.gradients, self.information = array_of(scores), array_of(products)
        self.problem.weights = doubles_of(cluster_weights)
        expansion.effects, expansion.effect_count = doubles_of(effect_columns), len(effect_columns)
        expansion.scores, expansion.clusters = doubles_of(effect_scores), effect_scores.shape[1]
        expansion.products = doubles_of(effect_products)

    cdef void take_chunks(self, Worker* worker) noexcept nogil:
        cdef const int64_t* chunk
        cdef Py_ssize_t index
        while not self.problem.stop:
            with self.lock:
                index = self.next_chunk
                self.next_chunk += 1
            if index >= self.chunks.rows:
                return
            if self.gradients.data != NULL:
                worker.moments.gradient = <double*>self.gradients.data
                worker.moments.gradient += index * self.gradients.width
            if self.information.data != NULL:
                worker.moments.information = <double*>self.information.data
                worker.moments.information += index * self.information.width
            worker.coefficients = <double*>self.coefficients.data
            if self.coefficients.rows > 1:
                worker.coefficients += index * self.coefficients.width
            chunk = <int64_t*>self.chunks.data + index * 4
            worker.shift, worker.query_shift = chunk[2], chunk[3]
            integrate_chunk(worker, chunk[0], chunk[1])

    def run(self, bint interruptible):
        """Take chunks until none is left, without the GIL."""
        cdef Arena arena = Arena(NULL, 0)
        cdef Worker worker
        worker.problem = &self.problem
        worker.interruptible, worker.interrupted = interruptible, False
        worker.work = worker.last_poll = 0
        lay_out_worker(&worker, &arena)
        allocate(&arena)
        with nogil:
            lay_out_worker(&worker, &arena)
            self.take_chunks(&worker)
            free(arena.memory)
        reraise(worker.interrupted)

    def stop(self):
        self.problem.stop = True


cdef int reraise(bint pending) except -1:
    """Let out the exception that a signal handler has left set."""
    return -1 if pending else 0
