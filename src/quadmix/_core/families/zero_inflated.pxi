# log(pi [y = 0] + (1 - pi) count(y)). The second extra is the logit of pi.


cdef inline void prepare_inflation(Row* row, Terms* constant) noexcept nogil:
    cdef Logistic odds = logistic_of(row.second)
    row.log_complement = -odds.lift - vlog1p(odds.rest)
    constant.extra[1] = -odds.hit
    constant.extra_extra[2] = -odds.hit * odds.miss


cdef inline void inflate(const Row* row, Terms* terms) noexcept nogil:
    """Turn the count's terms into the mixture's. A count of zero has no constant."""
    cdef bits zero = less(row.y, splat(0.5))
    cdef Logistic odds = logistic_of(terms.value - row.second)
    # The probability that the row is a count, and two of its derivatives in the log odds.
    cdef vec share = choose(zero, odds.hit, splat(1.0))
    cdef vec share1 = keep(zero, odds.hit * odds.miss)
    cdef vec share2 = share1 * (odds.miss - odds.hit)
    cdef vec d1 = terms.d1, d2 = terms.d2, extra = terms.extra[0], cross = terms.d1_extra[0]
    # The shares come first in each product: they vanish where d1 squared would overflow.
    cdef vec d2_by_odds = share1 * d2 + share2 * d1 * d1

    terms.value = row.log_complement + choose(
        zero, at_least(terms.value, row.second) + vlog1p(odds.rest), terms.value
    )
    terms.d1 = share * d1
    terms.d2 = share * d2 + share1 * d1 * d1
    terms.d3 = share * terms.d3 + (d2_by_odds + 2.0 * share1 * d2) * d1
    terms.extra[0] = share * extra
    terms.extra[1] = keep(zero, odds.miss)
    terms.d1_extra[0] = share * cross + share1 * d1 * extra
    terms.d1_extra[1] = -share1 * d1
    terms.d2_extra[0] = share * terms.d2_extra[0] + d2_by_odds * extra + 2.0 * share1 * d1 * cross
    terms.d2_extra[1] = -d2_by_odds
    terms.extra_extra[0] = share * terms.extra_extra[0] + share1 * extra * extra
    terms.extra_extra[1] = -share1 * extra
    terms.extra_extra[2] = share1


cdef inline void prepare_inflated_poisson(Row* row, Terms* constant) noexcept nogil:
    prepare_poisson(row, constant)
    prepare_inflation(row, constant)


cdef inline void inflated_poisson(const Row* row, Predictor eta, Terms* terms) noexcept nogil:
    poisson(row, eta, terms)
    inflate(row, terms)


cdef inline void prepare_inflated_negative_binomial(Row* row, Terms* constant) noexcept nogil:
    prepare_negative_binomial(row, constant)
    prepare_inflation(row, constant)


cdef inline void inflated_negative_binomial(
    const Row* row, Predictor eta, Terms* terms
) noexcept nogil:
    negative_binomial(row, eta, terms)
    inflate(row, terms)


cdef void run_inflated_poisson(Task* task) noexcept nogil:
    run_task(
        task, prepare_inflated_poisson, inflated_poisson,
        FACTORISES | TILTED | TWO_EXTRAS | NOT_CONCAVE,
    )


cdef void run_inflated_negative_binomial(Task* task) noexcept nogil:
    run_task(
        task, prepare_inflated_negative_binomial, inflated_negative_binomial,
        FACTORISES | TWO_EXTRAS | NOT_CONCAVE,
    )
