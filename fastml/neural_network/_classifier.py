"""The MLPClassifier estimator."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import is_multilabel, unique_labels

from fastml._base.estimator import atomic
from fastml._base.inputs import target
from fastml._typing import Array, Matrix
from fastml.neural_network._base import Layer, Perceptron, unless_lbfgs
from fastml.solvers.mlp import Network, network_scores


class MLPClassifier(ClassifierMixin, Perceptron):
    """A multi-layer perceptron that minimises the log-loss, on dense or sparse rows.

    y holds classes, or a column of 0 and 1 for each of several labels. Scale the columns of X.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(100,)
    activation : {"relu", "tanh", "logistic", "identity"}, default="relu"
    solver : {"adam", "sgd", "lbfgs"}, default="adam"
        L-BFGS takes all rows at each step, which suits small tables.
    alpha : float, default=1e-4
        The L2 penalty, alpha |coefs|^2 / 2, is added to the summed loss of each batch.
    batch_size : int or "auto", default="auto"
        The rows in a step of Adam or SGD. "auto" is 200.
    learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
        SGD's schedule. "invscaling" divides the rate by (rows seen + 1)^`power_t` after each
        epoch. "adaptive" divides it by 5 where the fit would stop, until it is 1e-6.
    learning_rate_init : float, default=1e-3
    power_t : float, default=0.5
    max_iter : int, default=200
        Epochs, or iterations of L-BFGS. To reach it issues a ConvergenceWarning.
    shuffle : bool, default=True
        Put the rows in a new order for each epoch.
    random_state : int, RandomState or None, default=None
        Draws the first weights, the validation rows and the orders.
    tol : float, default=1e-4
        The least gain in loss, or in validation score, that counts. L-BFGS stops at a gradient
        this small.
    verbose : int, default=False
        Show a progress bar.
    warm_start : bool, default=False
        Let `fit` begin from the fitted weights, with a new optimiser.
    momentum : float, default=0.9
    nesterovs_momentum : bool, default=True
        Both for SGD.
    early_stopping : bool, default=False
        Hold out rows, stop when their score stalls, and keep the weights that scored best.
    validation_fraction : float, default=0.1
        The share of the rows to hold out, or of the groups if `fit` is given them.
    beta_1, beta_2, epsilon : float, default=0.9, 0.999 and 1e-8
        Adam's two rates of decay, and the floor under its divisor.
    n_iter_no_change : int or inf, default=10
        Stop after more epochs than this without a gain.
    max_fun : int, default=15000
        The most evaluations of the loss by L-BFGS.

    Attributes
    ----------
    classes_ : ndarray
    coefs_, intercepts_ : lists of ndarray, one for each layer, in the dtype of X
    out_activation_ : {"logistic", "softmax"}
    loss_ : float
        The last epoch's mean loss, with the penalty.
    loss_curve_ : list of float
        That of each epoch, or each iteration of L-BFGS.
    best_loss_ : float, or None with early stopping
    validation_scores_ : list of float, or None without early stopping
    best_validation_score_ : float, or None without early stopping
    n_iter_ : int
        The epochs of the last call.
    t_ : int
        The rows that Adam or SGD has seen.
    n_layers_, n_outputs_, n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train the network. In the loss, a weight of k counts as k copies of a row.

        With `groups`, the subject of each row, early stopping holds out whole subjects.
        """
        resumes = self._resumes(streaming=False)
        X, y = self._rows_and_targets(X, y, resumes)
        self._set_classes(unique_labels(y), resumes)
        return self._train(X, *self._encoded(y), sample_weight, groups)

    @unless_lbfgs
    @atomic
    def partial_fit(
        self, X: Matrix, y: Any, sample_weight: Any = None, classes: Any = None
    ) -> Self:
        """Train for one epoch on these rows. The first call must list all the `classes`."""
        resumes = self._resumes(streaming=True)
        if classes is None and not resumes:
            raise ValueError("The first partial_fit needs all the classes: pass `classes`.")
        X, y = self._rows_and_targets(X, y, resumes)
        if classes is not None:
            self._set_classes(
                unique_labels(y if y.ndim == 2 else target("classes", classes)), resumes
            )
        return self._update(X, *self._encoded(y), sample_weight)

    def predict(self, X: Matrix) -> Array:
        """The likeliest class of each row, or with several labels a 0 or 1 for each."""
        decisions = _decisions(self._scores(X), self.out_activation_)
        return decisions if decisions.ndim == 2 else self.classes_[decisions]

    def predict_proba(self, X: Matrix) -> Array:
        """The probability of each of `classes_`."""
        scores = self._class_scores(X)
        if self.out_activation_ == "softmax":
            return np.asarray(special.softmax(scores, axis=1))
        return np.asarray(special.expit(scores))

    def predict_log_proba(self, X: Matrix) -> Array:
        """The logarithms of the probabilities, which stay finite where those round to zero."""
        scores = self._class_scores(X)
        if self.out_activation_ == "softmax":
            return np.asarray(special.log_softmax(scores, axis=1))
        return np.asarray(special.log_expit(scores))

    def _class_scores(self, X: Matrix) -> Array:
        scores = self._scores(X)
        is_binary = self.out_activation_ == "logistic" and self.n_outputs_ == 1
        return np.hstack([-scores, scores]) if is_binary else scores

    def _set_classes(self, classes: Array, resumes: bool) -> None:
        if resumes and not np.array_equal(classes, self.classes_):
            raise ValueError(f"Training began with the classes {self.classes_}; got {classes}.")
        self.classes_: Array = classes

    def _encoded(self, y: Array) -> tuple[Array, Layer]:
        if y.ndim == 2:
            if not (is_multilabel(y) and np.isin(y, (0, 1)).all()):
                raise ValueError("A y of several columns must hold only 0 and 1.")
            return y, Layer(y.shape[1], "logistic")
        if not (known := np.isin(y, self.classes_)).all():
            raise ValueError(f"y has classes not in {self.classes_}, such as {y[~known][0]!r}.")
        n_classes = len(self.classes_)
        last = Layer(1, "logistic") if n_classes == 2 else Layer(n_classes, "softmax")
        return self.classes_.searchsorted(y), last

    def _merit(self, X: Matrix, y: Array, weights: Array | None, network: Network) -> float:
        right = _decisions(network_scores(X, network), network.output) == y
        return float(np.average(right.reshape(len(y), -1).all(1), weights=weights))

    def _check_state(self) -> None:
        super()._check_state()
        is_binary = self.out_activation_ == "logistic" and self.n_outputs_ == 1
        if self.out_activation_ not in ("logistic", "softmax") or self.classes_.shape != (
            2 if is_binary else self.n_outputs_,
        ):
            raise ValueError("classes_ and the last layer do not agree.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _decisions(scores: Array, output: str) -> Array:
    """Each row's class number, or its row of indicators."""
    if output == "softmax":
        return np.asarray(scores.argmax(1))
    return (scores[:, 0] > 0 if scores.shape[1] == 1 else scores > 0).astype(np.int64)
