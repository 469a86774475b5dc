# y eta - exposure exp(eta), where eta is a log hazard. A row with y = 1 and no exposure is an
# event; rows with y = 0 are the terms of a quadrature of the hazard over time. The exposure comes
# in place of the trials. Unlike the other kernels this one can be positive; it is concave.


cdef inline void prepare_hazard(Row* row, Terms* constant) noexcept nogil:
    row.log_y, row.size = row.size, splat(1.0)  # the exposure is kept in a field that is spare


cdef inline void hazard(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    cdef vec rate = eta.exp if eta.factorised else capped_exponential(eta.value).value
    terms.value = terms.d2 = terms.d3 = -row.log_y * rate
    terms.d1 = row.y + terms.d2
    if not eta.factorised:
        terms.value = row.y * eta.value + terms.d2 * overshoot(eta.value)


cdef void run_hazard(Task* task) noexcept nogil:
    run_task(task, prepare_hazard, hazard, FACTORISES | TILTED)
