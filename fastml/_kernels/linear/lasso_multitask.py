"""Block coordinate descent for several targets that share their non-zero features."""

import numpy as np

from fastml._kernels.jit import kernel
from fastml._kernels.linear.coordinate_descent import best_coefficient, subtract_multiple
from fastml._typing import Read, Write


@kernel
def sweep_blocks(gram: Read, l1: Read, l2: Read, coef: Write, correlations: Write) -> None:
    """One sweep of the multi-task problem, which has a row for each target."""
    n_targets, size = coef.shape
    pull = np.empty(n_targets)
    for j in range(size):
        square = 0.0
        for k in range(n_targets):
            pull[k] = correlations[k, j] + gram[j, j] * coef[k, j]
            square += pull[k] ** 2
        length = best_coefficient(0.0, np.sqrt(square), gram[j, j], l1[j], l2[j], True)
        for k in range(n_targets):
            new = pull[k] * length / np.sqrt(square) if length else 0.0
            if new != coef[k, j]:
                subtract_multiple(correlations[k], new - coef[k, j], gram[j])
                coef[k, j] = new
