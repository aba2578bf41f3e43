"""A network and its forward pass: units = activation(inputs @ coefs + intercepts)."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.mlp import HIDDEN, IDENTITY, OUTPUTS, TANH
from fastml._layouts.sparse import Compressed
from fastml._linalg.matmul import FEW_ROWS
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.mlp.matmul import multiply

Multiply = Callable[[Array, Array, Array], object]  # writes a @ b to the third array

# Rows pass through the network in chunks.
MIN_ROWS = 256  # with fewer, packing the weights would dominate
MAX_WORK = 1 << 29  # multiply-adds of a forward pass; more would keep Ctrl-C waiting
MAX_UNITS = 1 << 19  # so that a chunk's units stay in the cache
TRAINING_COPIES = 6  # of the parameters: given, current, best, gradient and two moments


class Network(NamedTuple):
    """The weights and activations of a multi-layer perceptron.

    Attributes
    ----------
    coefs : list of ndarray
        Each layer's weights, of shape (inputs, units).
    intercepts : list of ndarray
        Each layer's intercepts, of shape (units,).
    activation : {"identity", "logistic", "tanh", "relu"}
        The activation of the hidden layers.
    output : {"identity", "logistic", "softmax", "exp"}
        The activation of the last layer. It also fixes the loss: half the squared error for
        "identity", half the Poisson deviance for "exp", and otherwise the log-loss.
    """

    coefs: list[Array]
    intercepts: list[Array]
    activation: str
    output: str

    def widths(self) -> list[int]:
        """Return the sizes of the layers.

        Returns
        -------
        list of int
            The number of inputs, and then each layer's number of units.
        """
        return [len(self.coefs[0]), *map(len, self.intercepts)]

    def flat(self, dtype: Any) -> Array:
        """Copy the parameters into one array.

        Parameters
        ----------
        dtype : data-type
            The dtype of the copy.

        Returns
        -------
        ndarray of shape (n_parameters,)
            All the coefficients, and then all the intercepts.
        """
        parts = [part.ravel() for part in self.coefs + self.intercepts]
        return np.concatenate(parts, out=aligned_zeros((sum(map(len, parts)),), dtype))

    def over(self, flat: Array) -> "Network":
        """Return a network of the same shape with other parameters.

        Parameters
        ----------
        flat : ndarray of shape (n_parameters,)
            The parameters, in the order of the method `flat`.

        Returns
        -------
        Network
            A network whose arrays are views of `flat`.
        """
        views, start = [], 0
        for part in self.coefs + self.intercepts:
            views.append(flat[start : start + part.size].reshape(part.shape))
            start += part.size
        return self._replace(coefs=views[: len(self.coefs)], intercepts=views[len(self.coefs) :])


def initial_network(
    widths: Sequence[int],
    activation: str = "relu",
    output: str = "identity",
    *,
    random_state: Seed = None,
) -> Network:
    """Draw a network's starting weights uniformly, as Glorot and Bengio (2010) do.

    Parameters
    ----------
    widths : sequence of int
        The number of inputs, of each hidden layer's units, and of outputs.
    activation : {"identity", "logistic", "tanh", "relu"}
        The activation of the hidden layers.
    output : {"identity", "logistic", "softmax", "exp"}
        The activation of the last layer, which also fixes the loss.
    random_state : int, RandomState or None
        Draws the weights.

    Returns
    -------
    Network
        The untrained network, in float64.
    """
    layers = list(pairwise(_checks.integer("A layer's size", width, 1) for width in widths))
    size = sum((inputs + 1) * units for inputs, units in layers)
    _checks.check_memory(f"Training a network of {size:,} parameters", TRAINING_COPIES * 8 * size)
    random, network = _checks.random_state(random_state), Network([], [], activation, output)
    for inputs, units in layers:
        bound = np.sqrt((2 if activation == "logistic" else 6) / (inputs + units))
        network.coefs.append(random.uniform(-bound, bound, (inputs, units)))
        network.intercepts.append(random.uniform(-bound, bound, units))
    return network


def checked_network(network: Network, n_features: int, dtype: Any) -> Network:
    """Return the network in this dtype, if its layers fit each other and `n_features`."""
    coefs = [np.ascontiguousarray(part, dtype) for part in network.coefs]
    intercepts = [np.ascontiguousarray(part, dtype) for part in network.intercepts]
    widths = [n_features, *(part.size for part in intercepts)]
    shapes = [part.shape for part in coefs + intercepts]
    if not coefs or 0 in widths or shapes != [*pairwise(widths), *zip(widths[1:], strict=True)]:
        raise ValueError(
            f"Coefficients and intercepts of shapes {shapes} are no network for {n_features} "
            "features."
        )
    activation = _checks.choice("activation", network.activation, HIDDEN)
    return Network(coefs, intercepts, activation, _checks.choice("output", network.output, OUTPUTS))


def checked_rows(X: Matrix) -> tuple[Array | Compressed, np.dtype[Any]]:
    """Return X in the form that the forward pass takes, and its dtype."""
    if sparse.issparse(X):
        rows = _checks.compressed("X", X)
        return rows, rows.data.dtype
    table = _checks.matrix("X", X)
    return table, table.dtype


class ForwardPass:
    """Passes up to `chunk` rows of X through a network, in buffers that are reused.

    X and the network must have been checked.
    """

    def __init__(
        self,
        X: Array | Compressed,
        network: Network,
        max_rows: int,
        multiply: Multiply,
    ) -> None:
        self.X, self.network, self.multiply = X, network, multiply
        widths, dtype = network.widths(), network.coefs[0].dtype
        if isinstance(X, Compressed):
            widths[0] = 0  # sparse rows are read in place
        work = sum(inputs * units for inputs, units in pairwise(widths))
        fitting = min(MAX_WORK // (work + 1), MAX_UNITS // sum(widths))
        self.chunk = min(max(fitting, MIN_ROWS), max_rows)
        hidden = sum(widths[1:-1])  # in training, they have a second buffer for their deltas
        _checks.check_memory(
            f"The units of {self.chunk:,} rows",
            self.chunk * (sum(widths) + hidden) * dtype.itemsize,
        )
        self.buffers = [np.empty((self.chunk, width), dtype) for width in widths]
        self.activations = [HIDDEN[network.activation]] * (len(widths) - 2) + [IDENTITY]

    def __call__(self, rows: Array, *, consecutive: bool = False) -> list[Array]:
        """Return the inputs, each hidden layer's units, and the scores of the last layer.

        The scores are taken before the output's activation. `consecutive` promises that the rows
        are a range, so that they need no copy.
        """
        checkpoint()
        units = [buffer[: len(rows)] for buffer in self.buffers]
        if isinstance(self.X, np.ndarray):
            if consecutive and self.X.dtype == units[0].dtype:
                units[0] = self.X[rows[0] : rows[-1] + 1]
            else:
                kernels.mlp.layers.gather(self.X, rows, units[0])
        for layer, activation in enumerate(self.activations):
            coefs, above = self.network.coefs[layer], units[layer + 1]
            if layer == 0 and isinstance(self.X, Compressed):
                kernels.mlp.layers.sparse_product(self.X, rows, coefs, above)
            else:
                self.multiply(units[layer], coefs, above)
            kernels.mlp.layers.activate(activation, self.network.intercepts[layer], above)
            if activation == TANH:
                np.tanh(above, out=above)  # NumPy's is vectorised, and accurate near zero
        return units


def network_scores(X: Matrix, network: Network) -> Array:
    """Compute the last layer's values, before the output's activation.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
        The rows.
    network : Network
        The weights.

    Returns
    -------
    ndarray of shape (n, n_outputs)
        The scores. They are float32 if both X and the network are, and else float64.
    """
    table, dtype = checked_rows(X)
    if any(np.asarray(part).dtype != np.float32 for part in network.coefs):
        dtype = np.dtype(np.float64)
    n, d = table.shape
    network = checked_network(network, d, dtype)
    width = len(network.intercepts[-1])
    _checks.check_memory("The network's outputs", n * width * dtype.itemsize)
    forward = ForwardPass(table, network, n, multiply if n > FEW_ROWS else np.matmul)
    scores = np.empty((n, width), dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        for span in spans(n, forward.chunk):
            scores[span] = forward(np.arange(span.start, span.stop), consecutive=True)[-1]
    if not np.isfinite(scores).all():
        raise ValueError("The network's outputs are not finite: X or its weights are too large.")
    return scores
