# Scratch memory is one allocation for each thread, divided into arrays on cache-line boundaries.
#
# Every function named reserve_* runs twice: on an empty arena to measure how much is needed, and
# then on the allocated arena to set its pointers.

from libc.stdlib cimport malloc

from .simd cimport MAX_LANES

cdef extern from * nogil:
    """
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    #define FENCE_BYTES 64
    #else
    #define ASAN_POISON_MEMORY_REGION(start, size)
    #define FENCE_BYTES 0
    #endif
    """
    # AddressSanitizer would see only the whole allocation, so each array gets a fence.
    enum: FENCE_BYTES
    void fence "ASAN_POISON_MEMORY_REGION"(void* start, size_t size)


# An arena is the allocation, which is NULL while it is being measured, and the bytes taken from it.
cdef struct Arena:
    char* memory
    size_t used


cdef inline void* reserve(Arena* arena, size_t size) noexcept nogil:
    cdef size_t start = (<size_t>arena.memory + arena.used + 63) & ~<size_t>63
    arena.used = start - <size_t>arena.memory + size + FENCE_BYTES
    if arena.memory != NULL:
        fence(<void*>(start + size), FENCE_BYTES)
    return <void*>start


cdef inline double* reserve_doubles(Arena* arena, size_t count) noexcept nogil:
    return <double*>reserve(arena, (count + MAX_LANES) * sizeof(double))


cdef inline int allocate(Arena* arena) except -1:
    """Allocate what has been measured, so that the arrays can be reserved again."""
    arena.memory = <char*>malloc(arena.used + 64)
    if arena.memory == NULL:
        raise MemoryError(f"could not allocate {arena.used:,} bytes of scratch memory")
    arena.used = 0
    return 0


cdef inline void fill(double* target, double value, Py_ssize_t count) noexcept nogil:
    for i in range(count):
        target[i] = value


cdef inline void copy(double* target, const double* source, Py_ssize_t count) noexcept nogil:
    for i in range(count):
        target[i] = source[i]
