# The log density is log(pi [y = 0] + (1 - pi) f(y)), where f is the density of a count family.
# The first extra is that family's, if it has one, and the second is the logit of pi.

from ..kernels.kernel cimport (
    HAS_DIVISOR, LINEAR_TERM, NOT_LOG_CONCAVE, TWO_EXTRAS, USES_EXP, Eta, LogDensity, Row,
)
from ..kernels.loops cimport Task, run_task
from ..math.simd cimport (
    at_least, bits, choose, every_lane, first_lane, keep, less, reciprocal, splat, vec,
)
from .links cimport log_q, logistic_of
from .negative_binomial cimport NegativeBinomialRow, negative_binomial, prepare_negative_binomial
from .poisson cimport PoissonRow, poisson, prepare_poisson


# The count family's values come first, since its own functions look for them there.
cdef struct ZiPoissonRow:
    PoissonRow count
    vec log_complement


cdef struct ZiNegativeBinomialRow:
    NegativeBinomialRow count
    vec log_complement


cdef inline vec prepare_inflation(const Row* row, LogDensity* constant) noexcept nogil:
    """Give log(1 - pi), and put its derivatives with the constant's."""
    odds = logistic_of(row.extras[1])
    constant.extra[1] = -odds.p
    constant.extra_extra[1][1] = -odds.p * odds.q
    return log_q(odds)


cdef inline void inflate(const Row* row, vec log_complement, LogDensity* out) noexcept nogil:
    """Turn the count's log density into the mixture's. At y = 0 the count must have no constant."""
    if row.single and first_lane(row.y) > 0.0:
        out.value += log_complement
        return
    cdef bits zero = every_lane() if row.single else less(row.y, splat(0.5))
    odds = logistic_of(out.value - row.extras[1])
    # This is the probability that the row is a count, with two derivatives in its log odds.
    cdef vec share = choose(zero, odds.p, splat(1.0))
    cdef vec share1 = keep(zero, odds.p * odds.q)
    cdef vec share2 = share1 * (odds.q - odds.p)
    cdef vec d1 = out.d1, d2 = out.d2, extra = out.extra[0], cross = out.d1_extra[0]
    # The shares come first in each product, because they vanish where d1 squared would overflow.
    cdef vec d2_by_odds = share1 * d2 + share2 * d1 * d1

    out.value = log_complement + choose(zero, at_least(out.value, row.extras[1]), out.value)
    out.divisor = choose(zero, reciprocal(odds.rest + 1.0), splat(1.0))
    out.d1 = share * d1
    out.d2 = share * d2 + share1 * d1 * d1
    out.d3 = share * out.d3 + (d2_by_odds + 2.0 * share1 * d2) * d1
    out.extra[0] = share * extra
    out.extra[1] = keep(zero, odds.q)
    out.d1_extra[0] = share * cross + share1 * d1 * extra
    out.d1_extra[1] = -share1 * d1
    out.d2_extra[0] = share * out.d2_extra[0] + d2_by_odds * extra + 2.0 * share1 * d1 * cross
    out.d2_extra[1] = -d2_by_odds
    out.extra_extra[0][0] = share * out.extra_extra[0][0] + share1 * extra * extra
    out.extra_extra[0][1] = -share1 * extra
    out.extra_extra[1][1] = share1


cdef inline void prepare_zi_poisson(Row* row, LogDensity* constant) noexcept nogil:
    prepare_poisson(row, constant)
    (<ZiPoissonRow*>row.own).log_complement = prepare_inflation(row, constant)


cdef inline void zi_poisson(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    poisson(row, eta, out)
    inflate(row, (<const ZiPoissonRow*>row.own).log_complement, out)


cdef inline void run_zi_poisson(Task* task) noexcept nogil:
    cdef int traits = USES_EXP | HAS_DIVISOR | LINEAR_TERM | TWO_EXTRAS | NOT_LOG_CONCAVE
    run_task(task, prepare_zi_poisson, zi_poisson, traits, sizeof(ZiPoissonRow))


cdef inline void prepare_zi_negative_binomial(Row* row, LogDensity* constant) noexcept nogil:
    prepare_negative_binomial(row, constant)
    (<ZiNegativeBinomialRow*>row.own).log_complement = prepare_inflation(row, constant)


cdef inline void zi_negative_binomial(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    negative_binomial(row, eta, out)
    inflate(row, (<const ZiNegativeBinomialRow*>row.own).log_complement, out)


cdef inline void run_zi_negative_binomial(Task* task) noexcept nogil:
    cdef int traits = USES_EXP | HAS_DIVISOR | TWO_EXTRAS | NOT_LOG_CONCAVE
    cdef size_t own_size = sizeof(ZiNegativeBinomialRow)
    run_task(task, prepare_zi_negative_binomial, zi_negative_binomial, traits, own_size)
