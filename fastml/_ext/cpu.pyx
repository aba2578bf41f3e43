"""Which of the instruction sets that the kernels are built for this processor runs."""

cdef extern from *:
    """
    #ifdef __x86_64__
    #define has(feature) __builtin_cpu_supports(feature)
    #else
    #define has(feature) 0
    #endif
    #define runs_v3() (has("avx2") && has("fma") && has("bmi") && has("bmi2"))
    #define runs_v4() (runs_v3() && has("avx512f") && has("avx512vl") && has("avx512bw") \\
                       && has("avx512dq") && has("avx512cd"))
    """
    bint runs_v3()
    bint runs_v4()


def levels():
    """Their names, best first."""
    return ["v4"] * runs_v4() + ["v3"] * runs_v3() + ["baseline"]
