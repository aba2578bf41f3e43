"""The MLPRegressor estimator."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from fastml import _checks
from fastml._base.estimator import atomic
from fastml._typing import Array, Matrix, Seed
from fastml.neural_network._base import Layer, Perceptron, unless_lbfgs
from fastml.solvers.mlp import Network, network_scores

OUTPUT_FOR_LOSS = {"squared_error": "identity", "poisson": "exp"}


class MLPRegressor(RegressorMixin, Perceptron):
    """A multi-layer perceptron for one or several targets, on dense or sparse rows.

    Scale the columns of X, and y too if it is far from the size of one. The other parameters and
    attributes are those of `MLPClassifier`, with R^2 as the validation score.

    Parameters
    ----------
    loss : {"squared_error", "poisson"}, default="squared_error"
        Half the squared error, or half the Poisson deviance of exp(output), for a y that is never
        negative. The losses of several targets are summed.

    Attributes
    ----------
    out_activation_ : {"identity", "exp"}
    """

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Seed = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15_000,
    ) -> None:
        super().__init__(
            hidden_layer_sizes=hidden_layer_sizes,
            activation=activation,
            solver=solver,
            alpha=alpha,
            batch_size=batch_size,
            learning_rate=learning_rate,
            learning_rate_init=learning_rate_init,
            power_t=power_t,
            max_iter=max_iter,
            shuffle=shuffle,
            random_state=random_state,
            tol=tol,
            verbose=verbose,
            warm_start=warm_start,
            momentum=momentum,
            nesterovs_momentum=nesterovs_momentum,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            beta_1=beta_1,
            beta_2=beta_2,
            epsilon=epsilon,
            n_iter_no_change=n_iter_no_change,
            max_fun=max_fun,
        )
        self.loss = loss

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train the network. In the loss, a weight of k counts as k copies of a row.

        With `groups`, the subject of each row, early stopping holds out whole subjects.
        """
        return self._train(*self._problem(X, y, streaming=False), sample_weight, groups)

    @unless_lbfgs
    @atomic
    def partial_fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows."""
        return self._update(*self._problem(X, y, streaming=True), sample_weight)

    def predict(self, X: Matrix) -> Array:
        """A value for each row, or with several targets a row of them."""
        return _means(self._scores(X), self.out_activation_)

    def _problem(self, X: Matrix, y: Any, streaming: bool) -> tuple[Matrix, Array, Layer]:
        output = OUTPUT_FOR_LOSS[_checks.choice("loss", self.loss, OUTPUT_FOR_LOSS)]
        X, y = self._rows_and_targets(X, y, self._resumes(streaming))
        return X, y, Layer(y.shape[1] if y.ndim == 2 else 1, output)

    def _merit(self, X: Matrix, y: Array, weights: Array | None, network: Network) -> float:
        predicted = _means(network_scores(X, network), network.output)
        return float(r2_score(y, predicted, sample_weight=weights))

    def _check_state(self) -> None:
        super()._check_state()
        _checks.choice("out_activation_", self.out_activation_, OUTPUT_FOR_LOSS.values())


def _means(scores: Array, output: str) -> Array:
    means = np.exp(scores) if output == "exp" else scores
    return means[:, 0] if means.shape[1] == 1 else means
