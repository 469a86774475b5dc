# The log density is lgamma(y + a) - lgamma(a) - log y! + y log phi - (y + a) log(1 + phi), where
# a = exp(eta) / phi. The variance is mean (1 + phi). The extra is log phi.
#
# Let gap = (y - mean) / (1 + phi). By Stirling's formula the log density is
#     a log1pmx(gap / a) + y log1pmx(-gap / y) + rising_factorial_error(a, y)
# plus the Poisson family's constant. Nothing large cancels in this form, and as phi tends to 0 the
# second term becomes the Poisson kernel while the others vanish.
#
# For a small count it is quicker to multiply out the ratio of gammas. The log density is then
#     the sum over j < y of log(mean + j phi) - y log(1 + phi) - rate mean - log y!,
# where rate = log(1 + phi) / phi.

from ..kernels.kernel cimport (
    HAS_DIVISOR, NOT_LOG_CONCAVE, ONE_EXTRA, USES_EXP, Eta, LogDensity, Row, set_any_divisor,
)
from ..kernels.loops cimport Task, run_task
from ..math.elementary cimport exp_in_range, log1pmx, split_off_log, vlog1p
from ..math.simd cimport at_least, at_most, choose, first_lane, less, reciprocal, splat, vec
from ..math.stirling cimport rising_factorial_error
from .links cimport HIGHEST_EXPONENT
from .poisson cimport PoissonRow, prepare_poisson

cdef enum:
    SMALL_COUNT = 40  # Up to about this count, the product is the quicker form.


cdef struct NegativeBinomial1Row:
    PoissonRow poisson  # This comes first, since prepare_poisson() writes it there.
    vec phi, per_phi, per_inflation  # The inflation of the variance is 1 + phi.
    vec rate, rate1, rate2  # A digit is the order of a derivative in the extra.
    vec offset  # This is the part of the product form that the Poisson constant lacks.


cdef inline void prepare_negative_binomial_1(Row* row, LogDensity* constant) noexcept nogil:
    own = <NegativeBinomial1Row*>row.own
    prepare_poisson(row, constant)
    own.phi = exp_in_range(row.extras[0]).value
    own.per_phi, own.per_inflation = reciprocal(own.phi), reciprocal(own.phi + 1.0)
    cdef vec log_inflation = vlog1p(own.phi), share = own.phi * own.per_inflation
    own.rate = log_inflation * own.per_phi
    own.rate1 = log1pmx(-share, own.per_inflation) * own.per_phi
    own.rate2 = -share * own.per_inflation - own.rate1
    own.offset = row.linear_intercept - row.y * log_inflation


cdef inline void by_product(const Row* row, vec log_mean, vec mean, LogDensity* out) noexcept nogil:
    own = <const NegativeBinomial1Row*>row.own
    cdef int count = <int>first_lane(row.y)
    cdef vec share = own.phi * own.per_inflation, expected = own.rate * mean
    # The term with j = 0 is log(mean). In the others, p and q are the shares of mean and of j phi.
    cdef vec first = splat(1.0 if count else 0.0), p, q, per_term
    cdef vec sum_p = first, sum_q = splat(0.0), sum_pq = sum_q, sum_skew = sum_q
    cdef vec largest, per_largest, step = splat(0.0), product = splat(1.0)
    out.value = own.offset + first * log_mean - expected
    if count > 1:
        largest = mean + row.y * own.phi
        per_largest = reciprocal(largest)
        out.value += (row.y - 1.0) * split_off_log(&largest)
        per_largest *= largest  # This scales every term by that power of 2, to below 2.
        for _ in range(1, count):
            step += own.phi
            product *= (mean + step) * per_largest
            per_term = reciprocal(mean + step)
            p, q = mean * per_term, step * per_term
            sum_p += p
            sum_q += q
            sum_pq += p * q
            sum_skew += p * q * (q - p)
        set_any_divisor(out, reciprocal(product))
    out.d1, out.d2, out.d3 = sum_p - expected, sum_pq - expected, sum_skew - expected
    out.extra[0] = sum_q - row.y * share - own.rate1 * mean
    out.d1_extra[0] = -sum_pq - own.rate1 * mean
    out.d2_extra[0] = -sum_skew - own.rate1 * mean
    out.extra_extra[0][0] = sum_pq - row.y * share * own.per_inflation - own.rate2 * mean


cdef inline void by_stirling(const Row* row, vec mean, LogDensity* out) noexcept nogil:
    own = <const NegativeBinomial1Row*>row.own
    cdef vec y = row.y, a = mean * own.per_phi
    cdef vec gap = (y - mean) * own.per_inflation, total = y + a, rest = y / total
    cdef vec of_a = a * log1pmx(gap / a, total / a * own.per_inflation)
    cdef vec per_y = reciprocal(own.poisson.count)
    cdef vec of_y = y * log1pmx(-gap * per_y, (mean * per_y + own.phi) * own.per_inflation)
    error = rising_factorial_error(a, y)

    # These are the derivatives of the first two terms: in eta, and then of d1 in the extra.
    cdef vec d1 = of_a + gap, d2 = d1 - a * rest, cross = -of_a - rest * gap
    out.d1, out.d2, out.d3 = d1 + error.d1, d2 + error.d2, d2 - a * rest * rest + error.d3
    out.value = of_a + choose(less(splat(0.0), y), of_y, gap) + error.value
    out.extra[0] = -of_a - error.d1
    out.d1_extra[0] = cross - error.d2
    out.d2_extra[0] = cross + a * rest * rest - error.d3
    out.extra_extra[0][0] = of_a + gap * (gap / total) + error.d2


cdef inline void negative_binomial_1(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    cdef vec log_mean = eta.value, mean = eta.exp
    # Beyond these bounds a or y / a could overflow, so the log density goes on as a straight line.
    if not eta.has_exp:
        log_mean = at_least(at_most(eta.value, splat(HIGHEST_EXPONENT)), splat(-500.0))
        mean = exp_in_range(log_mean).value
    if row.single and first_lane(row.y) <= SMALL_COUNT:
        by_product(row, log_mean, mean, out)
    else:
        by_stirling(row, mean, out)
    if not eta.has_exp:
        out.value += out.d1 * (eta.value - log_mean)


cdef inline void run_negative_binomial_1(Task* task) noexcept nogil:
    cdef int traits = USES_EXP | HAS_DIVISOR | ONE_EXTRA | NOT_LOG_CONCAVE
    cdef size_t own_size = sizeof(NegativeBinomial1Row)
    run_task(task, prepare_negative_binomial_1, negative_binomial_1, traits, own_size)
