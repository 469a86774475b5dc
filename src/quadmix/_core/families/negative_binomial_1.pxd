# The log density is lgamma(y + a) - lgamma(a) - log y! + y log phi - (y + a) log(1 + phi), where
# a = exp(eta) / phi. The variance is mean (1 + phi). The extra is log phi.
#
# Let gap = (y - mean) / (1 + phi). By Stirling's formula the log density is
#     a log1pmx(gap / a) + y log1pmx(-gap / y) + rising_factorial_error(a, y)
# plus the Poisson family's constant. Nothing large cancels in this form, and as phi tends to 0 the
# second term becomes the Poisson kernel while the others vanish.

from ..kernels.kernel cimport NOT_LOG_CONCAVE, ONE_EXTRA, Eta, LogDensity, Row
from ..kernels.loops cimport Task, run_task
from ..math.elementary cimport exp_in_range, log1pmx
from ..math.simd cimport at_least, at_most, choose, less, reciprocal, splat, vec
from ..math.stirling cimport rising_factorial_error
from .links cimport HIGHEST_EXPONENT
from .poisson cimport PoissonRow, prepare_poisson


cdef struct NegativeBinomial1Row:
    PoissonRow poisson  # This comes first, since prepare_poisson() writes it there.
    vec phi, per_phi, per_inflation  # The inflation of the variance is 1 + phi.


cdef inline void prepare_negative_binomial_1(Row* row, LogDensity* constant) noexcept nogil:
    own = <NegativeBinomial1Row*>row.own
    prepare_poisson(row, constant)
    own.phi = exp_in_range(row.extras[0]).value
    own.per_phi, own.per_inflation = reciprocal(own.phi), reciprocal(own.phi + 1.0)


cdef inline void negative_binomial_1(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    own = <const NegativeBinomial1Row*>row.own
    # Beyond these bounds a or y / a could overflow, so the log density goes on as a straight line.
    cdef vec log_mean = at_least(at_most(eta.value, splat(HIGHEST_EXPONENT)), splat(-500.0))
    cdef vec y = row.y, mean = exp_in_range(log_mean).value, a = mean * own.per_phi
    cdef vec gap = (y - mean) * own.per_inflation, total = y + a, rest = y / total
    cdef vec of_a = a * log1pmx(gap / a, total / a * own.per_inflation)
    cdef vec per_y = reciprocal(own.poisson.count)
    cdef vec of_y = y * log1pmx(-gap * per_y, (mean * per_y + own.phi) * own.per_inflation)
    error = rising_factorial_error(a, y)

    # These are the derivatives of the first two terms: in eta, and then of d1 in the extra.
    cdef vec d1 = of_a + gap, d2 = d1 - a * rest, cross = -of_a - rest * gap
    out.d1, out.d2, out.d3 = d1 + error.d1, d2 + error.d2, d2 - a * rest * rest + error.d3
    out.value = of_a + choose(less(splat(0.0), y), of_y, gap) + error.value
    out.value += out.d1 * (eta.value - log_mean)
    out.extra[0] = -of_a - error.d1
    out.d1_extra[0] = cross - error.d2
    out.d2_extra[0] = cross + a * rest * rest - error.d3
    out.extra_extra[0][0] = of_a + gap * (gap / total) + error.d2


cdef inline void run_negative_binomial_1(Task* task) noexcept nogil:
    cdef int traits = ONE_EXTRA | NOT_LOG_CONCAVE
    cdef size_t own_size = sizeof(NegativeBinomial1Row)
    run_task(task, prepare_negative_binomial_1, negative_binomial_1, traits, own_size)
