"""Block coordinate descent for several targets that share their non-zero features."""

import numpy as np

from fastml._kernels.jit import kernel
from fastml._kernels.linalg.vectors import subtract_multiple
from fastml._kernels.linear.coordinate_descent import soft_threshold
from fastml._typing import Read, Write


@kernel
def sweep_blocks(gram: Read, l1: Read, l2: Read, coef: Write, correlations: Write) -> None:
    """Sweep once by block soft thresholding. `coef` and `correlations` have a row per target."""
    n_targets, size = coef.shape
    neg_grad = np.empty(n_targets)
    for j in range(size):
        square = 0.0
        for k in range(n_targets):
            neg_grad[k] = correlations[k, j] + gram[j, j] * coef[k, j]
            square += neg_grad[k] ** 2
        length = soft_threshold(0.0, np.sqrt(square), gram[j, j], l1[j], l2[j], True)
        for k in range(n_targets):
            new = neg_grad[k] * length / np.sqrt(square) if length else 0.0
            if new != coef[k, j]:
                subtract_multiple(correlations[k], new - coef[k, j], gram[j])
                coef[k, j] = new
