# These are the operations on `vec`, a SIMD register of LANES doubles, and on `bits`, a mask for it.
#
# Cython takes a vec for a double, so + - * work, also with a scalar operand. A scalar must go
# through splat() to be divided, to divide, or to be passed or assigned as a vec: the C compiler
# rejects anything else.

from libc.math cimport sqrt

cdef extern from "math/simd.h" nogil:
    enum: LANES
    ctypedef double vec
    ctypedef double aliasing_vec  # A pointer to this may reach a vec within any struct.
    ctypedef unsigned long long bits
    const double* LANE_NUMBERS
    vec splat(double value)
    bits less(vec left, vec right)
    vec at_least(vec value, vec bound)  # A NaN value stays NaN.
    bits bits_of(vec value)
    vec from_bits(bits value)

cdef enum:
    MAX_LANES = 8  # Arrays that are read a register at a time have this many spare entries.


cdef inline vec load(const double* source) noexcept nogil:
    return (<const vec*>source)[0]


cdef inline void store(double* target, vec value) noexcept nogil:
    (<vec*>target)[0] = value


cdef inline Py_ssize_t registers_for(Py_ssize_t count) noexcept nogil:
    return (<size_t>count + LANES - 1) // <size_t>LANES


cdef inline bits first_lanes(Py_ssize_t count) noexcept nogil:
    return less(load(LANE_NUMBERS), splat(<double>count))


cdef inline bits every_lane() noexcept nogil:
    return less(splat(0.0), splat(1.0))


cdef inline vec keep(bits mask, vec value) noexcept nogil:
    """Give `value` where the mask is set and zero elsewhere, whatever the other lanes hold."""
    return from_bits(mask & bits_of(value))


cdef inline vec choose(bits mask, vec if_set, vec otherwise) noexcept nogil:
    return from_bits((mask & bits_of(if_set)) | (~mask & bits_of(otherwise)))


cdef inline vec at_most(vec value, vec bound) noexcept nogil:
    return -at_least(-value, -bound)


cdef inline vec magnitude(vec value) noexcept nogil:
    return from_bits(bits_of(value) & ~bits_of(splat(-0.0)))


cdef inline vec reciprocal(vec value) noexcept nogil:
    return splat(1.0) / value


cdef inline double larger(double left, double right) noexcept nogil:
    return left if left > right else right


cdef inline double smaller(double left, double right) noexcept nogil:
    return left if left < right else right


cdef inline double fold_lanes(vec value, bint maximum) noexcept nogil:
    cdef double[MAX_LANES] lanes
    store(lanes, value)
    for level in range(1, 4):
        width = LANES >> level
        for lane in range(width):
            if maximum:
                lanes[lane] = larger(lanes[lane], lanes[lane + width])
            else:
                lanes[lane] += lanes[lane + width]
    return lanes[0]


cdef inline double lane_sum(vec value) noexcept nogil:
    return fold_lanes(value, False)


cdef inline double lane_max(vec value) noexcept nogil:
    return fold_lanes(value, True)


cdef inline double first_lane(vec value) noexcept nogil:
    cdef double[MAX_LANES] lanes
    store(lanes, value)
    return lanes[0]


cdef inline bint any_lane(bits mask) noexcept nogil:
    return lane_max(keep(mask, splat(1.0))) != 0.0


cdef inline vec square_root(vec value) noexcept nogil:
    cdef double[MAX_LANES] lanes
    store(lanes, value)
    for lane in range(LANES):
        lanes[lane] = sqrt(lanes[lane])
    return load(lanes)


cdef inline double sum_of(const double* values, Py_ssize_t count) noexcept nogil:
    cdef vec total = splat(0.0)
    for i from 0 <= i < count by LANES:
        total += keep(first_lanes(count - i), load(values + i))
    return lane_sum(total)


cdef inline double dot(const double* left, const double* right, Py_ssize_t count) noexcept nogil:
    cdef vec total = splat(0.0)
    for i from 0 <= i < count by LANES:
        total += keep(first_lanes(count - i), load(left + i) * load(right + i))
    return lane_sum(total)
