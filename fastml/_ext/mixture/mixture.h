/* The sizes that depend on the number of vector registers, and loops that GCC must unroll. */
#ifndef FASTML_MIXTURE_H
#define FASTML_MIXTURE_H

#include "simd.h"

#define VECTORS (VECTOR_BYTES == 64 ? 4 : 2)
#define BAND (VECTOR_BYTES == 64 ? 4 : 3)
#define MAX_HEIGHT (VECTOR_BYTES == 64 ? 5 : 3)
#define PANEL_ROWS (VECTORS * LANES64)

/* GCC would turn a plain loop into a `memset`, and then keep the vectors in memory. */
INLINE void fill(vec64 *vectors, int count, double value) {
#pragma GCC unroll 25
    for (int i = 0; i < count; i++) vectors[i] = splat64(value);
}

#endif
