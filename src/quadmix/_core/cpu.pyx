"""This finds which builds of the engine the processor can run."""

cdef extern from *:
    """
    #if defined(__GNUC__) && defined(__x86_64__)
    #define HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define HAS(feature) 0
    #endif
    #define HAS_AVX2 (HAS("avx2") && HAS("fma"))
    #define HAS_AVX512 (HAS_AVX2 && HAS("avx512f") && HAS("avx512dq") && HAS("avx512vl"))
    """
    const bint HAS_AVX2
    const bint HAS_AVX512


def supported_builds():
    """Give their names, fastest first."""
    return ("avx512",) * HAS_AVX512 + ("avx2",) * HAS_AVX2 + ("baseline",)
