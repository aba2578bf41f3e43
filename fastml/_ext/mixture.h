/* The lanes a[0], b[0], a[1], b[1], ... of two vectors: the first half of them, and the second. */
#ifndef FASTML_MIXTURE_H
#define FASTML_MIXTURE_H

#include "simd.h"

#define PAIR(i) (i), (i) + LANES64
#if LANES64 == 8
#define PAIRS(i) PAIR(i), PAIR(i + 1), PAIR(i + 2), PAIR(i + 3)
#elif LANES64 == 4
#define PAIRS(i) PAIR(i), PAIR(i + 1)
#else
#define PAIRS(i) PAIR(i)
#endif

#ifdef __clang__
#define INTERLEAVE(a, b, first) __builtin_shufflevector(a, b, PAIRS(first))
#else
#define INTERLEAVE(a, b, first) __builtin_shuffle(a, b, (ints64){PAIRS(first)})
#endif

INLINE vec64 interleave_low(vec64 a, vec64 b) { return INTERLEAVE(a, b, 0); }
INLINE vec64 interleave_high(vec64 a, vec64 b) { return INTERLEAVE(a, b, LANES64 / 2); }

/* The sizes of _kernels/mixture_*.py that follow from the number of registers. */
#define VECTORS (VECTOR_BYTES == 64 ? 4 : 2)
#define BAND (VECTOR_BYTES == 64 ? 4 : 3)
#define PANEL_ROWS (VECTORS * LANES64)

#endif
