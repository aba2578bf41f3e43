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

/* Those of the chosen `lanes` whose row's byte in `marks` is odd. */
INLINE int64_t marked_lanes(const uint8_t *marks, words32 v, int row_shift, int64_t lanes) {
    __m512i zero = _mm512_setzero_si512(), rows = (__m512i)(v >> row_shift);
    return lanes_with((words32)_mm512_mask_i32gather_epi32(zero, lanes, rows, marks, 1), 1);
}

/* Set the lowest bit of the `flagged` lanes, and write the chosen `lanes` one after another. */
INLINE void store_lanes(uint32_t *p, words32 v, int64_t flagged, int64_t lanes) {
    __m512i marked = _mm512_mask_or_epi32((__m512i)v, flagged, (__m512i)v, _mm512_set1_epi32(1));
    __m512i packed = _mm512_mask_compress_epi32(marked, lanes, marked);
    _mm512_mask_storeu_epi32(p, (1 << __builtin_popcountll(lanes)) - 1, packed);
}
#else
#define CAN_COMPRESS 0
#define marked_lanes(marks, v, row_shift, lanes) 0
#define store_lanes(p, v, flagged, lanes)
#endif

#endif
