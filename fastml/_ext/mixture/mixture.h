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

/* As `_exponentiate` in _kernels/mixture/log_sum_exp.py. */
#define EACH_VECTOR _Pragma("GCC unroll 4") for (int v = 0; v < VECTORS; v++)
INLINE void exponentiate(vec64 *x) {
    const double underflow = -709, rounder = 1.5 * (1ll << 52) + 1023;
    const double ln2_high = 0.6931471803691238, ln2_low = 1.9082149292705877e-10;
    double factorial = 6227020800; /* of 13, the highest power */
    vec64 r[VECTORS], series[VECTORS];
    EACH_VECTOR {
        vec64 clamped = maximum64(x[v], splat64(underflow));
        vec64 rounded = clamped * 1.4426950408889634 + rounder, k = rounded - rounder;
        r[v] = clamped - k * ln2_high - k * ln2_low;
        x[v] = (vec64)((ints64)rounded << 52);
        series[v] = r[v] * (1 / factorial) + 13 / factorial;
    }
#pragma GCC unroll 6
    for (int power = 11; power > 0; power -= 2) {
        factorial /= (power + 2) * (power + 1);
        EACH_VECTOR {
            vec64 pair = r[v] * (1 / factorial) + power / factorial;
            series[v] = series[v] * (r[v] * r[v]) + pair;
        }
    }
    EACH_VECTOR x[v] *= series[v];
}

#endif
