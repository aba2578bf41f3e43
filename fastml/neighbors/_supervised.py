"""Classification by the votes of the nearest rows, and regression by their mean."""

from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from fastml import _checks
from fastml._base.estimator import atomic
from fastml._base.inputs import target
from fastml._base.shared_work import ASCENDING, shared_work
from fastml._runtime.pool import spans
from fastml._typing import Array, Matrix
from fastml.neighbors._base import NeighborsBase, Weights
from fastml.neighbors._indexed import SPARSE_FORMATS, check_integers
from fastml.solvers.neighbors import MetricName, Nearest, neighbor_weights

BLOCK_VOTES = 1 << 18  # `predict` holds about this many votes at once, however many classes


class _Supervised(MultiOutputMixin, NeighborsBase):
    """What the classifier and the regressor share: their parameters and neighbour weights."""

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricName = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def _shared_parameters(self) -> dict[str, int]:
        if callable(self.weights) or callable(self.metric):  # it may ask another such estimator
            return {}
        return {"n_neighbors": ASCENDING, "weights": ASCENDING}

    def _checked_training_data(self, X: Matrix, y: Any) -> tuple[Matrix, Array]:
        self._weighting()
        if sparse.issparse(y):
            raise TypeError("y must be dense; got a sparse matrix.")
        X, y = self._training_data(X, y, multi_output=True, accept_sparse=SPARSE_FORMATS)
        return X, y

    def _weighting(self) -> Weights:
        if callable(self.weights):
            return self.weights
        return _checks.choice("weights", self.weights, ("uniform", "distance", None))

    def _nearest(self, X: Matrix | None, k: int | None = None) -> Nearest:
        """Return the nearest rows. A family searches once, for its largest `n_neighbors`."""
        work, k = shared_work(self), self.n_neighbors if k is None else k
        if work.is_shared:
            possible = [n for n in work.counts("n_neighbors") if n <= self.n_samples_fit_]
            if k in possible:
                with suppress(ValueError, MemoryError):  # which a smaller search may not raise
                    found = work.once("nearest", partial(super()._nearest, X, max(possible)))
                    return Nearest(*(part[:, :k].copy() for part in found))
        return super()._nearest(X, k)

    def _weighted_neighbors(self, X: Matrix | None) -> tuple[Array, Array]:
        """Return the nearest rows of each query, and their weights."""
        weighting, (distances, rows) = self._weighting(), self._nearest(X)
        weights = neighbor_weights(weighting, distances)
        if weighting not in ("uniform", None) and not weights.sum(axis=1).all():
            raise ValueError(
                "A query has only zero weights for its neighbours, or ones that cancel."
            )
        return rows, weights


class KNeighborsClassifier(ClassifierMixin, _Supervised):
    """Classification by a vote among the nearest rows, which are found exactly.

    Of rows at the same distance the earlier is nearer, and a tied vote goes to the first class.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours that a prediction uses.
    weights : "uniform", "distance" or callable, default="uniform"
        "distance" weighs a neighbour by the inverse of its distance; if some are at distance zero,
        only they count. A callable maps an array of distances to weights of the same shape.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `NearestNeighbors`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list of them if y has several columns
        The sorted labels.
    outputs_2d_ : bool
        Whether y has several columns.
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As for `NearestNeighbors`.

    Notes
    -----
    The notes of `NearestNeighbors` apply here too. Unlike in scikit-learn, a sparse y raises
    TypeError, and `weights="distance"` stays finite for distances near 1e-308.

    Examples
    --------
    >>> from fastml.neighbors import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [5], [6]], ["low", "low", "high", "high"])
    >>> model.predict([[2]]).tolist()
    ['low']

    References
    ----------
    T. M. Cover and P. E. Hart, "Nearest neighbor pattern classification", IEEE Transactions
    on Information Theory 13(1), 1967.
    """

    @atomic
    def fit(self, X: Matrix, y: Any) -> Self:
        """Index a copy of the rows of X, and keep their classes.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows, or their distances if `metric` is "precomputed".
        y : array of shape (n_samples,) or (n_samples, n_outputs)
            The class labels.

        Returns
        -------
        self
        """
        X, y = self._checked_training_data(X, y)
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        columns = shared_work(self).once("labels", partial(_encoded_columns, y))
        classes, codes = [labels.copy() for labels, _ in columns], [codes for _, codes in columns]
        self.outputs_2d_: bool = y.ndim == 2
        self.classes_: Any = classes if self.outputs_2d_ else classes[0]
        self._codes: Array = np.array(codes)  # a row for each output
        self._keep_table(X)
        return self

    def predict(self, X: Matrix | None) -> Array:
        """Predict the class with the most votes among each query's neighbours.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_queries, n_features), or None
            The queries. None predicts each row of the fit from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        rows, weights = self._weighted_neighbors(X)
        outputs = []
        for classes, codes in self._outputs():
            blocks = spans(len(rows), BLOCK_VOTES // len(classes) + 1)
            votes = (_votes(codes[rows[some]], weights[some], len(classes)) for some in blocks)
            outputs.append(classes[np.concatenate([block.argmax(axis=1) for block in votes])])
        return np.stack(outputs, axis=1) if self.outputs_2d_ else outputs[0]

    def predict_proba(self, X: Matrix | None) -> Any:
        """Estimate class probabilities as each class's fraction of the votes.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_queries, n_features), or None
            As for `predict`.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list of them if y had several columns
        """
        rows, weights = self._weighted_neighbors(X)
        probabilities = []
        for classes, codes in self._outputs():
            _checks.check_memory("The probabilities", 8 * len(rows) * len(classes))
            probabilities.append(_votes(codes[rows], weights, len(classes)))
            probabilities[-1] /= probabilities[-1].sum(axis=1, keepdims=True)
        return probabilities if self.outputs_2d_ else probabilities[0]

    def _outputs(self) -> list[tuple[Array, Array]]:
        classes = self.classes_ if self.outputs_2d_ else [self.classes_]
        return list(zip(classes, self._codes, strict=True))

    def _check_state(self) -> None:
        for classes, codes in self._outputs():
            check_integers("The class codes", codes, (self.n_samples_fit_,), 0, len(classes))
            if np.unique(classes).shape != classes.shape:
                raise ValueError("classes_ must be distinct.")
        super()._check_state()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsRegressor(RegressorMixin, _Supervised):
    """Regression by the mean target of the nearest rows, which are found exactly.

    Of rows at the same distance the earlier is nearer.

    Parameters
    ----------
    n_neighbors, weights
        As for `KNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `NearestNeighbors`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As for `NearestNeighbors`.

    Notes
    -----
    The notes of `KNeighborsClassifier` apply here too. Predictions are float64, also for float32
    input. A query whose weights sum to zero raises ValueError, where scikit-learn gives NaN.

    Examples
    --------
    >>> from fastml.neighbors import KNeighborsRegressor
    >>> KNeighborsRegressor(2).fit([[0], [1], [5]], [10, 20, 90]).predict([[2]])
    array([15.])

    References
    ----------
    C. J. Stone, "Consistent nonparametric regression", The Annals of Statistics 5(4), 1977.
    """

    @atomic
    def fit(self, X: Matrix, y: Any) -> Self:
        """Index a copy of the rows of X, and keep their targets.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows, or their distances if `metric` is "precomputed".
        y : array of shape (n_samples,) or (n_samples, n_outputs)
            The targets.

        Returns
        -------
        self
        """
        X, y = self._checked_training_data(X, y)
        self._targets: Array = _checks.array("y", y, y.shape).copy()
        self._keep_table(X)
        return self

    def predict(self, X: Matrix | None) -> Array:
        """Predict the weighted mean of the targets of each query's neighbours.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_queries, n_features), or None
            The queries. None predicts each row of the fit from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        rows, weights = self._weighted_neighbors(X)
        columns = self._targets.reshape(len(self._targets), -1).T
        totals = weights.sum(axis=1)
        means = [np.einsum("ij,ij->i", column[rows], weights) / totals for column in columns]
        return np.stack(means, axis=1) if self._targets.ndim == 2 else means[0]

    def _check_state(self) -> None:
        _checks.array(
            "The targets", self._targets, (self.n_samples_fit_, *self._targets.shape[1:2])
        )
        super()._check_state()


def _encoded_columns(y: Array) -> list[tuple[Array, Array]]:
    """Return the sorted labels of each column of y, and each row's index among them."""
    labels = [target("y", column) for column in y.reshape(len(y), -1).T]
    for column in labels:
        if column.dtype.kind not in "biu":  # these pass, and the check outlasts a small fit
            check_classification_targets(column)
    return [np.unique(column, return_inverse=True) for column in labels]


def _votes(codes: Array, weights: Array, n_classes: int) -> Array:
    """Return, for each query, the total weight of its neighbours in each class."""
    cells = codes + n_classes * np.arange(len(codes))[:, None]
    votes = np.bincount(cells.ravel(), weights.ravel(), len(codes) * n_classes)
    return votes.reshape(len(codes), n_classes)
