# The settings of the rules, as a Python object.


cdef class QuadratureScheme:
    """How to integrate: a method, its tolerances, and its rules as (count, nodes, log weights).

    Nodes and log weights have spare entries at the end. Discrete nodes are one row a component.
    """

    cdef Settings settings
    cdef Axis[HIGHEST_RUNG] axes
    cdef object rules
    cdef readonly double typical_nodes  # about how many an integral takes

    def __init__(
        self, Method method, int effects, rules, *, double tolerance, double mode_tolerance,
        bint exact=False, double tail_mass=1e-4,
    ):
        cdef const double[:, ::1] nodes
        cdef const double[::1] log_weights
        cdef int rung, count = 1
        self.rules = rules
        self.settings.method, self.settings.q, self.settings.exact = method, effects, exact
        self.settings.tolerance, self.settings.mode_tolerance = tolerance, mode_tolerance
        self.settings.tail, self.settings.digits = tail_mass, -log10(smaller(tolerance, 1e-3))
        self.settings.rules = self.axes
        for rung, rule in enumerate(rules):
            count, nodes, log_weights = rule.size, rule.nodes, rule.log_weights
            self.axes[rung] = Axis(count, &nodes[0, 0], &log_weights[0])
            self.settings.list_stride = nodes.shape[1]
        self.typical_nodes = 20 if method == AUTOMATIC else count
        if method != DISCRETE:
            self.typical_nodes = power(self.typical_nodes, effects)
