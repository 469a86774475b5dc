# Pieces that several families share: the links, and the dispersion.

cdef extern from *:
    # Past this exp(eta) continues as a straight line, which still leads the mode search back.
    const double HIGHEST_EXPONENT "600.0"


cdef inline vec overshoot(vec exponent) noexcept nogil:
    return at_least(exponent - (HIGHEST_EXPONENT - 1.0), splat(1.0))


cdef inline Exponential capped_exponential(vec exponent) noexcept nogil:
    return exponential(at_most(exponent, splat(HIGHEST_EXPONENT)))


cdef inline void no_constant(Row* row, Terms* constant) noexcept nogil:
    pass


cdef inline void set_dispersion(Row* row) noexcept nogil:
    row.dispersion = exp_in_range(row.first).value
    row.per_dispersion = reciprocal(row.dispersion)


cdef inline void set_jet(Terms* terms, Jet jet) noexcept nogil:
    terms.value, terms.d1, terms.d2, terms.d3 = jet.value, jet.d1, jet.d2, jet.d3


cdef inline Jet mirrored(Jet jet, vec sign) noexcept nogil:
    """From f at sign * x, the derivatives in x."""
    return Jet(jet.value, sign * jet.d1, jet.d2, sign * jet.d3)


cdef struct Logistic:  # log(1 + exp(eta)) = lift + log1p(rest)
    vec lift, rest
    vec hit, miss


cdef inline Logistic logistic(Predictor eta) noexcept nogil:
    cdef vec rest, larger_side
    cdef bits positive
    if eta.factorised:
        larger_side = reciprocal(eta.exp + 1.0)
        return Logistic(splat(0.0), eta.exp, eta.exp * larger_side, larger_side)
    positive = less(splat(0.0), eta.value)
    rest = vexp(-magnitude(eta.value))
    larger_side = reciprocal(rest + 1.0)
    return Logistic(
        keep(positive, eta.value),
        rest,
        choose(positive, larger_side, rest * larger_side),
        choose(positive, rest * larger_side, larger_side),
    )


cdef inline Logistic logistic_of(vec x) noexcept nogil:
    return logistic(Predictor(x, x, False))


cdef inline Jet log_logistic(vec eta, Logistic odds, vec hits, vec misses) noexcept nogil:
    """hits log p + misses log(1 - p), where p = expit(eta)."""
    cdef vec shared = vlog1p(odds.rest)
    cdef vec curvature = -(hits + misses) * odds.hit * odds.miss
    return Jet(
        hits * (eta - odds.lift - shared) - misses * (odds.lift + shared),
        hits * odds.miss - misses * odds.hit,
        curvature,
        curvature * (odds.miss - odds.hit),
    )


cdef inline Jet log_logistic_cdf(vec x) noexcept nogil:
    return log_logistic(x, logistic_of(x), splat(1.0), splat(0.0))


cdef struct NormalCdf:  # Phi(x) = exp(jet.value) rest, and the jet has the derivatives of its log
    Jet jet
    vec rest, rest_minus_one


cdef inline NormalCdf normal_cdf(vec x) noexcept nogil:
    cdef bits negative = less(x, splat(0.0))
    cdef vec exponent = -0.5 * x * x
    cdef vec scaled_tail = 0.5 * erfcx(ROOT_HALF * magnitude(x))
    cdef vec bell = choose(negative, splat(1.0), vexp(exponent))
    cdef vec rest = choose(negative, scaled_tail, 1.0 - scaled_tail * bell)
    cdef vec hazard = 0.3989422804014327 * bell * reciprocal(rest)
    # Far to the left hazard + x cancels, and the first term of its series is closer.
    cdef vec gap = choose(less(x, splat(-1e4)), 2.5066282746310002 * rest, hazard + x)
    cdef vec d2 = -hazard * gap
    cdef vec d3 = keep(less(splat(-1e3), x), -d2 * (hazard + gap) - hazard)
    return NormalCdf(
        Jet(keep(negative, exponent), hazard, d2, d3),
        rest,
        choose(negative, rest - 1.0, -scaled_tail * bell),
    )


cdef inline Jet log_normal_cdf(vec x) noexcept nogil:
    cdef NormalCdf cdf = normal_cdf(x)
    cdf.jet.value += log_near(cdf.rest, cdf.rest_minus_one)
    return cdf.jet
