# This layer has arithmetic on SIMD registers, small linear algebra and scratch memory.
