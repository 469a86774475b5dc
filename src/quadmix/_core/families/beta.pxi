# The density of Beta(phi p, phi (1 - p)) at y, where p = expit(eta). The extra is log phi.
# By Stirling's formula it is -phi KL(p, y) + log(p (1 - p)) / 2, less two Stirling errors,
# plus a constant.


cdef inline void prepare_beta(Row* row, Terms* constant) noexcept nogil:
    set_dispersion(row)
    row.log_y, row.log_complement = vlog(row.y), vlog1p(-row.y)
    cdef Jet error = stirling_error(row.dispersion)
    constant.value = (
        0.5 * row.first - HALF_LOG_TWO_PI + error.value - row.log_y - row.log_complement
    )
    constant.extra[0] = 0.5 + error.d1
    constant.extra_extra[0] = error.d2


cdef inline void beta_logit(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    # Beyond 500 the log density falls in a straight line.
    cdef vec logit = at_least(at_most(eta.value, splat(500.0)), splat(-500.0))
    cdef Logistic odds = logistic_of(logit)
    cdef vec phi = row.dispersion, hit = odds.hit, miss = odds.miss
    cdef vec variance = hit * miss, skew = miss - hit
    cdef vec shared = vlog1p(odds.rest)
    cdef vec log_hit = logit - odds.lift - shared, log_miss = -odds.lift - shared
    cdef vec gap = logit - (row.log_y - row.log_complement)
    cdef Jet fit = Jet(
        -phi * (hit * (log_hit - row.log_y) + miss * (log_miss - row.log_complement)),
        -phi * variance * gap,
        -phi * variance * (1.0 + skew * gap),
        -phi * variance * (2.0 * skew + (1.0 - 6.0 * variance) * gap),
    )
    cdef Jet a = stirling_error(phi * hit), b = stirling_error(phi * miss)
    cdef vec both = a.d1 + b.d1, contrast = a.d2 * miss - b.d2 * hit
    terms.value = (
        fit.value + 0.5 * (log_hit + log_miss) - a.value - b.value - magnitude(eta.value - logit)
    )
    terms.d1 = fit.d1 + 0.5 * skew - (a.d1 * miss - b.d1 * hit)
    terms.d2 = fit.d2 + variance * (both - 1.0) - (a.d2 * miss * miss + b.d2 * hit * hit)
    terms.d3 = (
        fit.d3 + variance * (skew * (both - 1.0) + 3.0 * contrast)
        - (a.d3 * miss * miss * miss - b.d3 * hit * hit * hit)
    )
    terms.extra[0] = fit.value - both
    terms.d1_extra[0] = fit.d1 - contrast
    terms.d2_extra[0] = fit.d2 + variance * (a.d2 + b.d2) - (a.d3 * miss * miss + b.d3 * hit * hit)
    terms.extra_extra[0] = fit.value - (a.d2 + b.d2)


cdef void run_beta(Task* task) noexcept nogil:
    run_task(task, prepare_beta, beta_logit, ONE_EXTRA | NOT_CONCAVE)
