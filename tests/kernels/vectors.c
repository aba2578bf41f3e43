/* Each operation of the Cython kernels' headers, as a function that ctypes can call.
 * test_vectors.py has the same functions in Numba, and says what each must give. */
#include "tree/tree.h"

int vector_bytes(void) { return VECTOR_BYTES; }
int can_compress(void) { return CAN_COMPRESS; }

#define FOR_WIDTH(w, real)                                                                       \
    void lanewise##w(const real *a, const real *b, real *out) {                                  \
        vec##w x = load_##real(a), y = load_##real(b), yes = splat##w(1), no = splat##w(0);      \
        vec##w results[] = {                                                                     \
            x + y, x - y, x * y, x / y, -x, minimum##w(x, y), maximum##w(x, y), absolute##w(x),  \
            sqrt##w(x), select##w(less##w(x, y), x, y), select##w(less_equal##w(x, y), yes, no), \
            select##w(equal##w(x, y), yes, no),                                                  \
            select##w(both##w(less##w(x, y), less##w(no, x)), yes, no),                          \
            select##w(either##w(less##w(x, y), less##w(no, x)), yes, no),                        \
            splat##w(lane##w(x, 1)), iota##w(),                                                  \
        };                                                                                       \
        for (size_t k = 0; k < sizeof results / sizeof x; k++)                                   \
            store_##real(out + k * LANES##w, results[k]);                                        \
    }                                                                                            \
    void across##w(const real *a, const real *b, double *out) {                                  \
        vec##w x = load_##real(a);                                                               \
        int64_t word = bits##w(less##w(x, load_##real(b)));                                      \
        out[0] = total##w(x), out[1] = least##w(x), out[2] = greatest##w(x), out[3] = word;      \
        out[4] = __builtin_popcountll(word), out[5] = __builtin_ctzll(word | 1 << LANES##w);     \
    }                                                                                            \
    void partial##w(const real *a, real *out, double *loaded64, real *stored64, int64_t count) { \
        store_##real(out, load_first_##real(a, count));                                          \
        store_first_##real(out + LANES##w, load_##real(a), count);                               \
        simd_store64(loaded64, simd_load64_first(a, count));                                     \
        simd_store64_first(stored64, simd_load64(a), count);                                     \
        simd_store64(stored64 + LANES64, simd_load64(a));                                        \
    }                                                                                            \
    void centred##w(const real *a, const real *origin, float *out, int64_t count) {              \
        store_float(out, simd_load_centred(a, origin, 0.5, count));                              \
    }                                                                                            \
    void transposed##w(real *square) {                                                           \
        vec##w rows[LANES##w];                                                                   \
        EACH_LANE(w) rows[lane] = load_##real(square + lane * LANES##w);                         \
        transpose##w(rows);                                                                      \
        EACH_LANE(w) store_##real(square + lane * LANES##w, rows[lane]);                         \
    }

FOR_WIDTH(32, float)
FOR_WIDTH(64, double)

void exponentials(const double *x, double *out, int64_t n) {
    for (int64_t i = 0; i < n; i += LANES64)
        store_first_double(out + i, exponential64(load_first_double(x + i, n - i)), n - i);
}

void tagged(const float *a, float *out, int64_t tag) {
    vec32 v = tag32(load_float(a), 15, tag);
    store_float(out, v);
    store_float(out + LANES32, tags32(v, 15));
}

int flagged_lanes(const uint32_t *words, int64_t flag) { return lanes_with(load_words(words), flag); }
int keys_below(const int64_t *keys, int64_t key) { return count_below(keys, key); }

/* Set the lowest bit of the `flagged` words, and keep those of `lanes`. */
void compressed(const uint32_t *words, uint32_t *out, int64_t flagged, int64_t lanes) {
    words32 packed = packed_lanes(load_words(words), flagged, lanes);
    store_first_words(out, packed, __builtin_popcountll(lanes));
}
