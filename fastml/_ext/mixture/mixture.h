/* The sizes that depend on the number of vector registers, as in _kernels/mixture/. */
#ifndef FASTML_MIXTURE_H
#define FASTML_MIXTURE_H

#include "simd.h"

#define VECTORS (VECTOR_BYTES == 64 ? 4 : 2)
#define BAND (VECTOR_BYTES == 64 ? 4 : 3)
#define COPY_BAND (VECTOR_BYTES < 64)
#define PANEL_ROWS (VECTORS * LANES64)

#endif
