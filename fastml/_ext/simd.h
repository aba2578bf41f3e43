/* The vector operations of _kernels/simd/, on the vector types of GCC and Clang.
 * A mask is a vector of the compared type whose true lanes have all their bits set. `select` needs
 * such a mask. `bits` reads each lane's sign alone, so it takes negative integers too. */
#ifndef FASTML_SIMD_H
#define FASTML_SIMD_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
#elif defined(__SSE2__)
#define VECTOR_BYTES 16
#define X86(name) _mm_##name
#else
#define VECTOR_BYTES 16
#endif
#ifdef X86
#include <immintrin.h>
#endif

#define LANES32 (VECTOR_BYTES / 4)
#define LANES64 (VECTOR_BYTES / 8)
#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE(width) for (int lane = 0; lane < LANES##width; lane++)

typedef float vec32 __attribute__((vector_size(VECTOR_BYTES)));
typedef double vec64 __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ints32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t ints64 __attribute__((vector_size(VECTOR_BYTES)));
typedef float narrow64 __attribute__((vector_size(VECTOR_BYTES / 2))); /* a vec64 in float32 */

/* ---- What needs the processor's own instructions to be quick */

#if defined(__AVX512F__)
#define FIRST(count, lanes) ((count) >= lanes ? 0xffff : (count) > 0 ? (1u << (count)) - 1 : 0)
#define BITS(width, kind, mask) _mm512_movepi##width##_mask((__m512i)mask)
#define LOAD_FIRST(width, kind, v, p, n) v = _mm512_maskz_loadu_##kind(FIRST(n, LANES##width), p)
#define STORE_FIRST(width, kind, p, v, n) _mm512_mask_storeu_##kind(p, FIRST(n, LANES##width), v)
#define SELECT(width, kind, mask, a, b) _mm512_mask_blend_##kind(BITS(width, kind, mask), b, a)
#elif defined(__AVX2__)
#define FIRST(width, n) \
    ((__m256i)(iota##width() < splat##width(n < LANES##width ? n : LANES##width)))
#define LOAD_FIRST(width, kind, v, p, n) v = _mm256_maskload_##kind(p, FIRST(width, n))
#define STORE_FIRST(width, kind, p, v, n) _mm256_maskstore_##kind(p, FIRST(width, n), v)
#define SELECT(width, kind, mask, a, b) _mm256_blendv_##kind(b, a, mask)
#else
#define LOAD_FIRST(width, kind, v, p, n) EACH_LANE(width) v[lane] = lane < n ? p[lane] : 0
#define STORE_FIRST(width, kind, p, v, n) EACH_LANE(width) if (lane < n) p[lane] = v[lane]
#define SELECT(width, kind, mask, a, b) \
    (vec##width)(((ints##width)mask & (ints##width)a) | (~(ints##width)mask & (ints##width)b))
#endif

#ifdef X86
#ifndef BITS
#define BITS(width, kind, mask) X86(movemask_##kind)(mask)
#endif
#define MINIMUM(width, kind, a, b) X86(min_##kind)(a, b)
#define MAXIMUM(width, kind, a, b) X86(max_##kind)(a, b)
#define SQRT(width, kind, v) v = X86(sqrt_##kind)(v)
#else
#define BITS(width, kind, mask) \
    ({ int64_t word = 0; EACH_LANE(width) word |= (((ints##width)mask)[lane] < 0) << lane; word; })
#define MINIMUM(width, kind, a, b) select##width(less##width(a, b), a, b)
#define MAXIMUM(width, kind, a, b) select##width(less##width(b, a), a, b)
#define SQRT(width, kind, v) EACH_LANE(width) v[lane] = sqrt(v[lane])
#endif

#if defined(__AVX512F__)
#define FOLD(width, kind, v, name, combine) return _mm512_reduce_##name##_##kind(v)
#else
#define FOLD(width, kind, v, name, combine)                                                     \
    _Pragma("GCC unroll 4") for (int half = LANES##width / 2; half > 0; half /= 2) {            \
        vec##width upper;                                                                       \
        _Pragma("GCC unroll 8") EACH_LANE(width) upper[lane] = v[(lane + half) % LANES##width]; \
        v = combine(v, upper);                                                                  \
    }                                                                                           \
    return v[0]
#endif
#define ADD(a, b) ((a) + (b))

/* ---- The operations, for float32 and for float64 */

#define DEFINE_OPERATIONS(w, real, kind)                                                        \
    INLINE vec##w splat##w(real x) { return x - (vec##w){0}; }                                  \
    INLINE vec##w iota##w(void) { vec##w v; EACH_LANE(w) v[lane] = lane; return v; }            \
    INLINE real lane##w(vec##w v, ptrdiff_t lane) { return v[lane]; }                           \
    INLINE vec##w load_##real(const real *p) { vec##w v; memcpy(&v, p, sizeof v); return v; }   \
    INLINE void store_##real(real *p, vec##w v) {                                               \
        typedef real unaligned __attribute__((vector_size(VECTOR_BYTES), aligned(4)));          \
        *(unaligned *)p = v;                                                                    \
    }                                                                                           \
    INLINE vec##w load_first_##real(const real *p, ptrdiff_t n) {                               \
        vec##w v; LOAD_FIRST(w, kind, v, p, n); return v;                                       \
    }                                                                                           \
    INLINE void store_first_##real(real *p, vec##w v, ptrdiff_t n) {                            \
        STORE_FIRST(w, kind, p, v, n);                                                          \
    }                                                                                           \
    INLINE vec##w less##w(vec##w a, vec##w b) { return (vec##w)(a < b); }                       \
    INLINE vec##w less_equal##w(vec##w a, vec##w b) { return (vec##w)(a <= b); }                \
    INLINE vec##w equal##w(vec##w a, vec##w b) { return (vec##w)(a == b); }                     \
    INLINE vec##w both##w(vec##w a, vec##w b) { return (vec##w)((ints##w)a & (ints##w)b); }     \
    INLINE vec##w either##w(vec##w a, vec##w b) { return (vec##w)((ints##w)a | (ints##w)b); }   \
    INLINE int64_t bits##w(vec##w mask) { return BITS(w, kind, mask); }                         \
    INLINE vec##w select##w(vec##w m, vec##w a, vec##w b) { return SELECT(w, kind, m, a, b); }  \
    INLINE vec##w minimum##w(vec##w a, vec##w b) { return MINIMUM(w, kind, a, b); }             \
    INLINE vec##w maximum##w(vec##w a, vec##w b) { return MAXIMUM(w, kind, a, b); }             \
    INLINE vec##w absolute##w(vec##w v) { return (vec##w)((ints##w)v & INT##w##_MAX); }         \
    INLINE vec##w sqrt##w(vec##w v) { SQRT(w, kind, v); return v; }                             \
    INLINE real total##w(vec##w v) { FOLD(w, kind, v, add, ADD); }                              \
    INLINE real least##w(vec##w v) { FOLD(w, kind, v, min, minimum##w); }                       \
    INLINE real greatest##w(vec##w v) { FOLD(w, kind, v, max, maximum##w); }

DEFINE_OPERATIONS(32, float, ps)
DEFINE_OPERATIONS(64, double, pd)

/* ---- float32 memory seen as float64 lanes */

INLINE vec64 widen(narrow64 v) {
#if defined(__AVX2__)
    return X86(cvtps_pd)(v);
#else
    return __builtin_convertvector(v, vec64);
#endif
}

INLINE vec64 load_widened(const float *p) {
    narrow64 v;
    memcpy(&v, p, sizeof v);
    return widen(v);
}

INLINE vec64 load_first_widened(const float *p, ptrdiff_t n) {
#if defined(__AVX512VL__) /* a masked access of full width would often straddle two cache lines */
    return widen(_mm256_maskz_loadu_ps(FIRST(n, LANES64), p));
#else
    union { vec32 whole; narrow64 low; } v = {load_first_float(p, n < LANES64 ? n : LANES64)};
    return widen(v.low);
#endif
}

INLINE void store_narrowed(float *p, vec64 v) {
    typedef float unaligned __attribute__((vector_size(VECTOR_BYTES / 2), aligned(4)));
    *(unaligned *)p = __builtin_convertvector(v, narrow64);
}

INLINE void store_first_narrowed(float *p, vec64 v, ptrdiff_t n) {
#if defined(__AVX512VL__)
    _mm256_mask_storeu_ps(p, FIRST(n, LANES64), __builtin_convertvector(v, narrow64));
#else
    union { vec32 whole; narrow64 low; } u = {{0}};
    u.low = __builtin_convertvector(v, narrow64);
    store_first_float(p, u.whole, n < LANES64 ? n : LANES64);
#endif
}

/* ---- Square tiles of float32 */

/* LANES32 values of (p - origin) * scale, rounded to float32; zero beyond the first n. */
INLINE vec32 load_centred_float(const float *p, const float *origin, float scale, ptrdiff_t n) {
    return (load_first_float(p, n) - load_first_float(origin, n)) * scale;
}

INLINE vec32 load_centred_double(const double *p, const double *origin, double scale, ptrdiff_t n) {
    typedef double wide __attribute__((vector_size(2 * VECTOR_BYTES)));
    union { wide whole; vec64 half[2]; } v;
    for (int h = 0; h < 2; h++) {
        ptrdiff_t at = h * LANES64;
        v.half[h] = (load_first_double(p + at, n - at) - load_first_double(origin + at, n - at));
        v.half[h] *= scale;
    }
    return __builtin_convertvector(v.whole, vec32);
}

#ifdef __clang__
#define SHUFFLE(w, v, a, b, lanes) \
    EACH_LANE(w) v[lane] = lanes[lane] < LANES##w ? a[lanes[lane]] : b[lanes[lane] - LANES##w]
#else
#define SHUFFLE(w, v, a, b, lanes) v = __builtin_shuffle(a, b, lanes)
#endif

/* Swaps the off-diagonal blocks of ever larger squares. */
#define DEFINE_TRANSPOSE(w)                                                   \
    INLINE void transpose##w(vec##w *rows) {                                  \
        ints##w lanes = __builtin_convertvector(iota##w(), ints##w);          \
        _Pragma("GCC unroll 4")                                               \
        for (int step = 1; step < LANES##w; step *= 2) {                      \
            ints##w low = lanes + (((lanes & step) != 0) & (LANES##w - step)); \
            ints##w high = low + step;                                        \
            _Pragma("GCC unroll 16")                                          \
            for (int top = 0; top < LANES##w; top++) {                        \
                if (top & step) continue;                                     \
                vec##w a = rows[top], b = rows[top + step];                   \
                SHUFFLE(w, rows[top], a, b, low);                             \
                SHUFFLE(w, rows[top + step], a, b, high);                     \
            }                                                                 \
        }                                                                     \
    }

DEFINE_TRANSPOSE(32)
DEFINE_TRANSPOSE(64)

/* Write a small integer over the bits of `mask` in every lane, and read it back. */
INLINE vec32 tag32(vec32 v, int32_t mask, int32_t tag) { return (vec32)(((ints32)v & ~mask) | tag); }
INLINE vec32 tags32(vec32 v, int32_t mask) {
    return __builtin_convertvector((ints32)v & mask, vec32);
}

/* ---- exp, as in _kernels/simd/exponential.py */

#define EXP_UNDERFLOW -709.0
#define EACH_VECTOR _Pragma("GCC unroll 4") for (int v = 0; v < count; v++)

/* `count` is a constant of at most four. */
INLINE void exponentiate64(vec64 *x, int count) {
    static const double taylor[] = {1., 1., 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040,
        1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    const double rounder = 1.5 * (1ll << 52) + 1023;
    const double ln2_high = 0.6931471803691238, ln2_low = 1.9082149292705877e-10;
    vec64 r[4], series[4];
    EACH_VECTOR {
        vec64 rounded = x[v] * 1.4426950408889634 + rounder, k = rounded - rounder;
        r[v] = x[v] - k * ln2_high - k * ln2_low;
        x[v] = (vec64)((ints64)rounded << 52);
        series[v] = splat64(taylor[13]);
    }
#pragma GCC unroll 6
    for (int power = 12; power > 0; power -= 2) {
        EACH_VECTOR {
            vec64 pair = r[v] * taylor[power] + taylor[power - 1];
            series[v] = series[v] * (r[v] * r[v]) + pair;
        }
    }
    EACH_VECTOR x[v] *= series[v] * r[v] + 1;
}
#undef EACH_VECTOR

INLINE vec64 exponential64(vec64 x) {
    const double lowest = -708, highest = 709;
    vec64 value = minimum64(maximum64(x, splat64(lowest)), splat64(highest));
    exponentiate64(&value, 1);
    return select64(less64(x, splat64(lowest)), splat64(0), value);
}

/* ---- One name for float32 and float64 memory */

#define BY_MEMORY(p, on_float, on_double) _Generic(*(p), float: on_float, double: on_double)

#define simd_load_centred(p, ...) \
    BY_MEMORY(p, load_centred_float, load_centred_double)(p, __VA_ARGS__)
#define simd_load64(p) BY_MEMORY(p, load_widened, load_double)(p)
#define simd_load64_first(p, n) BY_MEMORY(p, load_first_widened, load_first_double)(p, n)
#define simd_store64(p, v) BY_MEMORY(p, store_narrowed, store_double)(p, v)
#define simd_store64_first(p, v, n) BY_MEMORY(p, store_first_narrowed, store_first_double)(p, v, n)

#endif
