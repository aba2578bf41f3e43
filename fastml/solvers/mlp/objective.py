"""A network's weighted mean loss over a batch of rows, and its gradient by back-propagation.

Each output has its canonical loss, so the last layer's delta is always the prediction less the
target. A batch's loss is divided by its size times the mean weight of all rows, not by its own
total weight. Its gradient is then an unbiased estimate of the full gradient, and weights count even
in batches of one row.
"""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.mlp import OUTPUTS
from fastml._layouts.sparse import Compressed
from fastml._runtime.locks import cached_property
from fastml._runtime.pool import spans
from fastml._typing import Array, Matrix
from fastml.solvers.mlp.matmul import multiply
from fastml.solvers.mlp.network import ForwardPass, Multiply, Network, checked_network, checked_rows


class NetworkLoss:
    """The loss of a network on checked data, as a function of the flat array `parameters`.

    It copies the network, and computes in `dtype`, which defaults to that of X. `rows` are the rows
    to train on, or None for all.
    """

    def __init__(
        self,
        X: Matrix,
        y: Any,
        network: Network,
        sample_weight: Any = None,
        rows: Any = None,
        dtype: Any = None,
        multiply: Multiply = multiply,
    ) -> None:
        self.X, self.data_dtype = checked_rows(X)
        (n, d), dtype = self.X.shape, dtype or self.data_dtype
        network = checked_network(network, d, dtype)
        self.parameters = _checks.finite("network", network.flat(dtype))
        self.network = network.over(self.parameters)
        self.n_coefs = sum(part.size for part in network.coefs)
        self.targets = _checked_targets(y, n, network)
        weights = _checks.sample_weight(sample_weight, n)
        self.weights = np.ones(n) if weights is None else weights
        self.rows = _rows_with_weight(rows, self.weights)
        with np.errstate(over="ignore"):
            self.mean_weight = float(self.weights[self.rows].mean())
        _checks.real("The mean of sample_weight", self.mean_weight, 0, ends="()")
        self.gradient = np.empty_like(self.parameters)
        self._layer_gradients = network.over(self.gradient)
        self._forward = ForwardPass(self.X, self.network, len(self.rows), multiply)
        self._deltas = [np.empty_like(buffer) for buffer in self._forward.buffers[1:-1]]

    def evaluate(self, batch: Array) -> float:
        """Return the loss of these rows, without the penalty, and write its `gradient`."""
        scale, chunk = 1 / (len(batch) * self.mean_weight), self._forward.chunk
        loss = self._backpropagate(batch[:chunk], scale)
        if len(batch) > chunk:
            self._gradient_sum[:] = self.gradient
            for span in spans(len(batch), chunk)[1:]:
                loss += self._backpropagate(batch[span], scale)
                self._gradient_sum += self.gradient
            self.gradient[:] = self._gradient_sum
        return loss

    @cached_property
    def _gradient_sum(self) -> Array:
        return np.empty(len(self.gradient))

    def _backpropagate(self, rows: Array, scale: float) -> float:
        """Return the loss of one chunk of rows times `scale`, and overwrite `gradient`."""
        network, gradients = self.network, self._layer_gradients
        units = self._forward(rows)
        deltas = [*(buffer[: len(rows)] for buffer in self._deltas), units[-1]]
        output = OUTPUTS[network.output]
        loss: float = kernels.mlp.layers.loss_and_deltas(
            output, self.targets, self.weights, rows, scale, deltas[-1]
        )
        self.gradient[self.n_coefs :] = 0
        for layer in reversed(range(len(deltas))):
            delta, activation = deltas[layer], self._forward.activations[layer]
            kernels.mlp.layers.backpropagate_activation(
                activation, units[layer + 1], delta, gradients.intercepts[layer]
            )
            if layer == 0 and isinstance(self.X, Compressed):
                gradients.coefs[0].fill(0)
                kernels.mlp.layers.add_sparse_gradient(self.X, rows, delta, gradients.coefs[0])
            else:
                self._forward.multiply(units[layer].T, delta, gradients.coefs[layer])
            if layer > 0:
                self._forward.multiply(delta, network.coefs[layer].T, deltas[layer - 1])
        return loss


def _checked_targets(given: Any, n: int, network: Network) -> Array:
    """Return a float64 column for each output, or for "softmax" one of class numbers."""
    width, output = len(network.intercepts[-1]), network.output
    _checks.not_lazy(y=given)
    y = np.asarray(given)
    y = _checks.array(
        "y", y[:, None] if y.ndim == 1 else y, (n, 1 if output == "softmax" else width)
    )
    if output == "softmax" and not (y.min() >= 0 and y.max() < width and (y == y.round()).all()):
        raise ValueError(f"y must hold class numbers from 0 to {width - 1}.")
    if output == "logistic" and not 0 <= y.min() <= y.max() <= 1:
        raise ValueError("y must lie between 0 and 1 for a logistic output.")
    if output == "exp" and y.min() < 0:
        raise ValueError("y must not be negative for the Poisson loss.")
    return y


def _rows_with_weight(rows: Any, weights: Array) -> Array:
    """Return a new array of those `rows` whose weight is above zero."""
    rows = np.arange(len(weights)) if rows is None else np.asarray(rows)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or ((rows < 0) | (rows >= len(weights))).any():
        raise ValueError(f"rows must be a list of row numbers below {len(weights)}.")
    kept: Array = rows[weights[rows] > 0].astype(np.intp, copy=False)
    if not len(kept):
        raise ValueError("No training row has a weight above zero.")
    return kept
