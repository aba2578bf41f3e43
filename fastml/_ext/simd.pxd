# The vector operations of simd.h. Cython takes a vector for a scalar and passes `+ - * /` on to
# the C compiler. It must not compare vectors (use `less32`) or assign them a scalar (`splat32`).
# A loop that steps by a vector is written `for j from 0 <= j < d by LANES64`: to compile a `range`,
# Cython has to know the value of its step.

from libc.stdint cimport int64_t


cdef extern from "simd.h" nogil:
    enum:
        VECTOR_BYTES
        LANES32
        LANES64

    ctypedef float vec32
    ctypedef double vec64

    # The return type of a function that must be inlined, because it is only fast where its
    # arguments are constants. Cython's `inline` is just a hint.
    ctypedef void inlined "__attribute__((always_inline)) void"
    # That of a function that must not be. In a function of very many loops, GCC spills registers.
    ctypedef void not_inlined "__attribute__((noinline)) void"

    vec32 splat32(float)
    vec64 splat64(double)
    vec32 iota32()
    vec64 iota64()

    vec32 load32 "load_float"(const float*)
    vec32 load32_first "load_first_float"(const float*, Py_ssize_t count)
    void store32 "store_float"(float*, vec32)
    void store32_first "store_first_float"(float*, vec32, Py_ssize_t count)

    # These take float32 or float64 memory.
    vec64 load64 "simd_load64"(const void*)
    vec64 load64_first "simd_load64_first"(const void*, Py_ssize_t count)
    void store64 "simd_store64"(void*, vec64)
    void store64_first "simd_store64_first"(void*, vec64, Py_ssize_t count)

    vec32 less32(vec32, vec32)
    vec32 less_equal32(vec32, vec32)
    vec32 equal32(vec32, vec32)
    vec32 both32(vec32, vec32)
    vec32 either32(vec32, vec32)
    vec32 minimum32(vec32, vec32)
    vec32 maximum32(vec32, vec32)
    vec32 select32(vec32 mask, vec32 yes, vec32 no)
    vec32 absolute32(vec32)
    vec32 sqrt32(vec32)
    int64_t bits32(vec32 mask)
    float lane32(vec32, Py_ssize_t)
    float total32(vec32)
    float least32(vec32)
    float greatest32(vec32)

    vec64 less64(vec64, vec64)
    vec64 less_equal64(vec64, vec64)
    vec64 equal64(vec64, vec64)
    vec64 both64(vec64, vec64)
    vec64 either64(vec64, vec64)
    vec64 minimum64(vec64, vec64)
    vec64 maximum64(vec64, vec64)
    vec64 select64(vec64 mask, vec64 yes, vec64 no)
    vec64 absolute64(vec64)
    vec64 sqrt64(vec64)
    vec64 exp64 "exponential64"(vec64)
    int64_t bits64(vec64 mask)
    double lane64(vec64, Py_ssize_t)
    double total64(vec64)
    double least64(vec64)
    double greatest64(vec64)

    vec32 load_centred "simd_load_centred"(const void*, const void* origin, double, Py_ssize_t)
    void transpose32(vec32* rows)
    void transpose64(vec64* rows)
    vec32 tag32(vec32, int mask, int tag)
    vec32 tags32(vec32, int mask)

    int count_bits "__builtin_popcountll"(int64_t)
    int lowest_bit "__builtin_ctzll"(int64_t)
    void prefetch "__builtin_prefetch"(const void*)


ctypedef fused vec:
    vec32
    vec64
