/* Comparisons that Cython cannot write. Chained, they stay in AVX-512's mask registers. */
#ifndef FASTML_EXTREMES_H
#define FASTML_EXTREMES_H

#include "simd.h"

/* A bit for each lane in which x is below the last of four values, and differs from the others. */
INLINE int64_t new_lanes(vec64 x, const vec64 *kept) {
#if defined(__AVX512F__)
    __mmask8 lanes = _mm512_cmp_pd_mask(x, kept[3], _CMP_LT_OQ);
    for (int k = 0; k < 3; k++) lanes = _mm512_mask_cmp_pd_mask(lanes, x, kept[k], _CMP_NEQ_UQ);
    return lanes;
#else
    return bits64((vec64)((x < kept[3]) & (x != kept[0]) & (x != kept[1]) & (x != kept[2])));
#endif
}

#endif
