"""What the two perceptrons share: their parameters, training, and fitted state."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.model_selection import train_test_split
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.metaestimators import available_if

from fastml import _checks
from fastml._base.estimator import Estimator, Method
from fastml._base.inputs import encode_groups
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import InvalidParameterError
from fastml.solvers.mlp import (
    DescentState,
    MLPResult,
    Network,
    Training,
    checked_network,
    fit_mlp,
    initial_network,
    network_scores,
    update_mlp,
)


class OutputLayer(NamedTuple):
    """The size and activation of the output layer that a y needs."""

    width: int
    output: str


def unless_lbfgs(method: Method) -> Method:
    """Hide a method from an estimator whose solver needs all the rows at once."""
    return cast(Method, available_if(lambda estimator: estimator.solver != "lbfgs")(method))


class _BaseMLP(Estimator):
    """The base of both estimators. A subclass turns y into targets, and scores into predictions."""

    __metadata_request__fit: ClassVar = {"groups": True}  # as scikit-learn's group splitters do

    def __init__(
        self,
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
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.power_t = power_t
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.random_state = random_state
        self.tol = tol
        self.verbose = verbose
        self.warm_start = warm_start
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.n_iter_no_change = n_iter_no_change
        self.max_fun = max_fun

    def _validation_score(
        self, X: Matrix, y: Array, weights: Array | None, network: Network
    ) -> float:
        """Return the score that early stopping monitors."""
        raise NotImplementedError

    def _resumes(self, streaming: bool) -> bool:
        """Return whether this call continues from fitted weights. `partial_fit` is streaming."""
        warm = _checks.boolean("warm_start", self.warm_start)
        return (warm or streaming) and hasattr(self, "coefs_")

    def _checked_data(self, X: Matrix, y: Any, resumes: bool) -> tuple[Matrix, Array]:
        X, y = self._validated(X, y, not resumes, {"accept_sparse": "csr", "multi_output": True})
        if sparse.issparse(X):
            _checks.sparse_indices("X", X)  # SciPy takes the held-out rows
        y = _checks.dense("y", y)
        return X, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y

    def _train(
        self, X: Matrix, y: Array, output_layer: OutputLayer, sample_weight: Any, groups: Any
    ) -> Self:
        """Run `fit` on checked data, holding out validation rows for early stopping."""
        random, resumes = _checks.random_state(self.random_state), self._resumes(streaming=False)
        training, weights = self._training(), _checks.sample_weight(sample_weight, len(y))
        subjects = None if groups is None else encode_groups(groups, len(y))
        network, rows, validate = (
            self._starting_network(X, output_layer, resumes, random),
            None,
            None,
        )
        if self.early_stopping:
            strata = y if is_classifier(self) and output_layer.width == 1 else None
            candidates = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
            rows, held = _split(candidates, self.validation_fraction, strata, subjects, random)
            held_weights = None if weights is None else weights[held]
            validate = partial(self._validation_score, X[held], y[held], held_weights)
        result = fit_mlp(
            X,
            y,
            network,
            training,
            sample_weight=weights,
            rows=rows,
            validate=validate,
            rows_seen=self.t_ if resumes else 0,
            random_state=random,
        )
        return self._store_result(result, resumes)

    def _update(self, X: Matrix, y: Array, output_layer: OutputLayer, sample_weight: Any) -> Self:
        """Run one epoch of `partial_fit` on checked data."""
        random, resumes = _checks.random_state(self.random_state), self._resumes(streaming=True)
        training, state = self._training(), self._descent_state() if resumes else DescentState()
        if self.early_stopping:
            raise InvalidParameterError("partial_fit does not support early_stopping=True.")
        network = self._starting_network(X, output_layer, resumes, random)
        result = update_mlp(
            X, y, network, training, state, sample_weight=sample_weight, random_state=random
        )
        return self._store_result(result, resumes)

    def _training(self) -> Training:
        _checks.boolean("early_stopping", self.early_stopping)
        ends: Any = "()" if self.early_stopping else "[)"
        _checks.real("validation_fraction", self.validation_fraction, 0, 1, ends=ends)
        return Training(*(getattr(self, name) for name in Training._fields)).checked()

    def _starting_network(
        self, X: Matrix, output_layer: OutputLayer, resumes: bool, random: np.random.RandomState
    ) -> Network:
        """Return the fitted network if training resumes, and else a random one."""
        widths = [X.shape[1], *np.atleast_1d(self.hidden_layer_sizes).tolist(), output_layer.width]
        draw = partial(
            initial_network, widths, self.activation, output_layer.output, random_state=random
        )
        if not resumes:
            return draw()
        if self.early_stopping:
            draw()  # as the first fit did, so that a seed goes on to hold out the same rows
        network = self._network()
        if (network.widths(), network.output) != (widths, output_layer.output):
            raise ValueError(
                f"The fitted network has layers of {network.widths()} and the output "
                f"{network.output!r}, and cannot go on as one of {widths} and "
                f"{output_layer.output!r}."
            )
        return network

    def _store_result(self, result: MLPResult, resumed: bool) -> Self:
        """Set the fitted attributes from the result, extending the curves of a resumed fit."""
        network, state = result.network, result.state
        losses, scores = (self.loss_curve_, self.validation_scores_ or []) if resumed else ([], [])
        self.coefs_: list[Array] = network.coefs
        self.intercepts_: list[Array] = network.intercepts
        self.out_activation_: str = network.output
        self.n_layers_: int = len(network.coefs) + 1
        self.n_outputs_: int = len(network.intercepts[-1])
        self.n_iter_: int = len(result.losses)
        self.t_: int = state.rows_seen
        self.loss_: float = result.loss
        self.loss_curve_: list[float] = losses + result.losses
        lowest = result.loss if state.best_merit is None else -state.best_merit
        self.best_loss_ = None if result.scores else lowest
        self.validation_scores_: list[float] | None = (
            scores + result.scores if result.scores else None
        )
        self.best_validation_score_ = state.best_merit if result.scores else None
        # A later partial_fit monitors the loss, which cannot be compared with a validation score.
        watched = state._replace(best_merit=None, stale_epochs=0) if result.scores else state
        self._descent: dict[str, Any] = watched._asdict()
        return self

    def _network(self) -> Network:
        return Network(self.coefs_, self.intercepts_, self.activation, self.out_activation_)

    def _descent_state(self) -> DescentState:
        return DescentState(**self._descent)

    def _scores(self, X: Matrix) -> Array:
        return network_scores(self._new_data(X, accept_sparse=True), self._network())

    def _check_state(self) -> None:
        self._stored_columns("loss_", "best_loss_", "best_validation_score_", "n_iter_", "t_")
        network = checked_network(self._network(), self.n_features_in_, np.float64)
        parameters = _checks.finite("coefs_ or intercepts_", network.flat(np.float64))
        self._descent_state().checked(len(parameters))
        _checks.array("loss_curve_", [self.loss_, *self.loss_curve_], (None,))
        _checks.array("validation_scores_", self.validation_scores_ or [], (None,))
        widths = network.widths()
        if (self.n_layers_, self.n_outputs_) != (len(widths), widths[-1]):
            raise ValueError("n_layers_ and n_outputs_ do not describe coefs_.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _split(
    rows: Array,
    fraction: float,
    strata: Array | None,
    subjects: Array | None,
    random: np.random.RandomState,
) -> tuple[Array, Array]:
    """Return the training rows and the validation rows: a fraction of the rows or subjects."""
    if subjects is None:
        strata = None if strata is None else strata[rows]
        kept, held = train_test_split(
            rows, test_size=fraction, stratify=strata, random_state=random
        )
    else:
        present = np.unique(subjects[rows])
        if len(present) < 2:
            raise ValueError("Early stopping with groups needs at least two of them.")
        _, chosen = train_test_split(present, test_size=fraction, random_state=random)
        out = np.isin(subjects[rows], chosen)
        kept, held = rows[~out], rows[out]
    if len(held) < 2:
        raise ValueError("The validation set is too small: one row. Raise validation_fraction.")
    return kept, held
