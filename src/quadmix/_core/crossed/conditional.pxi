# This is the driver of the layer. It integrates each cluster given each draw of the coordinates.

# This holds where the results go, each with a last axis of draws. What is not wanted is NULL.
cdef struct DrawResults:
    const int64_t* owners  # [cluster] is the row of `values` and `scores` that it adds to.
    double* values
    double* scores  # [owner][wanted]
    double* gradient  # [coordinate]
    double* moments  # [cluster][u, and then the products of two of its entries]
    double* effects  # [cluster][q] holds uniform numbers, and then the nodes that they pick.
    double* expectations  # [query]


# A query's rows may also have a normal effect of their own, for levels that the data lack.
cdef struct DrawQueries:
    RowEffects effects
    const int64_t* offsets  # [cluster]
    const int64_t* row_offsets  # [query]
    const double* own_slopes  # [row]
    const double* rules  # These are as in Sites.


cdef struct DrawWorker:
    Batch batch
    DrawTile tile
    RowEffects effects
    const double* v  # [coordinate][draw]
    const double* whitened  # [cluster][q] holds t.
    const ClusterRule* rules
    const int8_t* choices  # [cluster] numbers its rule; below 0 it is left out.
    int most_nodes
    SobolPoints points
    DrawResults results
    DrawScores scores
    DrawQueries queries
    Controls controls
    vec* shares  # [node][register]
    vec* values
    vec* divisors


cdef void reserve_batch(Batch* batch, Arena* arena) noexcept nogil:
    """Its rows get no slopes from the coefficients, of which only those on 1 matter."""
    cdef Rows measured
    batch.q = 1
    batch.rows = <Rows*>reserve(arena, batch.model.loaded_count * sizeof(Rows))
    for b in range(batch.model.loaded_count):
        rows = &measured if arena.memory == NULL else &batch.rows[b]
        reserve_rows(rows, &batch.model.blocks[b], arena, 1)


cdef void reserve_draw_worker(DrawWorker* worker, Arena* arena) noexcept nogil:
    cdef DrawTile* tile = &worker.tile
    cdef int q = tile.crossing.q
    cdef size_t size = <size_t>worker.most_nodes * DRAW_REGISTERS * sizeof(vec)
    reserve_batch(&worker.batch, arena)
    reserve_slice(&tile.eta, arena)
    reserve_draw_scores(&worker.scores, q + tile.crossing.others, arena)
    tile.eta.row_step = 1
    tile.centres = <vec*>reserve(arena, q * DRAW_REGISTERS * sizeof(vec))
    tile.offsets = reserve_doubles(arena, worker.most_nodes * q)
    tile.log_weights = reserve_doubles(arena, worker.most_nodes)
    worker.shares, worker.values = <vec*>reserve(arena, size), <vec*>reserve(arena, size)
    worker.divisors = <vec*>reserve(arena, size)


cdef inline vec node_effect(const DrawTile* tile, int node, int k, int register) noexcept nogil:
    return tile.centres[k * DRAW_REGISTERS + register] + tile.offsets[node * tile.crossing.q + k]


cdef void sum_nodes(DrawWorker* worker, double* out, double constant) noexcept nogil:
    """Add the log integral to `out`, and leave each node's share of it."""
    cdef DrawTile* tile = &worker.tile
    cdef bint has_divisors = worker.batch.model.traits & HAS_DIVISOR
    cdef int registers = tile.registers
    cdef vec total, u, largest, share
    for n in range(tile.nodes):
        for j in range(registers):
            total = splat(tile.log_weights[n])
            for k in range(tile.crossing.q):
                u = node_effect(tile, n, k, j)
                total -= 0.5 * u * u
            worker.shares[n * registers + j], worker.divisors[n * registers + j] = total, splat(1.0)
    add_log_densities(
        tile, &worker.effects, worker.batch.rows, NULL, 0.0, worker.shares, worker.divisors
    )
    for j in range(registers):
        largest, total = worker.shares[j], splat(0.0)
        for n in range(1, tile.nodes):
            largest = at_least(worker.shares[n * registers + j], largest)
        for n in range(tile.nodes):
            share = at_least(worker.shares[n * registers + j] - largest, splat(-201.0))
            share = keep(~less(share, splat(-200.0)), exp_in_range(share).value)
            if has_divisors:
                share /= worker.divisors[n * registers + j]
            worker.shares[n * registers + j] = share
            total += share
        store(out + j * LANES, load(out + j * LANES) + largest + vlog(total) + constant)
        total = reciprocal(total)
        for n in range(tile.nodes):
            worker.shares[n * registers + j] *= total


cdef void write_moments(const DrawWorker* worker, double* out) noexcept nogil:
    cdef const DrawTile* tile = &worker.tile
    cdef int q = tile.crossing.q
    cdef vec term
    for j in range(tile.registers):
        for n in range(tile.nodes):
            for k in range(q):
                term = worker.shares[n * tile.registers + j] * node_effect(tile, n, k, j)
                at = out + k * tile.draws + j * LANES
                store(at, load(at) + term)
                for other in range(q):
                    at = out + (q + k * q + other) * tile.draws + j * LANES
                    store(at, load(at) + term * node_effect(tile, n, other, j))


cdef void pick_nodes(const DrawWorker* worker, double* out) noexcept nogil:
    """Replace the uniform numbers by the nodes at which the shares first add up to them."""
    cdef const DrawTile* tile = &worker.tile
    cdef vec left
    cdef bits waiting
    for j in range(tile.registers):
        left = load(out + j * LANES)
        for n in range(tile.nodes):
            waiting = ~less(left, splat(0.0))
            for k in range(tile.crossing.q):
                at = out + k * tile.draws + j * LANES
                store(at, choose(waiting, node_effect(tile, n, k, j), load(at)))
            left -= worker.shares[n * tile.registers + j]


cdef void add_expectation(DrawWorker* worker, Py_ssize_t query, double* out) noexcept nogil:
    cdef DrawTile* tile = &worker.tile
    cdef const DrawQueries* queries = &worker.queries
    cdef Rows* rows = &worker.batch.rows[1]
    cdef double own_slope = 0.0
    cdef vec total, likelihood
    for row in range(queries.row_offsets[query], queries.row_offsets[query + 1]):
        own_slope = larger(own_slope, queries.own_slopes[row])
    rows.begin = queries.row_offsets[query] - rows.origin
    rows.end = queries.row_offsets[query + 1] - rows.origin
    cdef int order = order_for(own_slope + 0.1) if own_slope else 1
    nodes = queries.rules + order // 2 * 2 * MAX_SITE_NODES
    constant = sum_of(rows.constant + rows.begin, rows.end - rows.begin)
    for own in range(order):
        for cell in range(tile.nodes * tile.registers):
            worker.values[cell] = splat(constant + nodes[MAX_SITE_NODES + own])
            worker.divisors[cell] = splat(1.0)
        add_log_densities(
            tile, &queries.effects, rows, queries.own_slopes, nodes[own], worker.values,
            worker.divisors,
        )
        for j in range(tile.registers):
            total = load(out + j * LANES)
            for n in range(tile.nodes):
                cell = n * tile.registers + j
                likelihood = vexp(worker.values[cell]) / worker.divisors[cell]
                total += weighted(likelihood, worker.shares[cell])
            store(out + j * LANES, total)


cdef void centre_tile(
    DrawWorker* worker, Py_ssize_t cluster, Py_ssize_t draw, int count
) noexcept nogil:
    cdef DrawTile* tile = &worker.tile
    tile.v, tile.registers = worker.v + draw, min(tile.draws - draw, <Py_ssize_t>count) // LANES
    for j in range(tile.registers):
        conditional_mean(
            tile.crossing, tile.law, cluster, worker.whitened, tile.v + j * LANES, tile.draws,
            tile.centres + j, DRAW_REGISTERS,
        )
    if worker.results.scores != NULL:
        owned = worker.results.owners[cluster] * worker.scores.count
        worker.scores.scores = worker.results.scores + owned * tile.draws + draw


cdef void integrate_given_draws(DrawWorker* worker, Py_ssize_t cluster) noexcept nogil:
    cdef DrawTile* tile = &worker.tile
    cdef const DrawResults* out = &worker.results
    cdef const ClusterRule* rule = &worker.rules[worker.choices[cluster]]
    cdef SobolPoints points = worker.points
    cdef int q = tile.crossing.q, step = DRAW_REGISTERS * LANES
    cdef Py_ssize_t draw = 0, draws = tile.draws
    select_cluster(&worker.batch, cluster)
    constant = constant_of(&worker.batch) + log_determinant(tile.law.scales + cluster * q * q, q)
    if rule.nodes == NULL:
        step = min(step, <int>SOBOL_DRAWS)
    while draw < draws:
        if draw == 0 or rule.nodes == NULL:
            points.seed = mixed(mixed(worker.points.seed + cluster) + draw // SOBOL_DRAWS)
            place_rule(tile, rule, &points, cluster)
        centre_tile(worker, cluster, draw, step)
        sum_nodes(worker, out.values + out.owners[cluster] * draws + draw, constant)
        if out.gradient != NULL:
            add_cluster_scores(
                &worker.scores, tile, &worker.effects, worker.batch.rows, worker.shares,
                out.gradient + draw,
            )
        if out.moments != NULL:
            write_moments(worker, out.moments + cluster * q * (1 + q) * draws + draw)
        if out.effects != NULL:
            pick_nodes(worker, out.effects + cluster * q * draws + draw)
        if out.expectations != NULL:
            offsets = worker.queries.offsets
            for query in range(offsets[cluster], offsets[cluster + 1]):
                add_expectation(worker, query, out.expectations + query * draws + draw)
        draw += step


cdef void integrate_conditionally(
    DrawWorker* worker, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    while first < end:
        if worker.choices[first] < 0:
            first += 1
            continue
        choose_batch(&worker.batch, first, end, BATCH_ROWS)
        load_batch(&worker.batch)
        for cluster in range(first, first + worker.batch.count):
            if worker.choices[cluster] >= 0:
                integrate_given_draws(worker, cluster)
        first += worker.batch.count


cdef void control_scores(DrawWorker* worker, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef Controls controls = worker.controls
    cdef Py_ssize_t draw
    for cluster in range(first, end):
        for draw from 0 <= draw < worker.tile.draws by DRAW_REGISTERS * LANES:
            centre_tile(worker, cluster, draw, DRAW_REGISTERS * LANES)
            controls.steps = worker.controls.steps + draw
            add_control_variates(
                &worker.scores, &worker.tile, &controls, worker.batch.model.blocks, cluster
            )
