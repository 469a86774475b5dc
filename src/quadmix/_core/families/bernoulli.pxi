# y log p + (1 - y) log(1 - p). With the cloglog link the binomial kernel serves.


cdef inline void bernoulli_logit(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    cdef Logistic odds = logistic(eta)
    if not eta.factorised:
        terms.value = row.y * eta.value - odds.lift
    terms.divisor = odds.rest + 1.0
    terms.d1 = row.y - odds.hit
    terms.d2 = -odds.hit * odds.miss
    terms.d3 = terms.d2 * (odds.miss - odds.hit)


cdef inline void bernoulli_probit(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    cdef vec sign = 2.0 * row.y - 1.0
    cdef NormalCdf cdf = normal_cdf(sign * eta.value)
    set_jet(terms, mirrored(cdf.jet, sign))
    # A strip's product must stay finite. Where the cap acts, rounding has long swamped it.
    terms.divisor = at_most(reciprocal(cdf.rest), splat(1e9))


cdef void run_bernoulli_logit(Task* task) noexcept nogil:
    run_task(task, no_constant, bernoulli_logit, FACTORISES | PRODUCT | TILTED)


cdef void run_bernoulli_probit(Task* task) noexcept nogil:
    run_task(task, no_constant, bernoulli_probit, PRODUCT | STEEP)
