/* The vector operations of the tree kernels, on the uint32 entries of runs. */
#ifndef FASTML_TREE_H
#define FASTML_TREE_H

#include "simd.h"

typedef uint32_t words32 __attribute__((vector_size(VECTOR_BYTES)));

INLINE words32 load_words(const uint32_t *p) {
    words32 v;
    memcpy(&v, p, sizeof v);
    return v;
}

INLINE void store_words(uint32_t *p, words32 v) {
    typedef uint32_t unaligned __attribute__((vector_size(VECTOR_BYTES), aligned(4)));
    *(unaligned *)p = v;
}

/* Write no more than `count` lanes. */
INLINE void store_first_words(uint32_t *p, words32 v, int64_t count) {
    count = count < LANES32 ? count : LANES32;
#if defined(__AVX512F__)
    _mm512_mask_storeu_epi32(p, (1 << count) - 1, (__m512i)v);
#else
    if (count == LANES32)
        store_words(p, v);
    else
        memcpy(p, &v, count * sizeof *p);
#endif
}

/* The lanes that have the bit `flag`, as the bits of an integer. */
INLINE int64_t lanes_with(words32 v, uint32_t flag) {
    return bits32((vec32)(v << __builtin_clz(flag)));
}

/* How many of a vector of keys are less than `key`. None is negative. */
INLINE int64_t count_below(const int64_t *keys, int64_t key) {
    int64_t v __attribute__((vector_size(VECTOR_BYTES)));
    memcpy(&v, keys, sizeof v);
    return __builtin_popcountll(bits64((vec64)(v - key)));
}

#if defined(__AVX512F__)
#define CAN_COMPRESS 1

/* Set the lowest bit of the `flagged` lanes, and move the chosen `lanes` to the front. */
INLINE words32 packed_lanes(words32 v, int64_t flagged, int64_t lanes) {
    __m512i marked = _mm512_mask_or_epi32((__m512i)v, flagged, (__m512i)v, _mm512_set1_epi32(1));
    return (words32)_mm512_mask_compress_epi32(marked, lanes, marked);
}
#else
#define CAN_COMPRESS 0
#define packed_lanes(v, flagged, lanes) (v)
#endif

#endif
