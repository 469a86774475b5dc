# shape (d - exp(d)) + shape log shape - lgamma(shape) - log y, where d = log y - eta.
# The mean is exp(eta) and the variance mean^2 / shape; the extra is log shape.


cdef inline void prepare_gamma(Row* row, Terms* constant) noexcept nogil:
    set_dispersion(row)
    row.size, row.log_y = row.dispersion, vlog(row.y)
    cdef Jet error = stirling_error(row.dispersion)
    constant.value = 0.5 * row.first - HALF_LOG_TWO_PI - error.value - row.log_y
    constant.extra[0] = 0.5 - error.d1
    constant.extra_extra[0] = -error.d2


cdef inline void gamma_log(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    cdef vec shape = row.dispersion, d = row.log_y - eta.value
    cdef Exponential ratio
    if eta.factorised:
        ratio.value = row.y / eta.exp
        ratio.minus_one = ratio.value - 1.0
        terms.value = shape * (d - ratio.minus_one)
    else:
        ratio = capped_exponential(d)
        terms.value = shape * (d - ratio.minus_one * overshoot(d))
    terms.d1 = shape * ratio.minus_one
    terms.d3 = shape * ratio.value
    terms.d2 = -terms.d3
    terms.extra[0] = terms.extra_extra[0] = terms.value
    terms.d1_extra[0], terms.d2_extra[0] = terms.d1, terms.d2


cdef void run_gamma(Task* task) noexcept nogil:
    run_task(task, prepare_gamma, gamma_log, FACTORISES | ONE_EXTRA)
