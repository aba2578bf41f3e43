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
from fastml.neural_network._base import OutputLayer, _BaseMLP, unless_lbfgs
from fastml.solvers.mlp import Network, network_scores


class MLPClassifier(ClassifierMixin, _BaseMLP):
    """A multi-layer perceptron that minimises the log-loss, on dense or sparse rows.

    The output is logistic for two classes or for multilabel targets, and softmax for more classes.
    Scale the columns of X.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(100,)
        The number of units in each hidden layer.
    activation : {"relu", "tanh", "logistic", "identity"}, default="relu"
        The activation of the hidden layers.
    solver : {"adam", "sgd", "lbfgs"}, default="adam"
        L-BFGS uses all rows at each step, in float64, which suits small tables. It has no batches,
        early stopping or `partial_fit`.
    alpha : float, default=1e-4
        The L2 penalty, alpha |coefs|^2 / 2, is added to the summed loss of each batch.
    batch_size : int or "auto", default="auto"
        The number of rows in a step of Adam or SGD. "auto" is 200. A large batch passes through the
        network in chunks.
    learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
        SGD's schedule. "invscaling" divides the initial rate by (rows seen + 1)^`power_t` after
        each epoch. "adaptive" divides the rate by 5 where the fit would stop, until it is 1e-6.
    learning_rate_init : float, default=1e-3
        The initial learning rate of Adam or SGD. A change takes effect at the next `partial_fit`.
    power_t : float, default=0.5
        The exponent of "invscaling".
    max_iter : int, default=200
        The most epochs, or iterations of L-BFGS. Reaching it issues a ConvergenceWarning.
    shuffle : bool, default=True
        Whether to shuffle the rows in each epoch.
    random_state : int, RandomState or None, default=None
        Draws the initial weights, the validation rows and the batches, as scikit-learn does.
    tol : float, default=1e-4
        The least improvement in the loss, or in the validation score, that counts. L-BFGS stops at
        a gradient this small.
    verbose : int, default=False
        Above zero, show a progress bar.
    warm_start : bool, default=False
        Whether `fit` starts from the fitted weights, with a new optimiser and a new count of epochs
        without improvement. The layers and classes must be the same. With early stopping, an
        integer seed holds out the same rows of the same data again, and the starting weights are
        kept if no epoch beats them.
    momentum : float, default=0.9
        SGD's momentum.
    nesterovs_momentum : bool, default=True
        Whether SGD uses Nesterov's momentum.
    early_stopping : bool, default=False
        Whether to hold out rows, stop when their accuracy stalls, and keep the best weights.
    validation_fraction : float, default=0.1
        The fraction of the rows to hold out, or of the groups if `fit` is given them.
        `cross_validate_report` passes its groups on.
    beta_1, beta_2 : float, default=0.9 and 0.999
        The decay rates of Adam's first and second moments.
    epsilon : float, default=1e-8
        The constant added to Adam's divisor.
    n_iter_no_change : int or inf, default=10
        Training stops after more epochs than this without improvement.
    max_fun : int, default=15000
        The most evaluations of the loss by L-BFGS.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coefs_, intercepts_ : list of ndarray
        Each layer's weights and intercepts, in the dtype of X.
    out_activation_ : {"logistic", "softmax"}
        The activation of the output layer.
    loss_ : float
        The last epoch's mean loss, with the penalty.
    loss_curve_ : list of float
        That loss for each epoch, or each iteration of L-BFGS.
    best_loss_ : float or None
        The lowest loss, or None with early stopping.
    validation_scores_ : list of float or None
        The validation score of each epoch, or None without early stopping.
    best_validation_score_ : float or None
        The best validation score, or None without early stopping.
    n_iter_ : int
        The number of epochs, or iterations of L-BFGS, in the last call.
    t_ : int
        The number of rows that Adam or SGD has seen.
    n_layers_ : int
        The number of layers, including the input and the output.
    n_outputs_ : int
        The number of output units.
    n_features_in_, feature_names_in_
        The columns seen in `fit`.

    Notes
    -----
    Differences from scikit-learn:

    - With `sample_weight`, a batch's loss is divided by the average weight of that many rows, not
      by the batch's own weight. Rows of weight zero join no batch, and are not held out.
    - `warm_start` resets the best loss or score and the patience, since the old count could end the
      new fit at once. Other layers raise ValueError.
    - Changes to the optimiser's parameters take effect at the next `partial_fit`. scikit-learn
      keeps its first optimiser.
    - L-BFGS keeps a `loss_curve_`, and gives float32 weights for float32 input.
    - A `batch_size` above the number of rows means all rows, and gives no warning.
    - `predict_log_proba` stays finite where a probability rounds to zero. For a y of one class,
      `predict_proba` has one column, not two.

    References
    ----------
    D. E. Rumelhart, G. E. Hinton and R. J. Williams, "Learning representations by
    back-propagating errors", Nature 323, 1986.

    D. P. Kingma and J. Ba, "Adam: a method for stochastic optimization", ICLR, 2015.

    Examples
    --------
    >>> from fastml.neural_network import MLPClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> model = MLPClassifier((20,), learning_rate_init=0.05, random_state=0).fit(X, y)
    >>> model.predict(X)
    array([0, 1, 1, 0])
    """

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array of shape (n_samples,) or (n_samples, n_labels)
            The classes, or a column of 0 and 1 for each of several labels.
        sample_weight : array of shape (n_samples,), default=None
            In the loss, a weight of k counts as k copies of a row. A batch's loss is divided by its
            size times the mean weight, so weights count in batches of any size.
        groups : array of shape (n_samples,), default=None
            The subject of each row. Early stopping then holds out whole subjects.

        Returns
        -------
        self
            The fitted estimator.
        """
        resumes = self._resumes(streaming=False)
        X, y = self._checked_data(X, y, resumes)
        self._set_classes(unique_labels(y), resumes)
        return self._train(X, *self._encoded(y), sample_weight, groups)

    @unless_lbfgs
    @atomic
    def partial_fit(
        self, X: Matrix, y: Any, sample_weight: Any = None, classes: Any = None
    ) -> Self:
        """Train for one epoch on these rows, continuing from the optimiser's state.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array of shape (n_samples,) or (n_samples, n_labels)
            The classes, or a column of 0 and 1 for each of several labels.
        sample_weight : array of shape (n_samples,), default=None
            The weights, as in `fit`.
        classes : array of shape (n_classes,), default=None
            All the classes. The first call needs them.

        Returns
        -------
        self
            The fitted estimator.
        """
        resumes = self._resumes(streaming=True)
        if classes is None and not resumes:
            raise ValueError("The first partial_fit needs all the classes: pass `classes`.")
        X, y = self._checked_data(X, y, resumes)
        if classes is not None:
            self._set_classes(
                unique_labels(y if y.ndim == 2 else target("classes", classes)), resumes
            )
        return self._update(X, *self._encoded(y), sample_weight)

    def predict(self, X: Matrix) -> Array:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_labels)
            The classes or, for multilabel targets, a 0 or 1 for each label.
        """
        decisions = _decisions(self._scores(X), self.out_activation_)
        return decisions if decisions.ndim == 2 else self.classes_[decisions]

    def predict_proba(self, X: Matrix) -> Array:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        scores = self._class_scores(X)
        if self.out_activation_ == "softmax":
            return np.asarray(special.softmax(scores, axis=1))
        return np.asarray(special.expit(scores))

    def predict_log_proba(self, X: Matrix) -> Array:
        """Predict the logarithm of each class's probability.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The logarithms, which stay finite where the probabilities round to zero.
        """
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

    def _encoded(self, y: Array) -> tuple[Array, OutputLayer]:
        if y.ndim == 2:
            if not (is_multilabel(y) and np.isin(y, (0, 1)).all()):
                raise ValueError("A y of several columns must hold only 0 and 1.")
            return y, OutputLayer(y.shape[1], "logistic")
        if not (known := np.isin(y, self.classes_)).all():
            raise ValueError(f"y has classes not in {self.classes_}, such as {y[~known][0]!r}.")
        n_classes = len(self.classes_)
        output_layer = (
            OutputLayer(1, "logistic") if n_classes == 2 else OutputLayer(n_classes, "softmax")
        )
        return self.classes_.searchsorted(y), output_layer

    def _validation_score(
        self, X: Matrix, y: Array, weights: Array | None, network: Network
    ) -> float:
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
    """Return each row's class number or, for multilabel targets, its indicators."""
    if output == "softmax":
        return np.asarray(scores.argmax(1))
    return (scores[:, 0] > 0 if scores.shape[1] == 1 else scores > 0).astype(np.int64)
