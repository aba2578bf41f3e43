"""Newton's method on the coefficients that are not zero, with their signs held.

`factor` is the upper Cholesky factor of their Hessian. A zero on its diagonal marks a coefficient
that no longer moves.
"""

import numpy as np

from fastml._kernels.jit import kernel
from fastml._kernels.linalg.triangular import back_substitute, delete_row, forward_substitute
from fastml._kernels.linalg.vectors import subtract_multiple
from fastml._typing import Read, Write


@kernel
def active_set_newton(
    signs: Read, max_steps: int, factor: Write, neg_grad: Write, values: Write
) -> bool:
    """Take up to `max_steps` Newton steps on `values`, and return whether they reach the minimum.

    A step ends where the first value reaches zero. That value is removed from the factor, and the
    next step continues without it. A value whose entry in `signs` is 0 may cross zero.
    """
    step = np.empty(len(values))
    for _ in range(max_steps):
        for i in range(len(values)):
            step[i] = neg_grad[i]
        forward_substitute(factor, step)
        back_substitute(factor, step)
        length, blocking = 1.0, -1
        for i in range(len(values)):
            if signs[i] * step[i] < 0 and abs(values[i]) < length * abs(step[i]):
                length, blocking = abs(values[i] / step[i]), i
        for i in range(len(values)):
            values[i] += length * step[i]
            if i == blocking or signs[i] * values[i] < 0:
                values[i] = 0.0
            neg_grad[i] *= 1 - length
        if blocking < 0:
            return True
        delete_row(factor, blocking)
    return False


@kernel
def update_support(
    gram: Read, support: Read, values: Read, coef: Write, correlations: Write
) -> None:
    """Set coef[support] to `values`, and update the correlations."""
    for i in range(len(support)):
        j = support[i]
        subtract_multiple(correlations, values[i] - coef[j], gram[j])
        coef[j] = values[i]
