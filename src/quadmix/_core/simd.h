/* The SIMD register type, as wide as the compiler's target allows. All arithmetic is in Cython. */
#include <stdint.h>
#include <string.h>

#if defined(__GNUC__) && !defined(QUADMIX_SCALAR)
#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX2__)
#define LANES 4
#else
#define LANES 2
#endif
typedef double vec __attribute__((vector_size(8 * LANES), aligned(8)));
typedef uint64_t bits __attribute__((vector_size(8 * LANES)));
#define less(a, b) ((bits)((a) < (b)))
#define bits_of(a) ((bits)(a))
#define from_bits(a) ((vec)(a))
/* Loops are specialised to a family, or to a number of effects, by inlining constant arguments. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#else
#define LANES 1
typedef double vec;
typedef uint64_t bits;
#define less(a, b) (0 - (bits)((a) < (b)))
static inline bits bits_of(vec a) { bits b; memcpy(&b, &a, 8); return b; }
static inline vec from_bits(bits b) { vec a; memcpy(&a, &b, 8); return a; }
#endif

#define splat(x) ((double)(x) - (vec){0})
