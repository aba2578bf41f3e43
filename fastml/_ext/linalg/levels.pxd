# The columns of a `Quantised` table, read as float32 vectors.

from libc.stdint cimport uint8_t

from fastml._ext.simd cimport vec32


cdef extern from * nogil:
    """
    INLINE vec32 load_levels(const uint8_t *p) {
    #if defined(__AVX512F__)
        return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)p)));
    #elif defined(__AVX2__)
        return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)p)));
    #elif defined(__SSE2__)
        int32_t word;
        memcpy(&word, p, sizeof word);
        __m128i zero = _mm_setzero_si128(), bytes = _mm_cvtsi32_si128(word);
        return _mm_cvtepi32_ps(_mm_unpacklo_epi16(_mm_unpacklo_epi8(bytes, zero), zero));
    #else
        return __builtin_convertvector((ints32){p[0], p[1], p[2], p[3]}, vec32);
    #endif
    }
    """
    vec32 load_levels(const uint8_t*)
