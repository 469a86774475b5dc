# These classes integrate the likelihood of clustered rows. engine_baseline.pyi gives the shapes.


# A chunk is a range of clusters that one thread integrates. It matches CHUNK in records.py.
cdef struct Chunk:
    int64_t first_cluster, end_cluster, result_shift, query_shift


cdef class ClusteredRows:
    """This holds a RowBlock for each outcome of a model, and optionally one for its queries."""

    cdef ModelBlocks model
    cdef list given  # This keeps the arrays alive.
    cdef readonly bint quadratic, log_concave
    cdef readonly list quadratic_blocks
    cdef readonly int predictors

    def __init__(self, blocks, queries=None):
        cdef const int64_t[::1] offsets
        cdef ModelBlocks* model = &self.model
        self.given = [*blocks] if queries is None else [*blocks, queries]
        model.block_count, model.loaded_count = len(blocks), len(self.given)
        model.blocks = <Block*>malloc(model.loaded_count * sizeof(Block))
        if model.blocks == NULL:
            raise MemoryError
        self.quadratic_blocks = []
        for b in range(model.loaded_count):
            given, block = self.given[b], &model.blocks[b]
            set_kernel(block, given.kernel)
            design, offsets = array_of(given.design), given.row_offsets
            block.design, block.stride = <double*>design.data, design.width
            block.response, block.weights = doubles_of(given.response), doubles_of(given.weights)
            block.denominators = doubles_of(given.denominators)
            block.row_offsets, block.column_offsets = &offsets[0], given.column_offsets
            block.first_column, block.largest_cluster = model.column_count, 0
            for c in range(offsets.shape[0] - 1):
                block.largest_cluster = max(block.largest_cluster, offsets[c + 1] - offsets[c])
            model.column_count += block.column_offsets[PREDICTORS]
            if b < model.block_count:
                model.traits |= block.traits
                if block.traits & QUADRATIC:
                    self.quadratic_blocks.append(b)
        self.quadratic = len(self.quadratic_blocks) == model.loaded_count
        self.predictors = 1 + extras_of(model.traits)  # This is of use only with one block.
        self.log_concave = not model.traits & NOT_LOG_CONCAVE

    def __dealloc__(self):
        free(self.model.blocks)


cdef class ClusterIntegration:
    """This is one evaluation, in chunks of clusters that any number of threads take in turn.

    The coefficients are one matrix for all chunks, or one for each. A chunk's sums have their own
    storage, so the result does not depend on which thread took it.
    """

    cdef Worker prototype  # Each thread copies this, and adds its own scratch space.
    cdef Nesting nesting
    cdef tuple owned  # This keeps alive whatever the prototype points into.
    cdef Array chunks, coefficients, gradients, information, scores, products  # [chunk]
    cdef Py_ssize_t next_chunk
    cdef cython.pymutex lock
    cdef volatile int stopping

    def __init__(
        self, ClusteredRows rows, QuadratureScheme scheme, coefficients, chunks, values, errors,
        statuses, modes,
    ):
        batch, results = &self.prototype.batch, &self.prototype.results
        self.owned = rows, scheme, coefficients, chunks, values, errors, statuses, modes
        self.chunks, self.coefficients = array_of(chunks), array_of(coefficients)
        self.prototype.settings = scheme.settings
        batch.model, batch.q, batch.interrupts.stop = rows.model, scheme.settings.q, &self.stopping
        results.values, results.errors = doubles_of(values), doubles_of(errors)
        results.statuses, results.modes = <int8_t*>array_of(statuses).data, doubles_of(modes)

    def use_seeds(self, const uint64_t[::1] seeds):
        """Give each cluster scramblings of its own."""
        self.owned += (seeds,)
        self.prototype.batch.seeds = &seeds[0]

    def nest(self, const int64_t[::1] offsets, int outer):
        """Integrate the last `outer` effects once for each run of clusters. This needs `modes`.

        The chunks, values and scores are then of those runs.
        """
        nesting = &self.nesting
        self.owned += (offsets,)
        nesting.offsets, nesting.members.outer = &offsets[0], outer
        nesting.members.inner = self.prototype.batch.q - outer
        for c in range(offsets.shape[0] - 1):
            nesting.most_members = max(nesting.most_members, offsets[c + 1] - offsets[c])

    def request_posterior(self, means, covariances):
        """Ask for the posterior mean and covariance of u in each cluster. This needs `modes`."""
        results = &self.prototype.results
        self.owned += means, covariances
        results.means, results.covariances = doubles_of(means), doubles_of(covariances)

    def request_expectations(
        self, const int64_t[::1] query_offsets, const int64_t[::1] row_offsets, expectations
    ):
        """Ask for each query's expectation, given each cluster's first query and its first row."""
        queries = &self.prototype.queries
        self.owned += query_offsets, row_offsets, expectations
        queries.query_offsets, queries.row_offsets = &query_offsets[0], &row_offsets[0]
        queries.expectations = doubles_of(expectations)

    def request_derivatives(
        self, wanted, cluster_weights, gradients, information, scores, bint sparse
    ):
        """Ask for each chunk's weighted derivatives, and optionally each cluster's own score.

        `sparse` says that most design columns are zero in any one cluster.
        """
        out, table = &self.prototype.derivatives, array_of(wanted)
        self.owned += wanted, cluster_weights, gradients, information, scores
        self.gradients = array_of(gradients)
        self.information = array_of(information if table.rows else None)
        self.prototype.batch.cluster_weights = doubles_of(cluster_weights)
        out.wanted, out.count, out.scores = <Coefficient*>table.data, table.rows, doubles_of(scores)
        settings = &self.prototype.settings
        follows = settings.method == ADAPTIVE or centres_on_moments(settings)
        out.adaptive = follows and out.count and self.nesting.offsets == NULL
        self.prototype.active.in_use = sparse and self.information.rows and scores is None

    def request_working_model(
        self, effect_columns, cluster_weights, scores, products, effect_scores, effect_products
    ):
        """Ask for the working linear model at the given `modes`, in place of the integrals."""
        out = &self.prototype.working_model
        self.owned += effect_columns, cluster_weights, scores, products
        self.owned += effect_scores, effect_products
        self.scores, self.products = array_of(scores), array_of(products)
        self.prototype.batch.cluster_weights = doubles_of(cluster_weights)
        out.effect_columns, out.effect_count = doubles_of(effect_columns), len(effect_columns)
        out.effect_scores, out.clusters = doubles_of(effect_scores), effect_scores.shape[1]
        out.effect_products = doubles_of(effect_products)

    cdef void take_chunks(self, Worker* worker, Nesting* nesting) noexcept nogil:
        while not self.stopping:
            with self.lock:
                n = self.next_chunk
                self.next_chunk += 1
            if n >= self.chunks.rows:
                return
            chunk = <const Chunk*>self.chunks.data + n
            worker.batch.coefficients = row_of(self.coefficients, n * (self.coefficients.rows > 1))
            worker.batch.result_shift, worker.queries.shift = chunk.result_shift, chunk.query_shift
            worker.derivatives.gradient = row_of(self.gradients, n)
            worker.derivatives.information = row_of(self.information, n)
            worker.working_model.scores = row_of(self.scores, n)
            worker.working_model.products = row_of(self.products, n)
            if nesting.offsets != NULL:
                integrate_outer_chunk(nesting, worker, chunk.first_cluster, chunk.end_cluster)
            else:
                integrate_chunk(worker, chunk.first_cluster, chunk.end_cluster)

    def run(self, bint interruptible):
        """Take chunks until none is left, without the GIL."""
        cdef Arena arena = Arena(NULL, 0)
        cdef Worker worker = self.prototype
        cdef Nesting nesting = self.nesting
        worker.batch.interrupts.handles_signals = interruptible
        reserve_thread(&worker, &nesting, &arena)
        allocate(&arena)
        with nogil:
            reserve_thread(&worker, &nesting, &arena)
            self.take_chunks(&worker, &nesting)
            free(arena.memory)
        reraise(worker.batch.interrupts.exception_set)

    def stop(self):
        self.stopping = True


cdef void reserve_thread(Worker* worker, Nesting* nesting, Arena* arena) noexcept nogil:
    reserve_worker(worker, arena)
    if nesting.offsets != NULL:
        reserve_nesting(nesting, worker, arena)


cdef int reraise(bint pending) except -1:
    """Let out the exception that a signal handler has left set."""
    return -1 if pending else 0
