# This lets the tests see the engine's own special functions.


def special_functions(double x):
    """Give each function at x, by name. Outside its domain a function gives nonsense."""
    cdef Taylor error = stirling_error(splat(x))
    hazard = normal_hazard(splat(x))
    return {
        "exp": lane_max(vexp(splat(x))), "expm1": lane_max(exponential(splat(x)).minus_one),
        "log": lane_max(vlog(splat(x))), "log1p": lane_max(vlog1p(splat(x))),
        "normal_hazard": lane_max(hazard.numerator / hazard.denominator),
        "stirling_0": lane_max(error.value), "stirling_1": lane_max(error.d1),
        "stirling_2": lane_max(error.d2), "stirling_3": lane_max(error.d3),
    }
