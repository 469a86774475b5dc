# -((y - eta) / sigma)^2 / 2 - log sigma - log(2 pi) / 2. The extra is log sigma.


cdef inline void prepare_gaussian(Row* row, Terms* constant) noexcept nogil:
    set_dispersion(row)
    constant.value = -row.first - HALF_LOG_TWO_PI
    constant.extra[0] = splat(-1.0)


cdef inline void gaussian(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    cdef vec residual = (row.y - eta.value) * row.per_dispersion
    terms.value = -0.5 * residual * residual
    terms.d1 = residual * row.per_dispersion
    terms.d2 = -row.per_dispersion * row.per_dispersion
    terms.extra[0] = residual * residual
    terms.d1_extra[0] = -2.0 * terms.d1
    terms.d2_extra[0] = -2.0 * terms.d2
    terms.extra_extra[0] = -2.0 * terms.extra[0]


cdef void run_gaussian(Task* task) noexcept nogil:
    run_task(task, prepare_gaussian, gaussian, ONE_EXTRA | QUADRATIC)
