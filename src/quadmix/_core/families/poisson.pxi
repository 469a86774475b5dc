# y eta - exp(eta) - log y!. With d = eta - log y this is y (d - expm1(d)) plus a small constant.


cdef inline void prepare_poisson(Row* row, Terms* constant) noexcept nogil:
    row.size = at_least(row.y, splat(1.0))
    row.log_y = vlog(row.size)
    row.level = row.y - row.y * row.log_y
    constant.value = keep(
        less(splat(0.0), row.y),
        -0.5 * row.log_y - HALF_LOG_TWO_PI - stirling_error(row.size).value,
    )


cdef inline void poisson(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    cdef vec d = eta.value - row.log_y
    cdef Exponential ratio
    if eta.factorised:
        terms.value = terms.d2 = -eta.exp
        terms.d1 = row.y - eta.exp
    else:
        ratio = capped_exponential(d)
        terms.d2 = -row.size * ratio.value
        terms.d1 = choose(less(splat(0.0), row.y), -row.y * ratio.minus_one, terms.d2)
        terms.value = row.y * d + terms.d1 * overshoot(d)
    terms.d3 = terms.d2


cdef void run_poisson(Task* task) noexcept nogil:
    run_task(task, prepare_poisson, poisson, FACTORISES | TILTED)
