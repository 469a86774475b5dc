# The engine's Python classes for models. They trust their arguments: the Python layer checks.


cdef class Blocks:
    """The rows of each outcome, as (kernel, table, starts, has trials, spans, has weights).

    With `queries`, the last block is not part of the likelihood.
    """

    cdef Block* blocks
    cdef int count, columns, traits
    cdef Py_ssize_t clusters
    cdef object arrays
    cdef bint queries
    cdef readonly bint quadratic, concave

    def __init__(self, arrays, bint queries):
        cdef const double[:, ::1] table
        cdef const int64_t[::1] starts
        cdef Block* block
        cdef Py_ssize_t cluster
        self.arrays, self.queries, self.quadratic = arrays, queries, not queries
        self.blocks = <Block*>malloc(len(arrays) * sizeof(Block))
        if self.blocks == NULL:
            raise MemoryError
        for kernel, table, starts, has_trials, spans, has_weights in arrays:
            block = &self.blocks[self.count]
            set_kernel(block, kernel)
            block.table, block.stride, block.starts = &table[0, 0], table.shape[1], &starts[0]
            block.has_trials, block.spans = has_trials, spans
            block.design = block.table + (1 + block.has_trials) * block.stride
            block.weights = NULL
            if has_weights:
                block.weights, block.design = block.design, block.design + block.stride
            block.first_column, block.largest = self.columns, 0
            self.clusters = starts.shape[0] - 1
            for cluster in range(self.clusters):
                block.largest = max(block.largest, starts[cluster + 1] - starts[cluster])
            self.columns += block.spans[PREDICTORS]
            self.count += 1
            if self.count + queries <= len(arrays):
                self.traits |= block.traits
                self.quadratic &= block.traits & QUADRATIC != 0
        self.concave = not self.traits & NOT_CONCAVE

    def __dealloc__(self):
        free(self.blocks)


cdef class Job:
    """One evaluation, in chunks of clusters that any number of threads take in turn.

    A chunk is a row of: its first cluster, its end, and the shifts from its clusters and queries
    to the places of their results. The coefficients are one matrix for all chunks, or one for each.
    A chunk's sums have their own place, so the result does not depend on which thread took it.
    """

    cdef Problem problem
    cdef tuple owned  # whatever the problem points into
    cdef Array chunks, coefficients, sums
    cdef Py_ssize_t next_chunk
    cdef cython.pymutex lock

    def __init__(
        self, Blocks blocks, Scheme scheme, coefficients, chunks, values, errors, statuses, modes
    ):
        cdef Problem* problem = &self.problem
        self.owned = blocks, scheme, coefficients, chunks, values, errors, statuses, modes
        self.chunks, self.coefficients = array_of(chunks), array_of(coefficients)
        problem.blocks, problem.loaded_count = blocks.blocks, blocks.count
        problem.block_count = blocks.count - blocks.queries
        problem.traits, problem.column_count = blocks.traits, blocks.columns
        problem.settings = scheme.settings
        problem.values, problem.errors = doubles_of(values), doubles_of(errors)
        problem.statuses, problem.modes = <int8_t*>array_of(statuses).data, doubles_of(modes)

    def ask_posterior(self, means, covariances):
        self.owned += means, covariances
        self.problem.means, self.problem.covariances = doubles_of(means), doubles_of(covariances)

    def ask_answers(self, const int64_t[::1] starts, const int64_t[::1] rows, answers):
        self.owned += starts, rows, answers
        self.problem.query_starts = &starts[0]
        self.problem.query_rows = &rows[0]
        self.problem.answers = doubles_of(answers)

    def ask_derivatives(self, terms, weights, sums, scores):
        """`sums` is zero, with a row for each chunk: the gradient, then any information."""
        cdef Problem* problem = &self.problem
        cdef Array table = array_of(terms)
        self.owned += terms, weights, sums, scores
        self.sums = array_of(sums)
        problem.terms, problem.term_count = <Term*>table.data, table.rows
        problem.weights, problem.scores = doubles_of(weights), doubles_of(scores)
        problem.curvature = self.sums.width > table.rows
        problem.moving = problem.settings.method == ADAPTIVE and not problem.settings.exact

    def ask_expansion(self, effects, weights, sums, by_cluster):
        """Ask for this in place of the integrals. Both arrays of results are zero, and `sums` has
        a row for each chunk: the score of each design column, then their weighted products.
        """
        cdef Expansion* expansion = &self.problem.expansion
        self.owned += effects, weights, sums, by_cluster
        self.sums, self.problem.weights = array_of(sums), doubles_of(weights)
        expansion.effects, expansion.effect_count = doubles_of(effects), len(effects)
        expansion.by_cluster, expansion.clusters = doubles_of(by_cluster), by_cluster.shape[2]

    cdef void take_chunks(self, Worker* worker) noexcept nogil:
        cdef const int64_t* chunk
        cdef Py_ssize_t index
        while not self.problem.stop:
            with self.lock:
                index = self.next_chunk
                self.next_chunk += 1
            if index >= self.chunks.rows:
                return
            if self.sums.data != NULL:
                worker.moments.gradient = <double*>self.sums.data + index * self.sums.width
                worker.moments.information = worker.moments.gradient + self.problem.term_count
            worker.coefficients = <double*>self.coefficients.data
            if self.coefficients.rows > 1:
                worker.coefficients += index * self.coefficients.width
            chunk = <int64_t*>self.chunks.data + index * self.chunks.width
            worker.shift, worker.query_shift = chunk[2], chunk[3]
            integrate_chunk(worker, chunk[0], chunk[1])

    def work(self, bint interruptible):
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
