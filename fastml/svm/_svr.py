"""Support vector regression."""

from typing import Any, Self

from sklearn.base import RegressorMixin

from fastml._base.estimator import atomic
from fastml._typing import Array, Matrix
from fastml.solvers.svm import fit_svr, svm_decision
from fastml.svm._base import KernelOption, _SupportVectorEstimator


class SVR(RegressorMixin, _SupportVectorEstimator):
    """Support vector regression, in which errors up to `epsilon` cost nothing.

    Parameters
    ----------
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
    tol : float, default=1e-3
        The greatest violation of the optimality conditions, in the units of y.
    C : float, default=1.0
        The penalty for each unit of error beyond `epsilon`. `numpy.inf` allows none, and gives a
        ValueError where that cannot be met.
    epsilon : float, default=0.1
        The largest error that costs nothing, in the units of y.
    shrinking : bool, default=True
        Has no effect: shrinking is always used, and all rows are checked before the end.
    cache_size : float, default=200
        The most megabytes spent on kernel values.
    verbose : int, default=False
        Above zero, show a progress bar.
    max_iter : int, default=-1
        The most SMO steps. -1 means 10 million or 1,000 a row, whichever is more. A fit that stops
        early warns.

    Attributes
    ----------
    support_ : array of shape (n_SV,)
        The indices of the support vectors in the X given to `fit`.
    support_vectors_ : array or sparse matrix of shape (n_SV, n_features)
        Those rows; empty for a precomputed or callable kernel.
    n_support_ : array of shape (1,)
        The number of support vectors.
    dual_coef_ : array or sparse matrix of shape (1, n_SV)
        Their coefficients.
    coef_ : array or sparse matrix of shape (1, n_features)
        The weight vector; only for the linear kernel.
    intercept_ : array of shape (1,)
        The constant of the prediction.
    n_iter_ : int
        The SMO steps taken.
    fit_status_ : int
        0 if `tol` was reached, else 1.
    shape_fit_ : tuple
        The shape of X.
    n_features_in_, feature_names_in_
        The columns seen in `fit`.

    Notes
    -----
    The notes of `SVC` on an infinite C, on unscaled columns, on memory and on the differences from
    scikit-learn apply here too.

    References
    ----------
    A. J. Smola and B. Schölkopf, "A tutorial on support vector regression", Statistics and
    Computing 14, 2004.

    Examples
    --------
    >>> from fastml.svm import SVR
    >>> SVR(kernel="linear", epsilon=0.5).fit([[0], [1], [2]], [0, 1, 2]).coef_
    array([[0.5]])
    """

    def __init__(
        self,
        *,
        kernel: KernelOption = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fit the regression.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows, or for a precomputed kernel its matrix of shape (n_samples, n_samples).
        y : array of shape (n_samples,)
            The targets.
        sample_weight : array of shape (n_samples,), default=None
            Multiplies each row's C. A row whose weight is not positive is absent.

        Returns
        -------
        self
            The fitted estimator.
        """
        X, y = self._training_set(X, y)
        y = y.astype(float, copy=False)
        model = self._solve(fit_svr, X, y, epsilon=self.epsilon, sample_weight=sample_weight)
        self.n_iter_ = int(model.n_iter[0])
        return self

    def predict(self, X: Matrix) -> Array:
        """Predict the target of each row.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows, or for a precomputed kernel their values against the training rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predictions.
        """
        return self._apply(svm_decision, X).ravel()

    def _check_state(self) -> None:
        super()._check_state()
        if len(self._n_support) != 1:
            raise ValueError("its support vectors are divided among classes.")
