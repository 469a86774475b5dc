# Each scrambling of the Sobol points estimates the integral without bias, and their spread gives
# the error. The number of points is fixed, or else is doubled until that error is small enough.


cdef void begin_sampling(Rule* rule, const Settings* settings) noexcept nogil:
    rule.stage, rule.first_block, rule.blocks = SOBOL, 0, max(settings.blocks, 1)


cdef double record_estimates(Rule* rule, int count, const GridSums* sums) noexcept nogil:
    """Join the last blocks to those before, and return three standard errors of the log."""
    cdef double value = log_total(sums), share = 1.0, variance = 0.0
    if rule.first_block:  # There are as many new blocks as old ones.
        share = 1.0 / (1.0 + exp(rule.value - value))
        value = larger(value, rule.value) + log(0.5 + 0.5 * exp(-fabs(value - rule.value)))
    for k in range(count):
        deviation = count * sums.by_scrambling[k] / sums.total - 1.0 if sums.total > 0.0 else 0.0
        kept = rule.deviations[k] if rule.first_block else 0.0
        rule.deviations[k] = kept + share * (deviation - kept)
        variance += rule.deviations[k] * rule.deviations[k] / (count - 1)
    rule.value, rule.first_block = value, 0
    return 3.0 * sqrt(variance / count)


cdef bint refine_sampling(Rule* rule, const Settings* settings, const GridSums* sums) noexcept nogil:
    """Accept the points so far and return True, or ask for as many again."""
    cdef double error = record_estimates(rule, settings.sobol.scramblings, sums)
    cdef double before = rule.last_change
    rule.last_change = error
    if not settings.blocks:
        # To stop at the first small estimate would favour those that are too small by chance.
        error = larger(error, 0.45 * before) if rule.blocks > 1 else INFINITY
    if error <= rule.tolerance:
        return accept(rule, settings, rule.value, error)
    # The error falls no faster than the number of points grows, so some tolerances are hopeless.
    cdef double at_best = error * rule.blocks / (1 << BLOCK_BITS)
    if settings.blocks or (rule.blocks >= 64 and not at_best <= rule.tolerance):
        rule.error = error
        return finish(rule, NODE_LIMIT)
    rule.first_block, rule.blocks = rule.blocks, 2 * rule.blocks
    return False
