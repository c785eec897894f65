# A `cdef vectorised name(...) noexcept nogil` function returns nothing. On x86 it is compiled twice, and the loader
# picks the AVX2 copy where the processor has it. NEON is part of every 64-bit ARM, so one copy serves there; it
# stays a function of its own, so that `make test-arm` can find it and check that it holds NEON instructions.
cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__)
    #define WATTSIFT_VECTORISED __attribute__((target_clones("avx2", "default"))) void
    #else
    #define WATTSIFT_VECTORISED __attribute__((noinline)) void
    #endif
    """
    ctypedef void vectorised "WATTSIFT_VECTORISED"
