# log choose(n, y) + y log p + (n - y) log(1 - p), with n trials.


cdef inline vec log_choose(vec hits, vec misses) noexcept nogil:
    """lgamma(hits + misses + 1) - lgamma(hits + 1) - lgamma(misses + 1), both being positive."""
    cdef vec total = hits + misses
    return (
        hits * vlog1p(misses / hits) + misses * vlog1p(hits / misses)
        + 0.5 * vlog(reciprocal(hits) + reciprocal(misses)) - HALF_LOG_TWO_PI
        + stirling_error(total).value - stirling_error(hits).value - stirling_error(misses).value
    )


cdef inline void prepare_binomial(Row* row, Terms* constant) noexcept nogil:
    cdef vec misses = row.size - row.y
    constant.value = keep(less(splat(0.0), row.y * misses), log_choose(row.y, misses))


cdef inline void set_binomial(const Row* row, Jet hit, Jet miss, Terms* terms) noexcept nogil:
    cdef vec misses = row.size - row.y
    terms.value = row.y * hit.value + misses * miss.value
    terms.d1 = row.y * hit.d1 + misses * miss.d1
    terms.d2 = row.y * hit.d2 + misses * miss.d2
    terms.d3 = row.y * hit.d3 + misses * miss.d3


cdef inline void binomial_logit(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    set_jet(terms, log_logistic(eta.value, logistic(eta), row.y, row.size - row.y))


cdef inline void binomial_probit(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    cdef Jet miss = mirrored(log_normal_cdf(-eta.value), splat(-1.0))
    set_binomial(row, log_normal_cdf(eta.value), miss, terms)


cdef inline void binomial_cloglog(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    cdef vec rate = eta.exp if eta.factorised else capped_exponential(eta.value).value
    cdef Jet miss = Jet(-rate * overshoot(eta.value), -rate, -rate, -rate)
    # Below eta = -40, log p is eta to rounding.
    cdef vec floored = at_least(rate, splat(4.248354255291589e-18))
    cdef Exponential survival = exponential(-floored)
    cdef vec p = -survival.minus_one
    cdef Jet hit
    hit.value = log_near(p, -survival.value) + at_most(eta.value + 40.0, splat(0.0))
    hit.d1 = floored * survival.value / p
    hit.d2 = hit.d1 * (1.0 - floored - hit.d1)
    hit.d3 = hit.d2 * (1.0 - floored - hit.d1) - hit.d1 * (floored + hit.d2)
    set_binomial(row, hit, miss, terms)


cdef void run_binomial_logit(Task* task) noexcept nogil:
    run_task(task, prepare_binomial, binomial_logit, FACTORISES)


cdef void run_binomial_probit(Task* task) noexcept nogil:
    run_task(task, prepare_binomial, binomial_probit, STEEP)


cdef void run_binomial_cloglog(Task* task) noexcept nogil:
    run_task(task, prepare_binomial, binomial_cloglog, FACTORISES | STEEP)
