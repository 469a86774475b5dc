# lgamma(y + theta) - lgamma(theta) - log y! + y log p + theta log(1 - p), where
# p = expit(eta - log theta). The variance is mean + mean^2 / theta; the extra is log theta.


cdef inline void prepare_negative_binomial(Row* row, Terms* constant) noexcept nogil:
    set_dispersion(row)
    row.size = row.y
    cdef bits positive = less(splat(0.0), row.y)
    cdef vec theta = row.dispersion, total = row.y + theta
    cdef vec share = theta / total, rest = row.y / total
    cdef vec growth = vlog1p(row.y * row.per_dispersion)
    cdef Jet of_total = stirling_error(total), of_theta = stirling_error(theta)
    constant.value = keep(positive, log_choose(row.y, theta) - growth)
    constant.extra[0] = theta * growth + 0.5 * rest + share * of_total.d1 - of_theta.d1
    constant.extra_extra[0] = (
        theta * (growth - rest) - 0.5 * rest * share
        + share * (rest * of_total.d1 + share * of_total.d2) - of_theta.d2
    )


cdef inline void negative_binomial(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    cdef vec theta = row.dispersion, logit = eta.value - row.first
    cdef Logistic odds = logistic(Predictor(logit, eta.exp * row.per_dispersion, eta.factorised))
    cdef vec log_miss = -odds.lift - vlog1p(odds.rest)
    set_jet(terms, log_logistic(logit, odds, row.y, theta))
    terms.extra[0] = theta * log_miss - terms.d1
    terms.d1_extra[0] = -terms.d2 - theta * odds.hit
    terms.d2_extra[0] = -terms.d3 - theta * odds.hit * odds.miss
    terms.extra_extra[0] = theta * (log_miss + odds.hit) - terms.d1_extra[0]


cdef void run_negative_binomial(Task* task) noexcept nogil:
    run_task(task, prepare_negative_binomial, negative_binomial, FACTORISES | ONE_EXTRA)
