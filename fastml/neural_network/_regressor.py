"""The MLPRegressor estimator."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from fastml import _checks
from fastml._base.estimator import atomic
from fastml._typing import Array, Matrix, Seed
from fastml.neural_network._base import OutputLayer, _BaseMLP, unless_lbfgs
from fastml.solvers.mlp import Network, network_scores

OUTPUT_FOR_LOSS = {"squared_error": "identity", "poisson": "exp"}


class MLPRegressor(RegressorMixin, _BaseMLP):
    """A multi-layer perceptron for one or several targets, on dense or sparse rows.

    Scale the columns of X, and y too if its magnitude is far from one. The other parameters and
    attributes are those of `MLPClassifier`, with R^2 as the validation score.

    Parameters
    ----------
    loss : {"squared_error", "poisson"}, default="squared_error"
        Half the squared error, or half the Poisson deviance of exp(output), for a y that is never
        negative. The losses of several targets are summed.

    Attributes
    ----------
    out_activation_ : {"identity", "exp"}
        The activation of the output layer, which is "exp" for the Poisson loss.

    References
    ----------
    D. E. Rumelhart, G. E. Hinton and R. J. Williams, "Learning representations by
    back-propagating errors", Nature 323, 1986.

    D. P. Kingma and J. Ba, "Adam: a method for stochastic optimization", ICLR, 2015.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.neural_network import MLPRegressor
    >>> X = np.linspace(-1, 1, 50)[:, None]
    >>> y = np.abs(X[:, 0])
    >>> model = MLPRegressor(learning_rate_init=0.01, random_state=0).fit(X, y)
    >>> model.score(X, y) > 0.95
    True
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
        """Train the network.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array of shape (n_samples,), default=None
            In the loss, a weight of k counts as k copies of a row.
        groups : array of shape (n_samples,), default=None
            The subject of each row. Early stopping then holds out whole subjects.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._train(*self._problem(X, y, streaming=False), sample_weight, groups)

    @unless_lbfgs
    @atomic
    def partial_fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows, continuing from the optimiser's state.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array of shape (n_samples,), default=None
            The weights, as in `fit`.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._update(*self._problem(X, y, streaming=True), sample_weight)

    def predict(self, X: Matrix) -> Array:
        """Predict the targets of each row.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions.
        """
        return _means(self._scores(X), self.out_activation_)

    def _problem(self, X: Matrix, y: Any, streaming: bool) -> tuple[Matrix, Array, OutputLayer]:
        output = OUTPUT_FOR_LOSS[_checks.choice("loss", self.loss, OUTPUT_FOR_LOSS)]
        X, y = self._checked_data(X, y, self._resumes(streaming))
        return X, y, OutputLayer(y.shape[1] if y.ndim == 2 else 1, output)

    def _validation_score(
        self, X: Matrix, y: Array, weights: Array | None, network: Network
    ) -> float:
        predicted = _means(network_scores(X, network), network.output)
        return float(r2_score(y, predicted, sample_weight=weights))

    def _check_state(self) -> None:
        super()._check_state()
        _checks.choice("out_activation_", self.out_activation_, OUTPUT_FOR_LOSS.values())


def _means(scores: Array, output: str) -> Array:
    means = np.exp(scores) if output == "exp" else scores
    return means[:, 0] if means.shape[1] == 1 else means
