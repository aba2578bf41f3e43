"""A ReLU network with a softmax output, trained by Adam, in plain NumPy."""

from itertools import pairwise

import numpy as np
from scipy.special import log_softmax

from fastml._typing import Array


def train(X: Array, labels: Array, hidden: tuple[int, ...], epochs: int, seed: int) -> list[float]:
    """Return the loss of each epoch, with the default settings of `MLPClassifier`."""
    random, targets = np.random.RandomState(seed), np.eye(labels.max() + 1)[labels]
    layers = [  # the last row of each holds its intercepts
        random.uniform(-1, 1, (inputs + 1, units)) * np.sqrt(6 / (inputs + units))
        for inputs, units in pairwise([X.shape[1], *hidden, targets.shape[1]])
    ]
    moments = [np.zeros((2, *layer.shape)) for layer in layers]
    order, losses, step = np.arange(len(X)), [], 0
    for _ in range(epochs):
        random.shuffle(order)
        losses.append(0.0)
        for batch in np.split(order, range(200, len(X), 200)):
            loss, gradients = backpropagate(layers, X[batch], targets[batch], alpha=1e-4)
            losses[-1] += loss / len(X)
            step += 1
            rate = 1e-3 * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
            for layer, gradient, (mean, square) in zip(layers, gradients, moments, strict=True):
                mean += 0.1 * (gradient - mean)
                square += 0.001 * (gradient**2 - square)
                layer -= rate * mean / (np.sqrt(square) + 1e-8)
    return losses


def backpropagate(
    layers: list[Array], X: Array, targets: Array, alpha: float
) -> tuple[float, list[Array]]:
    """Return the penalised loss summed over the rows, and the gradients of its mean."""
    units = [X]
    for layer in layers[:-1]:
        units.append(np.maximum(units[-1] @ layer[:-1] + layer[-1], 0))
    logs = log_softmax(units[-1] @ layers[-1][:-1] + layers[-1][-1], axis=1)
    loss = -(targets * logs).sum() + alpha / 2 * sum((layer[:-1] ** 2).sum() for layer in layers)
    delta, gradients = np.exp(logs) - targets, []
    for layer, below in zip(layers[::-1], units[::-1], strict=True):
        gradients.append(np.vstack([below.T @ delta + alpha * layer[:-1], delta.sum(0)]) / len(X))
        delta = delta @ layer[:-1].T * (below > 0)
    return loss, gradients[::-1]
