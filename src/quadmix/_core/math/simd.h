/* This declares vec, the widest SIMD register of the target. All arithmetic is in Cython. */
#include <stdint.h>
#include <string.h>

#if defined(__GNUC__) && !defined(QUADMIX_SCALAR)
#ifdef __SSE2__
#include <immintrin.h>
#endif
/* A compiler does not reliably find the instruction for a maximum, so it is named. */
#if defined(__AVX512F__)
#define LANES 8
#define at_least(a, b) _mm512_max_pd(b, a)
#elif defined(__AVX2__)
#define LANES 4
#define at_least(a, b) _mm256_max_pd(b, a)
#elif defined(__SSE2__)
#define LANES 2
#define at_least(a, b) _mm_max_pd(b, a)
#else
#define LANES 2
#endif
typedef double vec __attribute__((vector_size(8 * LANES), aligned(8)));
typedef vec aliasing_vec __attribute__((may_alias));
typedef uint64_t bits __attribute__((vector_size(8 * LANES)));
#define less(a, b) ((bits)((a) < (b)))
#define bits_of(a) ((bits)(a))
#define from_bits(a) ((vec)(a))
/* Loops are specialised to a family, or to a number of effects, by inlining constant arguments. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#else
#define LANES 1
typedef double vec, aliasing_vec;
typedef uint64_t bits;
#define less(a, b) (0 - (bits)((a) < (b)))
static inline bits bits_of(vec a) { bits b; memcpy(&b, &a, 8); return b; }
static inline vec from_bits(bits b) { vec a; memcpy(&a, &b, 8); return a; }
#endif

#ifndef at_least
static inline vec at_least(vec a, vec b) {
    return from_bits((less(a, b) & bits_of(b)) | (~less(a, b) & bits_of(a)));
}
#endif
#define splat(x) ((double)(x) - (vec){0})
static const double LANE_NUMBERS[8] = {0, 1, 2, 3, 4, 5, 6, 7};
