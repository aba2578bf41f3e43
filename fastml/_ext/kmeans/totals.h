/* The twin of _kernels/simd/totals.py. It overwrites `rows`. */
#include "simd.h"

INLINE vec32 totals32(vec32 *rows) {
    ints32 lanes = __builtin_convertvector(iota32(), ints32);
#pragma GCC unroll 4
    for (int step = 1; step < LANES32; step *= 2) {
        ints32 low = lanes + (((lanes & step) != 0) & (LANES32 - step)), high = low + step;
#pragma GCC unroll 8
        for (int pair = 0; pair < LANES32 / 2; pair++) {
            if (2 * pair * step >= LANES32) continue;
            vec32 a = rows[2 * pair], b = rows[2 * pair + 1], first, second;
            SHUFFLE(32, first, a, b, low);
            SHUFFLE(32, second, a, b, high);
            rows[pair] = first + second;
        }
    }
    return rows[0];
}
