"""The linear support vector classifier."""

from typing import Any, Self

from fastml import _checks
from fastml._base.blockwise import encoded_labels
from fastml._base.estimator import atomic
from fastml._base.inputs.classes import checked_class_weight
from fastml._base.shared_work import ASCENDING, is_at_least, shared_work
from fastml._typing import Matrix, Seed
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError
from fastml.linear_model._base import LinearClassifier
from fastml.solvers.linear import fit_linear_svm


class LinearSVC(LinearClassifier):
    """A linear support vector machine for each class against the rest, for many rows or columns.

    It minimises C sum(loss) + |w|^2 / 2, or the same with |w|_1. As in LIBLINEAR, w includes the
    intercept, as the coefficient of a constant column.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The hinge is max(0, 1 - margin). It needs the penalty "l2".
    dual : "auto" or bool, default="auto"
        Accepted, and without effect on the result.
    tol : float, default=1e-4
        With the squared hinge, the fit ends when the objective's relative distance from its minimum
        is estimated to be at most tol^2, and a duality gap proves it to be at most tol. With the
        hinge, it bounds that gap or each margin's violation of the optimality conditions.
    C : float, default=1.0
        The inverse strength of the penalty.
    multi_class : "ovr", default="ovr"
        Each class is fitted against the rest. "crammer_singer" is refused.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1
        The value of the constant column. A larger one lessens the intercept's penalty.
    class_weight : dict or "balanced", optional
        Multiplies C for the rows of a class. With more than two classes, it does so only in that
        class's own problem.
    verbose : int, default=0
        If positive, show a progress bar.
    random_state : int or RandomState, optional
        Accepted, and without effect on the result.
    max_iter : int, default=1000
        The most Newton rounds or sweeps over the rows, for each class. A fit that needs more warns.
    penalty_weights : array of shape (n_features,), optional
        Multiplies each column's penalty. Zero leaves a column unpenalised, which needs the squared
        hinge.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,), or 0.0 without an intercept
    n_iter_ : int
        The most iterations that a class took.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had column names.

    Notes
    -----
    Only a wide table, C-ordered or CSR, is read in place. Otherwise the constant column needs a
    copy of X, and the plain hinge needs two.

    A class without weight gets coefficients of zero, and an intercept of -1000.

    References
    ----------
    R.-E. Fan, K.-W. Chang, C.-J. Hsieh, X.-R. Wang and C.-J. Lin, "LIBLINEAR: a library for large
    linear classification", Journal of Machine Learning Research 9, 2008.

    Examples
    --------
    >>> from fastml.svm import LinearSVC
    >>> model = LinearSVC().fit([[-2], [-1], [1], [2]], ["no", "no", "yes", "yes"])
    >>> model.predict([[-0.5], [3]]).tolist()
    ['no', 'yes']
    >>> model.coef_.round(3)
    array([[0.8]])
    """

    _report = ("n_iter_",)

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: str | bool = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Seed = None,
        max_iter: int = 1000,
        penalty_weights: Any = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.penalty_weights = penalty_weights

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Multiplies C for each row.

        Returns
        -------
        self
        """
        penalty = _checks.choice("penalty", self.penalty, ("l1", "l2"))
        loss = _checks.choice("loss", self.loss, ("hinge", "squared_hinge"))
        if (penalty, loss) == ("l1", "hinge"):
            raise InvalidParameterError("penalty='l1' and loss='hinge' are not supported together.")
        if _checks.choice("multi_class", self.multi_class, ("ovr", "crammer_singer")) != "ovr":
            raise UnsupportedOptionError(
                "multi_class='crammer_singer' is not supported: use 'ovr'."
            )
        if not (isinstance(self.dual, str) and self.dual == "auto"):
            _checks.boolean("dual, unless 'auto',", self.dual)
        _checks.random_state(self.random_state)
        fit_intercept = _checks.boolean("fit_intercept", self.fit_intercept)
        scaling = _checks.real("intercept_scaling", self.intercept_scaling, 0, ends="()")
        X, y = self._training_data(X, y, accept_sparse=["csr", "csc"])
        self.classes_, labels = encoded_labels(y)
        self.coef_, intercept, self.n_iter_ = fit_linear_svm(
            X,
            labels,
            self.C,
            loss=loss,
            penalty=penalty,
            sample_weight=sample_weight,
            class_weight=checked_class_weight(self.class_weight, self.classes_),
            penalty_weights=self._penalty_weights(),
            intercept_scaling=scaling if fit_intercept else None,
            tol=self.tol,
            max_iter=self.max_iter,
            verbose=self.verbose,
            column_names=getattr(self, "feature_names_in_", None),
            memo=shared_work(self),
        )
        self.intercept_ = intercept if fit_intercept or intercept.any() else 0.0
        return self

    def _shared_parameters(self) -> dict[str, int]:
        return {"C": ASCENDING} if is_at_least(self.max_iter, 1000) else {}
