# log(F(upper - eta) - F(lower - eta)). The extras are the row's upper and lower thresholds;
# the end categories have a huge one in place of an infinite one.

ctypedef Jet (*LogCdf)(vec x) noexcept nogil


cdef inline void ordinal(const Row* row, vec eta, LogCdf log_cdf, Terms* terms) noexcept nogil:
    # F is symmetric: work in its left tail, where the difference keeps its digits.
    cdef bits flipped = less(2.0 * eta, row.first + row.second)
    cdef vec sign = choose(flipped, splat(-1.0), splat(1.0))
    cdef Jet high = log_cdf(choose(flipped, eta - row.second, row.first - eta))
    cdef Jet low = log_cdf(choose(flipped, eta - row.first, row.second - eta))

    # The value is log F(high) + m(gap), where m = log(1 - exp) and gap = log F(low) - log F(high).
    cdef Exponential ratio = exponential(at_most(low.value - high.value, splat(-1e-50)))
    cdef vec m1 = ratio.value / ratio.minus_one
    cdef vec m2 = m1 * (1.0 - m1)
    cdef vec m3 = m2 * (1.0 - 2.0 * m1)
    cdef vec gap1 = low.d1 - high.d1, gap2 = low.d2 - high.d2
    cdef vec common = m3 * gap1 * gap1 + m2 * gap2

    cdef vec by_high = (1.0 - m1) * high.d1, by_low = m1 * low.d1
    cdef vec high_high = (1.0 - m1) * high.d2 + m2 * high.d1 * high.d1
    cdef vec low_low = m1 * low.d2 + m2 * low.d1 * low.d1
    cdef vec high_low = -m2 * high.d1 * low.d1
    cdef vec d2_high = (1.0 - m1) * high.d3 - common * high.d1 - 2.0 * m2 * gap1 * high.d2
    cdef vec d2_low = m1 * low.d3 + common * low.d1 + 2.0 * m2 * gap1 * low.d2

    terms.value = high.value + log_near(-ratio.minus_one, -ratio.value)
    terms.d1 = -sign * (high.d1 + m1 * gap1)
    terms.d2 = high.d2 + m1 * gap2 + m2 * gap1 * gap1
    terms.d3 = -sign * (d2_high + d2_low)
    terms.extra[0] = sign * choose(flipped, by_low, by_high)
    terms.extra[1] = sign * choose(flipped, by_high, by_low)
    terms.extra_extra[0] = choose(flipped, low_low, high_high)
    terms.extra_extra[1] = high_low
    terms.extra_extra[2] = choose(flipped, high_high, low_low)
    terms.d1_extra[0] = -terms.extra_extra[0] - high_low
    terms.d1_extra[1] = -terms.extra_extra[2] - high_low
    terms.d2_extra[0] = sign * choose(flipped, d2_low, d2_high)
    terms.d2_extra[1] = sign * choose(flipped, d2_high, d2_low)


cdef inline void ordinal_logit(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    ordinal(row, eta.value, log_logistic_cdf, terms)


cdef inline void ordinal_probit(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    ordinal(row, eta.value, log_normal_cdf, terms)


cdef void run_ordinal_logit(Task* task) noexcept nogil:
    run_task(task, no_constant, ordinal_logit, TWO_EXTRAS)


cdef void run_ordinal_probit(Task* task) noexcept nogil:
    run_task(task, no_constant, ordinal_probit, TWO_EXTRAS | STEEP)
