/* The sizes of _kernels/mixture_*.py that follow from the number of registers. */
#ifndef FASTML_MIXTURE_H
#define FASTML_MIXTURE_H

#include "simd.h"

#define VECTORS (VECTOR_BYTES == 64 ? 4 : 2)
#define BAND (VECTOR_BYTES == 64 ? 4 : 3)
#define COPIES (VECTOR_BYTES < 64)
#define PANEL_ROWS (VECTORS * LANES64)

#endif
