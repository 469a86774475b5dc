# Each scrambling of the Sobol points estimates the integral without bias, and their spread gives
# the error. The number of points is fixed, or else is doubled until that error is small enough.
#
# Before many points are drawn, a few others measure the posterior's moments, to place them better.

cdef enum:
    PILOT_ROUNDS = 2


cdef inline int pilot_blocks(const Settings* settings) noexcept nogil:
    """Give the size of a pilot sample, which is 0 if the main one is too small to repay it."""
    cdef int blocks = settings.blocks * settings.sobol.scramblings if settings.blocks else 128
    if settings.sobol.table == NULL or blocks < 32:
        return 0
    return 4 if blocks < 128 else 16 if blocks < 1024 else 128


cdef void set_pilot_grid(
    Grid* grid, const Settings* settings, const ModeSearch* search, uint64_t seed, int round
) noexcept nogil:
    points = SobolPoints(settings.sobol.table, mixed(seed) + round, 1, 0)
    set_sampled_grid(grid, search, points, pilot_blocks(settings), settings.q)


cdef bint follow_pilot(ModeSearch* search, const Grid* grid, const GridSums* sums) noexcept nogil:
    """Move the centre and scale towards a pilot's moments, and return whether they have moved.

    They stay if the weights are nearly equal, since the pilot's noise would then do more harm.
    """
    cdef double[MAX_SQUARE] root, half, covariance
    cdef double[MAX_EFFECTS] mean, row
    cdef int q = grid.q, last = q * q - 1
    cdef double effective = sums.total * sums.total / sums.squares
    if not effective < power(0.98, q) * grid.axes[0].count:
        return False
    # The covariance is taken in the grid's own units, where it can be shrunk towards the identity.
    cdef double trust = effective / (effective + 2.0 * q)
    invert(search.scale, root, q)
    for k in range(q):
        mean[k] = sums.first_moments[k] / sums.total
    for k in range(q):
        for j in range(q):
            row[j] = sums.second_moments[min(k, j) * q + max(k, j)] / sums.total - mean[k] * mean[j]
        multiply(root, row, half + k * q, q)
    for k in range(q):
        for j in range(q):
            row[j] = half[j * q + k]
        multiply(root, row, covariance + k * q, q)
    for k in range(q * q):  # In reverse order, a Cholesky root is the upper one that is needed.
        half[last - k] = trust * covariance[k] + (1.0 - trust) * (k % (q + 1) == 0)
    if not cholesky(half, q):
        return False
    for k in range(q):
        search.mode[k] += trust * mean[k]
        for j in range(q - 1, k - 1, -1):
            entry = 0.0
            for i in range(k, j + 1):
                entry += search.scale[k * q + i] * half[last - (j * q + i)]
            search.scale[k * q + j] = entry
    return True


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


cdef bint refine_sampling(
    Rule* rule, const Settings* settings, const GridSums* sums
) noexcept nogil:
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
