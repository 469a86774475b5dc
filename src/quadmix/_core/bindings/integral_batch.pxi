# This drives the rules for a batch of integrals whose integrand is evaluated in Python.
#
# In each round list_nodes() lists nodes for as many integrals as fit, the caller evaluates them all
# at once, and take_values() visits the same tiles again to advance the step functions. A grid may
# span rounds, but only one at a time does, so one set of sums serves the whole batch.

# An integral goes through these phases in order, and may skip some.
cdef enum Phase:
    FIND_MODE
    CHECK_SHAPE
    SCAN
    FIND_SECOND_MODE
    PILOT
    INTEGRATE
    LIST_FINAL_GRID  # The caller sees the final grid once more, to take posterior moments.
    FINISHED

# This says which grid, if any, is listed once an integral is known.
cpdef enum FinalGrid:
    NO_GRID
    FINEST_GRID
    COARSER_GRID

cpdef enum IntegrandKind:
    FAMILIES  # It comes from the built-in families, at the outer level of a nested model.
    SMOOTH_FACTORS  # It is a user's, and is said to have no spike, kink or jump.
    ANY_FACTORS  # It is a user's, and is scanned for those.


# This is the state of one integral.
cdef struct Integral:
    Phase phase
    int rescalings  # The curvature has been measured again this often, with a better step.
    int pilots  # This many pilot samples have been drawn.
    ModeSearch* search
    ModeSearch* second
    ShapeCheck check
    Rule rule


# These are the caller's arrays for one round, with an entry or a row for each node.
cdef struct Round:
    double* nodes
    int64_t* owners
    double* log_weights
    const double* log_factors  # This is NULL while the nodes are being listed.
    Py_ssize_t capacity


cdef class IntegralBatch:
    """This is a batch of `count` integrals over u, which advance together.

    `query_slope` bounds the slope on u of any predictor that the final grid must resolve.
    `difference_step`, in SDs, is for the finite differences at a fixed order. The caller adds about
    `centre_size` to u, and loses digits by it. Any Sobol points are scrambled by seeds that count
    up from `first_seed`, or if that is 0, alike for all the integrals.
    """

    cdef QuadratureScheme scheme
    cdef const Settings* settings
    cdef FinalGrid final_grid
    cdef IntegrandKind kind
    cdef bint log_concave
    cdef bint cautious  # The automatic rule must allow for a narrow second mode.
    cdef double query_slope, centre_size, difference_step, mode_tolerance
    cdef uint64_t first_seed
    cdef Py_ssize_t count, unfinished
    cdef Py_ssize_t next_integral, next_tile  # The next round starts here.
    cdef Arena arena
    cdef Integral* integrals
    cdef Tile tile
    cdef LinearTerm no_linear_term
    cdef GridSums sums
    cdef PointList points
    cdef double* axes

    def __init__(
        self, QuadratureScheme scheme, Py_ssize_t count, *, FinalGrid final_grid,
        IntegrandKind kind, bint log_concave, double query_slope, double difference_step,
        double centre_size, uint64_t first_seed,
    ):
        self.scheme, self.settings, self.final_grid = scheme, &scheme.settings, final_grid
        self.kind, self.log_concave, self.first_seed = kind, log_concave, first_seed
        self.query_slope, self.centre_size = query_slope, centre_size
        self.cautious = kind != FAMILIES and self.settings.method == AUTOMATIC
        self.count = self.unfinished = count
        # The mode and the curvature define a fixed rule. The automatic one needs them only roughly.
        self.difference_step = difference_step
        self.mode_tolerance = larger(self.settings.mode_tolerance, 1e-6)
        if self.settings.method == AUTOMATIC:
            self.difference_step, self.mode_tolerance = 0.05, 0.2
        self.reserve_scratch()
        allocate(&self.arena)
        searches = self.reserve_scratch()
        for n in range(count):
            integral = &self.integrals[n]
            integral.phase, integral.rescalings, integral.pilots = FIND_MODE, 0, 0
            integral.search, integral.second = &searches[2 * n], &searches[2 * n + 1]
            integral.check.near_normal = integral.check.irregular = False
            integral.check.roughness = 0.0
            begin_search(integral.search, NULL, self.settings.q)
            if self.settings.method > ADAPTIVE:
                self.begin_integration(integral)

    def __dealloc__(self):
        free(self.arena.memory)

    cdef ModeSearch* reserve_scratch(self) noexcept:
        """Return two searches for each integral."""
        arena, q = &self.arena, self.settings.q
        self.integrals = <Integral*>reserve(arena, self.count * sizeof(Integral))
        searches = reserve_searches(arena, 2 * self.count, q)
        reserve_tile(&self.tile, arena, q)
        reserve_points(&self.points, arena, q)
        reserve_sums(&self.sums, arena, q)
        self.axes = reserve_axes(arena, q)
        return searches

    cdef uint64_t seed(self, const Integral* integral) noexcept nogil:
        return self.first_seed + (integral - self.integrals) if self.first_seed else 0

    cdef void begin_integration(self, Integral* integral) noexcept nogil:
        search, check, q = integral.search, &integral.check, self.settings.q
        cdef double rounding = 4.0 * EPSILON * (squared_norm(search.mode, q) + 4.0)
        cdef double slope = self.query_slope
        cdef AxisSlopes slopes
        if integral.phase != PILOT and pilot_blocks(self.settings):
            integral.phase = PILOT
            return
        if search.value > -INFINITY:
            rounding += 4.0 * EPSILON * fabs(search.value)
        if self.cautious and check.irregular and q == 1:
            # A grid coarser than the scan could step over what the scan saw.
            slope = larger(slope, <double>TILE_NODES / (2.0 * check.radius))
        integral.phase = INTEGRATE
        slopes.known = slopes.steep_edge = False
        for k in range(q):
            # Gauss-Hermite needs a smooth integrand. A user's counts as one only if nearly normal.
            slopes.rows[k] = 0.85 if check.near_normal else INFINITY
            if self.kind == FAMILIES:
                slopes.rows[k] = 0.1 + 2.0 * check.roughness
            variance = 0.0
            for j in range(k + 1):
                variance += search.scale[j * q + k] * search.scale[j * q + k]
            slopes.queries[k] = slope * sqrt(variance)
            size = fabs(search.mode[k]) + self.centre_size
            rounding += 0.5 * EPSILON * size / search.scale[k * q + k]
        seed = self.seed(integral)
        begin_rule(&integral.rule, self.settings, search, check, &slopes, rounding, seed)

    cdef Detail build_grid(self, const Integral* integral, Grid* grid) noexcept nogil:
        search = integral.second if integral.phase == FIND_SECOND_MODE else integral.search
        if integral.phase >= INTEGRATE:
            return rule_grid(&integral.rule, self.settings, search, self.axes, grid)
        if integral.phase == PILOT:
            set_pilot_grid(grid, self.settings, search, self.seed(integral), integral.pilots)
            return COVARIANCE
        if integral.phase == CHECK_SHAPE:
            check_grid(&integral.check, search, &self.points, grid, self.settings.q)
        elif integral.phase == SCAN:
            scan_grid(&integral.check, search, &self.points, grid, self.settings.q)
        else:
            step = difference_step_for(search, self.difference_step)
            difference_grid(search, step, &self.points, grid, self.settings.q)
        return POINT_VALUES

    cdef bint newton_step(self, Integral* integral, ModeSearch* search) noexcept nogil:
        """Advance a search, and return whether it has ended."""
        cdef Quadratic quadratic
        q, step = self.settings.q, difference_step_for(search, self.difference_step)
        ratio = read_differences(search, step, self.sums.point_values, &quadratic, q)
        advance_search(search, &quadratic, self.mode_tolerance, q)
        # If the curvature came from steps of quite the wrong size, it is measured again.
        if search.state == FOUND and ratio > 3.0 and integral.rescalings < 30:
            integral.rescalings += 1
            search.state, search.value = SEARCHING, -INFINITY
            copy(search.trial, search.mode, q)
        if squared_norm(search.mode, q) > 1e30:  # The integral diverges.
            search.state = STALLED
        return search.state != SEARCHING

    cdef void end_check(self, Integral* integral) noexcept nogil:
        if self.kind == FAMILIES:
            trust_one_peak(&integral.check)
        if integral.check.shape == MULTIMODAL:
            integral.phase = FIND_SECOND_MODE
            begin_search(integral.second, integral.check.restart, self.settings.q)
            if self.cautious:  # Differences at the prior's scale would straddle a spike.
                set_diagonal(integral.second.scale, 0.1, self.settings.q)
        else:
            self.begin_integration(integral)

    cdef void advance(self, Integral* integral, const Grid* grid) noexcept nogil:
        """Use the values on a whole grid, and move to the next phase if this one is done."""
        method, q = self.settings.method, self.settings.q
        if integral.phase == FIND_MODE:
            if not self.newton_step(integral, integral.search):
                return
            if self.log_concave and method == ADAPTIVE:
                self.begin_integration(integral)
            else:
                integral.phase = CHECK_SHAPE
                begin_check(&integral.check, integral.search, self.log_concave, q)
                integral.check.measures_roughness = self.kind == FAMILIES
        elif integral.phase == CHECK_SHAPE:
            if not advance_check(&integral.check, grid, &self.points, self.sums.point_values):
                return
            if self.cautious and self.kind == ANY_FACTORS:
                integral.phase, integral.check.direction = SCAN, 0
            else:
                self.end_check(integral)
        elif integral.phase == SCAN:
            if advance_scan(&integral.check, grid, &self.points, self.sums.point_values):
                self.end_check(integral)
        elif integral.phase == FIND_SECOND_MODE:
            if self.newton_step(integral, integral.second):
                choose_mode(integral.search, integral.second, method == AUTOMATIC, q)
                self.begin_integration(integral)
        elif integral.phase == PILOT:
            integral.pilots += 1
            moved = follow_pilot(integral.search, grid, &self.sums)
            if not moved or integral.pilots == PILOT_ROUNDS:
                self.begin_integration(integral)
        elif integral.phase == LIST_FINAL_GRID:
            integral.phase = FINISHED
        elif advance_rule(&integral.rule, self.settings, grid, &self.sums):
            integral.phase = FINISHED if self.final_grid == NO_GRID else LIST_FINAL_GRID
            if self.final_grid == COARSER_GRID:
                coarsen(&integral.rule, self.settings)
        self.unfinished -= integral.phase == FINISHED

    cdef void list_tile(
        self, Py_ssize_t n, const Grid* grid, Round* out, Py_ssize_t at
    ) noexcept nogil:
        tile, integral, q = &self.tile, &self.integrals[n], grid.q
        cdef double log_integral = integral.rule.value if integral.phase == LIST_FINAL_GRID else NAN
        for line in range(tile.lines):
            for k in range(q):
                base = grid.centre[k] + tile.across[line * q + k]
                for node in range(tile.nodes):
                    out.nodes[(at + node) * q + k] = (
                        base + tile.along[k * LINE_NODES + node] if k < tile.varying else base
                    )
            for node in range(tile.nodes):
                out.owners[at + node] = n
            values = <const double*>(tile.values + line * tile.registers)
            for node in range(tile.nodes if self.final_grid != NO_GRID else 0):
                out.log_weights[at + node] = values[node] - log_integral
            at += tile.nodes

    cdef void take_tile(self, const Grid* grid, const double* log_factors) noexcept nogil:
        cdef Tile* tile = &self.tile
        for line in range(tile.lines):
            values = <double*>(tile.values + line * tile.registers)
            for node in range(tile.nodes):
                values[node] += log_factors[line * tile.nodes + node]
        add_tile(&self.sums, grid, tile)

    cdef void visit_scan(self, Py_ssize_t n, Round* arrays, Py_ssize_t at) noexcept nogil:
        """List or take a whole scan of one effect. It has most of the nodes, and needs no tiles."""
        u, values = self.points.offsets, self.sums.point_values
        if arrays.log_factors != NULL:
            for i in range(TILE_NODES):
                values[i] = arrays.log_factors[at + i] - 0.5 * u[i] * u[i]
            return
        copy(arrays.nodes + at, u, TILE_NODES)
        owners = arrays.owners + at
        for i in range(TILE_NODES):
            owners[i] = n
        if self.final_grid != NO_GRID:
            fill(arrays.log_weights + at, NAN, TILE_NODES)

    cdef Py_ssize_t visit_round(self, Round* arrays) noexcept nogil:
        """Visit the tiles of one round, at most once around the batch, and count their nodes."""
        cdef Py_ssize_t n = self.next_integral, index = self.next_tile, at = 0
        cdef bint taking = arrays.log_factors != NULL, own_round
        cdef Grid grid
        for _ in range(self.count):
            integral = &self.integrals[n]
            if integral.phase != FINISHED:
                detail = self.build_grid(integral, &grid)
                # The caller merges moments round by round, so their last digits depend on where a
                # final grid is cut. For a user's factors that must not depend on other integrals.
                own_round = self.kind != FAMILIES and integral.phase == LIST_FINAL_GRID
                if at and own_round and grid.tiles * TILE_NODES > arrays.capacity - at:
                    break
                if taking and index == 0:
                    begin_sums(&self.sums, &grid, detail)
                if integral.phase == SCAN and grid.q == 1 and at + TILE_NODES <= arrays.capacity:
                    self.visit_scan(n, arrays, at)
                    at, index = at + TILE_NODES, grid.tiles
                while index < grid.tiles and at + TILE_NODES <= arrays.capacity:
                    fill_tile(&grid, index, &self.no_linear_term, &self.tile)
                    if taking:
                        self.take_tile(&grid, arrays.log_factors + at)
                    else:
                        self.list_tile(n, &grid, arrays, at)
                    at += self.tile.lines * self.tile.nodes
                    index += 1
                if index < grid.tiles:
                    break
                if taking:
                    self.advance(integral, &grid)
                index = 0
            n = n + 1 if n + 1 < self.count else 0
        if taking:
            self.next_integral, self.next_tile = n, index
        return at

    def list_nodes(self, double[:, ::1] nodes, int64_t[::1] owners, double[::1] log_weights):
        """List nodes and the integrals that own them, and return their number, or 0 at the end.

        The capacity is the length of `owners`, and must be at least 512. A node of a final grid has
        a log weight, which plus the log integrand is its log posterior mass. Other nodes have NaN.
        """
        cdef Round out = Round(&nodes[0, 0], &owners[0], &log_weights[0], NULL, owners.shape[0])
        with nogil:
            count = self.visit_round(&out) if self.unfinished else 0
        return count

    def take_values(self, const double[::1] log_factors, Py_ssize_t capacity):
        """Take the values at the nodes that were just listed with this capacity."""
        cdef Round given = Round(NULL, NULL, NULL, &log_factors[0], capacity)
        with nogil:
            self.visit_round(&given)

    def write_results(
        self, double[::1] values, double[::1] errors, int8_t[::1] statuses, double[:, ::1] modes,
        double[:, :, ::1] scales,
    ):
        """Only the upper triangles of `scales` are written."""
        cdef int q = self.settings.q
        for n in range(self.count):
            rule, search = &self.integrals[n].rule, self.integrals[n].search
            values[n], errors[n], statuses[n] = rule.value, rule.error, rule.status
            copy(&modes[n, 0], search.mode, q)
            for k in range(q):
                copy(&scales[n, k, k], search.scale + k * (q + 1), q - k)
