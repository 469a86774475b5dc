# A batch of integrals whose integrand the caller evaluates.
#
# In each round propose() lists nodes for as many integrals as fit, the caller evaluates them all
# at once, and absorb() walks the same tiles again to drive the step functions. A grid may span
# rounds, but only one at a time does, so one set of sums serves the whole batch.

cdef enum Phase:
    CLIMB
    LOOK
    SCAN
    CLIMB_RIVAL
    INTEGRATE
    REPORT  # the final grid once more, for the caller to take posterior moments
    FINISHED


cpdef enum FinalGrid:  # which grid, if any, is listed once an integral is known
    NO_GRID
    FINEST_GRID
    COARSER_GRID


cpdef enum IntegrandKind:  # where the integrand comes from
    FAMILIES  # the built-in families, at the outer level of a nested model
    SMOOTH_FACTORS  # a user's factors, said to have no spike, kink or jump
    ANY_FACTORS  # a user's factors, which are scanned for those


cdef struct Integral:
    Phase phase
    int rescalings
    Probe probe
    Rule rule


cdef struct Round:  # the caller's arrays, with one entry or row for each node
    double* nodes
    int64_t* owners
    const double* log_factors
    double* log_weights
    Py_ssize_t size


cdef class IntegralBatch:
    """`query_slope` bounds the slope on u of any predictor that the final grid must resolve, and
    `width` is that of the stencils at a fixed order. The caller adds about `offset` to u, and
    loses digits by it.
    """

    cdef QuadratureScheme scheme
    cdef const Settings* settings
    cdef Arena arena
    cdef Py_ssize_t count, unfinished
    cdef Py_ssize_t cursor, next_tile  # where the next round starts
    cdef FinalGrid report
    cdef bint concave
    cdef double query_slope, offset
    cdef IntegrandKind source
    cdef bint cautious  # whether the automatic rule must allow for a narrow second peak
    cdef double width, mode_tolerance  # of stencils and searches, in standard deviations
    cdef Integral* integrals
    cdef Search* searches  # for each integral its peak, then a rival
    cdef Tile tile
    cdef Tilt no_tilt
    cdef Sums sums
    cdef PointList points
    cdef double* axes

    def __init__(
        self, QuadratureScheme scheme, Py_ssize_t count, *, FinalGrid final_grid,
        IntegrandKind kind, bint log_concave, double query_slope, double difference_step,
        double centre_size,
    ):
        cdef Py_ssize_t n
        self.scheme, self.settings, self.report = scheme, &scheme.settings, final_grid
        self.concave, self.query_slope = log_concave, query_slope
        self.offset, self.source = centre_size, kind
        self.cautious = kind != FAMILIES and self.settings.method == AUTOMATIC
        self.count = self.unfinished = count
        # A fixed rule is defined by the mode and the curvature; the trapezoid needs them roughly.
        self.width, self.mode_tolerance = difference_step, larger(
            self.settings.mode_tolerance, 1e-6
        )
        if self.settings.method == AUTOMATIC:
            self.width, self.mode_tolerance = 0.05, 0.2
        self.lay_out()
        allocate(&self.arena)
        self.lay_out()
        for n in range(count):
            self.integrals[n].phase, self.integrals[n].rescalings = CLIMB, 0
            self.integrals[n].probe.gentle, self.integrals[n].probe.roughness = False, 0.0
            self.integrals[n].probe.surprised = False
            begin_search(&self.searches[2 * n], NULL, self.settings.q)
            if self.settings.method > ADAPTIVE:
                self.begin_integration(&self.integrals[n], &self.searches[2 * n])

    def __dealloc__(self):
        free(self.arena.memory)

    cdef void lay_out(self) noexcept:
        cdef int q = self.settings.q
        self.integrals = <Integral*>carve(&self.arena, self.count * sizeof(Integral))
        self.searches = carve_searches(&self.arena, 2 * self.count, q)
        lay_out_tile(&self.tile, &self.arena, q)
        lay_out_points(&self.points, &self.arena, q)
        lay_out_sums(&self.sums, &self.arena, q)
        self.axes = carve_axes(&self.arena, q)

    cdef void begin_integration(self, Integral* integral, const Search* peak) noexcept nogil:
        cdef int q = self.settings.q, k, j
        cdef double rounding = 4.0 * EPSILON * (inner_product(peak.mode, peak.mode, q) + 4.0)
        cdef double variance, slope = self.query_slope
        cdef Spreads spreads
        if peak.value > -INFINITY:
            rounding += 4.0 * EPSILON * fabs(peak.value)
        if self.cautious and integral.probe.surprised and q == 1:
            # A grid coarser than the scan could step over what that saw.
            slope = larger(slope, <double>TILE_NODES / (2.0 * integral.probe.radius))
        integral.phase = INTEGRATE
        spreads.known = spreads.steep = False
        for k in range(q):
            # The ladder needs a smooth integrand, which a user's is taken to be only if gentle.
            spreads.own[k] = 0.85 if integral.probe.gentle else INFINITY
            if self.concave:
                spreads.own[k] = 0.1 + 2.0 * integral.probe.roughness
            variance = 0.0
            for j in range(k + 1):
                variance += peak.scale[j * q + k] * peak.scale[j * q + k]
            spreads.demands[k] = slope * sqrt(variance)
            rounding += 0.5 * EPSILON * (fabs(peak.mode[k]) + self.offset) / peak.scale[k * q + k]
        begin_rule(&integral.rule, self.settings, peak, &integral.probe, &spreads, rounding)

    cdef Detail build_grid(self, Py_ssize_t n, Grid* grid) noexcept nogil:
        cdef Integral* integral = &self.integrals[n]
        cdef Search* search = &self.searches[2 * n + (integral.phase == CLIMB_RIVAL)]
        if integral.phase >= INTEGRATE:
            return rule_grid(&integral.rule, self.settings, search, self.axes, grid)
        if integral.phase == LOOK:
            probe_grid(&integral.probe, search, &self.points, grid, self.settings.q)
        elif integral.phase == SCAN:
            scan_grid(&integral.probe, search, &self.points, grid, self.settings.q)
        else:
            stencil_grid(
                search, stencil_width(search, self.width), &self.points, grid, self.settings.q
            )
        return VALUES

    cdef bint climb(self, Integral* integral, Search* search) noexcept nogil:
        cdef Evaluation evaluation
        cdef int q = self.settings.q
        cdef double width = stencil_width(search, self.width)
        cdef double ratio = read_stencil(search, width, self.sums.slabs, &evaluation, q)
        advance_search(search, &evaluation, self.mode_tolerance, q)
        # The curvature came from a stencil of the wrong size, so measure it again.
        if search.progress == FOUND and ratio > 3.0 and integral.rescalings < 30:
            integral.rescalings += 1
            search.progress, search.value = CLIMBING, -INFINITY
            copy(search.trial, search.mode, q)
        if inner_product(search.mode, search.mode, q) > 1e30:  # the integral diverges
            search.progress = STALLED
        return search.progress != CLIMBING

    cdef void end_look(self, Integral* integral, Search* peak) noexcept nogil:
        if integral.probe.shape == RISING:
            integral.phase = CLIMB_RIVAL
            begin_search(peak + 1, integral.probe.rival, self.settings.q)
            if self.cautious:  # a stencil of the prior's scale would straddle a spike
                set_diagonal(peak[1].scale, 0.1, self.settings.q)
        else:
            self.begin_integration(integral, peak)

    cdef void advance(self, Py_ssize_t n, const Grid* grid) noexcept nogil:
        cdef Integral* integral = &self.integrals[n]
        cdef Search* peak = &self.searches[2 * n]
        cdef int q = self.settings.q
        if integral.phase == CLIMB:
            if not self.climb(integral, peak):
                return
            if self.concave and self.settings.method == ADAPTIVE:
                self.begin_integration(integral, peak)
            else:
                integral.phase = LOOK
                begin_probe(&integral.probe, peak, self.concave, q)
        elif integral.phase == LOOK:
            if not advance_probe(&integral.probe, grid, &self.points, self.sums.slabs):
                return
            if self.cautious and self.source == ANY_FACTORS:
                integral.phase, integral.probe.direction = SCAN, 0
            else:
                self.end_look(integral, peak)
        elif integral.phase == SCAN:
            if advance_scan(&integral.probe, grid, &self.points, self.sums.slabs):
                self.end_look(integral, peak)
        elif integral.phase == CLIMB_RIVAL:
            if self.climb(integral, peak + 1):
                choose_peak(peak, peak + 1, self.settings.method == AUTOMATIC, q)
                self.begin_integration(integral, peak)
        elif integral.phase == REPORT:
            integral.phase = FINISHED
        elif advance_rule(&integral.rule, self.settings, grid, &self.sums):
            integral.phase = FINISHED if self.report == NO_GRID else REPORT
            if self.report == COARSER_GRID:
                coarsen(&integral.rule, q)
        self.unfinished -= integral.phase == FINISHED

    cdef void list_tile(
        self, Py_ssize_t n, const Grid* grid, Round* out, Py_ssize_t at
    ) noexcept nogil:
        cdef const Tile* tile = &self.tile
        cdef int q = grid.q, line, node, k
        cdef const Integral* integral = &self.integrals[n]
        cdef double base, log_integral = integral.rule.value if integral.phase == REPORT else NAN
        cdef const double* values
        for line in range(tile.lines):
            for k in range(q):
                base = grid.centre[k] + tile.across[line * q + k]
                for node in range(tile.nodes):
                    out.nodes[(at + node) * q + k] = (
                        base + tile.along[k * LINE_NODES + node] if k < tile.moving else base
                    )
            for node in range(tile.nodes):
                out.owners[at + node] = n
            if self.report != NO_GRID:
                values = <const double*>(tile.values + line * tile.registers)
                for node in range(tile.nodes):
                    out.log_weights[at + node] = values[node] - log_integral
            at += tile.nodes

    cdef void take_tile(self, const Grid* grid, Round* given, Py_ssize_t at) noexcept nogil:
        cdef Tile* tile = &self.tile
        cdef double* values
        cdef int line, node
        for line in range(tile.lines):
            values = <double*>(tile.values + line * tile.registers)
            for node in range(tile.nodes):
                values[node] += given.log_factors[at + node]
            at += tile.nodes
        add_tile(&self.sums, grid, tile)

    cdef void visit_scan(
        self, Py_ssize_t n, Round* nodes, Py_ssize_t at, bint absorbing
    ) noexcept nogil:
        """List or take a whole scan of one effect. It has most of the nodes, and needs no tiles."""
        cdef const double* u = self.points.offsets
        cdef double* values = self.sums.slabs
        cdef int64_t* owners
        cdef int i
        if absorbing:
            for i in range(TILE_NODES):
                values[i] = nodes.log_factors[at + i] - 0.5 * u[i] * u[i]
            return
        copy(nodes.nodes + at, u, TILE_NODES)
        owners = nodes.owners + at
        for i in range(TILE_NODES):
            owners[i] = n
        if self.report != NO_GRID:
            fill(nodes.log_weights + at, NAN, TILE_NODES)

    cdef bint needs_own_round(self, Py_ssize_t n, const Grid* grid, Py_ssize_t room) noexcept nogil:
        """Whether a reported grid, which might not fit in `room`, must wait for the next round.

        The caller merges moments round by round, so their last digits depend on where a grid is
        cut. For a user's factors that place must not depend on the other integrals.
        """
        return (
            self.source != FAMILIES and self.integrals[n].phase == REPORT
            and grid.tiles * TILE_NODES > room
        )

    cdef Py_ssize_t walk(self, Round* nodes, bint absorbing) noexcept nogil:
        """Visit the tiles of one round, at most once around the batch, and count their nodes."""
        cdef Py_ssize_t n = self.cursor, index = self.next_tile, at = 0, _
        cdef Grid grid
        cdef Detail detail
        for _ in range(self.count):
            if self.integrals[n].phase != FINISHED:
                detail = self.build_grid(n, &grid)
                if at and self.needs_own_round(n, &grid, nodes.size - at):
                    break
                if absorbing and index == 0:
                    begin_sums(&self.sums, &grid, detail)
                if self.integrals[n].phase == SCAN and grid.q == 1:
                    if at + TILE_NODES <= nodes.size:
                        self.visit_scan(n, nodes, at, absorbing)
                        at, index = at + TILE_NODES, grid.tiles
                while index < grid.tiles and at + TILE_NODES <= nodes.size:
                    fill_tile(&grid, index, &self.no_tilt, &self.tile)
                    if absorbing:
                        self.take_tile(&grid, nodes, at)
                    else:
                        self.list_tile(n, &grid, nodes, at)
                    at += self.tile.lines * self.tile.nodes
                    index += 1
                if index < grid.tiles:
                    break
                if absorbing:
                    self.advance(n, &grid)
                index = 0
            n = n + 1 if n + 1 < self.count else 0
        if absorbing:
            self.cursor, self.next_tile = n, index
        return at

    def list_nodes(self, double[:, ::1] nodes, int64_t[::1] owners, double[::1] log_weights):
        """List nodes and whose they are, in room for at least 512. Return how many; 0 at the end.

        A node of a reported grid has a log weight, which plus the log integrand there is the log
        of its posterior mass. Other nodes have NaN.
        """
        cdef Round out = Round(&nodes[0, 0], &owners[0], NULL, &log_weights[0], owners.shape[0])
        cdef Py_ssize_t count
        with nogil:
            count = self.walk(&out, False) if self.unfinished else 0
        return count

    def take_values(self, const double[::1] log_factors, Py_ssize_t capacity):
        """Take the values at the nodes just proposed in `room`."""
        cdef Round given = Round(NULL, NULL, &log_factors[0], NULL, capacity)
        with nogil:
            self.walk(&given, True)

    def write_results(
        self, double[::1] values, double[::1] errors, int8_t[::1] statuses, double[:, ::1] modes,
        double[:, :, ::1] scales,
    ):
        """`scales` is zero, and gets upper triangles."""
        cdef Py_ssize_t n
        cdef int q = self.settings.q, k
        for n in range(self.count):
            values[n], errors[n] = self.integrals[n].rule.value, self.integrals[n].rule.error
            statuses[n] = self.integrals[n].rule.status
            copy(&modes[n, 0], self.searches[2 * n].mode, q)
            for k in range(q):
                copy(&scales[n, k, k], self.searches[2 * n].scale + k * (q + 1), q - k)
