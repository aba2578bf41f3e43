"""The support vector classifier."""

from typing import Any, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin

from fastml import _checks
from fastml._base.estimator import atomic
from fastml._base.inputs.classes import check_labels, checked_class_weight
from fastml._data.weights import balancing_factors
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import UnsupportedOptionError, warn
from fastml.solvers.svm import fit_svm, row_weights, svm_decision, svm_votes
from fastml.svm._base import KernelOption, _SupportVectorEstimator

CALIBRATION = "For probabilities use CalibratedClassifierCV(SVC(), ensemble=False)."


class SVC(ClassifierMixin, _SupportVectorEstimator):
    """Support vector classification, with one machine for each pair of classes.

    Parameters
    ----------
    C : float, default=1.0
        The penalty for violating the margin. `numpy.inf` gives the hard margin, and a ValueError
        where the classes cannot be separated (see Notes).
    kernel : {"linear", "poly", "rbf", "sigmoid", "precomputed"} or callable, default="rbf"
        `fastml.solvers.Kernel` gives the formulas. With "precomputed", X is dense and holds the
        kernel's values against the training rows, so in `fit` it is symmetric. A callable takes
        two sets of rows, of any type, and returns the matrix of their values. It gets the whole
        of X if that matrix fits half of `cache_size`. Otherwise it gets subsets of the rows, and
        is called from one thread. "sigmoid" is indefinite, so its solution is a local optimum.
    degree : int, default=3
        The degree of the kernel "poly".
    gamma : {"scale", "auto"} or float, default="scale"
        The factor in "rbf", "poly" and "sigmoid". "auto" is 1 / n_features, and "scale" divides
        that by the variance of X, with the sample weights.
    coef0 : float, default=0.0
        The constant in "poly" and "sigmoid".
    shrinking : bool, default=True
        Has no effect: shrinking is always used, and all rows are checked before the end.
    probability : "deprecated" or False
        True is refused. Use `sklearn.calibration.CalibratedClassifierCV`.
    tol : float, default=1e-3
        The greatest violation of the optimality conditions, in units of the margin. The fit warns
        if float64 cannot resolve it.
    cache_size : float, default=200
        The most megabytes spent on kernel values, by all threads together.
    class_weight : dict or "balanced", default=None
        Multiplies C for each class. "balanced" gives all classes the same total weight.
    verbose : int, default=False
        Above zero, show a progress bar.
    max_iter : int, default=-1
        The most SMO steps for a pair of classes. -1 means 10 million or 1,000 a row, whichever is
        more. A fit that stops early warns.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` has a column for each class or for each pair.
    break_ties : bool, default=False
        Whether a tied vote goes to the class with the greatest decisions, not to the first.
    random_state : int or RandomState, default=None
        Has no effect: nothing is random.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The labels that have weight.
    class_weight_ : array of shape (n_classes,)
        Their multipliers of C.
    support_ : array of shape (n_SV,)
        The indices of the support vectors in the X given to `fit`, ordered by class.
    support_vectors_ : array or sparse matrix of shape (n_SV, n_features)
        Those rows; empty for a precomputed or callable kernel.
    n_support_ : array of shape (n_classes,)
        The number of support vectors in each class.
    dual_coef_ : array or sparse matrix of shape (n_classes - 1, n_SV)
        Each support vector's signed coefficients against the other classes, in their order.
    coef_ : array or sparse matrix of shape (n_pairs, n_features)
        The weight vectors; only for the linear kernel.
    intercept_ : array of shape (n_pairs,)
        The constants of the decision functions.
    n_iter_ : array of shape (n_pairs,)
        The SMO steps taken. Where a linear kernel gets a primal start, they count from there.
    fit_status_ : int
        0 if `tol` was reached, else 1.
    shape_fit_ : tuple
        The shape of X.
    n_features_in_, feature_names_in_
        The columns seen in `fit`.

    Notes
    -----
    Hard margin: If the classes overlap, the coefficients grow without bound, and the fit
    raises once float64 cannot resolve a margin: at about a millionth of the data's radius in the
    kernel's feature space. So classes that only columns of small units separate can raise too.
    The fit also raises at the step limit, which on thousands of rows can take minutes to reach.

    Unscaled columns: With a linear kernel, once C times a row's squared distance from the
    median nears 1e10, float64 coefficients may not meet the default `tol`, and the fit warns. With
    up to 1,024 columns, Newton's method on the weights then gives `coef_`, `intercept_` and the
    predictions, if its objective is lower. Such a `coef_` differs from
    ``dual_coef_ @ support_vectors_``. It is near the optimum even beside fill values of about 1e13
    times the other values. With other kernels, one such value determines ``gamma="scale"``.

    Memory: A single pair of classes uses at most 80 MB of `cache_size`, except that the RBF kernel
    on long rows caches kernel values in all of it. Besides that, a fit needs up to 280 bytes a row
    and at most one copy of X: the support vectors, a C-ordered copy of a Fortran-ordered array, or
    a compressed, shifted or float32 form. Each thread takes a few megabytes, and for dense X up to
    512 bytes a column. Converting the input costs one more copy: that is dense X that is not
    float32 or float64, and sparse X that is not float64 CSR.

    A fit raises MemoryError at once unless there is room for 512 bytes for each pair of classes,
    a linear kernel's dense weight vectors, and `n_classes` coefficients for each of up to 200 rows
    a class. Prediction holds one block of decisions for each thread: about 16 MB at most, or 512
    bytes for each pair if that is more.

    Other differences from scikit-learn:

    - There is no `predict_proba`, `probA_` or `probB_`.
    - A class without weight is left out of `classes_`, and `support_` indexes the X that was given.
      scikit-learn shifts the labels and the indices.
    - `n_iter_` and `max_iter` count SMO steps, but not Newton steps, nor the steps that a linear
      fit discards when it restarts from the primal problem.
    - The result of a callable kernel must be finite and have the right shape, in `fit` too.
    - `support_vectors_` of dense float32 input is float32, although the arithmetic is float64. A
      sparse `dual_coef_` stores no zeros.

    References
    ----------
    C. Cortes and V. Vapnik, "Support-vector networks", Machine Learning 20, 1995.

    R.-E. Fan, P.-H. Chen and C.-J. Lin, "Working set selection using second order
    information for training support vector machines", JMLR 6, 2005.

    Examples
    --------
    >>> from fastml.svm import SVC
    >>> SVC(kernel="linear").fit([[-2], [-1], [1], [2]], ["no", "no", "yes", "yes"]).coef_
    array([[1.]])
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelOption = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool | str = "deprecated",
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fit a classifier for each pair of classes.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows, or for a precomputed kernel its matrix of shape (n_samples, n_samples).
        y : array of shape (n_samples,)
            The labels.
        sample_weight : array of shape (n_samples,), default=None
            Multiplies each row's C. A row whose weight is not positive is absent, and so is a class
            that has only such rows.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_options()
        X, y = self._training_set(X, y)
        if y.dtype.kind == "f":
            _checks.finite("y", y)
        check_labels(y)
        classes = np.unique(y)
        class_weight = self._class_weights(classes, y, sample_weight)
        model = self._solve(fit_svm, X, y, sample_weight=sample_weight, class_weight=class_weight)
        self.classes_, self.n_iter_ = model.classes, model.n_iter
        self.class_weight_ = (
            np.ones(len(model.classes))
            if class_weight is None
            else class_weight[classes.searchsorted(model.classes)]
        )
        return self

    def decision_function(self, X: Matrix) -> Array:
        """Compute the decision values of the rows of X.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows, or for a precomputed kernel their values against the training rows.

        Returns
        -------
        ndarray of shape (n_samples,), (n_samples, n_pairs) or (n_samples, n_classes)
            With two classes there is one value a row, positive for the second class. With more,
            "ovo" gives one for each pair, positive for its first class, and "ovr" gives each class
            its votes plus a fraction that grows with its decisions.
        """
        self._require_fit()
        if len(self.classes_) == 2:
            return self._apply(svm_decision, X).ravel()
        if self._decision_shape() == "ovo":
            return self._apply(svm_decision, X)
        return self._apply(lambda model, rows: svm_votes(model, rows).scores, X)

    def predict(self, X: Matrix) -> Array:
        """Predict the class that wins the most pairs.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows, or for a precomputed kernel their values against the training rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The label of each row.
        """
        self._require_fit()
        if self.break_ties and self._decision_shape() == "ovo":
            raise ValueError(
                "break_ties must be False with the shape 'ovo', which ranks no classes."
            )
        if len(self.classes_) == 2:
            winners = (self.decision_function(X) >= 0).astype(np.intp)
        elif self.break_ties:
            winners = self.decision_function(X).argmax(1)
        else:
            winners = self._apply(lambda model, rows: svm_votes(model, rows).winner, X)
        return np.asarray(self.classes_[winners])

    def _check_state(self) -> None:
        super()._check_state()
        classes = self.classes_
        if not classes.shape == np.unique(classes).shape == self._n_support.shape:
            raise ValueError("classes_ is not distinct, or does not fit the support vectors.")
        _checks.array("class_weight_", self.class_weight_, classes.shape)

    def _decision_shape(self) -> str:
        return _checks.choice(
            "decision_function_shape", self.decision_function_shape, ("ovr", "ovo")
        )

    def _check_options(self) -> None:
        self._decision_shape()
        _checks.boolean("break_ties", self.break_ties)
        if self.random_state is not None:
            _checks.random_state(self.random_state)
        if isinstance(self.probability, str) and self.probability == "deprecated":
            return
        if _checks.boolean("probability", self.probability):
            raise UnsupportedOptionError(f"probability=True is not supported. {CALIBRATION}")
        warn(f"The `probability` parameter is deprecated: omit it. {CALIBRATION}", FutureWarning)

    def _class_weights(self, classes: Array, y: Array, sample_weight: Any) -> Array | None:
        factors = checked_class_weight(self.class_weight, classes)
        if not isinstance(factors, str):
            return cast("Array | None", factors)
        return balancing_factors(classes.searchsorted(y), row_weights(sample_weight, len(y)))
