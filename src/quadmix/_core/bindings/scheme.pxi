# This holds the settings of the rules in a Python object.


cdef class QuadratureScheme:
    """A scheme says how to integrate: by which method, to what tolerances, and with which rules.

    The automatic method needs an AxisRule of every order up to its highest. The others need one.
    With a `sobol` table it samples instead, in a fixed number of `blocks` unless that is 0.
    """

    cdef Settings settings
    cdef Axis[MAX_AUTOMATIC_ORDER] axes
    cdef object rules, sobol  # These keep the arrays alive.
    cdef readonly bint samples, common_points
    cdef readonly double typical_nodes  # An integral takes about this many.

    def __init__(
        self, Method method, int effects, rules, *, double tolerance, double mode_tolerance,
        bint exact=False, double tail_mass=1e-4, bint extrapolates=False, sobol=None,
        int scramblings=MAX_SCRAMBLINGS, int blocks=0, bint common_points=False,
        bint rough=False,
    ):
        cdef Array nodes = Array(NULL, 0, 1)
        self.rules, self.sobol = rules, sobol
        self.samples, self.common_points = sobol is not None, common_points
        for k in range(len(rules)):
            nodes, log_weights = array_of(rules[k].nodes), doubles_of(rules[k].log_weights)
            self.axes[k] = Axis(rules[k].size, <double*>nodes.data, log_weights)
        settings = &self.settings
        settings.method, settings.q, settings.exact = method, effects, exact
        settings.tolerance, settings.mode_tolerance = tolerance, mode_tolerance
        settings.digits, settings.tail_mass = -log10(smaller(tolerance, 1e-3)), tail_mass
        settings.rules, settings.list_stride = self.axes, nodes.width
        settings.extrapolates, settings.blocks, settings.rough = extrapolates, blocks, rough
        settings.sobol = SobolPoints(<uint32_t*>array_of(sobol).data, 0, scramblings, 0)
        per_axis = 20 if method == AUTOMATIC else self.axes[0].count
        self.typical_nodes = power(per_axis, 1 if method == DISCRETE else effects)
        if self.samples:
            self.typical_nodes = (blocks or 8) * scramblings * LINE_NODES
