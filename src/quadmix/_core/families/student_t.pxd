# The log density is lgamma((nu + 1) / 2) - lgamma(nu / 2) - log(nu pi) / 2 - log sigma
# - (nu + 1) log(1 + z^2 / nu) / 2, where z = (y - eta) / sigma.
# The extras are log sigma and log nu. As nu grows the derivatives in log nu vanish, and they are
# written so as to keep their digits.

from ..kernels.kernel cimport (
    HEAVY_TAILS, NOT_LOG_CONCAVE, OWN_SCALE, TWO_EXTRAS, Eta, LogDensity, Row,
)
from ..kernels.loops cimport Task, run_task
from ..math.elementary cimport HALF_LOG_TWO_PI, exp_in_range, log1pmx, vlog1p
from ..math.simd cimport reciprocal, splat, square_root, vec
from ..math.stirling cimport rising_factorial_error


cdef struct StudentRow:
    vec per_sigma, nu, per_nu


cdef inline void prepare_student_t(Row* row, LogDensity* constant) noexcept nogil:
    cdef vec nu = exp_in_range(row.extras[1]).value, per_nu = reciprocal(nu)
    cdef vec per_sigma = reciprocal(exp_in_range(row.extras[0]).value)
    (<StudentRow*>row.own)[0] = StudentRow(per_sigma, nu, per_nu)
    # The log density is singular at z = i sqrt(nu), as a logistic one is at eta = i pi.
    row.per_scale, row.best_eta = per_sigma * (1.0 + 3.2 * square_root(per_nu)), row.y
    cdef vec lead = 0.5 * nu * log1pmx(per_nu, per_nu + 1.0)
    error = rising_factorial_error(0.5 * nu, splat(0.5))
    constant.value = lead + 0.5 * vlog1p(per_nu) + error.value - HALF_LOG_TWO_PI - row.extras[0]
    constant.extra[0] = splat(-1.0)
    constant.extra[1] = lead + error.d1
    constant.extra_extra[1][1] = lead + 0.5 * reciprocal(nu + 1.0) + error.d2


cdef inline void student_t(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    own = <const StudentRow*>row.own
    cdef vec nu = own.nu, z = (row.y - eta.value) * own.per_sigma, odds = z * z * own.per_nu
    cdef vec q = reciprocal(odds + 1.0), p = odds * q  # An outlying row has q near 0.
    cdef vec weight = (own.per_nu + 1.0) * q * own.per_sigma * own.per_sigma
    cdef vec d2_change = -weight * (4.0 * q - 1.0) * p  # This is -d(d2) / d(log odds).
    cdef vec lead = 0.5 * nu * log1pmx(-p, q), per_power = reciprocal(nu + 1.0)
    out.value = -0.5 * (nu + 1.0) * vlog1p(odds)
    out.d1 = weight * (row.y - eta.value)
    out.d2 = -weight * (q - p)
    out.d3 = -2.0 * weight * (4.0 * q - 1.0) * q * z * own.per_nu * own.per_sigma
    out.extra[0] = (nu + 1.0) * p
    out.extra[1] = lead + 0.5 * p
    out.d1_extra[0] = -2.0 * q * out.d1
    out.d1_extra[1] = (p - per_power) * out.d1
    out.d2_extra[0] = 2.0 * (d2_change - out.d2)
    out.d2_extra[1] = d2_change - per_power * out.d2
    out.extra_extra[0][0] = -2.0 * q * out.extra[0]
    out.extra_extra[0][1] = p * (nu * p - q)
    out.extra_extra[1][1] = lead + 0.5 * out.extra_extra[0][1]


cdef inline void run_student_t(Task* task) noexcept nogil:
    cdef int traits = TWO_EXTRAS | NOT_LOG_CONCAVE | OWN_SCALE | HEAVY_TAILS
    run_task(task, prepare_student_t, student_t, traits, sizeof(StudentRow))
