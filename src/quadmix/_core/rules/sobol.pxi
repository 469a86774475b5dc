# These functions make scrambled Sobol points, and spread them in a bell shape over the real line.
#
# A scrambling permutes each binary digit by a hash of the digits before it (Owen), so every point
# is uniform, and the points together are still evenly spread. Multiplication carries only towards
# higher bits, so the hash works on reversed bits (Laine and Karras; the constants are Vegdahl's).

cdef enum:
    BLOCK_POINTS = 32  # A tile has a block of this many points, and their mirror images.
    BLOCK_BITS = 13  # A scrambling has at most 2^13 blocks.
    MAX_SCRAMBLINGS = 16


# This describes some blocks of points, of which the scramblings take one each in turn.
cdef struct SobolPoints:
    # Each dimension has a row with its first block, and then its later direction numbers.
    const uint32_t* table  # This is NULL if no points are used.
    uint64_t seed
    int scramblings
    int first_block


cdef inline uint64_t mixed(uint64_t state) noexcept nogil:
    """Give a hash in which every bit depends on all those of the state (SplitMix64)."""
    state += 0x9E3779B97F4A7C15ULL
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ULL
    state = (state ^ (state >> 27)) * 0x94D049BB133111EBULL
    return state ^ (state >> 31)


cdef inline uint32_t scrambled(uint32_t digits, uint64_t key) noexcept nogil:
    """Take a point with its first digit in the lowest bit, and give it with that in the highest."""
    digits ^= digits * 0x3D20ADEAU
    digits = (digits + <uint32_t>key) * (<uint32_t>(key >> 32) | 1U)
    digits ^= digits * 0x05526C56U
    digits ^= digits * 0x53A22864U
    digits = (digits >> 1 & 0x55555555U) | (digits & 0x55555555U) << 1
    digits = (digits >> 2 & 0x33333333U) | (digits & 0x33333333U) << 2
    digits = (digits >> 4 & 0x0F0F0F0FU) | (digits & 0x0F0F0F0FU) << 4
    digits = (digits >> 8 & 0x00FF00FFU) | (digits & 0x00FF00FFU) << 8
    return digits >> 16 | digits << 16


cdef void draw_block(
    const SobolPoints* points, Py_ssize_t index, double* x, double* log_weights, int q
) noexcept nogil:
    """Write a block of points into the rows of x, and the logs of their weights.

    With y uniform on (-1, 1) and w = -log(1 - y^2), a point is the root of w (a + b w), with
    the sign of y. That is nearly normal, but its tails are exponential, so no weight can be huge.
    With a = pi / 2 it would be standard normal near 0, and it is 8% wider than that.
    """
    cdef Py_ssize_t block = points.first_block + index // points.scramblings
    cdef uint64_t key = mixed(points.seed) + <uint64_t>(index % points.scramblings) * MAX_EFFECTS
    cdef double a = 1.83, b = 0.064
    cdef uint32_t start
    cdef vec y, rest, w, size, numerator, denominator
    for k in range(q):
        row, start = points.table + k * (BLOCK_POINTS + BLOCK_BITS), 0
        for bit in range(BLOCK_BITS):
            start ^= row[BLOCK_POINTS + bit] if block >> bit & 1 else 0U
        own_key, out = mixed(key + k), x + k * LINE_NODES
        for i in range(BLOCK_POINTS):
            out[i] = (<int32_t>scrambled(start ^ row[i], own_key) + 0.5) * (1.0 / 2147483648.0)
    for j from 0 <= j < BLOCK_POINTS by LANES:
        numerator = denominator = splat(1.0)
        for k in range(q):
            y = load(x + k * LINE_NODES + j)
            rest = (1.0 - y) * (1.0 + y)
            w = -log_near(rest, -y * y)
            size = square_root(w * (a + b * w))
            store(x + k * LINE_NODES + j, choose(less(y, splat(0.0)), -size, size))
            numerator *= (2.0 * a + 4.0 * b * w) * magnitude(y)
            denominator *= size * rest
        store(log_weights + j, vlog(numerator / denominator) - q * HALF_LOG_TWO_PI)
