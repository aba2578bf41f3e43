"""Newton's method on the coefficients that are not zero, with their signs held.

`factor` is the upper Cholesky factor of their Hessian. A zero on its diagonal marks a coefficient
that no longer moves.
"""

import numpy as np

from fastml._kernels.jit import helper, kernel
from fastml._kernels.linalg.cholesky import eliminate
from fastml._kernels.linalg.triangular import back_substitute, delete_row, forward_substitute
from fastml._kernels.linalg.vectors import subtract_multiple
from fastml._typing import Array, Read, Write


@kernel
def active_set_newton(
    signs: Read, max_steps: int, factor: Write, neg_grad: Write, values: Write
) -> bool:
    """Take up to `max_steps` Newton steps on `values`, and return whether they reach the minimum.

    A step ends where the first value reaches zero. That value is removed from the factor, and the
    next step continues without it. A value whose entry in `signs` is 0 may cross zero.
    """
    return _take_steps(signs, max_steps, factor, neg_grad, values, np.empty(len(values)))


@kernel
def update_support(
    gram: Read, support: Read, values: Read, coef: Write, correlations: Write
) -> None:
    """Set coef[support] to `values`, and update the correlations."""
    _update(gram, support, values, coef, correlations)


@kernel
def minimise_on_support(
    gram: Read,
    l1: Read,
    l2: Read,
    positive: bool,
    damping: float,
    support: Read,
    coef: Write,
    correlations: Write,
) -> None:
    """Factorise the damped Hessian of a small support, take all steps, and update."""
    size = len(support)
    factor, vectors = np.zeros((size, size)), np.empty((5, size))
    signs, neg_grad, values, min_pivots = vectors[0], vectors[1], vectors[2], vectors[3]
    for i in range(size):
        j = support[i]
        for k in range(i, size):
            factor[i, k] = gram[j, support[k]]
        diagonal = gram[j, j] + l2[j]
        factor[i, i], min_pivots[i] = diagonal * (1 + damping), diagonal * (damping / 2)
        values[i], signs[i] = coef[j], np.sign(coef[j]) * (positive or l1[j] > 0)
        neg_grad[i] = correlations[j] - l1[j] * signs[i] - l2[j] * coef[j]
    eliminate(factor, factor[:0], min_pivots, 0, size, False)
    _take_steps(signs, size + 1, factor, neg_grad, values, vectors[4])
    _update(gram, support, values, coef, correlations)


@helper
def _take_steps(
    signs: Array, max_steps: int, factor: Array, neg_grad: Array, values: Array, step: Array
) -> bool:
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


@helper
def _update(gram: Array, support: Array, values: Array, coef: Array, correlations: Array) -> None:
    for i in range(len(support)):
        j = support[i]
        subtract_multiple(correlations, values[i] - coef[j], gram[j])
        coef[j] = values[i]
