# This class integrates crossed rows given draws. engine_baseline.pyi gives the shapes.

cdef enum:
    MAX_CLUSTER_RULES = 32


cdef class ConditionalIntegration:
    """This is one evaluation at some draws of the coordinates, whose results are added to zeros.

    Threads may run different clusters at once, if each has its own sums over clusters.
    """

    cdef DrawWorker prototype
    cdef ClusterRule[MAX_CLUSTER_RULES] rules
    cdef tuple owned

    def __init__(
        self, EliminatedClusters law, coefficients, whitened, v, rules, choices, owners, sobol,
        uint64_t seed,
    ):
        own, crossing = &self.prototype, &law.rows.crossing
        self.owned = law, coefficients, whitened, v, rules, choices, owners, sobol
        own.batch.model, own.batch.coefficients = law.rows.rows.model, doubles_of(coefficients)
        own.batch.model.loaded_count = 1
        own.tile.crossing, own.tile.law, own.tile.draws = crossing, &law.law, array_of(v).width
        own.effects = RowEffects(
            law.law.slopes, law.law.stride, crossing.coordinates, crossing.rows
        )
        own.v, own.whitened, own.rules = doubles_of(v), doubles_of(whitened), self.rules
        own.choices = <int8_t*>array_of(choices).data
        own.results.owners = <int64_t*>array_of(owners).data
        own.points = SobolPoints(<uint32_t*>array_of(sobol).data, seed, 1, 0)
        for k, rule in enumerate(rules[:MAX_CLUSTER_RULES]):
            if isinstance(rule, int):
                self.rules[k] = ClusterRule(rule, NULL, NULL)
            else:
                self.rules[k] = ClusterRule(len(rule[1]), doubles_of(rule[0]), doubles_of(rule[1]))
            own.most_nodes = max(own.most_nodes, self.rules[k].count)

    def request_scores(self, wanted):
        table = array_of(wanted)
        self.owned += (wanted,)
        self.prototype.scores.wanted = <Coefficient*>table.data
        self.prototype.scores.count = table.rows

    def request_moments(self, moments):
        self.owned += (moments,)
        self.prototype.results.moments = doubles_of(moments)

    def request_effects(self, effects):
        self.owned += (effects,)
        self.prototype.results.effects = doubles_of(effects)

    def request_expectations(
        self, offsets, row_offsets, slopes, coordinates, own_slopes, rules, expectations
    ):
        queries, by_row = &self.prototype.queries, array_of(coordinates)
        self.owned += offsets, row_offsets, slopes, coordinates, own_slopes, rules, expectations
        self.prototype.batch.model.loaded_count = 2
        queries.effects = RowEffects(
            doubles_of(slopes), array_of(slopes).width, <int32_t*>by_row.data, by_row.width
        )
        queries.offsets = <int64_t*>array_of(offsets).data
        queries.row_offsets = <int64_t*>array_of(row_offsets).data
        queries.own_slopes, queries.rules = doubles_of(own_slopes), doubles_of(rules)
        self.prototype.results.expectations = doubles_of(expectations)

    def run(
        self, Py_ssize_t first, Py_ssize_t end, Py_ssize_t first_owner, Py_ssize_t first_coordinate,
        values, gradient, scores, controls=None,
    ):
        """The arrays of sums start at that owner and coordinate.

        With `controls`, which are the arrays of Controls, only add control variates to the scores.
        """
        cdef Arena arena = Arena(NULL, 0)
        cdef DrawWorker worker = self.prototype
        cdef DrawResults* out = &worker.results
        cdef Py_ssize_t draws = worker.tile.draws
        cdef bint integrates = controls is None
        if values is not None:
            out.values = doubles_of(values) - first_owner * draws
        if gradient is not None:
            out.gradient = doubles_of(gradient) - first_coordinate * draws
        if scores is not None:
            out.scores = doubles_of(scores) - first_owner * worker.scores.count * draws
        if not integrates:
            worker.controls = Controls(
                doubles_of(controls[0]), doubles_of(controls[1]), doubles_of(controls[2])
            )
        reserve_draw_worker(&worker, &arena)
        allocate(&arena)
        with nogil:
            reserve_draw_worker(&worker, &arena)
            if integrates:
                integrate_conditionally(&worker, first, end)
            else:
                control_scores(&worker, first, end)
            free(arena.memory)
