# The log density is that of Beta(phi p, phi (1 - p)) at y, where p = expit(eta):
#     lgamma(phi) - lgamma(phi p) - lgamma(phi (1 - p))
#         + (phi p - 1) log y + (phi (1 - p) - 1) log(1 - y).
# The extra is log phi.
#
# Let a = phi p and b = phi (1 - p), and let A and B be these plus the shift of shifted_gamma(). The
# large terms are then -a log(A / (M y)) - b log(B / (M (1 - y))), where M = A + B. Both logs vanish
# near the mode, so nothing large cancels there.
#
# The two gamma functions depend on eta only through p (1 - p), and not on the row. For a moderate
# phi their log is therefore tabulated, as a polynomial that is exact to rounding.

from libc.math cimport NAN, ceil, exp, log, sqrt

from ..kernels.kernel cimport (
    HAS_DIVISOR, NOT_LOG_CONCAVE, ONE_EXTRA, USES_EXP, Eta, LogDensity, Row, Table, set_any_divisor,
)
from ..kernels.loops cimport Task, run_task
from ..kernels.rows cimport PREPARE
from ..math.elementary cimport HALF_LOG_TWO_PI, exp_in_range, log_near, vlog, vlog1p
from ..math.interpolation cimport (
    CHAINS, MAX_TERMS, fit_interpolant, interpolate, list_chebyshev_points,
)
from ..math.simd cimport (
    LANES, at_least, at_most, first_lane, load, magnitude, reciprocal, splat, square_root, store,
    vec,
)
from ..math.stirling cimport STIRLING_SHIFT, shifted_gamma, stirling_error
from .links cimport logistic


cdef struct BetaRow:
    vec phi, log_y, log_complement
    vec offset  # This is free of eta, but without it the kernel's value could be positive.
    vec per_a, per_b  # These are 1 / (M y) and 1 / (M (1 - y)).


cdef inline void prepare_beta(Row* row, LogDensity* constant) noexcept nogil:
    cdef double shift = 2 * STIRLING_SHIFT
    cdef vec phi = exp_in_range(row.extras[0]).value, per_total = reciprocal(phi + shift)
    cdef vec log_y = vlog(row.y), log_complement = vlog1p(-row.y), logs = log_y + log_complement
    cdef vec growth = vlog1p(shift * reciprocal(phi))
    (<BetaRow*>row.own)[0] = BetaRow(
        phi, log_y, log_complement, shift - (phi + 1.0) * growth - 0.5 * logs,
        per_total / row.y, per_total / <vec>(1.0 - row.y),
    )
    error = stirling_error(phi)
    constant.value = 0.5 * row.extras[0] - HALF_LOG_TWO_PI + error.value - logs
    constant.extra[0] = error.d1 - 0.5 - phi * growth
    constant.extra_extra[0][0] = error.d2 - phi * growth


cdef inline void by_stirling(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    own = <const BetaRow*>row.own
    cdef double shift = STIRLING_SHIFT
    cdef vec logit = eta.value
    if not eta.has_exp:  # Beyond 500 the log density falls in a straight line.
        logit = at_least(at_most(logit, splat(500.0)), splat(-500.0))
    odds = logistic(Eta(logit, eta.exp, eta.has_exp))
    cdef vec p = odds.p, q = odds.q, a = own.phi * p, b = own.phi * q
    cdef vec gap = (a + shift) * (1.0 - row.y) - (b + shift) * row.y  # This is A - M y.
    cdef vec log_a = log_near((a + shift) * own.per_a, gap * own.per_a)
    cdef vec log_b = log_near((b + shift) * own.per_b, -gap * own.per_b)
    of_a, of_b = shifted_gamma(a), shifted_gamma(b)
    out.value = own.offset - (a + 0.5) * log_a - (b + 0.5) * log_b - (of_a.error + of_b.error)
    if not eta.has_exp:
        out.value -= magnitude(eta.value - logit)
    set_any_divisor(out, reciprocal(p * q * of_a.product * of_b.product))

    # These are a^k times the k-th derivative in a, and likewise in b.
    cdef vec a1 = -a * log_a - of_a.digamma, a2 = -a - of_a.trigamma, a3 = a - of_a.tetragamma
    cdef vec b1 = -b * log_b - of_b.digamma, b2 = -b - of_b.trigamma, b3 = b - of_b.tetragamma
    cdef vec skew = q - p, second = a2 * q * q + b2 * p * p
    out.d1 = a1 * q - b1 * p
    out.d2 = skew * out.d1 + second
    out.d3 = (
        (1.0 - 6.0 * p * q) * out.d1 + 3.0 * skew * second + (a3 * q * q * q - b3 * p * p * p)
    )
    out.extra[0] = a1 + b1
    out.d1_extra[0] = out.d1 - (of_a.trigamma * q - of_b.trigamma * p)
    out.d2_extra[0] = skew * out.d1_extra[0] + 2.0 * second + (a3 * q * q + b3 * p * p)
    out.extra_extra[0][0] = out.extra[0] - (of_a.trigamma + of_b.trigamma)


cdef inline void tabulate(Table* table, double log_phi) noexcept nogil:
    """Tabulate the value at y = 1/2, less log v and phi log y, where v = p (1 - p).

    That is singular for v below -(1 + phi) / phi^2. The polynomial's argument is
    x = (4 (r + 1) v - 1) / (4 (r - 1) v + 1), and this r takes those v furthest from [-1, 1].
    """
    cdef double phi = exp(log_phi), r = (0.5 * phi + 1.0) / sqrt(phi + 1.0)
    # The logs of the Chebyshev coefficients fall at least this fast.
    cdef double decay = log((sqrt(r) + 1.0) / (sqrt(r) - 0.999))  # It stays finite at r = 1.
    cdef double terms = CHAINS * ceil(36.0 / (CHAINS * decay))
    cdef double[MAX_TERMS] points, values
    cdef Row row
    cdef LogDensity out
    cdef vec x, v, p
    table.extra, table.constant = log_phi if terms <= MAX_TERMS else NAN, r
    if not terms <= MAX_TERMS:
        return
    row.y, row.extras[0] = splat(0.5), splat(log_phi)
    prepare_beta(&row, &out)
    list_chebyshev_points(points, <int>terms)
    for j from 0 <= j < <int>terms by LANES:
        x = load(points + j)
        v = <vec>(0.25 * (x + 1.0)) / <vec>((x + 1.0) + r * (1.0 - x))
        p = v / <vec>(0.5 + square_root(0.25 - v))
        by_stirling(&row, Eta(x, p / <vec>(1.0 - p), True), &out)  # Only exp(eta) is read.
        store(values + j, out.value - vlog(out.divisor * v) + phi * log(2.0))
    fit_interpolant(&table.function, points, values, <int>terms)


cdef inline void by_table(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    """Set the value and the divisor."""
    own = <const BetaRow*>row.own
    odds = logistic(eta)
    # The ratio of these is 4 v.
    cdef vec top = 4.0 * odds.rest, square = (odds.rest + 1.0) * (odds.rest + 1.0)
    cdef double r = row.table.constant
    cdef vec x = <vec>((r + 1.0) * top - square) / <vec>((r - 1.0) * top + square)
    out.value = own.phi * (odds.p * own.log_y + odds.q * own.log_complement)
    out.value += interpolate(&row.table.function, x)
    if eta.has_exp:
        out.divisor = square / odds.rest
    else:
        out.value, out.divisor = out.value - magnitude(eta.value), square


cdef inline void beta(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    # The call is in both branches so that, where only the value is read, the first one drops it.
    if row.single and first_lane(row.extras[0]) == row.table.extra:
        by_stirling(row, eta, out)
        by_table(row, eta, out)
    else:
        by_stirling(row, eta, out)


cdef inline void run_beta(Task* task) noexcept nogil:
    cdef int traits = USES_EXP | HAS_DIVISOR | ONE_EXTRA | NOT_LOG_CONCAVE
    if task.kind == PREPARE:
        tabulate(&task.rows.table, task.rows.extras[0][0])
    run_task(task, prepare_beta, beta, traits, sizeof(BetaRow))
