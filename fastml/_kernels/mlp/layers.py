"""The work of a layer between its matrix multiplications, each in one pass over a batch."""

import math

import numpy as np

from fastml._kernels.jit import helper, kernel
from fastml._kernels.simd import (
    LANES64,
    greatest,
    iota,
    load64_first,
    load_first,
    maximum,
    prefetch_to_write,
    select,
    splat,
    store_first,
    total,
)
from fastml._kernels.simd.exponential import exp64
from fastml._layouts.mlp import EXP, LOGISTIC, RELU, SOFTMAX, TANH
from fastml._layouts.sparse import Compressed
from fastml._typing import Read, Write

ROWS_AHEAD = 4  # prefetched, since a product may lie in the caches of several cores


@kernel
def gather(X: Read, rows: Read, batch: Write) -> None:
    """Copy `X[rows]` into `batch`."""
    for i in range(len(rows)):
        source = X[rows[i]]
        for j in range(len(source)):
            batch[i, j] = source[j]


@kernel
def sparse_product(X: Compressed, rows: Read, coefs: Read, out: Write) -> None:
    """Write `X[rows] @ coefs` to `out`."""
    for i in range(len(rows)):
        for j in range(out.shape[1]):
            out[i, j] = 0
        for stored in range(X.indptr[rows[i]], X.indptr[rows[i] + 1]):
            _add_multiple(out[i], X.data[stored], coefs[X.indices[stored]])


@kernel
def add_sparse_gradient(X: Compressed, rows: Read, deltas: Read, gradient: Write) -> None:
    """Add `X[rows].T @ deltas` to `gradient`."""
    for i in range(len(rows)):
        for stored in range(X.indptr[rows[i]], X.indptr[rows[i] + 1]):
            _add_multiple(gradient[X.indices[stored]], X.data[stored], deltas[i])


@helper
def _add_multiple(sums: Write, factor: float, terms: Read) -> None:
    n = len(sums)
    for j in range(0, n, len(splat(sums[0]))):
        store_first(
            sums, j, load_first(sums, j, n - j) + load_first(terms, j, n - j) * factor, n - j
        )


@kernel
def activate(activation: int, intercepts: Read, units: Write) -> None:
    """Add the intercepts, and apply a ReLU or logistic activation. A NaN stays a NaN.

    The caller applies tanh.
    """
    n, width = units.shape
    for i in range(n):
        if activation == LOGISTIC:
            for j in range(0, width, LANES64):
                left = width - j
                z = load64_first(units, (i, j), left) + load64_first(intercepts, j, left)
                store_first(units, (i, j), select(z == z, 1.0 / (1.0 + exp64(-z)), z), left)
        else:
            for j in range(0, width, len(splat(units[0, 0]))):
                left = width - j
                prefetch_to_write(units, (i + ROWS_AHEAD, j))
                sums = load_first(units, (i, j), left) + load_first(intercepts, j, left)
                store_first(units, (i, j), maximum(0, sums) if activation == RELU else sums, left)


@kernel
def backpropagate_activation(activation: int, units: Read, deltas: Write, sums: Write) -> None:
    """Multiply `deltas` by the activation's derivative, and add their column sums to `sums`.

    The derivative is computed from the activation's values, `units`. The sums are the gradient of
    the intercepts.
    """
    n, width = deltas.shape
    for i in range(n):
        for j in range(0, width, len(splat(sums[0]))):
            left = width - j
            prefetch_to_write(deltas, (i + ROWS_AHEAD, j))
            unit, delta = load_first(units, (i, j), left), load_first(deltas, (i, j), left)
            if activation == RELU:
                delta = select(unit > 0, delta, 0)
            elif activation == LOGISTIC:
                delta *= unit * (1 - unit)
            elif activation == TANH:
                delta *= 1 - unit * unit
            store_first(deltas, (i, j), delta, left)
            store_first(sums, j, load_first(sums, j, left) + delta, left)


@kernel
def loss_and_deltas(
    output: int, targets: Read, weights: Read, rows: Read, scale: float, scores: Write
) -> float:
    """Return the batch's weighted loss times `scale`, and overwrite `scores` with its gradient.

    The loss is computed from the scores and not from the probabilities, so nothing needs clipping.
    """
    loss = 0.0
    for i in range(len(rows)):
        target, weight = targets[rows[i]], scale * weights[rows[i]]
        if output == SOFTMAX:
            loss += weight * _cross_entropy(int(target[0]), weight, scores[i])
            continue
        for j in range(len(target)):
            term, mean = _loss_and_mean(output, np.float64(scores[i, j]), target[j])
            loss += weight * term
            scores[i, j] = weight * (mean - target[j])
    return loss


@helper
def _loss_and_mean(output: int, z: float, y: float) -> tuple[float, float]:
    """Return the loss of the score z for the target y, and the prediction that z gives."""
    if output == LOGISTIC:
        odds = math.exp(-abs(z))  # of the less likely outcome
        return math.log1p(odds) + max(z, 0.0) - y * z, (1.0 if z > 0 else odds) / (1 + odds)
    if output == EXP:
        mean = math.exp(z)
        return mean - y + (y * (math.log(y) - z) if y > 0 else 0.0), mean
    return 0.5 * (z - y) * (z - y), z


@helper
def _cross_entropy(label: int, weight: float, scores: Write) -> float:
    """Return one row's softmax loss, and overwrite `scores` with `weight` times its gradient."""
    n, label_score = len(scores), scores[label]
    highest, sums = splat(-math.inf), splat(0.0)
    for j in range(0, n, LANES64):
        z = select(iota(sums) < n - j, load64_first(scores, j, n - j), -math.inf)
        highest = maximum(highest, z)
    max_score = greatest(highest)
    for j in range(0, n, LANES64):
        exps = select(iota(sums) < n - j, exp64(load64_first(scores, j, n - j) - max_score), 0.0)
        store_first(scores, j, exps, n - j)
        sums += exps
    normaliser = total(sums)
    for j in range(n):
        scores[j] = scores[j] * (weight / normaliser) - (weight if j == label else 0.0)
    return float(math.log(normaliser) + (max_score - label_score))
