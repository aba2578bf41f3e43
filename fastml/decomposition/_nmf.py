"""The NMF estimator."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.estimator import Estimator, atomic
from fastml._base.inputs import table_values
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.decomposition import INITS, Penalty, checked_factor, fit_nmf, nmf_coefficients

LOSSES = ("frobenius", "kullback-leibler", "itakura-saito")
SPARSE = ("csr", "csc")


class NMF(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Non-negative matrix factorisation X = WH of dense or sparse rows, in the Frobenius loss.

    Over W, H >= 0 it minimises `|X - WH|^2 / 2 + n_features alpha_W P(W) + n_samples alpha_H P(H)`,
    where `P(A) = l1_ratio sum(A) + (1 - l1_ratio) |A|^2 / 2`. The minimum found is a local one.

    Parameters
    ----------
    n_components : int, "auto" or None, default="auto"
        None is n_features, and so is "auto" unless a custom start says otherwise.
    init : {"nndsvd", "nndsvda", "nndsvdar", "random", "custom"} or None, default=None
        The first three start from the singular vectors, and leave their zeros, fill them with a
        constant, or fill them with small random numbers. "custom" takes W and H in `fit`. None is
        "nndsvda", or "random" if n_components exceeds a side of X.
    solver : {"cd", "mu"}, default="cd"
        Has no effect: fastml always uses its own coordinate descent.
    beta_loss : "frobenius" or 2, default="frobenius"
        Other losses are refused.
    tol : float, default=1e-4
        A fit ends when an iteration's projected gradients sum to at most `tol` times the first's.
        Where a few huge values dominate X, it must also change WH little beside the other values.
        `transform` aims at `tol / 100` of each row's gradient at zero within `10 * max_iter`
        sweeps, and warns if a row misses `tol`.
    max_iter : int, default=200
        A fit that reaches it before a `tol` above zero issues a ConvergenceWarning.
    random_state : int, RandomState or None, default=None
        The seed for "random", "nndsvdar" and `shuffle`.
    alpha_W : float, default=0.0
        The strength of the penalty on W.
    alpha_H : float or "same", default="same"
        The strength of the penalty on H. "same" is `alpha_W`.
    l1_ratio : float, default=0.0
        The L1 part of both penalties, from 0 to 1. The rest is L2.
    verbose : int, default=0
        Show a progress bar.
    shuffle : bool, default=False
        Visit the components in a new random order in each iteration of `fit`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features), in the dtype of X
        The factor H.
    reconstruction_err_ : float
        |X - WH| on the training rows, without the penalties.
    n_components_, n_iter_, n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names

    Notes
    -----
    X must be in memory or in a contiguous memory map of floats, with its largest value between
    1e-140 and 1e140 (float32: 1e-18 and 1e18). The fit warns if the rounding of a few huge values
    hides the others, which in float64 begins at about 1e14 times their size.

    Where X's values are far above one, scikit-learn's start inflates its first gradient and so ends
    its fit early. fastml then takes more iterations, and reaches a lower loss.

    Other differences from scikit-learn:

    - The SVD of the start is not randomised. "nndsvda" and "nndsvdar" fill its zeros on the scale
      of mean(X) / sqrt(max(X)), not of mean(X), so that the unit of X does not matter.
    - `solver="mu"` runs coordinate descent, with its `tol` and `shuffle`.
    - Each row of `transform`, and of the W of `fit_transform`, is solved on its own.
    - If a few huge values dominate X, the start and the stopping rule follow the other values.
    - W or H without `init="custom"` raises ValueError, where scikit-learn ignores them with a
      warning. W and H of another dtype than X are converted.

    References
    ----------
    A. Cichocki and A.-H. Phan, "Fast local algorithms for large scale nonnegative matrix and tensor
    factorizations", IEICE Transactions on Fundamentals E92-A(3), 2009.

    A. M. S. Ang and N. Gillis, "Accelerating nonnegative matrix factorization algorithms using
    extrapolation", Neural Computation 31(2), 2019.

    C. Boutsidis and E. Gallopoulos, "SVD based initialization: a head start for nonnegative matrix
    factorization", Pattern Recognition 41(4), 2008.

    Examples
    --------
    >>> from fastml.decomposition import NMF
    >>> model = NMF(2)
    >>> W = model.fit_transform([[1, 0, 2], [0, 3, 1], [1, 3, 3], [2, 0, 4]])
    >>> model.inverse_transform(W).round(1)
    array([[1., 0., 2.],
           [0., 3., 1.],
           [1., 3., 3.],
           [2., 0., 4.]])
    """

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        init: str | None = None,
        solver: str = "cd",
        beta_loss: str | float = "frobenius",
        tol: float = 1e-4,
        max_iter: int = 200,
        random_state: Seed = None,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        verbose: int = 0,
        shuffle: bool = False,
    ) -> None:
        self.n_components = n_components
        self.init = init
        self.solver = solver
        self.beta_loss = beta_loss
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.alpha_W = alpha_W
        self.alpha_H = alpha_H
        self.l1_ratio = l1_ratio
        self.verbose = verbose
        self.shuffle = shuffle

    def fit(self, X: Matrix, y: Any = None, W: Any = None, H: Any = None) -> Self:
        """Factorise X.

        Parameters
        ----------
        X : table or sparse matrix of shape (n_samples, n_features)
            Finite values, none of them negative.
        y : None
            Ignored.
        W : array of shape (n_samples, n_components) or None, default=None
            The starting coefficients, with `init="custom"`.
        H : array of shape (n_components, n_features) or None, default=None
            The starting components, with `init="custom"`.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._factorise(X, y, W, H)
        return self

    def fit_transform(self, X: Matrix, y: Any = None, W: Any = None, H: Any = None) -> Array:
        """Fit, and return the factor W.

        Parameters
        ----------
        X : table or sparse matrix of shape (n_samples, n_features)
            Finite values, none of them negative.
        y : None
            Ignored.
        W : array of shape (n_samples, n_components) or None, default=None
            The starting coefficients, with `init="custom"`.
        H : array of shape (n_components, n_features) or None, default=None
            The starting components, with `init="custom"`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The coefficients W, in X's float type.
        """
        return self._factorise(X, y, W, H)

    def transform(self, X: Matrix) -> Array:
        """Return the best non-negative coefficients of each row, which no other row influences.

        Parameters
        ----------
        X : table or sparse matrix of shape (n_samples, n_features)
            Finite values, none of them negative.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The coefficients W, in X's float type.
        """
        X = self._new_data(X, accept_sparse=SPARSE)
        on_w = self._penalty("alpha_W", self.alpha_W, X.shape[1])
        return nmf_coefficients(
            X, self.components_, on_w=on_w, tol=self.tol, max_iter=self.max_iter
        )

    def inverse_transform(self, X: Matrix) -> Array:
        """Return the reconstruction X @ components_ from dense or sparse coefficients X.

        Parameters
        ----------
        X : table or sparse matrix of shape (n_samples, n_components)
            The coefficients.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The reconstructed rows.
        """
        check_is_fitted(self)
        X = table_values(X)
        if sparse.issparse(X):
            _checks.compressed("X", X)  # SciPy trusts indices
        else:
            X = _checks.matrix("X", X, any_order=True)
        if X.shape[1] != len(self.components_):
            raise ValueError(f"X has {X.shape[1]} columns, for {len(self.components_)} components.")
        _checks.check_memory("The rows", X.shape[0] * self.components_[0].nbytes)
        return np.asarray(X @ self.components_)

    @atomic
    def _factorise(self, X: Matrix, y: Any, W: Any, H: Any) -> Array:
        self._check_loss()
        custom = _checks.choice("init", self.init, (*INITS, "custom", None)) == "custom"
        if [custom, custom] != [W is not None, H is not None]:
            raise ValueError("Pass both W and H with init='custom', and neither without it.")
        X = self._training_data(X, accept_sparse=SPARSE)
        n, d = X.shape
        k: Any = self.n_components
        if isinstance(k, str | None):
            auto = _checks.choice("n_components, unless an integer,", k, ("auto", None))
            k = len(checked_factor("H", H, (None, d))) if auto and custom else d
        same = isinstance(self.alpha_H, str) and self.alpha_H == "same"
        result = fit_nmf(
            X,
            k,
            init=(W, H) if custom else self.init,
            on_w=self._penalty("alpha_W", self.alpha_W, d),
            on_h=self._penalty("alpha_H", self.alpha_W if same else self.alpha_H, n),
            tol=self.tol,
            max_iter=self.max_iter,
            shuffle=self.shuffle,
            random_state=self.random_state,
            verbose=self.verbose,
        )
        self.components_, self.n_components_ = result.H, len(result.H)
        self.reconstruction_err_, self.n_iter_ = result.error, result.n_iter
        return result.W

    def _penalty(self, name: str, alpha: object, length: int) -> Penalty:
        strength = length * _checks.real(name, alpha, 0)
        l1_ratio = _checks.real("l1_ratio", self.l1_ratio, 0, 1, ends="[]")
        return Penalty(strength * l1_ratio, strength * (1 - l1_ratio))

    def _check_loss(self) -> None:
        _checks.choice("solver", self.solver, ("cd", "mu"))
        if isinstance(self.beta_loss, str):
            frobenius = _checks.choice("beta_loss", self.beta_loss, LOSSES) == "frobenius"
        else:
            frobenius = _checks.real("beta_loss", self.beta_loss) == 2
        if not frobenius:
            raise UnsupportedOptionError(
                f"beta_loss={self.beta_loss!r} is not supported: NMF has the Frobenius loss only."
            )

    def _check_state(self) -> None:
        checked_factor("components_", self.components_, (self.n_components_, self.n_features_in_))
        _checks.real("reconstruction_err_", self.reconstruction_err_, 0)
        _checks.integer("n_iter_", self.n_iter_, 1)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
